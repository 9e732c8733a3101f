//! The ledger under seeded operations, lost answers, crashes and changes of capacity, beside a
//! plain model of what really runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;

use super::*;
use crate::config::{Consumers, Reports};

const NAMES: [&str; 3] = ["fixed", "fed", "kept"];
const REQUESTS: [&str; 8] = [
    "fixed=1",
    "fixed=3",
    "fed=1",
    "fed=2.5",
    "kept=1",
    "fixed=1,fed=1",
    "kept=2||fed=1",
    "fixed=2,kept=1",
];
const LEASE_S: u64 = 30;
const TIMEOUT_S: u64 = 20;
const USER_LIMIT: u64 = 5;
const OPERATIONS_A_SEED: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Running(u8),
    Suspended(u8),
    Continuing(u8),
}

struct Job {
    ticket: Ticket,
    ask: Arc<Ask>,
    stage: Stage,
    /// The ledger has been told that it is suspended.
    has_let_go: bool,
}

impl Job {
    fn uses(&self, name: &str) -> Amount {
        let choice = match self.stage {
            Stage::Running(choice) => choice,
            Stage::Suspended(choice) | Stage::Continuing(choice)
                if name == "kept" || !self.has_let_go =>
            {
                choice
            }
            _ => return Amount::ZERO,
        };
        self.ask.needs.amounts(choice).get(name).copied().unwrap_or_default()
    }
}

struct Site {
    who: Identity,
    jobs: Vec<Job>,
    is_down: bool,
    last_heard: Time,
}

struct World {
    random: Rng,
    now: Time,
    ledger: Ledger,
    sites: Vec<Site>,
    asks: Vec<Arc<Ask>>,
    capacity: BTreeMap<&'static str, Amount>,
    /// Until when the script's last word may be believed.
    fed_until: Time,
    jobs_made: u32,
    operations: usize,
    grants: usize,
}

impl World {
    fn new(seed: u64) -> World {
        let command = |id: &str| Identity {
            id: id.into(),
            role: Role::Command { lease_s: LEASE_S },
            ..sample::manager("a")
        };
        let members =
            [sample::manager("a"), sample::manager("b"), sample::manager("c"), command("run")];
        let sites = members.map(|who| Site {
            who,
            jobs: Vec::new(),
            is_down: false,
            last_heard: Time::ZERO,
        });
        let whose = ["u1 p1", "u1 p2", "u2 p1"];
        let asks = REQUESTS
            .iter()
            .cartesian_product(whose)
            .map(|(it, whose)| sample::ask(&format!("{it} {whose}")));
        let mut world = World {
            random: Rng::with_seed(seed),
            now: Time::ZERO,
            ledger: Ledger::default(),
            sites: sites.into(),
            asks: asks.map(Arc::new).collect(),
            capacity: BTreeMap::new(),
            fed_until: Time::ZERO,
            jobs_made: 0,
            operations: 0,
            grants: 0,
        };
        world.declare();
        world
    }

    fn apply(&mut self, operation: &Operation) -> Effect {
        self.operations += 1;
        let (next, effect) = self.ledger.apply(operation, self.now).unwrap();
        if let Some(next) = next {
            self.ledger = next;
        }
        effect
    }

    fn declare(&mut self) {
        let [a, b, c] = [(); 3].map(|()| ["fair", "even", "compete"][self.random.usize(..3)]);
        let total = self.random.u64(1..6);
        let stanzas = format!(
            "[resource]\nfixed = {{ source = 'fixed', policy = '{a}' }}\n\
             fed = {{ timeout = '{TIMEOUT_S}s', policy = '{b}' }}\n\
             kept = {{ total = {}, headroom = 1, release = false, policy = '{c}' }}",
            total + 1
        );
        let limit = Limit {
            users: Consumers { each: true, ..Consumers::default() },
            resources: [("fixed".into(), Amount::whole(USER_LIMIT))].into(),
            ..Limit::default()
        };
        self.capacity.insert("kept", Amount::whole(total));
        self.apply(&sample::declare("a", &stanzas, vec![limit]));
    }

    fn change_capacity(&mut self) {
        let total = Amount::whole(self.random.u64(..12));
        let news = match self.random.u8(..10) {
            0..3 => {
                self.capacity.insert("fixed", total);
                return drop(
                    self.apply(&Operation::Set { name: "fixed".into(), total: Some(total) }),
                );
            }
            3 => {
                self.fed_until = Time::ZERO;
                News::Fault("it died".into())
            }
            _ => {
                self.capacity.insert("fed", total);
                self.fed_until = self.now.plus_seconds(TIMEOUT_S);
                News::Values { values: [("fed".into(), total)].into(), reports: Reports::Total }
            }
        };
        self.apply(&Operation::Feed { source: "gres".into(), news });
    }

    /// Claims some of what waits, whether or not it is free.
    fn statement(&mut self, site: usize) -> Statement {
        let (mut holds, mut wants) = (Vec::new(), Vec::<Want>::new());
        for Job { ticket, ask, stage, has_let_go } in &mut self.sites[site].jobs {
            let (ticket, ask, hosts) = (ticket.clone(), ask.clone(), Arc::default());
            let hold = |choice, phase| Hold {
                ticket: ticket.clone(),
                ask: ask.clone(),
                choice,
                hosts: Arc::default(),
                phase,
            };
            match *stage {
                Stage::Waiting => {}
                Stage::Running(choice) => holds.push(hold(choice, Phase::Running)),
                Stage::Suspended(choice) | Stage::Continuing(choice) => {
                    let has_stopped = self.random.bool();
                    *has_let_go |= has_stopped;
                    holds.push(hold(
                        choice,
                        if has_stopped { Phase::Suspended } else { Phase::Suspending },
                    ));
                }
            }
            if !matches!(stage, Stage::Waiting | Stage::Continuing(_)) {
                continue;
            }
            let resumes = (*stage != Stage::Waiting).then(|| ticket.clone());
            let place = wants
                .iter()
                .position(|it| it.ask == ask && it.resumes == resumes)
                .unwrap_or_else(|| {
                    wants.push(Want {
                        ask,
                        resumes,
                        claims: Vec::new(),
                        first: None,
                        count: 0,
                        ready: 0,
                    });
                    wants.len() - 1
                });
            match self.random.u8(..8) {
                0 => wants[place].count += 1,
                _ => wants[place].claims.push(Claim { ticket, hosts }),
            }
        }
        Statement { who: self.sites[site].who.clone(), holds, wants }
    }

