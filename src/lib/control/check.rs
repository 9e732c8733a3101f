//! Finding and repairing damage.
//!
//! A job is on disk twice: in its own files, and in the index. Intact files win. Damaged ones
//! are kept in `damaged/` and written again from the index. A job that is lost in both is failed,
//! because nobody can say that it has not run.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::blobs::blobs_of;
use super::index::Role;
use super::job_files::Salvaged;
use super::{
    ALL_JOBS, Control, Format, JOBS_PER_GROUP, Journal, Position, Scope, Scribe, Stored, View,
    line, shard,
};
use crate::job::{Accepted, Cause, Change, Description, Digest, Event, Job, JobId, Task, counted};
use crate::sys::files::{self, PathContext};
use crate::sys::lock::Lock;
use crate::sys::{self, host};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub job: Option<u64>,
    pub problem: String,
    /// What was done about it, or what to do.
    pub remedy: String,
    pub repaired: bool,
}

#[derive(Default)]
pub struct Report {
    pub jobs: u64,
    pub findings: Vec<Finding>,
}

struct Check<'a> {
    control: &'a Control,
    repair: bool,
    at: Position,
    report: Report,
    blobs: HashMap<Digest, Option<String>>,
}

impl Control {
    /// Opens a directory for [`Control::check`], even if its format file is missing or garbled.
    pub fn open_to_check(path: &Path, repair: bool) -> Result<(Control, Option<Finding>)> {
        let error = match Control::open(path) {
            Ok(control) => return Ok((control, None)),
            Err(error) => error,
        };
        let mut control = Control::unread(path)?;
        control.read_format()?;
        if !control.journal_directory().exists() {
            return Err(error);
        }
        let format = Format::new();
        if repair {
            files::replace_durably(&control.format_path(), &format.encode()?)?;
        }
        control.format = Some(format);
        let problem = format!("{} is missing or garbled", control.format_path().display());
        let remedy = "write it again, with a new site id".into();
        Ok((control, Some(Finding { job: None, problem, remedy, repaired: repair })))
    }

    /// Reads every job. With `repair`, it mends what it can and writes a new index.
    pub fn check(&self, repair: bool) -> Result<Report> {
        if !self.exists() {
            return Ok(Report::default());
        }
        self.make_directories()?;
        drop(Journal::open(self)?.lock()?);
        let index_lock = Lock::wait(&self.index_lock_path())?;
        let files_lock = Lock::wait(&self.applied_path())?;
        let at = Scribe::new(self).catch_up_under(&files_lock)?;
        let mut check =
            Check { control: self, repair, at, report: Report::default(), blobs: HashMap::new() };
        check.journal()?;
        let indexed = self.indexed()?;
        let mut index = View::unread(self, ALL_JOBS, Role::Inspector)?;
        index.advance(at)?;
        for group in 0..=(at.next_job - 1) / JOBS_PER_GROUP {
            let path = self.shard_path(group);
            let expected = (group * JOBS_PER_GROUP).max(1) < indexed.next_job || path.exists();
            if expected && shard::read(&path, true).is_none() {
                check.found(
                    None,
                    format!("{} is missing or garbled", path.display()),
                    "rebuild it",
                );
            }
            let rows = index.take_from(group * JOBS_PER_GROUP, true)?.unwrap_or_default().0;
            check.group(group, rows)?;
        }
        if repair {
            self.mark_index(at)?;
            drop(files_lock);
            self.take_checkpoint(at, &index_lock)?;
        }
        Ok(check.report)
    }

    /// For damage that is met in passing, with nobody there to ask.
    pub fn repair_and_log(&self) -> Result<()> {
        for Finding { problem, remedy, .. } in self.check(true)?.findings {
            log::warn!("{problem}: {remedy}");
        }
        Ok(())
    }

