//! The engine under seeded schedules of requests, delays, and crashes of manager and worker.

mod fair;
mod pool;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::{Engine, Order};
use crate::config::Config;
use crate::job::{AttemptId, Cause, Change, Event, Job, JobId, Outcome, State, Time, sample};
use crate::ledger;
use crate::schedule::{NodeSpec, Scheduler, Shares};
use crate::wire::worker::{Begun, Control, FromWorker, Hello, Report, Spool};

const CORES: u32 = 3;

#[derive(Default)]
struct Worker {
    generation: u32,
    running: BTreeMap<AttemptId, Option<Control>>,
    followers: Vec<AttemptId>,
    results: BTreeMap<AttemptId, Report>,
    spool: Spool,
    inbox: VecDeque<Order>,
    outbox: VecDeque<FromWorker>,
}

#[derive(Default)]
struct World {
    now: Time,
    /// What is durable: the records, and the jobs that they replay to.
    journal: Vec<Change>,
    jobs: BTreeMap<u64, Job>,
    engine: Engine,
    seen: usize,
    greeted: bool,
    worker: Worker,
    pool: pool::Pool,
    /// Of a site with several users.
    shared: Option<Config>,
    /// Every attempt that has really run, with how it ended if anyone saw that.
    ran: BTreeMap<AttemptId, Option<Option<Cause>>>,
}

impl World {
    fn commit(&mut self, change: Change) {
        let seq = self.journal.len() as u64 + 1;
        if let Event::Submitted(accepted) = &change.event {
            self.jobs.insert(change.job, Job::new(change.job, change.time, accepted));
        }
        if let Event::Ended { attempt, outcome, .. } = &change.event {
            let truth =
                self.ran.get(&AttemptId { id: change.id(), attempt: *attempt }).copied().flatten();
            assert!(
                outcome.cause == Some(Cause::NodeLost) || truth == Some(outcome.cause),
                "{change:?}"
            );
        }
        self.jobs.get_mut(&change.job).unwrap().replay(seq, &change);
        self.journal.push(change);
    }

