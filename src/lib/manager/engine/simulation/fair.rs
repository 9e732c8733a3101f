//! Fair share and the limits on each user, in an engine whose worker and pool answer at once.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::pool::Pool;
use super::{Engine, Order};
use crate::config::Config;
use crate::job::{AttemptId, Change, Event, JobId, Outcome, Time, sample};
use crate::ledger;
use crate::schedule::{History, NodeSpec, Scheduler, Shares};
use crate::wire::courier::{News, Window};
use crate::wire::worker::{Begun, Control, FromWorker, Hello, Report};

const MANY: &str = r#""array":"1-50000""#;
const HOUR: u64 = 3600;

struct Lab {
    engine: Engine,
    pool: Pool,
    now: Time,
    seq: u64,
    /// The owner of each job, and how long its tasks take.
    jobs: Vec<(String, Duration)>,
    /// By when they end, with when they began.
    running: BTreeMap<(Time, AttemptId), Time>,
    followers: Vec<AttemptId>,
    /// Also those handed to a batch system.
    started: Vec<u64>,
}

impl Lab {
    fn new(cores: u32, config: &str) -> Lab {
        Lab::with(cores, config, true)
    }

    fn with(cores: u32, config: &str, keeps_shares: bool) -> Lab {
        let (config, now) = (Config::parse(config, "").unwrap(), Time::ZERO.plus_seconds(HOUR));
        let mut scheduler = Scheduler::new(&config);
        scheduler.shares = keeps_shares.then(|| Shares::new(&config, now));
        let gpus = vec!["0".into()];
        scheduler.add_node(NodeSpec { name: "n".into(), cores, memory_mb: 1000, gpus });
        scheduler.set_open(0, true);
        let mut engine = Engine::new(scheduler);
        engine.hear(0, FromWorker::Hello(Hello { keeps_starts: true, ..Hello::default() }), now);
        engine.account.who = Some(ledger::sample::manager("own"));
        let (mut pool, jobs, running, followers, started): (Pool, _, _, _, _) = Default::default();
        pool.reconnect(now);
        let mut lab = Lab { engine, pool, now, seq: 0, jobs, running, followers, started };
        lab.settle();
        lab
    }

    fn observe(&mut self, job: u64, event: Event) {
        self.seq += 1;
        let change = Change::new(JobId::whole(job), self.now, event);
        self.engine.observe(self.seq, &change, &mut |_| Ok(None)).unwrap();
    }

    /// The engine decides nothing until it is settled.
    fn add(&mut self, owner: &str, seconds: f64, fields: &str) -> u64 {
        let mut accepted = sample::accepted(fields);
        accepted.owner = owner.into();
        self.jobs.push((owner.into(), Duration::from_secs_f64(seconds)));
        self.observe(self.jobs.len() as u64, Event::Submitted(accepted.into()));
        self.jobs.len() as u64
    }

    fn submit(&mut self, owner: &str, seconds: f64, fields: &str) -> u64 {
        let job = self.add(owner, seconds, fields);
        self.settle();
        job
    }

    fn has_used(&mut self, owner: &str, cores: f64) {
        let history = History { at: self.now, usage: vec![(owner.into(), None, cores)] };
        self.engine.scheduler.shares.as_mut().unwrap().recall(history);
    }

