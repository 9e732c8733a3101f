//! Sending home what a job prints while it runs, and its outputs when it has ended.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use walkdir::WalkDir;

use super::requests::{Flight, Requests, ask_once};
use crate::describe::sandbox::plain;
use crate::describe::streams::Earlier;
use crate::job::{AttemptId, Bytes};
use crate::sys::files::{self, PathContext};
use crate::wire::transfer::{Act, Stream};

/// Of the end of what was sent, by which a file that has been rewritten is known.
const REMEMBERED_BYTES: usize = 64;

/// One of a job's streams, which it writes to a file here.
pub struct Tail {
    stream: Stream,
    pub path: PathBuf,
    earlier: Earlier,
    /// How much of the file is at the site.
    read: u64,
    /// What an appended stream had before the job last emptied it.
    before: u64,
    ending: Vec<u8>,
}

/// None unless it is a regular file.
fn open(path: &Path) -> Result<Option<(File, Metadata)>> {
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    let found = files::optional(file.and_then(|file| file.metadata().map(|it| (file, it))));
    Ok(found.cannot("read", path)?.filter(|it| it.1.is_file()))
}

impl Tail {
    pub fn new(stream: Stream, path: PathBuf, earlier: Earlier) -> Tail {
        Tail { stream, path, earlier, read: 0, before: 0, ending: Vec::new() }
    }

    /// Does at the site what opening the file would do. The default file is made only when there
    /// is something to write, and is the only one that is set aside.
    pub async fn begin(&self, requests: &Arc<Requests>, attempt: AttemptId) -> Result<()> {
        let act = match self.earlier {
            Earlier::SetAside if attempt.attempt <= 1 => return Ok(()),
            Earlier::SetAside => Act::SetAside { stream: self.stream },
            _ => Act::Print { stream: self.stream, offset: 0 },
        };
        ask_once(requests, attempt, act).await.map(drop)
    }

    /// What the file has by now. After a failure, the next call goes on from what did arrive.
    pub async fn send(&mut self, requests: &Arc<Requests>, attempt: AttemptId) -> Result<()> {
        let Some((file, metadata)) = open(&self.path)? else { return Ok(()) };
        let mut ending = vec![0; self.ending.len()];
        // As by `echo >/dev/stderr`.
        if file.read_exact_at(&mut ending, self.read - self.ending.len() as u64).is_err()
            || ending != self.ending
        {
            self.before += if self.earlier == Earlier::Kept { self.read } else { 0 };
            (self.read, self.ending) = (0, Vec::new());
        }
        let (mut flight, mut place) = (Flight::new(requests, attempt), self.read);
        while place < metadata.len() {
            let mut piece = vec![0; flight.piece().min(metadata.len() - place) as usize];
            let mut length = file.read_at(&mut piece, place).cannot("read", &self.path)?;
            if length == 0 {
                break;
            }
            // Other jobs' lines may come between the pieces.
            if place + (length as u64) < metadata.len() {
                length = memchr::memrchr(b'\n', &piece[..length]).map_or(length, |end| end + 1);
            }
            let act = Act::Print { stream: self.stream, offset: self.before + place };
            place += length as u64;
            let ending = piece[length.saturating_sub(REMEMBERED_BYTES)..length].to_vec();
            flight.ask(act, &piece[..length], (place, ending)).await;
            self.note(&mut flight, false).await?;
        }
        self.note(&mut flight, true).await
    }

    async fn note(&mut self, flight: &mut Flight<(u64, Vec<u8>)>, waits: bool) -> Result<()> {
        while let Some((arrived, ..)) = flight.next(waits).await? {
            (self.read, self.ending) = arrived;
        }
        Ok(())
    }
}

/// Those of `names` that exist, but for the files that `is_home`. A link is sent as what it leads
/// to, if that is in the job's directory.
pub async fn outputs(
    requests: &Arc<Requests>,
    attempt: AttemptId,
    own: &Path,
    names: &[Bytes],
    is_home: impl Fn(&Path, &Metadata) -> bool,
) -> Result<()> {
    let (mut flight, mut seen, mut fault) = (Flight::new(requests, attempt), HashSet::new(), None);
    let stays_inside = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(own));
    for top in names.iter().map(|it| own.join(plain(it))).filter(|it| stays_inside(it)) {
        let walk = WalkDir::new(top).follow_links(true).into_iter();
        for entry in walk.filter_entry(|it| !it.path_is_symlink() || stays_inside(it.path())) {
            let sent = match entry {
                Ok(entry) if !seen.insert(entry.path().to_owned()) => Ok(()),
                Ok(entry) => put(&mut flight, own, &entry, &is_home).await,
                Err(error) if error.path().is_some_and(Path::is_symlink) => Ok(()),
                Err(error) => Err(error).cannot("read", own),
            };
            // The rest may still be of use.
            fault = fault.or(sent.err());
        }
    }
    while let Err(error) = flight.settle(true).await {
        fault.get_or_insert(error);
    }
    fault.map_or(Ok(()), Err)
}

async fn put(
    flight: &mut Flight<()>,
    own: &Path,
    entry: &walkdir::DirEntry,
    is_home: &impl Fn(&Path, &Metadata) -> bool,
) -> Result<()> {
    let (path, name) = (entry.path(), Bytes::from(entry.path().strip_prefix(own)?.to_owned()));
    if entry.file_type().is_dir() && !name.0.is_empty() {
        flight.ask(Act::MakeDirectory { name }, &[], ()).await;
        return Ok(());
    }
    let found = entry.file_type().is_file().then(|| open(path)).transpose()?.flatten();
    let Some((file, metadata)) = found.filter(|it| !is_home(path, &it.1)) else { return Ok(()) };
    let mut offset = 0;
    loop {
        let mut piece = vec![0; flight.piece().min(metadata.len() - offset) as usize];
        file.read_exact_at(&mut piece, offset).cannot("read", path)?;
        let end = offset + piece.len() as u64;
        let mode = (end == metadata.len()).then(|| metadata.mode() & 0o777);
        flight.ask(Act::Put { name: name.clone(), offset, mode }, &piece, ()).await;
        flight.settle(false).await?;
        if mode.is_some() {
            return Ok(());
        }
        offset = end;
    }
}
