//! Jobs in workers that are started by hand.

use crate::support::{Site, wait_until};

#[test]
fn a_job_runs_where_it_was_submitted_or_in_scratch() {
    let site = Site::with_pilot_queue("");
    let mut pilot = site.start_pilot("w", "--idle 2s");
    assert_eq!(site.ok("submit --attach pwd"), site.ok("pwd"));
    assert!(pilot.await_exit().success());
    wait_until("x", || true);
}
