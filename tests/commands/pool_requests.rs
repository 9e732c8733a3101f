//! Asking for shared resources, in the private pool of one site.

use serde_json::json;

use crate::support::diary::Diary;
use crate::support::{Site, is_alive, process_state, wait_until};

#[test]
fn a_job_waits_for_a_resource_that_was_set_and_names_its_holder() {
    let site = Site::new();
    site.ok("gres set solver 3");
    site.submit_gated("holder", "-r solver=2");
    site.pid_of("holder");
    site.ok("submit -r solver=2 true");
    let reason = site.await_reason("2", "2 solver: 1 of 3 free");
    assert!(reason.contains("held by") && reason.contains("(2: job 1)"), "{reason}");
    site.await_resource("solver", json!({"total": 3, "reserved": 2, "available": 1, "waiting": 2}));
    let table = site.ok("gres");
    let words = Vec::from_iter(table.lines().map(|it| Vec::from_iter(it.split_whitespace())));
    assert_eq!(words[0][..6], ["NAME", "TOTAL", "RESERVED", "OUTSIDE", "AVAILABLE", "WAITING"]);
    assert_eq!(words[1][..6], ["solver", "3", "2", "0", "1", "2"]);

    site.open_gate("holder", 0);
    site.ok("gm-wait 1 2");
    site.await_resource("solver", json!({"reserved": 0, "available": 3, "waiting": 0}));
}

#[test]
fn a_set_capacity_goes_over_the_stanza_until_it_is_unset() {
    let site = Site::with_pool("[resource.solver]\ntotal = 2");
    site.ok("submit --wait -r solver=2 true");
    site.ok("gres set solver 5 && submit --wait -r solver=5 true");
    site.ok("gres unset solver");
    assert_eq!(site.resource("solver")["total"], 2);
}

