//! Places in the journal, and the small files that say how far someone has come in it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Control, line};
use crate::sys::files::{self, PathContext};
use crate::sys::host;

/// A mark is overwritten in place, and so has a fixed size.
const MARK_BYTES: usize = 256;

/// A place between two transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The sequence number of the next record.
    pub seq: u64,
    pub segment: u64,
    pub offset: u64,
    pub next_job: u64,
}

impl Position {
    pub const ORIGIN: Position = Position { seq: 1, segment: 1, offset: 0, next_job: 1 };

    /// How many bytes of journal lie between, counting a change of segment as very many.
    pub fn bytes_since(self, earlier: Position) -> u64 {
        match () {
            _ if self.seq <= earlier.seq => 0,
            _ if self.segment == earlier.segment => self.offset.saturating_sub(earlier.offset),
            _ => u64::MAX,
        }
    }
}

/// A mark is never synced, so what it claims about other unsynced files holds only until the
/// host boots again.
#[derive(Serialize, Deserialize)]
pub(super) struct Mark {
    pub position: Position,
    /// Its writer began something past the position, and may not have completed it.
    pub unclean: bool,
    boot: String,
}

impl Mark {
    pub fn is_of_this_boot(&self) -> bool {
        self.boot == host::boot_id()
    }

    pub fn read(file: &File) -> io::Result<Option<Mark>> {
        // A read can overlap a write, so garbage counts only if it stays.
        for _ in 0..3 {
            let mut text = [0; MARK_BYTES];
            let length = file.read_at(&mut text, 0)?;
            let mark = line::unseal(text[..length].trim_ascii_start());
            if mark.is_some() || length == 0 {
                return Ok(mark);
            }
            std::thread::yield_now();
        }
        Ok(None)
    }

    pub fn read_path(path: &Path) -> Result<Option<Mark>> {
        let file = files::optional(File::open(path)).cannot("open", path)?;
        file.map_or(Ok(None), |file| Mark::read(&file)).cannot("read", path)
    }

    pub fn write(file: &File, position: Position, unclean: bool) -> io::Result<()> {
        let mark = Mark { position, unclean, boot: host::boot_id().to_owned() };
        let line = line::sealed(&mark).map_err(io::Error::other)?;
        let mut padded = vec![b' '; MARK_BYTES.saturating_sub(line.len())];
        padded.extend(line);
        file.write_all_at(&padded, 0)
    }
}

impl Control {
    /// How far the mark at `path` can be trusted to have come: the checkpoint, at least.
    pub(super) fn progress(&self, path: &Path) -> Result<Position> {
        match Mark::read_path(path)? {
            Some(mark) if self.guest || mark.is_of_this_boot() => Ok(mark.position),
            _ => self.checkpoint(),
        }
    }

    /// Everything before it is durable in the jobs' files and in the index.
    pub(super) fn checkpoint(&self) -> Result<Position> {
        let text = files::read_optional(&self.checkpoint_path())?;
        match text.and_then(|text| line::unseal(&text)) {
            Some(position) => Ok(position),
            None if self.exists() => self.start_of_journal(),
            None => Ok(Position::ORIGIN),
        }
    }

    pub(super) fn write_checkpoint(&self, position: Position) -> Result<()> {
        files::replace_durably(&self.checkpoint_path(), &line::sealed(&position)?)
    }

    /// How far the jobs' own files have come.
    pub fn applied(&self) -> Result<Position> {
        self.progress(&self.applied_path())
    }
}