    fn submit(&mut self, random: &mut Rng) {
        let number = self.jobs.len() as u64 + 1;
        let mut fields =
            vec![format!(r#""cores":{},"priority":{}"#, random.u32(1..=CORES), random.i32(0..2))];
        let kind = ["afterok", "afternotok", "afterany", "after", "aftercorr"][random.usize(..5)];
        let parents = [(); 2].map(|()| random.u64(1..number.max(2)));
        let choices = [
            [r#""array":"1-12""#, r#""array":"1-5%2""#][random.usize(..2)].into(),
            r#""requeue":true"#.into(),
            format!(
                r#""resources":"{}""#,
                ["seat=1", "seat=2", "other=1||seat=1"][random.usize(..3)]
            ),
            r#""retries":1,"retry_delay_s":3"#.into(),
            match random.u8(..4) {
                _ if number == 1 => r#""hold":true"#.into(),
                0 => r#""dependency":"singleton""#.into(),
                1 => format!(r#""dependency":"{kind}:{}?afterok:{}""#, parents[0], parents[1]),
                _ => format!(r#""dependency":"{kind}:{}:{}""#, parents[0], parents[1]),
            },
        ];
        fields.extend(choices.into_iter().filter(|_| random.bool()));
        let mut accepted = sample::accepted(&fields.join(","));
        if self.shared.is_some() {
            accepted.owner = format!("user{}", random.u8(..3));
        }
        self.commit(sample::change(number, Event::Submitted(accepted.into())));
    }

    fn request(&mut self, random: &mut Rng) {
        use Event::*;
        let Some(job) = random.choice(self.jobs.values()) else { return };
        let task = job.array().filter(|_| random.bool()).map(|_| random.u32(1..=5));
        let events = [
            Hold,
            Release,
            Suspend,
            Continue,
            Cancel { by: "me".into() },
            Rerun,
            Priority { priority: 3 },
        ];
        self.commit(Change::new(
            JobId { job: job.number, task },
            self.now,
            random.choice(events).unwrap(),
        ));
    }

    /// Loads an engine from what is durable, and links it to the worker.
    fn restart_manager(&mut self) {
        let mut scheduler = Scheduler::new(&Config::default());
        scheduler.shares = self.shared.as_ref().map(|it| Shares::new(it, self.now));
        scheduler.add_node(NodeSpec {
            name: "n".into(),
            cores: CORES,
            memory_mb: 1,
            gpus: Vec::new(),
        });
        self.engine = Engine::new(scheduler);
        self.engine.account.who = Some(ledger::sample::manager("own"));
        self.pool.reconnect(self.now);
        self.jobs
            .values()
            .filter(|job| !job.has_ended())
            .for_each(|job| self.engine.admit(job.clone()));
        self.seen = self.journal.len();
        self.relink();
    }

    fn kill_worker(&mut self) {
        let next = Worker { generation: self.worker.generation + 1, ..Worker::default() };
        let dead = std::mem::replace(&mut self.worker, next);
        self.greeted = false;
        self.manager_turn(false);
        self.engine.inherit(
            0,
            Spool { keeper: Some(dead.generation.to_string()), ..dead.spool },
            self.now,
        );
        self.manager_turn(false);
        // Only what allows requeueing may be lost without having been started.
        let unrepeatable = self.jobs.values().filter(|job| job.class.requeue != Some(true));
        assert!(unrepeatable.flat_map(Job::live_attempts).all(|(_, task)| !task.is_assigned()));
        self.relink();
    }

    fn relink(&mut self) {
        let worker = &mut self.worker;
        self.greeted = false;
        worker.followers.clear();
        worker.inbox.clear();
        worker.outbox = VecDeque::from([FromWorker::Hello(Hello {
            worker: worker.generation.to_string(),
            running: worker
                .running
                .keys()
                .map(|&attempt| Begun { attempt, started: self.now })
                .collect(),
            results: worker.results.values().cloned().collect(),
            keeps_starts: true,
            ..Hello::default()
        })]);
    }

    fn manager_turn(&mut self, crash_before_commit: bool) {
        let jobs = &self.jobs;
        let archive = &mut |number| Ok(jobs.get(&number).cloned());
        for (seq, change) in (1..).zip(&self.journal).skip(self.seen) {
            self.engine.observe(seq, change, archive).unwrap();
        }
        for message in self.worker.outbox.drain(..) {
            self.greeted = true;
            self.engine.hear(0, message, self.now);
        }
        self.engine.scheduler.set_open(0, self.greeted);
        self.pool
            .updates
            .drain(..)
            .for_each(|update| self.engine.hear_pool(update, self.now, true));
        self.engine.decide(self.now, true, archive).unwrap();
        if crash_before_commit {
            return self.restart_manager();
        }
        std::mem::take(&mut self.engine.changes).into_iter().for_each(|change| self.commit(change));
        self.seen = self.journal.len();
        self.worker.inbox.extend(self.engine.orders.drain(..).map(|(_, order)| order));
        self.pool.statements.extend(self.engine.account.outbox.take());
        self.engine.retire();
        let unfinished: BTreeSet<u64> =
            self.jobs.values().filter(|job| !job.has_ended()).map(|job| job.number).collect();
        assert!(self.engine.jobs.keys().eq(&unfinished));
    }

    fn begin(&mut self, attempt: AttemptId) -> Begun {
        assert!(self.ran.insert(attempt, None).is_none(), "{attempt} ran twice");
        assert!(
            self.jobs[&attempt.id.job].task(attempt.id.task).unwrap().live,
            "{attempt} was not durable"
        );
        let worker = &mut self.worker;
        assert!(worker.running.keys().all(|other| other.id != attempt.id), "{attempt} overlaps");
        worker.running.insert(attempt, None);
        Begun { attempt, started: self.now }
    }

    fn worker_obeys(&mut self) {
        let worker = &mut self.worker;
        match worker.inbox.pop_front() {
            Some(Order::Start { attempt, follows: false, .. }) => drop(self.begin(attempt)),
            Some(Order::Start { attempt, .. }) => worker.followers.push(attempt),
            Some(Order::Control(attempt, _)) if worker.followers.contains(&attempt) => {
                worker.followers.retain(|follower| *follower != attempt);
                worker.outbox.push_back(FromWorker::Returned(attempt));
            }
            Some(Order::Control(_, Control::Recall) | Order::Hand { .. }) | None => {}
            Some(Order::Control(attempt, control)) => {
                worker.running.entry(attempt).and_modify(|told| *told = Some(control));
                if control == Control::Suspend && worker.running.contains_key(&attempt) {
                    worker.outbox.push_back(FromWorker::Suspended(attempt));
                }
            }
            Some(Order::Acknowledge(attempts)) => {
                worker.results.retain(|attempt, _| !attempts.contains(attempt))
            }
            Some(Order::Sweep(lost)) => lost
                .iter()
                .for_each(|begun| self.report(begun.attempt, Some(Cause::NodeLost), None)),
        }
    }

    fn report(&mut self, attempt: AttemptId, cause: Option<Cause>, successor: Option<Begun>) {
        let worker = &mut self.worker;
        let report = Report {
            attempt,
            started: self.now,
            ended: self.now,
            outcome: Outcome { cause, ..Outcome::default() },
        };
        worker.results.insert(attempt, report.clone());
        worker.outbox.push_back(FromWorker::Ended { report, successor });
    }

    fn a_job_ends(&mut self, random: &mut Rng) {
        let worker = &mut self.worker;
        let moving = Vec::from_iter(
            worker.running.iter().filter(|(_, told)| **told != Some(Control::Suspend)),
        );
        let Some((&attempt, &told)) = random.choice(moving) else {
            return worker.outbox.extend(worker.followers.drain(..).map(FromWorker::Returned));
        };
        let cause = if told == Some(Control::Cancel) {
            Some(Cause::Cancelled)
        } else {
            (random.u8(..5) == 0).then_some(Cause::Exit)
        };
        worker.running.remove(&attempt);
        self.ran.insert(attempt, Some(cause));
        let next = worker.followers.iter().position(|follower| follower.id.job == attempt.id.job);
        let next = next.map(|place| worker.followers.remove(place));
        let successor = next.map(|follower| self.begin(follower));
        self.report(attempt, cause, successor);
        if successor.is_some() && self.jobs[&attempt.id.job].class.requeue != Some(true) {
            self.worker.spool.results.push(self.worker.results[&attempt].clone());
            self.worker.spool.successors.extend(successor);
        }
    }

    fn seats_in_use(&self) -> u32 {
        // One that is cancelled while suspended gets its grace without booking again.
        let is_moving = |told: &Option<Control>| matches!(told, None | Some(Control::Resume));
        let moving = self.worker.running.iter().filter(|(_, told)| is_moving(told));
        let granted = moving.filter_map(|(attempt, _)| {
            let job = &self.jobs[&attempt.id.job];
            let choice = job.task(attempt.id.task)?.placement()?.choice;
            job.class.terms.as_ref()?.needs.amounts(choice).remove("seat")
        });
        granted.map(|amount| amount.units() as u32).sum::<u32>() + self.pool.rival.len() as u32
    }

    fn cores_in_use(&self) -> u32 {
        let moving =
            self.worker.running.iter().filter(|(_, told)| **told != Some(Control::Suspend));
        moving.map(|(attempt, _)| self.jobs[&attempt.id.job].class.shape.cores).sum()
    }
}

#[test]
fn no_attempt_runs_twice_no_result_is_invented_and_every_job_ends() {
    let mut followers = 0;
    for seed in 0..90 {
        let (random, world) = (&mut Rng::with_seed(seed), &mut World::default());
        // A job that is suspended as it ends may pass its lent cores on, so only calm runs count cores.
        let with_requests = seed % 2 == 0;
        let limits = "[user.user0]\nmax_running = 1\n[user.user1]\nmax_running_cores = 3";
        world.shared = (seed >= 60).then(|| Config::parse(limits, "").unwrap());
        world.restart_manager();
        for _ in 0..600 {
            world.now = world.now.plus_seconds((random.u8(..8) == 0).into());
            match random.u8(..100) {
                0..4 => world.submit(random),
                4..12 if with_requests => world.request(random),
                12 => world.restart_manager(),
                13 => world.manager_turn(true),
                14 if random.bool() => world.kill_worker(),
                15..40 => world.manager_turn(false),
                40..60 => world.a_job_ends(random),
                60..64 => world.pool.rival_acts(random.usize(..3), random.bool(), world.now),
                64..78 => world.pool.serve(world.now, random.u8(..10) == 0),
                _ => world.worker_obeys(),
            }
            assert!(with_requests || world.cores_in_use() <= CORES, "seed {seed}");
            assert!(world.seats_in_use() <= pool::SEATS, "seed {seed}");
        }
        for _ in 0..2000 {
            world.now = world.now.plus_seconds(1);
            world.pool.rival_acts(2, false, world.now);
            world.pool.serve(world.now, false);
            world.manager_turn(false);
            while !world.worker.inbox.is_empty() {
                world.worker_obeys();
            }
            world.a_job_ends(random);
            let is_kept = |job: &&Job| {
                job.counts(None).of(State::Held) + job.counts(None).of(State::Suspended) > 0
            };
            for job in Vec::from_iter(world.jobs.values().filter(is_kept).map(|job| job.number)) {
                [Event::Release, Event::Continue]
                    .into_iter()
                    .for_each(|event| world.commit(sample::change(job, event)));
            }
            if world.engine.is_idle()
                && world.engine.account.is_settled()
                && world.engine.account.fault.is_none()
            {
                break;
            }
        }
        let stuck = world.jobs.values().find(|job| !job.has_ended());
        assert!(stuck.is_none(), "seed {seed}: {stuck:#?}");
        assert!(!world.pool.ledger.is_engaged("own"), "seed {seed}");
        let load = world.engine.scheduler.situation().nodes.remove(0);
        assert_eq!((load.free.cores, load.jobs.len()), (CORES.into(), 0), "seed {seed}");
        let rows = world.engine.scheduler.shares.iter().flat_map(Shares::rows);
        assert_eq!(
            rows.map(|it| it.running + it.cores + it.waiting).sum::<u64>(),
            0,
            "seed {seed}"
        );
        followers += world
            .journal
            .iter()
            .filter(|change| matches!(change.event, Event::Assigned { .. }))
            .count();
    }
    assert!(followers > 100, "only {followers} followers were tried");
}
