//! `[export.NAME]`: where usage records are sent, and in what form.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Period;
use crate::job::serde_as_text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordFormat {
    ApelIndividual,
    ApelSummary,
    Car,
    Ogf,
}

impl RecordFormat {
    pub fn is_apel(self) -> bool {
        matches!(self, RecordFormat::ApelIndividual | RecordFormat::ApelSummary)
    }
}

impl fmt::Display for RecordFormat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["apel-individual", "apel-summary", "car", "ogf"][*self as usize])
    }
}

impl FromStr for RecordFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<RecordFormat> {
        use RecordFormat::*;
        one_of([ApelIndividual, ApelSummary, Car, Ogf], text)
    }
}
serde_as_text!(RecordFormat);

/// How messages lie in a directory, by the names that APEL's sender has for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathType {
    Dirq,
    Directory,
}

impl fmt::Display for PathType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["dirq", "directory"][*self as usize])
    }
}

impl FromStr for PathType {
    type Err = Error;

    fn from_str(text: &str) -> Result<PathType> {
        one_of([PathType::Dirq, PathType::Directory], text)
    }
}
serde_as_text!(PathType);

fn one_of<T: Copy + fmt::Display, const N: usize>(known: [T; N], text: &str) -> Result<T> {
    let found = known.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text));
    found.with_context(|| format!("expected one of {}", known.iter().join(", ")))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub format: RecordFormat,
    /// A directory or a URL.
    pub to: String,
    /// The site's name at the receiver.
    pub site: Option<String>,
    /// For jobs that have none.
    pub vo: Option<String>,
    /// Only the jobs of these are sent.
    pub vos: Option<Vec<String>>,
    /// Records in one message.
    pub batch_size: Option<std::num::NonZeroUsize>,
    pub path_type: Option<PathType>,

    // The rest concerns URLs.
    pub certificate: Option<PathBuf>,
    /// If it is not in the certificate's file.
    pub key: Option<PathBuf>,
    /// A file or a directory of authorities, besides the system's.
    pub ca: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// For one message.
    pub timeout: Option<Period>,
}

impl Export {
    /// In lower case. None for a directory.
    pub fn scheme(&self) -> Option<String> {
        self.to.split_once("://").map(|(scheme, _)| scheme.to_lowercase())
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure!(!self.to.is_empty(), "to must name a directory or a URL");
        let scheme = self.scheme();
        if let Some(scheme) = scheme.as_deref() {
            ensure!(matches!(scheme, "http" | "https"), "to: a URL must be http or https");
            let host = self.to.split('/').nth(2).unwrap_or_default();
            ensure!(!host.is_empty(), "to: the URL names no host");
            ensure!(
                !host.contains('@'),
                "to: use token_file or certificate, not a login in the URL"
            );
            ensure!(!self.to.contains(char::is_whitespace), "to: a URL has no spaces");
            if self.format.is_apel() {
                bail!("to: APEL messages go to the directory that ssmsend reads, not to a URL");
            }
        }
        let (is_url, is_secure) = (scheme.is_some(), scheme.as_deref() == Some("https"));
        for (key, is_set, has_effect, needs) in [
            ("path_type", self.path_type.is_some(), !is_url, "a directory"),
            ("certificate", self.certificate.is_some(), is_secure, "an https URL"),
            ("key", self.key.is_some(), self.certificate.is_some(), "a certificate"),
            ("ca", self.ca.is_some(), is_secure, "an https URL"),
            ("token_file", self.token_file.is_some(), is_url, "a URL"),
            ("timeout", self.timeout.is_some(), is_url, "a URL"),
        ] {
            ensure!(!is_set || has_effect, "{key} has no meaning without {needs}");
        }
        let paths = [&self.certificate, &self.key, &self.ca, &self.token_file];
        let is_at_home = paths.into_iter().flatten().any(|path| path.starts_with("~"));
        ensure!(!is_at_home && !self.to.starts_with('~'), "write the home directory out, not as ~");
        ensure!(self.timeout != Some(Period(0)), "timeout must be at least 1s");
        ensure!(self.vos != Some(Vec::new()), "vos is empty; leave it out to send every job");
        let mut names = self.site.iter().chain(&self.vo).chain(self.vos.iter().flatten());
        ensure!(names.all(|it| !it.trim().is_empty()), "site, vo and vos take no empty name");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Config;

    #[test]
    fn what_could_have_no_effect_is_refused() {
        let parse = |format: &str, to: &str, rest: &str| {
            Config::parse(&format!("[export.a]\nformat = {format:?}\nto = {to:?}\n{rest}"), "f")
        };
        parse("APEL-Summary", "out", "path_type = 'Directory'").unwrap();
        parse("OGF", "https://h/ur", "certificate = 'c'\nca = 'd'\ntimeout = '5s'").unwrap();
        for (format, to, rest, words) in [
            ("apel", "out", "", "one of apel-individual, apel-summary"),
            ("apel-summary", "https://h", "", "ssmsend"),
            ("car", "ftp://h", "", "http or https"),
            ("car", "https://u:p@h/", "", "not a login"),
            ("car", "http://h", "ca = 'c'", "ca has no meaning"),
            ("car", "https://h", "key = 'k'", "key has no meaning"),
            ("car", "out", "timeout = '1s'", "timeout has no meaning"),
            ("car", "out", "vos = []", "vos is empty"),
            ("car", "~/out", "", "not as ~"),
        ] {
            let error = format!("{:#}", parse(format, to, rest).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
