//! `keys/`: the submissions that may be repeated. A key is in the journal with its first job, and
//! the scribe keeps a link named after it to that job's number for as long as the job is kept.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use super::journal::Superseded;
use super::{ALL_JOBS, Control, Scope};
use crate::job::{Digest, Key};
use crate::sys::files::{self, PathContext};

impl Control {
    fn key_path(&self, name: Digest) -> PathBuf {
        self.root.join(format!("keys/{name}"))
    }

    pub(super) fn note_key(&self, key: &Key, job: u64) -> Result<()> {
        let path = self.key_path(key.name);
        files::make_private_dirs(files::parent(&path))?;
        files::optional(fs::remove_file(&path)).cannot("remove", &path)?;
        symlink(job.to_string(), &path).cannot("create", &path)
    }

    fn keyed_job(&self, name: Digest) -> Option<u64> {
        fs::read_link(self.key_path(name)).ok()?.to_str()?.parse().ok()
    }

    /// While the job's description is still there.
    pub(super) fn forget_key(&self, job: u64) {
        let key = self.root.join("keys").exists().then(|| self.read_description(job).ok()?.key);
        if let Some(key) = key.flatten().filter(|it| self.keyed_job(it.name) == Some(job)) {
            // One that stays leads to no job, and so counts for nothing.
            let _ = fs::remove_file(self.key_path(key.name));
        }
    }

    /// With the first job of its submission. Only under the journal's lock does None stay true.
    pub fn find_key(&self, name: Digest) -> Result<Option<(u64, Key)>> {
        let text = name.to_string();
        let finder = memchr::memmem::Finder::new(&text);
        let candidates = Superseded::retry(|| {
            let applied = self.applied()?;
            let mut found = Vec::from_iter(self.keyed_job(name));
            self.read_journal(applied, self.head()?, &ALL_JOBS, |record| {
                found.extend(finder.find(record.line).map(|_| record.job));
                Ok(())
            })?;
            Ok(found)
        })?;
        for job in candidates {
            let key = self.read_job(job, Scope::NoTasks)?.and_then(|it| it.accepted.key);
            if let Some(key) = key.filter(|it| it.name == name) {
                return Ok(Some((job, *key)));
            }
        }
        Ok(None)
    }
}
