//! What administrators and terminals do to a pool's members by accident.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::clusters::{Pool, section};
use crate::support::{gated, parent_of, process_state, signal, wait_until};

#[test]
fn jobs_that_end_while_the_manager_is_stopped_are_freed_by_the_next_command() {
    let pool = Pool::of(3);
    let [north] = pool.clusters(["north"], "");
    for name in ["first", "second"] {
        north.submit_gated(name, "-r seat=1");
        north.pid_of(name);
    }
    north.ok("gridmill stop");
    north.open_gate("first", 0);
    north.await_state("1", "finished");
    assert_eq!(pool.list("")[0]["reserved"], 1);
    north.ok("gridmill stop --kill");
    assert_eq!(pool.list("")[0]["reserved"], 0);
}

#[test]
fn a_copy_of_a_control_directory_does_not_undo_the_bookings_of_the_original() {
    let pool = Pool::of(1);
    let [north] = pool.clusters(["north"], "");
    north.ok("gridmill stop && cp -r control copy && gridmill start && gridmill start --dir copy");
    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    north.ok("submit --dir copy -r seat=1 true");
    north.await_reason("--dir copy 1", "held by north (1: job 1)");
}

#[test]
fn a_mistyped_pool_is_not_begun_and_a_pool_with_bookings_is_not_left() {
    let pool = Pool::new();
    let stanza = "[resource.seat]\ntotal = 1";
    let [north] = pool.clusters(["north"], stanza);
    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    north.configure(&pool.config("north", stanza).replace("/pool", "/poll"));
    north.fails("gridmill reload", 1, "pool cannot change while 1 job is booked");
    north.ok("gridmill stop && gridmill start");
    north.fails("submit -r seat=1 true", 1, "there is no pool at");
    assert!(!pool.host.path("poll").exists());
}

#[test]
fn a_limit_on_all_jobs_holds_through_a_restart_while_the_pool_is_away() {
    let pool = Pool::new();
    pool.set_policies(&[section("Limit", &["USERS = all", "JOBS = 1"])]);
    let [north] = pool.clusters(["north"], "");
    north.submit_gated("holder", "");
    north.pid_of("holder");
    pool.host.ok("mv pool away");
    north.ok("gridmill stop && gridmill start && submit true");
    north.await_reason("2", "has vanished");
}

#[test]
fn an_array_that_partly_runs_says_what_the_rest_waits_for() {
    let pool = Pool::of(1);
    let [north] = pool.clusters(["north"], "");
    north.submit_gated("task", "-r seat=1 -a 1-3");
    north.await_reason(
        "1",
        "the next task waits for 1 seat: 0 of 1 free; held by north (1: job 1.1)",
    );
}

#[test]
fn a_waiting_command_that_is_stopped_takes_nothing_and_one_that_is_interrupted_dies_of_it() {
    let pool = Pool::of(1);
    let [north] = pool.clusters(["north"], "");
    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    let mut run =
        pool.host.spawn(&format!("gres run -q --pool pool -r seat=1 {}", gated("command")));
    pool.await_resource("seat", json!({"waiting": 1}));
    signal(run.pid(), Signal::SIGSTOP);
    pool.await_resource("seat", json!({"waiting": 0}));
    north.open_gate("holder", 0);
    north.ok("submit --wait -r seat=1 true");
    assert_eq!(pool.host.read("command.pid"), "");
    signal(run.pid(), Signal::SIGCONT);
    pool.host.pid_of("command");
    signal(run.pid(), Signal::SIGINT);
    // A shell starts its background jobs with the signal ignored, and then it stays ignored.
    let ignored = pool.host.run("kill -INT $$").get_output().status.success();
    if ignored {
        pool.host.open_gate("command", 0);
    }
    assert_eq!(run.await_exit().signal(), (!ignored).then_some(Signal::SIGINT as i32));
}

#[test]
fn a_command_whose_lease_ran_out_is_stopped_until_it_is_granted_again() {
    let pool = Pool::of(1);
    let [north] = pool.clusters(["north"], "");
    let line = format!("gres run --pool pool --lease 10s -r seat=1 {} 2>said", gated("command"));
    let mut run = pool.host.spawn(&line);
    let command = pool.host.pid_of("command");
    signal(parent_of(command), Signal::SIGSTOP);
    north.submit_gated("next", "-r seat=1");
    north.pid_of("next");
    signal(parent_of(command), Signal::SIGCONT);
    wait_until("it is stopped", || process_state(command) == Some('T'));
    pool.await_resource("seat", json!({"reserved": 1, "waiting": 1}));
    north.open_gate("next", 0);
    pool.host.open_gate("command", 0);
    assert!(run.await_exit().success());
}

#[test]
fn a_running_command_states_its_booking_again_after_damage() {
    let pool = Pool::of(1);
    let _run = pool.host.spawn(&format!("gres run --pool pool -r seat=1 {}", gated("command")));
    pool.host.pid_of("command");
    pool.host.write(&pool.host.ok("ls pool/ledger/0* | tail -n 1"), "");
    pool.host.fails("gres run --pool pool -r seat=1 --timeout 5s true", 124, "damaged");
    assert_eq!(pool.list("")[0]["reserved"], 1);
}
