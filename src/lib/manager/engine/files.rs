//! Tasks whose files are being fetched or delivered. They hold no room and no shared resource.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::job::{Cause, Change, Event, Files, Job, JobId, State, Task, Time};
use crate::schedule::Rank;

/// How many tasks fetch their inputs at once. The rest keep their order in line.
const MAX_PREPARING: usize = 256;
/// How many tasks of an array have their inputs, or are getting them, before they can start.
const MAX_AHEAD: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In { attempt: u32 },
    Out { succeeded: bool },
}

/// Its serial number tells its result from that of an earlier one for the same task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    pub id: JobId,
    pub serial: u64,
    pub direction: Direction,
}

#[derive(Debug, PartialEq)]
pub enum FileOrder {
    Begin(Move),
    Stop(JobId),
}

#[derive(Default)]
pub struct Movements {
    /// The jobs with files that have changed.
    pub(super) changed: BTreeSet<u64>,
    /// The jobs that may have a task whose inputs are due.
    line: BTreeSet<Rank>,
    under_way: BTreeMap<JobId, Move>,
    preparing: usize,
    moves_made: u64,
    pub orders: Vec<FileOrder>,
}

fn direction(task: &Task) -> Option<Direction> {
    match task.state {
        State::Preparing => Some(Direction::In { attempt: task.attempt.saturating_add(1) }),
        State::Finishing => Some(Direction::Out { succeeded: task.cause.is_none() }),
        _ => None,
    }
}

impl Movements {
    fn remove(&mut self, id: JobId) {
        let removed = self.under_way.remove(&id);
        self.preparing -=
            usize::from(removed.is_some_and(|it| matches!(it.direction, Direction::In { .. })));
    }

    /// Begins and stops what a job's state calls for.
    fn align(&mut self, number: u64, job: Option<&Job>) {
        let tasks =
            job.into_iter().flat_map(|job| job.tasks_that(|task| direction(task).is_some()));
        let wanted =
            BTreeMap::from_iter(tasks.filter_map(|(id, task)| Some((id, direction(task)?))));
        let own = self
            .under_way
            .range(JobId::whole(number)..=JobId { job: number, task: Some(u32::MAX) });
        let void = own.filter(|(id, it)| wanted.get(id) != Some(&it.direction));
        for id in Vec::from_iter(void.map(|(id, _)| *id)) {
            self.remove(id);
            self.orders.push(FileOrder::Stop(id));
        }
        for (id, direction) in wanted {
            if !self.under_way.contains_key(&id) {
                self.moves_made += 1;
                self.preparing += usize::from(matches!(direction, Direction::In { .. }));
                let begun = Move { id, serial: self.moves_made, direction };
                self.under_way.insert(id, begun);
                self.orders.push(FileOrder::Begin(begun));
            }
        }
    }
}

impl Engine {
    pub(super) fn tend_files(&mut self, now: Time, may_start: bool) {
        loop {
            self.update_line(now);
            while let Some(number) = self.movements.changed.pop_first() {
                let job = self.jobs.get(&number).map(|entry| &entry.job);
                self.movements.align(number, job);
                let due = job.filter(|job| job.next_preparation().is_some_and(|at| at <= now));
                self.movements
                    .line
                    .extend(due.map(|it| self.scheduler.rank(number, it.priority, &it.class)));
            }
            let room = MAX_PREPARING.saturating_sub(self.movements.preparing);
            let Some(rank) = self.movements.line.first().copied().filter(|_| may_start && room > 0)
            else {
                return;
            };
            self.movements.line.remove(&rank);
            let Some(job) = self.job(rank.job) else { continue };
            let is_ahead = |task: &Task| {
                task.state == State::Preparing
                    || (task.is_startable() && task.files == Files::Staged)
            };
            let ahead: u32 = job.runs(None).filter(|run| is_ahead(run.2)).map(|run| run.1).sum();
            let due = job.tasks_that(|task| task.is_preparable() && task.not_before <= now);
            let chosen =
                due.take(room.min(MAX_AHEAD.saturating_sub(ahead) as usize)).map(|(id, _)| id);
            for id in Vec::from_iter(chosen) {
                self.record(Change::new(id, now, Event::Preparing));
            }
        }
    }

    /// `resumable` is whether trying again could succeed without the program running again.
    pub fn hear_mover(&mut self, ended: Move, failure: Option<String>, resumable: bool, now: Time) {
        let task = self.job(ended.id.job).and_then(|job| job.task(ended.id.task));
        if self.movements.under_way.get(&ended.id) != Some(&ended)
            || task.and_then(direction) != Some(ended.direction)
        {
            return;
        }
        self.movements.remove(ended.id);
        let event = match (ended.direction, failure) {
            (Direction::In { .. }, None) => Event::Prepared,
            (Direction::In { .. }, Some(message)) => {
                Event::Abandoned { cause: Cause::Staging, message }
            }
            (Direction::Out { .. }, failure) => {
                Event::Delivered { resumable: resumable && failure.is_some(), failure }
            }
        };
        self.record(Change::new(ended.id, now, event));
    }
}
