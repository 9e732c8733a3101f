//! Whose turn it is to fetch inputs: the places for that, and how far jobs may be staged ahead.
//!
//! Jobs are held back only by their peers, which start in order and wait for the same things. So
//! staged jobs that cannot run are never in the way of one that could.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::schedule::{FetchWaits, Peers, Rank, Standing};

/// How many tasks fetch at once, not counting those that only wait for a retry.
const MAX_ACTIVE: usize = 256;
/// How many of an owner's tasks may fetch whatever the others have taken.
const OWN_ACTIVE: usize = 16;
/// With those that wait for a retry, which still cost memory and requests.
const MAX_TAKEN: usize = 8192;
const MAX_TAKEN_BY_ONE: usize = 2048;
/// How many peers, or tasks of an array, have their inputs or are getting them before they start.
pub const MAX_AHEAD: usize = 64;

#[derive(Clone, Copy, Default)]
struct Places {
    taken: usize,
    resting: usize,
}

impl Places {
    fn active(self) -> usize {
        self.taken - self.resting
    }

    /// How many more tasks may begin for the owner of these.
    fn room(self, all: Places) -> usize {
        let shared = MAX_ACTIVE.saturating_sub(all.active());
        (shared.max(OWN_ACTIVE.saturating_sub(self.active())))
            .min(MAX_TAKEN_BY_ONE.saturating_sub(self.taken))
            .min(MAX_TAKEN.saturating_sub(all.taken))
    }
}

#[derive(Default)]
struct Owner {
    places: Places,
    /// The first in line of each group that is not too far ahead.
    heads: BTreeSet<Rank>,
}

#[derive(Default)]
struct Group {
    line: BTreeSet<Rank>,
    ahead: BTreeSet<Rank>,
    /// As its owner has it.
    head: Option<Rank>,
}

impl Group {
    /// A job that outranks those ahead may pass the bound, or priority would count for nothing.
    fn next(&self, depth: usize) -> Option<Rank> {
        let first = *self.line.first()?;
        let has_room = self.ahead.len() < depth
            || self.ahead.len() < 2 * depth && self.ahead.range(..first).nth(depth - 1).is_none();
        has_room.then_some(first)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Due,
    Ahead,
}

#[derive(Default)]
pub struct Turns {
    all: Places,
    owners: BTreeMap<Arc<str>, Owner>,
    groups: HashMap<Arc<Peers>, Group>,
    jobs: HashMap<u64, (Arc<Peers>, Rank)>,
    cores: usize,
}

impl Turns {
    /// Enough are staged to fill the site's cores if they all come free at once.
    pub fn set_cores(&mut self, cores: usize) {
        if std::mem::replace(&mut self.cores, cores) != cores {
            Vec::from_iter(self.groups.keys().cloned()).iter().for_each(|it| self.review(it));
        }
    }

    pub fn take_place(&mut self, owner: &Arc<str>, is_resting: bool) {
        for places in [&mut self.all, &mut self.owners.entry(owner.clone()).or_default().places] {
            places.taken += 1;
            places.resting += usize::from(is_resting);
        }
    }

    pub fn free_place(&mut self, owner: &Arc<str>, is_resting: bool) {
        let Some(own) = self.owners.get_mut(owner) else { return };
        for places in [&mut self.all, &mut own.places] {
            places.taken -= 1;
            places.resting -= usize::from(is_resting);
        }
    }

    /// For a job that is not entered.
    pub fn enter(&mut self, peers: Peers, rank: Rank, stage: Stage) {
        let entry = self.groups.entry(Arc::new(peers));
        let (peers, group) = (entry.key().clone(), entry.or_default());
        match stage {
            Stage::Due => group.line.insert(rank),
            Stage::Ahead => group.ahead.insert(rank),
        };
        self.review(&peers);
        self.jobs.insert(rank.job, (peers, rank));
    }

    pub fn leave(&mut self, job: u64) {
        let Some((peers, rank)) = self.jobs.remove(&job) else { return };
        if let Some(group) = self.groups.get_mut(&peers) {
            group.line.remove(&rank);
            group.ahead.remove(&rank);
        }
        self.review(&peers);
    }

    fn review(&mut self, peers: &Peers) {
        let Some(group) = self.groups.get_mut(peers) else { return };
        let heads = &mut self.owners.entry(peers.owner.clone()).or_default().heads;
        let next = group.next(self.cores.max(MAX_AHEAD));
        if let Some(old) = std::mem::replace(&mut group.head, next) {
            heads.remove(&old);
        }
        heads.extend(next);
        if group.line.is_empty() && group.ahead.is_empty() {
            self.groups.remove(peers);
        }
    }

