//! Appending to the journal: take the lock, write one transaction, sync once, move the head.

use std::fs::File;
use std::os::unix::fs::{FileExt as _, MetadataExt};

use anyhow::{Result, bail, ensure};
use fs2::FileExt;

use super::{Header, INDENT};
use crate::control::mark::Mark;
use crate::control::{Control, Position, line};
use crate::job::{Change, Event};
use crate::sys::files::{self, PathContext};
use crate::sys::lock::Lock;
use crate::sys::wait::NoTerminalStop;

/// A segment grows by this many blanks at a time. Writing over them changes no metadata, which
/// makes a sync a third faster than after an append.
const PADDING_BYTES: u64 = 32 << 10;
const SEGMENT_BYTES: u64 = 4 << 20;
/// Kept allocated past the end, for the results and requests that come once the disk is full.
const RESERVE_BYTES: u64 = 256 << 10;
/// A generous size for the record of one result.
const RESULT_BYTES: u64 = 1 << 10;
/// What a job takes on disk before it has output: two directories and four small files.
const JOB_BYTES: u64 = 24 << 10;
const JOB_FILES: u64 = 8;

pub struct Journal {
    control: Control,
    head: File,
    /// The segment that was last appended to, by its number.
    segment: Option<(u64, File)>,
}

pub struct Locked<'a> {
    journal: &'a mut Journal,
    head: Position,
    /// The segment's last sync failed, so nothing more may be trusted to it.
    abandoned: bool,
    /// How long the segment is with its padding, and how much of the disk it has.
    length: u64,
    allocated: u64,
    _no_stop: NoTerminalStop,
}

impl Journal {
    pub fn open(control: &Control) -> Result<Journal> {
        if let Some(home) = control.home().filter(|_| control.guest) {
            let root = control.root.display();
            bail!("{root} is at home on {home}; run this there, or `gridmill adopt` here");
        }
        Ok(Journal {
            control: control.clone(),
            head: Lock::open(&control.head_path())?,
            segment: None,
        })
    }

    /// The end of what is synced, if it can be known without the lock.
    pub fn peek(&self) -> Option<Position> {
        Mark::read(&self.head).ok()?.map(|mark| mark.position)
    }

    /// Also completes or undoes whatever the last writer left half done.
    pub fn lock(&mut self) -> Result<Locked<'_>> {
        let _no_stop = NoTerminalStop::begin();
        let path = self.control.head_path();
        self.head.lock_exclusive().cannot("lock", &path)?;
        // If the file was deleted, newcomers are locking another.
        while self.head.metadata().is_ok_and(|head| head.nlink() == 0) {
            ensure!(!self.control.is_lost(), "{} is gone", self.control.root.display());
            self.head = Lock::wait(&path)?.into_file();
        }
        let mut locked = Locked {
            journal: self,
            head: Position::ORIGIN,
            abandoned: false,
            length: 0,
            allocated: 0,
            _no_stop,
        };
        let mark = Mark::read(&locked.journal.head).cannot("read", &path)?;
        match &mark {
            Some(mark) if mark.is_of_this_boot() && mark.unclean => {
                (locked.head, locked.abandoned) = (mark.position, true);
            }
            Some(mark) if mark.is_of_this_boot() && locked.ends_at(mark.position) => {}
            _ => {
                let end = locked.journal.control.recover_journal(mark.map(|mark| mark.position))?;
                locked.journal.segment = None;
                locked.move_head(end)?;
            }
        }
        Ok(locked)
    }
}

