//! One queue's waiting jobs, grouped by owner, shape and lot so that only each group's first is seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::Lot;
use crate::job::{Class, Shape};

/// Sorts by priority, highest first, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub job: u64,
}

impl Rank {
    pub fn new(priority: i32, job: u64) -> Rank {
        Rank { priority: Reverse(priority), job }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Group {
    owner: Arc<str>,
    shape: Shape,
    lot: Option<Lot>,
}

impl Group {
    fn of(class: &Class, lot: Option<Lot>) -> Group {
        Group { owner: class.owner.clone(), shape: class.shape, lot }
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
    heads: BTreeMap<Rank, Arc<Group>>,
}

impl Line {
    pub fn insert(&mut self, rank: Rank, class: &Class, lot: Option<Lot>) {
        let group = Group::of(class, lot);
        let Some(members) = self.groups.get_mut(&group) else {
            let group = Arc::new(group);
            self.heads.insert(rank, group.clone());
            self.groups.insert(group, Members { first: rank, rest: BTreeSet::new() });
            return;
        };
        members.rest.insert(rank.max(members.first));
        if rank < members.first {
            let group = self.heads.remove(&std::mem::replace(&mut members.first, rank));
            self.heads.extend(group.map(|group| (rank, group)));
        }
    }

    pub fn remove(&mut self, rank: Rank, class: &Class, lot: Option<Lot>) {
        let group = Group::of(class, lot);
        let Some(members) = self.groups.get_mut(&group) else { return };
        if rank != members.first {
            members.rest.remove(&rank);
            return;
        }
        match self.heads.remove(&rank).zip(members.rest.pop_first()) {
            Some((group, next)) => {
                members.first = next;
                self.heads.insert(next, group);
            }
            None => drop(self.groups.remove(&group)),
        }
    }

    pub fn next(&self, from: Bound<Rank>) -> Option<(Rank, &Shape, Option<Lot>)> {
        self.heads
            .range((from, Bound::Unbounded))
            .next()
            .map(|(rank, group)| (*rank, &group.shape, group.lot))
    }
}
