//! The life of a job that declares files: preparing, finishing, and running again.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::conformance::{ending, site_with};
use crate::support::standin::StandIn;
use crate::support::web::{Fault, Web};
use crate::support::{Site, TWO_CORES, gated, signal, wait_until};

fn events(site: &Site, id: &str) -> Vec<String> {
    let history = site.job(id)["history"].as_array().unwrap().clone();
    history.iter().map(|step| step["event"].as_str().unwrap().into()).collect()
}

#[test]
fn inputs_are_fetched_while_the_cores_are_busy_and_only_after_the_dependency() {
    let site = Site::new();
    let wide = site.submit_gated("wide", "-c 2");
    site.write("early", "1\n");
    let ready = site.ok("submit --stage-in early cat early");
    let child = site.ok(&format!("submit --after {wide} --stage-in late cat late"));
    site.await_reason(&ready, "waits for 1 core");
    assert_eq!(events(&site, &ready), ["accepted", "preparing", "prepared"]);
    site.await_reason(&child, "dependency");
    site.write("early", "changed\n");
    site.write("late", "2\n");
    site.open_gate("wide", 0);
    assert_eq!(site.ok(&format!("gm-wait {ready} {child}; show -o {ready} {child}")), "1\n2");
}

#[test]
fn after_a_failed_delivery_a_rerun_only_delivers() {
    let site = Site::new();
    site.write("obstacle", "");
    let id = site.ok("submit --stage-out out=obstacle/out sh -c 'echo ran >>\"$0\"; echo result >out' \"$PWD/runs\"");
    let child = site.ok(&format!("submit --after {id} true"));
    assert_eq!(ending(&site, &id), json!(["failed", "staging", 0, null]));
    assert_eq!(site.await_end(&child)["cause"], "dependency");
    assert!(site.ok(&format!("show --errors {id}")).contains("obstacle"));
    site.ok(&format!("rm obstacle; gm-ctl rerun {id}; gm-wait {id}"));
    assert_eq!([site.read("runs"), site.read("obstacle/out")], ["ran\n", "result\n"]);
    assert_eq!(site.job(&id)["attempt"], 1);

    site.ok(&format!("gm-ctl rerun {id}; gm-wait {id}"));
    assert_eq!(site.read("runs"), "ran\nran\n");
}

#[test]
fn after_a_missing_input_or_output_a_rerun_runs_the_program() {
    let site = Site::new();
    let id = site.ok("submit --hold --stage-in in --stage-out out sh -c '[ $GRIDMILL_ATTEMPT = 1 ] || cp in out'");
    site.ok(&format!("gm-ctl release {id}"));
    assert_eq!(ending(&site, &id), json!(["failed", "staging", null, null]));
    site.write("in", "text\n");
    site.ok(&format!("gm-ctl rerun {id}"));
    assert_eq!(ending(&site, &id), json!(["failed", "staging", 0, null]));
    site.ok(&format!("gm-ctl rerun {id}; gm-wait {id}"));
    assert_eq!(site.read("out"), "text\n");
}

#[test]
fn each_attempt_begins_with_fresh_inputs_and_nothing_else() {
    let site = Site::new();
    site.write("in", "clean\n");
    let line = "ls; cat in; echo spoiled >in; touch litter; [ $GRIDMILL_ATTEMPT = 3 ]";
    let id = site.ok(&format!("submit --wait --retries 2 --stage-in in sh -c '{line}'"));
    assert_eq!([site.ok(&format!("show -o {id}")), site.ok("cat in")], ["in\nclean", "clean"]);
}

#[test]
fn success_leaves_only_what_is_to_be_kept_and_failure_everything() {
    let site = Site::new();
    let job = |status: u8| {
        let line = format!("mkdir -p a/b; touch a/b/kept a/litter litter; exit {status}");
        json!({"executable": "sh", "arguments": ["-c", line], "outputs": [{"name": "a/b"}]})
    };
    site.write("jobs", format!("{}{}", job(0), job(1)));
    site.run("submit --wait -f jobs").code(1);
    let left = |id| site.ok(&format!("cd control/work/0/{id}/files; find . -type f | sort"));
    assert_eq!([left(1), left(2)], ["./a/b/kept", "./a/b/kept\n./a/litter\n./litter"]);
}

#[test]
fn no_result_is_lost_to_a_link_a_slash_or_a_failure() {
    let site = Site::new();
    let line = "mkdir run made; echo 1 | tee made/a >run/a; ln -s run latest";
    site.ok(&format!("submit --wait --stage-out latest/a= --stage-out made/ sh -c '{line}'"));
    assert_eq!([site.read("control/work/0/1/files/latest/a"), site.read("made/a")], ["1\n", "1\n"]);
    site.run("submit --wait --stage-out made sh -c 'mkdir made; : >made/a; false'").code(1);
    assert_eq!(site.read("made/a"), "1\n");
    site.fails(
        "submit --stage-in made/a --stage-in ./a=made/a true",
        1,
        "two inputs have the name",
    );
}

