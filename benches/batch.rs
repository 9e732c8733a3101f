//! Jobs on a real Slurm, through gridmill and with `sbatch` itself. Needs root, Slurm and munge.
//!
//! `cargo bench --bench batch [ROUNDS]`

#[allow(dead_code, reason = "each benchmark uses its own part")]
mod common;
#[path = "../tests/support/slurm.rs"]
mod slurm;

use std::fs;
use std::time::{Duration, Instant};

use common::{Site, median};
use slurm::SlurmCluster;

const JOBS: usize = 300;
const TARGET: f64 = 1.15;
const JOB: &str = "#!/bin/sh\necho >>ran\n";
/// How long the scans of a full queue are counted.
const WATCHED: Duration = Duration::from_secs(10);

fn start(slurm: &SlurmCluster, scratch: &std::path::Path, more: &str) -> Site {
    let mut site = Site::start(scratch, &format!("default_queue = \"q\"\n[queue.q]\n{more}"));
    site.variables.push(("SLURM_CONF", slurm.config()));
    fs::write(site.directory.join("job.sh"), JOB).unwrap();
    site
}

fn await_lines(site: &Site, name: &str, count: usize) {
    let (path, began) = (site.directory.join(name), Instant::now());
    while fs::read_to_string(&path).unwrap_or_default().lines().count() < count {
        assert!(began.elapsed() < Duration::from_secs(600), "{name} stays short");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// From the first submission until the last job has run and, with `wait`, is known to have ended.
fn time(submit: &str, calls: usize, wait: Option<&str>) -> f64 {
    let (slurm, scratch) = (SlurmCluster::start("bench", 2), common::scratch());
    let site = start(&slurm, scratch.path(), &slurm.stanza());
    let began = Instant::now();
    (0..calls).for_each(|_| _ = site.time(submit));
    wait.map(|line| site.time(line));
    await_lines(&site, "ran", JOBS);
    let took = began.elapsed().as_secs_f64();
    assert_eq!(fs::read(site.directory.join("ran")).unwrap().len(), JOBS);
    took
}

/// The batch commands that are run in a while, with that many jobs waiting in Slurm.
fn commands_while_waiting(jobs: usize) -> Vec<String> {
    let (slurm, scratch) = (SlurmCluster::start("scans", 2), common::scratch());
    slurm.ok("scontrol update partitionname=main state=down");
    let log = scratch.path().join("commands");
    let noted = ["sbatch", "squeue", "scancel", "sacct", "sinfo", "scontrol"]
        .map(|it| format!("{it}() {{ echo {it} >>{}; command {it} \"$@\"; }}", log.display()));
    let setup = format!("{}\n{}", slurm.setup(), noted.join("\n"));
    let stanza = format!("backend = \"slurm\"\nscan_interval = \"2s\"\nsetup = {setup:?}");
    let site = start(&slurm, scratch.path(), &stanza);
    site.time(&format!("submit -a 1-{jobs} job.sh"));
    while slurm.ok("squeue -h").lines().count() < jobs {
        std::thread::sleep(Duration::from_millis(100));
    }
    fs::write(&log, "").unwrap();
    std::thread::sleep(WATCHED);
    fs::read_to_string(log).unwrap().lines().map(str::to_owned).collect()
}

fn main() {
    let rounds =
        common::words().first().map_or(5, |word| word.parse().expect("a number of rounds"));
    let (all, array) = (format!("gm-wait 1-{JOBS}"), format!("submit -a 1-{JOBS} job.sh"));
    let ways = [
        ("sbatch, one call each", "sbatch job.sh", JOBS, None),
        ("submit, one call each", "submit job.sh", JOBS, Some(&*all)),
        ("submit, as an array", &*array, 1, Some("gm-wait 1")),
    ];
    let mut samples = ways.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((_, submit, calls, wait), samples) in ways.iter().zip(&mut samples) {
            samples.push(time(submit, *calls, *wait));
        }
    }
    let mut is_met = true;
    let direct = median(samples[0].clone());
    for ((name, ..), samples) in ways.iter().zip(samples) {
        let took = median(samples.clone());
        is_met &= took <= direct * TARGET;
        println!(
            "{JOBS} jobs, {name}: {took:.2} s, {:.2} x sbatch (rounds: {samples:.2?})",
            took / direct
        );
    }
    for jobs in [1, 1000] {
        let commands = commands_while_waiting(jobs);
        is_met &= commands.len() as u64 <= WATCHED.as_secs() / 2 + 1;
        println!(
            "batch commands in {WATCHED:?} with {jobs} waiting, scanning every 2s: {commands:?}"
        );
    }
    assert!(is_met, "a target is missed");
}
