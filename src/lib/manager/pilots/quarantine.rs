//! Telling a host that fails jobs from jobs that fail. A failure counts only if its like has
//! succeeded elsewhere meanwhile, so neither short jobs nor bad inputs put a host in quarantine.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::job::Cause;

const FAILURES: u32 = 5;
const LENGTH: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 10_000;

/// A user and a host. Pilots name their own hosts, so one user's must not bar another's.
pub type Place = (Arc<str>, String);

/// Of the jobs of one owner and name.
struct Kind {
    /// Where and when one last succeeded.
    witness: Place,
    succeeded: u64,
    /// The longest streak that a success has ended, which shows how they fail on a sound host.
    innocent: u32,
}

/// A host's failures since its last success.
struct Streak {
    began: u64,
    length: u32,
    blamed: u32,
}

#[derive(Default)]
pub struct Quarantine {
    hasher: RandomState,
    /// The clock: how many results there have been.
    results: u64,
    kinds: HashMap<u64, Kind>,
    streaks: HashMap<Place, Streak>,
    until: BTreeMap<Place, Instant>,
}

impl Quarantine {
    /// Gives whether this begins or ends a quarantine.
    pub fn note(&mut self, place: Place, kind: impl Hash, cause: Option<Cause>) -> bool {
        use Cause::{Exit, NodeLost, Rte, Signal, Staging, Start};
        let kind = self.hasher.hash_one(kind);
        self.results += 1;
        if self.kinds.len().max(self.streaks.len()) > REMEMBERED {
            (self.kinds, self.streaks) = Default::default();
        }
        match cause {
            None => self.note_success(place, kind),
            Some(Exit | Signal | Start | Rte | Staging | NodeLost) => {
                self.note_failure(place, kind)
            }
            Some(_) => false,
        }
    }

    fn note_success(&mut self, place: Place, kind: u64) -> bool {
        let ended = self.streaks.remove(&place).map_or(0, |it| it.length);
        let innocent = self.kinds.get(&kind).map_or(0, |it| it.innocent).max(ended);
        let was_barred = self.until.remove(&place).is_some();
        self.kinds.insert(kind, Kind { witness: place, succeeded: self.results, innocent });
        was_barred
    }

    fn note_failure(&mut self, place: Place, kind: u64) -> bool {
        let kind = self.kinds.get(&kind).filter(|it| !self.streaks.contains_key(&it.witness));
        let streak = Streak { began: self.results, length: 0, blamed: 0 };
        let streak = self.streaks.entry(place.clone()).or_insert(streak);
        streak.length = streak.length.saturating_add(1);
        let Some(kind) = kind.filter(|it| it.succeeded > streak.began) else { return false };
        streak.blamed = streak.blamed.saturating_add(1);
        let is_guilty = streak.blamed >= FAILURES && streak.length / 3 > kind.innocent;
        if !is_guilty || self.until.contains_key(&place) {
            return false;
        }
        log::warn!(
            "{} is in quarantine for {}: it fails jobs that succeed elsewhere",
            place.1,
            place.0
        );
        self.until.insert(place, Instant::now() + LENGTH);
        true
    }

    pub fn reason(&self, place: &Place) -> Option<String> {
        self.until.get(place).map(|_| {
            format!("its host failed {FAILURES} jobs in a row whose like succeeded elsewhere")
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.until.values().min().copied()
    }

    /// Of that place, and of those whose time is up. Gives whether there was any.
    pub fn lift(&mut self, place: Option<Place>) -> bool {
        let now = Instant::now();
        let lifted =
            self.until.extract_if(.., |it, until| *until <= now || Some(it) == place.as_ref());
        lifted.map(|it| self.streaks.remove(&it.0)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four hosts take turns at 4,000 tasks. Gives those that were ever in quarantine.
    fn barred(fails: impl Fn(u32, u32) -> bool) -> Vec<u32> {
        let mut quarantine = Quarantine::default();
        let results =
            (0..4000).map(|task| (task % 4, fails(task % 4, task).then_some(Cause::Exit)));
        let changes = results.filter(|(host, cause)| {
            quarantine.note(("ann".into(), host.to_string()), "sweep", *cause)
        });
        changes.map(|it| it.0).collect()
    }

    #[test]
    fn only_hosts_that_fail_what_others_finish_are_barred() {
        assert_eq!(barred(|host, _| host == 2), [2]);
        assert_eq!(barred(|host, task| host % 2 == 1 && task > 100), [1, 3]);
        assert!(barred(|_, _| true).is_empty());
        assert!(barred(|_, task| (1000..1200).contains(&task)).is_empty());
        let half = |_, task: u32| {
            crate::job::Digest::of(&task.to_le_bytes()).letters(1).as_bytes()[0].is_multiple_of(2)
        };
        assert!(barred(half).is_empty());
    }
}
