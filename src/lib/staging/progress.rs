//! Counting an errand's files and bytes while several threads move them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub files_done: u64,
    pub files: u64,
    pub bytes_done: u64,
    /// None until the size of every file is known.
    pub bytes: Option<u64>,
    pub remark: Option<String>,
}

#[derive(Default)]
pub struct Tally {
    files_done: AtomicU64,
    files: AtomicU64,
    files_sized: AtomicU64,
    bytes_done: AtomicU64,
    bytes: AtomicU64,
}

impl Tally {
    pub fn read(&self, remark: Option<String>) -> Progress {
        let files = self.files.load(Relaxed);
        let is_known = files > 0 && self.files_sized.load(Relaxed) == files;
        Progress {
            files_done: self.files_done.load(Relaxed),
            files,
            bytes_done: self.bytes_done.load(Relaxed),
            bytes: is_known.then(|| self.bytes.load(Relaxed)),
            remark,
        }
    }
}

/// One file's part of a tally.
pub struct Meter {
    tally: Arc<Tally>,
    size: Cell<Option<u64>>,
    done: Cell<u64>,
    resumable: Cell<u64>,
}

impl Meter {
    pub fn new(tally: &Arc<Tally>, size: Option<u64>) -> Meter {
        tally.files.fetch_add(1, Relaxed);
        let meter =
            Meter { tally: tally.clone(), size: None.into(), done: 0.into(), resumable: 0.into() };
        size.inspect(|size| meter.expect(*size));
        meter
    }

    pub fn expect(&self, size: u64) {
        let before = self.size.replace(Some(size));
        self.tally.bytes.fetch_add(size.wrapping_sub(before.unwrap_or(0)), Relaxed);
        self.tally.files_sized.fetch_add(before.is_none().into(), Relaxed);
    }

    pub fn reach(&self, done: u64) {
        self.tally.bytes_done.fetch_add(done.wrapping_sub(self.done.replace(done)), Relaxed);
    }

    pub fn done(&self) -> u64 {
        self.done.get()
    }

    /// Says that a transfer went on from there, and not from the start.
    pub fn resume(&self, done: u64) {
        self.resumable.set(done.max(self.resumable.get()));
        self.reach(done);
    }

    /// The furthest point that a transfer has gone on from.
    pub fn resumed(&self) -> u64 {
        self.resumable.get()
    }

    pub fn finish(self) {
        self.expect(self.done.get());
        self.tally.files_done.fetch_add(1, Relaxed);
    }

    /// It was a directory, whose files are counted instead.
    pub fn withdraw(self) {
        self.reach(0);
        self.expect(0);
        self.tally.files_sized.fetch_sub(1, Relaxed);
        self.tally.files.fetch_sub(1, Relaxed);
    }
}
