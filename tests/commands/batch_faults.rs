//! Batch systems that refuse, fail, hang or lose things, and managers that are killed meanwhile.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::conformance::{batch_id, config_with, ending, site_with, submit_gated};
use crate::support::standin::StandIn;
use crate::support::{Site, TWO_CORES, signal, wait_until};

/// Queue `q` on a stand-in for PBS, whose commands are first offered to the script `meddle`. That
/// gets the command's name and arguments.
fn meddled(system: &StandIn, meddle: &str, more: &str) -> Site {
    let site = Site::new();
    site.write("meddle", format!("cd '{}'\nreal() {{ cd \"$OLDPWD\"; \"$@\"; s=$?; cd \"$OLDPWD\"; return $s; }}\n{meddle}\nreal \"$@\"\n", site.path("").display()));
    let functions = ["qsub", "qstat", "qdel"]
        .map(|it| format!("{it}() {{ sh '{}' {it} \"$@\"; }}", site.path("meddle").display()));
    let setup = format!("{}\n{}", system.setup(), functions.join("\n"));
    site.configure(&config_with(&format!("backend = \"pbs\"\nsetup = {setup:?}\n{more}")));
    site
}

const COUNTED: &str = "sh -c 'echo ran >>runs'";

#[test]
fn a_refusal_fails_the_job_in_the_systems_own_words() {
    for (backend, words) in [("pbs", "Unknown queue"), ("lsf", "No such queue")] {
        let system = StandIn::new(backend);
        let site = site_with(&(system.stanza() + "partition = \"absent\""));
        let job = site.await_end(&site.ok("submit true"));
        assert_eq!(job["cause"], "batch");
        assert!(job["reason"].as_str().unwrap().contains(words), "{job}");
    }
}

#[test]
fn a_full_queue_is_the_reason_until_it_takes_the_job() {
    for backend in ["pbs", "torque", "lsf", "loadleveler", "htcondor", "script"] {
        let system = StandIn::new(backend);
        let site = site_with(&system.stanza());
        system.set_full(true);
        let id = site.ok(&format!("submit {COUNTED}"));
        site.await_reason(&id, "takes no job for now: ");
        system.set_full(false);
        assert_eq!(site.await_end(&id)["attempt"], 1);
        assert_eq!(site.read("runs"), "ran\n");
    }
}

#[test]
fn jobs_that_are_always_turned_away_do_not_starve_the_rest() {
    let system = StandIn::new("pbs");
    let site = meddled(
        &system,
        "case $* in *closed*) echo 'qsub: Queue is not enabled' >&2; exit 1;; esac",
        "",
    );
    site.write(
        "jobs",
        r#"{"executable": "true", "partition": "closed"}"#.repeat(2) + r#"{"executable": "true"}"#,
    );
    site.ok("submit -f jobs; gm-wait --timeout 20s 3");
    site.await_reason("1", "Queue is not enabled");
}

#[test]
fn an_outage_fails_no_job() {
    for backend in ["pbs", "lsf", "loadleveler", "htcondor", "script"] {
        let system = StandIn::new(backend);
        let site = site_with(&system.stanza());
        let running = submit_gated(&site, "job", "");
        site.await_state(&running, "running");
        system.set_down(true);
        site.await_reason(&running, "cannot be reached: ");
        let waiting = site.ok(&format!("submit {COUNTED}"));
        site.await_reason(&waiting, "cannot be reached: ");
        system.set_down(false);
        site.open_gate("job", 0);
        site.ok(&format!("gm-wait {running} {waiting}"));
        assert_eq!(site.read("runs"), "ran\n");
    }
}

#[test]
fn a_job_goes_to_its_next_queue_while_the_first_is_down() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    system.set_down(true);
    assert_eq!(site.ok("submit -p q,local --attach printenv GRIDMILL_QUEUE"), "local");
}

#[test]
fn a_job_that_stays_held_is_ended_with_its_cause() {
    for backend in ["pbs", "htcondor"] {
        let system = StandIn::new(backend);
        let site = site_with(&(system.stanza() + "hold_limit = \"1s\""));
        submit_gated(&site, "wide", "-a 1-2");
        let id = site.ok(&format!("submit {COUNTED}"));
        system.hold(&batch_id(&site, &id));
        let job = site.await_end(&id);
        assert_eq!(job["cause"], "batch");
        assert!(job["reason"].as_str().unwrap().starts_with("it was held in "), "{job}");
        wait_until("it is removed there", || {
            system.calls().iter().any(|it| it.starts_with("qdel") || it.starts_with("condor_rm"))
        });
    }
}

