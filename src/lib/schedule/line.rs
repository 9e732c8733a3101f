//! One queue's waiting jobs, grouped by owner, shape and lot so that only each group's first is seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::Lot;
use super::shares::Party;
use crate::job::{Class, Shape};

/// Sorts by priority, highest first, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub job: u64,
    /// What counts against other users: a job that lowers its priority yields only to its owner's.
    pub(super) tier: i32,
}

impl Rank {
    const FIRST: Rank = Rank { priority: Reverse(i32::MAX), job: 0, tier: i32::MIN };

    pub fn new(priority: i32, job: u64) -> Rank {
        Rank { priority: Reverse(priority), job, tier: priority }
    }

    pub(super) fn in_queue(bonus: i32, priority: i32, job: u64) -> Rank {
        let rank = Rank::new(priority.saturating_add(bonus), job);
        Rank { tier: rank.tier.max(bonus), ..rank }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub party: Party,
    owner: Arc<str>,
    pub user: Arc<str>,
    pub shape: Shape,
    pub lot: Option<Lot>,
    pub is_repeatable: bool,
}

impl Group {
    fn of(party: Party, class: &Class, lot: Option<Lot>) -> Group {
        let (owner, user) = (class.owner.clone(), class.user.clone());
        Group {
            party,
            owner,
            user,
            shape: class.shape,
            lot,
            is_repeatable: class.requeue == Some(true),
        }
    }
}

struct Members {
    first: Rank,
    /// Empty, and so free of charge, when every job has a shape of its own.
    rest: BTreeSet<Rank>,
}

#[derive(Default)]
pub(super) struct Line {
    groups: HashMap<Arc<Group>, Members>,
    heads: BTreeMap<(Party, Rank), Arc<Group>>,
}

impl Line {
    pub fn insert(&mut self, party: Party, rank: Rank, class: &Class, lot: Option<Lot>) {
        let group = Group::of(party, class, lot);
        let Some(members) = self.groups.get_mut(&group) else {
            let group = Arc::new(group);
            self.heads.insert((party, rank), group.clone());
            self.groups.insert(group, Members { first: rank, rest: BTreeSet::new() });
            return;
        };
        members.rest.insert(rank.max(members.first));
        if rank < members.first {
            let group = self.heads.remove(&(party, std::mem::replace(&mut members.first, rank)));
            self.heads.extend(group.map(|group| ((party, rank), group)));
        }
    }

    pub fn remove(&mut self, party: Party, rank: Rank, class: &Class, lot: Option<Lot>) {
        let group = Group::of(party, class, lot);
        let Some(members) = self.groups.get_mut(&group) else { return };
        if rank != members.first {
            members.rest.remove(&rank);
            return;
        }
        match self.heads.remove(&(party, rank)).zip(members.rest.pop_first()) {
            Some((group, next)) => {
                members.first = next;
                self.heads.insert((party, next), group);
            }
            None => drop(self.groups.remove(&group)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    fn first_from(&self, party: Party, from: Bound<Rank>) -> Option<(Party, Rank, &Group)> {
        let from = match from {
            Bound::Unbounded => Bound::Included((party, Rank::FIRST)),
            _ => from.map(|rank| (party, rank)),
        };
        let ((party, rank), group) = self.heads.range((from, Bound::Unbounded)).next()?;
        Some((*party, *rank, &**group))
    }

    pub fn next(&self, party: Party, from: Bound<Rank>) -> Option<(Rank, &Group)> {
        let (_, rank, group) = self.first_from(party, from).filter(|it| it.0 == party)?;
        Some((rank, group))
    }

    /// Each with the numbers of its jobs, in order.
    pub fn groups(&self) -> impl Iterator<Item = (&Group, impl Iterator<Item = u64>)> {
        self.heads.values().filter_map(|group| {
            let Members { first, rest } = self.groups.get(group)?;
            Some((&**group, [first].into_iter().chain(rest).map(|it| it.job)))
        })
    }

    /// The first job of each party.
    pub fn firsts(&self) -> impl Iterator<Item = (Party, Rank, &Shape)> {
        let first_from = |party| self.first_from(party, Bound::Unbounded);
        std::iter::successors(first_from(0), move |it| first_from(it.0 + 1))
            .map(|(party, rank, group)| (party, rank, &group.shape))
    }
}
