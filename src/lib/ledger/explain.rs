//! Why a request waits, in words that say who has what it needs.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::arbiter::{Hindrance, Verdict};
use super::resource::Value;
use super::stock::{Stock, Stocks};
use super::{Sight, State};
use crate::job::units::show_seconds;
use crate::job::{Amount, Name, Time};

/// How many jobs of a cluster, or outside users, are named before the rest are left out.
pub(super) const NAMED: usize = 3;
const ABSENT: &str = ", which does not answer";

/// Some of the names, and how many more there are of `count` in all.
fn a_few<T: std::fmt::Display>(names: impl Iterator<Item = T> + Clone, count: usize) -> String {
    let rest = count - names.clone().take(NAMED).count();
    let named = names.take(NAMED).join(", ");
    if rest == 0 { named } else { format!("{named} and {rest} more") }
}

pub(super) struct Explainer<'a> {
    state: &'a State,
    stocks: Stocks<'a>,
    sight: &'a Sight,
    now: Time,
}

impl<'a> Explainer<'a> {
    pub fn new(state: &'a State, sight: &'a Sight, now: Time) -> Explainer<'a> {
        Explainer { state, stocks: state.stocks(now), sight, now }
    }

    /// None if its first job could be granted.
    pub fn explain(&self, verdict: &Verdict) -> Option<String> {
        if !verdict.offers.is_empty() || verdict.hindrances.is_empty() {
            return None;
        }
        let reasons = verdict.hindrances.iter().map(|hindrance| self.hindrance(hindrance));
        Some(format!("waits for {}", reasons.unique().join("; or for ")))
    }

    fn hindrance(&self, hindrance: &Hindrance) -> String {
        match hindrance {
            Hindrance::Undeclared { name } => {
                format!("{name}, which the pool no longer has; restore it or cancel the job")
            }
            Hindrance::Limit { name, unit, amount, cap, .. } if amount > cap => {
                format!(
                    "{amount} {unit}, but limit {name} allows {cap}; raise it or cancel the job"
                )
            }
            Hindrance::Limit { name, unit, cap, booked, holders: (jobs, more), .. } => {
                let named = Vec::from_iter(jobs.iter().filter_map(|it| self.sight.mention(it)));
                let by = match jobs.len() + more {
                    0 => ", and the rest kept for another job".into(),
                    _ if named.is_empty() => String::new(),
                    count => format!(", by {}", a_few(named.iter(), count)),
                };
                format!("room under limit {name}: {booked} of {cap} {unit} taken{by}")
            }
            Hindrance::Unknown { name, amount } => {
                let stock = &self.stocks[name];
                let why = stock.doubt(name, self.state, self.now).unwrap_or_default();
                match stock.resource.reading.as_ref().filter(|_| stock.total.is_some()) {
                    Some(reading) => {
                        let age = show_seconds(self.now.since(reading.time).as_secs());
                        format!("{amount} {name}, whose count is stale ({age} old): {why}")
                    }
                    None => format!("{amount} {name}, whose count is unknown: {why}"),
                }
            }
            Hindrance::Short { name, amount, .. } if self.now < self.state.settling_until => {
                format!("{amount} {name}: the ledger was damaged, and members are restating theirs")
            }
            Hindrance::Short { name, amount, ahead } => {
                let job = |it| self.sight.mention(it).unwrap_or_else(|| "another job".into());
                let kept = ahead.as_ref().map(|it| format!(", kept for {}", job(it)));
                self.shortage(name, *amount, &kept.unwrap_or_default())
            }
            Hindrance::BeyondPart { name, amount, part } => {
                self.shortage(name, *amount, &format!(", but each cluster's even part is {part}"))
            }
            Hindrance::Unattainable { name, amount } => {
                let is_too_much = self.stocks[name].total.is_some_and(|total| *amount > total);
                self.shortage(
                    name,
                    *amount,
                    if is_too_much { ", which is too few in all" } else { "" },
                )
            }
        }
    }

    fn shortage(&self, name: &Name, amount: Amount, remark: &str) -> String {
        let stock = &self.stocks[name];
        let (free, total) = (stock.available(), stock.total.unwrap_or_default());
        let holders = self.holders(name, stock).join(", ");
        let held = if holders.is_empty() { holders } else { format!("; held by {holders}") };
        let remedy = if held.contains(ABSENT) { "; see `gres release --help`" } else { "" };
        format!("{amount} {name}: {free} of {total} free{remark}{held}{remedy}")
    }

    fn holders(&self, name: &Name, stock: &Stock) -> Vec<String> {
        let mut clusters: BTreeMap<_, Vec<(Option<&Name>, Amount)>> = BTreeMap::new();
        for member in self.state.members.values() {
            for booking in &member.bookings {
                let needs = booking.needs().iter().filter(|need| need.name == *name);
                let charge: Amount =
                    needs.map(|it| booking.charge(it, stock.resource, self.now)).sum();
                if !charge.is_zero() {
                    let key = (self.sight.cluster(&member.who.cluster), member.is_absent(self.now));
                    let job = Some(&booking.ticket.job)
                        .filter(|it| self.sight.has_job(&member.who.id, it));
                    clusters.entry(key).or_default().push((job, charge));
                }
            }
        }
        let mut holders =
            Vec::from_iter(clusters.into_iter().map(|((cluster, is_absent), jobs)| {
                let amount: Amount = jobs.iter().map(|(_, charge)| *charge).sum();
                let absent = if is_absent { ABSENT } else { "" };
                let noun = if jobs.len() == 1 { "job" } else { "jobs" };
                let named = jobs.iter().filter_map(|it| it.0);
                match named.clone().next() {
                    Some(_) => {
                        format!("{cluster}{absent} ({amount}: {noun} {})", a_few(named, jobs.len()))
                    }
                    None => format!("{cluster}{absent} ({amount})"),
                }
            }));
        if !stock.outside.is_zero() {
            let users = match stock.resource.reading.as_ref().map(|reading| &reading.value) {
                Some(Value::Server { outsiders, .. })
                    if !outsiders.is_empty() && self.sight.is_full() =>
                {
                    format!(
                        ": {}",
                        a_few(
                            outsiders.iter().map(|it| format!("{}@{}", it.user, it.host)),
                            outsiders.len()
                        )
                    )
                }
                _ => String::new(),
            };
            holders.push(format!("outside users ({}{users})", stock.outside));
        }
        if !stock.headroom().is_zero() {
            holders.push(format!("headroom ({})", stock.headroom()));
        }
        holders
    }
}
