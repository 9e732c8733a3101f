//! What a worker's messages mean, above all its `Hello`, which settles every attempt it was given.

use std::collections::BTreeSet;

use super::{Engine, Order};
use crate::job::{AttemptId, Change, Event, Time};
use crate::schedule::{NodeIndex, is_pilot};
use crate::wire::worker::{Begun, Control, FromWorker, Hello, Report, Spool};

impl Engine {
    pub fn hear(&mut self, node: NodeIndex, message: FromWorker, now: Time) {
        self.serve_requests();
        match message {
            FromWorker::Hello(hello) => self.greet(node, hello, now),
            FromWorker::Ended { report, successor } => {
                self.acknowledge(node, report.attempt);
                self.end(report, now);
                successor.into_iter().for_each(|begun| self.follower_began(node, begun));
            }
            FromWorker::Returned(attempt) => self.take_back(attempt, None, now),
            FromWorker::Suspended(attempt) => {
                let counts = self.live.get_mut(&attempt).and_then(|live| live.unconfirmed.as_mut());
                counts.into_iter().for_each(|count| *count = count.saturating_sub(1));
                self.align(attempt);
            }
            FromWorker::Warning(_)
            | FromWorker::Retiring
            | FromWorker::Arrived { .. }
            | FromWorker::Left { .. } => {}
        }
    }

    /// Takes in what a worker that has gone left on disk.
    pub fn inherit(&mut self, node: NodeIndex, spool: Spool, now: Time) {
        self.serve_requests();
        spool.successors.into_iter().for_each(|begun| self.follower_began(node, begun));
        spool.results.into_iter().for_each(|report| self.end(report, now));
        for (attempt, worker, _) in self.attempts_on(node) {
            // Such a follower would be in the spool if it had begun.
            let unlogged = self
                .task(attempt)
                .is_some_and(|(job, task)| task.is_assigned() && job.class.requeue != Some(true));
            if spool.keeper == Some(worker) && (spool.departed || unlogged) {
                self.take_back(attempt, None, now);
            }
        }
    }

    pub(super) fn greet(&mut self, node: NodeIndex, hello: Hello, now: Time) {
        self.workers.insert(node, (hello.worker.clone(), hello.keeps_starts));
        // Orders that were decided before the worker answered would repeat those below.
        self.orders.retain(|(to, _)| *to != node);
        for report in hello.results {
            self.acknowledge(node, report.attempt);
            self.end(report, now);
        }
        for &begun in &hello.running {
            match self.live.get_mut(&begun.attempt) {
                Some(live) => {
                    // It may have been told to suspend by anyone, so assume so and put it right.
                    live.told = Some(Control::Suspend).filter(|_| live.begun);
                    self.follower_began(node, begun);
                    let suspended = self
                        .task(begun.attempt)
                        .is_some_and(|(_, task)| task.state == crate::job::State::Suspended);
                    self.live
                        .entry(begun.attempt)
                        .and_modify(|it| it.unconfirmed = suspended.then_some(1));
                    if suspended {
                        self.orders.push((node, Order::Control(begun.attempt, Control::Suspend)));
                    }
                    self.align(begun.attempt);
                }
                None => self.orders.push((node, Order::Control(begun.attempt, Control::Cancel))),
            }
        }
        let running: BTreeSet<_> = hello.running.iter().map(|begun| begun.attempt).collect();
        let mut lost = Vec::new();
        for (attempt, worker, started) in self.attempts_on(node) {
            match () {
                _ if running.contains(&attempt) => {}
                _ if worker == hello.worker => self.take_back(attempt, None, now),
                _ => lost.push(Begun { attempt, started: started.unwrap_or(now) }),
            }
        }
        if !lost.is_empty() {
            self.orders.push((node, Order::Sweep(lost)));
        }
    }

    /// Each with the worker that it was given to, and when it started.
    pub(super) fn attempts_on(&self, node: NodeIndex) -> Vec<(AttemptId, String, Option<Time>)> {
        let here = match is_pilot(node) {
            true => self.scheduler.booked_on(node),
            false => self.live.iter().filter(|it| it.1.node == node).map(|it| *it.0).collect(),
        };
        let attempts = here.iter().filter_map(|attempt| {
            let (_, task) = self.task(*attempt)?;
            let worker = task.placement().map(|on| on.worker.clone()).unwrap_or_default();
            Some((*attempt, worker, task.started()))
        });
        attempts.collect()
    }

    pub(super) fn acknowledge(&mut self, node: NodeIndex, attempt: AttemptId) {
        match self.orders.last_mut() {
            Some((to, Order::Acknowledge(attempts))) if *to == node => attempts.push(attempt),
            _ => self.orders.push((node, Order::Acknowledge(vec![attempt]))),
        }
    }

    /// A report on an attempt that is not live is stale, and changes nothing.
    pub fn end(&mut self, report: Report, now: Time) {
        // Usage is charged only up to the time that the shares have reached.
        self.scheduler.shares.iter_mut().for_each(|shares| shares.advance(now));
        let Report { attempt, started, ended, outcome } = report;
        let job = self.job(attempt.id.job);
        if let Some(change) = job.and_then(|job| job.conclude(attempt, started, ended, outcome)) {
            self.note_pace(attempt.id.job, ended.since(started));
            self.record(change.heard_at(now));
            self.forget(attempt);
        }
    }

    pub(super) fn follower_began(&mut self, node: NodeIndex, begun: Begun) {
        let assigned = self.task(begun.attempt).filter(|(_, task)| task.is_assigned());
        if let Some(on) = assigned.and_then(|(_, task)| task.placement().cloned()) {
            self.begin(begun.attempt, node, on, begun.started);
        }
    }

    pub(super) fn take_back(&mut self, attempt: AttemptId, why: Option<String>, now: Time) {
        if self.task(attempt).is_some() {
            let event = Event::Returned { attempt: attempt.attempt, why };
            self.record(Change::new(attempt.id, now, event));
            self.forget(attempt);
        }
    }
}
