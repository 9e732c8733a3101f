//! What runs, where, with which arguments, environment and streams.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use assert_cmd::assert::OutputAssertExt;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Site, is_alive, signal};

#[test]
fn the_first_job_needs_no_configuration_and_no_daemon_and_holds_no_pipe_open() {
    let site = Site::unconfigured();
    assert_eq!(site.ok("queue --no-header"), "");
    assert!(!site.control.exists());
    let line = "unset GRIDMILL_DIR; export XDG_STATE_HOME=$PWD/state; id=$(submit echo hello 3>&1)
        gm-wait $id && show --stdout $id && cat state/gridmill/work/0/1/stdout";
    assert_eq!(site.ok(line), "hello\nhello");
}

#[test]
fn wait_and_attach_exit_with_the_status_of_the_job() {
    let site = Site::new();
    site.run("submit --wait sh -c 'exit 7'").code(7).stdout("1\n");
    site.run("submit --wait sh -c 'kill -9 $$'").code(137);
    assert_eq!([&site.job("1")["cause"], &site.job("2")["cause"]], ["exit", "signal"]);
    site.run("submit --attach --wrap 'echo out; echo err >&2'")
        .success()
        .stdout("out\n")
        .stderr("err\n");
    site.run("submit --attach -o both --wrap 'echo out; echo err >&2; exit 3'")
        .code(3)
        .stdout("out\nerr\n");
}

#[test]
fn an_interrupt_cancels_an_attached_job_and_leaves_one_that_is_waited_for() {
    let site = Site::new();
    for (id, flag) in [("1", "wait"), ("2", "attach")] {
        let body = format!("echo $$ >{flag}.pid; exec sleep 600");
        let mut submit =
            site.command("submit").args([&format!("--{flag}"), "--wrap", &body]).spawn().unwrap();
        let job = site.pid_of(flag);
        signal(submit.id() as i32, if flag == "wait" { Signal::SIGTERM } else { Signal::SIGINT });
        assert!(!submit.wait().unwrap().success());
        assert_eq!(is_alive(job), flag == "wait");
        assert_eq!(site.job(id)["state"], if flag == "wait" { "running" } else { "cancelled" });
    }
}

#[test]
fn any_bytes_reach_the_job_unchanged() {
    let site = Site::new();
    let odd = OsStr::from_bytes(b"a b\n\xff'\"$(x)\\");
    std::fs::create_dir(site.path(odd)).unwrap();
    let script = r#"printf '%s|' "$ODD" "${PWD##*/}" "$@""#;
    let mut submit = site.command("submit");
    submit.args(["--wait", "-D"]).arg(odd).arg("-o").arg(odd).args(["sh", "-c", script, "sh"]);
    submit.arg(odd).args(["", "--", "--wait"]).env("ODD", odd).assert().success();
    let expected = [odd.as_bytes(); 3].into_iter().chain([&b""[..], b"--", b"--wait", b""]);
    assert_eq!(
        std::fs::read(site.path(odd).join(odd)).unwrap(),
        Vec::from_iter(expected).join(&b'|')
    );

    let described =
        site.command("submit").args(["--dry-run", "--json", "printf", "%s"]).arg(odd).output();
    site.write("job.json", described.unwrap().stdout);
    site.run("submit --attach -f job.json").success().stdout(odd.as_bytes().to_vec());
}

