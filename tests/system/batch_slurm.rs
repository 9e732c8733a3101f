//! Jobs on a real Slurm.

use std::fs;

use crate::contest::Contest;
use crate::support::clusters::Pool;
use crate::support::conformance::{batch_id, check, config_with, site_with, submit_gated};
use crate::support::diary::Diary;
use crate::support::slurm::SlurmCluster;
use crate::support::{Site, wait_until};

/// Tasks that each note that they ran.
const COUNTED: &str = "sh -c 'echo $GRIDMILL_TASK_ID >>runs; sleep 0.1'";

#[track_caller]
fn assert_each_ran_once(site: &Site, id: &str, tasks: u32) {
    let job = site.await_end(id);
    assert_eq!(job["state"], "finished", "{job}");
    assert_eq!(site.ok("sort -n runs"), site.ok(&format!("seq {tasks}")));
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurm_conforms() {
    let slurm = SlurmCluster::start("conforms", 2);
    check(&site_with(&slurm.stanza()), Some(&|id| slurm.remove(id)));
}

#[test]
#[ignore = "needs root and Slurm"]
fn requests_and_directives_reach_slurm() {
    let slurm = SlurmCluster::start("requests", 2);
    let site = Site::unconfigured();
    site.ok(&format!("{}; gridmill init", slurm.setup()));
    let id = submit_gated(
        &site,
        "job",
        "-p other -c 2 --mem 30M -t 90s -A physics --batch-option=--comment=mine",
    );
    let shown = slurm.ok(&format!("scontrol -o show job {}", batch_id(&site, &id)));
    for part in [
        "Partition=other",
        "CPUs/Task=2",
        "MinMemoryNode=30M",
        "TimeLimit=00:02:00",
        "Account=physics",
        "Comment=mine",
        "Requeue=0",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    let waiting = site.ok("submit true");
    site.await_reason(&waiting, "waits in Slurm as job");
    site.open_gate("job", 0);
    let usage = &site.await_end(&id)["usage"];
    assert!(usage["peak_memory_kb"].as_u64() > Some(0), "{usage}");

    site.write("job.sh", "#!/bin/sh\n#SBATCH -p other -n 2 --array=7 --comment=kept\necho $SLURM_ARRAY_TASK_ID $SLURM_JOB_PARTITION\nsrun pwd\n");
    let here = site.ok("pwd -P");
    assert_eq!(site.ok("submit --wait job.sh 2>&1"), "3");
    assert_eq!(site.ok("show -o 3"), format!("7 other\n{here}\n{here}"));
    assert!(
        slurm
            .ok(&format!("scontrol -o show job {}", batch_id(&site, "3.7")))
            .contains("Comment=kept")
    );

    let job = site.await_end(&site.ok("submit -p absent true"));
    assert!(
        job["reason"].as_str().unwrap().contains("invalid partition specified: absent"),
        "{job}"
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_slurm_can_never_start_is_ended_with_its_reason() {
    let slurm = SlurmCluster::start("hopeless", 2);
    let site = site_with(&(slurm.stanza() + "hold_limit = \"1s\""));
    let job = site.await_end(&site.ok("submit -c 99 true"));
    assert_eq!(job["cause"], "batch", "{job}");
    wait_until("it has left Slurm", || slurm.ok("squeue -h").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_job_runs_once_with_the_manager_killed_between_sbatch_and_its_answer() {
    let slurm = SlurmCluster::start("kills", 2);
    let site = Site::new();
    fs::create_dir(site.path("bin")).unwrap();
    let sbatch = r#"#!/bin/sh
/usr/bin/sbatch "$@" || exit
cd "${0%/bin/*}"
echo >>count
[ $(($(wc -l <count) % 4)) != 0 ] || kill -s KILL $(sed 's/.*"pid":\([0-9]*\).*/\1/' control/run/manager.json)
"#;
    site.write_program("bin/sbatch", sbatch);
    let setup = format!("{}; PATH={}:$PATH", slurm.setup(), site.path("bin").display());
    site.configure(&config_with(&format!("backend = \"slurm\"\nsetup = {setup:?}")));
    assert_each_ran_once(&site, &site.ok(&format!("submit -a 1-40 {COUNTED}")), 40);
    assert!(site.ok("cat control/log/*").matches("is managing").count() >= 5);
    wait_until("nothing is left in Slurm", || slurm.ok("squeue -h").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_job_runs_once_with_slurmctld_stopped_and_restarted_mid_run() {
    let slurm = SlurmCluster::start("restarts", 2);
    let site = site_with(&(slurm.stanza() + "max_handed = 10"));
    let id = site.ok(&format!("submit -a 1-60 {COUNTED}"));
    let runs = || site.read("runs").lines().count();
    wait_until("some have run", || runs() >= 10);
    slurm.stop_controller();
    site.await_reason(&format!("{id}.60"), "Slurm cannot be reached");
    slurm.start_controller();
    wait_until("more have", || runs() >= 30);
    slurm.stop_controller();
    slurm.start_controller();
    assert_each_ran_once(&site, &id, 60);
}

/// Killed, it forgets its last seconds. It then starts jobs a second time, gives their ids to
/// others, and may cancel a job and drain its node when it finds that one running already.
#[test]
#[ignore = "needs root and Slurm"]
fn no_attempt_runs_twice_when_slurmctld_is_killed() {
    let slurm = SlurmCluster::start("forgets", 2);
    let site = site_with(&(slurm.stanza() + "max_handed = 10"));
    let id = site.ok("submit --retries 3 -a 1-40 sh -c 'echo $GRIDMILL_TASK_ID $GRIDMILL_ATTEMPT >>runs; sleep 0.1'");
    wait_until("some have run", || site.read("runs").lines().count() >= 15);
    slurm.kill_controller();
    slurm.start_controller();
    wait_until("all have ended", || {
        slurm.ok("! sinfo -h -o %t | grep -q dr || scontrol update nodename=n1 state=resume");
        !site.job(&id)["ended"].is_null()
    });
    assert_eq!(site.job(&id)["state"], "finished");
    assert_eq!(site.ok("sort runs | uniq -d"), "");
    assert_eq!(site.ok("cut -d ' ' -f 1 runs | sort -nu"), site.ok("seq 40"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn two_slurm_clusters_that_are_fed_by_submit_share_three_seats() {
    let pool = Pool::of(3);
    let diary = Diary::new(&pool.host);
    let clusters = ["north", "south"].map(|name| {
        let slurm = SlurmCluster::start(name, 8);
        let site = Site::with_config(&pool.config(name, &format!("[queue.q]\n{}", slurm.stanza())));
        (name, site, slurm)
    });
    for (name, site, _) in &clusters {
        site.ok(&format!("submit -p q -a 1-20 -r seat=1 {}", diary.job(name, 1, 1.5)));
        wait_until("the first has all the seats", || diary.starts().len() >= 3);
    }
    Contest::after(&diary, 40).assert_shared(3);
    pool.await_resource("seat", serde_json::json!({"reserved": 0, "waiting": 0}));
}
