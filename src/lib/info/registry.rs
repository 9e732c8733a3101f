//! A registry: a directory with a record of each site, which that site replaces from time to time.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{RECORD_VERSION, Record};
use crate::job::Time;
use crate::sys::files::{self, PathContext};

const MAX_RECORD_BYTES: usize = 16 << 20;
/// How far ahead another site's clock may be.
const SKEW_S: u64 = 3600;

pub struct Listing {
    /// By name.
    pub sites: Vec<Record>,
    pub skipped: Vec<String>,
}

/// The file is named by the site's id too, since two sites may have one name.
pub fn register(directory: &Path, record: &Record) -> Result<()> {
    // It is not made here: nobody would read a mistyped or unmounted one.
    ensure!(directory.is_dir(), "there is no registry at {}; create it", directory.display());
    let name = format!("{}-{:.8}.json", record.name, record.id);
    ensure!(!name.contains('/'), "the site's name cannot name a file");
    let text = serde_json::to_string(record)? + "\n";
    super::output::replace_unless_newer(&directory.join(name), text.as_bytes(), record.generated)
}

pub fn read(directory: &Path, now: Time) -> Result<Listing> {
    let entries = fs::read_dir(directory).cannot("read the registry", directory)?;
    let paths: Vec<_> = entries.map_ok(|it| it.path()).try_collect().cannot("list", directory)?;
    let (mut sites, mut skipped) = (Vec::new(), Vec::new());
    for path in paths.into_iter().sorted() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || !name.to_lowercase().ends_with(".json") {
            continue;
        }
        match read_record(&path, now) {
            Ok(record) => sites.push(record),
            Err(error) => skipped.push(format!("{name}: {:.300}", format!("{error:#}"))),
        }
    }
    // A site that has been renamed leaves its old record behind until that expires.
    sites.sort_by_key(|it| std::cmp::Reverse(it.generated));
    let sites = sites.into_iter().unique_by(|it| (it.id.clone(), it.host.clone()));
    Ok(Listing { sites: sites.sorted_by(|a, b| a.name.cmp(&b.name)).collect(), skipped })
}

fn read_record(path: &Path, now: Time) -> Result<Record> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    // A pipe would never be opened.
    ensure!(path.is_file(), "it is not a regular file");
    let text = files::read_head(path, MAX_RECORD_BYTES + 1)?;
    ensure!(text.len() <= MAX_RECORD_BYTES, "it is past the limit of 16 MiB");
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let Versioned { version } = serde_json::from_slice(text).context("it is no site's record")?;
    ensure!(version <= RECORD_VERSION, "it has version {version}; upgrade gridmill to read it");
    let record: Record = serde_json::from_slice(text).context("it is damaged")?;
    let Record { generated, valid_until, .. } = record;
    ensure!(valid_until > now, "it expired at {valid_until}");
    ensure!(generated <= now.plus_seconds(SKEW_S), "it is dated {generated}, in the future");
    Ok(record)
}
