//! Which of the waiters at the front of the line is heard next.

use std::collections::BTreeMap;

use super::super::shares::siblings;
use super::{Arbiter, Prospect};
use crate::job::Need;

/// Lower goes first: whether it is beyond its share, and its lead, at each of the two levels.
type Standing = [(bool, f64); 2];

impl<'a> Arbiter<'a> {
    /// Several at once if none of them can take anything, so that a long line costs little.
    pub(super) fn next_to_be_heard(&self) -> Vec<usize> {
        let (fronts, entries) = (&self.line.fronts, &self.line.entries);
        let goes_first = |index: &usize| {
            let has_turn = entries[*index].waiter.turn.is_some();
            fronts.len() == 1 || (has_turn && self.verdicts[*index].offers.is_empty())
        };
        if let Some(index) = fronts.iter().copied().find(goes_first) {
            return vec![index];
        }
        let (mut harmless, mut rivals) = (Vec::new(), Vec::new());
        for &index in fronts {
            match self.best_choice(&entries[index]) {
                Some((_, choice, prospect)) if self.can_take(choice, prospect) => {
                    rivals.push((index, choice, matches!(prospect, Prospect::Limited(_))))
                }
                _ => harmless.push(index),
            }
        }
        if harmless.is_empty() {
            self.most_deserving(&rivals).into_iter().collect()
        } else {
            harmless
        }
    }

    fn can_take(&self, choice: &[Need], prospect: Prospect<'a>) -> bool {
        let is_free =
            |need: &Need| self.supplies.get(&need.name).is_some_and(|it| !it.free.is_zero());
        match prospect {
            Prospect::Fits => true,
            Prospect::Short(_) => choice.iter().any(is_free),
            Prospect::Limited(draw) => self.usage.has_any_room(&draw),
            Prospect::BeyondPart(..) | Prospect::Hopeless(_) => false,
        }
    }

    /// Each rival is an entry, its alternative, and whether a limit holds it back.
    fn most_deserving(&self, rivals: &[(usize, &'a [Need], bool)]) -> Option<usize> {
        let entries = &self.line.entries;
        let held = |party| self.holdings.get(&party).map_or(0.0, |amount| amount.units());
        // Among siblings, the least that any would hold for its weight if it were served.
        let mut least: BTreeMap<_, f64> = BTreeMap::new();
        for &(index, choice, _) in rivals.iter().filter(|(.., is_limited)| !is_limited) {
            for need in choice {
                for (party, weight) in self.parties(&entries[index], need) {
                    let served = least.entry(siblings(party)).or_insert(f64::MAX);
                    *served = served.min((held(party) + need.amount.units()) / weight);
                }
            }
        }
        let standings = rivals.iter().map(|&(index, choice, _)| {
            // It stands as it does on the resource where it stands worst.
            let mut worst = Standing::default();
            for need in choice {
                let mut own = Standing::default();
                for (level, (party, weight)) in
                    own.iter_mut().zip(self.parties(&entries[index], need))
                {
                    let is_beyond =
                        least.get(&siblings(party)).is_some_and(|it| held(party) / weight >= *it);
                    *level = (is_beyond, self.ledger.leads.of(party));
                }
                worst = if own > worst { own } else { worst };
            }
            (worst, index)
        });
        standings.reduce(|best, it| if it < best { it } else { best }).map(|(_, index)| index)
    }
}
