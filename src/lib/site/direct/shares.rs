//! Shares and usage as a caller may see them, and the limit on each user's waiting jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Direct;
use crate::config::{Config, PrivateData};
use crate::control::ALL_JOBS;
use crate::job::{Accepted, counted};
use crate::schedule::ShareRow;
use crate::site::presence::{self, Presence};
use crate::sys::lock::Lock;
use crate::sys::wait;
use crate::wire::manager::{Answer, Ask};

const PATIENCE: Duration = Duration::from_secs(30);

impl Direct {
    pub(in crate::site) fn shares(&mut self) -> Result<Vec<ShareRow>> {
        let config = self.settings()?.config;
        ensure!(
            config.keeps_shares(self.control.estate().is_some()),
            "this site has one user and no [account] table, so it keeps no shares"
        );
        if let Some(home) = self.control.home().filter(|_| self.control.is_guest()) {
            bail!("only the manager knows the shares; ask on {home}");
        }
        ensure!(self.wake()? != Presence::Stopped, "the manager is stopped; run `gridmill start`");
        let ask = || match presence::ask(&self.control, &Ask::Shares, PATIENCE)? {
            Some(Answer::Shares(rows)) => Ok(rows),
            _ => bail!("no manager is running; run `gridmill start`"),
        };
        let mut rows = wait::until(PATIENCE, ask)?
            .context("the manager has not read the usage records yet; try again, or see its log")?;
        let rights = self.rights_under(&config)?;
        if rights.is_kept_from(PrivateData::Usage) || rights.is_kept_from(PrivateData::Jobs) {
            let is_own = |row: &ShareRow| row.user.as_ref() == Some(&rights.person.name);
            let used = rows.iter().filter(|row| is_own(row)).map(|row| row.account.clone());
            let joined = rights.person.accounts(&config).map(|name| Some(name.to_owned()));
            let accounts = BTreeSet::from_iter(used.chain(joined));
            rows.retain(|row| is_own(row) || row.user.is_none() && accounts.contains(&row.account));
        }
        Ok(rows)
    }

    /// As [`Direct::make_room`], for the caller's new jobs. It refuses one that could never start.
    pub(super) fn admit_to_line(&self, config: &Config, jobs: &[Accepted]) -> Result<Vec<Lock>> {
        let owner = self.caller.identity.as_str();
        if let Some(limit) = config.limits_of(owner).max_running_cores {
            let cores = jobs.iter().map(|it| it.description.shape().cores).max().unwrap_or(0);
            ensure!(
                cores <= limit,
                "a job needs {}, but {owner} may use {limit} at once (max_running_cores); ask for fewer",
                counted(cores, "core")
            );
        }
        let tasks = jobs.iter().map(|it| it.description.array.as_ref().map_or(1, |it| it.len()));
        self.make_room(config, [(owner, tasks.map(u64::from).sum())].into())
    }

    /// Checks that so many more tasks of each owner may wait. The locks keep other requests for
    /// those owners back, and are to be held until the journal has the tasks. Not to be called
    /// under the journal's lock, which the manager needs before it answers.
    pub(super) fn make_room(
        &self,
        config: &Config,
        more: BTreeMap<&str, u64>,
    ) -> Result<Vec<Lock>> {
        let mut locks = Vec::new();
        for (owner, more) in more.into_iter().filter(|(_, more)| *more > 0) {
            let Some(limit) = config.limits_of(owner).max_waiting else { continue };
            locks.push(self.control.lock_line_of(owner)?);
            let waiting = self.waiting(owner)?;
            ensure!(
                waiting + more <= limit.into(),
                "{owner} has {} and may have {limit} (max_waiting), so {more} more cannot be taken; \
                 each task of an array counts. Ask for fewer, or wait until some have started",
                counted(waiting, "waiting job")
            );
        }
        Ok(locks)
    }

    /// A manager answers only after it has read all that the journal had when it was asked.
    fn waiting(&self, owner: &str) -> Result<u64> {
        if let Some(Answer::Waiting(Some(count))) =
            presence::ask(&self.control, &Ask::Waiting(owner.into()), PATIENCE)?
        {
            return Ok(count);
        }
        let mut count = 0;
        self.control.sound_view(ALL_JOBS)?.for_each(false, |job| {
            if *job.class.owner == *owner {
                count += u64::from(job.counts(None).waiting());
            }
        })?;
        Ok(count)
    }
}
