//! The batch queues of a shared site: each user's jobs are their own to the batch system, and no
//! user's trouble is another's.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::CHECKOUT;
use crate::estate::{Estate, Person};
use crate::support::slurm::SlurmCluster;
use crate::support::sshd::Sshd;
use crate::support::{eventually, is_alive, signal, wait_until};

fn site_with(stanza: &str) -> Estate {
    Estate::start(&format!("default_queue = 'q'\n[queue.q]\n{stanza}"))
}

/// Each task adds its id to the user's `ran`, and ends once they have a file `go`.
fn submit_gated(user: Person, flags: &str) -> String {
    let script =
        "echo $GRIDMILL_JOB_ID.$GRIDMILL_TASK_ID >>ran; until [ -e go ]; do sleep 0.05; done";
    user.ok(&format!("submit {flags} --wrap '{script}'"))
}

fn assert_each_ran_once(user: Person, count: usize) {
    assert_eq!(user.ok("wc -l <ran; sort -u ran | wc -l"), format!("{count}\n{count}"));
}

fn deputy_of(site: &Estate, user: Person) -> i32 {
    let line =
        format!("ps -L -U {} -o comm= -o pid= | sed -n 's/^courier *//p' | sort -u", user.name);
    eventually("the user has one deputy", || site.ok(&line).parse().ok())
}

fn batch_id(site: &Estate, id: &str) -> String {
    eventually("it is handed over", || site.job(id)["batch_id"].as_str().map(str::to_owned))
}

