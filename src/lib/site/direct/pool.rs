//! The site's pool, as commands use it: settling requests, and having the manager do its part.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::{Direct, SITUATION_PATIENCE, Settings};
use crate::job::{Description, Dialect, JobId, Need, Terms};
use crate::ledger::{Ask, DEFAULT_PROJECT, Ledger, Operation, Size};
use crate::pool::{self, Membership, Pool};
use crate::site::presence::{self, Presence};
use crate::sys::wait;
use crate::wire;

/// For a manager to restate its bookings, or for its scripts to report.
const START_PATIENCE: Duration = Duration::from_secs(2);

/// Settles the requests of one submission. It does not touch the pool unless a job asks for it.
#[derive(Default)]
pub(super) struct Requests {
    /// With why a policy file could not be read.
    ledger: Option<(Arc<Ledger>, Vec<String>)>,
    settled: HashMap<(Ask, u32), Arc<Terms>>,
    pub warnings: Vec<String>,
}

impl Requests {
    pub fn settle(
        &mut self,
        site: &Direct,
        settings: &Settings,
        job: &mut Description,
        node_cores: u32,
        goes_to_slurm: bool,
    ) -> Result<Option<Arc<Terms>>> {
        let Some(needs) = job.resources.clone() else { return Ok(None) };
        let (ledger, errors) = match &mut self.ledger {
            Some(read) => read,
            unread => {
                let membership = site.membership_under(settings);
                let declared = membership.declared();
                let ledger = membership.consult(declared.declarations, &mut self.warnings)?;
                self.warnings.extend(
                    declared.errors.iter().map(|it| format!("keeping the old policies: {it}")),
                );
                unread.insert((ledger, declared.errors))
            }
        };
        // A script for Slurm may well mean that cluster's own licences.
        let is_for_slurm = job.directives.as_ref().is_some_and(|it| it.dialect == Dialect::Slurm);
        let is_foreign = |need: &Need| ledger.settings(&need.name).is_err();
        let mut needs = needs;
        if goes_to_slurm
            && is_for_slurm
            && needs.choices().len() == 1
            && needs.all().any(is_foreign)
        {
            let foreign = needs.all().filter(|need| is_foreign(need));
            let licences = foreign.map(|need| format!("{}:{}", need.name, need.amount)).join(",");
            job.batch_options.push(format!("--licenses={licences}"));
            needs = needs.rewrite(|need| (!is_foreign(need)).then(|| need.clone()));
            job.resources = Some(needs.clone()).filter(|needs| !needs.is_empty());
            if job.resources.is_none() {
                return Ok(None);
            }
        }
        let shape = job.shape();
        let cores = if shape.exclusive { node_cores } else { shape.cores };
        let ask = Ask {
            user: site.caller.identity.as_str().into(),
            project: job.account.as_deref().unwrap_or(DEFAULT_PROJECT).into(),
            queue: job.queue.as_deref().unwrap_or_default().into(),
            needs,
            size: Some(Size { cores, memory_mb: shape.memory_mb.unwrap_or(0) }),
        };
        let key = (ask, job.nodes.unwrap_or(1));
        if let Some(terms) = self.settled.get(&key) {
            return Ok(Some(terms.clone()));
        }
        let terms = pool::settle(ledger, key.0.clone(), cores, key.1, &mut self.warnings);
        let terms = terms.map_err(|error| match errors.first() {
            Some(cause) => anyhow!("{error:#} ({cause})"),
            None => error,
        })?;
        Ok(Some(self.settled.entry(key).or_insert(terms.into()).clone()))
    }
}

impl Direct {
    pub(super) fn membership_under(&self, settings: &Settings) -> Membership {
        Membership::of(self.control.pool_home(settings.config.clone()))
    }

    /// Under the configuration in force, with how the file differs from that. The control
    /// directory is made if the pool is in use or about to be, since its id names it there.
    pub fn membership(&mut self, will_write: bool) -> Result<(Membership, Option<String>)> {
        let settings = self.settings()?;
        if will_write || self.membership_under(&settings).is_in_use() {
            self.control.create()?;
        }
        Ok((self.membership_under(&settings), settings.warning))
    }

    /// With the manager stopped, frees the bookings of the attempts whose ends are on record.
    pub fn free_ended(&self) -> Result<()> {
        let membership = self.membership_under(&self.settings()?);
        if !membership.is_in_use() {
            return Ok(());
        }
        let mut pool = membership.open();
        let ledger = pool.call(&Operation::Look)?.ledger;
        let held = ledger.tickets(membership.member());
        let held = Vec::from_iter(held.filter_map(|it| Some((it.job.parse::<JobId>().ok()?, it))));
        let Some((first, last)) = held.iter().map(|(id, _)| id.job).minmax().into_option() else {
            return Ok(());
        };
        let (mut view, mut tickets) = (self.control.sound_view(first..=last)?, Vec::new());
        for (id, ticket) in held {
            let task = view.get_even_if_cleaned(id.job)?.and_then(|job| job.task(id.task));
            // One that has not begun may be about to, under a manager that is just starting.
            if task.is_some_and(|it| (it.attempt, !it.live) > (ticket.attempt, false)) {
                tickets.push(ticket.clone());
            }
        }
        pool.call(&Operation::Ended { member: membership.member().into(), tickets }).map(drop)
    }

    /// Starts a manager if it has bookings to reconcile or scripts to run, and waits a little for
    /// that. Gives a hint if it is needed but stopped.
    pub fn rouse_for_pool(
        &mut self,
        membership: &Membership,
        pool: &mut dyn Pool,
    ) -> Result<Option<String>> {
        if self.control.is_guest() || !self.control.exists() || !membership.is_in_use() {
            return Ok(None);
        }
        let mut look = || pool.call(&Operation::Look).map(|answer| answer.ledger);
        let (ledger, site) = (look()?, membership.member());
        let feeds =
            membership.is_private() && !membership.sources(&ledger).survey().sources.is_empty();
        let is_present = |ledger: &Ledger| ledger.present().any(|(who, _)| &*who.id == site);
        let is_needed = feeds || ledger.is_engaged(site);
        match is_needed.then(|| self.wake()).transpose()? {
            Some(Presence::Stopped) => {
                self.record_spooled_results()?;
                self.free_ended()?;
                return Ok(feeds.then(|| "no script runs until `gridmill start`".into()));
            }
            _ if is_present(&ledger) => return Ok(None),
            _ => presence::ask(&self.control, &wire::manager::Ask::JoinPool, SITUATION_PATIENCE)?,
        };
        let is_ready = |ledger: Arc<Ledger>| {
            let mut rows = ledger.resource_rows(crate::sys::now()).into_iter();
            is_present(&ledger) && (!feeds || rows.all(|row| row.reason.is_none()))
        };
        if is_needed {
            wait::until(START_PATIENCE, || look().map(|ledger| is_ready(ledger).then_some(())))?;
        }
        Ok(None)
    }
}