    fn begin(&mut self, attempt: AttemptId) {
        let length = self.jobs[attempt.id.job as usize - 1].1;
        self.running.insert((self.now.plus(length), attempt), self.now);
        self.started.push(attempt.id.job);
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            self.pool.updates.drain(..).for_each(|it| self.engine.hear_pool(it, self.now, true));
            self.engine.decide(self.now, true, &mut |_| Ok(None)).unwrap();
            self.pool.statements.extend(self.engine.account.outbox.take());
            self.pool.serve(self.now, false);
            let mut is_settled = self.pool.updates.is_empty();
            for (_, order) in std::mem::take(&mut self.engine.orders) {
                match order {
                    Order::Start { attempt, follows: false } => self.begin(attempt),
                    Order::Start { attempt, .. } => self.followers.push(attempt),
                    Order::Hand { attempt, .. } => self.started.push(attempt.id.job),
                    Order::Control(attempt, Control::Recall) => {
                        self.followers.retain(|it| *it != attempt);
                        self.engine.hear(0, FromWorker::Returned(attempt), self.now);
                        is_settled = false;
                    }
                    _ => {}
                }
            }
            if is_settled {
                self.engine.retire();
                return;
            }
        }
        panic!("the engine does not come to rest");
    }

    /// Ends the next attempt, and gives the jobs that start for it.
    fn step(&mut self) -> Vec<u64> {
        let (before, ((ended, attempt), started)) =
            (self.started.len(), self.running.pop_first().unwrap());
        self.now = ended;
        let next = self.followers.iter().position(|it| it.id.job == attempt.id.job);
        let next = next.map(|place| self.followers.remove(place));
        next.into_iter().for_each(|it| self.begin(it));
        let successor = next.map(|attempt| Begun { attempt, started: ended });
        let report = Report { attempt, started, ended, outcome: Outcome::default() };
        self.engine.hear(0, FromWorker::Ended { report, successor }, ended);
        self.settle();
        self.started[before..].to_vec()
    }

    fn steps(&mut self, count: usize) -> Vec<u64> {
        (0..count).flat_map(|_| self.step()).collect()
    }

    fn running(&self, owner: &str) -> usize {
        self.running.keys().filter(|it| self.jobs[it.1.id.job as usize - 1].0 == owner).count()
    }

    fn reason(&self, job: u64) -> String {
        let class = &self.engine.job(job).unwrap().class;
        self.engine.scheduler.situation().user_wait(class).unwrap_or_default()
    }

    fn core_hours(&self, owner: &str) -> f64 {
        let rows = self.engine.scheduler.shares.as_ref().unwrap().rows();
        rows.iter().find(|it| it.user.as_deref() == Some(owner)).unwrap().core_seconds / 3600.0
    }
}

