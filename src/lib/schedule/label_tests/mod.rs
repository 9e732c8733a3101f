//! Labels and exclusivity, from the decision at submission to the node.

mod orders;
mod slurm;

use anyhow::Result;

use super::*;
use crate::access::{Person, labels};
use crate::job::{Accepted, Job, JobId, sample};

const GROUPS: &str = "[mcs]\nplugin = 'group'\nparameters = 'ondemand,select:red|blue'\n";

/// Nodes n1, n2 and so on, of four cores each.
struct Site {
    config: Config,
    scheduler: Scheduler,
    /// As they are stored.
    jobs: Vec<Accepted>,
    placed: BTreeMap<u64, NodeIndex>,
    waiting: Vec<u64>,
    now: Time,
}

fn attempt(job: u64) -> AttemptId {
    AttemptId { id: JobId::whole(job), attempt: 1 }
}

/// The users with whom Slurm was measured.
fn person(name: &str) -> Person {
    let groups: &[&str] = match name {
        "alice" => &["blue", "red"],
        "bob" => &["blue"],
        "carol" => &["green"],
        _ => &[],
    };
    let groups = groups.iter().map(|it| it.to_string()).collect();
    Person { name: name.into(), groups, is_administrator: name == "root", ..Person::default() }
}

impl Site {
    fn new(config: &str, nodes: usize) -> Result<Site> {
        let config = Config::parse(config, "")?;
        let mut scheduler = Scheduler::new(&config);
        for number in 1..=nodes {
            let name = format!("n{number}");
            let node = scheduler.add_node(NodeSpec { name, cores: 4, memory_mb: 9, gpus: vec![] });
            scheduler.set_open(node, true);
        }
        let (jobs, placed, waiting) = Default::default();
        Ok(Site { config, scheduler, jobs, placed, waiting, now: Time::ZERO })
    }

    fn job(&self, number: u64) -> Job {
        Job::new(number, Time::ZERO, &self.jobs[number as usize - 1])
    }

    fn submit(&mut self, user: &str, options: &str) -> Result<u64> {
        let mut accepted = Accepted { owner: user.into(), ..sample::accepted("") };
        let job = &mut accepted.description;
        for option in options.replace("-A ", "-A=").split_whitespace() {
            match option.split_once('=').unwrap_or((option, "node")) {
                ("-", _) => {}
                ("-c4", _) => job.cores = Some(4),
                ("-c", cores) => job.cores = Some(cores.parse()?),
                ("-t", seconds) => job.wall_time_s = Some(seconds.parse()?),
                ("-A", account) => job.account = Some(account.into()),
                ("--mcs-label", label) => job.mcs_label = Some(label.into()),
                ("--exclusive", kind) => job.exclusive = kind.parse()?,
                ("--oversubscribe", _) => job.oversubscribe = true,
                _ => panic!("unknown option {option}"),
            }
        }
        let queues = [&self.config.queue["local"]];
        accepted.tenancy = labels::decide(job, &person(user), &self.config, &queues)?;
        self.jobs.push(serde_json::from_str(&serde_json::to_string(&accepted)?)?);
        let number = self.jobs.len() as u64;
        self.scheduler.enqueue(number, 0, &self.job(number).class, None);
        self.waiting.push(number);
        Ok(number)
    }

    fn book(&mut self, number: u64, node: NodeIndex) {
        let class = self.job(number).class;
        let ends = class.shape.wall_time_s.map(|limit| self.now.plus_seconds(limit));
        let spot = Spot { node, gpus: Vec::new(), is_ahead: false, queue: class.queue.clone() };
        self.scheduler.book(attempt(number), &class, &spot, ends);
        self.placed.insert(number, node);
    }

    /// Gives the jobs that resume or start.
    fn pass(&mut self) -> Vec<u64> {
        let (mut pass, resumed) = self.scheduler.begin(self.now, BTreeMap::new());
        let mut started = Vec::from_iter(resumed.iter().map(|it| it.0.id.job));
        while let Some(Offer { job, spot, .. }) = self.scheduler.next(&mut pass) {
            self.scheduler.dequeue(job, 0, &self.job(job).class, None);
            self.waiting.retain(|it| *it != job);
            self.book(job, spot.node);
            started.push(job);
        }
        started
    }

