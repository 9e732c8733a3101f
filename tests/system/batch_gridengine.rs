//! Jobs on a real Grid Engine.

use crate::gridengine_cell::Cell;
use crate::support::conformance::{batch_id, check, site_with, submit_gated};
use crate::support::wait_until;

#[test]
#[ignore = "needs root and Grid Engine"]
fn grid_engine_conforms() {
    let cell = Cell::new();
    check(&site_with(&cell.stanza()), Some(&|id| cell.remove(id)));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn what_grid_engine_refuses_holds_or_kills_ends_with_its_cause() {
    let cell = Cell::new();
    let site = site_with(&(cell.stanza() + "hold_limit = \"1s\""));
    let reason = |id: &str, cause: &str| {
        let job = site.await_end(id);
        assert_eq!(job["cause"], cause, "{job}");
        job["reason"].as_str().unwrap().to_owned()
    };
    let refused = site.ok("submit --batch-option='-l nonsense=1' true");
    assert!(reason(&refused, "batch").contains("unknown resource \"nonsense\""));
    let stuck = site.ok("submit --batch-option='-i /absent/input' true");
    let why = reason(&stuck, "batch");
    assert!(why.contains("error state") && why.contains("/absent/input"), "{why}");
    reason(&site.ok("submit -t 2s sleep 60"), "time");

    site.write(
        "job.sh",
        "#!/bin/sh\n#$ -cwd -pe smp 2 -t 5-5\necho $NSLOTS $SGE_TASK_ID $JOB_ID\n",
    );
    let id = site.ok("submit --wait job.sh");
    assert_eq!(
        site.ok(&format!("show -o {id}")),
        format!("2 5 {}", batch_id(&site, &format!("{id}.5")))
    );

    let wide = submit_gated(&site, "wide", "-c 2");
    site.await_state(&wide, "running");
    let held = site.ok("submit true");
    cell.hold(&batch_id(&site, &held));
    assert!(reason(&held, "batch").starts_with("it was held in Grid Engine"));
    site.open_gate("wide", 0);
    wait_until("nothing is left there", || cell.output("qstat", &["-u", "*"]).trim().is_empty());
}
