//! Telling jobs' checkouts from everyone else's, so that no seat is counted twice or not at all.
//!
//! A checkout goes to a booking of the same user and host that has room for it, and stays there.
//! One that was seen before with no job stays outside, so a job cannot hide its user's own session.
//! A job that waits in a batch queue has no checkouts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::member::{Booking, Match};
use super::resource::{Outsider, Value};
use super::{Checkout, Feature, State};
use crate::job::{Amount, Name, Time};

/// Ends that are remembered while a server does not answer. Older ones then count as outside use.
const MAX_RETURNED: usize = 1000;
/// For each queued job. Its own are among the latest, however long it has waited.
const MAX_CANDIDATES: usize = 32;

/// Servers print hosts with or without their domain, and in either case.
fn place(user: &str, host: &str) -> (String, String) {
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let short = if is_address { host } else { host.split('.').next().unwrap_or(host) };
    (user.to_lowercase(), short.to_lowercase())
}

struct Seat<'a> {
    booking: &'a mut Booking,
    room: Amount,
}

impl Seat<'_> {
    /// Gives what is left of the checkout.
    fn take(&mut self, resource: &Name, id: u32, amount: Amount) -> Amount {
        let taken = amount.min(self.room);
        if !taken.is_zero() {
            self.room -= taken;
            self.booking.matches.push(Match { resource: resource.clone(), id, amount: taken });
        }
        amount - taken
    }
}

impl State {
    /// The server may have been asked before the job ended, and then still lists its checkouts.
    pub(super) fn note_returned(&mut self, booking: &Booking, now: Time) {
        for Match { resource, id, .. } in &booking.matches {
            self.edit_resource(resource, |it| {
                it.returned.push((*id, now));
                it.returned.drain(..it.returned.len().saturating_sub(MAX_RETURNED));
            });
        }
    }

    pub(super) fn take_checkouts(
        &mut self,
        name: &Name,
        source: &str,
        feature: &Feature,
        asked: Time,
        now: Time,
    ) {
        let Some(resource) = self.resources.get(name) else { return };
        let mut strangers: HashSet<u32> = match resource.reading.as_ref().map(|it| &it.value) {
            Some(Value::Server { outsiders, .. }) => {
                outsiders.iter().flat_map(|outsider| outsider.ids.iter().copied()).collect()
            }
            _ => HashSet::new(),
        };
        // One that has outlasted its job lingers on the server, and is nobody's.
        let returned: HashMap<u32, Time> = resource.returned.iter().copied().collect();
        let (gone, listed): (Vec<&Checkout>, Vec<_>) = (feature.checkouts.iter())
            .partition(|checkout| returned.get(&checkout.id).is_some_and(|at| *at >= asked));
        strangers.extend(returned.keys());

        let unmatched = self.assign(name, &listed, &strangers);
        let mut outsiders: BTreeMap<_, Outsider> = BTreeMap::new();
        let mut accounted: Amount = gone.iter().map(|checkout| checkout.amount).sum();
        for (Checkout { id, user, host, amount }, left) in listed.into_iter().zip(unmatched) {
            accounted += *amount - left;
            if !left.is_zero() {
                let outsider = outsiders.entry((user, host)).or_insert_with(|| Outsider {
                    user: user.clone(),
                    host: host.clone(),
                    amount: Amount::ZERO,
                    ids: Vec::new(),
                });
                outsider.amount += left;
                outsider.ids.push(*id);
            }
        }
        let (outside, outsiders) = (feature.in_use - accounted, outsiders.into_values().collect());
        self.edit_resource(name, |resource| {
            resource.returned.retain(|(_, at)| *at >= asked);
            resource.take_reading(
                source,
                Value::Server { total: feature.total, outside, outsiders },
                now,
            );
        });
    }

    /// Matches afresh, and gives how much of each checkout belongs to no job.
    fn assign(
        &mut self,
        name: &Name,
        listed: &[&Checkout],
        strangers: &HashSet<u32>,
    ) -> Vec<Amount> {
        let booked = |it: &Booking| {
            it.needs().iter().find(|need| need.name == *name).map(|need| need.amount)
        };
        let holders = self
            .members
            .values_mut()
            .filter(|it| it.bookings.iter().any(|it| booked(it).is_some()));
        let bookings = holders.flat_map(|member| &mut Arc::make_mut(member).bookings);
        let mut seats: Vec<Seat> =
            bookings.filter_map(|booking| Some(Seat { room: booked(booking)?, booking })).collect();
        seats.sort_by_key(|seat| seat.booking.since);

        let mut before: HashMap<u32, Vec<usize>> = HashMap::new();
        let mut places: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, Seat { booking, .. }) in seats.iter_mut().enumerate() {
            if booking.queued {
                continue;
            }
            for old in booking.matches.extract_if(.., |it| it.resource == *name) {
                before.entry(old.id).or_default().push(index);
            }
            for host in booking.hosts.iter() {
                places.entry(place(&booking.ask.user, host)).or_default().push(index);
            }
        }
        let mut left: Vec<Amount> = listed.iter().map(|checkout| checkout.amount).collect();
        for (checkout, left) in listed.iter().zip(&mut left) {
            for &index in before.get(&checkout.id).into_iter().flatten() {
                *left = seats[index].take(name, checkout.id, *left);
            }
        }
        // Those that fill a booking exactly go first, so that a large one is not split among small.
        for exact in [true, false] {
            for (checkout, left) in listed.iter().zip(&mut left) {
                if left.is_zero() {
                    continue;
                }
                for &index in
                    places.get(&place(&checkout.user, &checkout.host)).into_iter().flatten()
                {
                    let may_be_its_own = !strangers.contains(&checkout.id)
                        || seats[index].booking.candidates.contains(&checkout.id);
                    if may_be_its_own && (!exact || seats[index].room == *left) {
                        *left = seats[index].take(name, checkout.id, *left);
                    }
                }
            }
        }
        let unmatched = listed.iter().zip(&left).filter(|(_, left)| !left.is_zero());
        let new = Vec::from_iter(unmatched.filter(|(it, _)| !strangers.contains(&it.id)));
        for Seat { booking, .. } in seats {
            // A fixed order, so that the same answer twice changes nothing.
            booking.matches.sort_by(|a, b| (&a.resource, a.id).cmp(&(&b.resource, b.id)));
            if booking.queued {
                let own =
                    new.iter().filter(|(it, _)| it.user.eq_ignore_ascii_case(&booking.ask.user));
                booking.candidates.extend(own.map(|(checkout, _)| checkout.id));
                booking.candidates.drain(..booking.candidates.len().saturating_sub(MAX_CANDIDATES));
            }
        }
        left
    }
}
