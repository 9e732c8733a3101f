//! How much there is of each resource at one moment, and how much of it is taken.

use std::collections::BTreeMap;

use super::State;
use super::member::Booking;
use super::resource::{Resource, Value};
use crate::config::{Reports, Source};
use crate::job::{Amount, Name, Need, Time};

#[derive(Clone)]
pub(super) struct Stock<'a> {
    pub resource: &'a Resource,
    /// The last that was known.
    pub total: Option<Amount>,
    pub outside: Amount,
    pub booked: Amount,
    /// Whether the total can be trusted now.
    pub is_known: bool,
    /// Booked by suspended jobs and absent members, so that it may never come free.
    stuck: Amount,
    /// What running jobs asked for. A script that reports what is free or used counts them too.
    running: Amount,
    /// For such a script, the most that could be free.
    ceiling: Option<Amount>,
}

pub(super) type Stocks<'a> = BTreeMap<&'a Name, Stock<'a>>;

impl<'a> Stock<'a> {
    fn new(resource: &'a Resource, now: Time) -> Stock<'a> {
        let given = resource.settings.total;
        let reading = resource.reading.as_ref().filter(|_| resource.is_fed());
        let (total, outside, ceiling) = match reading.map(|reading| &reading.value) {
            None => (resource.fixed_total(), Amount::ZERO, None),
            Some(Value::Server { total, outside, .. }) => {
                (Some(total.unwrap_or(Amount::MAX)), *outside, None)
            }
            Some(&Value::Script { number, reports, peak }) => {
                match (resource.settings.reports.unwrap_or(reports), given) {
                    (Reports::Total, _) => {
                        (Some(number.min(given.unwrap_or(number))), Amount::ZERO, None)
                    }
                    (Reports::Free, None) => (Some(number), Amount::ZERO, Some(peak)),
                    (Reports::Free, Some(total)) => (given, total - number, given),
                    (Reports::Used, _) => (given, number, given),
                }
            }
        };
        let is_known = total.is_some() && (reading.is_none() || resource.staleness(now).is_none());
        let [booked, stuck, running] = [Amount::ZERO; 3];
        Stock { resource, total, outside, booked, is_known, stuck, running, ceiling }
    }

    pub fn headroom(&self) -> Amount {
        self.resource.settings.headroom.unwrap_or_default()
    }

    /// What all bookings together may come to.
    pub fn capacity(&self) -> Amount {
        self.total.filter(|_| self.is_known).unwrap_or_default() - self.headroom() - self.outside
    }

    pub fn available(&self) -> Amount {
        self.capacity() - self.booked
    }

    /// What waiting for running jobs to end would bring. Nothing is kept for a larger request.
    pub fn attainable(&self) -> Amount {
        let capacity = match self.ceiling.filter(|_| self.is_known) {
            Some(ceiling) => (self.capacity() + self.running).min(ceiling - self.headroom()),
            None => self.capacity(),
        };
        capacity - self.stuck
    }

    /// Why the total cannot be trusted, and what to do about it.
    pub fn doubt(&self, name: &str, state: &State, now: Time) -> Option<String> {
        let resource = self.resource;
        let failing = || {
            let kind = resource.settings.source();
            let pinned = resource.settings.script.as_ref().and_then(|path| path.file_name());
            let could_feed = |source: &str| match (kind, pinned, &resource.settings.server) {
                (Source::Elim, Some(pinned), _) => pinned == source,
                (Source::Elim, None, _) => !source.contains(' '),
                (_, _, Some(server)) => source == format!("{kind} {server}"),
                _ => source.starts_with(&format!("{kind} ")),
            };
            let faults =
                state.sources.iter().filter_map(|(source, it)| Some((source, it.fault.as_ref()?)));
            let faults = Vec::from_iter(faults.filter(|(source, _)| could_feed(source)));
            // A script that has never reported is known to be a resource's only by its name.
            let namesake =
                faults.iter().find(|(source, _)| source.split(['.', ' ']).any(|it| it == name));
            Some(match (namesake, &faults[..]) {
                (_, []) => return None,
                (Some((source, why)), _) => format!("{source}: {why}"),
                (_, [(source, why)]) if kind != Source::Elim || pinned.is_some() => {
                    format!("{source}: {why}")
                }
                (_, [(source, why)]) => {
                    format!("no source has reported it, and {source} fails: {why}")
                }
                (_, all) => {
                    format!("no source has reported it, and {} fail; see `gres check`", all.len())
                }
            })
        };
        Some(match &resource.reading {
            _ if self.is_known => return None,
            _ if !resource.is_fed() => format!("it has no total; run `gres set {name} COUNT`"),
            Some(_) => resource.staleness(now).unwrap_or_else(|| {
                format!("its script reports what is used, so [resource.{name}] needs a total")
            }),
            None => (resource.fault.clone().or_else(failing))
                .unwrap_or_else(|| "no source has reported it; see `gres check`".into()),
        })
    }
}

impl Booking {
    /// What it has for the purposes of shares and limits.
    pub fn held(&self, need: &Need, resource: &Resource) -> Amount {
        if self.suspended && resource.settings.is_released() { Amount::ZERO } else { need.amount }
    }

    /// What it takes of the capacity: what is still due to it, or else what it has checked out.
    pub fn charge(&self, need: &Need, resource: &Resource, now: Time) -> Amount {
        let held = self.held(need, resource);
        if self.queued || !resource.is_fed() {
            return held;
        }
        let granted =
            self.resumed.filter(|_| resource.settings.is_released()).unwrap_or(self.since);
        let passed = |seconds: u64| now.since(granted).as_secs_f64() / seconds as f64;
        let due = match need.duration_s.map(passed) {
            Some(1.0..) => Amount::ZERO,
            Some(part) if need.decay => held.scaled(1.0 - part),
            _ => held,
        };
        due.max(self.matched(&need.name))
    }
}

impl State {
    pub(super) fn stocks(&self, now: Time) -> Stocks<'_> {
        let mut stocks: Stocks =
            self.resources.iter().map(|(name, it)| (name, Stock::new(it, now))).collect();
        for member in self.members.values() {
            let is_absent = member.is_absent(now);
            for booking in &member.bookings {
                for need in booking.needs() {
                    let Some(stock) = stocks.get_mut(&need.name) else { continue };
                    let charge = booking.charge(need, stock.resource, now);
                    stock.booked += charge;
                    if is_absent || booking.suspended {
                        stock.stuck += charge;
                    } else if !booking.queued {
                        stock.running += need.amount;
                    }
                }
            }
        }
        stocks
    }
}
