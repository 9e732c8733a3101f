//! `gres` at a shared site: listing the pool as far as the caller may see it, and changing it.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::Direct;
use crate::access::Rights;
use crate::config::PrivateData;
use crate::job::{Amount, JobId, Name};
use crate::ledger::{Ledger, Operation, ResourceRow, Sight};
use crate::pool::{Listing, Membership, Session, Tables};
use crate::site::Noted;
use crate::sys;

/// Each that is unknown costs a search for the nearest.
const MAX_NAMES: usize = 1000;
const MAX_NAME_BYTES: usize = 1024;

impl Direct {
    pub fn pool_session(&mut self, will_write: bool, notes: &mut Vec<String>) -> Result<Session> {
        let (membership, warning) = self.membership(will_write)?;
        notes.extend(warning.map(|it| format!("warning: {it}")));
        Session::open(membership, will_write, notes, |it, pool| self.rouse_for_pool(it, pool))
    }

    /// What is wrong with the site's files is not for users to mend, and an error quotes them.
    pub(super) fn session_for(
        &mut self,
        rights: &Rights,
        notes: &mut Vec<String>,
    ) -> Result<Session> {
        let mut untold = Vec::new();
        self.pool_session(false, if rights.is_operator { notes } else { &mut untold })
    }

    /// Bookings carry no label, so only this site's jobs, whose labels are known, can be shown to
    /// others than their owners.
    pub(super) fn sight(
        &self,
        rights: &Rights,
        membership: &Membership,
        ledger: &Ledger,
    ) -> Result<Sight> {
        if !rights.is_kept_from(PrivateData::Jobs) {
            return Ok(Sight::Full);
        }
        let (site, runs) = (membership.member(), self.runs_prefix(membership));
        let (mut jobs, mut others) = (std::collections::BTreeSet::new(), Vec::new());
        for (who, job, ask) in ledger.named_jobs() {
            let (key, is_site) = ((who.id.clone(), job.clone()), &*who.id == site);
            if who.id.starts_with(&runs) || (is_site && *ask.user == *rights.person.name) {
                jobs.insert(key);
            } else if is_site && rights.sees_job(&ask.user, None) {
                // One who may not see a job without a label sees none with one either.
                others.extend(job.parse::<JobId>().ok().map(|id| (id.job, key)));
            }
        }
        if let Some((first, last)) = others.iter().map(|it| it.0).minmax().into_option() {
            let mut view = self.control.sound_view(first..=last)?;
            for (number, key) in others.into_iter().sorted() {
                let class = view.get(number)?.map(|job| &job.class);
                if class.is_some_and(|it| rights.sees_job(&it.owner, it.label.as_deref())) {
                    jobs.insert(key);
                }
            }
        }
        Ok(Sight::Limited { cluster: membership.cluster.clone(), jobs })
    }

    pub(in crate::site) fn list_pool(&mut self, tables: Tables) -> Result<Noted<Listing>> {
        ensure!(
            tables.names.len() <= MAX_NAMES
                && tables.names.iter().all(|it| it.len() <= MAX_NAME_BYTES),
            "name at most {MAX_NAMES} resources, each in at most {MAX_NAME_BYTES} bytes"
        );
        let rights = self.rights()?;
        Noted::by(|notes| {
            let session = self.session_for(&rights, notes)?;
            Ok(session.list(&tables, &self.sight(&rights, &session.membership, &session.ledger)?))
        })
    }

    pub(in crate::site) fn set_total(
        &mut self,
        name: String,
        total: Option<Amount>,
    ) -> Result<Noted<Option<ResourceRow>>> {
        ensure!(self.rights()?.is_operator, "only the site's operators may change the pool");
        Noted::by(|notes| self.pool_session(total.is_some(), notes)?.set(&name, total, notes))
    }

    pub(in crate::site) fn release_holder(
        &mut self,
        cluster: Name,
        job: Option<Name>,
        forget: bool,
    ) -> Result<Noted<Vec<Name>>> {
        let rights = self.rights()?;
        Noted::by(|notes| {
            let mut session = self.session_for(&rights, notes)?;
            if rights.is_operator {
                return session.release(cluster, job, forget);
            }
            let (ledger, runs) = (session.ledger.clone(), self.runs_prefix(&session.membership));
            let own = ledger.roll(&cluster, sys::now()).into_iter().find(|(who, _)| {
                who.id.starts_with(&runs)
                    && ledger.tickets(&who.id).any(|it| Some(&it.job) == job.as_ref())
            });
            let (who, is_alive) = own.filter(|_| !forget).context(
                "only the site's operators may release anything but a `gres run` of your own",
            )?;
            ensure!(
                is_alive == Some(false),
                "that `gres run` has been heard from lately; end it instead"
            );
            session.call(&Operation::Depart(vec![who.clone()]))?;
            Ok(Vec::from_iter(job))
        })
    }
}
