//! Submissions that are repeated because their answer was lost.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::Direct;
use crate::job::{Digest, Key};
use crate::site::Submission;

const MAX_KEY_BYTES: usize = 200;

impl Direct {
    pub(super) fn key_of(&self, submission: &Submission) -> Result<Option<Key>> {
        let Some(chosen) = &submission.key else { return Ok(None) };
        let fits = (1..=MAX_KEY_BYTES).contains(&chosen.len());
        ensure!(fits, "a submission's key must have from 1 to {MAX_KEY_BYTES} bytes");
        // Not where it is to run, which a broker may have filled in only the first time.
        let work = submission.jobs.iter().map(|it| &it.description).map(|it| {
            (
                &it.name,
                &it.executable,
                &it.arguments,
                &it.script,
                &it.array,
                &it.lines,
                &it.inputs,
                &it.outputs,
            )
        });
        Ok(Some(Key {
            name: Digest::of(&serde_json::to_vec(&(&self.caller.identity, chosen))?),
            content: Digest::of(&serde_json::to_vec(&Vec::from_iter(work))?),
            jobs: submission.jobs.len() as u64,
        }))
    }

    /// The jobs that the key has made already.
    pub(super) fn made_by(&self, key: Option<Key>) -> Result<Option<Range<u64>>> {
        let Some(key) = key.filter(|_| self.control.exists()) else { return Ok(None) };
        let Some((first, earlier)) = self.control.find_key(key.name)? else { return Ok(None) };
        ensure!(earlier == key, "that key belongs to job {first}, which was described otherwise");
        Ok(Some(first..first + key.jobs))
    }
}
