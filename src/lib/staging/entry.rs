//! The files of the cache: records of a label's length, the JSON label, and the content.
//!
//! Making a file costs more than fetching a small one. So an errand's small records share a file,
//! which has a name for each of them, and goes when the last name does.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::download::Version;
use super::local;
use crate::sys::bulk;
use crate::sys::files::PathContext;

const MAX_LABEL_BYTES: u32 = 1 << 20;
/// A reader goes through them all.
const MAX_RECORDS: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    pub url: String,
    pub version: Version,
    pub size: u64,
    pub crc: u32,
}

/// The file that an errand is adding small records to.
pub struct Bundle {
    file: File,
    records: usize,
}

impl Label {
    fn encode(&self) -> Result<Vec<u8>> {
        let text = serde_json::to_vec(self)?;
        Ok([&(text.len() as u32).to_le_bytes()[..], &text].concat())
    }

    /// With the place of its content.
    fn read(file: &File, place: u64) -> Option<(Label, u64)> {
        let mut length = [0; 4];
        file.read_exact_at(&mut length, place).ok()?;
        let length = Some(u32::from_le_bytes(length)).filter(|it| *it <= MAX_LABEL_BYTES)?;
        let mut text = vec![0; length as usize];
        file.read_exact_at(&mut text, place + 4).ok()?;
        Some((serde_json::from_slice(&text).ok()?, place + 4 + u64::from(length)))
    }
}

/// The newest whole record of a key. Leaves the file at its content.
pub fn find(mut file: &File, key: &str) -> Option<Label> {
    let (length, mut place, mut found) = (file.metadata().ok()?.len(), 0, None);
    for _ in 0..MAX_RECORDS {
        let Some((label, start)) = Label::read(file, place) else { break };
        place = start.saturating_add(label.size);
        if place > length {
            break;
        } else if label.key == key {
            found = Some((label, start));
        }
    }
    let (label, start) = found?;
    file.seek(SeekFrom::Start(start)).ok().map(|_| label)
}

/// A file of its own, which replaces whatever has the name.
pub fn write(path: &Path, label: &Label, content: impl Read) -> Result<File> {
    let draft = path.with_extension("part");
    let fill = || {
        let mut file = local::create(&draft)?;
        file.write_all(&label.encode()?).cannot("write", &draft)?;
        let copied = io::copy(&mut content.take(label.size), &mut file).cannot("write", &draft)?;
        ensure!(copied == label.size, "its job has shortened it");
        fs::rename(&draft, path).cannot("write", path).map(|()| file)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Adds a record to the bundle, or begins another with it.
pub fn add(bundle: &mut Option<Bundle>, path: &Path, label: &Label, content: &[u8]) -> Result<()> {
    if let Some(open) = bundle.as_mut().filter(|it| it.records < MAX_RECORDS) {
        open.records += 1;
        let added = open.file.write_all(&[&label.encode()?, content].concat());
        // The name may be taken, or the bundle may have been cleaned away.
        if added.and_then(|()| bulk::link(&open.file, path)).is_ok() {
            return Ok(());
        }
    }
    *bundle = None;
    *bundle = Some(Bundle { file: write(path, label, content)?, records: 1 });
    Ok(())
}
