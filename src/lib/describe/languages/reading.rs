//! What is gathered while one text is read: its jobs, its warnings and how much it has grown.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::ZonedDateTime;

use super::grid_job::GridJob;
use super::{Described, Posted, mistake};
use crate::describe::MAX_DESCRIPTION_BYTES;
use crate::job::Description;

const MAX_JOBS: usize = 100_000;
const MAX_WARNINGS: usize = 100;

pub struct Reading {
    pub now: ZonedDateTime,
    /// Of a text that a client has posted to ARC's interface: what became of each job.
    pub posted: Option<Vec<Result<Posted>>>,
    jobs: Vec<Description>,
    /// Where each subject first came up, and why it is ignored.
    ignored: HashMap<String, (usize, String)>,
    has_more_warnings: bool,
    allowance: usize,
}

impl Reading {
    pub fn new(now: ZonedDateTime) -> Reading {
        let (jobs, ignored, has_more_warnings) = Default::default();
        Reading {
            now,
            posted: None,
            jobs,
            ignored,
            has_more_warnings,
            allowance: MAX_DESCRIPTION_BYTES,
        }
    }

    pub fn add(&mut self, at: usize, job: GridJob) -> Result<()> {
        self.add_outcome(at, Ok(job))
    }

    /// One that is wrong spoils a file, but not the others that a client has posted with it.
    pub fn add_outcome(&mut self, at: usize, job: Result<GridJob>) -> Result<()> {
        let count = self.posted.as_ref().map_or(self.jobs.len(), Vec::len);
        ensure!(count < MAX_JOBS, "it is past the limit of {MAX_JOBS} jobs");
        let job = job.and_then(|mut job| {
            let delegation = job.delegation.take();
            Ok(Posted {
                delegation,
                job: mistake::within(at, "the job that begins here", job.finish())?,
            })
        });
        match &mut self.posted {
            Some(posted) => posted.push(job),
            None => self.jobs.push(job?.job),
        }
        Ok(())
    }

    /// Of a period in xRSL that names none. ARC's clients turn users' minutes into seconds.
    pub fn bare_unit_s(&self) -> u64 {
        if self.posted.is_some() { 1 } else { 60 }
    }

    /// The id of a delegation means something only to the site that it is posted to.
    pub fn delegation(&mut self, (at, name): (usize, &str), id: &str) -> Result<Option<String>> {
        if self.posted.is_none() {
            self.ignore(at, name, super::vocabulary::OWN_CREDENTIALS)?;
        }
        Ok(Some(id.to_owned()).filter(|it| !it.is_empty()))
    }

    /// Each subject is reported once, however many jobs have it.
    pub fn warn_with(&mut self, at: usize, subject: &str, rest: impl FnOnce() -> String) {
        if self.ignored.len() < MAX_WARNINGS {
            self.ignored.entry(format!("{subject:.100}")).or_insert_with(|| (at, rest()));
        } else {
            self.has_more_warnings = true;
        }
    }

    pub fn warn_of_repeat(&mut self, at: usize, name: &str) {
        self.warn_with(at, name, || "is given more than once, and the last counts".into());
    }

    pub fn ignore(&mut self, at: usize, subject: &str, why: &str) -> Result<()> {
        self.warn_with(at, subject, || format!("is ignored: {why}"));
        Ok(())
    }

    /// Accounts for text that is copied, since a short description can ask for any amount.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.allowance.checked_sub(bytes);
        self.allowance = left.context("it expands past the limit of 16 MiB")?;
        Ok(())
    }

    pub fn conclude(self, text: &str) -> Result<Described> {
        ensure!(!self.jobs.is_empty() || self.posted.is_some(), "it describes no job");
        let ordered = self.ignored.into_iter().map(|(subject, (at, rest))| (at, subject, rest));
        let warnings = ordered.sorted().map(|(at, subject, rest)| {
            format!("line {}: {subject} {rest}", mistake::line_and_column(text, at).0)
        });
        let more = self.has_more_warnings.then(|| "there are more warnings than these".into());
        Ok(Described { jobs: self.jobs, warnings: warnings.chain(more).collect() })
    }
}
