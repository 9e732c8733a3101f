//! `incoming/`: how another host of a shared file system asks the home host to make a change.
//!
//! Across hosts neither locks nor appends can be trusted, but renames can. A request is renamed
//! before it is acted on, so it is either taken once or withdrawn, never both.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Control;
use crate::sys::files::{self, PathContext};
use crate::sys::wait;

/// NFS can hide a new name for a while, and the manager only polls.
const TAKE_PATIENCE: Duration = Duration::from_secs(15);
const ANSWER_PATIENCE: Duration = Duration::from_secs(300);

impl Control {
    pub fn incoming_directory(&self) -> PathBuf {
        self.root.join("incoming")
    }

    /// Leaves a request for the home host's manager, and waits for the answer.
    pub fn ask_home(&self, request: &[u8]) -> Result<Vec<u8>> {
        let name = self.incoming_directory().join(uuid::Uuid::new_v4().simple().to_string());
        let [posted, answer] = ["request", "answer"].map(|kind| name.with_extension(kind));
        files::replace_durably(&posted, request)?;
        let look = || {
            // Opening the directory makes NFS forget that the name was absent.
            drop(fs::read_dir(self.incoming_directory()));
            files::read_optional(&answer)
        };
        let home = self.home().unwrap_or_default();
        let mut answered = wait::until(TAKE_PATIENCE, look)?;
        if answered.is_none() {
            if fs::remove_file(&posted).is_ok() {
                bail!(
                    "no manager on {home}, the home of {}, took the request, so nothing was done; \
                     run `gridmill start` there, or `gridmill adopt` here",
                    self.root.display()
                );
            }
            answered = wait::until(ANSWER_PATIENCE, look)?;
        }
        let Some(text) = answered else {
            bail!("the manager on {home} took the request but did not answer; see `queue`");
        };
        fs::remove_file(&answer).cannot("remove", &answer)?;
        Ok(text)
    }

    /// Answers each request that waits.
    pub fn serve_incoming(&self, mut answer: impl FnMut(&[u8]) -> Vec<u8>) -> Result<()> {
        let directory = self.incoming_directory();
        for entry in fs::read_dir(&directory).cannot("list", &directory)?.flatten() {
            let path = entry.path();
            let taken = path.with_extension("taken");
            if path.extension().is_some_and(|kind| kind == "request") {
                if fs::rename(&path, &taken).is_ok() {
                    files::sync_directory(&directory)?;
                    let request = fs::read(&taken).cannot("read", &taken)?;
                    files::replace_durably(&path.with_extension("answer"), &answer(&request))?;
                    fs::remove_file(&taken).cannot("remove", &taken)?;
                }
            } else if entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|written| written.elapsed().is_ok_and(|age| age > ANSWER_PATIENCE * 10))
            {
                // Whoever asked has given up.
                files::remove_tree(&path)?;
            }
        }
        Ok(())
    }
}
