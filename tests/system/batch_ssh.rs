//! Jobs on a real Slurm behind a real sshd.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::conformance::{check, site_with, submit_gated};
use crate::support::slurm::SlurmCluster;
use crate::support::sshd::Sshd;
use crate::support::{Site, signal, wait_until};

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn slurm_over_ssh_conforms_on_one_connection() {
    let (slurm, sshd) = (SlurmCluster::start("far", 2), Sshd::start());
    let site = site_with(&(slurm.stanza() + &sshd.stanza()));
    let logins = sshd.logins();
    check(&site, Some(&|id| slurm.remove(id)));
    assert_eq!(sshd.logins(), logins + 1);
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_job_has_the_far_sides_login_environment_directories_and_programs() {
    let (slurm, sshd) = (SlurmCluster::start("login", 2), Sshd::start());
    let (site, home) = (Site::unconfigured(), sshd.home());
    let profile = format!(
        "echo Welcome\n{}\nexport THERE=yes PATH=$HOME/bin:$PATH\ngreet() {{ echo hello; }}\nexport -f greet\n",
        slurm.setup()
    );
    fs::write(home.join(".profile"), profile).unwrap();
    fs::write(home.join(".bashrc"), "echo noise\n").unwrap();
    ["bin", "work"].iter().for_each(|it| fs::create_dir(home.join(it)).unwrap());
    std::os::unix::fs::symlink("/bin/pwd", home.join("bin/only-there")).unwrap();
    let init = format!(
        "gridmill init --ssh cluster --ssh-option -F --ssh-option {} 2>&1",
        sshd.client_config().display()
    );
    let said = site.ok(&init);
    assert!(
        said.contains("[queue.cluster]\nbackend = \"slurm\"\nssh = \"cluster\"")
            && said.contains("2 cores"),
        "{said}"
    );

    let print =
        "bash -c 'greet; echo $THERE ${HERE-unset} $SENT ${SSH_CONNECTION-unset} $HOME; pwd'";
    let printed = site.ok(&format!("HERE=1 SENT=2 submit --attach --export ALL,SENT {print}"));
    assert_eq!(printed, format!("hello\nyes unset 2 unset {0}\n{0}", home.display()));
    site.ok("submit --wait -D work -o where only-there");
    assert_eq!(site.read("where").trim(), home.join("work").to_str().unwrap());
    for (flags, words) in
        [("-D absent true", "absent"), ("no-such-program", "program not found: no-such-program")]
    {
        let job = site.await_end(&site.ok(&format!("submit {flags}")));
        assert!(
            job["cause"] == "start" && job["reason"].as_str().unwrap().contains(words),
            "{job}"
        );
    }
    site.ok(
        "head -c 9000000 /dev/urandom >large; submit --wait -i large -o copy cat; cmp large copy",
    );
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_refused_login_is_not_repeated_until_a_person_logs_in() {
    let (slurm, sshd) = (SlurmCluster::start("refuses", 2), Sshd::start());
    let site = site_with(&(slurm.stanza() + &sshd.stanza()));
    sshd.allow_key(false);
    let id = site.ok("submit true");
    site.await_reason(&id, "run `gridmill login q`");
    site.ok("gridmill stop; gridmill start; gridmill queues");
    site.await_reason(&id, "run `gridmill login q`");
    assert_eq!(sshd.refusals(), 1);
    site.fails("gridmill login q", 1, "Permission denied");

    // As on a two-factor site, only the connection that a person has opened is of any use.
    sshd.allow_key(true);
    site.ok("gridmill login q");
    sshd.allow_key(false);
    site.ok(&format!("gm-wait {id}"));
    assert_eq!(sshd.refusals(), 2);
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn jobs_go_on_while_the_laptop_sleeps_and_their_output_is_whole() {
    let (slurm, sshd) = (SlurmCluster::start("sleeps", 2), Sshd::start());
    let site = site_with(&(slurm.stanza() + &sshd.stanza()));
    let talker = site.ok("submit sh -c 'echo early; until [ -e \"$0\" ]; do sleep 0.02; done; echo late' \"$PWD/job.go\"");
    let _follower = site.spawn(&format!("show --follow {talker} >followed"));
    let rest = submit_gated(&site, "job", "-a 1-3");
    site.await_reason(&format!("{rest}.3"), "waits in Slurm");
    wait_until("its first line is here", || site.read("followed") == "early\n");
    sshd.stop();
    site.await_reason(&talker, "cannot reach cluster");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    site.open_gate("job", 0);
    wait_until("all have run", || slurm.ok("squeue -h").is_empty());
    assert_eq!(site.job(&talker)["state"], "running");
    sshd.restart();
    site.ok(&format!("gm-wait {talker} {rest}"));
    wait_until("its last line is here", || site.read("followed") == "early\nlate\n");
}
