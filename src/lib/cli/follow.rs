//! Copying a job's output to ours, as it stands or as it grows.

use std::io::{self, Write};

use anyhow::Result;

use super::output::Console;
use crate::job::{JobId, Selector};
use crate::site::{Query, Selection, Site, Stream};

const FOLLOW_INTERVAL_MS: u64 = 50;

/// One stream, and how far it has been copied.
pub struct Tail {
    stream: Stream,
    to_stderr: bool,
    file: Option<(u64, u64)>,
    offset: u64,
    /// The attempt that is being copied; none is whichever is the latest.
    attempt: Option<u32>,
}

impl Tail {
    pub fn to_stdout(stream: Stream) -> Tail {
        Tail { stream, to_stderr: false, file: None, offset: 0, attempt: None }
    }

    /// Each of the job's streams to the same one of ours.
    pub fn both() -> Vec<Tail> {
        vec![
            Tail::to_stdout(Stream::Stdout),
            Tail { to_stderr: true, ..Tail::to_stdout(Stream::Stderr) },
        ]
    }

    /// Readies it for another task. The place in the file stays, since tasks may share one.
    pub fn begin_at(&mut self, attempt: Option<u32>) {
        self.attempt = attempt;
    }

    /// Copies what there is, unless it is in the file `taken`. True if no more will come.
    fn copy(
        &mut self,
        site: &mut dyn Site,
        id: JobId,
        taken: Option<(u64, u64)>,
        console: &mut Console,
    ) -> Result<bool> {
        loop {
            let chunk = site.read(id, self.stream, self.attempt, self.offset)?;
            let attempt = *self.attempt.get_or_insert(chunk.attempt.max(1));
            if chunk.file.is_none() || chunk.file == taken {
                if attempt < chunk.attempt {
                    self.attempt = Some(attempt + 1);
                    continue;
                }
                return Ok(chunk.ended);
            }
            // A new attempt or task has another file, or has emptied this one.
            let is_new = std::mem::replace(&mut self.file, chunk.file) != chunk.file
                || chunk.size < self.offset;
            if is_new && std::mem::take(&mut self.offset) > 0 {
                continue;
            }
            if self.to_stderr {
                console.flush()?;
                io::stderr().write_all(&chunk.bytes.0)?;
            } else {
                console.write_all(&chunk.bytes.0)?;
            }
            self.offset += chunk.bytes.0.len() as u64;
            if self.offset >= chunk.size || chunk.bytes.0.is_empty() {
                if attempt >= chunk.attempt {
                    return Ok(chunk.ended);
                }
                self.attempt = Some(attempt + 1);
            }
        }
    }
}

/// The plain jobs and single tasks that an id stands for, in order.
pub fn tasks_of(site: &mut dyn Site, id: Selector, console: &mut Console) -> Result<Vec<JobId>> {
    let query = Query {
        selection: Selection { ids: vec![id], ..Selection::default() },
        tasks: true,
        ..Query::default()
    };
    let mut ids = Vec::new();
    let complaints = site.for_each_row(query, |row| {
        ids.push(row.id);
        Ok(())
    })?;
    complaints.into_iter().for_each(|complaint| console.complain(complaint));
    Ok(ids)
}

/// Copies a task's output as it stands. True if the task has ended.
pub fn copy(
    site: &mut dyn Site,
    id: JobId,
    tails: &mut [Tail],
    console: &mut Console,
) -> Result<bool> {
    let (mut ended, mut taken) = (true, None);
    for tail in tails {
        ended &= tail.copy(site, id, taken, console)?;
        taken = tail.file;
    }
    Ok(ended)
}

/// Copies a task's output until it has ended, calling `meanwhile` between looks.
pub fn follow(
    site: &mut dyn Site,
    id: JobId,
    tails: &mut [Tail],
    console: &mut Console,
    mut meanwhile: impl FnMut(&mut dyn Site) -> Result<()>,
) -> Result<()> {
    while !copy(site, id, tails, console)? {
        console.flush()?;
        meanwhile(site)?;
        site.watch(vec![id])?;
        if site.progress(FOLLOW_INTERVAL_MS)?.iter().flatten().any(|news| !news.has_ended()) {
            std::thread::sleep(std::time::Duration::from_millis(FOLLOW_INTERVAL_MS));
        }
    }
    Ok(())
}