    /// Replaces a job's history with one that says only how things stand.
    fn rewrite(&self, stored: &Stored) -> Result<()> {
        let Stored { job, accepted, .. } = stored;
        let directory = self.job_directory(job.number);
        let kept = self.root.join(format!("damaged/{}.{}", job.number, job.seq));
        files::make_private_dirs(files::parent(&kept))?;
        if !directory.is_dir() {
            files::remove_tree(&directory)?;
        }
        files::make_private_dirs(&directory)?;
        files::remove_tree(&kept)?;
        files::make_private_dirs(&kept)?;
        for name in ["description", "status", "tasks"] {
            let path = directory.join(name);
            files::optional(fs::rename(&path, kept.join(name))).cannot("move", &path)?;
        }

        let whole = JobId::whole(job.number);
        let mut changes = vec![
            Change::new(whole, job.submitted, Event::Accepted),
            Change::new(whole, job.changed, Event::Priority { priority: job.priority }),
        ];
        let restraint = Change::new(whole, job.changed, Event::Restrain { on: true });
        changes.extend(job.restrained.then_some(restraint));
        changes.extend(job.runs(None).map(|(tasks, _, task)| {
            let event = Event::Restored { task: Box::new(task.clone()) };
            Change { job: job.number, tasks, time: job.changed, event }
        }));
        let mut status = Vec::new();
        changes.iter().try_for_each(|change| line::seal_record(job.seq, change, &mut status))?;
        files::replace(&self.description_path(job.number), &line::sealed(accepted)?)?;
        files::replace(&self.events_path(job.number, None), &status)
    }
}

impl Check<'_> {
    fn found(&mut self, job: Option<u64>, problem: String, remedy: &str) {
        let finding = Finding { job, problem, remedy: remedy.into(), repaired: self.repair };
        self.report.findings.push(finding);
    }

    fn journal(&mut self) -> Result<()> {
        let control = self.control;
        let path = control.checkpoint_path();
        if files::read_optional(&path)?.and_then(|text| line::unseal::<Position>(&text)).is_none() {
            self.found(None, format!("{} is missing or garbled", path.display()), "write it again");
        }
        let lost = control.read_journal(control.checkpoint()?, self.at, &ALL_JOBS, |_| Ok(()))?;
        if lost > 0 {
            let problem = format!("the journal has lost {}", counted(lost, "record"));
            self.found(None, problem, "go by the jobs' own files");
        }
        Ok(())
    }

    fn group(&mut self, group: u64, rows: Vec<Job>) -> Result<()> {
        let control = self.control;
        let mut rows: BTreeMap<u64, Job> = rows.into_iter().map(|job| (job.number, job)).collect();
        let mut numbers = control.job_numbers(group)?;
        numbers.retain(|number| *number < self.at.next_job);
        numbers.extend(rows.keys());
        numbers.sort_unstable();
        numbers.dedup();
        let mut jobs = Vec::new();
        for (number, read) in
            numbers.iter().zip(control.read_jobs(&numbers, Scope::AllTasks, Some(self.at))?)
        {
            jobs.extend(self.job(*number, read, rows.remove(number))?);
        }
        self.report.jobs += jobs.len() as u64;
        jobs.iter().filter(|job| job.counts(None).waiting() > 0).for_each(|job| self.blobs_of(job));
        if self.repair { control.write_shard(group, &jobs) } else { Ok(()) }
    }

    fn job(&mut self, number: u64, read: Salvaged, row: Option<Job>) -> Result<Option<Job>> {
        let directory = self.control.job_directory(number);
        let problem = match (read.damage, &read.stored, &row) {
            (Some(damage), ..) => format!("{damage:#}"),
            (None, None, Some(_)) => format!("{} is missing", directory.display()),
            (None, Some(stored), Some(row)) if is_behind(&stored.job, row) => {
                format!("{} lacks some of its events", directory.display())
            }
            _ => return Ok(read.stored.map(|stored| stored.job)),
        };
        let (stored, remedy) = match (row, read.stored) {
            (Some(job), Some(stored)) => {
                (Stored { job, ..stored }, "restore its state from the index")
            }
            (Some(job), None) => {
                let stored = Stored { accepted: stand_in(Some(&job)), job, history: Vec::new() };
                (
                    stored,
                    "restore its state from the index; without its description it cannot start",
                )
            }
            (None, stored) => (
                written_off(number, stored, self.at),
                "fail what is unfinished, as it may have run",
            ),
        };
        self.found(Some(number), problem, remedy);
        if self.repair {
            self.control.rewrite(&stored)?;
        }
        Ok(Some(stored.job))
    }

    fn blobs_of(&mut self, job: &Job) {
        for digest in blobs_of(&job.class) {
            let control = self.control;
            let fault = self.blobs.entry(digest).or_insert_with(|| {
                control.read_blob(digest).err().map(|error| format!("{error:#}"))
            });
            if let Some(problem) = fault.clone() {
                let remedy = "it will fail to start; cancel it and submit it again".into();
                let finding = Finding { job: Some(job.number), problem, remedy, repaired: false };
                self.report.findings.push(finding);
            }
        }
    }
}

