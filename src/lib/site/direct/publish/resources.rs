//! The pool's resources, with who holds them.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use crate::info::{Holder, Resource};
use crate::job::{Amount, Name, Time};
use crate::ledger::{Ledger, Operation};
use crate::pool::Membership;

const MAX_HOLDERS: usize = 50;

pub fn of_pool(membership: &Membership, now: Time) -> Result<Vec<Resource>> {
    if !membership.is_in_use() {
        return Ok(Vec::new());
    }
    let mut pool = membership.open();
    // Whoever may only read the pool gets it as it is.
    let declared = pool.call(&Operation::Declare(membership.declared().declarations));
    let ledger = declared.or_else(|_| pool.call(&Operation::Look))?.ledger;
    Ok(describe(&ledger, &membership.pool_id(), now))
}

fn describe(ledger: &Ledger, pool: &str, now: Time) -> Vec<Resource> {
    let mut held = BTreeMap::<_, BTreeMap<_, (Amount, u64)>>::new();
    for row in ledger.job_rows(now).into_iter().filter(|it| it.state != "waiting") {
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
