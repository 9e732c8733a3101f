//! Telling a host that fails jobs from jobs that fail. Only a failure counts whose like has
//! succeeded elsewhere, so neither short jobs nor a broken array put a host in quarantine.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::job::{Cause, Job};

/// In a row, with no success between.
const FAILURES: usize = 5;
const LENGTH: Duration = Duration::from_secs(3600);
const REMEMBERED_FAILURES: usize = 50;
const REMEMBERED_KINDS: usize = 10_000;

#[derive(Default)]
pub struct Quarantine {
    hasher: RandomState,
    /// For each kind of job, the host on which one last succeeded.
    successes: HashMap<u64, u64>,
    /// By host, the kinds that it has failed since its last success.
    failures: BTreeMap<String, VecDeque<u64>>,
    until: BTreeMap<String, Instant>,
}

impl Quarantine {
    /// Gives the hosts that this puts in quarantine.
    pub fn note(&mut self, host: &str, job: &Job, cause: Option<Cause>) -> Vec<String> {
        let kind = self.hasher.hash_one((&job.class.owner, &job.name));
        let suspects = match cause {
            None => {
                self.failures.remove(host);
                if self.successes.len() >= REMEMBERED_KINDS {
                    self.successes.clear();
                }
                let is_news = self.successes.insert(kind, self.hasher.hash_one(host)).is_none();
                if is_news { self.failures.keys().cloned().collect() } else { Vec::new() }
            }
            Some(Cause::Exit | Cause::Signal | Cause::Start | Cause::Rte | Cause::Staging) => {
                let kinds = self.failures.entry(host.into()).or_default();
                kinds.truncate(REMEMBERED_FAILURES);
                kinds.push_front(kind);
                vec![host.to_owned()]
            }
            Some(_) => Vec::new(),
        };
        let guilty = Vec::from_iter(suspects.into_iter().filter(|it| self.is_at_fault(it)));
        for host in &guilty {
            self.failures.remove(host);
            self.until.insert(host.clone(), Instant::now() + LENGTH);
        }
        guilty
    }

    fn is_at_fault(&self, host: &str) -> bool {
        let own = self.hasher.hash_one(host);
        let kinds = self.failures.get(host).into_iter().flatten();
        kinds.filter(|it| self.successes.get(it).is_some_and(|on| *on != own)).count() >= FAILURES
    }

    pub fn reason(&self, host: &str) -> Option<String> {
        self.until.get(host).map(|_| {
            format!("its host failed {FAILURES} jobs in a row whose like succeeded elsewhere")
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.until.values().min().copied()
    }

    /// Of that host, and of those whose time is up. Gives whether there was any.
    pub fn lift(&mut self, host: Option<&str>) -> bool {
        let now = Instant::now();
        self.until.extract_if(.., |name, until| *until <= now || Some(&**name) == host).count() > 0
    }
}