#[test]
fn a_program_runs_in_place_and_a_script_is_copied() {
    let site = Site::new();
    site.write_program("in-place", "echo before");
    site.write_program("directives", "#!/bin/sh\n#SBATCH -c 1\necho before");
    site.write_program("windows", "\u{feff}#!/bin/sh\r\n\r\necho before\r\n");
    site.write("plain", "echo before $1");
    let ids = site
        .ok("for how in ./in-place ./directives ./windows 'plain x' '--script in-place' ''; do
        submit --hold $how <plain; done");
    assert_eq!(ids.lines().count(), 6);
    site.ok("for f in in-place directives windows plain; do echo 'echo after' >$f; done");
    let outputs = site.ok("gm-ctl release --all && gm-wait 1-6 && show --stdout 1-6");
    assert_eq!(outputs, "after\nbefore\nbefore\nbefore x\nbefore\nbefore");
}

#[test]
fn the_environment_is_captured_and_can_be_narrowed_but_is_never_shown() {
    let site = Site::new();
    let print = "sh -c 'echo $A-$B-$GRIDMILL_JOB_ID-$GRIDMILL_TASK_ID-$GRIDMILL_CORES; umask; cat'";
    let run = |flags: &str| {
        site.ok(&format!("umask 027; A=s3cret GRIDMILL_TASK_ID=9 submit --attach {flags} {print}"))
    };
    assert_eq!(run(""), "s3cret--1--1\n0027");
    assert_eq!(run("--export=ALL,B=hidden -c 2"), "s3cret-hidden-2--2\n0027");
    assert_eq!(run("--export=NONE --exclusive"), "--3--2\n0027");
    assert_eq!(run("--export=A -n 2"), "s3cret--4--2\n0027");
    let shown = site.ok("queue -av; queue -a --json; show -v 1-4; show --json 1-4; gm-jobs -l");
    assert!(!shown.contains("s3cret") && !shown.contains("hidden"));
    site.ok("gm-ctl clean --all");
    crate::support::wait_until("no environment is left", || site.ok("ls control/blobs").is_empty());
}

#[test]
fn streams_go_where_the_patterns_say() {
    let site = Site::new();
    site.write("in", "data\n");
    site.ok("submit --wait -J a/b -i in -o 'logs/%x-%j.out' -e %u.err --wrap 'cat; echo oops >&2'");
    assert_eq!(site.ok("cat logs/a_b-1.out $(id -un).err; show --stderr 1"), "data\noops\noops");
    site.ok("submit -W -o log echo one; submit -W -o log echo two; submit -W -o log --open-mode append echo three");
    assert_eq!(site.read("log"), "two\nthree\n");
}

#[test]
fn a_dry_run_prints_the_job_as_understood_and_makes_nothing() {
    let site = Site::unconfigured();
    let job = site.json("submit --dry-run --json -p nowhere -n 2 -c 3 --mem-per-cpu 1G -t 1-12:00:00 -o %j.log bin/fit -x");
    let expected = json!({
        "name": "fit", "executable": "bin/fit", "arguments": ["-x"], "stdin": null, "stdout": "%j.log", "stderr": null,
        "queue": "nowhere", "cores": 6, "processes": 2, "memory_mb": 6144, "wall_time_s": 129_600,
    });
    assert_eq!(job, [expected]);
    assert!(!site.control.exists());
}

#[test]
fn many_jobs_in_one_call_are_accepted_whole_or_not_at_all() {
    let site = Site::new();
    let good = r#"{"name":"make","executable":"sh","arguments":["-c","echo $X >made"],"environment":{"X":"x"}}
        {"executable":"cat","arguments":["made"],"dependency":"afterok:@make"}"#;
    site.write("bad.jsonl", format!("{good}\n{{\"executable\":\"true\",\"cores\":99}}"));
    site.fails("submit -f bad.jsonl", 1, "description 3: the job can never run");
    assert_eq!(site.ok("queue --all --quiet"), "");
    site.write("good.jsonl", good);
    assert_eq!(site.ok("submit --wait -A lab -f - <good.jsonl && show --stdout 2"), "1\n2\nx");
    assert_eq!(site.job("2")["account"], "lab");
}

#[test]
fn the_shipped_examples_work() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/share/examples");
    let site = Site::new();
    assert!(site.ok(&format!("submit --wait -f '{examples}/pipeline.jsonl'")).lines().count() > 1);
    site.ok(&format!("cp '{examples}/gridmill.toml' control/ && gridmill reload"));
}
