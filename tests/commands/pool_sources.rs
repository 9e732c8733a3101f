//! Capacity that comes from ELIM scripts and licence servers.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::clusters::{Pool, roomy, section};
use crate::support::{Site, is_alive, signal, wait_until};

/// Does whatever the file `act` says, again and again.
const ACTOR: &str = "while :; do . ../../act; sleep 0.1; done\n";

/// A site whose private pool has `seat`, which the script of that name feeds.
fn fed(script: &str, keys: &str, act: &str) -> Site {
    let site = Site::with_pool(&format!("[resource.seat]\n{keys}"));
    site.write("act", act);
    site.write_program(&format!("control/pool/{script}"), ACTOR);
    site
}

#[test]
fn the_manager_runs_a_private_pools_script_and_takes_bookings_off_its_total() {
    let site = fed("gres.seats", "", "echo 1 seat 2");
    site.ok("submit -r seat=2 sleep 600; submit -r seat=3 true");
    site.await_reason("2", "0 of 2 free");
    site.await_resource("seat", json!({"total": 2, "reserved": 2, "source": "gres.seats"}));
    site.replace("act", "echo 1 seat 5");
    site.await_state("2", "finished");

    site.replace("act", "echo 1 seat 1");
    site.await_resource("seat", json!({"total": 1, "reserved": 2, "available": 0}));
    assert_eq!(site.job("1")["state"], "running");
}

#[test]
fn what_a_script_does_not_report_as_free_is_outside_use() {
    let site = fed("elim.seats", "source = 'elim'\ntotal = 10", "echo 1 seat 3");
    site.await_resource("seat", json!({"total": 10, "outside": 7, "available": 3}));
    site.ok("submit -r seat=4 true");
    site.await_reason("1", "outside users (7)");
    site.replace("act", "echo 1 seat 4");
    site.await_state("1", "finished");
}

#[test]
fn a_stanza_says_what_a_script_reports_whatever_its_name() {
    let site = fed("elim.seats", "reports = 'total'\ntotal = 10", "echo 1 seat 3");
    site.await_resource("seat", json!({"total": 3, "outside": 0, "available": 3}));
}

#[test]
fn a_booking_of_a_fed_resource_ends_after_its_duration_while_the_job_goes_on() {
    let site = fed("elim", "", "echo 1 seat 2");
    site.await_resource("seat", json!({"available": 2}));
    let began = Instant::now();
    site.ok("submit -R 'rusage[seat=2:duration=2s]' sleep 600");
    site.submit_gated("next", "-r seat=1");
    site.pid_of("next");
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(site.job("1")["state"], "running");
    assert_eq!(site.resource("seat")["reserved"], 1);
}

#[test]
fn a_booking_that_decays_is_given_back_bit_by_bit() {
    let site = fed("elim", "", "echo 1 seat 1000");
    site.ok("submit -R 'rusage[seat=1000:duration=1000s:decay=1]' sleep 600");
    site.ok("submit -r seat=1 true");
    site.await_state("2", "finished");
    let reserved = site.json("gres --jobs --json")[0]["reserved"].as_f64().unwrap();
    assert!((900.0..=999.0).contains(&reserved), "{reserved}");
}

#[test]
fn a_fixed_resource_is_held_to_the_end_whatever_the_duration() {
    let site = Site::with_pool("[resource.seat]\ntotal = 1");
    site.fails("submit -R 'rusage[seat=1:duration=1s]' sleep 600", 0, "held to the end");
    site.await_state("1", "running");
    site.ok("submit -r seat=1 true; submit --wait sleep 1.2");
    site.await_reason("2", "(1: job 1)");
}

fn assert_stale_until_mended(fault: &str) {
    let site = fed("gres", "interval = '1s'\ntimeout = '3s'", "echo 1 seat 2");
    site.submit_gated("running", "-r seat=1");
    let running = site.pid_of("running");
    site.replace("act", fault);
    let line = site.await_resource("seat", json!({"state": "stale", "total": 2, "available": 0}));
    assert!(line["age_s"].is_u64() && line["reason"].is_string(), "{line}");
    assert!(site.ok("gres").contains("stale: "));
    site.ok("submit -r seat=1 true");
    site.await_reason("2", "whose count is stale");

    site.replace("act", "echo 1 seat 2");
    site.await_state("2", "finished");
    assert!(is_alive(running));
}

#[test]
fn a_dead_script_makes_its_value_stale_until_it_is_restarted() {
    assert_stale_until_mended("exit 1");
}

#[test]
fn a_hung_script_makes_its_value_stale_until_it_is_restarted() {
    assert_stale_until_mended("sleep 600");
}

#[test]
fn a_garbled_script_makes_its_value_stale_until_it_is_restarted() {
    assert_stale_until_mended("echo 1 seat plenty");
}

