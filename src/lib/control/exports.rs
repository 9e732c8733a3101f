//! How far each target of the export has come, and the lock that gives it one sender at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Control, Month, line};
use crate::job::Time;
use crate::sys::files;
use crate::sys::lock::Lock;

/// Kept by month, since a late record is appended to the month in which it ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Exported {
    pub months: BTreeMap<Month, Sent>,
    /// A period that is being sent again, and the last record of each month that has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub again: Option<(Range<Time>, BTreeMap<Month, u64>)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sent {
    /// The records up to this one have been delivered.
    pub seq: u64,
    /// The length of the month's file when all that follows from it had been delivered.
    pub bytes: u64,
    /// How many damaged lines have been reported.
    pub damaged: u64,
}

impl Control {
    fn exported_path(&self, name: &str) -> PathBuf {
        self.root.join("export").join(name).join("sent")
    }

    /// None if another sender has it, unless the caller `waits`.
    pub fn lock_export(&self, name: &str, waits: bool) -> Result<Option<Lock>> {
        let path = self.exported_path(name).with_file_name("lock");
        files::make_private_dirs(files::parent(&path))?;
        if waits { Lock::wait(&path).map(Some) } else { Lock::take(&path) }
    }

    /// None if the note is damaged.
    pub fn exported(&self, name: &str) -> Result<Option<Exported>> {
        let text = files::read_optional(&self.exported_path(name))?;
        Ok(text.map_or_else(|| Some(Exported::default()), |text| line::unseal(&text)))
    }

    pub fn note_exported(&self, name: &str, exported: &Exported) -> Result<()> {
        files::replace_durably(&self.exported_path(name), &line::sealed(exported)?)
    }
}
