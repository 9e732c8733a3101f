//! Handing an array's short tasks to a worker ahead of time, so that no slot waits for the manager.
//!
//! Unless the array allows requeueing, the worker syncs each start to its spool before the exec,
//! so that after any crash it is known which had begun. A follower takes the place of the task
//! before it and books nothing new, so there are followers only while no waiting job ranks higher.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Engine, Live, Order};
use crate::job::{AttemptId, Change, Event, Job, Time};
use crate::wire::worker::Control;

/// How much work each slot is given ahead, in milliseconds. Longer tasks need no help.
const WORK_AHEAD_MS: u64 = 100;
const MAX_FOLLOWERS_PER_SLOT: u64 = 24;

impl Engine {
    pub(super) fn note_pace(&mut self, number: u64, took: Duration) {
        let may_follow = |job: &Job| {
            job.array().is_some()
                && job.class.shape.gpus.is_none()
                && self.scheduler.is_plainly_local(&job.class)
        };
        if self.job(number).is_some_and(may_follow) {
            let took = took.as_millis() as u64;
            let pace = self.paces.entry(number).or_insert(took);
            *pace = (*pace * 3 + took) / 4;
        }
    }

    pub(super) fn tend_followers(&mut self, now: Time, may_start: bool) {
        for (number, pace) in self.paces.clone() {
            let Some(job) = self.job(number) else { continue };
            // A follower would start without the pool's word.
            let wanted = self.account.ask(&job.class).is_none()
                && may_start
                && !self.scheduler.is_outranked(number, job.priority, &job.class);
            let repeatable = job.class.requeue == Some(true);
            let per_slot = (WORK_AHEAD_MS / pace.max(1)).min(MAX_FOLLOWERS_PER_SLOT) as usize;
            // By node: how many have begun, and the followers.
            let mut nodes: BTreeMap<_, (usize, Vec<AttemptId>)> = BTreeMap::new();
            for (attempt, live) in self.live.range(AttemptId::all_of(number)) {
                let (begun, followers) = nodes.entry(live.node).or_default();
                if live.begun { *begun += 1 } else { followers.push(*attempt) }
            }
            if nodes.is_empty() {
                self.paces.remove(&number);
            }
            for (node, (begun, followers)) in nodes {
                let keeps_starts = self.workers.get(&node).is_some_and(|(_, keeps)| *keeps);
                if !wanted
                    || !self.scheduler.allows_succession(node)
                    || !(repeatable || keeps_starts)
                {
                    followers.into_iter().for_each(|attempt| self.tell(attempt, Control::Recall));
                    continue;
                }
                for _ in followers.len()..begun * per_slot {
                    let next = self.job(number).and_then(Job::next_attempt);
                    let Some((attempt, _)) = next.filter(|(_, time)| *time <= now) else { break };
                    let on = self.placement(node);
                    let event = Event::Assigned { attempt: attempt.attempt, on };
                    self.record(Change::new(attempt.id, now, event));
                    self.live.insert(attempt, Live::new(node, false));
                    self.orders.push((node, Order::Start { attempt, follows: true }));
                }
            }
        }
    }
}
