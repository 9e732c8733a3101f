//! The simulated engine's pool, with a rival cluster in it, and tests of what cores and shared
//! resources do to each other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::World;
use crate::job::{AttemptId, Time, sample};
use crate::ledger::{self, Claim, Hold, Ledger, Operation, Phase, Statement, Ticket, Want};
use crate::pool::Update;

pub const SEATS: u32 = 2;

pub struct Pool {
    pub ledger: Arc<Ledger>,
    pub statements: VecDeque<Statement>,
    pub updates: Vec<Update>,
    /// The numbers of the rival's running jobs, each with one seat.
    pub rival: Vec<u32>,
    rival_jobs: u32,
}

impl Default for Pool {
    fn default() -> Pool {
        let (ledger, statements, updates, rival) = Default::default();
        let mut pool = Pool { ledger, statements, updates, rival, rival_jobs: 0 };
        let stanzas = format!("[resource.seat]\ntotal = {SEATS}\n[resource.other]\ntotal = 1");
        pool.apply(&ledger::sample::declare("own", &stanzas, Vec::new()), Time::ZERO);
        pool
    }
}

impl Pool {
    fn apply(&mut self, operation: &Operation, now: Time) -> Vec<ledger::Grant> {
        let (next, effect) = self.ledger.apply(operation, now).unwrap();
        if let Some(next) = next {
            self.ledger = next.into();
            self.updates.push(Update::Ledger(self.ledger.clone()));
        }
        effect.granted
    }

    /// A new manager begins once what the old one sent has landed, or can no longer.
    pub fn reconnect(&mut self, now: Time) {
        while !self.statements.is_empty() {
            self.serve(now, false);
        }
        self.updates = vec![Update::Ledger(self.ledger.clone())];
    }

    pub fn serve(&mut self, now: Time, is_answer_lost: bool) {
        if let Some(statement) = self.statements.pop_front() {
            let granted = self.apply(&Operation::Sync(statement), now);
            let answer = if is_answer_lost {
                Err("lost".into())
            } else {
                Ok((self.ledger.clone(), granted))
            };
            self.updates.push(Update::Answer(answer));
        }
    }

    /// It ends some jobs, and at once claims every seat that it can get.
    pub fn rival_acts(&mut self, ends: usize, wants_more: bool, now: Time) {
        self.rival.drain(..ends.min(self.rival.len()));
        let ask = Arc::new(ledger::sample::ask("seat=1"));
        let ticket = |job: u32| Ticket { job: job.to_string().into(), attempt: 1 };
        let hold = |job: &u32| Hold {
            ticket: ticket(*job),
            ask: ask.clone(),
            choice: 0,
            hosts: [].into(),
            phase: Phase::Running,
        };
        let holds = self.rival.iter().map(hold).collect();
        let claims =
            (1..=SEATS).map(|n| Claim { ticket: ticket(self.rival_jobs + n), hosts: [].into() });
        let want =
            Want { ask, resumes: None, claims: claims.collect(), first: None, count: 0, ready: 0 };
        let wants = Vec::from_iter(wants_more.then_some(want));
        let statement = Statement { who: ledger::sample::manager("rival"), holds, wants };
        for _ in self.apply(&Operation::Sync(statement), now) {
            self.rival_jobs += 1;
            self.rival.push(self.rival_jobs);
        }
    }
}

/// A site whose worker and pool answer at once, and whose jobs last as many seconds as their names.
#[derive(Default)]
struct Calm {
    world: World,
    ends: BTreeMap<AttemptId, Time>,
    started: Vec<u64>,
    has_rival: bool,
    rival_seconds: usize,
}

impl Calm {
    fn new(has_rival: bool) -> Calm {
        let mut calm = Calm { has_rival, ..Calm::default() };
        calm.world.restart_manager();
        calm.settle();
        calm
    }

    fn submit(&mut self, jobs: &[&str]) {
        for fields in jobs {
            self.world.commit(sample::submission(self.world.jobs.len() as u64 + 1, fields));
        }
        self.settle();
    }

