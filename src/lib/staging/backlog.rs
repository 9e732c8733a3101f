//! Adding files to the cache behind the back of the job that fetched them, so that it need not wait.
//!
//! Each keeps its locks until it is stored, so other jobs still wait for it and fetch nothing.

use std::fs::File;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

/// Each holds a descriptor or two, and at most [`TINY_BYTES`] of memory.
const MAX_PENDING: usize = 2048;
/// Up to this size a file is read at once, and so is safe from whatever its job does.
pub const TINY_BYTES: u64 = 16 << 10;
/// From this size the copy would delay the job noticeably. If the job writes to the file meanwhile,
/// the entry fails its check and is fetched again.
pub const HUGE_BYTES: u64 = 64 << 20;
/// Tiny files come in bursts, whose downloads should have the processors first.
const LULL: Duration = Duration::from_millis(5);
const LONGEST_BURST: Duration = Duration::from_secs(1);

pub enum Content {
    Read(Vec<u8>),
    Open(File),
}

type Chore = Box<dyn FnOnce() + Send>;

pub struct Backlog(SyncSender<Chore>);

impl Backlog {
    pub fn start() -> std::io::Result<Backlog> {
        let (sender, chores) = mpsc::sync_channel(MAX_PENDING / 16);
        std::thread::Builder::new().name("cache".into()).spawn(move || serve(&chores))?;
        Ok(Backlog(sender))
    }

    /// Does the chore here and now if too many wait.
    pub fn add(&self, chore: Chore) {
        if let Err(mpsc::TrySendError::Full(chore) | mpsc::TrySendError::Disconnected(chore)) =
            self.0.try_send(chore)
        {
            chore();
        }
    }
}

fn serve(chores: &Receiver<Chore>) {
    // The usual limit on descriptors is 1,024, which the manager raises as far as it may.
    let descriptors = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE);
    let most = MAX_PENDING.min(descriptors.map_or(0, |(soft, _)| soft / 8) as usize);
    while let Ok(first) = chores.recv() {
        let began = Instant::now();
        let more = std::iter::from_fn(|| {
            (began.elapsed() < LONGEST_BURST).then(|| chores.recv_timeout(LULL).ok())?
        });
        Vec::from_iter([first].into_iter().chain(more.take(most)))
            .into_iter()
            .for_each(|chore| chore());
    }
}
