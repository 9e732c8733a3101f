//! A shared pool whose members are killed, stopped or gone, or whose ledger is harmed.

use std::fs;
use std::time::Duration;

use itertools::Itertools;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::clusters::{Pool, section};
use crate::support::diary::Diary;
use crate::support::{Site, is_alive, signal, wait_until};

const NAMES: [&str; 3] = ["north", "south", "east"];
const JOBS_EACH: usize = 100;

/// A killed process shows as a zombie while a thread in a sync still keeps its files and locks.
fn has_no_thread_left(pid: i32) -> bool {
    !is_alive(pid) && fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count) <= 1
}

#[test]
fn three_clusters_never_run_more_than_ten_jobs_while_their_managers_are_killed() {
    let pool = Pool::new();
    pool.host.write_program("pool/gres", "while true; do echo 1 global_res1 10; sleep 1; done\n");
    pool.set_policies(&[
        section(
            "Resource",
            &[
                "RESOURCENAME TYPE INTERVAL INCREASING CONSUMABLE RELEASE DESCRIPTION",
                "global_res1 Numeric 60 N Y Y (shared by all clusters)",
            ],
        ),
        section("ResourceMap", &["RESOURCENAME LOCATION", "global_res1 ([all])"]),
    ]);
    let _server = pool.serve();
    pool.await_resource("global_res1", json!({"total": 10, "available": 10}));

    let (diary, clusters) = (Diary::new(&pool.host), pool.clusters(NAMES, ""));
    let (mut random, mut expected) = (fastrand::Rng::with_seed(0), Vec::new());
    for (site, cluster) in clusters.iter().zip(NAMES) {
        let names = Vec::from_iter((0..JOBS_EACH).map(|number| format!("{cluster}-{number}")));
        let jobs = names.iter().map(|name| {
            let line = diary.job(name, 1, f64::from(random.u32(100..400)) / 1000.0);
            json!({"executable": "sh", "arguments": ["-c", line]})
        });
        site.write("jobs.json", jobs.format("\n").to_string());
        site.ok("submit -R 'rusage[global_res1=1]' -f jobs.json");
        expected.extend(names);
    }

    let mut kills = 0;
    wait_until("every job has started", || {
        let site = &clusters[random.usize(..clusters.len())];
        site.ok("gridmill start");
        let pid = site.manager_pid();
        // Not a wait for anything: it picks the moment.
        std::thread::sleep(Duration::from_micros(random.u64(..200_000)));
        if let Some(pid) = pid {
            signal(pid, Signal::SIGKILL);
            wait_until("it has died", || has_no_thread_left(pid));
            kills += 1;
        }
        // Otherwise it stays away for a while.
        if random.bool() {
            site.ok("gridmill start");
        }
        diary.starts().len() >= expected.len()
    });
    for site in &clusters {
        site.ok("gridmill start && gm-wait --all --quiet");
        let jobs = site.json("queue --all --json");
        assert_eq!(jobs.iter().filter(|job| job["state"] == "finished").count(), JOBS_EACH);
        site.fails("gridmill check", 0, "0 problems");
    }

    assert!(kills >= 10, "only {kills} managers were killed");
    assert_eq!(diary.peak(), 10);
    assert!(diary.starts().iter().sorted().eq(expected.iter().sorted()), "a job ran twice");
    pool.await_resource("global_res1", json!({"reserved": 0, "available": 10, "waiting": 0}));
    assert!(pool.list("--jobs").is_empty());
}

/// A pool of one seat, which the north holds, and for which the south waits.
fn contended() -> (Pool, [Site; 3]) {
    let pool = Pool::of(1);
    let [north, south, east] = pool.clusters(NAMES, "");
    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    south.submit_gated("waiter", "-r seat=1");
    pool.await_waiter("south");
    (pool, [north, south, east])
}

#[test]
fn a_stopped_waiter_does_not_block_the_rest_and_takes_nothing_when_it_wakes() {
    let (pool, [north, south, east]) = contended();
    let manager = south.manager_pid().unwrap();
    signal(manager, Signal::SIGSTOP);
    east.submit_gated("later", "-r seat=1");
    pool.await_waiter("east");
    north.open_gate("holder", 0);
    east.pid_of("later");

    signal(manager, Signal::SIGCONT);
    south.await_reason("1", "held by east");
    assert_eq!(south.read("waiter.pid"), "");
    east.open_gate("later", 0);
    south.pid_of("waiter");
}

#[test]
fn a_killed_waiter_does_not_block_the_rest() {
    let (_pool, [north, south, east]) = contended();
    east.submit_gated("later", "-r seat=1");
    east.await_reason("1", "held by north");
    south.kill_everything();
    north.open_gate("holder", 0);
    east.pid_of("later");
}