    /// The job whose turn it is, and how many of its tasks have a place.
    pub fn next(&mut self, standing: impl Fn(&Peers, Rank) -> Standing) -> Option<(u64, usize)> {
        self.owners.retain(|_, it| it.places.taken > 0 || !it.heads.is_empty());
        let heads = self
            .owners
            .values()
            .filter_map(|it| Some((it.heads.first()?, it.places.room(self.all))));
        let heads = heads.filter(|(_, room)| *room > 0).map(|(rank, room)| {
            (self.jobs.get(&rank.job).map(|(peers, _)| standing(peers, *rank)), rank, room)
        });
        heads.min().map(|(_, rank, room)| (rank.job, room))
    }

    pub fn waits(&self) -> FetchWaits {
        let full = self.groups.iter().filter(|(_, it)| it.head.is_none() && !it.line.is_empty());
        let by_peers = full.filter_map(|(peers, group)| {
            let (count, first) = (group.ahead.len(), group.ahead.first()?.job);
            let reason = format!(
                "{count} jobs like it are staged ahead, and one must start first; see `show {first}`"
            );
            Some(((**peers).clone(), reason))
        });
        let placeless = self.owners.iter().filter(|(_, it)| it.places.room(self.all) == 0);
        let by_owner = placeless.map(|(name, Owner { places, .. })| {
            let reason = match () {
                _ if places.taken >= MAX_TAKEN_BY_ONE => format!(
                    "{} of its owner's jobs wait to retry a transfer; mend their sources or cancel them",
                    places.resting
                ),
                _ if self.all.taken >= MAX_TAKEN => {
                    format!("{} jobs on this site wait to retry a transfer", self.all.resting)
                }
                _ => format!("{} jobs are fetching theirs", self.all.active()),
            };
            (name.to_string(), reason)
        });
        FetchWaits { by_peers: by_peers.collect(), by_owner: by_owner.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Class;

    fn peers(owner: &str) -> Peers {
        Peers::of(&Class { owner: owner.into(), ..Class::default() }, false)
    }

    /// How many places an owner gets by asking for all.
    fn take_all(turns: &mut Turns, owner: &str, is_resting: bool) -> usize {
        turns.enter(peers(owner), Rank::new(0, 1), Stage::Due);
        let take = || {
            turns
                .next(|_, _| Standing::default())
                .map(|_| turns.take_place(&owner.into(), is_resting))
        };
        let count = std::iter::from_fn(take).take(2 * MAX_TAKEN).count();
        turns.leave(1);
        count
    }

    #[test]
    fn one_owner_cannot_take_every_place() {
        let mut turns = Turns::default();
        assert_eq!(take_all(&mut turns, "ann", false), MAX_ACTIVE);
        assert_eq!(take_all(&mut turns, "bob", false), OWN_ACTIVE);
        assert_eq!(turns.waits().by_owner["ann"], "272 jobs are fetching theirs");
    }

    #[test]
    fn those_that_wait_for_a_retry_are_bounded_for_each_owner_and_for_all() {
        let mut turns = Turns::default();
        let taken = ["a", "b", "c", "d", "e"].map(|owner| take_all(&mut turns, owner, true));
        assert_eq!(taken, [2048, 2048, 2048, 2048, 0]);
        turns.free_place(&"a".into(), true);
        assert_eq!(take_all(&mut turns, "e", true), 1);
    }

    #[test]
    fn a_large_node_has_a_job_staged_for_each_core_and_priority_at_most_doubles_that() {
        let mut turns = Turns::default();
        turns.set_cores(100);
        let mut stage = |jobs: std::ops::Range<u64>, priority| {
            let is_staged = |job: &u64| {
                let rank = Rank::new(priority, *job);
                turns.enter(peers("ann"), rank, Stage::Due);
                let has_turn = turns.next(|_, _| Standing::default()).is_some();
                turns.leave(*job);
                has_turn.then(|| turns.enter(peers("ann"), rank, Stage::Ahead)).is_some()
            };
            jobs.filter(is_staged).count()
        };
        assert_eq!([stage(0..300, 0), stage(300..600, 1), stage(600..900, 2)], [100, 100, 0]);
    }
}
