//! The conformance suite, on the back-ends that need nothing installed.

use crate::support::Site;
use crate::support::conformance::{check, site_with};
use crate::support::standin::StandIn;

fn check_stand_in(backend: &str, more: &str) {
    let system = StandIn::new(backend);
    check(&site_with(&(system.stanza() + more)), Some(&|id| system.remove(id)));
}

#[test]
fn the_local_queue_conforms() {
    check(&Site::new(), None);
}

#[test]
fn the_example_script_back_end_conforms() {
    check_stand_in("script", "");
}

#[test]
fn a_stand_in_for_pbs_conforms() {
    check_stand_in("pbs", "");
}

#[test]
fn a_stand_in_for_torque_conforms() {
    check_stand_in("torque", "");
}

#[test]
fn a_stand_in_for_lsf_conforms() {
    check_stand_in("lsf", "");
}

#[test]
fn a_stand_in_for_loadleveler_conforms() {
    check_stand_in("loadleveler", "");
}

#[test]
fn a_stand_in_for_htcondor_conforms() {
    check_stand_in("htcondor", "");
}

#[test]
fn a_stand_in_for_htcondor_conforms_with_file_transfer() {
    check_stand_in("htcondor", "file_transfer = true");
}
