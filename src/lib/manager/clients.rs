//! The commands that are connected to the manager, and the jobs that they wait for.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::job::JobId;
use crate::sys::channel::Channel;
use crate::wire::manager::{Answer, Progress};

/// How often a progress bar hears of an array that has not ended.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// An end is told once the job's own files show it, or after this long if the scribe is behind.
const FILES_PATIENCE: Duration = Duration::from_millis(200);

pub struct Client {
    pub channel: Channel,
    /// It asked before the workers had answered.
    pub wants_situation: bool,
    watching: BTreeSet<JobId>,
    /// Watched jobs that have moved on since they were last reported.
    moved: BTreeSet<JobId>,
    next_report: Instant,
    /// Ends that wait for the scribe to reach a sequence number, and since when.
    held: Vec<(Answer, u64, Instant)>,
}

impl Client {
    pub fn new(channel: Channel) -> Client {
        let (watching, moved, held) = Default::default();
        Client {
            channel,
            wants_situation: false,
            watching,
            moved,
            next_report: Instant::now(),
            held,
        }
    }

    pub fn watch(&mut self, ids: Vec<JobId>, engine: &Engine, seq: u64) {
        let mut unknown = Vec::new();
        for id in ids {
            if engine.job(id.job).is_some_and(|job| job.counts(id.span()).total() > 0) {
                self.watching.insert(id);
                self.look_at(id, engine, seq);
            } else {
                unknown.push(id);
            }
        }
        if !unknown.is_empty() {
            self.held.push((Answer::NotHeld(unknown), seq, Instant::now()));
        }
    }

    fn look_at(&mut self, id: JobId, engine: &Engine, seq: u64) {
        let Some(progress) = engine.job(id.job).and_then(|job| Progress::of(job, id.task)) else {
            return;
        };
        if progress.has_ended() {
            self.watching.remove(&id);
            self.moved.remove(&id);
            self.held.push((Answer::Progress(progress), seq, Instant::now()));
        } else if progress.counts.total() > 1 {
            self.moved.insert(id);
        }
    }

    /// Looks at the jobs that the engine has just changed. `seq` is the journal's head.
    pub fn follow(&mut self, engine: &Engine, seq: u64) {
        if self.watching.is_empty() {
            return;
        }
        let ranges = engine
            .touched
            .iter()
            .map(|&job| JobId::whole(job)..=JobId { job, task: Some(u32::MAX) });
        let changed: Vec<JobId> =
            ranges.flat_map(|range| self.watching.range(range)).copied().collect();
        changed.into_iter().for_each(|id| self.look_at(id, engine, seq));
        if !self.moved.is_empty()
            && Instant::now() >= self.next_report
            && !self.channel.has_unsent()
        {
            self.next_report = Instant::now() + PROGRESS_INTERVAL;
            for id in std::mem::take(&mut self.moved) {
                if let Some(progress) =
                    engine.job(id.job).and_then(|job| Progress::of(job, id.task))
                {
                    self.channel.post(&Answer::Progress(progress));
                }
            }
        }
    }

    /// Tells the ends that need wait no longer. True if some still wait for the scribe.
    pub fn release(&mut self, applied: u64) -> bool {
        let due = self
            .held
            .extract_if(.., |(_, seq, since)| *seq <= applied || since.elapsed() >= FILES_PATIENCE);
        due.for_each(|(answer, ..)| self.channel.post(&answer));
        !self.held.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let report =
            (!self.moved.is_empty() && !self.channel.has_unsent()).then_some(self.next_report);
        report
            .into_iter()
            .chain(self.held.first().map(|(_, _, since)| *since + FILES_PATIENCE))
            .min()
    }

    pub fn is_watching(&self) -> bool {
        !self.watching.is_empty()
    }
}
