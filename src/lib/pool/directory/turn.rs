//! A line for writers that keep losing the race, without which a slow one might never win and a
//! crowd would spend its time on drafts. It is only politeness: the link decides.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::records::Records;

/// About what one commit takes.
const STEP: Duration = Duration::from_micros(500);
/// How long the first in line has before it is taken to be dead, and how long each of a row of
/// such has at least.
const PATIENCE: Duration = Duration::from_millis(500);
const LEAST_PATIENCE: Duration = Duration::from_millis(10);

/// The others wait for as long as it lives.
pub struct Turn(NamedTempFile);

impl Turn {
    /// Returns once nobody is ahead.
    pub fn wait(records: &Records) -> Result<Turn> {
        let own = records.ask_for_turn()?;
        let (mut first, mut since, mut patience) = (PathBuf::new(), Instant::now(), PATIENCE);
        loop {
            let turns = records.list()?.unwrap_or_default().turns;
            let ahead = turns.partition_point(|turn| turn.as_path() < own.path());
            match turns.into_iter().next().filter(|_| ahead > 0) {
                None => return Ok(Turn(own)),
                Some(next) if next != first => (first, since) = (next, Instant::now()),
                Some(_) if since.elapsed() >= patience => {
                    // One that cannot be removed is no reason to wait.
                    if crate::sys::files::optional(std::fs::remove_file(&first)).is_err() {
                        return Ok(Turn(own));
                    }
                    patience = (patience / 2).max(LEAST_PATIENCE);
                }
                Some(_) => {}
            }
            std::thread::sleep(STEP * ahead.min(1000) as u32);
        }
    }

    /// False if another writer has run out of patience with it.
    pub fn lasts(&self) -> bool {
        self.0.path().exists()
    }
}
