//! Finding out who the caller is, and the gate that every request passes before it is served.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Direct, bounds, visitors};
use crate::access::{Person, Rights};
use crate::config::Config;
use crate::job::JobId;
use crate::site::{Absent, Action, Audience, Request};
use crate::sys::account::Account;
use crate::sys::host;

/// How long a user's groups are believed.
const GROUPS_LIFETIME: Duration = Duration::from_secs(10);

static GROUPS: Mutex<BTreeMap<String, (Vec<String>, Instant)>> = Mutex::new(BTreeMap::new());

/// The lock is not held during a look-up, which a directory service may drag out.
fn groups_of(account: &str) -> Result<Vec<String>> {
    let known = || GROUPS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((groups, _)) = known().get(account).filter(|it| it.1.elapsed() < GROUPS_LIFETIME) {
        return Ok(groups.clone());
    }
    let groups = Account::named(account)?.groups()?;
    known().insert(account.into(), (groups.clone(), Instant::now()));
    Ok(groups)
}

impl Direct {
    pub(super) fn is_administrator(&self) -> bool {
        let account = &self.caller.account;
        self.caller.visit.is_none()
            && (self.control.estate().is_none() || account == "root" || account == host::user())
    }

    /// Under the configuration in force. An administrator needs none to have every right, and so
    /// is not locked out by a mistake in it.
    pub(super) fn rights(&self) -> Result<Rights> {
        if self.is_administrator() {
            return Ok(Rights::of_administrator(self.caller.identity.clone()));
        }
        self.rights_under(&self.settings()?.config)
    }

    /// Those of their account, and those that the gateway found them in.
    pub(super) fn groups(&self, config: &Config) -> Result<Vec<String>> {
        // On one user's site every visitor has that user's account, and must not have their groups.
        let is_own = self.caller.visit.is_none() || self.control.estate().is_some();
        let mut groups = if is_own && config.names_groups() {
            groups_of(&self.caller.account)?
        } else {
            Vec::new()
        };
        groups.extend(self.caller.visit.iter().flat_map(|it| it.groups.iter().cloned()));
        Ok(groups)
    }

    pub(super) fn rights_under(&self, config: &Config) -> Result<Rights> {
        let (name, is_administrator) = (self.caller.identity.clone(), self.is_administrator());
        let groups = self.groups(config)?;
        let scripted_labels =
            if is_administrator { Vec::new() } else { super::labels::for_privacy(config, &name) };
        let is_visitor = self.caller.visit.is_some();
        Ok(Rights::of(
            Person { name, groups, is_administrator, is_visitor, scripted_labels },
            config,
        ))
    }

    /// Sets `self.rights` for a request, and refuses one that they do not cover. There is no
    /// default arm, so that a new operation does not compile until it is decided here.
    pub(in crate::site) fn admit(&mut self, request: &Request) -> Result<()> {
        use Request::*;
        self.rights = self.rights()?;
        if self.control.estate().is_some() {
            // A client chooses how long ago it asked the question that left them here.
            self.recent_settings = None;
        }
        if self.rights.person.is_administrator {
            return Ok(());
        }
        if let Some(visit) = &self.caller.visit {
            visitors::admit(visit, request)?;
        }
        match request {
            Drain { .. } => self.rights.must_operate("draining or resuming a node"),
            Pause { .. } => self.rights.must_operate("pausing or resuming the site"),
            Close { .. } => self.rights.must_operate("closing or opening the site"),
            Reload {} => self.rights.must_operate("reloading the site"),
            SetTotal { .. } => self.rights.must_operate("changing the pool"),
            Publish { audience: Audience::Operators, .. } => {
                self.rights.must_operate("publishing what is private")
            }
            Read { id, .. }
            | ListFiles { id }
            | ReadFile { id, .. }
            | Browse { id, .. }
            | RemoveFile { id, .. } => {
                let owner = self.owner_of_visible(*id)?;
                self.rights.must_control(id.job, &owner)
            }
            Upload { job, .. } | Describe { job } => {
                let owner = self.owner_of_visible(JobId::whole(*job))?;
                self.rights.must_control(*job, &owner)
            }
            Inspect { id } => self.owner_of_visible(*id).map(drop),
            Act { action, selection } => {
                bounds::check_selection(selection)?;
                if let Action::Priority(priority) = action {
                    self.rights.may_set_priority(*priority)?;
                }
                let is_other = |owner: &String| !self.rights.controls_job(owner);
                if selection.everyone || selection.owners.iter().any(is_other) {
                    self.rights.must_operate("acting on the jobs of another user")?;
                }
                Ok(())
            }
            Submit { submission } => bounds::check_submission(submission),
            // These leave out what the caller may not see.
            List { query } => bounds::check_selection(&query.selection),
            Watch { ids } => bounds::check_ids(ids.len() + self.watch.len()),
            Usage { question } => bounds::check_question(question),
            Overview {}
            | Publish { .. }
            | Shares {}
            | Condition {}
            | Queues {}
            | Configuration { .. }
            | ListPool { .. } => Ok(()),
            // These act for the caller alone, unless that is an operator.
            BeginProxy { .. }
            | Delegate { .. }
            | Delegations { .. }
            | Undelegate { .. }
            | Connection { .. }
            | CheckRun { .. }
            | Book { .. }
            | EndRun { .. }
            | ReleaseHolder { .. } => Ok(()),
            // These go on with what was admitted.
            NextPage {} | NextFiles {} | Progress { .. } => Ok(()),
            // These tell of no job.
            Reach { .. } | Rtes { .. } => Ok(()),
        }
    }

    /// A hidden job gives the error of an absent one.
    fn owner_of_visible(&mut self, id: JobId) -> Result<Arc<str>> {
        if self.last_named.as_ref().is_none_or(|(number, _)| *number != id.job) {
            let mut view = self.control.sound_view(id.job..=id.job)?;
            self.last_named = view.get(id.job)?.map(|job| (id.job, job.class.clone()));
        }
        let class = self.last_named.as_ref().map(|(_, class)| class);
        let class = class.filter(|class| self.rights.sees(class));
        Ok(class.ok_or_else(|| Absent(self.unknown(id)))?.owner.clone())
    }
}