    fn sync(&mut self, site: usize, is_answer_lost: bool) {
        let statement = self.statement(site);
        let granted = self.apply(&Operation::Sync(statement)).granted;
        if is_answer_lost {
            for job in &mut self.sites[site].jobs {
                job.has_let_go &= granted.iter().all(|grant| grant.ticket != job.ticket);
            }
            return;
        }
        self.sites[site].last_heard = self.now;
        for Grant { ticket, choice } in granted {
            let job = self.sites[site].jobs.iter_mut().find(|job| job.ticket == ticket).unwrap();
            let before = NAMES.map(|name| job.uses(name));
            assert!(job.stage == Stage::Waiting || job.stage == Stage::Continuing(choice));
            (job.stage, job.has_let_go) = (Stage::Running(choice), false);
            let (after, user) = (NAMES.map(|name| job.uses(name)), job.ask.user.clone());
            self.grants += 1;
            for (place, name) in
                NAMES.into_iter().enumerate().filter(|(it, _)| after[*it] > before[*it])
            {
                let jobs = self.sites.iter().flat_map(|site| &site.jobs);
                let used: Amount = jobs.clone().map(|job| job.uses(name)).sum();
                assert!(used <= self.capacity[name], "{used} of {} {name}", self.capacity[name]);
                assert!(name != "fed" || self.now <= self.fed_until, "granted on a stale count");
                let own: Amount =
                    jobs.filter(|job| job.ask.user == user).map(|job| job.uses(name)).sum();
                assert!(place != 0 || own <= Amount::whole(USER_LIMIT), "{user} has {own}");
            }
        }
    }

    fn change_a_job(&mut self, site: usize) {
        let jobs = &mut self.sites[site].jobs;
        let place = self.random.usize(..=jobs.len());
        match (jobs.get(place).map(|job| job.stage), self.random.u8(..8)) {
            (None, _) | (_, 0..2) if jobs.len() < 5 => {
                self.jobs_made += 1;
                let ticket = Ticket { job: self.jobs_made.to_string().into(), attempt: 1 };
                let ask = self.random.choice(&self.asks).unwrap().clone();
                jobs.push(Job { ticket, ask, stage: Stage::Waiting, has_let_go: false });
            }
            (Some(Stage::Running(choice)), 2) => jobs[place].stage = Stage::Suspended(choice),
            (Some(Stage::Suspended(choice)), 2..) => jobs[place].stage = Stage::Continuing(choice),
            (Some(Stage::Running(_)), _) | (Some(_), 7) => drop(jobs.remove(place)),
            _ => {}
        }
    }

    fn step(&mut self) {
        self.now =
            Time::from_millis(self.now.timestamp().as_millisecond() + self.random.i64(0..400));
        // A command ends its program before its lease can run out.
        let command = &mut self.sites[3];
        if self.now.since(command.last_heard).as_secs() > LEASE_S * 2 / 3 {
            command.jobs.retain(|job| job.stage == Stage::Waiting);
        }
        let site = self.random.usize(..self.sites.len());
        let (who, is_down) = (self.sites[site].who.clone(), self.sites[site].is_down);
        match self.random.u8(..200) {
            0 => self.declare(),
            1..10 => self.change_capacity(),
            10..12 => self.sites[site].is_down = true,
            12..16 => self.sites[site].is_down = false,
            16..19 if is_down => {
                self.sites[site].jobs.retain(|_| who.role == Role::Manager);
                self.apply(&Operation::Depart(vec![who]));
            }
            19 => drop(self.apply(&Operation::Call { cluster: who.cluster })),
            // As the administrator must, once its jobs are known to have ended.
            20..23 if is_down && site == 2 => {
                self.sites[site].jobs.clear();
                self.apply(&Operation::Release { cluster: who.cluster, job: None, forget: false });
            }
            23 => {
                self.ledger =
                    serde_json::from_str(&serde_json::to_string(&self.ledger).unwrap()).unwrap()
            }
            24..32 if !is_down => self.sync(site, true),
            32..100 if !is_down => self.sync(site, false),
            _ => self.change_a_job(site),
        }
    }
}

fn simulate(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut world = World::new(seed);
        while world.operations < OPERATIONS_A_SEED {
            world.step();
        }
        assert!(world.grants > 50, "seed {seed} tried only {} grants", world.grants);
        for site in 0..world.sites.len() {
            world.sites[site].jobs.clear();
            world.sync(site, false);
        }
        let rows = world.ledger.resource_rows(world.now);
        assert!(
            rows.iter().all(|row| row.reserved.is_zero() && row.waiting_jobs == 0),
            "seed {seed}"
        );
    }
}

#[test]
fn nothing_is_granted_past_capacity_or_a_limit() {
    simulate(0..5);
}

#[test]
#[ignore = "takes minutes unless it is optimised; tests/system.sh runs it"]
fn nor_in_a_million_operations() {
    simulate(10..10 + 1_000_000 / OPERATIONS_A_SEED as u64);
}