#[test]
fn a_script_that_keeps_failing_is_restarted_ever_more_slowly_and_its_complaint_is_shown() {
    let site = fed("gres", "", "echo >>../../runs; echo no route to the server >&2; exit 1");
    let began = Instant::now();
    site.ok("submit -r seat=1 true");
    let reason = site.await_reason("1", "no route to the server");
    assert!(reason.contains("whose count is unknown"), "{reason}");
    wait_until("it has run three times", || site.read("runs").len() >= 3);
    // One second, and then two.
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[test]
fn serve_leaves_no_script_behind_when_it_is_told_to_end_or_is_killed() {
    for (sent, code) in [(Signal::SIGTERM, Some(0)), (Signal::SIGKILL, None)] {
        let pool = Pool::new();
        pool.set_policies(&[section(
            "Resource",
            &["RESOURCENAME TYPE INTERVAL", "seat Numeric 60"],
        )]);
        // It never writes again, so a closed output does not end it.
        pool.host.write_program("pool/gres", "trap '' TERM HUP; sleep 600 & echo 1 seat 4; wait\n");
        let mut server = pool.serve();
        pool.await_resource("seat", json!({"total": 4}));
        signal(server.pid(), sent);
        assert_eq!(server.await_exit().code(), code);
        wait_until("no process is left", || pool.host.processes().is_empty());
    }
}

#[test]
fn the_scripts_of_a_shared_pool_are_left_to_serve() {
    let pool = Pool::new();
    pool.host.write_program("pool/gres", "echo >>../runs; echo 1 seat 4; sleep 600\n");
    let [north] = pool.clusters(["north"], "[resource.seat]");
    north.ok("submit -r seat=1 true");
    north.await_reason("1", "whose count is unknown");
    let _server = north.spawn("gres serve 2>serve.log");
    north.await_state("1", "finished");
    assert_eq!(pool.host.read("runs"), "\n");
}

const DOWN: &str = "Error getting status: Cannot connect to license server (-15,570)\n";

/// A site whose `seat` is the feature `mesh` of a server whose answer is the file `status`.
fn licensed(format: &str, status: &str) -> Site {
    let site = Site::new();
    site.write("status", status);
    site.configure(&roomy(&format!(
        "[resource.seat]\nsource = '{format}'\nfeature = 'mesh'\ninterval = '1s'\ncommand = 'cat {}'",
        site.path("status").display()
    )));
    site
}

/// Of three licences. Each checkout is a user and a host.
fn flexlm(checkouts: &[&str]) -> String {
    let lines = checkouts.iter().zip(100..).map(|(who, handle)| {
        format!("    {who} /dev/tty (v4.0) (east/1700 {handle}), start Mon 3/2 8:00\n")
    });
    format!(
        "License server status: 1700@east\n\
         Users of mesh:  (Total of 3 licenses issued;  Total of {} licenses in use)\n{}",
        checkouts.len(),
        String::from_iter(lines)
    )
}

#[test]
fn a_jobs_checkout_is_counted_once_and_outside_users_are_respected() {
    let site = licensed("flexlm", &flexlm(&["ada laptop"]));
    site.submit_gated("first", "-r seat=1");
    site.pid_of("first");
    let counts = json!({"total": 3, "reserved": 1, "outside": 1, "available": 1});
    site.await_resource("seat", counts.clone());

    let own = site.ok("echo $(id -un 2>/dev/null) $(uname -n)");
    site.replace("status", flexlm(&["ada laptop", &own]));
    wait_until("the checkout is the job's", || {
        site.json("gres --jobs --json")[0]["checked_out"] == 1
    });
    site.await_resource("seat", counts);
    site.ok("submit --wait -r seat=1 true; submit -r seat=2 true");
    site.await_reason("3", "outside users (1: ada@laptop)");

    // The job's checkout keeps its handle when the outside user leaves.
    site.replace("status", flexlm(&[&own]).replace("1700 100", "1700 101"));
    site.await_state("3", "finished");
}

#[test]
fn a_server_that_is_down_is_unknown_or_stale_and_never_zero() {
    let rlm = "mesh v1.0\n  count: 3, # reservations: 0, inuse: 0, exp: permanent\n";
    let rlm_down = "Error connecting to \"rlm\" server\nConnection attempted to host: \"east\"\n";
    for (format, up, down) in [("flexlm", &*flexlm(&[]), DOWN), ("rlm", rlm, rlm_down)] {
        let site = licensed(format, down);
        site.ok("submit -r seat=1 sleep 600");
        site.await_reason("1", &format!("whose count is unknown: {format}"));
        site.await_resource("seat", json!({"state": "unknown", "total": null}));
        site.replace("status", up);
        site.await_state("1", "running");

        site.replace("status", down);
        site.await_resource("seat", json!({"state": "stale", "total": 3, "available": 0}));
        assert_eq!(site.job("1")["state"], "running");
    }
}