#[test]
fn a_listing_that_hangs_is_timed_out_and_blocks_nothing_else() {
    let system = StandIn::new("pbs");
    let site = meddled(
        &system,
        "[ $1 != qstat ] || { echo $$ >hung.pid; exec sleep 600; }",
        "command_timeout = \"3s\"",
    );
    let first = submit_gated(&site, "job", "");
    let hung = site.pid_of("hung");
    site.ok("submit --wait -p local true");
    site.await_reason(&first, "PBS cannot be reached: no answer within 3s");
    wait_until("the command is killed", || !crate::support::is_alive(hung));
    site.open_gate("job", 0);
    assert_eq!(site.await_end(&first)["state"], "finished");
}

#[test]
fn a_submission_whose_answer_is_lost_is_found_again() {
    let system = StandIn::new("pbs");
    let site = meddled(
        &system,
        "[ $1 != qsub ] || [ ! -e mute ] || { real \"$@\" >/dev/null; exec sleep 600; }",
        "command_timeout = \"3s\"",
    );
    let wide = submit_gated(&site, "wide", "-a 1-2");
    site.await_state(&format!("{wide}.2"), "running");
    site.write("mute", "");
    let id = site.ok(&format!("submit {COUNTED}"));
    batch_id(&site, &id);
    site.open_gate("wide", 0);
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert_eq!(system.calls().iter().filter(|it| it.starts_with("qsub")).count(), 3);
}

#[test]
fn a_submission_that_outlives_its_manager_and_arrives_late_does_not_run() {
    let system = StandIn::new("pbs");
    let stall = "if [ $1 = qsub ] && mkdir once 2>/dev/null; then echo $$ >late.pid
        until [ -e go ]; do sleep 0.02; done
        cp kept/* \"$OLDPWD\"; real \"$@\" >arrived; exit; fi";
    let site = meddled(&system, stall, "");
    let id = site.ok(&format!("submit {COUNTED}"));
    site.pid_of("late");
    // As if it had been stalled before it wrote its files.
    site.ok("mkdir kept; cp control/batch/q/* kept");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    assert_eq!(site.await_end(&id)["attempt"], 1);
    wait_until("only the fence is left", || {
        fs::read_dir(site.control.join("batch/q")).unwrap().count() == 1
    });
    site.write("go", "");
    wait_until("it has arrived", || !site.read("arrived").is_empty());
    site.ok("submit --wait -a 1-2 true");
    assert_eq!(site.read("runs"), "ran\n");
}

#[test]
fn every_job_runs_once_however_often_the_manager_is_killed() {
    let system = StandIn::new("pbs");
    let kill = r#"if [ $1 = qsub ]; then
        echo >>count; n=$(wc -l <count); pid=$(sed 's/.*"pid":\([0-9]*\).*/\1/' control/run/manager.json)
        [ $((n % 5)) != 2 ] || { kill -s KILL $pid; exit 1; }
        [ $((n % 5)) != 4 ] || { real "$@"; kill -s KILL $pid; exit; }
    fi"#;
    let site = meddled(&system, kill, "");
    let id = site.ok("submit -a 1-15 sh -c 'echo $GRIDMILL_TASK_ID >>runs'");
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert_eq!(site.ok("sort -n runs"), site.ok("seq 15"));
    assert!(site.read("count").len() > 15);
}

#[test]
fn a_job_that_cannot_start_on_its_node_says_why() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    let id = site.ok("mkdir brief; submit --hold -D brief true; rmdir brief");
    site.ok(&format!("gm-ctl release {id}"));
    assert_eq!(ending(&site, &id), json!(["failed", "start", null, null]));
    assert!(site.job(&id)["reason"].as_str().unwrap().contains("brief"));
}

#[test]
fn missing_commands_are_the_reason_and_fail_nothing() {
    let site = site_with("backend = \"loadleveler\"");
    let reason = site.await_reason(&site.ok("submit true"), "LoadLeveler cannot be reached");
    assert!(reason.contains("not found"), "{reason}");
}

#[test]
fn a_queue_cannot_be_reloaded_away_from_its_jobs() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    let [kept, dropped] = ["kept", "dropped"].map(|name| submit_gated(&site, name, ""));
    site.await_state(&dropped, "running");
    site.configure(TWO_CORES);
    site.fails("gridmill reload", 1, "queue q has jobs in its batch system");
    site.ok("gridmill stop; gridmill start");
    site.await_reason(&kept, "queue q has left gridmill.toml");
    site.ok(&format!("cancel {dropped}"));
    assert_eq!(site.await_end(&dropped)["state"], "cancelled");
    site.open_gate("dropped", 0);
    site.configure(&config_with(&(system.stanza() + "directory = \"elsewhere\"")));
    site.ok("gridmill reload; submit --wait true");
    site.await_reason(&kept, "leads elsewhere now");
    site.ok("gridmill stop");
    site.open_gate("kept", 0);
    site.configure(&config_with(&system.stanza()));
    site.ok(&format!("gridmill start; gm-wait {kept}"));
}
