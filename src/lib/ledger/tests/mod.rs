//! The ledger's rules, tried with clusters that answer at once and jobs of known length.

mod queued;
mod sharing;
mod sources;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::*;

const TICK_MS: i64 = 100;

struct Job {
    ticket: Ticket,
    ask: Arc<Ask>,
    length_ms: i64,
}

#[derive(Default)]
struct Cluster {
    waiting: VecDeque<Job>,
    /// With their ends.
    running: Vec<(Hold, i64)>,
    is_frozen: bool,
}

#[derive(Default)]
struct World {
    ledger: Ledger,
    millis: i64,
    clusters: BTreeMap<&'static str, Cluster>,
    jobs_made: u32,
    /// Each as "CLUSTER NEEDS".
    starts: Vec<String>,
    /// Unit-seconds by "CLUSTER" and by "PROJECT".
    used: BTreeMap<String, f64>,
}

impl World {
    fn new(stanzas: &str) -> World {
        let mut world = World { millis: 1_000_000, ..World::default() };
        world.apply(&sample::declare("north", stanzas, Vec::new()));
        world
    }

    fn now(&self) -> Time {
        Time::from_millis(self.millis)
    }

    fn apply(&mut self, operation: &Operation) -> Effect {
        let (next, effect) = self.ledger.apply(operation, self.now()).unwrap();
        self.ledger = next.unwrap_or_else(|| self.ledger.clone());
        effect
    }

    /// Jobs differ a little in length, so that they do not end together.
    fn submit(&mut self, cluster: &'static str, count: usize, ask: &str, seconds: f64) {
        let ask = Arc::new(sample::ask(ask));
        let waiting = &mut self.clusters.entry(cluster).or_default().waiting;
        for _ in 0..count {
            self.jobs_made += 1;
            let ticket = Ticket { job: self.jobs_made.to_string().into(), attempt: 1 };
            let length_ms = (seconds * 1000.0) as i64 + i64::from(self.jobs_made % 7) * TICK_MS;
            waiting.push_back(Job { ticket, ask: ask.clone(), length_ms });
        }
        self.settle();
    }

    fn statement(&self, name: &str) -> Statement {
        let (cluster, mut wants) = (&self.clusters[name], Vec::<Want>::new());
        for Job { ticket, ask, .. } in &cluster.waiting {
            let claim = Claim { ticket: ticket.clone(), hosts: [name.to_owned()].into() };
            match wants.iter_mut().find(|want| want.ask == *ask) {
                Some(want) => want.claims.extend((want.claims.len() < 12).then_some(claim)),
                None => wants.push(Want {
                    ask: ask.clone(),
                    resumes: None,
                    claims: vec![claim],
                    first: None,
                    count: 0,
                    ready: 0,
                }),
            }
        }
        let holds = cluster.running.iter().map(|(hold, _)| hold.clone()).collect();
        Statement { who: sample::manager(name), holds, wants }
    }

    fn sync(&mut self, name: &'static str) {
        let granted = self.apply(&Operation::Sync(self.statement(name))).granted;
        let cluster = self.clusters.get_mut(name).unwrap();
        for Grant { ticket, choice } in granted {
            let place = cluster.waiting.iter().position(|job| job.ticket == ticket).unwrap();
            let Job { ticket, ask, length_ms } = cluster.waiting.remove(place).unwrap();
            self.starts.push(format!("{name} {}", ask.needs.variables(choice)[0].1));
            let hold = Hold {
                ticket,
                ask,
                choice,
                hosts: [name.to_owned()].into(),
                phase: Phase::Running,
            };
            cluster.running.push((hold, self.millis + length_ms));
        }
    }

    /// Until no cluster has anything more to say, which must happen.
    fn settle(&mut self) {
        for _ in 0..20 {
            let before = self.ledger.version;
            let awake = self.clusters.iter().filter(|(_, it)| !it.is_frozen).map(|(name, _)| *name);
            Vec::from_iter(awake).into_iter().for_each(|name| self.sync(name));
            if self.ledger.version == before {
                return;
            }
        }
        panic!("the clusters answer each other for ever");
    }

    /// Each cluster claims again in the same step as it gives back, as the fastest would.
    fn run(&mut self, seconds: f64) {
        for _ in 0..(seconds * 1000.0) as i64 / TICK_MS {
            self.millis += TICK_MS;
            let mut with_ends = Vec::new();
            for (name, cluster) in self.clusters.iter_mut().filter(|(_, it)| !it.is_frozen) {
                for (hold, _) in &cluster.running {
                    let units: Amount = hold.ask.needs.amounts(hold.choice).into_values().sum();
                    for party in [name.to_string(), hold.ask.project.to_string()] {
                        *self.used.entry(party).or_default() +=
                            units.units() * TICK_MS as f64 / 1000.0;
                    }
                }
                let ended = cluster.running.extract_if(.., |(_, end)| *end <= self.millis).count();
                with_ends.extend((ended > 0).then_some(*name));
            }
            with_ends.into_iter().for_each(|name| self.sync(name));
            self.settle();
        }
    }

    fn running(&self, cluster: &str) -> usize {
        self.clusters[cluster].running.len()
    }

    fn reason(&self, cluster: &str) -> String {
        self.ledger.reasons(&self.statement(cluster), self.now()).remove(0).unwrap_or_default()
    }

    /// Total, reserved, outside and available.
    fn counts(&self) -> String {
        let row = self.ledger.resource_rows(self.now()).remove(0);
        let total = row.total.map_or("-".into(), |total| total.to_string());
        format!("{total} {} {} {}", row.reserved, row.outside, row.available)
    }
}