#[test]
fn an_array_fetches_each_tasks_inputs_and_only_some_way_ahead() {
    let site = Site::new();
    site.ok("mkdir in; for n in $(seq 100); do echo $n >in/$n; done");
    let gate = gated(site.path("job").to_str().unwrap()).replacen("echo", "cp n copy; echo", 1);
    let id = site.ok(&format!("submit -a 1-100 --stage-in n=in/%a --stage-out copy=out/%a {gate}"));
    site.await_reason(&format!("{id}.66"), "waits for 1 core");
    site.await_reason(&format!("{id}.67"), "waits its turn to fetch its inputs");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    site.open_gate("job", 0);
    site.ok(&format!("gm-wait {id}; diff -r in out"));
}

#[test]
fn a_job_that_ends_while_the_manager_is_stopped_delivers_once_it_runs() {
    let site = Site::new();
    let gate = gated(site.path("job").to_str().unwrap()).replacen("echo", "touch out; echo", 1);
    let id = site.ok(&format!("submit --stage-out out {gate}"));
    site.pid_of("job");
    site.ok("gridmill stop");
    site.open_gate("job", 0);
    site.await_state(&id, "finishing");
    site.await_reason(&id, "the manager is stopped");
    site.ok(&format!("cancel {id}"));
    assert_eq!(ending(&site, &id), json!(["cancelled", "cancelled", 0, null]));
    site.ok(&format!("gridmill start; gm-ctl rerun {id}; gm-wait {id}"));
    assert_eq!(
        (site.job(&id)["attempt"].clone(), fs::exists(site.path("out")).unwrap()),
        (json!(1), true)
    );
}

#[test]
fn a_grid_job_runs_among_its_files_on_any_queue_and_gm_get_fetches_what_it_keeps() {
    let system = StandIn::new("htcondor");
    let apart =
        format!("[queue.apart]\nfile_transfer = true\nscan_interval = \"1s\"\n{}", system.stanza());
    let site = site_with(&(system.stanza() + &apart));
    site.write(
        "run",
        "#!/bin/sh\ntr a-z A-Z; touch litter; mkdir d; echo $1 >d/listed; echo d/listed >list\n",
    );
    site.write("in", "text\n");
    site.write(
        "job.xrsl",
        r#"&(executable=run)(arguments="a b")(stdin=in)(stdout=out)(outputfiles=("@list" ""))"#,
    );
    for queue in ["local", "q", "apart"] {
        let id = site.ok(&format!("submit --wait -p {queue} -f job.xrsl"));
        site.ok(&format!("gm-get {id}"));
        assert_eq!(
            [site.read(&format!("{id}/out")), site.read(&format!("{id}/d/listed"))],
            ["TEXT\n", "a b\n"]
        );
        assert!(!site.path(format!("{id}/litter")).exists());
        assert_eq!(site.ok(&format!("show -o {id}")), "TEXT");
    }
}

#[test]
fn inputs_whose_names_become_equal_fail_that_task() {
    let site = Site::new();
    site.ok("echo a >a; echo b >b; submit -a 1-2 --stage-in in%a=a --stage-in in2=b cat in1 in2");
    assert_eq!(ending(&site, "1.2"), json!(["failed", "staging", null, null]));
    let reason = site.job("1.2")["reason"].to_string();
    assert!(reason.contains("two inputs have the name") && reason.contains("in2"), "{reason}");
    assert_eq!(site.ok("gm-wait 1.1 && show -o 1.1"), "a\nb");
}

#[test]
fn a_new_attempt_clears_its_own_notes_without_searching_the_work_directory() {
    let site = Site::new();
    let line =
        "echo $GRIDMILL_ATTEMPT >out; ls ..; mkdir -p ../files.partial; touch ../files.other";
    site.ok(&format!(
        "submit --wait --stage-out out sh -c '{line}' && gm-ctl rerun 1 && gm-wait 1"
    ));
    let seen = site.ok("show -o 1 | grep ^files | xargs");
    assert_eq!([seen, site.read("out")], ["files files.attempt files.other", "2\n"]);
}

#[test]
fn after_a_malformed_list_a_rerun_runs_the_program() {
    let site = Site::new();
    let line = "touch a; case $GRIDMILL_ATTEMPT in 1) echo a b c >list;; 2) mkdir list;; \
        3) echo a nothing://h/a >list;; *) echo a \"$0\" >list;; esac";
    let (arguments, list) =
        (json!(["-c", line, site.path("obstacle/a")]), json!({"name": "list", "list": true}));
    site.write(
        "job",
        json!({"executable": "sh", "arguments": arguments, "outputs": [list]}).to_string(),
    );
    site.ok("touch obstacle; submit -f job");
    for attempt in [1, 2, 3, 4, 4] {
        assert_eq!(ending(&site, "1"), json!(["failed", "staging", 0, null]));
        assert_eq!(site.job("1")["attempt"], attempt);
        site.ok("gm-ctl rerun 1");
    }
}

