//! Snakemake's generic cluster executor, driving `submit`, `show --status` and `cancel`.

use std::fs::File;
use std::process::{Child, ExitStatus};

use nix::sys::signal::Signal;

use crate::support::{Site, eventually, is_alive, signal, wait_until};

struct Snakemake<'a> {
    site: &'a Site,
    process: Child,
}

impl Snakemake<'_> {
    fn start<'a>(site: &'a Site, submit_flags: &str, snakefile: &str) -> Snakemake<'a> {
        site.write("Snakefile", snakefile);
        let log = File::create(site.path("snakemake.log")).unwrap();
        let process = site
            // A test run in the background inherits an ignored SIGINT, and Python would keep that.
            .command("env")
            .args(["--default-signal=INT", "snakemake", "--executor", "cluster-generic"])
            .args(["--jobs", "4", "--scheduler", "greedy", "--seconds-between-status-checks", "1"])
            .arg("--cluster-generic-submit-cmd")
            .arg(format!("submit -J {{rule}} -c {{threads}} {submit_flags}"))
            .args(["--cluster-generic-status-cmd", "show --status"])
            .args(["--cluster-generic-cancel-cmd", "cancel"])
            .env("XDG_CACHE_HOME", site.path("cache"))
            .env_remove("SNAKEMAKE_PROFILE")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Snakemake { site, process }
    }

    #[track_caller]
    fn end(&mut self) -> ExitStatus {
        eventually("Snakemake has ended", || self.process.try_wait().unwrap())
    }
}

impl Drop for Snakemake<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.site.read("snakemake.log"));
        }
    }
}

const FAN_OUT_AND_IN: &str = r#"
rule total:
    input: expand("square/{n}", n=[1, 2, 3])
    output: "total"
    threads: 2
    shell: "echo $(cat {input}) on $GRIDMILL_CORES cores >{output}"

rule square:
    input: "numbers"
    output: "square/{n}"
    shell: "n=$(sed -n {wildcards.n}p {input}); echo $((n * n)) >{output}"

rule numbers:
    output: "numbers"
    shell: "seq 4 6 >{output}"
"#;

const ENDLESS: &str = r#"
rule endless:
    output: "never"
    shell: "echo $$ >rule.pid; exec sleep 600"
"#;

#[test]
#[ignore = "needs Snakemake and its cluster-generic executor"]
fn a_workflow_fans_out_and_in() {
    let site = Site::new();
    assert!(Snakemake::start(&site, "", FAN_OUT_AND_IN).end().success());
    assert_eq!(site.read("total"), "16 25 36 on 2 cores\n");
    let jobs = site.json("queue --all --json");
    let names: Vec<_> = jobs.iter().map(|job| &job["name"]).collect();
    assert_eq!(names, ["numbers", "square", "square", "square", "total"]);
    assert!(jobs.iter().all(|job| job["state"] == "finished"), "{jobs:?}");
}

#[test]
#[ignore = "needs Snakemake and its cluster-generic executor"]
fn a_rule_killed_for_time_fails_the_workflow() {
    let site = Site::new();
    let mut snakemake = Snakemake::start(&site, "-t 2s", ENDLESS);
    assert_eq!(snakemake.end().code(), Some(1));
    assert!(site.read("snakemake.log").contains("Error in rule endless"));
    assert_eq!(site.job("1")["cause"], "time");
}

#[test]
#[ignore = "needs Snakemake and its cluster-generic executor"]
fn an_interrupt_cancels_the_running_job() {
    let site = Site::new();
    let mut snakemake = Snakemake::start(&site, "", ENDLESS);
    let rule = site.pid_of("rule");
    signal(snakemake.process.id().cast_signed(), Signal::SIGINT);
    assert!(!snakemake.end().success());
    assert_eq!(site.await_end("1")["state"], "cancelled");
    wait_until("the rule's process has gone", || !is_alive(rule));
}
