//! The order in which the waiters of all members are heard.
//!
//! Shares decide between clusters and projects. Within one, the longest waiter goes first, except
//! that each member's own order is kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::super::State;
use super::super::member::{Booking, Member, Waiter};
use crate::config::Policy;
use crate::job::{Name, Need, Time};

pub struct Entry<'a> {
    pub member: &'a Member,
    /// Among its member's waiters.
    pub place: usize,
    pub waiter: &'a Waiter,
    /// That of a suspended job which is to continue.
    pub booking: Option<&'a Booking>,
}

impl<'a> Entry<'a> {
    pub fn new(member: &'a Member, place: usize) -> Entry<'a> {
        let waiter = &member.waiters[place];
        let booking = waiter.resumes.as_ref().and_then(|ticket| member.booking(ticket));
        Entry { member, place, waiter, booking }
    }

    /// A job that continues keeps the alternative that it began with.
    pub fn choices(&self) -> impl Iterator<Item = (u8, &'a [Need])> + use<'a> {
        let only = self.booking.map(|booking| booking.choice);
        let choices = (0..).zip(self.waiter.ask.needs.choices().iter().map(Vec::as_slice));
        choices.filter(move |(place, _)| only.is_none_or(|only| only == *place))
    }

    /// The lanes in which it may not be overtaken: by cluster, resource and project.
    fn lanes(&self, state: &State) -> BTreeSet<(&'a str, &'a str, &'a str)> {
        let (cluster, ask) = (&*self.member.who.cluster, &*self.waiter.ask);
        let is_fair = |name: &Name| {
            state.resources.get(name).is_some_and(|it| it.settings.policy() == Policy::Fair)
        };
        let lanes = ask.needs.all().map(|need| {
            (cluster, &*need.name, if is_fair(&need.name) { &*ask.project } else { "" })
        });
        lanes.chain(ask.size.map(|_| (cluster, "", &*ask.project))).collect()
    }
}

pub struct Line<'a> {
    /// The waiters that could start, the longest waiter first.
    pub entries: Vec<Entry<'a>>,
    lanes: Vec<VecDeque<usize>>,
    lanes_of: Vec<Vec<usize>>,
    /// The entries that are first in all their lanes.
    pub fronts: BTreeSet<usize>,
}

impl<'a> Line<'a> {
    pub fn new(state: &'a State, now: Time) -> Line<'a> {
        let mut ranked = Vec::new();
        for member in state.members.values().filter(|member| !member.is_absent(now)) {
            let mut latest = BTreeMap::new();
            let entries = (0..member.waiters.len()).map(|place| Entry::new(member, place));
            for entry in entries.filter(|entry| entry.waiter.ready > 0) {
                let lanes = entry.lanes(state);
                let ahead = lanes.iter().filter_map(|lane| latest.get(lane).copied());
                let since = ahead.fold(entry.waiter.since, Time::max);
                latest.extend(lanes.iter().map(|lane| (*lane, since)));
                ranked.push((
                    (entry.waiter.turn.is_none(), entry.waiter.turn, since),
                    entry,
                    lanes,
                ));
            }
        }
        ranked.sort_by_key(|(rank, ..)| *rank);
        let (entries, lanes, lanes_of, fronts) = Default::default();
        let mut line = Line { entries, lanes, lanes_of, fronts };
        let mut numbers = BTreeMap::new();
        for (index, (_, entry, lanes)) in ranked.into_iter().enumerate() {
            let lanes = Vec::from_iter(lanes.into_iter().map(|lane| {
                let next = numbers.len();
                *numbers.entry(lane).or_insert(next)
            }));
            line.lanes.resize(numbers.len(), VecDeque::new());
            lanes.iter().for_each(|lane| line.lanes[*lane].push_back(index));
            line.entries.push(entry);
            line.lanes_of.push(lanes);
            line.admit(index);
        }
        line
    }

    fn admit(&mut self, index: usize) {
        if self.lanes_of[index].iter().all(|lane| self.lanes[*lane].front() == Some(&index)) {
            self.fronts.insert(index);
        }
    }

    /// Takes out an entry at the front that has been heard.
    pub fn dismiss(&mut self, index: usize) {
        self.fronts.remove(&index);
        let lanes = std::mem::take(&mut self.lanes_of[index]);
        let next = lanes.into_iter().filter_map(|lane| {
            self.lanes[lane].pop_front();
            self.lanes[lane].front().copied()
        });
        Vec::from_iter(next).into_iter().for_each(|index| self.admit(index));
    }
}
