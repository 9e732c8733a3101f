//! The waiting jobs that need the pool, in lots of those that ask for the same.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::job::{AttemptId, Time};
use crate::ledger::Ask;
use crate::schedule::{Lot, Rank, Standing};

const FIRST_COURTESY_S: u64 = 5;
/// A rest lasts this many times as long as units were kept in vain.
const REST_FACTOR: u64 = 4;

/// Lets a lot ask for units although it has no room, because later jobs took the room while it
/// waited for them. Without it the two might never be free together. Each time that units are kept
/// in vain it rests, and then may keep them twice as long.
#[derive(Clone, Copy)]
pub struct Courtesy {
    length_s: u64,
    kept_since: Option<Time>,
    rests_until: Time,
}

impl Default for Courtesy {
    fn default() -> Courtesy {
        Courtesy { length_s: FIRST_COURTESY_S, kept_since: None, rests_until: Time::ZERO }
    }
}

impl Courtesy {
    pub fn is_on(&self, now: Time) -> bool {
        now >= self.rests_until
    }

    pub fn note(&mut self, is_kept_in_vain: bool, now: Time) {
        self.kept_since =
            (is_kept_in_vain && self.is_on(now)).then(|| self.kept_since.unwrap_or(now));
        if self.kept_since.is_some_and(|since| now.since(since).as_secs() >= self.length_s) {
            let rests_until = now.plus_seconds(self.length_s * REST_FACTOR);
            *self = Courtesy { length_s: self.length_s * 2, kept_since: None, rests_until };
        }
    }
}

pub struct Demand {
    pub ask: Arc<Ask>,
    /// A suspended attempt that is to continue is a lot by itself.
    pub resumes: Option<AttemptId>,
    /// With how many tasks of each could start.
    jobs: BTreeMap<Rank, u32>,
    pub count: u64,
    /// Of its owner, at the last plan.
    pub standing: Standing,
    /// How many have room.
    pub ready: u32,
    pub courtesy: Option<Courtesy>,
}

impl Demand {
    pub fn first(&self) -> Option<Rank> {
        self.jobs.keys().next().copied()
    }
}

#[derive(Default)]
pub struct Demands {
    pub by_lot: BTreeMap<Lot, Demand>,
    lots: HashMap<(Arc<Ask>, Option<AttemptId>), Lot>,
    lots_made: u64,
    /// Since the last plan.
    pub have_changed: bool,
}

impl Demands {
    pub fn lot(&mut self, ask: Arc<Ask>, resumes: Option<AttemptId>) -> Lot {
        *self.lots.entry((ask.clone(), resumes)).or_insert_with(|| {
            let lot = Lot::nth(self.lots_made);
            self.lots_made += 1;
            let (jobs, standing) = Default::default();
            self.by_lot.insert(
                lot,
                Demand { ask, resumes, jobs, count: 0, standing, ready: 0, courtesy: None },
            );
            lot
        })
    }

    pub fn find(&self, ask: Arc<Ask>, resumes: Option<AttemptId>) -> Option<Lot> {
        self.lots.get(&(ask, resumes)).copied()
    }

    /// With no tasks, takes the job out.
    pub fn enrol(&mut self, lot: Lot, rank: Rank, tasks: u32) {
        let Some(demand) = self.by_lot.get_mut(&lot) else { return };
        let before =
            if tasks > 0 { demand.jobs.insert(rank, tasks) } else { demand.jobs.remove(&rank) };
        self.have_changed |= before.unwrap_or(0) != tasks;
        demand.count = demand.count + u64::from(tasks) - u64::from(before.unwrap_or(0));
    }

    pub fn empty(&mut self, lot: Lot) {
        self.have_changed = true;
        self.by_lot
            .entry(lot)
            .and_modify(|demand| (demand.jobs, demand.count) = Default::default());
    }

    /// Forgets the lots that have no job left, other than those that `is_claimed`.
    pub fn prune(&mut self, is_claimed: impl Fn(Lot) -> bool) {
        for (_, demand) in self.by_lot.extract_if(.., |lot, it| it.count == 0 && !is_claimed(*lot))
        {
            self.lots.remove(&(demand.ask, demand.resumes));
        }
    }
}
