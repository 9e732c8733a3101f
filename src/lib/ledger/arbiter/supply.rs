//! What is left of one resource while it is being handed out.

use std::collections::{BTreeMap, BTreeSet};

use super::super::Role;
use super::super::State;
use super::super::resource::EVEN_PATIENCE_S;
use super::super::stock::Stock;
use crate::config::Policy;
use crate::job::{Amount, Name, Time};

/// Under `even`: the size of each cluster's part, and what each has of it.
#[derive(Default)]
struct Parts<'a> {
    size: Amount,
    held: BTreeMap<&'a Name, Amount>,
    /// The clusters that have lately asked, whose parts are not lent.
    asking: BTreeSet<&'a Name>,
}

impl<'a> Parts<'a> {
    fn new(name: &Name, stock: &Stock<'a>, state: &'a State, now: Time) -> Parts<'a> {
        let is_recent = |time: &Time| now.since(*time).as_secs() < EVEN_PATIENCE_S;
        let mut parts = Parts::default();
        for member in state.members.values() {
            let cluster = &member.who.cluster;
            for booking in &member.bookings {
                for need in booking.needs().iter().filter(|need| need.name == *name) {
                    *parts.held.entry(cluster).or_default() +=
                        booking.charge(need, stock.resource, now);
                }
            }
            let mut ready = member.waiters.iter().filter(|waiter| waiter.ready > 0);
            let asks = ready.any(|waiter| waiter.ask.needs.all().any(|need| need.name == *name))
                || stock.resource.last_use.get(cluster).is_some_and(is_recent)
                || (member.who.role == Role::Manager && is_recent(&member.joined));
            if asks && !member.is_absent(now) {
                parts.asking.insert(cluster);
                parts.held.entry(cluster).or_default();
            }
        }
        parts.size = stock.capacity().whole_part(parts.held.len());
        parts
    }

    fn allow(&self, cluster: &Name, amount: Amount, free: Amount) -> bool {
        let held = |cluster: &Name| self.held.get(cluster).copied().unwrap_or_default();
        let others = self.asking.iter().filter(|other| **other != cluster);
        let theirs: Amount = others.map(|other| self.size - held(other)).sum();
        // A request that is larger than a part may run alone, or it never would.
        held(cluster) + amount <= self.size || held(cluster).is_zero() || amount + theirs <= free
    }
}

pub struct Supply<'a> {
    pub stock: Stock<'a>,
    pub free: Amount,
    /// Free, but kept for waiters that need more: how much, and for which entries.
    pub kept: Amount,
    pub keepers: Vec<usize>,
    /// The entries that have been offered or are kept any, in order.
    pub takers: Vec<usize>,
    parts: Option<Parts<'a>>,
}

impl<'a> Supply<'a> {
    pub fn new(name: &Name, stock: Stock<'a>, state: &'a State, now: Time) -> Supply<'a> {
        let is_even = stock.resource.settings.policy() == Policy::Even;
        Supply {
            free: if now < state.settling_until { Amount::ZERO } else { stock.available() },
            kept: Amount::ZERO,
            keepers: Vec::new(),
            takers: Vec::new(),
            parts: is_even.then(|| Parts::new(name, &stock, state, now)),
            stock,
        }
    }

    /// Whether units are set aside for those who wait, or go to whoever claims them first.
    pub fn has_a_line(&self) -> bool {
        self.stock.resource.settings.policy() != Policy::Compete
    }

    /// The size of the cluster's part, if so much more would take it beyond.
    pub fn part_exceeded(&self, cluster: &Name, amount: Amount) -> Option<Amount> {
        self.parts.as_ref().filter(|it| !it.allow(cluster, amount, self.free)).map(|it| it.size)
    }

    pub fn take(&mut self, entry: usize, cluster: &'a Name, amount: Amount) {
        self.free -= amount;
        if self.takers.last() != Some(&entry) {
            self.takers.push(entry);
        }
        if let Some(parts) = &mut self.parts {
            *parts.held.entry(cluster).or_default() += amount;
        }
    }

    pub fn keep(&mut self, entry: usize, cluster: &'a Name, amount: Amount) {
        let amount = amount.min(self.free);
        if !amount.is_zero() {
            self.take(entry, cluster, amount);
            self.kept += amount;
            self.keepers.push(entry);
        }
    }
}