/// The last sequence number is not enough: an array may have lost any of its files.
fn is_behind(files: &Job, row: &Job) -> bool {
    files.seq < row.seq
        || (files.seq == row.seq
            && row.runs(None).any(|(span, _, known)| {
                files.runs(span).any(|(_, _, task)| {
                    task.attempt < known.attempt
                        || (task.attempt == known.attempt
                            && known.state.has_ended()
                            && !task.state.has_ended())
                })
            }))
}

/// A description that holds what the index knows, and nothing to run.
fn stand_in(row: Option<&Job>) -> Accepted {
    let class = row.map(|job| job.class.clone()).unwrap_or_default();
    let owner = if class.owner.is_empty() { host::user() } else { &class.owner };
    Accepted {
        origin: None,
        patterned: false,
        delegation: None,
        key: None,
        owner: owner.into(),
        user: owner.into(),
        program: None,
        remote_directory: None,
        umask: 0,
        environment: class.environment,
        lines: class.lines,
        terms: class.terms.clone(),
        rte: None,
        tenancy: class.shape.tenant.tenancy,
        description: Description {
            name: row.map(|job| job.name.to_string()),
            executable: "(damaged)".into(),
            queue: row.map(|job| job.class.queue.to_string()),
            account: class.account.as_deref().map(str::to_owned),
            cores: row.map(|job| job.class.shape.cores),
            memory_mb: class.shape.memory_mb,
            gpus: Some(class.shape.gpus),
            wall_time_s: class.shape.wall_time_s,
            resources: class.terms.as_ref().map(|terms| terms.needs.clone()),
            exclusive: class.shape.exclusive.into(),
            mcs_label: class.label.as_deref().map(str::to_owned),
            lifetime_s: class.lifetime_s,
            array: row.and_then(|job| job.array().cloned()),
            ..Description::default()
        },
    }
}

/// What is left of a damaged job that the index does not know, with its unfinished tasks failed.
pub(super) fn written_off(number: u64, salvaged: Option<Stored>, applied: Position) -> Stored {
    let now = sys::now();
    let mut stored =
        salvaged.unwrap_or_else(|| Stored::new(number, now, stand_in(None), Scope::AllTasks));
    let job = &mut stored.job;
    job.seq = job.seq.max(applied.seq - 1);
    let unfinished = job.runs(None).filter(|(_, _, task)| !task.state.has_ended());
    // The attempt is counted on, since its start may be among what was lost.
    let fresh: Vec<_> = unfinished.map(|(tasks, _, task)| (tasks, task.attempt + 1)).collect();
    for (tasks, attempt) in fresh {
        let message = "its files were damaged, so whether it ran is not known".to_owned();
        let reset = Event::Restored { task: Box::new(Task { attempt, ..Task::default() }) };
        for event in [reset, Event::Abandoned { cause: Cause::NodeLost, message }] {
            job.apply(&Change { job: number, tasks, time: now, event });
        }
    }
    stored
}
