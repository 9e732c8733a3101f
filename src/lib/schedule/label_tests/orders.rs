//! Random orders of submissions, ends, suspensions and restarts.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;

use super::*;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// What was asked of the site when a job came, worked out here from Slurm's rules.
struct Promise {
    user: &'static str,
    kept_label: Option<&'static str>,
    is_alone: bool,
}

struct Rules {
    select: &'static str,
    queue: &'static str,
}

impl Rules {
    fn random(random: &mut Rng) -> Rules {
        let queues = [
            "",
            "",
            "exclusive_user = true",
            "oversubscribe = 'YES:2'",
            "oversubscribe = 'FORCE:3'",
        ];
        let select = pick(random, &["select", "select", "ondemandselect", "noselect"]);
        Rules { select, queue: pick(random, &queues) }
    }

    fn site(&self) -> Site {
        let Rules { select, queue } = self;
        let mcs = format!("[mcs]\nplugin = 'group'\nparameters = '{select}:red|blue'");
        Site::new(&format!("{mcs}\n[queue.local]\n{queue}"), 3).unwrap()
    }

    fn submit(&self, site: &mut Site, random: &mut Rng) -> Promise {
        let jobs =
            [("alice", "red"), ("alice", "blue"), ("bob", "blue"), ("bob", ""), ("carol", "")];
        let (user, label) = jobs[random.usize(..jobs.len())];
        let label = Some(label).filter(|it| !it.is_empty());
        let kinds =
            ["", "", "--oversubscribe", "--exclusive=user", "--exclusive", "--exclusive=mcs"];
        let kind = pick(random, &kinds[..kinds.len() - usize::from(label.is_none())]);
        let named = label.map(|it| format!("--mcs-label={it}")).unwrap_or_default();
        let size = pick(random, &["", "", "-t=5", "-t=50", "-c=2", "-c=3 -t=9"]);
        site.submit(user, &format!("{named} {kind} {size}")).unwrap();
        let filters =
            self.select == "select" || self.select == "ondemandselect" && kind.ends_with("mcs");
        let is_alone = kind.ends_with("user") || self.queue.starts_with("exclusive_user");
        Promise { user, kept_label: label.filter(|_| filters), is_alone }
    }
}

/// Only the stored jobs are carried over, and they come back in any order.
fn restart(old: Site, rules: &Rules, suspended: &BTreeSet<u64>, random: &mut Rng) -> Site {
    let mut site = Site { jobs: old.jobs, waiting: old.waiting, now: old.now, ..rules.site() };
    let mut placed = Vec::from_iter(old.placed);
    random.shuffle(&mut placed);
    for (job, node) in placed {
        site.book(job, node);
        if suspended.contains(&job) {
            site.scheduler.suspend(attempt(job), node, random.bool(), None);
        }
    }
    for job in site.waiting.clone() {
        site.scheduler.enqueue(job, 0, &site.job(job).class, None);
    }
    site
}

#[test]
fn no_order_of_starts_ends_and_restarts_mixes_what_must_be_apart() {
    let mut shared_under_a_label = 0;
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let mut rules = Rules::random(random);
        let (mut site, mut promises, mut suspended) = (rules.site(), Vec::new(), BTreeSet::new());
        for second in 0..120 {
            site.now = Time::ZERO.plus_seconds(second);
            match (random.u8(..12), random.choice(site.placed.clone())) {
                (0, _) => {
                    rules = if random.bool() { Rules::random(random) } else { rules };
                    site = restart(site, &rules, &suspended, random);
                }
                (1, Some((job, node))) => {
                    site.scheduler.suspend(attempt(job), node, random.bool(), None);
                    suspended.insert(job);
                }
                (2..7, Some((job, _))) => site.end(job),
                _ => promises.push(rules.submit(&mut site, random)),
            }
            site.pass().iter().for_each(|job| _ = suspended.remove(job));
            for node in 0..3 {
                let here = site.placed.iter().filter(|it| *it.1 == node);
                let here = here.map(|(job, _)| &promises[*job as usize - 1]).collect_vec();
                let (load, at) = (site.load(node), format!("seed {seed}, second {second}"));
                assert!(here.iter().all(|it| it.kept_label == load.label.as_deref()), "{at}");
                assert!(!here.is_empty() || load.label.is_none(), "{at}");
                let owner = here.iter().find(|it| it.is_alone).map(|it| it.user);
                assert_eq!(load.owner.as_deref(), owner, "{at}");
                assert!(here.iter().all(|it| owner.is_none_or(|owner| it.user == owner)), "{at}");
                assert!(load.free.slices >= 0 && load.free.sharable >= 0, "{at}");
                shared_under_a_label += usize::from(here.len() > 1 && load.label.is_some());
            }
        }
    }
    assert!(shared_under_a_label > 500, "{shared_under_a_label}");
}

#[test]
fn no_stream_of_jobs_starves_one_that_needs_their_node_cleared() {
    let config = format!("{GROUPS}[queue.local]\noversubscribe = 'YES:2'");
    let cases = [
        ("--mcs-label=red", "--mcs-label=blue"),
        ("--mcs-label=red", ""),
        ("", "--mcs-label=blue"),
        ("", "--exclusive=user"),
        ("--exclusive=user", ""),
        ("--oversubscribe", "-c4"),
    ];
    for (seed, (stream, late)) in (0..).zip(cases.into_iter().cycle().take(60)) {
        let random = &mut Rng::with_seed(seed);
        let mut site = Site::new(&config, random.usize(1..=2)).unwrap();
        let (mut ends, mut awaited) = (BTreeSet::new(), None);
        let has_started = (0..70).any(|second| {
            site.now = Time::ZERO.plus_seconds(second);
            while let Some(&(_, job)) = ends.first().filter(|(end, _)| *end <= second) {
                ends.pop_first();
                site.end(job);
            }
            if second == 20 {
                awaited = site.submit("bob", late).ok();
            }
            // There is always one more to take the room that comes free.
            while site.waiting.len() < 4 {
                site.submit("alice", &format!("{stream} {}", pick(random, &["", "-t=9"]))).unwrap();
            }
            let started = site.pass();
            ends.extend(started.iter().map(|job| (second + random.u64(4..=9), *job)));
            awaited.is_some_and(|job| started.contains(&job))
        });
        assert!(has_started, "seed {seed}: {late:?} behind {stream:?}");
    }
}
