//! The private Slurm and sshd do what other tests rely on.

use std::fs;

use assert_cmd::assert::OutputAssertExt;

use crate::support::slurm::SlurmCluster;
use crate::support::sshd::Sshd;
use crate::support::{Site, gated, is_alive, parent_of, wait_until};

#[test]
#[ignore = "needs root and Slurm"]
fn a_slurm_cluster_keeps_to_loopback_outlives_its_controller_and_leaves_nothing() {
    let (site, slurm) = (Site::unconfigured(), SlurmCluster::start("north", 4));
    site.write("job", format!("#!/bin/sh\n{}\n", gated("job")));
    let id = site.ok(&format!("{}; sbatch --parsable -p other job", slurm.setup()));
    let job = site.pid_of("job");
    let held = slurm.ok("sbatch --parsable --hold --wrap true");

    let sockets = site.ok(&format!("ss -Hltnp | grep 'pid={},'", slurm.controller_pid()));
    assert!(sockets.lines().all(|line| line.contains(" 127.0.0.1:")), "{sockets}");
    slurm.stop_controller();
    slurm.command("squeue").assert().failure();
    slurm.start_controller();
    slurm.remove(&held);
    assert_eq!(slurm.ok("squeue -h -o '%i %T'"), format!("{id} RUNNING"));

    let processes = [job, parent_of(job), parent_of(parent_of(job)), slurm.controller_pid()];
    assert_eq!(processes.map(is_alive), [true; 4]);
    drop(slurm);
    wait_until("its processes have gone", || processes.map(is_alive) == [false; 4]);
}

#[test]
#[ignore = "needs root and OpenSSH"]
fn an_sshd_counts_logins_refuses_keys_cuts_connections_and_leaves_nothing() {
    let sshd = Sshd::start();
    let home = sshd.home().display().to_string();
    sshd.command("echo $HOME; pwd").assert().success().stdout(format!("{home}\n{home}\n"));
    sshd.allow_key(false);
    sshd.command("true").assert().code(255);
    assert_eq!((sshd.logins(), sshd.refusals()), (1, 1));

    sshd.allow_key(true);
    let mut client = sshd.command("echo $$ >draft; mv draft pid; exec sleep 600").spawn().unwrap();
    wait_until("the session runs", || sshd.home().join("pid").exists());
    let pid = fs::read_to_string(sshd.home().join("pid")).unwrap().trim().parse().unwrap();
    sshd.cut_connections();
    assert_eq!(client.wait().unwrap().code(), Some(255));
    sshd.command("exit 7").assert().code(7);

    sshd.stop();
    sshd.command("true").assert().code(255);
    sshd.restart();
    sshd.command("true").assert().success();
    assert_eq!((sshd.logins(), sshd.refusals(), is_alive(pid)), (4, 1, true));
    drop(sshd);
    wait_until("the session's command has gone", || !is_alive(pid));
}