/// Submits a job that writes "result" for each target, and replaces none.
fn submit_keeping(site: &Site, targets: &[&str]) -> String {
    let output = |target| json!({"name": "out", "target": target, "keep_existing": true});
    let outputs = Vec::from_iter(targets.iter().map(output));
    let job =
        json!({"executable": "sh", "arguments": ["-c", "echo result >out"], "outputs": outputs});
    site.write("job", job.to_string());
    site.ok("submit -f job")
}

#[test]
fn an_upload_that_a_crash_left_without_a_receipt_is_recognised() {
    let site = Site::new();
    let there = site.path("there");
    site.configure(&format!(
        r#"{TWO_CORES}[staging.scheme.x]
        put = ["sh", "-c", 'cp "$0" "$2"; exec sleep 600', "{{file}}", "{{url}}", {there:?}]
        get = ["sh", "-c", 'cp "$2" "$0"', "{{file}}", "{{url}}", {there:?}]
        stat = ["sh", "-c", 'ls "$1"', "{{url}}", {there:?}]"#
    ));
    let id = submit_keeping(&site, &["x://h/out"]);
    wait_until("it is uploaded", || site.read("there") == "result\n");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    assert_eq!(site.await_end(&id)["state"], "finished");
}

#[test]
fn only_the_jobs_own_upload_passes_for_delivered() {
    let (site, web) = (Site::new(), Web::start());
    site.write("obstacle", "");
    let id = submit_keeping(&site, &["there", &web.url("/there"), "obstacle/out"]);
    let rerun_fails_at = |target: &str| {
        site.ok(&format!("gm-ctl rerun {id}"));
        let reason = site.await_end(&id)["reason"].to_string();
        assert!(reason.contains(&format!("{target}: it exists")), "{reason}");
    };
    assert_eq!(site.await_end(&id)["cause"], "staging");
    let lose_receipts = "sed -i '/^[0-9a-f]*$/d' control/work/0/1/files.delivered";
    site.ok(&format!("rm obstacle; {lose_receipts}"));
    site.write("there", "resulT\n");
    rerun_fails_at(site.path("there").to_str().unwrap());
    site.write("there", "result\n");
    site.ok(lose_receipts);
    rerun_fails_at(&web.offer("/there", "result\nand more"));
    web.offer("/there", "result\n");
    site.ok(&format!("{lose_receipts}; gm-ctl rerun {id}; gm-wait {id}"));

    // What was there first is someone else's, however alike.
    let late = submit_keeping(&site, &["there"]);
    site.run(&format!("gm-wait {late}; gm-ctl rerun {late}; gm-wait {late}")).code(1);
    assert!(site.job(&late)["reason"].to_string().contains("it exists"));
}

#[test]
fn jobs_that_wait_for_a_retry_leave_their_places_to_others() {
    let (site, web) = (Site::new(), Web::start());
    web.misbehave("/dead", vec![Fault::Busy(3600); 300]);
    let input = json!({"name": "in", "source": web.url("/dead"), "cache": "no"});
    site.write("jobs", json!({"executable": "true", "inputs": [input]}).to_string().repeat(300));
    site.ok("touch in; submit -f jobs");
    let id = site.ok("submit --stage-in in true");
    assert_eq!(site.await_end(&id)["state"], "finished");
    site.await_reason("300", "retries in");
}

#[test]
fn plain_jobs_are_staged_only_some_way_ahead_and_hold_back_none_that_could_run() {
    let site = Site::with_config(&format!("{TWO_CORES}[resource.seat]\ntotal = 1\n"));
    site.submit_gated("holder", "-r seat=1");
    site.pid_of("holder");
    let job = json!({"executable": "true", "inputs": [{"name": "in", "source": "in"}]});
    site.write("jobs", job.to_string().repeat(70));
    site.ok("touch in; submit -r seat=1 -f jobs");
    site.await_reason("65", "seat");
    site.await_reason(
        "66",
        "64 jobs like it are staged ahead, and one must start first; see `show 2`",
    );
    assert_eq!(events(&site, "66"), ["accepted"]);

    let free = site.ok("submit --stage-in in true");
    assert_eq!(site.await_end(&free)["state"], "finished");
    site.ok("gm-ctl hold 2");
    site.await_reason("66", "seat");
    site.ok("gm-ctl priority 5 71");
    site.await_reason("71", "seat");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    site.await_reason("67", "65 jobs like it");
    site.open_gate("holder", 0);
    site.ok("gm-ctl release 2 && gm-wait --all");
}
