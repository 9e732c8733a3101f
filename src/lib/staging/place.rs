//! Sources and targets, sorted by what handles them.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::command::Foreign;
use super::s3::Object;
use super::url::{self, Url};
use crate::config::Staging;
use crate::job::{Bytes, is_url};

const BUILT_IN: [&str; 8] = ["file", "http", "https", "dav", "davs", "s3", "s3+http", "s3+https"];

#[derive(Clone)]
pub enum Place {
    Local(PathBuf),
    Web { url: Url, is_dav: bool },
    S3(Object),
    Command(Foreign),
}

impl Place {
    pub fn parse(place: &Bytes, config: &Staging) -> Result<Place> {
        if !is_url(place) {
            return Ok(Place::Local(place.as_path().into()));
        }
        let text =
            str::from_utf8(&place.0).context("a URL must be UTF-8; write other bytes as %XX")?;
        let (name, rest) = text.split_once("://").unwrap_or_default();
        let name = name.to_ascii_lowercase();
        if let Some(scheme) = config.scheme.get(&name) {
            return Ok(Place::Command(Foreign {
                url: text.into(),
                name,
                scheme: scheme.clone().into(),
            }));
        }
        Ok(match name.as_str() {
            "file" => {
                let path = rest.strip_prefix("localhost").unwrap_or(rest);
                ensure!(path.starts_with('/'), "{place} names a host; write file:///PATH");
                Place::Local(OsString::from_vec(url::decode(path)).into())
            }
            "http" | "https" | "dav" | "davs" => {
                Place::Web { url: Url::parse(text)?, is_dav: name.starts_with('d') }
            }
            "s3" | "s3+http" | "s3+https" => Place::S3(Object::parse(text)?),
            _ => bail!(
                "{:.300}: nothing handles {name:.40}://; the schemes are {}, and \
                 [staging.scheme.{name:.40}] in gridmill.toml can name a copy command",
                url::redacted(text),
                BUILT_IN.into_iter().chain(config.scheme.keys().map(String::as_str)).join(", "),
            ),
        })
    }

    /// A file within it, if it is a directory.
    pub fn join(&self, name: &Path) -> Place {
        let bytes = name.as_os_str().as_bytes();
        match self {
            Place::Local(path) => Place::Local(path.join(name)),
            Place::Web { url, is_dav } => Place::Web { url: url.join(bytes), is_dav: *is_dav },
            Place::S3(object) => Place::S3(object.join(bytes)),
            Place::Command(foreign) => Place::Command(foreign.join(name)),
        }
    }

    /// A remote one says so with a slash at its end.
    pub fn is_directory(&self) -> bool {
        match self {
            Place::Local(path) => path.as_os_str().as_bytes().ends_with(b"/") || path.is_dir(),
            Place::Web { url, .. } => url.path.ends_with('/'),
            Place::S3(object) => object.key.is_empty() || object.key.ends_with(b"/"),
            Place::Command(foreign) => foreign.parts().0.ends_with('/'),
        }
    }

    /// Tells it from every other, so it may hold secrets.
    pub fn identity(&self) -> Vec<u8> {
        match self {
            Place::Local(path) => path.as_os_str().as_bytes().into(),
            Place::Web { url, .. } => url.full().into(),
            Place::S3(object) => object.to_string().into(),
            Place::Command(foreign) => foreign.url.clone().into(),
        }
    }
}

/// Without credentials.
impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Local(path) => path.display().fmt(out),
            Place::Web { url, is_dav: true } => url.to_string().replacen("http", "dav", 1).fmt(out),
            Place::Web { url, .. } => url.fmt(out),
            Place::S3(object) => object.fmt(out),
            Place::Command(foreign) => foreign.fmt(out),
        }
    }
}
