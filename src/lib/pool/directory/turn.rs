//! A line for writers that keep losing the race, without which a slow one might never win and a
//! crowd would spend its time on drafts. It is only politeness: the link decides.

use std::cmp::Reverse;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::records::Records;

/// About what one commit takes.
const STEP: Duration = Duration::from_millis(1);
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
        let turns = records.list()?.unwrap_or_default().turns;
        let mut ahead =
            Vec::from_iter(turns.iter().filter(|it| it.as_os_str() < own.path().as_os_str()));
        ahead.sort_unstable_by_key(|turn| Reverse(turn.as_os_str()));
        let (mut since, mut patience) = (Instant::now(), PATIENCE);
        while let Some(first) = ahead.last() {
            // Opening it is what makes an NFS client ask the server.
            let is_there = File::open(first).is_ok();
            if is_there && since.elapsed() < patience {
                std::thread::sleep(STEP * ahead.len().min(500) as u32);
                continue;
            }
            if is_there && std::fs::remove_file(first).is_ok() {
                patience = (patience / 2).max(LEAST_PATIENCE);
            }
            ahead.pop();
            since = Instant::now();
        }
        Ok(Turn(own))
    }

    /// False if another writer has run out of patience with it.
    pub fn lasts(&self) -> bool {
        self.0.path().exists()
    }
}
