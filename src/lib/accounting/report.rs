//! A report: usage records chosen, grouped and summed.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::holding::{Held, Holding};
use super::tally::Tally;
use crate::access::Rights;
use crate::control::{Control, Damage, UsageRecord};
use crate::job::Time;

/// Parts the names in a group's key. UTF-8 has no such byte.
const SEPARATOR: u8 = 0xff;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    /// In order: the start of each period, and then the end of the last.
    pub bounds: Vec<Time>,
    pub users: Facet,
    pub accounts: Facet,
    pub queues: Facet,
    #[serde(default)]
    pub vos: Facet,
    /// Dividing by these asks what was held of them, in place of what was used of the nodes.
    pub resources: Facet,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Facet {
    /// With none, any.
    pub only: Vec<String>,
    /// Each gets rows of its own.
    pub divides: bool,
}

impl Facet {
    fn admits(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|it| it == name)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// By period, and then by name.
    pub rows: Vec<Row>,
    pub damage: Vec<Damage>,
}

/// A name is empty if the report is not divided by it, or the attempts had none.
#[derive(Serialize, Deserialize)]
pub struct Row {
    /// Its place among the bounds.
    pub period: usize,
    pub user: String,
    pub account: String,
    pub queue: String,
    #[serde(default)]
    pub vo: String,
    pub resource: String,
    pub figures: Figures,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figures {
    Used(Tally),
    Held(Held),
}

/// One thread's sums. The key is built in one buffer, so only a new group allocates.
#[derive(Default)]
struct Groups<T> {
    key: Vec<u8>,
    sums: HashMap<Vec<u8>, BTreeMap<usize, T>>,
}

impl<T: Default> Groups<T> {
    fn update(&mut self, names: [&str; 5], update: impl FnOnce(&mut BTreeMap<usize, T>)) {
        self.key.clear();
        for name in names {
            self.key.extend(name.as_bytes());
            self.key.push(SEPARATOR);
        }
        match self.sums.get_mut(&self.key) {
            Some(periods) => update(periods),
            None => update(self.sums.entry(self.key.clone()).or_default()),
        }
    }

    fn rows(all: Vec<Groups<T>>, merge: fn(&mut T, T), conclude: fn(T) -> Figures) -> Vec<Row> {
        let mut merged: BTreeMap<(usize, [String; 5]), T> = BTreeMap::new();
        for (key, periods) in all.into_iter().flat_map(|groups| groups.sums) {
            let mut parts = key.split(|byte| *byte == SEPARATOR).map(String::from_utf8_lossy);
            let names = [(); 5].map(|()| parts.next().unwrap_or_default().into_owned());
            for (period, sum) in periods {
                merge(merged.entry((period, names.clone())).or_default(), sum);
            }
        }
        let rows =
            merged.into_iter().map(|((period, [user, account, queue, vo, resource]), sum)| Row {
                period,
                user,
                account,
                queue,
                vo,
                resource,
                figures: conclude(sum),
            });
        rows.collect()
    }
}

impl Question {
    /// The names of the record's group, unless it is not asked about.
    fn group<'a>(&self, record: &'a UsageRecord) -> Option<[&'a str; 4]> {
        let name = |facet: &Facet, name: Option<&'a str>| {
            let name = name.unwrap_or_default();
            facet.admits(name).then_some(if facet.divides { name } else { "" })
        };
        Some([
            name(&self.users, Some(&record.owner))?,
            name(&self.accounts, record.account.as_deref())?,
            name(&self.queues, record.queue.as_deref())?,
            name(&self.vos, record.vo.as_deref())?,
        ])
    }

    /// The nearest, for a time that is in none.
    fn period_of(&self, time: Time) -> usize {
        self.bounds[1..self.bounds.len() - 1].partition_point(|start| *start <= time)
    }

    fn add_use(&self, groups: &mut Groups<Tally>, record: &UsageRecord) {
        let Some([user, account, queue, vo]) = self.group(record) else { return };
        let mut granted = record.resources.iter();
        if self.resources.only.is_empty() || granted.any(|(name, _)| self.resources.admits(name)) {
            groups.update([user, account, queue, vo, ""], |periods| {
                periods.entry(self.period_of(record.ended)).or_default().add(record);
            });
        }
    }

    fn add_holdings(&self, groups: &mut Groups<Holding>, record: &UsageRecord) {
        let Some([user, account, queue, vo]) = self.group(record) else { return };
        let booked = record.booked();
        for (name, amount) in record.resources.iter().filter(|it| self.resources.admits(it.0)) {
            groups.update([user, account, queue, vo, name], |periods| {
                for place in self.period_of(booked)..=self.period_of(record.ended) {
                    let period = self.bounds[place]..self.bounds[place + 1];
                    if period.contains(&booked)
                        || booked < period.end && period.start < record.ended
                    {
                        periods.entry(place).or_default().add(record, amount, period);
                    }
                }
            });
        }
    }
}

pub fn report(control: &Control, rights: &Rights, question: &Question) -> Result<Report> {
    let [since, .., until] = question.bounds[..] else { bail!("a report needs a period") };
    ensure!(question.bounds.is_sorted(), "the periods of a report must be in order");
    let sees = |it: &UsageRecord| rights.sees_usage(&it.owner, it.label.as_deref());
    Ok(if question.resources.divides {
        // An attempt that ended after the period may have held something within it.
        let (groups, damage) =
            control.fold_usage(since..Time::NEVER, Groups::default, |groups, it| {
                if sees(it) {
                    question.add_holdings(groups, it);
                }
            })?;
        Report {
            rows: Groups::rows(groups, Holding::merge, |it| Figures::Held(it.conclude())),
            damage,
        }
    } else {
        let (groups, damage) =
            control.fold_usage(since..until, Groups::default, |groups, it| {
                if sees(it) {
                    question.add_use(groups, it);
                }
            })?;
        Report { rows: Groups::rows(groups, Tally::merge, Figures::Used), damage }
    })
}