    fn settle(&mut self) {
        let world = &mut self.world;
        for round in 0.. {
            assert!(round < 20, "the engine and the pool answer each other for ever");
            world.manager_turn(false);
            world.pool.serve(world.now, false);
            world.pool.rival_acts(0, self.has_rival, world.now);
            while !world.worker.inbox.is_empty() {
                world.worker_obeys();
            }
            if world.pool.updates.is_empty() {
                break;
            }
        }
        for attempt in world.worker.running.keys() {
            self.ends.entry(*attempt).or_insert_with(|| {
                self.started.push(attempt.id.job);
                world.now.plus_seconds(world.jobs[&attempt.id.job].name.parse().unwrap())
            });
        }
    }

    /// The rival's jobs end at other moments than ours.
    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.world.now = self.world.now.plus_seconds(1);
            self.rival_seconds += self.world.pool.rival.len();
            self.world.pool.rival_acts(1, self.has_rival, self.world.now);
            self.settle();
            let now = self.world.now;
            for (attempt, _) in Vec::from_iter(self.ends.extract_if(.., |_, end| *end <= now)) {
                self.world.worker.running.remove(&attempt);
                self.world.ran.insert(attempt, Some(None));
                self.world.report(attempt, None, None);
            }
            self.settle();
        }
    }
}

#[test]
fn a_job_that_waits_for_a_seat_holds_up_no_plain_job_and_goes_first_when_it_can() {
    let mut site = Calm::new(false);
    let (licensed, plain) = (r#""name":"5","resources":"seat=2""#, r#""name":"9""#);
    site.submit(&[licensed, licensed, plain, plain, plain]);
    site.started.sort();
    assert_eq!(site.started, [1, 3, 4]);
    site.run(5);
    assert_eq!(site.started[3..], [2]);
}

#[test]
fn a_job_is_not_starved_by_cores_and_seats_that_are_never_free_together() {
    for (cores, plain_s) in [(1, 3), (3, 3), (1, 40)] {
        let mut site = Calm::new(true);
        site.submit(&[r#""name":"1""#, r#""name":"2""#, r#""name":"3""#]);
        let licensed = format!(r#""name":"1","resources":"seat=1","cores":{cores}"#);
        site.submit(&[&licensed, &format!(r#""name":"{plain_s}","array":"1-9999""#)]);
        site.run(10 * plain_s);
        assert!(site.started.contains(&4), "{cores} cores among jobs of {plain_s} s");
    }
}

#[test]
fn more_kinds_of_request_than_the_pool_is_told_of_hold_up_no_other_resource() {
    let mut site = Calm::new(false);
    site.submit(&[r#""name":"3","resources":"seat=2""#]);
    let kinds = (0..210).map(|n| format!(r#""name":"1","resources":"seat=1","account":"p{n}""#));
    site.submit(&Vec::from_iter(Vec::from_iter(kinds).iter().map(String::as_str)));
    site.submit(&[r#""name":"1""#, r#""name":"1","resources":"other=1""#]);
    assert_eq!(site.started, [1, 212, 213]);
    site.run(4);
    assert_eq!(site.started[3..], [2, 3, 4, 5]);
}

#[test]
fn a_job_that_has_no_cores_idles_little_of_the_pool() {
    let mut site = Calm::new(true);
    site.submit(&[r#""name":"999","cores":2"#]);
    site.world.pool.rival_acts(0, true, site.world.now);
    site.submit(&[r#""name":"1","resources":"seat=1""#, r#""name":"999""#]);
    assert_eq!(site.started, [1, 3]);
    site.run(400);
    assert!((680..800).contains(&site.rival_seconds), "{} of 800", site.rival_seconds);
}

#[test]
fn a_job_that_needs_many_cores_and_seats_is_not_starved_by_its_own_clusters_small_ones() {
    let mut site = Calm::new(false);
    site.submit(&[r#""name":"1","resources":"seat=1""#, r#""name":"2","resources":"seat=1""#]);
    let small = r#""name":"2","resources":"seat=1","array":"1-999""#;
    site.submit(&[r#""name":"1","resources":"seat=2","cores":3"#, small]);
    site.run(6);
    assert!(site.started.contains(&3), "{:?}", site.started);
}
