//! The limits on what one user runs at once, and the reasons that they give.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::queue::Queue;
use super::shares::User;
use super::{NodeSpec, Scheduler, Situation};
use crate::config::UserLimits;
use crate::job::{Class, Shape, counted};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leave {
    Now,
    /// The user's later jobs wait too, or their small jobs could starve their large one.
    Later,
    Never,
}

/// How near a user is to their limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cap {
    limits: UserLimits,
    jobs: u64,
    cores: u64,
    /// Their first job in line, if it waits for some of their cores.
    held_up: Option<u64>,
}

/// The fewest that a job takes on one of these nodes.
fn cores_taken<'a>(shape: &Shape, nodes: impl Iterator<Item = &'a NodeSpec>) -> u32 {
    let whole = nodes.filter(|it| shape.exclusive && it.too_small_for(shape).is_none());
    whole.map(|it| it.cores).min().unwrap_or(shape.cores)
}

impl User {
    pub fn room_for(&self, shape: &Shape) -> u32 {
        let left = |limit: u32, used: u64| u64::from(limit).saturating_sub(used) as u32;
        let by_jobs = self.limits.max_running.map(|it| left(it, self.meter.jobs));
        let by_cores =
            self.limits.max_running_cores.map(|it| left(it, self.meter.cores) / shape.cores.max(1));
        by_jobs.into_iter().chain(by_cores).min().unwrap_or(u32::MAX)
    }

    pub fn is_past_a_limit(&self) -> bool {
        let is_past = |count, limit: Option<u32>| limit.is_some_and(|it| count > u64::from(it));
        is_past(self.meter.jobs, self.limits.max_running)
            || is_past(self.meter.cores, self.limits.max_running_cores)
    }
}

impl Scheduler {
    /// Whether a user may start one more job, of those in the line of `queue`.
    pub(super) fn leave(&self, user: &User, shape: &Shape, queue: &Queue) -> Leave {
        if user.limits.max_running.is_some_and(|limit| user.meter.jobs >= limit.into()) {
            return Leave::Later;
        }
        let Some(limit) = user.limits.max_running_cores else { return Leave::Now };
        let nodes = self.nodes.iter().filter(|it| queue.is_local() && !it.is_outlet);
        match cores_taken(shape, nodes.map(|it| &it.spec)) {
            cores if cores > limit => Leave::Never,
            cores if user.meter.cores + u64::from(cores) > limit.into() => Leave::Later,
            _ => Leave::Now,
        }
    }

    /// Of the users who have a limit on what they run, and jobs that wait.
    pub(super) fn caps(&self) -> BTreeMap<String, Cap> {
        let Some(shares) = &self.shares else { return BTreeMap::new() };
        let is_limited = |it: &&User| {
            it.meter.waiting > 0 && it.limits.max_running.or(it.limits.max_running_cores).is_some()
        };
        let mut caps = BTreeMap::from_iter(shares.users.iter().filter(is_limited).map(|user| {
            let (jobs, cores) = (user.meter.jobs, user.meter.cores);
            (user.name.to_string(), Cap { limits: user.limits, jobs, cores, held_up: None })
        }));
        let open =
            self.queues.iter().filter(|it| self.members(*it).any(|it| it.1.free_slots() > 0));
        for (_, queue) in open {
            for (party, rank, shape) in queue.line.firsts() {
                let user = shares.user_of(party);
                let groups = std::iter::successors(Some((rank, shape)), |(rank, _)| {
                    queue.line.next(party, Bound::Excluded(*rank)).map(|it| (it.0, &it.1.shape))
                });
                let mut leaves = groups.map(|(rank, shape)| (rank, self.leave(user, shape, queue)));
                if let Some((rank, Leave::Later)) = leaves.find(|it| it.1 != Leave::Never)
                    && let Some(cap) = caps.get_mut(&*user.name)
                {
                    cap.held_up.get_or_insert(rank.job);
                }
            }
        }
        caps
    }
}

impl Situation {
    /// Which of its owner's limits keeps a job of this class waiting, if one does.
    pub fn user_wait(&self, class: &Class) -> Option<String> {
        let owner = &class.owner;
        let cap = self.caps.get(&**owner).filter(|_| !self.paused)?;
        match cap.limits.max_running.filter(|limit| cap.jobs >= u64::from(*limit)) {
            Some(0) => {
                return Some(format!("{owner} may run no jobs (max_running); ask an operator"));
            }
            Some(limit) => {
                let jobs = counted(limit, "running job");
                return Some(format!(
                    "{owner} is at the limit of {jobs} (max_running); one must end"
                ));
            }
            None => {}
        }
        let limit = cap.limits.max_running_cores?;
        let is_local = self.queues.get(&*class.queue).is_some_and(|it| it.batch.is_none());
        let nodes = self.nodes.iter().filter(|_| is_local).map(|it| &it.spec);
        let cores = cores_taken(&class.shape, nodes);
        let (needs, allowed) = (counted(cores, "core"), counted(limit, "core"));
        let state = format!("{owner} uses {} of at most {allowed} (max_running_cores)", cap.cores);
        Some(if cores > limit {
            format!("needs {needs}, but {state}; cancel it or ask an operator")
        } else if cap.cores + u64::from(cores) > limit.into() {
            format!("needs {needs}, and {state}; another job must end")
        } else {
            format!("{state}, and the rest is kept for job {}", cap.held_up?)
        })
    }
}
