//! Listings: rows for jobs and tasks, each waiting one with its reason.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::select::{Chosen, Walk};
use super::{Direct, onlooker};
use crate::control::{Scope, TASKS_PER_FILE};
use crate::job::{Class, Job, JobId, Shape, Span, State, Task, Time};
use crate::ledger::Ask;
use crate::schedule::{Situation, explain_own_wait};
use crate::site::presence;
use crate::site::{Page, Query, Row};
use crate::sys;

const PAGE_ROWS: usize = 1000;

pub struct Listing {
    walk: Walk,
    query: Query,
    /// What is left of the current group.
    pending: VecDeque<Chosen>,
    rows: Rows,
}

/// Makes rows, asking the manager at most once and only if some job needs it.
pub struct Rows {
    now: Time,
    reasons: bool,
    woken: bool,
    situation: Option<Result<Situation, String>>,
    explained: HashMap<(Arc<str>, Shape, Option<Ask>), Arc<str>>,
}

impl Rows {
    pub fn new(reasons: bool) -> Rows {
        Rows { now: sys::now(), reasons, woken: false, situation: None, explained: HashMap::new() }
    }

    fn explain(&mut self, site: &Direct, class: &Class) -> Arc<str> {
        let situation = self.situation.get_or_insert_with(|| site.situation());
        if let Some(reason) = situation.as_ref().ok().and_then(|it| it.user_wait(class)) {
            return reason.into();
        }
        if let Some(own) = situation.as_ref().ok().and_then(|it| it.explain_snags(class)) {
            return own.into();
        }
        let ask = situation.as_ref().ok().and_then(|it| Ask::of(class, &it.job_limits));
        let reason =
            self.explained.entry((class.queue.clone(), class.shape, ask)).or_insert_with(|| {
                situation
                    .as_ref()
                    .map_or_else(Clone::clone, |situation| situation.explain(class))
                    .into()
            });
        reason.clone()
    }

    /// What the manager knows of a task that a batch system has, or has turned away.
    fn explain_batch(&mut self, site: &Direct, job: &Job, task: &Task) -> Option<Option<Arc<str>>> {
        Some(match self.situation.get_or_insert_with(|| site.situation()) {
            Ok(situation) if task.live => {
                situation.explain_handed(task, &job.class.user).map(Arc::from)
            }
            Ok(situation) => Some(situation.resting.get(&job.number)?.as_str().into()),
            Err(why) => Some(why.as_str().into()),
        })
    }

    fn explain_files(
        &mut self,
        site: &Direct,
        job: &Job,
        index: Option<u32>,
        doing: &str,
    ) -> Arc<str> {
        let leading = job.leading_task(index.map(Span::one));
        let (id, is_due) = (leading.map(|it| it.0), leading.is_some_and(|it| it.1.is_preparable()));
        match self.situation.get_or_insert_with(|| site.situation()) {
            Err(why) => why.as_str().into(),
            Ok(situation) => match id.and_then(|id| situation.staging.get(&id)) {
                Some(progress) => format!("{doing}: {progress}").into(),
                None if situation.paused => "the site is paused; run `gridmill resume`".into(),
                None => match is_due.then(|| situation.fetch_waits.explain(job)).flatten() {
                    Some(why) => format!("{doing}: {why}").into(),
                    None => doing.into(),
                },
            },
        }
    }

    /// What the pool or a limit withholds from a task that is to continue, or from the rest of an array.
    fn explain_pool(&mut self, site: &Direct, job: &Job, index: Option<u32>) -> Option<Arc<str>> {
        let (id, task) = job.leading_task(index.map(Span::one))?;
        let has_more = index.is_none() && job.next_attempt().is_some_and(|(_, at)| at <= self.now);
        let resumes = task.continuing.then_some(id);
        if resumes.is_none() && !(task.state == State::Running && has_more) {
            return None;
        }
        let situation = self.situation.get_or_insert_with(|| site.situation()).as_ref().ok()?;
        if let Some(reason) = situation.user_wait(&job.class).filter(|_| resumes.is_none()) {
            return Some(format!("the next task waits: {reason}").into());
        }
        let whose = if resumes.is_some() { "to continue, it" } else { "the next task" };
        Some(format!("{whose} {}", situation.shared_wait(&job.class, resumes)?).into())
    }

