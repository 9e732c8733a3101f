//! `TOKEN.id`, which keeps an attempt from running twice although ARC has no key for a submission.
//!
//! Whoever makes that file first has decided. A submission makes it, with the job's id, before it
//! sends `TOKEN.go`. A courier that is in doubt makes it empty, as a fence, and the job can then
//! never start. The file stays until the job is cleaned there, so that no crash leaves one behind.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::client::is_id;
use crate::backend::Home;
use crate::sys::files::{self, PathContext};

/// No submission is under way for so long.
const FENCE_LIFETIME: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct Note {
    pub id: String,
    /// Stands for the credential that it was made with.
    pub credential: String,
}

/// Ids mean nothing at another site, so each has a directory.
pub struct Notes(PathBuf);

impl Notes {
    pub fn of(home: &Home) -> Notes {
        Notes(home.own.join(home.queue.whereabouts()))
    }

    fn path(&self, token: &str) -> PathBuf {
        self.0.join(format!("{token}.id"))
    }

    pub fn prepare(&self) -> Result<()> {
        files::make_private_dirs(&self.0)?;
        self.0.ancestors().skip(1).take(3).try_for_each(files::sync_directory)
    }

    /// None for a fence, and if there is no such file.
    pub fn read(&self, token: &str) -> Result<Option<Note>> {
        let text = files::read_optional(&self.path(token))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let parts = text.trim_end_matches('\n').split_once(' ').filter(|it| is_id(it.0));
        Ok(parts.map(|(id, credential)| Note { id: id.into(), credential: credential.into() }))
    }

    /// Makes the file, or with no note a fence, unless it exists. Gives what it then says, durably.
    pub fn decide(&self, token: &str, note: Option<&Note>) -> Result<Option<Note>> {
        let path = self.path(token);
        let draft = files::draft(&path, note.map(Note::line).unwrap_or_default().as_bytes())?;
        draft.as_file().sync_all().cannot("sync", &path)?;
        match draft.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => {}
            made => drop(made.map_err(|it| it.error).cannot("write", &path)?),
        }
        files::sync_directory(&self.0)?;
        self.read(token)
    }

    /// For a delegation, whose note changes.
    pub fn replace(&self, name: &str, note: &Note) -> Result<()> {
        files::replace(&self.path(name), note.line().as_bytes())
    }

    /// One that stays is found by the next sweep.
    pub fn forget(&self, token: &str) {
        let _ = fs::remove_file(self.path(token));
    }

    /// By token. Fences that have served their time are removed as they are given.
    pub fn all(&self, prefix: &str) -> Result<Vec<(String, Option<Note>)>> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.0).cannot("read", &self.0)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(token) = name.strip_suffix(".id").filter(|it| it.starts_with(prefix)) else {
                continue;
            };
            let note = self.read(token)?;
            let age = entry.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if note.is_none() && age.is_some_and(|it| it > FENCE_LIFETIME) {
                self.forget(token);
            }
            all.push((token.into(), note));
        }
        Ok(all)
    }
}

impl Note {
    fn line(&self) -> String {
        format!("{} {}\n", self.id, self.credential)
    }
}