impl Locked<'_> {
    pub fn head(&self) -> Position {
        self.head
    }

    pub fn control(&self) -> &Control {
        &self.journal.control
    }

    fn segment(&mut self) -> Result<&File> {
        let wanted = self.head.segment;
        let file = match self.journal.segment.take() {
            Some((open, file)) if open == wanted => file,
            _ => {
                let path = self.journal.control.segment_path(wanted);
                File::options().read(true).write(true).open(&path).cannot("open", &path)?
            }
        };
        Ok(&self.journal.segment.insert((wanted, file)).1)
    }

    fn ends_at(&mut self, position: Position) -> bool {
        self.head = position;
        let Ok(file) = self.segment() else { return false };
        let mut next = [b' '];
        let (Ok(metadata), Ok(_)) = (file.metadata(), file.read_at(&mut next, position.offset))
        else {
            return false;
        };
        let ends = metadata.len() >= position.offset && metadata.nlink() > 0 && next == [b' '];
        if ends {
            (self.length, self.allocated) = (metadata.len(), metadata.blocks() * 512);
        }
        ends
    }

    fn move_head(&mut self, position: Position) -> Result<()> {
        self.head = position;
        Mark::write(&self.journal.head, position, self.abandoned)
            .cannot("write", &self.journal.control.head_path())
    }

    fn begin_segment(&mut self) -> Result<()> {
        let start = self.journal.control.create_segment(self.head)?;
        (self.journal.segment, self.abandoned) = (None, false);
        (self.length, self.allocated) = (0, 0);
        self.move_head(start)
    }

    fn allocate(&mut self, beyond_head: u64) -> Result<()> {
        let needed = self.head.offset + beyond_head;
        if self.allocated < needed {
            let length = needed.next_multiple_of(RESERVE_BYTES / 2);
            let path = self.journal.control.segment_path(self.head.segment);
            files::reserve(self.segment()?, length).cannot("make room in", &path)?;
            self.allocated = length;
        }
        Ok(())
    }

    /// Fails unless the disk has room for this many more jobs, and the journal has room set
    /// aside for the results of those that are `running`.
    pub fn ensure_room(&mut self, jobs: u64, running: u64) -> Result<()> {
        let root = &self.journal.control.root;
        ensure!(
            files::has_room(root, RESERVE_BYTES + jobs * JOB_BYTES, (jobs + 4) * JOB_FILES)?,
            "the disk of {} is full (no space left); free some, as with `gm-ctl clean --all`",
            root.display()
        );
        // A new segment gives up the old one's reserve, so it is begun only when there is room.
        if self.abandoned || self.head.offset > SEGMENT_BYTES {
            self.begin_segment()?;
        }
        self.allocate(RESERVE_BYTES + running * RESULT_BYTES)
    }

    /// Makes the changes durable, all or none. It may reorder those of different jobs.
    pub fn append(&mut self, changes: &mut [Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if self.abandoned {
            self.begin_segment()?;
        }
        changes.sort_by_key(|change| change.job);
        let newest = changes.iter().rfind(|change| matches!(change.event, Event::Submitted(_)));
        let next_job = newest.map_or(self.head.next_job, |change| change.job + 1);
        let mut text = encode(changes, self.head.seq, next_job)?;
        if newest.is_some() {
            self.allocate(text.len() as u64 + RESERVE_BYTES)?;
        }
        let Position { seq, segment, offset, .. } = self.head;
        let path = self.journal.control.segment_path(segment);
        let end = offset + text.len() as u64;
        // Only into blocks that are set aside, so that padding never fills a disk.
        if end > self.length && end.next_multiple_of(PADDING_BYTES) <= self.allocated {
            text.resize((end.next_multiple_of(PADDING_BYTES) - offset) as usize, b' ');
        }
        let file = self.segment()?;
        if let Err(error) = file.write_all_at(&text, offset) {
            // If this fails too, the next writer cuts off the torn transaction.
            let _ = file.set_len(offset);
            return Err(error).cannot("write", &path);
        }
        let end = Position { seq: seq + changes.len() as u64, segment, offset: end, next_job };
        let outcome = file.sync_data().cannot("sync", &path).and_then(|()| self.move_head(end));
        if outcome.is_err() {
            self.abandon(Position { seq, segment, offset, next_job });
        }
        outcome
    }

    /// After a failed sync the kernel may count the pages as written, so a second try proves
    /// nothing. Each step here is one more way to keep the transaction from coming back.
    fn abandon(&mut self, before: Position) {
        self.abandoned = true;
        let _ = self.move_head(before);
        let _ = self.segment().map(|file| file.set_len(before.offset));
        let _ = self.begin_segment();
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // It cannot fail on an open file, and closing would free the lock in any case.
        let _ = FileExt::unlock(&self.journal.head);
    }
}

fn encode(changes: &[Change], seq: u64, next_job: u64) -> Result<Vec<u8>> {
    let mut text = Vec::with_capacity(changes.len() * 512);
    for (seq, change) in (seq..).zip(changes) {
        if changes.len() > 1 {
            text.push(INDENT);
        }
        line::seal_record(seq, change, &mut text)?;
    }
    if let [first, .., last] = changes {
        let (records, bytes) = (changes.len() as u64, text.len() as u64);
        let header = Header { seq, records, bytes, jobs: (first.job, last.job), next_job };
        text.splice(..0, line::sealed(&header)?);
    }
    Ok(text)
}
