//! What the ledger keeps about each member, and how statements and rulings change it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arbiter::Ruling;
use super::statement::RENEWALS;
use super::{Ask, Claim, Grant, Hold, Identity, Phase, Role, State, Statement, Ticket, Want};
use crate::config::Policy;
use crate::job::{Amount, Name, Need, Time};

/// A member that has not answered a call in this long loses its place until it does.
const ANSWER_S: u64 = 2;
/// Bounds the work of one ruling. Further jobs are served by the next.
const MAX_READY: u32 = 4096;
/// A checkout on a licence server that is taken to be a job's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Match {
    pub resource: Name,
    pub id: u32,
    pub amount: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Booking {
    pub ticket: Ticket,
    pub ask: Arc<Ask>,
    pub choice: u8,
    pub hosts: Arc<[String]>,
    /// When it was granted or, if it then stood in a batch queue, when it started.
    pub since: Time,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    pub suspended: bool,
    /// When it last continued, and so was granted again what it had given back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<Match>,
    /// Checkouts that its user began while it counted as queued. Its start is learned late, so they
    /// may prove to be its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<u32>,
}

impl Booking {
    pub fn needs(&self) -> &[Need] {
        self.ask.needs.choice(self.choice)
    }

    pub fn matched(&self, resource: &str) -> Amount {
        self.matches.iter().filter(|it| &*it.resource == resource).map(|it| it.amount).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Waiter {
    pub ask: Arc<Ask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Ticket>,
    pub first: Name,
    pub count: u64,
    pub ready: u32,
    /// Since it came, or was last served.
    pub since: Time,
    /// Since when units are kept for it that others could use. Nobody goes before it then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Time>,
    /// Of a request for several resources, those that are kept for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keeps: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Member {
    pub who: Identity,
    pub joined: Time,
    pub seen: Time,
    /// When another member, whom it holds up, asked for a sign of life.
    pub called: Option<Time>,
    /// When it was found to have stopped.
    pub left: Option<Time>,
    /// In the order of their tickets.
    pub bookings: Vec<Booking>,
    pub waiters: Vec<Waiter>,
}

impl Member {
    pub fn is_engaged(&self) -> bool {
        !self.bookings.is_empty() || !self.waiters.is_empty()
    }

    pub fn silence_s(&self, now: Time) -> u64 {
        now.since(self.seen).as_secs()
    }

    /// Nothing is kept for an absent member, and nobody waits for what it holds.
    pub fn is_absent(&self, now: Time) -> bool {
        let missed_renewals = match self.who.role {
            Role::Command { lease_s } => {
                self.silence_s(now) > Role::trust_s(lease_s) + lease_s / RENEWALS
            }
            Role::Manager => false,
        };
        self.left.is_some()
            || missed_renewals
            || self.called.is_some_and(|called| now.since(called).as_secs() >= ANSWER_S)
    }

    pub fn booking(&self, ticket: &Ticket) -> Option<&Booking> {
        self.bookings.get(self.bookings.binary_search_by_key(&ticket, |it| &it.ticket).ok()?)
    }
}

fn restated_bookings(old: Option<&Member>, holds: &[Hold], now: Time) -> Vec<Booking> {
    let bookings = holds.iter().map(|hold| {
        let known = old.and_then(|member| member.booking(&hold.ticket));
        let (queued, suspended) = match hold.phase {
            Phase::Queued => (true, false),
            Phase::Running => (false, false),
            Phase::Suspending => known.map_or((false, false), |it| (it.queued, it.suspended)),
            Phase::Suspended => (false, true),
        };
        let same_run = known.filter(|booking| booking.queued == queued);
        Booking {
            ticket: hold.ticket.clone(),
            ask: hold.ask.clone(),
            choice: hold.choice,
            hosts: hold.hosts.clone(),
            since: same_run.map_or(now, |booking| booking.since),
            queued,
            suspended,
            resumed: same_run.and_then(|booking| booking.resumed),
            matches: same_run.map(|booking| booking.matches.clone()).unwrap_or_default(),
            candidates: (known.filter(|booking| booking.queued || !queued))
                .map(|booking| booking.candidates.clone())
                .unwrap_or_default(),
        }
    });
    let mut bookings = Vec::from_iter(bookings);
    bookings.sort_by(|a, b| a.ticket.cmp(&b.ticket));
    bookings.dedup_by(|a, b| a.ticket == b.ticket);
    bookings
}

/// One for each want, with its claims counted among those that are ready.
fn restated_waiters(old: Option<&Member>, wants: &[Want], now: Time) -> Vec<Waiter> {
    let known = old.into_iter().flat_map(|member| &member.waiters);
    let known: HashMap<_, _> = known.map(|it| ((&it.ask, &it.resumes), it)).collect();
    let waiters = wants.iter().map(|want| {
        let known = known.get(&(&want.ask, &want.resumes));
        let ready = want.ready.min(MAX_READY).saturating_add(want.claims.len() as u32);
        let first = want.claims.first().map(|claim| &claim.ticket.job).or(want.first.as_ref());
        let standing = known.filter(|_| ready > 0);
        Waiter {
            ask: want.ask.clone(),
            resumes: want.resumes.clone(),
            first: first.cloned().unwrap_or_default(),
            count: want.count.saturating_add(want.claims.len() as u64),
            ready,
            since: known.map_or(now, |it| it.since),
            turn: standing.and_then(|it| it.turn),
            keeps: standing.map(|it| it.keeps.clone()).unwrap_or_default(),
        }
    });
    waiters.collect()
}

impl State {
    fn member_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.members.get_mut(id).map(Arc::make_mut)
    }

    /// A hold is a fact and no request, so one that the ledger lacks is booked whatever is free.
    pub(super) fn take_statement(&mut self, statement: &Statement, now: Time) {
        let Statement { who, holds, wants } = statement;
        let old = self.members.remove(&who.id);
        let staying = old.as_deref().filter(|old| old.left.is_none());
        let is_due =
            |member: &&Member| who.role.renewal_s().is_some_and(|it| member.silence_s(now) >= it);
        let member = Member {
            who: who.clone(),
            joined: staying.map_or(now, |old| old.joined),
            seen: staying.filter(|old| !is_due(old)).map_or(now, |old| old.seen),
            called: None,
            left: None,
            bookings: restated_bookings(old.as_deref(), holds, now),
            waiters: restated_waiters(old.as_deref(), wants, now),
        };
        let before = old.iter().flat_map(|old| &old.bookings);
        // A job that its batch system has queued again has ended one run.
        for ended in before.filter(|old| member.booking(&old.ticket).is_none_or(|it| it.queued)) {
            self.note_returned(ended, now);
        }
        self.members.insert(who.id.clone(), Arc::new(member));
    }

    /// Books the claims that have an offer, and notes what the ruling has learned of others.
    pub(super) fn take_ruling(
        &mut self,
        statement: &Statement,
        ruling: &Ruling,
        now: Time,
    ) -> Vec<Grant> {
        for (id, verdicts) in &ruling.verdicts {
            for (place, verdict) in verdicts.iter().enumerate() {
                let waiter = &self.members[id].waiters[place];
                let turn = verdict.has_turn.then(|| waiter.turn.unwrap_or(now));
                if (turn != waiter.turn || verdict.keeps != waiter.keeps)
                    && let Some(member) = self.member_mut(id)
                {
                    member.waiters[place].turn = turn;
                    member.waiters[place].keeps.clone_from(&verdict.keeps);
                }
            }
        }
        ruling.calls.iter().for_each(|id| self.call(id, now));
        self.grant(statement, ruling, now)
    }

    fn grant(&mut self, statement: &Statement, ruling: &Ruling, now: Time) -> Vec<Grant> {
        let id = &statement.who.id;
        let (mut granted, mut used) = (Vec::new(), Vec::new());
        let Some(member) = self.member_mut(id) else { return granted };
        let verdicts = ruling.verdicts.get(id).into_iter().flatten();
        let wants = statement.wants.iter().zip(&mut member.waiters).zip(verdicts);
        let mut bookings: BTreeMap<_, _> =
            member.bookings.drain(..).map(|booking| (booking.ticket.clone(), booking)).collect();
        for ((want, waiter), verdict) in wants {
            for (place, (claim, &choice)) in want.claims.iter().zip(&verdict.offers).enumerate() {
                let Claim { ticket, hosts } = claim.clone();
                let (since, resumed, matches) = match bookings.remove(&ticket) {
                    Some(old) => (old.since, Some(now), old.matches),
                    None => (now, None, Vec::new()),
                };
                granted.push(Grant { ticket: ticket.clone(), choice });
                used.extend(want.ask.needs.choice(choice).iter().map(|need| &need.name));
                let ask = want.ask.clone();
                let booking = Booking {
                    ticket,
                    ask,
                    choice,
                    hosts,
                    since,
                    queued: false,
                    suspended: false,
                    resumed,
                    matches,
                    candidates: Vec::new(),
                };
                bookings.insert(booking.ticket.clone(), booking);
                let next = want.claims.get(place + 1).map(|claim| &claim.ticket.job);
                waiter.first = next.or(want.first.as_ref()).cloned().unwrap_or_default();
                (waiter.count, waiter.ready) = (waiter.count - 1, waiter.ready - 1);
                (waiter.since, waiter.turn, waiter.keeps) = (now, None, Vec::new());
            }
        }
        member.bookings = bookings.into_values().collect();
        member.waiters.retain(|waiter| waiter.count > 0);
        for name in used {
            if self.resources.get(name).is_some_and(|it| it.settings.policy() == Policy::Even) {
                self.edit_resource(name, |it| it.note_use(&statement.who.cluster, now));
            }
        }
        granted
    }

    pub(super) fn note_seen(&mut self, id: &str, now: Time) {
        self.member_mut(id).into_iter().for_each(|member| member.seen = now);
    }

    fn call(&mut self, id: &str, now: Time) {
        if self.members.get(id).is_some_and(|it| it.called.is_none() && it.left.is_none()) {
            self.member_mut(id).into_iter().for_each(|member| member.called = Some(now));
        }
    }

    fn ids_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.members.iter().filter(|(_, it)| wanted(it)).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn call_cluster(&mut self, cluster: &str, now: Time) {
        let managers =
            self.ids_where(|it| &*it.who.cluster == cluster && it.who.role == Role::Manager);
        managers.iter().for_each(|id| self.call(id, now));
    }

    pub(super) fn depart(&mut self, who: &Identity, now: Time) {
        let Some(member) = self.members.get(&who.id).filter(|it| it.who == *who) else { return };
        if who.role != Role::Manager || member.bookings.is_empty() {
            self.remove_member(&who.id, now);
        } else if let Some(member) = self.member_mut(&who.id) {
            member.left.get_or_insert(now);
            member.waiters.clear();
        }
    }

    pub(super) fn end(&mut self, id: &str, tickets: &[Ticket], now: Time) {
        let Some(member) = self.member_mut(id) else { return };
        let ended =
            Vec::from_iter(member.bookings.extract_if(.., |it| tickets.contains(&it.ticket)));
        if member.left.is_some() && member.bookings.is_empty() {
            self.members.remove(id);
        }
        ended.iter().for_each(|booking| self.note_returned(booking, now));
    }

    fn remove_member(&mut self, id: &str, now: Time) {
        for member in self.members.remove(id).into_iter() {
            member.bookings.iter().for_each(|booking| self.note_returned(booking, now));
        }
    }

    pub(super) fn expire_leases(&mut self, now: Time) {
        let expired = self.ids_where(
            |it| matches!(it.who.role, Role::Command { lease_s } if it.silence_s(now) > lease_s),
        );
        expired.iter().for_each(|id| self.remove_member(id, now));
    }

    /// The checkouts of what is freed are left to show as outside use, since they may be real.
    pub(super) fn release(
        &mut self,
        cluster: &str,
        job: Option<&str>,
        forget: bool,
        now: Time,
    ) -> Vec<Name> {
        let mut released = Vec::new();
        for id in self.ids_where(|it| &*it.who.cluster == cluster && it.is_absent(now)) {
            let Some(member) = self.member_mut(&id) else { continue };
            let is_named =
                |booking: &mut Booking| job.is_none_or(|job| &*booking.ticket.job == job);
            let freed = Vec::from_iter(member.bookings.extract_if(.., is_named));
            if job.is_none() {
                self.members.remove(&id);
            }
            for booking in freed {
                for Match { resource, amount, .. } in &booking.matches {
                    self.edit_resource(resource, |it| it.add_outside_use(*amount));
                }
                released.push(booking.ticket.job);
            }
        }
        if forget {
            self.forget_declarations_of(cluster);
        }
        released
    }
}
