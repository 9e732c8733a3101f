//! Counting bookings against the limits on users, projects and queues.

use std::collections::HashMap;

use itertools::Itertools;

use super::member::{Booking, Member};
use super::{Ask, State};
use crate::config::{Consumers, Limit};
use crate::job::{Amount, Name, Need, Time};

/// One cap of one limit, for one user, project or queue where each has its own.
type Bucket<'a> = (usize, &'a str, [&'a str; 3]);

/// What a job would add to a bucket.
#[derive(Clone, Copy)]
pub(super) struct Draw<'a> {
    pub limit: &'a Limit,
    /// A resource's name, or a word that cannot be one.
    pub unit: &'a str,
    pub cap: Amount,
    pub amount: Amount,
    bucket: Bucket<'a>,
}

/// With `counted`, the job itself is left out, and only the amounts are drawn.
/// A job that names several queues may go to any, so it draws once on the buckets of each.
fn draws<'a>(
    limits: &[&'a Limit],
    ask: &'a Ask,
    amounts: &[(&'a Name, Amount)],
    counted: bool,
) -> Vec<Draw<'a>> {
    let mut draws = Vec::new();
    let own = |consumers: &Consumers, name: &'a str| if consumers.each { name } else { "" };
    let covering = limits.iter().enumerate().flat_map(|(place, &limit)| {
        let queues = ask.queue.split(',').filter(|it| limit.covers(&ask.user, &ask.project, it));
        queues.map(|it| own(&limit.queues, it)).unique().map(move |queue| (place, limit, queue))
    });
    for (place, limit, queue) in covering {
        let whose = [own(&limit.users, &ask.user), own(&limit.projects, &ask.project), queue];
        let sizes = ask.size.filter(|_| !counted).into_iter().flat_map(|size| {
            [
                ("running jobs", limit.jobs, Amount::whole(1)),
                ("booked cores", limit.slots, Amount::whole(size.cores.into())),
                ("MiB of memory", limit.memory_mb, Amount::whole(size.memory_mb)),
            ]
        });
        let named = amounts
            .iter()
            .map(|&(name, amount)| (&**name, limit.resources.get(name).copied(), amount));
        for (unit, cap, amount) in named.chain(sizes).filter(|(_, _, amount)| !amount.is_zero()) {
            draws.extend(cap.map(|cap| Draw {
                limit,
                unit,
                cap,
                amount,
                bucket: (place, unit, whose),
            }));
        }
    }
    draws
}

/// Why an alternative is more than some limit would ever allow.
pub(super) fn refusal<'a>(
    limits: impl Iterator<Item = &'a Limit>,
    ask: &'a Ask,
    choice: &'a [Need],
) -> Option<String> {
    let amounts = Vec::from_iter(choice.iter().map(|need| (&need.name, need.amount)));
    let draws = draws(&Vec::from_iter(limits), ask, &amounts, false);
    let Draw { limit, unit, amount, cap, .. } = draws.into_iter().find(|it| it.amount > it.cap)?;
    Some(format!("needs {amount} {unit}, but limit {} allows {cap}", limit.name))
}

#[derive(Default)]
struct Used<'a> {
    booked: Amount,
    /// Of that, by suspended jobs and absent members, so that it may never come free.
    stuck: Amount,
    /// For waiting jobs.
    set_aside: Amount,
    holders: Vec<(&'a Member, &'a Booking)>,
}

pub(super) struct Usage<'a> {
    state: &'a State,
    limits: Vec<&'a Limit>,
    used: HashMap<Bucket<'a>, Used<'a>>,
}

impl<'a> Usage<'a> {
    pub fn of(state: &'a State, now: Time) -> Usage<'a> {
        let mut usage = Usage { state, limits: state.limits().collect(), used: HashMap::new() };
        if usage.limits.is_empty() {
            return usage;
        }
        for member in state.members.values() {
            for booking in &member.bookings {
                let held =
                    booking.needs().iter().map(|need| (&need.name, usage.held(booking, need)));
                for draw in draws(&usage.limits, &booking.ask, &Vec::from_iter(held), false) {
                    let used = usage.used.entry(draw.bucket).or_default();
                    used.booked += draw.amount;
                    if booking.suspended || member.is_absent(now) {
                        used.stuck += draw.amount;
                    }
                    used.holders.push((member, booking));
                }
            }
        }
        usage
    }

    fn held(&self, booking: &Booking, need: &Need) -> Amount {
        self.state.resources.get(&need.name).map_or(need.amount, |it| booking.held(need, it))
    }

    /// What an alternative would draw, for a new job or for one that has `booking` already.
    pub fn draws(
        &self,
        ask: &'a Ask,
        choice: &'a [Need],
        booking: Option<&Booking>,
    ) -> Vec<Draw<'a>> {
        if self.limits.is_empty() {
            return Vec::new();
        }
        let had = |need| booking.map_or(Amount::ZERO, |booking| self.held(booking, need));
        let amounts = choice.iter().map(|need| (&need.name, need.amount - had(need)));
        draws(&self.limits, ask, &Vec::from_iter(amounts), booking.is_some())
    }

    fn amount(&self, draw: &Draw<'a>, part: impl Fn(&Used) -> Amount) -> Amount {
        self.used.get(&draw.bucket).map_or(Amount::ZERO, part)
    }

    pub fn booked(&self, draw: &Draw<'a>) -> Amount {
        self.amount(draw, |used| used.booked)
    }

    pub fn holders(&self, draw: &Draw<'a>) -> &[(&'a Member, &'a Booking)] {
        self.used.get(&draw.bucket).map_or(&[], |used| &used.holders)
    }

    pub fn allows(&self, draw: &Draw<'a>) -> bool {
        self.amount(draw, |used| used.booked + used.set_aside) + draw.amount <= draw.cap
    }

    pub fn has_any_room(&self, draw: &Draw<'a>) -> bool {
        self.amount(draw, |used| used.booked + used.set_aside) < draw.cap
    }

    /// Whether waiting for running jobs to end would do.
    pub fn is_attainable(&self, draw: &Draw<'a>) -> bool {
        self.amount(draw, |used| used.stuck) + draw.amount <= draw.cap
    }

    pub fn set_aside(&mut self, draw: &Draw<'a>) {
        self.used.entry(draw.bucket).or_default().set_aside += draw.amount;
    }
}
