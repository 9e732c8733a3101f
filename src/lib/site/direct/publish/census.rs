//! One pass over all jobs: how many each queue has, and what the waiting ones wait for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use crate::access::Rights;
use crate::control::{ALL_JOBS, Control};
use crate::info::{Counts, ListedJob, Manager, Waiting};
use crate::job::{Class, Job, Shape, State, Task, Time};
use crate::ledger::Ask;
use crate::schedule::Situation;

const MAX_GROUPS: usize = 50;
const MAX_OWNERS: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub jobs: Counts,
    pub used_slots: u64,
    pub requested_slots: u64,
}

/// Unlike the reasons of `queue`, these name no job, so that like jobs fall together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Wait {
    Own(&'static str),
    Explained(Arc<str>),
    ForManager,
}

struct Group {
    since: Time,
    owners: HashMap<Arc<str>, u64>,
}

#[derive(Default)]
pub struct Census {
    pub site: Tally,
    pub queues: HashMap<String, Tally>,
    /// Some job needs a manager.
    pub has_work: bool,
    /// The owners of the jobs that may have shared resources.
    pub holders: HashMap<u64, Arc<str>>,
    groups: HashMap<(Arc<str>, Wait), Group>,
    explained: HashMap<(Arc<str>, Shape, Option<Ask>), Arc<str>>,
    /// Those that have started, and the others.
    listed: [Vec<ListedJob>; 2],
    max_listed: usize,
}

impl Census {
    pub fn take(
        control: &Control,
        rights: &Rights,
        situation: Option<&Situation>,
        max_listed: usize,
        now: Time,
    ) -> Result<Census> {
        let mut census = Census { max_listed, ..Census::default() };
        control.sound_view(ALL_JOBS)?.for_each(true, |job| {
            let needs_manager = |state: State| !state.has_ended() && state != State::Held;
            census.has_work |= job.runs(None).any(|(_, _, task)| needs_manager(task.state));
            if !rights.sees(&job.class) || job.class.is_pilot() {
                return;
            }
            if job.class.terms.is_some() && job.live_count() > 0 {
                census.holders.insert(job.number, job.class.owner.clone());
            }
            for (_, count, task) in job.runs(None) {
                census.count(&job.class, task, count.into());
                if task.state.is_waiting() {
                    census.explain(&job, task, count.into(), situation, now);
                }
            }
            census.list(&job);
        })?;
        Ok(census)
    }

    fn count(&mut self, class: &Class, task: &Task, count: u64) {
        let taken = task.placement().and_then(|on| on.cores).filter(|_| task.live);
        let slots = count * u64::from(taken.unwrap_or(class.shape.cores));
        let add = |tally: &mut Tally| {
            tally.jobs.add(task.state, is_handed(task), count);
            tally.used_slots += if task.state == State::Running { slots } else { 0 };
            tally.requested_slots += if task.state.is_waiting() { slots } else { 0 };
        };
        add(&mut self.site);
        // Of an array's ended task, it is not known which of several queues took it.
        let shares = if task.state.is_waiting() { usize::MAX } else { 1 };
        for name in queue_of(class, task).split(',').take(shares) {
            match self.queues.get_mut(name) {
                Some(tally) => add(tally),
                None => add(self.queues.entry(name.into()).or_default()),
            }
        }
    }

    fn explain(
        &mut self,
        job: &Job,
        task: &Task,
        count: u64,
        situation: Option<&Situation>,
        now: Time,
    ) {
        let class = &job.class;
        let is_throttled =
            || job.array().and_then(|it| it.throttle).is_some_and(|it| job.live_count() >= it);
        let wait = match (task.state, situation) {
            (State::Held, _) => Wait::Own("held"),
            _ if is_handed(task) => Wait::Own("waits in the batch system"),
            _ if task.blocked => Wait::Own("depends on other jobs"),
            _ if task.not_before > now && task.attempt > 0 => Wait::Own("waits to be tried again"),
            _ if task.not_before > now => Wait::Own("its begin time has not come"),
            (_, None) => Wait::ForManager,
            (State::Preparing, _) => Wait::Own("fetching its inputs"),
            _ if task.is_preparable() => Wait::Own("waits its turn to fetch its inputs"),
            _ if task.live => Wait::Own("next in line on its node"),
            _ if is_throttled() => Wait::Own("its array runs as many tasks as it may"),
            (_, Some(situation)) if situation.user_wait(class).is_some() => {
                Wait::Own("its owner runs as much as one user may")
            }
            (_, Some(situation)) => {
                let key = (class.queue.clone(), class.shape, Ask::of(class, &situation.job_limits));
                Wait::Explained(
                    self.explained
                        .entry(key)
                        .or_insert_with(|| situation.explain(class).into())
                        .clone(),
                )
            }
        };
        let queue = queue_of(class, task);
        let queue = if queue == &*class.queue { class.queue.clone() } else { queue.into() };
        let group = self.groups.entry((queue, wait));
        let group = group.or_insert_with(|| Group { since: job.submitted, owners: HashMap::new() });
        *group.owners.entry(class.owner.clone()).or_default() += count;
    }

    fn list(&mut self, job: &Job) {
        let Some((_, task)) = job.leading_task(None).filter(|it| !it.1.state.has_ended()) else {
            return;
        };
        let list = &mut self.listed[usize::from(task.state.is_waiting())];
        if list.len() < self.max_listed {
            let started = if job.array().is_some() { job.first_started } else { task.started() };
            list.push(ListedJob {
                id: job.number.to_string(),
                name: job.name.to_string(),
                owner: job.class.owner.to_string(),
                queue: queue_of(&job.class, task).into(),
                state: task.state,
                handed: is_handed(task),
                tasks: job.array().map(|_| job.counts(None).unfinished().into()),
                cores: job.class.shape.cores.into(),
                submitted: job.submitted,
                started: started.filter(|_| !task.state.is_waiting()),
            });
        }
    }

    pub fn listed(&self) -> Vec<ListedJob> {
        self.listed.iter().flatten().take(self.max_listed).cloned().collect()
    }

    pub fn waiting(&self, manager: Manager) -> Vec<Waiting> {
        let groups = self.groups.iter().map(|((queue, wait), group)| {
            let owners = group.owners.iter().sorted_by_key(|it| (Reverse(it.1), it.0));
            Waiting {
                queue: queue.to_string(),
                reason: match (wait, manager) {
                    (Wait::Own(words), _) => words,
                    (Wait::Explained(words), _) => &**words,
                    (Wait::ForManager, Manager::Stopped) => "the manager is stopped",
                    (Wait::ForManager, Manager::Unknown) => "known only on the manager's host",
                    (Wait::ForManager, _) => "the manager is down",
                }
                .into(),
                jobs: group.owners.values().sum(),
                since: group.since,
                owners: owners.take(MAX_OWNERS).map(|it| (it.0.to_string(), *it.1)).collect(),
            }
        });
        let groups = groups
            .sorted_by_cached_key(|it| (Reverse(it.jobs), it.queue.clone(), it.reason.clone()));
        groups.take(MAX_GROUPS).collect()
    }
}

fn is_handed(task: &Task) -> bool {
    task.live && task.handover().is_some()
}

/// The one that has taken it, or else all that it names.
fn queue_of<'a>(class: &'a Class, task: &'a Task) -> &'a str {
    let on = task.placement().filter(|_| task.live || !task.state.is_waiting());
    on.and_then(|on| on.queue.as_deref()).unwrap_or(&class.queue)
}
