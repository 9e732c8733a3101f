//! The scheduler's rules, one small site at a time.

use std::collections::BTreeSet;

use super::*;
use crate::job::{Job, JobId, sample};

struct Site {
    scheduler: Scheduler,
    jobs: BTreeMap<u64, Job>,
    offers: BTreeMap<u64, Offer>,
    now: Time,
}

fn attempt(job: u64) -> AttemptId {
    AttemptId { id: JobId::whole(job), attempt: 1 }
}

impl Site {
    fn new(config: &str, cores_of_nodes: &[u32]) -> Site {
        let mut scheduler = Scheduler::new(&Config::parse(config, "").unwrap());
        for (index, &cores) in cores_of_nodes.iter().enumerate() {
            let gpus = vec!["a".into(), "b".into()];
            let spec = NodeSpec { name: format!("n{index}"), cores, memory_mb: 1000, gpus };
            let node = scheduler.add_node(spec);
            scheduler.set_open(node, true);
        }
        Site { scheduler, jobs: BTreeMap::new(), offers: BTreeMap::new(), now: Time::ZERO }
    }

    /// Submits jobs, and gives the numbers of those that start as a result.
    fn submit(&mut self, jobs: &[&str]) -> Vec<u64> {
        for fields in jobs {
            let job = sample::job(self.jobs.len() as u64 + 1, fields);
            self.scheduler.enqueue(job.number, job.priority, &job.class, None);
            self.jobs.insert(job.number, job);
        }
        let (mut pass, resumed) = self.scheduler.begin(self.now, BTreeMap::new());
        let mut started: Vec<u64> = resumed.iter().map(|(attempt, ..)| attempt.id.job).collect();
        while let Some(offer) = self.scheduler.next(&mut pass) {
            let job = &self.jobs[&offer.job];
            let ends = job.class.shape.wall_time_s.map(|limit| self.now.plus_seconds(limit));
            self.scheduler.dequeue(job.number, job.priority, &job.class, None);
            self.scheduler.book(attempt(job.number), &job.class, &offer.spot, ends);
            started.push(job.number);
            self.offers.insert(job.number, offer);
        }
        started
    }

    fn end(&mut self, job: u64) -> Vec<u64> {
        self.scheduler.release(attempt(job), self.offers.remove(&job).unwrap().spot.node);
        self.submit(&[])
    }
}

#[test]
fn priority_goes_before_age_and_a_queue_adds_its_own() {
    let mut site = Site::new("[queue.urgent]\npriority = 5", &[1]);
    assert_eq!(site.submit(&["", "", r#""priority":1"#, r#""queue":"urgent""#]), [4]);
    assert_eq!([site.end(4), site.end(3), site.end(1)], [[3], [1], [2]]);
}

#[test]
fn backfill_takes_only_what_cannot_delay_the_blocked_job() {
    let mut site = Site::new("", &[4]);
    assert_eq!(site.submit(&[r#""cores":2,"wall_time_s":100"#, r#""cores":3"#]), [1]);
    assert_eq!(site.submit(&["", ""]), [3], "only the core that job 2 will not need");
    assert_eq!(site.submit(&[r#""wall_time_s":101"#, r#""wall_time_s":100"#]), [6]);
    assert_eq!([site.end(6), site.end(1)], [vec![], vec![2]]);
}

#[test]
fn a_job_that_waits_for_a_gpu_does_not_idle_the_cores() {
    let mut site = Site::new("", &[4]);
    assert_eq!(site.submit(&[r#""gpus":2"#, r#""gpus":1"#, "", "", ""]), [1, 3, 4]);
}

#[test]
fn shares_fill_one_gpu_before_they_touch_the_next() {
    let mut site = Site::new("", &[8]);
    let jobs =
        [r#""gpus":0.5"#, r#""gpus":0.25"#, r#""gpus":1"#, r#""gpus":0.25"#, r#""gpus":0.1"#];
    assert_eq!(site.submit(&jobs), [1, 2, 3, 4]);
    let gpus: Vec<_> = site.offers.values().map(|offer| offer.spot.gpus.concat()).collect();
    assert_eq!(gpus, ["a", "a", "b", "a"]);
}

#[test]
fn a_full_queue_holds_back_only_its_own_jobs() {
    let mut site = Site::new("[queue.one]\nmax_running = 1", &[4]);
    assert_eq!(site.submit(&[r#""queue":"one""#, r#""queue":"one""#, ""]), [1, 3]);
    assert_eq!(site.end(1), [2]);
}

#[test]
fn a_suspended_job_lends_its_cores_and_is_first_to_get_them_back() {
    let mut site = Site::new("", &[2]);
    assert_eq!(site.submit(&[r#""cores":2,"memory_mb":900"#, "", "", ""]), [1]);
    site.scheduler.suspend(attempt(1), 0, false, None);
    assert_eq!(site.submit(&[]), [2, 3]);
    site.scheduler.suspend(attempt(1), 0, true, None);
    assert_eq!([site.end(2), site.end(3), site.end(1)], [vec![], vec![1], vec![4]]);
}

#[test]
fn no_stream_of_small_jobs_starves_a_large_one() {
    let large = [r#""cores":4"#, r#""exclusive":true"#, r#""memory_mb":1000"#, r#""gpus":2"#];
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut site = Site::new("", &[4, 4, 2][..random.usize(1..=3)]);
        let mut ends = BTreeSet::new();
        let mut waited = None;
        for second in 0..150 {
            site.now = Time::ZERO.plus_seconds(second);
            let limit = if random.bool() { r#","wall_time_s":30"# } else { "" };
            let small = format!(r#""memory_mb":100,"gpus":0.25{limit}"#);
            let mut started =
                site.submit(&[if second == 40 { large[seed as usize % 4] } else { &small }]);
            while let Some(&(_, job)) = ends.first().filter(|(end, _)| *end <= second) {
                ends.pop_first();
                started.extend(site.end(job));
            }
            if started.contains(&41) {
                waited = Some(second - 40);
            }
            // Everything that is ahead of the large job has started before it arrives.
            let longest = if site.scheduler.situation().first_in_line.is_some() { 2 } else { 8 };
            ends.extend(started.iter().map(|job| (second + random.u64(1..=longest), *job)));
            for load in site.scheduler.situation().nodes {
                let free = load.free;
                assert!(
                    free.cores >= 0 && free.memory_mb >= 0 && free.gpus.iter().all(|g| *g >= 0)
                );
            }
        }
        assert!(waited.is_some_and(|seconds| seconds <= 40), "seed {seed}: {waited:?}");
    }
}