#[test]
fn the_next_free_slot_goes_to_another_user_whatever_the_first_has_waiting() {
    let mut lab = Lab::new(2, "");
    (0..2000).for_each(|_| _ = lab.add("user1", 60.0, ""));
    lab.settle();
    let job = lab.submit("user2", 60.0, r#""priority":-5"#);
    assert_eq!(lab.step(), [job]);

    // With a core to spare, for which the first user's next job is always too large.
    let mut lab = Lab::new(3, "");
    lab.submit("user1", 60.0, &format!(r#"{MANY},"cores":2"#));
    lab.steps(3);
    let job = lab.submit("user2", 60.0, r#""cores":2"#);
    assert_eq!(lab.step(), [job]);
}

#[test]
fn followers_are_recalled_for_another_user_and_not_for_one_at_their_limit() {
    let mut lab = Lab::new(2, "[user.user3]\nmax_running = 0");
    lab.submit("user1", 0.01, MANY);
    lab.submit("user3", 0.01, "");
    lab.steps(20);
    assert!(!lab.followers.is_empty());
    let job = lab.submit("user2", 0.01, "");
    assert_eq!(lab.step(), [job]);
    lab.steps(5);
    assert!(!lab.followers.is_empty());
}

#[test]
fn a_burst_of_free_slots_is_divided_by_account_and_then_by_user() {
    let mut lab = Lab::new(24, "[account.a]\nshares = 2\n[account.b]\n[user.user2]\nshares = 3");
    for (owner, account) in [("user1", "a"), ("user2", "a"), ("user3", "b"), ("user4", "b")] {
        lab.add(owner, 60.0, &format!(r#"{MANY},"account":"{account}""#));
    }
    lab.settle();
    assert_eq!(["user1", "user2", "user3", "user4"].map(|it| lab.running(it)), [4, 12, 4, 4]);
}

#[test]
fn an_account_that_is_not_configured_brings_no_share() {
    let mut lab = Lab::new(8, "");
    for account in ["a", "b", "c"] {
        lab.add("user1", 60.0, &format!(r#"{MANY},"account":"{account}""#));
    }
    lab.submit("user2", 60.0, MANY);
    assert_eq!(lab.running("user2"), 4);
}

#[test]
fn a_queue_or_a_raised_priority_goes_before_fair_share() {
    let mut lab = Lab::new(1, "[queue.urgent]\npriority = 5");
    lab.has_used("user1", 1.0);
    lab.add("user2", 1.0, "");
    for fields in ["", r#""priority":1"#, r#""queue":"urgent","priority":-2"#] {
        lab.add("user1", 1.0, fields);
    }
    lab.settle();
    lab.steps(3);
    assert_eq!(lab.started, [4, 3, 1, 2]);
}

#[test]
fn core_time_converges_on_the_shares() {
    for seed in 0..8 {
        let random = &mut Rng::with_seed(seed);
        let shares = [(); 3].map(|()| random.u32(1..=6));
        let tables =
            shares.iter().enumerate().map(|(n, it)| format!("[user.u{n}]\nshares = {it}\n"));
        let config = format!("[fair_share]\nhalf_life = \"2h\"\n{}", String::from_iter(tables));
        let mut lab = Lab::new(8, &config);
        let sizes = [0, 1, 2].map(|n| {
            let (cores, seconds) = (random.u32(1..=3), 30.0 + random.f64() * 200.0);
            lab.add(&format!("u{n}"), seconds, &format!(r#"{MANY},"cores":{cores}"#));
            f64::from(cores) * seconds
        });
        lab.settle();
        let mut used = [0.0; 3];
        lab.steps(1200).iter().for_each(|job| used[*job as usize - 1] += sizes[*job as usize - 1]);
        for (own, shares_of_one) in used.iter().zip(shares) {
            let due = f64::from(shares_of_one) / f64::from(shares.iter().sum::<u32>());
            let got = own / used.iter().sum::<f64>();
            assert!((got - due).abs() < 0.04, "seed {seed}: {got} for {due}");
        }
    }
}

#[test]
fn usage_counts_while_a_job_runs_and_halves_in_each_half_life() {
    let mut lab = Lab::new(2, "[fair_share]\nhalf_life = \"1h\"");
    lab.submit("user1", HOUR as f64, r#""cores":2"#);
    lab.now = lab.now.plus_seconds(HOUR);
    lab.settle();
    // Two cores for one half-life leave half of what they would come to in the end.
    let mut expected = 1.0 / std::f64::consts::LN_2;
    assert!((lab.core_hours("user1") - expected).abs() < 1e-6);
    lab.step();
    for _ in 0..25 {
        assert!((lab.core_hours("user1") / expected - 1.0).abs() < 1e-6);
        (lab.now, expected) = (lab.now.plus_seconds(HOUR), expected / 2.0);
        lab.settle();
    }
    lab.submit("user2", 60.0, r#""cores":2"#);
    let [_, forgiven] = ["user2", "user1"].map(|it| lab.submit(it, 60.0, r#""cores":2"#));
    assert_eq!(lab.step(), [forgiven]);
}

#[test]
fn a_large_job_that_has_had_the_turn_keeps_it_as_usage_moves() {
    for seed in 0..30 {
        let random = &mut Rng::with_seed(seed);
        let mut lab = Lab::new(8, "");
        for _ in 0..400 {
            lab.add("user1", 30.0 + random.f64() * 30.0, "");
        }
        lab.settle();
        // Less than the other is charged for seven running jobs, and more than for two.
        lab.has_used("user2", 0.2 + random.f64() * 0.2);
        let large = lab.submit("user2", 60.0, r#""cores":8"#);
        assert_eq!(lab.steps(8), [large], "seed {seed}");
    }
}

#[test]
fn a_promise_lets_only_one_job_go_first() {
    let mut lab = Lab::new(2, "");
    lab.submit("user1", 60.0, MANY);
    lab.submit("user2", 60.0, r#""cores":2,"priority":-1"#);
    assert!(lab.step().is_empty());
    lab.has_used("user2", 5.0);
    let small = lab.submit("user2", 60.0, MANY);
    assert_eq!(lab.steps(10).iter().filter(|it| **it == small).count(), 0);
    assert_eq!(lab.started.iter().filter(|it| **it == small).count(), 1);
}

#[test]
fn one_users_many_blocked_jobs_hide_nobody_elses() {
    let mut lab = Lab::new(16, "");
    lab.has_used("user2", 5.0);
    for limit in 1..1200 {
        lab.add("user1", 60.0, &format!(r#""gpus":1,"wall_time_s":{}"#, 100 + limit));
    }
    lab.submit("user2", 60.0, "");
    assert_eq!(lab.running("user2"), 1);
}

#[test]
fn a_thousand_users_take_turns() {
    let mut lab = Lab::new(4, "");
    (0..1000).for_each(|n| _ = lab.add(&format!("u{n}"), 60.0, MANY));
    lab.settle();
    lab.steps(100);
    assert!(lab.started.iter().copied().eq(1..=104));
}

#[test]
fn one_owner_is_served_in_the_same_order_with_shares_as_without() {
    for seed in 0..30 {
        let [with, without] = [true, false].map(|keeps_shares| {
            let random = &mut Rng::with_seed(seed);
            let config = "[queue.q]\npriority = 2\nmax_running = 2";
            let mut lab = Lab::with(4, config, keeps_shares);
            for _ in 0..60 {
                let (cores, priority) = (random.u32(1..=4), random.i32(-3..3));
                let more = ["", r#","queue":"q""#, r#","wall_time_s":90"#, r#","array":"1-4""#];
                let more = more[random.usize(..4)];
                let fields = format!(r#""cores":{cores},"priority":{priority}{more}"#);
                lab.submit("user1", 1.0 + random.f64() * 60.0, &fields);
                lab.steps(random.usize(..2));
            }
            while !lab.running.is_empty() {
                lab.step();
            }
            lab.started
        });
        assert_eq!(with, without, "seed {seed}");
    }
}

#[test]
fn a_batch_queue_is_handed_each_users_jobs_in_turn() {
    let mut lab = Lab::new(1, "[queue.q]\nbackend = \"slurm\"\nmax_handed = 4");
    let outlet = lab.engine.open_outlet("q", "t".into(), String::new());
    let window = Window { size: 10, is_held_back: false };
    lab.engine.hear_courier(outlet, News::Window(window), lab.now);
    for owner in ["user1", "user2"] {
        lab.add(owner, 60.0, &format!(r#"{MANY},"queue":"q""#));
    }
    lab.settle();
    assert_eq!(lab.started, [1, 2, 1, 2]);
}

#[test]
fn the_next_free_seat_goes_to_the_user_who_has_used_less() {
    let mut lab = Lab::new(8, "");
    lab.submit("user1", 60.0, &format!(r#"{MANY},"resources":"seat=1""#));
    let job = lab.submit("user2", 60.0, r#""resources":"seat=1""#);
    assert_eq!(lab.step(), [job]);
}

#[test]
fn the_user_who_has_used_less_fetches_first() {
    let mut lab = Lab::new(1, "");
    lab.has_used("user1", 1.0);
    ["user1", "user1", "user2"].iter().for_each(|it| _ = lab.add(it, 1.0, r#""scratch":true"#));
    lab.settle();
    let fetches = lab.engine.changes.iter().filter(|it| it.event == Event::Preparing);
    assert_eq!(Vec::from_iter(fetches.map(|it| it.job)), [3, 1, 2]);
}

#[test]
fn a_user_runs_no_more_than_their_limit_and_is_told_so() {
    let mut lab = Lab::new(8, "[per_user]\nmax_running = 2\n[user.user2]\nmax_running = 3");
    let job = lab.submit("user1", 0.01, MANY);
    lab.submit("user2", 0.01, MANY);
    for _ in 0..50 {
        assert_eq!([lab.running("user1"), lab.running("user2")], [2, 3]);
        lab.step();
    }
    assert!(lab.reason(job).contains("user1 is at the limit of 2 running jobs"));
}

#[test]
fn under_a_limit_on_cores_small_jobs_do_not_starve_their_owners_large_one() {
    let mut lab = Lab::new(8, "[per_user]\nmax_running_cores = 4");
    let whole = lab.submit("user1", 60.0, r#""exclusive":true"#);
    let [first, large, small] =
        [r#""cores":2"#, r#""cores":3"#, MANY].map(|fields| lab.submit("user1", 60.0, fields));
    assert_eq!(lab.started, [first]);
    assert!(lab.reason(whole).starts_with("needs 8 cores, but"));
    assert!(lab.reason(large).starts_with("needs 3 cores, and user1 uses 2 of at most 4"));
    assert!(lab.reason(small).ends_with(&format!("kept for job {large}")), "{}", lab.reason(small));
    assert_eq!(lab.step(), [large, small]);
}

#[test]
fn waiting_tasks_are_counted_until_they_start_or_are_cancelled() {
    let mut lab = Lab::new(2, "");
    let array = lab.submit("user1", 60.0, r#""array":"1-10""#);
    lab.submit("user1", 60.0, r#""hold":true"#);
    assert_eq!(["user1", "user2"].map(|it| lab.engine.waiting(it, lab.now)), [Some(9), Some(0)]);
    lab.observe(array, Event::Cancel { by: "user1".into() });
    assert_eq!(lab.engine.waiting("user1", lab.now), Some(1));
}
