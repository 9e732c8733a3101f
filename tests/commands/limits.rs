//! The local node: its cores, memory and GPUs, the queues' limits, and enforcing them.

use crate::support::{Site, TWO_CORES, is_alive, wait_until};

/// Leaves a process that has no session, parent or variable in common with the job.
const DAEMON: &str = r#"(setsid env -i GRIDMILL_TEST_SITE=$GRIDMILL_TEST_SITE /bin/sh -c "trap \"\" TERM; echo \$\$ >daemon.pid; while :; do sleep 1; done" &)
    until [ -s daemon.pid ]; do sleep 0.02; done"#;

#[test]
fn the_time_limit_sends_term_and_then_kill_to_the_whole_tree() {
    let site = Site::new();
    site.write("job", format!("trap 'echo >termed' TERM\n{DAEMON}\nwhile :; do sleep 0.1; done"));
    site.fails("submit --wait -t 2s job", 137, "ran out of time");
    assert_eq!(site.job("1")["cause"], "time");
    assert!(site.path("termed").exists() && !is_alive(site.pid_of("daemon")));
    assert_eq!(site.ok("show --status 1"), "failed");
}

#[test]
fn a_job_that_finishes_leaves_no_daemon_behind() {
    let site = Site::new();
    site.write("job", DAEMON);
    site.ok("submit --wait job");
    assert!(!is_alive(site.pid_of("daemon")));
}

#[test]
fn memory_is_summed_over_the_tree_and_its_peak_is_recorded() {
    let site = Site::new();
    // Each `dd` fills a buffer of 40 MiB and then waits, on a pipe that nobody reads.
    site.write(
        "job",
        "for i in 1 2; do (setsid dd if=/dev/zero bs=40M count=1 | sleep 600 &); done; sleep 600",
    );
    site.fails("submit --wait --mem 60M job", 143, "ran out of memory");
    let job = site.job("1");
    assert_eq!(job["cause"], "memory");
    assert!(job["usage"]["peak_memory_kb"].as_u64().unwrap() > 60 << 10);

    site.ok("submit --wait --mem 60M dd if=/dev/zero of=/dev/null bs=40M count=50");
    let record = site.json("cat control/jobs/0/2/accounting").remove(0);
    assert!((40 << 10..60 << 10).contains(&record["peak_memory_kb"].as_u64().unwrap()), "{record}");
    assert!(
        record["user_ms"].as_u64().unwrap() + record["system_ms"].as_u64().unwrap() > 5,
        "{record}"
    );
    assert_eq!(site.json("gm-ctl clean --all; cat control/accounting/*")[1], record);
}

#[test]
fn gpus_are_given_by_identity_whole_or_in_shares_and_are_remembered_over_a_restart() {
    let site = Site::with_config("[node]\ncores = 8\ngpus = [\"GPU-a\", \"GPU-b\"]\n");
    let visible = |flags: &str| {
        site.ok(&format!("CUDA_VISIBLE_DEVICES=7 submit --attach {flags} --wrap 'echo \"<${{CUDA_VISIBLE_DEVICES-unset}}>\"'"))
    };
    assert_eq!([visible(""), visible("--gres gpu:2")], ["<>", "<GPU-a,GPU-b>"]);
    site.submit_gated("half", "--gpus 0.5");
    site.pid_of("half");
    site.ok("gridmill stop; gridmill start");
    assert_eq!(
        [visible("-G 0.5"), visible("-G 0.75"), visible("-G 1")],
        ["<GPU-a>", "<GPU-b>", "<GPU-b>"]
    );
    let both = site.ok("submit -G 2 true");
    assert_eq!(site.job(&both)["reason"], "waits for 2 GPUs; 1.5 of 2 free");
    site.fails("submit -G 3 true", 1, "needs 3 GPUs");
}

#[test]
fn gpus_are_detected_through_nvidia_smi_and_narrowed_by_the_environment() {
    let site = Site::unconfigured();
    site.write_program(
        "nvidia-smi",
        "#!/bin/sh\n[ \"$1\" = --query-gpu=uuid ] && printf 'GPU-1\\nGPU-2\\n'",
    );
    let detected = |prefix: &str| {
        site.json(&format!("PATH=$PWD:$PATH {prefix} gm-nodes --json"))[0]["gpu_ids"].to_string()
    };
    assert_eq!(
        [detected(""), detected("CUDA_VISIBLE_DEVICES=1")],
        [r#"["GPU-1","GPU-2"]"#, r#"["1"]"#]
    );
}

#[test]
fn a_queue_gives_defaults_refuses_excess_and_limits_how_many_run() {
    let queue = "[queue.short]\nmax_running = 1\nmax_cores = 1\nmax_time = \"1h\"\ndefault_memory = \"100M\"\n";
    let site = Site::with_config(&format!("default_queue = \"short\"\n{TWO_CORES}{queue}"));
    site.fails("submit -t 2h true", 1, "asks for 2h, but the queue allows 1h");
    site.fails("submit -c 2 true", 1, "asks for 2 cores, but the queue allows 1");
    site.fails("submit -p local -c 3 true", 1, "needs 3 cores, but node n1 has 2");
    site.submit_gated("first", "");
    site.ok("submit true; submit --wait -p local true");
    let job = site.job("2");
    assert_eq!(job["reason"], "queue short is at its limit of 1 running job");
    assert_eq!([&job["wall_time_s"], &job["memory_mb"]], [3600, 100]);
}

#[test]
fn only_a_job_that_will_be_gone_in_time_overtakes_a_large_one() {
    let site = Site::new();
    site.submit_gated("first", "-t 10");
    site.ok("submit -c 2 --wrap 'echo large >>order'; submit --wrap 'echo endless >>order'");
    site.ok("submit --wait -t 1 --wrap 'echo short >>order'");
    assert_eq!(site.job("2")["reason"], "waits for 2 cores; 1 of 2 free");
    assert_eq!(site.job("3")["reason"], "the free room is kept for job 2, which is ahead in line");
    site.open_gate("first", 0);
    wait_until("all have run", || site.read("order") == "short\nlarge\nendless\n");
}
