//! The pool's resources, with who holds them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use crate::access::Rights;
use crate::config::PrivateData;
use crate::info::{Holder, Resource};
use crate::job::{Amount, JobId, Name, Time};
use crate::ledger::{JobRow, Ledger, Operation};
use crate::pool::Membership;

const MAX_HOLDERS: usize = 50;

/// `seen` has the owners of the jobs that the reader sees.
pub fn of_pool(
    membership: &Membership,
    rights: &Rights,
    seen: &HashMap<u64, Arc<str>>,
    now: Time,
) -> Result<Vec<Resource>> {
    if !membership.is_in_use() {
        return Ok(Vec::new());
    }
    let mut pool = membership.open();
    // Whoever may only read the pool gets it as it is.
    let stored = pool.call(&Operation::Look)?;
    let declared = pool.call(&Operation::Declare(membership.declared().declarations));
    let ledger = declared.unwrap_or(stored).ledger;
    let is_seen = |row: &JobRow| {
        let id = row.job.as_ref().and_then(|it| it.parse::<JobId>().ok());
        let owner = id.and_then(|id| seen.get(&id.job));
        let is_known = owner.is_some_and(|it| **it == *row.user) || rights.controls_job(&row.user);
        !rights.is_kept_from(PrivateData::Jobs)
            || is_known && row.cluster.as_ref() == Some(&membership.cluster)
    };
    let id = pool.welcome().map_or_else(|| membership.pool_id(), |it| it.pool);
    Ok(describe(&ledger, &id, is_seen, now))
}

fn describe(
    ledger: &Ledger,
    pool: &str,
    is_seen: impl Fn(&JobRow) -> bool,
    now: Time,
) -> Vec<Resource> {
    let mut held = BTreeMap::<_, BTreeMap<_, (Amount, u64)>>::new();
    for row in ledger.job_rows(now).into_iter().filter(|it| it.state != "waiting" && is_seen(it)) {
        let amount = if row.cluster.is_some() { row.reserved } else { row.amount };
        let sum = held.entry(row.name).or_default().entry((row.user, row.cluster)).or_default();
        *sum = (sum.0 + amount, sum.1 + row.jobs);
    }
    let finite = |amount: Amount| (!amount.is_unlimited()).then(|| amount.units());
    let rows = ledger.resource_rows(now).into_iter().map(|row| {
        let holders = held.remove(&row.name).into_iter().flatten();
        let holders = holders.sorted_by_key(|it| std::cmp::Reverse(it.1.0)).take(MAX_HOLDERS);
        let holder =
            |((user, cluster), (amount, jobs)): ((Name, Option<Name>), (Amount, u64))| Holder {
                user: user.to_string(),
                cluster: cluster.map(|it| it.to_string()),
                amount: amount.units(),
                jobs,
            };
        Resource {
            name: row.name.to_string(),
            pool: pool.into(),
            description: row.description,
            total: row.total.and_then(finite),
            reserved: row.reserved.units(),
            outside: row.outside.units(),
            available: finite(row.available).filter(|_| row.reason.is_none()),
            waiting: row.waiting.units(),
            waiting_jobs: row.waiting_jobs,
            holders: holders.map(holder).collect(),
            state: row.state,
            reason: row.reason,
        }
    });
    rows.collect()
}
