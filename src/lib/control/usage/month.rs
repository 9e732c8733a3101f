//! One month's file of usage records: reading any stretch of it, and finding a time in it.

use std::fmt;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Error, Result};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::UsageRecord;
use crate::control::Control;
use crate::job::{Time, counted, serde_as_text};
use crate::sys::files::{self, PathContext};

const BUFFER_BYTES: usize = 128 << 10;
/// How far records may be out of order, as when a clock is set back.
const SLACK_S: u64 = 3600;
const OPENING: &[u8] = br#"{"seq":"#;

/// By UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(Date);

impl Month {
    pub fn of(time: Time) -> Month {
        Month(Offset::UTC.to_datetime(time.timestamp()).date().first_of_month())
    }

    pub fn first_day(self) -> Date {
        self.0
    }

    pub fn overlaps(self, period: &Range<Time>) -> bool {
        let start =
            |day: Date| Offset::UTC.to_timestamp(day.into()).map_or(Time::NEVER, Time::from);
        start(self.0) < period.end && period.start < start(self.0.saturating_add(1.month()))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m").fmt(out)
    }
}

impl FromStr for Month {
    type Err = Error;

    fn from_str(text: &str) -> Result<Month> {
        Ok(Month(format!("{text}-01").parse()?))
    }
}
serde_as_text!(Month);

/// The lines of one file that could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Damage {
    pub file: String,
    pub lines: u64,
    pub first_byte: u64,
}

impl Damage {
    pub(super) fn and(self, other: Damage) -> Damage {
        let first_byte = self.first_byte.min(other.first_byte);
        Damage { lines: self.lines + other.lines, first_byte, ..self }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} has {}, from byte {}; all other records are counted. Restore the file from a \
             backup, or delete what is damaged",
            self.file,
            counted(self.lines, "damaged line"),
            self.first_byte
        )
    }
}

pub struct MonthFile {
    file: File,
    path: PathBuf,
    /// When it was opened. What is appended later is not read.
    pub length: u64,
    /// The scribe may have been in the middle of its last line.
    is_growing: bool,
}

impl Control {
    pub(in crate::control) fn month_path(&self, month: Month) -> PathBuf {
        self.root.join(format!("accounting/{month}"))
    }

    /// Those that have a file, in order.
    pub fn months(&self) -> Result<Vec<Month>> {
        let path = self.root.join("accounting");
        let mut months = Vec::new();
        for entry in
            files::optional(fs::read_dir(&path)).cannot("list", &path)?.into_iter().flatten()
        {
            let name = entry.cannot("list", &path)?.file_name();
            let name = name.to_string_lossy();
            months.extend(name.parse().ok().filter(|month: &Month| month.to_string() == name));
        }
        months.sort();
        Ok(months)
    }

    pub fn open_month(&self, month: Month) -> Result<Option<MonthFile>> {
        let (path, applied) = (self.month_path(month), self.applied()?);
        let Some(file) = files::optional(File::open(&path)).cannot("open", &path)? else {
            return Ok(None);
        };
        let length = file.metadata().cannot("read", &path)?.len();
        Ok(Some(MonthFile { file, path, length, is_growing: self.head()? > applied }))
    }
}

impl MonthFile {
    /// Visits the records whose lines begin within `bytes`, so that stretches can be read apart.
    pub fn visit(
        &self,
        bytes: Range<u64>,
        mut visit: impl FnMut(&UsageRecord) -> Result<()>,
    ) -> Result<Option<Damage>> {
        let (mut lines, mut first_byte) = (0, u64::MAX);
        self.lines(bytes, |offset, line| {
            if let Some(record) = UsageRecord::read(line) {
                return visit(&record);
            }
            if line.trim_ascii().is_empty() || self.is_growing && !line.ends_with(b"\n") {
                return Ok(());
            }
            (lines, first_byte) = (lines + 1, first_byte.min(offset));
            // A line that has lost its end runs into the next, which is whole.
            let last = memchr::memmem::rfind(line, OPENING);
            last.and_then(|at| UsageRecord::read(&line[at..])).map_or(Ok(()), |it| visit(&it))
        })?;
        Ok((lines > 0).then(|| Damage { file: self.path.display().to_string(), lines, first_byte }))
    }

    /// A place before which no record ended at `since` or later.
    pub(super) fn seek(&self, since: Time) -> Result<u64> {
        const PROBE_BYTES: u64 = 4096;
        let (mut low, mut high) = (0, self.length);
        while high - low > BUFFER_BYTES as u64 {
            let (middle, mut latest) = (low.midpoint(high), None);
            self.visit(middle..middle + PROBE_BYTES, |record| {
                latest = latest.max(Some(record.recorded()));
                Ok(())
            })?;
            match latest {
                Some(time) if time.plus_seconds(SLACK_S) < since => low = middle,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    fn lines(
        &self,
        bytes: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // From the byte before, which shows whether a line begins at the start.
        let mut offset = bytes.start.saturating_sub(1);
        let mut buffer = vec![0; BUFFER_BYTES];
        while offset < bytes.end.min(self.length) {
            let wanted = (self.length - offset).min(buffer.len() as u64) as usize;
            let read =
                self.file.read_at(&mut buffer[..wanted], offset).cannot("read", &self.path)?;
            let mut text = &buffer[..read];
            match memchr::memrchr(b'\n', text) {
                Some(last) => text = &text[..=last],
                None if read == 0 => break,
                None if read == buffer.len() => {
                    buffer.resize(read * 2, 0);
                    continue;
                }
                None => {}
            }
            while !text.is_empty() && offset < bytes.end {
                let length = memchr::memchr(b'\n', text).map_or(text.len(), |at| at + 1);
                if offset >= bytes.start {
                    visit(offset, &text[..length])?;
                }
                (text, offset) = (&text[length..], offset + length as u64);
            }
        }
        Ok(())
    }
}
