//! Throughput and waiting time over the last day, from the usage records.

use std::collections::HashMap;

use anyhow::Result;

use crate::access::Rights;
use crate::control::{Control, UsageRecord};
use crate::info::Hour;
use crate::job::{Cause, Time};

const HOURS: usize = 24;
const HOUR_S: u64 = 3600;

pub struct History {
    pub hours: Vec<Hour>,
    queues: HashMap<String, Waits>,
}

#[derive(Clone, Copy, Default)]
struct Waits {
    count: u64,
    sum_ms: u64,
}

/// What one thread has read.
#[derive(Default)]
struct Part {
    hours: [(Hour, Vec<u64>); HOURS],
    queues: HashMap<String, Waits>,
}

impl History {
    pub fn mean_wait_s(&self, queue: &str) -> Option<f64> {
        self.queues.get(queue).map(|it| (it.sum_ms / it.count.max(1)) as f64 / 1000.0)
    }
}

impl Waits {
    fn add(&mut self, more: Waits) {
        *self = Waits {
            count: self.count + more.count,
            sum_ms: self.sum_ms.saturating_add(more.sum_ms),
        };
    }
}

impl Part {
    fn add(&mut self, first: Time, record: &UsageRecord) {
        let place = (record.ended.since(first).as_secs() / HOUR_S) as usize;
        let Some((hour, waits)) = self.hours.get_mut(place) else { return };
        *match record.cause {
            None => &mut hour.finished,
            Some(Cause::Cancelled) => &mut hour.cancelled,
            Some(_) => &mut hour.failed,
        } += 1;
        waits.push(record.wait_ms());
        let (queue, one) = (
            record.queue.as_deref().unwrap_or_default(),
            Waits { count: 1, sum_ms: record.wait_ms() },
        );
        match self.queues.get_mut(queue) {
            Some(waits) => waits.add(one),
            None => drop(self.queues.insert(queue.into(), one)),
        }
    }
}

/// Damaged records are for `gm-acct` to report.
pub fn last_day(control: &Control, rights: &Rights, now: Time) -> Result<History> {
    let this_hour = now.since(Time::ZERO).as_secs() / HOUR_S;
    let start = |place: usize| {
        Time::ZERO
            .plus_seconds((this_hour + 1 + place as u64).saturating_sub(HOURS as u64) * HOUR_S)
    };
    let first = start(0);
    let (parts, _) = control.fold_usage(first..start(HOURS), Part::default, |part, it| {
        if rights.sees_usage(&it.owner, it.label.as_deref()) {
            part.add(first, it);
        }
    })?;
    let mut queues = HashMap::<_, Waits>::new();
    for (name, waits) in parts.iter().flat_map(|it| &it.queues) {
        queues.entry(name.clone()).or_default().add(*waits);
    }
    let hour = |place: usize| {
        let shares = parts.iter().map(|it| &it.hours[place]);
        let sum = |of: fn(&Hour) -> u64| shares.clone().map(|it| of(&it.0)).sum();
        let mut waits = Vec::from_iter(shares.clone().flat_map(|it| &it.1).copied());
        let mut percentile = |percent: usize| {
            let rank = (waits.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(*waits.select_nth_unstable(rank).1 as f64 / 1000.0)
        };
        Hour {
            start: start(place),
            finished: sum(|it| it.finished),
            failed: sum(|it| it.failed),
            cancelled: sum(|it| it.cancelled),
            median_wait_s: percentile(50),
            p90_wait_s: percentile(90),
        }
    };
    Ok(History { hours: (0..HOURS).map(hour).collect(), queues })
}
