//! `[staging]` and `[cache]`. Secrets are only ever named by their files, since the configuration
//! is printed and passed between processes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Megabytes, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Staging {
    pub transfers: usize,
    pub retries: u32,
    pub retry_delay: Period,
    pub stall_timeout: Period,
    /// Trusted besides the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub s3_endpoint: Option<String>,
    pub s3_region: Option<String>,
    pub s3_credentials_file: Option<PathBuf>,
    pub s3_part_size: Megabytes,
    /// The file with the bearer token for the URLs that begin so.
    pub token_files: BTreeMap<String, PathBuf>,
    pub scheme: BTreeMap<String, Scheme>,
}

/// Commands for the URLs of one scheme, with `{url}` and `{file}` in their arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scheme {
    pub get: Vec<String>,
    pub put: Vec<String>,
    pub stat: Vec<String>,
    pub permanent_exit_codes: Vec<u8>,
    pub timeout: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub enabled: bool,
    pub directory: PathBuf,
    pub high_watermark: Megabytes,
    pub low_watermark: Option<Megabytes>,
    pub keep_free: Megabytes,
    pub lifetime: Period,
    pub max_wait: Period,
}

impl Default for Staging {
    fn default() -> Staging {
        Staging {
            transfers: 16,
            retries: 8,
            retry_delay: Period(2),
            stall_timeout: Period(120),
            ca_file: None,
            s3_endpoint: None,
            s3_region: None,
            s3_credentials_file: None,
            s3_part_size: Megabytes(64),
            token_files: BTreeMap::new(),
            scheme: BTreeMap::new(),
        }
    }
}

impl Default for Scheme {
    fn default() -> Scheme {
        Scheme {
            get: Vec::new(),
            put: Vec::new(),
            stat: Vec::new(),
            permanent_exit_codes: Vec::new(),
            timeout: Period(12 * 3600),
        }
    }
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            enabled: true,
            directory: "cache".into(),
            high_watermark: Megabytes(20 << 10),
            low_watermark: None,
            keep_free: Megabytes(2 << 10),
            lifetime: Period(30 * 86400),
            max_wait: Period(6 * 3600),
        }
    }
}

fn check_path(path: &Path) -> Result<()> {
    ensure!(!path.as_os_str().is_empty(), "a path cannot be empty");
    ensure!(!path.starts_with("~"), "{}: write the home directory out, not as ~", path.display());
    Ok(())
}

fn begins_with(url: &str, schemes: &[&str]) -> bool {
    url.split_once("://").is_some_and(|(it, rest)| schemes.contains(&it) && !rest.is_empty())
}

impl Staging {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!((1..=256).contains(&self.transfers), "transfers must be from 1 to 256");
        ensure!(self.stall_timeout.0 > 0, "stall_timeout must be more than 0");
        ensure!((5..=5 << 10).contains(&self.s3_part_size.0), "s3_part_size must be from 5M to 5G");
        ensure!(
            self.s3_endpoint.iter().all(|it| begins_with(it, &["http", "https"])),
            "s3_endpoint must begin with https:// or http://"
        );
        for url in self.token_files.keys() {
            let is_web = begins_with(url, &["http", "https", "dav", "davs"]);
            ensure!(is_web, "token_files: {url:.80?} must begin with https:// or davs://");
        }
        let files = self.ca_file.iter().chain(&self.s3_credentials_file);
        files.chain(self.token_files.values()).try_for_each(|it| check_path(it))?;
        self.scheme.iter().try_for_each(|(name, scheme)| scheme.validate(name))
    }
}

impl Scheme {
    fn validate(&self, name: &str) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+-.".contains(c);
        ensure!(
            !name.is_empty() && name != "file" && name.chars().all(is_plain),
            "{name:.40?} cannot be a scheme: write it in lower case, without ://"
        );
        ensure!(self.get.len() + self.put.len() > 0, "scheme.{name} needs get or put");
        ensure!(self.timeout.0 > 0, "scheme.{name}: timeout must be more than 0");
        let both = &["{url}", "{file}"][..];
        let commands =
            [("get", &self.get, both), ("put", &self.put, both), ("stat", &self.stat, &both[..1])];
        for (key, words, marks) in commands.into_iter().filter(|it| !it.1.is_empty()) {
            for mark in marks {
                let has_it = words[1..].iter().any(|word| word.contains(mark));
                ensure!(has_it, "scheme.{name}: {key} needs {mark} in an argument");
            }
        }
        Ok(())
    }
}

impl Cache {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            self.low_watermark.is_none_or(|low| low <= self.high_watermark),
            "low_watermark cannot be above high_watermark"
        );
        check_path(&self.directory)
    }
}