#[test]
fn an_unknown_resource_or_more_than_there_is_is_refused_and_leaves_no_job() {
    let site = Site::with_pool("[resource.solver]\ntotal = 4");
    site.fails("submit -r solvr=1 true", 1, r#"unknown resource "solvr"; did you mean "solver"?"#);
    site.fails("submit -r solver=5 true", 1, "needs 5 solver, but the pool has 4");
    site.fails("submit -c 3 -r solver=2/core true", 1, "needs 6 solver");
    site.fails("submit -R 'rusage[solver=5||solver=6]' true", 1, "can never run");
    site.fails("submit -R 'rusage[solver=1' true", 2, "rusage[solver=1");
    site.fails("submit -r solver=-1 true", 2, "-1");
    assert_eq!(site.ok("queue --all --json"), "");
    site.ok("submit --wait -R 'rusage[solver=5||solver=4]' true");
}

#[test]
fn a_job_gets_all_of_its_resources_or_none() {
    let site = Site::with_pool("[resource.solver]\ntotal = 1\n[resource.db]\ntotal = 1");
    site.submit_gated("holder", "-r db=1");
    site.pid_of("holder");
    site.submit_gated("both", "-r solver=1,db=1");
    site.await_reason("2", "1 db: 0 of 1 free");
    site.await_resource("solver", json!({"reserved": 0, "waiting": 1}));
    site.open_gate("holder", 0);
    site.pid_of("both");
    assert_eq!(["solver", "db"].map(|name| site.resource(name)["reserved"].take()), [1, 1]);
}

#[test]
fn a_job_gets_the_first_alternative_that_is_free_and_is_told_which() {
    let site = Site::with_pool("[resource.new]\ntotal = 1\n[resource.old]\ntotal = 2");
    let granted = || {
        site.ok(r#"submit --attach -R 'rusage[new=1||old=2]' --wrap 'echo "$GRIDMILL_RESOURCES/$LSB_EXEC_RUSAGE"'"#)
    };
    assert_eq!(granted(), "new=1/new 1");
    site.submit_gated("holder", "-r new=1");
    site.pid_of("holder");
    assert_eq!(granted(), "old=2/old 2");

    let recorded = || site.json("cat control/accounting/* 2>/dev/null || true");
    wait_until("both are accounted for", || recorded().len() == 2);
    let recorded = Vec::from_iter(recorded().iter_mut().map(|it| it["resources"].take()));
    assert_eq!(recorded, [json!({"new": 1}), json!({"old": 2})]);
}

#[test]
fn an_amount_counts_per_job_host_or_core() {
    let site =
        Site::with_pool("[resource.solver]\ntotal = 9\n[resource.db]\ntotal = 9\nper = 'core'");
    for (name, request, booked) in [
        ("solver", "2", 2),
        ("solver", "2/host", 2),
        ("solver", "2/core", 6),
        ("db", "2", 6),
        ("db", "2/job", 2),
    ] {
        let line = format!("submit --attach -c 3 -r {name}={request} gres --json {name}");
        assert_eq!(site.json(&line)[0]["reserved"], booked, "{name}={request}");
    }
}

#[test]
fn a_request_may_be_written_as_for_slurm_as_for_lsf_or_in_json() {
    let site = Site::with_pool("[resource.solver]\ntotal = 2\n[resource.db]\ntotal = 1");
    let tell = "printenv GRIDMILL_RESOURCES";
    let job = json!({
        "executable": "printenv",
        "arguments": ["GRIDMILL_RESOURCES"],
        "resources": {"db": 1, "solver": 2},
    });
    site.write("job.json", job.to_string());
    for arguments in [
        format!("-R 'rusage[mem=300,db=1:solver=2]' {tell}"),
        format!("-L db,solver:2 {tell}"),
        format!("-r db=1 -r solver=2 {tell}"),
        "-f job.json".into(),
    ] {
        assert_eq!(site.ok(&format!("submit --attach {arguments}")), "db=1,solver=2");
    }
    assert_eq!(site.job("1")["memory_mb"], 300);
}

#[test]
fn a_job_that_a_job_submits_does_not_inherit_its_grant() {
    let site = Site::with_pool("[resource.solver]\ntotal = 1");
    site.write_program("tell", "#!/bin/sh\necho \"<$GRIDMILL_RESOURCES$LSB_EXEC_RUSAGE>\"\n");
    assert_eq!(site.ok("submit --attach -r solver=1 submit --attach ./tell"), "<>");
}

#[test]
fn headroom_is_never_granted() {
    let site = Site::with_pool("[resource.solver]\ntotal = 3\nheadroom = 1");
    site.fails("submit -r solver=3 true", 1, "the pool has 2");
    site.ok("submit -r solver=2 sleep 600; submit -r solver=1 true");
    site.await_reason("2", "headroom (1)");
    site.await_resource("solver", json!({"total": 3, "reserved": 2, "available": 0}));
}

#[test]
fn a_job_that_waits_for_a_licence_does_not_hold_up_plain_jobs() {
    let site = Site::new();
    site.ok("gres set solver 1");
    site.submit_gated("holder", "-r solver=1");
    site.pid_of("holder");
    site.ok("submit -r solver=1 true; submit -c 2 -r solver=1 true");
    site.await_reason("2", "solver");
    site.ok("gm-wait --timeout 60s $(submit -a 1-4 true)");
    assert_eq!([site.job("2")["state"].take(), site.job("3")["state"].take()], ["queued"; 2]);
}

#[test]
fn a_job_goes_before_later_plain_jobs_when_its_licence_and_cores_come_free_together() {
    let site = Site::new();
    let diary = Diary::new(&site);
    site.ok("gres set solver 1");
    site.submit_gated("holder", "-c 2 -r solver=1");
    site.pid_of("holder");
    site.ok(&format!("submit -c 2 -r solver=1 {}", diary.job("licensed", 1, 0.0)));
    site.ok(&format!("submit -c 2 -a 1-2 {}", diary.job("plain", 1, 0.0)));
    site.await_resource("solver", json!({"waiting": 1}));
    site.open_gate("holder", 0);
    site.ok("gm-wait --all");
    assert_eq!(diary.starts(), ["licensed", "plain.1", "plain.2"]);
}

#[test]
fn each_task_of_an_array_books_for_itself() {
    for flags in ["", "--requeue"] {
        let site = Site::with_pool("[resource.solver]\ntotal = 7");
        let diary = Diary::new(&site);
        site.ok(&format!("submit --wait {flags} -a 1-12 -r solver=2 {}", diary.job("a", 2, 0.15)));
        assert_eq!((diary.starts().len(), diary.peak()), (12, 6));
        site.await_resource("solver", json!({"reserved": 0, "waiting": 0}));
    }
}

#[test]
fn a_job_gives_back_what_it_holds_or_awaits_however_it_ends() {
    let site = Site::with_pool("[resource.solver]\ntotal = 1");
    site.ok("submit -r solver=1 sleep 600; submit -r solver=1 true");
    site.await_resource("solver", json!({"reserved": 1, "waiting": 1}));
    site.ok("cancel 2");
    site.await_resource("solver", json!({"reserved": 1, "waiting": 0}));
    site.ok("cancel 1; submit -r solver=1 false; submit -r solver=1 --wrap 'kill -9 $$'");
    site.ok("submit -r solver=1 -i missing true; submit --wait -r solver=1 true");
    site.await_resource("solver", json!({"reserved": 0}));
}

#[test]
fn a_capacity_below_what_is_booked_stops_grants_and_kills_nothing() {
    let site = Site::with_pool("");
    site.ok("gres set solver 3");
    let names = ["first", "second", "third"];
    let pids = names.map(|name| {
        site.submit_gated(name, "-r solver=1");
        site.pid_of(name)
    });
    site.fails("gres set solver 1", 0, "3 are booked");
    site.ok("submit -r solver=1 true");
    site.await_reason("4", "0 of 1 free");
    assert!(pids.into_iter().all(is_alive));
    site.open_gate("first", 0);
    site.open_gate("second", 0);
    site.await_reason("4", "(1: job 3)");
    site.open_gate("third", 0);
    site.ok("gm-wait 1-4");
}

#[test]
fn a_suspended_job_frees_what_is_released_and_books_it_again_before_it_continues() {
    let site = Site::with_pool("");
    site.write(
        "control/pool/lsb.globalpolicies",
        "Begin Resource\nRESOURCENAME TYPE RELEASE\nlent Numeric Y\nkept Numeric N\nEnd Resource\n\
         Begin ResourceMap\nRESOURCENAME LOCATION\nlent (1@[all])\nkept (1@[all])\nEnd ResourceMap\n",
    );
    site.submit_gated("paused", "-r lent=1,kept=1");
    let pid = site.pid_of("paused");
    site.submit_gated("borrower", "-r lent=1");
    site.ok("submit -r kept=1 true; gm-ctl suspend 1");
    site.pid_of("borrower");
    site.await_reason("3", "(1: job 1)");

    site.ok("gm-ctl continue 1");
    site.await_reason("1", "(1: job 2)");
    // A shell that is stopped as it starts a child waits for that child instead, in state D.
    assert!(matches!(process_state(pid), Some('T' | 'D')));
    site.open_gate("borrower", 0);
    site.await_state("1", "running");
    assert_eq!(site.resource("lent")["reserved"], 1);
    site.open_gate("paused", 0);
    site.ok("gm-wait 1-3");
}

#[test]
fn a_denied_checkout_requeues_a_job_without_a_retry_up_to_the_bound() {
    let site = Site::with_pool(
        "[resource.solver]\ntotal = 1\ndenied_exit_codes = [75]\ndenied_requeues = 2\ndenied_delay = '0s'",
    );
    // Each attempt exits with the next of its arguments.
    site.write_program("job", "#!/bin/sh\nshift $((GRIDMILL_ATTEMPT - 1)); exit $1\n");
    for (arguments, attempts, status) in [
        ("-r solver=1 ./job 75 75 0", 3, 0),
        ("-r solver=1 ./job 75 75 75 0", 3, 75),
        ("-r solver=1 --retries 1 --retry-delay 0 ./job 75 75 1 0", 4, 0),
        ("-r solver=1 ./job 1 0", 1, 1),
        ("./job 75 0", 1, 75),
    ] {
        let job = site.await_end(&site.ok(&format!("submit {arguments}")));
        assert_eq!([&job["attempt"], &job["exit_code"]], [attempts, status], "{arguments}");
    }
    assert!(site.ok("show 2").contains("it was denied solver"));
}
