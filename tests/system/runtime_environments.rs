//! Runtime environments with a real Slurm, sshd and Environment Modules.

use std::fs;

use crate::support::conformance::{batch_id, site_with, submit_gated};
use crate::support::rte::{check, install};
use crate::support::slurm::SlurmCluster;
use crate::support::sshd::Sshd;
use crate::support::{Site, TWO_CORES};

#[test]
#[ignore = "needs root and Slurm"]
fn they_work_on_slurm() {
    let slurm = SlurmCluster::start("rte", 4);
    let site = site_with(&slurm.stanza());
    check(&site);

    install(&site, "NOTE", "joboption_nodeproperty_0=--comment=$joboption_lrms");
    let id = submit_gated(&site, "job", "--rte ENV/FOUR-CORES-PER-NODE --rte NOTE");
    let shown = slurm.ok(&format!("scontrol -o show job {}", batch_id(&site, &id)));
    assert!(shown.contains("NumCPUs=4") && shown.contains("Comment=SLURM"), "{shown}");
    site.open_gate("job", 0);
    assert_eq!(site.await_end(&id)["state"], "finished");
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn they_work_on_slurm_over_ssh() {
    let (slurm, sshd) = (SlurmCluster::start("rtefar", 2), Sshd::start());
    check(&site_with(&(slurm.stanza() + &sshd.stanza())));
}

#[test]
#[ignore = "needs Environment Modules"]
fn a_module_brings_the_program() {
    let site = Site::new();
    let (files, bin) = (site.path("modules"), site.path("bin"));
    site.configure(&format!(
        "{TWO_CORES}[rte.\"ENV/MODULES\".parameters]\nMODULES_USE = {files:?}"
    ));
    [&files.join("tool"), &bin].iter().for_each(|it| fs::create_dir_all(it).unwrap());
    site.write(
        "modules/tool/1.2",
        format!("#%Module\nprepend-path PATH {bin:?}\nsetenv TOOL 1.2\n"),
    );
    site.write_program("bin/tool", "#!/bin/sh\necho tool $TOOL\n");
    assert_eq!(
        site.ok("submit --attach --export NONE --rte 'ENV/MODULES tool/1.2' tool"),
        "tool 1.2"
    );

    let job = site.await_end(&site.ok("submit --rte 'ENV/MODULES absent' true"));
    assert_eq!(job["cause"], "rte");
    assert!(job["reason"].as_str().unwrap().contains("Unable to locate a modulefile"), "{job}");
}

#[test]
#[ignore = "needs root, Apptainer and a static BusyBox"]
fn a_copied_script_runs_in_a_container_with_its_staged_files() {
    let program = format!("{}/target/apptainer/bin/apptainer", crate::CHECKOUT);
    let site = Site::new();
    // Root in a container of its own may lack capabilities that Apptainer would pass on.
    site.configure(&format!(
        "{TWO_CORES}[rte.\"ENV/APPTAINER\".parameters]\nAPPTAINER_PROGRAM = {program:?}\n\
         APPTAINER_OPTIONS = \"--no-privs --no-mount tmp\"\nAPPTAINER_IMAGE = {:?}",
        site.path("image")
    ));
    site.ok(
        "mkdir -p image/bin image/etc && cp /bin/busybox image/bin && ln -s busybox image/bin/sh",
    );
    site.write("image/etc/where", "inside\n");
    site.write("in", "staged\n");
    let job = "--stage-in in --stage-out out --wrap 'busybox cat /etc/where in >out; exit 3'";
    let job = site.await_end(&site.ok(&format!("submit --rte ENV/APPTAINER {job}")));
    assert_eq!(job["exit_code"], 3, "{}", site.ok("show -e 1"));
    assert_eq!(site.read("control/work/0/1/files/out"), "inside\nstaged\n");
}
