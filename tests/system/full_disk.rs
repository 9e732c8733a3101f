//! A control directory on a disk that really is full.

use std::fs;

use crate::mount::Mount;
use crate::support::{Site, TWO_CORES, is_alive, wait_until};

fn small_disk(site: &Site) -> Mount {
    let command = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs"];
    let disk = Mount::new(site, &command, &site.control);
    site.configure(TWO_CORES);
    disk
}

fn fill(site: &Site) {
    site.fails("LC_ALL=C cat /dev/zero >control/filler", 1, "No space left");
}

fn free(site: &Site) {
    fs::remove_file(site.control.join("filler")).unwrap();
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_full_disk_refuses_new_jobs_while_the_others_end_or_wait() {
    let site = Site::unconfigured();
    let _disk = small_disk(&site);
    let [ending, cancelled] = ["ending", "cancelled"].map(|name| site.submit_gated(name, ""));
    site.pid_of("ending");
    let cancelled_pid = site.pid_of("cancelled");
    let [waiting, withdrawn] = ["waiting", "withdrawn"].map(|name| site.submit_gated(name, ""));
    fill(&site);

    site.fails("submit true >id", 1, "is full");
    assert_eq!(site.read("id"), "");
    assert_eq!(site.json("queue --all --json").len(), 4);

    site.open_gate("ending", 7);
    assert_eq!(site.await_end(&ending)["exit_code"], 7);
    site.ok(&format!("cancel {cancelled} {withdrawn}"));
    site.await_state(&cancelled, "cancelled");
    site.await_state(&withdrawn, "cancelled");
    assert!(!is_alive(cancelled_pid));
    wait_until("the waiting job blames the disk", || {
        site.job(&waiting)["reason"].as_str().is_some_and(|reason| reason.contains("disk"))
    });
    assert_eq!(site.read("waiting.pid"), "");

    free(&site);
    site.open_gate("waiting", 0);
    site.await_state(&waiting, "finished");
    assert_eq!(site.ok("submit --attach echo again"), "again");
    assert_eq!(site.job(&ending)["exit_code"], 7);
    assert_eq!(site.json("queue --all --json").len(), 5);
    assert_eq!(site.ok("gridmill check"), "");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_job_that_ends_on_a_full_disk_with_no_manager_keeps_its_status() {
    let site = Site::unconfigured();
    let _disk = small_disk(&site);
    let id = site.submit_gated("job", "");
    let pid = site.pid_of("job");
    site.ok("gridmill stop");
    fill(&site);
    site.open_gate("job", 7);
    wait_until("the job has exited", || !is_alive(pid));

    site.ok("gridmill start");
    assert_eq!(site.await_end(&id)["exit_code"], 7);
    free(&site);
    site.ok("submit --wait true");
    assert_eq!(site.ok("gridmill check"), "");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_first_submission_to_a_full_disk_leaves_nothing_in_the_way() {
    let site = Site::unconfigured();
    let _disk = small_disk(&site);
    fill(&site);
    site.fails("submit true", 1, "space left");
    free(&site);
    assert_eq!(site.ok("submit --wait true"), "1");
    assert_eq!(site.ok("gridmill check"), "");
}
