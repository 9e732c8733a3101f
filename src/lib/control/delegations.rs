//! `delegations/`: the credentials that owners have left for their jobs. Each is one file, however
//! many jobs use it, so a renewal reaches them all. Jobs read a copy that their account owns.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Control;
use crate::job::{CredentialKind, Digest, Time};
use crate::sys::files::{self, PathContext};
use crate::sys::lock::Lock;

const NOTE: &str = "json";
const KEY: &str = "key";
/// For a token that does not say.
const ASSUMED_LIFETIME_S: u64 = 30 * 24 * 3600;

/// One owner's.
pub struct Delegations {
    control: Control,
    /// The same below the control directory and below an account's work directories.
    within: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub kind: CredentialKind,
    pub expires: Option<Time>,
    pub renewed: Time,
    /// The accounts that have a copy.
    pub users: Vec<String>,
}

impl Note {
    pub fn end(&self) -> Time {
        self.expires.unwrap_or(self.renewed.plus_seconds(ASSUMED_LIFETIME_S))
    }
}

impl Control {
    pub fn delegations(&self, owner: &str) -> Delegations {
        let within = format!("delegations/{}", Digest::of(owner.as_bytes())).into();
        Delegations { control: self.clone(), within }
    }
}

impl Delegations {
    /// Before an id goes into a path.
    pub fn check_id(id: &str) -> Result<()> {
        let is_plain = id.bytes().all(|it| it.is_ascii_alphanumeric());
        ensure!(is_plain && (1..=64).contains(&id.len()), "{id:.80?} cannot be a delegation's id");
        Ok(())
    }

    fn directory(&self) -> PathBuf {
        self.control.root.join(&self.within)
    }

    fn path(&self, id: &str, extension: &str) -> PathBuf {
        self.directory().join(id).with_extension(extension)
    }

    pub fn copy_path(&self, id: &str, user: &str) -> PathBuf {
        self.control.work_root(user).join(&self.within).join(id)
    }

    /// For any change.
    pub fn lock(&self) -> Result<Lock> {
        let directory = self.directory();
        if !directory.exists() {
            files::make_private_dirs(&directory)?;
            directory.ancestors().skip(1).take(2).try_for_each(files::sync_directory)?;
        }
        Lock::wait(&directory.join(".lock"))
    }

    fn ids_with(&self, extension: &str) -> Result<Vec<String>> {
        let directory = self.directory();
        let entries = files::optional(fs::read_dir(&directory)).cannot("list", &directory)?;
        let paths = entries.into_iter().flatten().flatten().map(|it| it.path());
        let paths = paths.filter(|it| it.extension().is_some_and(|it| it == extension));
        Ok(paths.filter_map(|it| Some(it.file_stem()?.to_str()?.to_owned())).collect())
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        self.ids_with(NOTE)
    }

    /// Whether an account has a copy of any that is still good.
    pub fn are_lent_to(&self, user: &str, now: Time) -> Result<bool> {
        let mut notes = self.ids()?.into_iter().filter_map(|id| self.note(&id).ok().flatten());
        Ok(notes.any(|it| it.end() > now && it.users.iter().any(|it| it == user)))
    }

    pub fn note(&self, id: &str) -> Result<Option<Note>> {
        let path = self.path(id, NOTE);
        let note = files::read_optional(&path)?.map(|it| serde_json::from_slice(&it));
        note.transpose().with_context(|| format!("{} is garbled", path.display()))
    }

    pub fn write_note(&self, id: &str, note: &Note) -> Result<()> {
        files::replace_durably(&self.path(id, NOTE), &serde_json::to_vec(note)?)
    }

    pub fn credential(&self, id: &str) -> Result<Vec<u8>> {
        let path = self.path(id, "");
        fs::read(&path).cannot("read", &path)
    }

    /// It takes the place of a key that waited for its certificate.
    pub fn write_credential(&self, id: &str, content: &[u8]) -> Result<()> {
        files::replace_durably(&self.path(id, ""), content)?;
        self.remove_file(id, KEY).map(drop)
    }

    pub fn key(&self, id: &str) -> Result<Option<Vec<u8>>> {
        files::read_optional(&self.path(id, KEY))
    }

    pub fn write_key(&self, id: &str, key: &[u8]) -> Result<()> {
        files::replace(&self.path(id, KEY), key)
    }

    /// Removes the keys that have waited since before then, and counts the others.
    pub fn drop_keys(&self, before: Time) -> Result<usize> {
        let mut kept = 0;
        for id in self.ids_with(KEY)? {
            match self.path(&id, KEY).metadata().and_then(|it| it.modified()) {
                Ok(made) if Time::from(made) >= before => kept += 1,
                _ => drop(self.remove_file(&id, KEY)?),
            }
        }
        Ok(kept)
    }

    fn remove_file(&self, id: &str, extension: &str) -> Result<bool> {
        let path = self.path(id, extension);
        Ok(files::optional(fs::remove_file(&path)).cannot("remove", &path)?.is_some())
    }

    /// Whether there was anything of it.
    pub fn remove(&self, id: &str) -> Result<bool> {
        Ok(self.remove_file(id, KEY)? | self.remove_file(id, "")? | self.remove_file(id, NOTE)?)
    }

    pub(super) fn link(&self, id: &str, job: u64) -> Result<()> {
        let path = self.control.job_directory(job).join("proxy");
        files::optional(fs::remove_file(&path)).cannot("remove", &path)?;
        symlink(Path::new("../../..").join(&self.within).join(id), &path).cannot("create", &path)
    }
}
