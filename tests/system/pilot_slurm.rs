//! Pilots on real Slurm.

use crate::estate::Estate;
use crate::support::slurm::SlurmCluster;
use crate::support::{Site, TWO_CORES, wait_until};

fn pilots(via: &str) -> String {
    format!("[queue.fast]\nbackend = \"pilot\"\nvia = {via}\npilot_idle = \"2s\"\n")
}

#[test]
#[ignore = "needs root and Slurm"]
fn two_clusters_feed_one_queue_and_the_pilots_leave_afterwards() {
    let clusters = ["east", "west"].map(|name| SlurmCluster::start(name, 2));
    let queues =
        format!("[queue.east]\n{}[queue.west]\n{}", clusters[0].stanza(), clusters[1].stanza());
    let site = Site::with_config(&format!(
        "{queues}{}pilot_cores = 2\nmax_waiting_pilots = 1",
        pilots(r#"["east", "west"]"#)
    ));
    let both = "echo $GRIDMILL_NODE >>nodes; until [ $(sort -u nodes | wc -l) -ge 2 ]; do sleep 0.05; done";
    site.ok(&format!("submit --wait -p fast --array 1-300 --wrap '{both}'"));
    assert_eq!(site.read("nodes").lines().count(), 300);
    wait_until("the pilots have left", || {
        clusters.iter().all(|it| it.ok("squeue --noheader").is_empty())
    });
    let ran = site.ok("queue --user pilot:fast --state finished -O queue");
    assert!(ran.contains("east") && ran.contains("west"), "{ran}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_whose_pilot_slurm_cancels_runs_again_in_another() {
    let slurm = SlurmCluster::start("pilots", 2);
    let site =
        Site::with_config(&format!("[queue.batch]\n{}{}", slurm.stanza(), pilots("\"batch\"")));
    let id = site.submit_gated("job", "-p fast");
    site.pid_of("job");
    slurm.ok("scancel --me");
    wait_until("it runs again", || site.job(&id)["attempt"] == 2);
    site.open_gate("job", 0);
    site.await_state(&id, "finished");
    site.ok("gridmill stop --kill");
    wait_until("the pilot has gone", || slurm.ok("squeue --noheader").is_empty());
}

#[test]
#[ignore = "needs root, to make accounts"]
fn in_a_shared_site_each_user_has_pilots_of_their_own() {
    let site = Estate::start(&format!("{TWO_CORES}{}", pilots("\"local\"")));
    let [first, second, _] = site.people();
    for person in [first, second] {
        person.ok("echo mine >in && submit -p fast --array 1-20 --stage-in in -o 'out.%a' --wrap 'id -un; cat in'");
    }
    for person in [first, second] {
        person.ok("gm-wait --all");
        assert_eq!(
            person.ok("cat out.* | sort -u | grep -v mine; stat -c %U out.* | sort -u"),
            format!("{0}\n{0}", person.name)
        );
    }
    wait_until("the pilots have left", || site.json("queue --user pilot:fast --json").is_empty());
}