#[test]
fn a_cluster_that_is_away_keeps_its_bookings_until_it_returns_and_reconciles() {
    let pool = Pool::of(2);
    let [north, south] = pool.clusters(["north", "south"], "");
    let [ending, _] = ["ending", "lasting"].map(|name| {
        north.submit_gated(name, "-r seat=1");
        north.pid_of(name)
    });
    north.ok("gridmill stop");
    north.open_gate("ending", 0);
    wait_until("it has exited", || !is_alive(ending));
    south.submit_gated("waiter", "-r seat=1");
    south.await_reason("1", "held by north, which does not answer (2: jobs 1, 2)");

    north.ok("gridmill start");
    south.pid_of("waiter");
    let lines = pool.list("--clusters");
    let lines = lines.iter().map(|it| json!([it["cluster"], it["reserved"], it["present"]]));
    assert_eq!(lines.collect_vec(), [json!(["north", 1, true]), json!(["south", 1, true])]);
}

#[test]
fn a_cluster_that_lost_its_jobs_frees_their_bookings_when_it_returns() {
    let (_pool, [north, south, _]) = contended();
    north.kill_everything();
    south.await_reason("1", "north, which does not answer");
    north.ok("gridmill start");
    south.pid_of("waiter");
    assert_eq!(north.await_end("1")["cause"], "node-lost");
}

#[test]
fn release_frees_what_a_vanished_cluster_holds_but_refuses_a_living_one() {
    let (_pool, [north, south, _]) = contended();
    south.fails("gres release north", 1, "answers, so its bookings are in use");
    south.fails("gres release west", 1, "unknown cluster");
    north.kill_everything();
    south.await_reason("1", "north, which does not answer");
    assert_eq!(south.ok("gres release north"), "north: released 1 booking");
    south.pid_of("waiter");
}

#[test]
fn a_job_that_was_released_by_mistake_is_booked_again_when_its_cluster_returns() {
    let (pool, [north, south, _]) = contended();
    north.ok("gridmill stop");
    south.ok("gres release 1@north");
    south.pid_of("waiter");
    north.ok("gridmill start");
    pool.await_resource("seat", json!({"total": 1, "reserved": 2, "available": 0}));
    assert!(is_alive(north.pid_of("holder")));
}

#[test]
fn a_ledger_that_has_vanished_is_not_begun_again() {
    let (pool, [north, south, _]) = contended();
    // As when a mount is missing.
    pool.host.ok("mv pool away && mkdir pool");
    south.await_reason("1", "has vanished");
    south.fails("gres set seat 1", 1, "has vanished");
    south.fails("submit -r seat=1 true", 1, "has vanished");
    south.ok("gridmill stop && gridmill start");
    south.await_reason("1", "has vanished");
    north.open_gate("holder", 0);
    north.await_state("1", "finished");
    assert_eq!(pool.host.ok("ls -A pool") + &south.read("waiter.pid"), "");

    fs::rename(pool.host.path("away"), pool.host.path("pool")).unwrap();
    south.pid_of("waiter");
}

#[test]
fn a_server_with_no_control_directory_does_not_begin_a_vanished_ledger_again() {
    let pool = Pool::new();
    pool.set_policies(&[section("Resource", &["RESOURCENAME TYPE INTERVAL", "seat Numeric 1"])]);
    pool.host.write_program("pool/gres", "while echo 1 seat 1; do sleep 0.1; done\n");
    let _server = pool.serve();
    pool.await_resource("seat", json!({"total": 1}));
    pool.host.ok("mv pool/ledger away");
    let is_begun = || pool.host.path("pool/ledger").exists();
    wait_until("it has noticed", || is_begun() || pool.host.read("serve.log").contains("vanished"));
    assert!(!is_begun(), "a second ledger was begun:\n{}", pool.host.read("serve.log"));
}

#[test]
fn a_booking_in_a_damaged_record_is_not_granted_again() {
    let pool = Pool::of(1);
    let [north, south] = pool.clusters(["north", "south"], "");
    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    // So that the south finds the damage first, when the record before shows a free seat.
    let manager = north.manager_pid().unwrap();
    signal(manager, Signal::SIGSTOP);
    let newest = pool.host.ok("ls pool/ledger/0* | tail -n 1");
    let record = pool.host.read(&newest);
    pool.host.write(&newest, &record[..record.len() / 2]);

    south.submit_gated("waiter", "-r seat=1");
    south.await_reason("1", "the ledger was damaged");
    signal(manager, Signal::SIGCONT);
    south.await_reason("1", "held by north (1: job 1)");
    assert_eq!(south.read("waiter.pid"), "");
    north.open_gate("holder", 0);
    south.pid_of("waiter");
}
