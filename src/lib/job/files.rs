//! The files that a job declares, which gridmill brings to it and takes from it.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::description::is_default;
use super::{Bytes, serde_as_text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// In the job's own directory.
    pub name: Bytes,
    /// A URL, or a local file or directory.
    #[serde(default)]
    pub source: Bytes,
    /// The submitter sends it once the job is accepted, and `source` only says from where.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upload: bool,
    /// Other sources of the same content, to try in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Checksum>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
    /// The job runs even if it cannot be fetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache: Caching,
}

/// ARC's `check` is what `Yes` always does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Caching {
    #[default]
    Yes,
    No,
    /// Fetched afresh, for the cache too.
    Renew,
    /// The job gets a copy that it may write to.
    Copy,
    /// The source never changes, so it is asked only whether this user may read it.
    Invariant,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// A file or directory in the job's own directory, or "." for all of that.
    pub name: Bytes,
    /// A URL or a local path. With none it is kept for `gm-get`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Bytes>,
    /// The job does not fail if it is missing or cannot be delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The file names further outputs, each as `NAME [URL]` on a line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: When,
    /// A target that exists is an error, and is not replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_existing: bool,
}

/// After which ends of the job an output is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    #[default]
    Success,
    /// Also after a cancellation.
    Failure,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Adler32,
    Md5,
    Sha256,
}

/// Written `md5:HEX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: Algorithm,
    pub digest: Vec<u8>,
}

const ALGORITHMS: [(&str, Algorithm, usize); 3] = [
    ("adler32", Algorithm::Adler32, 4),
    ("md5", Algorithm::Md5, 16),
    ("sha256", Algorithm::Sha256, 32),
];

impl FromStr for Checksum {
    type Err = Error;

    fn from_str(text: &str) -> Result<Checksum> {
        let wrong =
            || format!("{text:.90?} is not a checksum; write adler32:HEX, md5:HEX or sha256:HEX");
        let (name, digits) = text.trim().split_once(':').with_context(wrong)?;
        let name = name.to_lowercase().replace('-', "");
        let (_, algorithm, length) =
            ALGORITHMS.into_iter().find(|it| it.0 == name).with_context(wrong)?;
        // Adler-32 is often printed as a number, without its leading zeros.
        let width = if algorithm == Algorithm::Adler32 && !digits.is_empty() { 8 } else { 0 };
        let digest = hex::decode(format!("{digits:0>width$}")).ok().filter(|it| it.len() == length);
        Ok(Checksum { algorithm, digest: digest.with_context(wrong)? })
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = ALGORITHMS.iter().find(|it| it.1 == self.algorithm).map_or("", |it| it.0);
        write!(out, "{name}:{}", hex::encode(&self.digest))
    }
}
serde_as_text!(Checksum);

/// Whether a source or target is `SCHEME://...`, and not a local path.
pub fn is_url(place: &Bytes) -> bool {
    let scheme = memchr::memmem::find(&place.0, b"://").map(|end| &place.0[..end]);
    scheme.is_some_and(|it| {
        !it.is_empty() && it.iter().all(|c| c.is_ascii_alphanumeric() || b"+-.".contains(c))
    })
}

/// A name must stay inside the job's directory. It may stand for all of that if `may_be_all`.
pub fn check_name(name: &Bytes, may_be_all: bool) -> Result<()> {
    let parts = || name.as_path().components().filter(|part| *part != Component::CurDir);
    ensure!(
        (may_be_all || parts().next().is_some())
            && parts().all(|part| matches!(part, Component::Normal(_))),
        "\"{name}\" cannot name a file in the job's own directory"
    );
    Ok(())
}

/// A line with a star for each character of its URLs' logins and queries, which may be secrets.
pub fn masked(line: &str) -> String {
    let stars = |text: &str| "*".repeat(text.chars().count());
    let words = line.split_inclusive(|it: char| it.is_whitespace() || "\"'<".contains(it));
    let mask = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (place, query) = rest.split_at(rest.find('?').map_or(rest.len(), |at| at + 1));
        let (login, place) = place.split_at(place.rfind('@').unwrap_or(0));
        let secret = query.trim_end_matches([' ', '"', '\'', '<', ')']);
        Some(format!(
            "{scheme}://{}{place}{}{}",
            stars(login),
            stars(secret),
            &query[secret.len()..]
        ))
    };
    words.map(|word| mask(word).unwrap_or_else(|| word.into())).collect()
}

/// One input must not take the place of another, however their names are spelt.
pub fn check_distinct(inputs: &[Input]) -> Result<()> {
    let parts =
        |file: &&Input| PathBuf::from_iter(Path::new(".").join(file.name.as_path()).components());
    if let Some(file) = inputs.iter().duplicates_by(parts).next() {
        bail!("two inputs have the name \"{}\"", file.name);
    }
    Ok(())
}