    /// None if the job has no such task.
    pub fn row(&mut self, site: &Direct, job: &Job, index: Option<u32>) -> Option<Row> {
        let (id, class) = (JobId { job: job.number, task: index }, &job.class);
        let array = job.array().filter(|_| index.is_none());
        let task = if array.is_some() { job.leading_task(None)?.1 } else { job.task(index)? };
        let state = task.state;
        if self.reasons
            && !state.has_ended()
            && !std::mem::replace(&mut self.woken, true)
            && !site.control.is_guest()
        {
            // Why it could not be started is the reason of the jobs that wait.
            let _ = presence::wake(&site.control);
        }
        let reason = match state {
            _ if state.has_ended() && array.is_some() => {
                crate::wire::manager::Progress::of(job, None)?.failure.map(Arc::from)
            }
            _ if state.has_ended() => task.failure().map(Arc::from),
            _ => explain_own_wait(job, task, self.now).map(Arc::from),
        };
        let eligible = state == State::Queued && reason.is_none();
        let reason =
            if eligible && self.reasons { Some(self.explain(site, class)) } else { reason };
        let handed = task.live && task.handover().is_some();
        let batch =
            (self.reasons && (handed || eligible)).then(|| self.explain_batch(site, job, task));
        let reason = batch.flatten().unwrap_or(reason);
        let is_at_its_files = matches!(state, State::Preparing | State::Finishing)
            || (task.is_preparable() && task.not_before <= self.now);
        let reason = match reason {
            Some(doing) if is_at_its_files && self.reasons => {
                Some(self.explain_files(site, job, index, &doing))
            }
            reason => reason,
        };
        let on = task.placement().filter(|_| array.is_none() && (task.live || !state.is_waiting()));
        let may_be_capped = array.is_some() && site.control.estate().is_some();
        let asks = self.reasons && task.live && (class.terms.is_some() || may_be_capped);
        let reason = asks.then(|| self.explain_pool(site, job, index)).flatten().or(reason);
        let reason = match reason {
            own if site.rights.controls_job(&class.owner) => own,
            _ if eligible => self.reasons.then(|| self.explain(site, class)),
            _ => onlooker::reason(job, task, self.now).map(Arc::from),
        };
        let details = task.details.as_deref().filter(|_| !state.is_waiting());
        let (started, ended) = match array {
            Some(_) => (job.first_started, state.has_ended().then_some(job.changed)),
            None => (
                details.and_then(|it| it.started),
                details.and_then(|it| it.ended).filter(|_| state.has_ended()),
            ),
        };
        let result = state.has_ended().then_some(task);
        Some(Row {
            id,
            job: job.number,
            task: index,
            name: job.name.clone(),
            owner: class.owner.clone(),
            queue: on.and_then(|on| on.queue.as_deref()).map_or(class.queue.clone(), Arc::from),
            handed,
            batch_id: on.and_then(|on| on.batch.as_ref()?.id.clone()),
            account: class.account.clone(),
            state,
            reason,
            cause: result.and_then(|task| task.cause),
            exit_code: result.and_then(|task| task.exit_code),
            signal: result.and_then(|task| task.signal),
            label: class.label.clone(),
            node: details
                .and_then(|it| Some(it.on.as_ref()?.node.clone()))
                .filter(|node| !node.is_empty()),
            submitted: job.submitted,
            started,
            ended,
            changed: if index.is_some() {
                ended.or(started).unwrap_or(job.submitted)
            } else {
                job.changed
            },
            attempt: task.attempt - u32::from(task.is_assigned()),
            priority: job.priority,
            cores: class.shape.cores,
            memory_mb: class.shape.memory_mb,
            gpus: class.shape.gpus,
            resources: class.terms.as_ref().map(|terms| terms.needs.clone()),
            wall_time_s: class.shape.wall_time_s,
            eligible,
            cancelling: task.cancelling,
            array: array.map(ToString::to_string),
            tasks: array.map(|_| job.counts(None).present().collect()),
        })
    }
}

impl Direct {
    pub(in crate::site) fn list(&mut self, mut query: Query) -> Result<Page> {
        let selection = std::mem::take(&mut query.selection);
        query.with_ended |=
            !selection.ids.is_empty() || selection.states.iter().any(|state| state.has_ended());
        let walk = self.walk(selection, query.with_ended)?;
        self.listing =
            Some(Listing { walk, pending: VecDeque::new(), rows: Rows::new(query.reasons), query });
        self.next_page()
    }

    pub(in crate::site) fn next_page(&mut self) -> Result<Page> {
        let mut listing = self.listing.take().context("there is no listing to go on with")?;
        let mut rows = Vec::with_capacity(PAGE_ROWS);
        while rows.len() < PAGE_ROWS {
            if let Some(chosen) = listing.pending.pop_front() {
                listing.add_rows(self, chosen, &mut rows)?;
            } else if let Some(group) = listing.walk.next_group()? {
                listing.pending = group.into();
            } else {
                return Ok(Page { rows, end: Some(listing.walk.complaints(self)) });
            }
        }
        self.listing = Some(listing);
        Ok(Page { rows, end: None })
    }
}

impl Listing {
    fn shows(&self, state: State) -> bool {
        self.walk.wants(state) && (self.query.with_ended || !state.has_ended())
    }

    /// Adds at most one file's worth of tasks, and puts back what is left of the job.
    fn add_rows(&mut self, site: &Direct, mut chosen: Chosen, rows: &mut Vec<Row>) -> Result<()> {
        let (job, span) = (&chosen.job, chosen.spans[0]);
        let Some(array) = job.array().filter(|_| self.query.tasks || span.is_some()) else {
            if job.counts(None).present().any(|(state, _)| self.shows(state)) {
                rows.extend(self.rows.row(site, job, None));
            }
            return Ok(());
        };
        let span = span.unwrap_or(Span::ALL);
        let first =
            job.runs(Some(span)).find(|(_, _, task)| self.shows(task.state)).and_then(|run| run.0);
        let mut rest = None;
        if let Some(Span { first, .. }) = first {
            let last =
                (first - first % TASKS_PER_FILE).saturating_add(TASKS_PER_FILE - 1).min(span.last);
            let part = Span { first, last };
            // The index has forgotten when and where the tasks that have ended ran.
            let needs_files = job
                .runs(Some(part))
                .any(|(_, _, task)| !task.live && (task.attempt > 0 || task.state.has_ended()));
            let stored = needs_files
                .then(|| site.control.read_job(job.number, Scope::Detailed(part)).ok()?)
                .flatten();
            let detailed = stored.as_ref().map_or(job, |stored| &stored.job);
            for index in array.indexes(part) {
                rows.extend(
                    self.rows.row(site, detailed, Some(index)).filter(|row| self.shows(row.state)),
                );
            }
            rest = (last < span.last).then(|| Span { first: last + 1, last: span.last });
        }
        chosen.spans.splice(..1, rest.map(Some));
        if !chosen.spans.is_empty() {
            self.pending.push_front(chosen);
        }
        Ok(())
    }
}
