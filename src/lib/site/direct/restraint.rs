//! What an owner may not undo or repeat: an operator's hold, and a job that would now be refused.

use anyhow::Result;

use crate::access::{Person, Rights, labels};
use crate::config::Config;
use crate::job::{Change, Event, Job, JobId, State};
use crate::site::Action;
use crate::sys;

/// `rules` are given if a rerun is to be judged: the configuration, and the caller with their labels.
pub fn check(
    rights: &Rights,
    action: Action,
    job: &Job,
    rules: Option<&(Config, Person)>,
) -> Result<()> {
    if matches!(action, Action::Release | Action::Continue) && is_kept_back(job) {
        rights.may_let_go(job)?;
    }
    let Some((config, holder)) = rules else { return Ok(()) };
    labels::check_kept(&job.class, holder, config)?;
    let (person, account) = (&rights.person, job.class.account.as_deref());
    person.may_charge(account, config)?;
    let mut queues = job.class.queues().filter_map(|name| config.queue.get_key_value(name));
    queues.try_for_each(|(name, queue)| person.may_use(name, queue, account))
}

fn is_kept_back(job: &Job) -> bool {
    job.runs(None).any(|(_, _, task)| {
        matches!(task.state, State::Held | State::Suspended) && !task.continuing && !task.cancelling
    })
}

/// The event that must follow an action's `changes`. A restraint is on the whole job, and lasts
/// while any of it is held or suspended.
pub fn sequel(rights: &Rights, action: Action, job: &Job, changes: &[Change]) -> Option<Change> {
    let imposes = matches!(action, Action::Hold | Action::Suspend) && !rights.owns(&job.class);
    if !imposes && !job.restrained {
        return None;
    }
    let mut after = job.clone();
    changes.iter().for_each(|change| after.apply(change));
    let on = is_kept_back(&after);
    (on != job.restrained)
        .then(|| Change::new(JobId::whole(job.number), sys::now(), Event::Restrain { on }))
}
