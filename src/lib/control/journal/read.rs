//! Reading a stretch of the journal, without a lock and without parsing what is not wanted.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::RangeInclusive;

use anyhow::Result;

use super::{Header, INDENT, Journal};
use crate::control::line::{self, Record};
use crate::control::mark::Mark;
use crate::control::{ALL_JOBS, Control, Position};
use crate::sys::files::{self, PathContext};

const BUFFER_BYTES: usize = 32 << 10;

/// A checkpoint dropped the segment that a reader was about to open. It should start over.
#[derive(Debug)]
pub struct Superseded;

impl fmt::Display for Superseded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the journal moved on while it was being read")
    }
}

impl std::error::Error for Superseded {}

impl Superseded {
    pub fn retry<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 0..10 {
            match read() {
                Err(error) if error.is::<Superseded>() => {}
                other => return other,
            }
        }
        read()
    }
}

/// The lines of one segment, with the offset of the next.
pub(super) struct Lines {
    reader: BufReader<File>,
    pub offset: u64,
    line: Vec<u8>,
}

impl Lines {
    pub fn new(file: File, offset: u64) -> io::Result<Lines> {
        let reader = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut lines = Lines { reader, offset, line: Vec::new() };
        lines.reader.seek(SeekFrom::Start(offset))?;
        Ok(lines)
    }

    fn jump(&mut self, offset: u64) -> io::Result<()> {
        self.reader.seek_relative(offset.cast_signed() - self.offset.cast_signed())?;
        self.offset = offset;
        Ok(())
    }

    /// The next line less its indent, and whether it had one.
    pub fn next(&mut self) -> io::Result<Option<(&[u8], bool)>> {
        self.line.clear();
        self.offset += self.reader.read_until(b'\n', &mut self.line)? as u64;
        Ok(match &self.line[..] {
            [] => None,
            [INDENT, rest @ ..] => Some((rest, true)),
            whole => Some((whole, false)),
        })
    }

    /// Moves to shortly before the first record of `job` in a transaction that ends at `end`.
    fn bisect(&mut self, job: u64, end: u64) -> io::Result<()> {
        let (mut low, mut high) = (self.offset, end);
        while high.saturating_sub(low) > BUFFER_BYTES as u64 {
            let middle = low.midpoint(high);
            self.jump(middle)?;
            self.next()?;
            let start = self.offset;
            let found = self.next()?.and_then(|(line, _)| Record::verified(line));
            match found {
                Some(record) if start < end && record.job < job => low = start,
                _ => high = middle,
            }
        }
        self.jump(low)
    }
}

impl Control {
    /// The end of what is synced.
    pub fn head(&self) -> Result<Position> {
        match Mark::read_path(&self.head_path())? {
            Some(mark) if self.guest || mark.is_of_this_boot() => Ok(mark.position),
            _ if self.guest || !self.exists() => self.checkpoint(),
            _ => Ok(Journal::open(self)?.lock()?.head()),
        }
    }

    pub(in crate::control) fn segments(&self) -> Result<Vec<u64>> {
        files::numbered_entries(&self.journal_directory())
    }

    /// Visits the intact records of these jobs. Gives how many records were lost to damage: of
    /// some jobs only, how many garbled lines may have been theirs.
    pub fn read_journal(
        &self,
        from: Position,
        to: Position,
        jobs: &RangeInclusive<u64>,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<u64> {
        if from.seq >= to.seq {
            return Ok(0);
        }
        let mut segments = vec![from.segment];
        if from.segment != to.segment {
            let later = self.segments()?.into_iter();
            segments.extend(later.filter(|first| (from.segment + 1..=to.segment).contains(first)));
        }
        let (mut expected, mut lost, mut garbled) = (from.seq, 0, 0);
        for (place, &first) in segments.iter().enumerate() {
            let path = self.segment_path(first);
            let Some(file) = files::optional(File::open(&path)).cannot("open", &path)? else {
                anyhow::ensure!(self.checkpoint()?.segment <= first, Superseded);
                continue;
            };
            // What an abandoned segment holds past the start of the next was never committed.
            let end_seq = segments.get(place + 1).map_or(to.seq, |next| to.seq.min(*next));
            let end_offset = if first == to.segment { to.offset } else { u64::MAX };
            let mut lines = Lines::new(file, if place == 0 { from.offset } else { 0 })?;
            let mut transaction_end = 0;
            while lines.offset < end_offset
                && expected < end_seq
                && let Some((line, indented)) = lines.next().cannot("read", &path)?
            {
                if let Some(record) = Record::peek(line) {
                    if !jobs.contains(&record.job) {
                        let past = indented && record.job > *jobs.end() && line::is_intact(line);
                        if past && transaction_end > lines.offset {
                            lines.jump(transaction_end)?;
                        }
                    } else if !line::is_intact(line) {
                        garbled += 1;
                    } else if (expected..end_seq).contains(&record.seq) {
                        lost += record.seq - expected;
                        expected = record.seq + 1;
                        visit(record)?;
                    }
                } else if let Some(header) = line::unseal::<Header>(line) {
                    transaction_end = lines.offset + header.bytes;
                    if header.jobs.1 < *jobs.start() {
                        lines.jump(transaction_end)?;
                    } else if header.jobs.0 < *jobs.start() {
                        lines.bisect(*jobs.start(), transaction_end).cannot("read", &path)?;
                    }
                } else if !line.trim_ascii().is_empty() {
                    garbled += 1;
                }
            }
        }
        Ok(if *jobs == ALL_JOBS { lost + to.seq - expected } else { garbled })
    }
}
