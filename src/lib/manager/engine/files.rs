//! Tasks whose files are being fetched or delivered. They hold no room and no shared resource.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Engine;
use super::turns::{MAX_AHEAD, Stage, Turns};
use crate::job::{Cause, Change, Event, Files, Job, JobId, State, Task, Time};
use crate::schedule::Peers;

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

struct UnderWay {
    begun: Move,
    /// Whose place it takes, if it fetches.
    owner: Option<Arc<str>>,
    /// All its transfers only wait for a retry.
    is_resting: bool,
}

#[derive(Default)]
pub struct Movements {
    /// The jobs with files that have changed.
    pub(super) changed: BTreeSet<u64>,
    pub turns: Turns,
    under_way: BTreeMap<JobId, UnderWay>,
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

fn is_staged(task: &Task) -> bool {
    task.is_startable() && task.files == Files::Staged
}

impl Movements {
    fn remove(&mut self, id: JobId) {
        if let Some(UnderWay { owner: Some(owner), is_resting, .. }) = self.under_way.remove(&id) {
            self.turns.free_place(&owner, is_resting);
        }
    }

    /// Takes in whether all the transfers of a task only wait for a retry.
    pub fn set_resting(&mut self, id: JobId, rests: bool) {
        if let Some(UnderWay { owner: Some(owner), is_resting, .. }) = self.under_way.get_mut(&id) {
            self.turns.free_place(owner, std::mem::replace(is_resting, rests));
            self.turns.take_place(owner, rests);
            self.changed.insert(id.job);
        }
    }

    /// An array is never ahead, as it has a bound of its own.
    fn stage(&self, job: &Job, now: Time) -> Option<Stage> {
        if job.next_preparation().is_some_and(|at| at <= now) {
            return Some(Stage::Due);
        }
        let task = job.task(None).filter(|_| job.array().is_none())?;
        let fetch = self.under_way.get(&JobId::whole(job.number)).filter(|it| it.owner.is_some());
        (is_staged(task) || fetch.is_some_and(|it| !it.is_resting)).then_some(Stage::Ahead)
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
        let void = own.filter(|(id, it)| wanted.get(id) != Some(&it.begun.direction));
        for id in Vec::from_iter(void.map(|(id, _)| *id)) {
            self.remove(id);
            self.orders.push(FileOrder::Stop(id));
        }
        for (id, direction) in wanted {
            if !self.under_way.contains_key(&id) {
                self.moves_made += 1;
                let fetcher = job.filter(|_| matches!(direction, Direction::In { .. }));
                let owner = fetcher.map(|job| job.class.owner.clone());
                owner.iter().for_each(|owner| self.turns.take_place(owner, false));
                let begun = Move { id, serial: self.moves_made, direction };
                self.under_way.insert(id, UnderWay { begun, owner, is_resting: false });
                self.orders.push(FileOrder::Begin(begun));
            }
        }
    }
}

impl Engine {
    pub(super) fn tend_files(&mut self, now: Time, may_start: bool) {
        self.movements.turns.set_cores(self.scheduler.cores());
        loop {
            self.update_line(now);
            while let Some(number) = self.movements.changed.pop_first() {
                let job = self.jobs.get(&number).map(|entry| &entry.job);
                self.movements.align(number, job);
                self.movements.turns.leave(number);
                if let Some(job) = job
                    && let Some(stage) = self.movements.stage(job, now)
                {
                    let rank = self.scheduler.rank(number, job.priority, &job.class);
                    let peers = Peers::of(&job.class, job.array().is_some());
                    self.movements.turns.enter(peers, rank, stage);
                }
            }
            let standing = |peers: &Peers, rank| {
                self.scheduler.standing(&peers.owner, peers.account.as_deref(), rank)
            };
            let Some((number, room)) = self.movements.turns.next(standing).filter(|_| may_start)
            else {
                return;
            };
            // Its next change brings it back.
            self.movements.turns.leave(number);
            let Some(job) = self.job(number) else { continue };
            let is_ahead = |task: &Task| task.state == State::Preparing || is_staged(task);
            let ahead: u32 = job.runs(None).filter(|run| is_ahead(run.2)).map(|run| run.1).sum();
            let due = job.tasks_that(|task| task.is_preparable() && task.not_before <= now);
            let chosen =
                due.take(room.min(MAX_AHEAD.saturating_sub(ahead as usize))).map(|(id, _)| id);
            for id in Vec::from_iter(chosen) {
                self.record(Change::new(id, now, Event::Preparing));
            }
        }
    }

    /// `resumable` is whether trying again could succeed without the program running again.
    pub fn hear_mover(&mut self, ended: Move, failure: Option<String>, resumable: bool, now: Time) {
        let task = self.job(ended.id.job).and_then(|job| job.task(ended.id.task));
        if self.movements.under_way.get(&ended.id).map(|it| it.begun) != Some(ended)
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
