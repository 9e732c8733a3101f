//! Leasing the accounts of a `[user_pool.NAME]`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::memory::BRIEFLY;
use super::{Case, Judge};
use crate::control::{ALL_JOBS, Lease, Leases};
use crate::sys;

/// A lease's use is written down at most this often, or ten times in its length.
const LONGEST_LAG: Duration = Duration::from_secs(3600);

impl Judge {
    pub(super) fn lease(&self, name: &str, case: &Case) -> Result<String> {
        let identity = &case.visitor.identity;
        if case.is_supposed {
            return self.settle(name, identity, &mut self.control.leases()?);
        }
        let change = || self.control.change_leases(|leases| self.settle(name, identity, leases));
        self.leased.recall(&[name, identity], change)
    }

    fn settle(&self, name: &str, identity: &str, leases: &mut Leases) -> Result<String> {
        let pool = self.config.user_pool.get(name);
        let pool = pool.with_context(|| format!("there is no [user_pool.{name:.80}]"))?;
        let (accounts, now) = (pool.accounts()?, sys::now());
        let length = Some(Duration::from_secs(pool.lease.0)).filter(|it| !it.is_zero());
        let lag = length.map_or(LONGEST_LAG, |it| LONGEST_LAG.min(it / 10));

        if let Some(own) =
            leases.values_mut().find(|it| it.is_of(identity) && accounts.contains(&it.user))
        {
            own.identity = identity.into();
            if now.since(own.used) > lag {
                own.used = now;
            }
            return self.usable(&own.user);
        }
        let free = accounts.iter().filter(|it| !leases.contains_key(*it));
        let user = match free.map(|it| self.usable(it)).find_or_first(Result::is_ok) {
            Some(Ok(user)) => user,
            unusable => {
                let is_idle = |it: &&Lease| {
                    length.is_some_and(|length| {
                        now.since(it.used).saturating_sub(lag + BRIEFLY) > length
                    })
                };
                let idle = accounts.iter().filter_map(|it| leases.get(it)).filter(is_idle);
                match (self.abandoned(idle.sorted_by_key(|it| it.used).collect())?, unusable) {
                    (Some(user), _) => user,
                    (None, Some(Err(why))) => {
                        bail!("pool {name} has no account left to use: {why:#}")
                    }
                    _ => bail!("every account of pool {name} is leased; the site must add some"),
                }
            }
        };
        let lease = Lease { user: user.clone(), identity: identity.into(), used: now };
        let former =
            leases.insert(user.clone(), lease).map(|it| format!(", which {} had", it.identity));
        log::info!("{identity} leases {user} of pool {name}{}", former.unwrap_or_default());
        Ok(user)
    }

    /// The first whose holder and account have no job left. Even one that has ended has files.
    fn abandoned(&self, idle: Vec<&Lease>) -> Result<Option<String>> {
        if idle.is_empty() {
            return Ok(None);
        }
        let (mut owners, mut users) = (HashSet::new(), HashSet::new());
        self.control.sound_view(ALL_JOBS)?.for_each(true, |job| {
            owners.insert(job.class.owner.clone());
            users.insert(job.class.user.clone());
        })?;
        let mut unused =
            idle.iter().filter(|it| !owners.contains(&*it.identity) && !users.contains(&*it.user));
        // The next holder could read it.
        let has_no_credential = |it: &Lease| {
            self.control
                .delegations(&it.identity)
                .are_lent_to(&it.user, sys::now())
                .is_ok_and(|it| !it)
        };
        Ok(unused.find_map(|it| self.usable(&it.user).ok().filter(|_| has_no_credential(it))))
    }
}