#[test]
#[ignore = "needs root and Slurm"]
fn jobs_are_their_users_own_to_slurm() {
    let slurm = SlurmCluster::start("own", 2);
    let site = site_with(&slurm.stanza());
    let [first, second, _] = site.people();
    for user in [first, second] {
        let script =
            "printf '#!/bin/sh\\nid; touch made; echo wrong >&2; exit 7\\n' | submit -e err";
        let id = user.ok(script);
        let job = site.await_end(&id);
        assert_eq!(job["exit_code"], 7, "{job}");
        assert_eq!(user.ok(&format!("show --stdout {id}; cat err")), user.ok("id; echo wrong"));
        let output = job["stdout"].as_str().unwrap();
        assert_eq!(user.ok(&format!("stat -c %U made err {output} | uniq")), user.name);
        let shown = slurm.ok(&format!("scontrol show job {}", batch_id(&site, &id)));
        assert!(shown.contains(&format!("UserId={}(", user.name)), "{shown}");
    }

    let running = submit_gated(first, "-c 2");
    site.await_state(&running, "running");
    let waiting = submit_gated(second, "");
    site.await_reason(&waiting, "waits in Slurm");
    for (user, id) in [(second, waiting), (first, running)] {
        user.ok(&format!("cancel {id}"));
        assert_eq!(site.await_end(&id)["cause"], "cancelled");
    }
    wait_until("Slurm has neither", || slurm.ok("squeue -h").is_empty());
    second.ok("test ! -e ran");

    // A deputy that was started before the change has the old groups.
    site.ok(&site.named("usermod -aG RED USER1"));
    let before = deputy_of(&site, second);
    second.ok("submit --wait true");
    let groups = site.ok(&format!("ps -o supgid= -p {}", deputy_of(&site, second)));
    assert_eq!((groups.split(',').count(), is_alive(before)), (3, false));

    assert_eq!(
        site.json("gridmill queues --json")
            .iter()
            .filter(|it| it["name"] == "q" && it["cores"] == 2)
            .count(),
        1
    );
    let deputies = [first, second].map(|it| deputy_of(&site, it));
    site.ok("gridmill stop");
    wait_until("the deputies have left", || !deputies.into_iter().any(is_alive));
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_job_runs_once_though_the_manager_and_the_deputies_are_killed() {
    let slurm = SlurmCluster::start("once", 4);
    // The answer to a submission is withheld for as long as its user has a file `mute`.
    let mute = "sbatch() { command sbatch \"$@\"; while [ -e \"$gm_own/mute\" ]; do touch \"$gm_own/muted\"; sleep 0.05; done; }";
    let setup = format!("{}; gm_own=$PWD/../$USER; {mute}", slurm.setup());
    let site = site_with(&format!("backend = 'slurm'\nsetup = {setup:?}"));
    let [first, second, _] = site.people();
    let mut ids = Vec::new();
    for kills_manager in [false, true] {
        for user in [first, second] {
            user.ok("rm -f muted; touch mute");
            ids.push(submit_gated(user, "-a 1-3"));
            wait_until("Slurm has one", || site.path(user.name).join("muted").exists());
        }
        if kills_manager {
            let manager = site.manager_pid().unwrap();
            signal(manager, Signal::SIGKILL);
            wait_until("the manager has gone", || !is_alive(manager));
        }
        for user in [first, second] {
            if !kills_manager {
                user.ok(&format!("kill -KILL {}", deputy_of(&site, user)));
            }
            user.ok("rm mute");
        }
        site.start_manager();
        ids.iter()
            .for_each(|id| (1..=3).for_each(|task| _ = batch_id(&site, &format!("{id}.{task}"))));
    }
    // These end with no deputy there to see it.
    for user in [first, second] {
        user.ok(&format!("kill -KILL {}; touch go", deputy_of(&site, user)));
    }
    site.ok(&format!("gm-wait {}", ids.join(" ")));
    [first, second].into_iter().for_each(|user| assert_each_ran_once(user, 6));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_stopped_deputy_delays_nobody_else_and_is_replaced() {
    let slurm = SlurmCluster::start("stopped", 4);
    let site = site_with(&slurm.stanza());
    let [first, second, _] = site.people();
    let running = submit_gated(first, "");
    site.await_state(&running, "running");
    let stopped = deputy_of(&site, first);
    first.ok(&format!("kill -STOP {stopped}; touch go"));
    let ahead = submit_gated(first, "-a 1-8");
    assert_eq!(second.ok("submit --attach echo served"), "served");
    assert!(is_alive(stopped) && site.job(&running)["state"] == "running");

    first.ok(&format!("gm-wait {running} {ahead}"));
    assert!(!is_alive(stopped));
    assert_each_ran_once(first, 9);
}

#[test]
#[ignore = "needs root and Slurm"]
fn max_handed_is_for_all_users_but_one_who_is_out_of_touch_loses_their_places() {
    let slurm = SlurmCluster::start("places", 4);
    let site = site_with(&(slurm.stanza() + "max_handed = 2\ncommand_timeout = '4s'"));
    let [first, second, _] = site.people();
    let running = submit_gated(first, "-a 1-2");
    site.await_state(&format!("{running}.2"), "running");
    let waiting = second.ok("submit true");
    site.await_reason(&waiting, "limit of 2 jobs");

    // No deputy of theirs can start now.
    let deputy = deputy_of(&site, first);
    first.ok(&format!("chmod 0 $GRIDMILL_DIR/work/{}/run; kill -KILL {deputy}", first.name));
    site.await_reason(&format!("{running}.2"), "Permission denied");
    second.ok(&format!("gm-wait {waiting}"));
    first.ok(&format!(
        "chmod 700 $GRIDMILL_DIR/work/{}/run; touch go; gm-wait {running}",
        first.name
    ));
    assert_each_ran_once(first, 2);
}

#[test]
#[ignore = "needs root and Slurm"]
fn jobs_that_slurm_leaves_waiting_do_not_take_every_place() {
    let slurm = SlurmCluster::start("share", 2);
    let site = site_with(&(slurm.stanza() + "max_handed = 6"));
    let [first, second, _] = site.people();
    let late = first.ok("submit -a 1-10 --batch-option=--begin=now+1hour true");
    site.await_reason(&format!("{late}.3"), "waits in Slurm");
    site.await_reason(&format!("{late}.4"), "kept for other users");
    second.ok("submit --wait -a 1-4 true");
    assert_eq!(slurm.ok(&format!("squeue -h -u {} | wc -l", first.name)), "3");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_user_who_is_no_longer_allowed_gets_failed_jobs() {
    let slurm = SlurmCluster::start("denied", 2);
    let site = site_with(&(slurm.stanza() + "command_timeout = '4s'"));
    let [first, second, third] = site.people();
    let running = submit_gated(second, "");
    site.await_state(&running, "running");
    let held = [second, third].map(|it| it.ok("submit --hold -a 1-40 true"));
    site.ok(&site.named("echo 'allow = [\"USER0\"]' >>control/shared.toml"));
    // One has a deputy, and the other has none.
    for id in held {
        site.ok(&format!("gm-ctl release {id}"));
        site.await_end(&id);
        let job = site.job(&format!("{id}.40"));
        assert!(job["reason"].as_str().unwrap().contains("not in allow"), "{job}");
    }
    assert_eq!(site.job(&running)["state"], "running");
    signal(deputy_of(&site, second), Signal::SIGKILL);
    let job = site.await_end(&running);
    assert!(job["reason"].as_str().unwrap().contains("Slurm may still have the job"), "{job}");
    first.ok("submit --wait true");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_user_cannot_forge_another_s_result() {
    let slurm = SlurmCluster::start("forge", 4);
    let stanza = slurm.stanza();
    let site = site_with(&format!("{stanza}[queue.apart]\n{stanza}directory = 'spool'"));
    let [first, second, third] = site.people();
    site.ok("mkdir -m 777 control/spool");
    let apart = submit_gated(first, "-p apart");
    site.await_reason(&apart, "mode 1777");
    site.ok("chmod 1777 control/spool");

    let forged = "printf 'gridmill start 1 1 n1 1\\ngridmill end 2 9 .\\n'";
    let ids = [submit_gated(first, ""), apart];
    for id in &ids {
        site.await_state(id, "running");
    }
    let own = submit_gated(second, "");
    site.await_state(&own, "running");
    let records = site.ok("find $PWD/control/spool $PWD/control/work -name '*.run'");
    let theirs = Vec::from_iter(records.lines().filter(|it| it.contains(first.name)));
    assert_eq!(theirs.len(), 2, "{records}");
    for record in &theirs {
        second.fails(&format!("{forged} >>{record}"), "Permission denied");
        second.fails(&format!("mv $(dirname {record}) $(dirname {record}).old"), "mv: cannot");
        let directory = format!("$GRIDMILL_DIR/work/{}/batch/q", second.name);
        second.ok(&format!("{forged} >{directory}/$(basename {record})"));
    }
    // Their deputy has read its directory since then.
    second.ok(&format!("touch go; gm-wait {own}"));
    assert!(ids.iter().all(|id| site.job(id)["state"] == "running"));
    first.ok(&format!("touch go; gm-wait {}", ids.join(" ")));
    assert_eq!(first.ok("submit -p apart --attach id -un"), first.name);

    // A directory that is planted where another user's would be is not used.
    let planted = site.ok("echo $PWD/control/spool/*").replace(first.name, third.name);
    second.ok(&format!("mkdir -m 777 {planted}"));
    site.await_reason(&third.ok("submit -p apart true"), "have it removed");
    assert_eq!(second.ok(&format!("ls {planted}")), "");
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn each_user_has_their_own_connection_and_login() {
    let (slurm, sshd) = (SlurmCluster::start("logins", 2), Sshd::start());
    let site = site_with("");
    let [first, second, _] = site.people();
    let keys = sshd.home().parent().unwrap().display().to_string();
    site.ok(&format!("chmod -R a+rX {keys}; chmod 600 {keys}/host_key; mkdir -m 1777 far"));
    let (stanzas, far) = (slurm.stanza() + &sshd.stanza(), site.path("far"));
    site.configure(&format!("default_queue = 'q'\n[queue.q]\n{stanzas}directory = {far:?}"));
    // sshd refuses an account until it is unlocked.
    let unlock = |user: Person| site.ok(&format!("usermod -p '*' {}", user.name));
    unlock(first);
    site.ok("gridmill reload");

    let refused = second.ok("submit id -un");
    site.await_reason(&refused, "run `gridmill login q`");
    assert_eq!(first.ok("submit --attach id -un"), first.name);
    second.fails("gridmill login q", "Permission denied");
    unlock(second);
    second.ok("gridmill login q >/dev/null 2>&1");
    assert_eq!(second.ok(&format!("gm-wait {refused}; show --stdout {refused}")), second.name);

    let queues = site.json("gridmill queues --json");
    assert!(queues.iter().all(|it| it["error"].is_null()), "{queues:?}");
    assert_eq!(sshd.logins(), 2);
}

#[test]
#[ignore = "needs root, to make accounts"]
fn one_user_s_limit_closes_the_queue_for_them_alone_and_the_rate_is_for_all() {
    let setup = "export TINY_QUEUE=$PWD/../$USER/tiny";
    let stanza =
        format!("backend = 'script'\nscripts = 'tiny'\nsetup = '{setup}'\nsubmit_rate = '2/s'");
    let site = site_with(&format!("{stanza}\n[queue.here]"));
    let [first, second, third] = site.people();
    site.ok(&format!(
        "cp -r {CHECKOUT}/share/backend/example control/tiny; chmod -R a+rX control/tiny"
    ));
    let limit =
        format!("[ $USER != {} ] || {{ echo over your limit >\\&2; exit 75; }}", first.name);
    site.ok(&format!("sed -i '1s/$/\\n{limit}/' control/tiny/submit"));

    let limited = first.ok("submit -a 1-50 true");
    site.await_reason(&limited, "over your limit");
    assert_eq!(first.ok("submit -p q,here --attach printenv GRIDMILL_QUEUE"), "here");
    let began = Instant::now();
    let ids = [second, third].map(|it| it.ok("submit -a 1-4 true"));
    assert!(!site.job(&format!("{}.4", ids[1]))["reason"].to_string().contains("your limit"));
    site.ok(&format!("gm-wait {}", ids.join(" ")));
    assert!(began.elapsed() >= Duration::from_millis(3500));

    // Jobs that an outage holds back do not wait for ever once their user is refused.
    site.ok("chmod 0 control/tiny/submit control/tiny/scan");
    let stranded = second.ok("submit true");
    site.await_reason(&stranded, "cannot be reached");
    site.ok(&site.named("echo 'deny = [\"USER1\"]' >>control/shared.toml"));
    assert_eq!(site.await_end(&stranded)["cause"], "start");
}