    fn run(&mut self, user: &str, options: &str) -> Vec<u64> {
        self.submit(user, options).unwrap();
        self.pass()
    }

    fn end(&mut self, job: u64) {
        self.scheduler.release(attempt(job), self.placed.remove(&job).unwrap());
    }

    fn load(&self, node: NodeIndex) -> NodeLoad {
        self.scheduler.nodes[node].load()
    }

    fn reason(&self, job: u64) -> String {
        let mut situation = self.scheduler.situation();
        situation.nodes.iter_mut().for_each(|node| node.worker = Some(1));
        situation.explain(&self.job(job).class)
    }
}

#[test]
fn backfill_takes_only_what_cannot_keep_the_label_on_the_node() {
    let mut site = Site::new(GROUPS, 1).unwrap();
    assert_eq!(site.run("alice", "--mcs-label=red -t=100"), [1]);
    assert!(site.run("bob", "--mcs-label=blue").is_empty());
    assert!(site.run("alice", "--mcs-label=red -t=101").is_empty());
    assert_eq!(site.run("alice", "--mcs-label=red -t=100"), [4]);
    assert_eq!(site.reason(2), "waits for a node that is idle or has its label");
    assert_eq!(site.reason(3), "the free room is kept for a job that is ahead in line");
    [1, 4].into_iter().for_each(|job| site.end(job));
    assert_eq!(site.pass(), [2]);
}

#[test]
fn a_suspended_job_lends_its_cores_only_to_its_own_kind() {
    for (options, reason) in
        [("--mcs-label=red", "not kept for a label"), ("--exclusive=user", "kept for another user")]
    {
        let mut site = Site::new(GROUPS, 1).unwrap();
        assert_eq!(site.run("alice", &format!("-c4 {options}")), [1]);
        site.scheduler.suspend(attempt(1), 0, false, None);
        assert!(site.run("bob", "").is_empty());
        assert!(site.reason(2).contains(reason));
        assert_eq!(site.run("alice", options), [3]);
        site.scheduler.suspend(attempt(1), 0, true, None);
        assert!(site.run("alice", options).is_empty());
        site.end(3);
        assert_eq!(site.pass(), [1]);
    }
}

#[test]
fn cores_are_shared_up_to_the_count_and_only_when_none_is_idle() {
    let mut site = Site::new("[queue.local]\noversubscribe = 'FORCE:3'", 2).unwrap();
    (0..7).for_each(|_| _ = site.run("bob", "-c4"));
    assert_eq!(Vec::from_iter(site.placed.values().copied()), [0, 1, 0, 0, 1, 1]);
    assert_eq!(site.reason(7), "waits for 4 cores; 0 of 4 free");

    let mut site = Site::new("[queue.local]\noversubscribe = 'YES:4'", 1).unwrap();
    assert_eq!(site.run("bob", "-c=2"), [1]);
    assert_eq!(site.run("bob", "-c=2 --oversubscribe"), [2]);
    assert_eq!(site.run("bob", "-c=2 --oversubscribe"), [3]);
    assert!(site.run("bob", "-c=3 --oversubscribe").is_empty(), "job 1 shares neither of its two");
}

#[test]
fn the_pool_is_asked_only_for_jobs_that_a_node_would_admit() {
    let mut site = Site::new(GROUPS, 2).unwrap();
    site.run("alice", "--mcs-label=red");
    let (job, lot) = (site.submit("bob", "--mcs-label=blue").unwrap(), Lot::nth(0));
    let class = site.job(job).class;
    site.scheduler.dequeue(job, 0, &class, None);
    site.scheduler.enqueue(job, 0, &class, Some(lot));
    let (mut pass, _) = site.scheduler.begin(site.now, BTreeMap::new());
    assert!(site.scheduler.next(&mut pass).is_none());
    assert_eq!(site.scheduler.room_for(&pass, lot), 4);
    let (mut pass, _) = site.scheduler.begin(site.now, [(lot, Allowance::Offered(1))].into());
    assert_eq!(site.scheduler.next(&mut pass).unwrap().spot.node, 1);
}
