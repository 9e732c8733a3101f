//! The usage that fair share starts from.

use std::collections::HashMap;

use anyhow::Result;

use super::UsageRecord;
use crate::control::Control;
use crate::job::Time;
use crate::schedule::{Decay, History};

/// Of what is older, less than a thousandth is left.
const HALF_LIVES: u64 = 10;

/// By owner, and then by account.
type Sums = HashMap<String, HashMap<String, f64>>;

/// Looks a name up without copying it.
fn update<T: Default>(map: &mut HashMap<String, T>, name: &str, change: impl FnOnce(&mut T)) {
    match map.get_mut(name) {
        Some(value) => change(value),
        None => change(map.entry(name.into()).or_default()),
    }
}

impl Control {
    /// Of the ends that the journal had before record `seq`. Damaged records are left out.
    pub fn decayed_usage(&self, decay: Decay, seq: u64, now: Time) -> Result<History> {
        let reach = decay.half_life_s.saturating_mul(HALF_LIVES);
        let first = Time::ZERO.plus_seconds(now.since(Time::ZERO).as_secs().saturating_sub(reach));
        let add = |sums: &mut Sums, record: &UsageRecord| {
            if (1..seq).contains(&record.seq) {
                let usage = decay.usage(record.cores, record.started, record.ended, now);
                let account = record.account.as_deref().unwrap_or_default();
                update(sums, &record.owner, |own| update(own, account, |sum| *sum += usage));
            }
        };
        let (parts, _) = self.fold_usage(first..Time::NEVER, Sums::new, add)?;
        let usage = parts.into_iter().flatten().flat_map(|(owner, accounts)| {
            accounts.into_iter().map(move |(account, usage)| {
                (owner.clone(), Some(account).filter(|it| !it.is_empty()), usage)
            })
        });
        Ok(History { at: now, usage: usage.collect() })
    }
}
