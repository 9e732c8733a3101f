//! The administrator's hook, and mail. The mailer is a script that writes to a file.

use nix::sys::signal::Signal;

use crate::support::{Site, TWO_CORES, is_alive, signal, wait_until};

const NOTE: &str = "echo $GRIDMILL_ID $GRIDMILL_PREVIOUS_STATE-$GRIDMILL_STATE $GRIDMILL_CAUSE \
                    $GRIDMILL_EXIT_CODE >>../heard";

fn site_with_hook(script: &str, keys: &str) -> Site {
    let site = Site::with_config(&format!("{keys}\nhook.command = \"../hook\"\n{TWO_CORES}"));
    site.write_program("hook", format!("#!/bin/sh\n{script}\n"));
    site
}

/// Each mail adds its arguments and subject to `heard`, and is whole in `mail`.
fn site_with_mail() -> Site {
    let keys =
        "name = \"lab\"\n[mail]\ncommand = [\"sh\", \"../mailer\"]\nfrom = \"site@lab.invalid\"";
    let site = Site::with_config(&format!("{keys}\n{TWO_CORES}"));
    site.write(
        "mailer",
        "cat >../mail; echo \"$* $(sed -n 's/^Subject: //p' ../mail)\" >>../heard",
    );
    site
}

#[track_caller]
fn await_heard(site: &Site, last: &str) -> Vec<String> {
    wait_until(&format!("{last:?} is heard"), || site.read("heard").contains(&format!("{last}\n")));
    site.read("heard").lines().map(str::to_owned).collect()
}

fn await_log(site: &Site, part: &str) {
    wait_until(part, || site.read("control/log/manager_rCURRENT.log").contains(part));
}

#[test]
fn the_hook_hears_every_change_in_order() {
    let site = site_with_hook(NOTE, "");
    site.ok("submit --hold --retries 1 --wrap 'exit 3' && gm-ctl release 1");
    let expected = [
        "1 -accepted",
        "1 accepted-held",
        "1 held-queued",
        "1 queued-running",
        "1 running-queued exit 3",
        "1 queued-running",
        "1 running-failed exit 3",
    ];
    assert_eq!(await_heard(&site, expected[6]), expected);
}

#[test]
fn the_hook_hears_only_its_states_and_a_run_of_tasks_at_once() {
    let site = site_with_hook(NOTE, "hook.states = [\"finished\", \"cancelled\"]");
    site.ok("submit --hold -a 1-1000000 true && gm-ctl release 1.1 && gm-wait 1.1 && cancel 1");
    let expected = ["1.1 running-finished 0", "1.2-1000000 held-cancelled cancelled"];
    assert_eq!(await_heard(&site, expected[1]), expected);
}

#[test]
fn a_name_reaches_the_hook_as_text() {
    let script =
        "echo \"$GRIDMILL_JOB_NAME|$GRIDMILL_QUEUE|$GRIDMILL_NODE|$GRIDMILL_REASON\" >>../heard";
    let site = site_with_hook(script, "hook.states = [\"failed\"]");
    site.ok("submit -J '$(touch x); y' -a 5 false");
    await_heard(&site, "$(touch x); y|local|n1|exited with code 1");
}

#[test]
fn a_hook_that_hangs_or_fails_is_logged_and_harms_no_job() {
    let script =
        "[ $GRIDMILL_ID = 2 ] && echo broken >&2 && exit 9\nsleep 600 & echo $! >../hook.pid; wait";
    let site = site_with_hook(script, "hook.states = [\"running\"]\nhook.timeout = \"1s\"");
    site.ok("submit --wait true && submit --wait true");
    await_log(&site, "the hook for job 1 (running): it was killed after 1s");
    await_log(&site, "the hook for job 2 (running): it exited with 9: broken");
    let child = site.pid_of("hook");
    wait_until("the hook's child is gone", || !is_alive(child));
}

#[test]
fn nothing_is_lost_to_a_killed_manager_a_checkpoint_or_cleaning() {
    let script =
        format!("echo $$ >../hook.pid; until [ -e ../hook.go ]; do sleep 0.02; done; {NOTE}");
    let site = site_with_hook(
        &script,
        "hook.states = [\"running\", \"finished\", \"cancelled\"]\nhook.timeout = \"10m\"",
    );
    site.ok("submit --wait true");
    let hook = site.pid_of("hook");
    // Jobs go on while it is stuck.
    site.ok("submit --wait true && submit --hold true");
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    wait_until("the hook has gone with its manager", || !is_alive(hook));
    site.ok("gridmill stop; cancel 3 && gm-ctl clean --all && gridmill check");
    site.open_gate("hook", 0);
    site.ok("gridmill start");
    let expected = [
        "1 queued-running",
        "1 running-finished 0",
        "2 queued-running",
        "2 running-finished 0",
        "3 held-cancelled cancelled",
    ];
    assert_eq!(await_heard(&site, expected[4]), expected);

    // Only the one that was under way may be repeated.
    site.ok("gridmill stop && gridmill start && submit true");
    let heard = await_heard(&site, "4 running-finished 0");
    assert!(heard[5..].iter().all(|line| line.starts_with(['3', '4'])), "{heard:?}");
}

#[test]
fn an_idle_manager_stays_until_the_hook_has_heard_all() {
    let site = site_with_hook(&format!("sleep 0.7; {NOTE}"), "idle_timeout = \"1s\"");
    site.ok("submit true");
    await_heard(&site, "1 running-finished 0");
    wait_until("the manager has left", || site.processes().is_empty());
}

#[test]
fn a_reload_begins_and_ends_the_hook_and_without_one_nothing_is_kept() {
    let site = site_with_hook(NOTE, "hook.states = [\"finished\"]");
    let with_hook = site.read("control/gridmill.toml");
    site.configure(TWO_CORES);
    site.submit_gated("a", "");
    site.pid_of("a");
    site.ok("submit --wait true");
    assert!(!site.path("control/outbox").exists());
    site.configure(&with_hook);
    site.ok("gridmill reload");
    site.open_gate("a", 0);
    await_heard(&site, "1 running-finished 0");
    site.configure(TWO_CORES);
    site.ok("gridmill reload");
    wait_until("its tray is gone", || !site.path("control/outbox/hook").exists());
}

#[test]
fn mail_goes_out_on_the_occasions_asked_for_and_once_for_an_array() {
    let site = site_with_mail();
    site.run("submit --wait -J a -a 1-6%1 --mail-type ALL --mail-user a@x.invalid --wrap '[ $GRIDMILL_TASK_ID != 2 ]'").code(1);
    await_heard(&site, "Job 1 (a) on lab: failed");
    assert!(site.read("mail").contains("\nReason: of its tasks, 5 finished, 1 failed\n"));
    site.ok("submit --wait --mail-type FAIL --mail-user a@x.invalid true && submit --wait true");
    site.ok("submit -J b --mail-type end --mail-user b@x.invalid,c true");
    let expected = [
        "-i -- a@x.invalid Job 1 (a) on lab: running",
        "-i -- a@x.invalid Job 1 (a) on lab: failed",
        "-i -- b@x.invalid Job 4 (b) on lab: finished",
        "-i -- c Job 4 (b) on lab: finished",
    ];
    assert_eq!(await_heard(&site, expected[3]), expected);
}

#[test]
fn no_name_or_address_adds_a_header_or_an_option() {
    let site = site_with_mail();
    let job = |address: &str| {
        let notify = serde_json::json!([{"address": address, "states": ["finished"]}]);
        let name = "é\r\nBcc: e@x.invalid\n\n.";
        site.write(
            "job.json",
            serde_json::json!({"executable": "true", "name": name, "notify": notify}).to_string(),
        );
    };
    for address in ["a@x.invalid\nBcc: e", "-oQ/tmp", "|sh", "/tmp/file", "a b", "a,b", "a@b@c"] {
        job(address);
        site.fails("submit -f job.json", 1, "is not a mail address");
    }
    site.fails("submit --mail-user=-x true", 2, "is not a mail address");
    job("a@x.invalid");
    site.ok("submit -f job.json");
    await_heard(&site, "on lab: finished");
    let mail = site.read("mail");
    assert!(mail.starts_with("From: site@lab.invalid\nTo: a@x.invalid\nSubject: Job 1 (___Bcc: e@x.invalid__.) on lab: finished\nDate: "), "{mail}");
    assert!(mail.lines().all(|line| !line.starts_with(['B', '.'])) && !mail.contains('\r'));
}

#[test]
fn the_mail_directives_of_each_system_are_followed() {
    let site = site_with_mail();
    for (number, lines) in (1..).zip([
        "#SBATCH --mail-type=END\n#SBATCH --mail-user=u@x.invalid",
        "#PBS -M u@x.invalid -m ae",
        "#$ -m e -M u@x.invalid",
        "#BSUB -N -u u@x.invalid",
    ]) {
        site.write("job.sh", format!("#!/bin/sh\n{lines}\ntrue\n"));
        assert_eq!(site.ok("submit -D . job.sh 2>&1 >/dev/null | grep -c ignored || true"), "0");
        await_heard(&site, &format!("-i -- u@x.invalid Job {number} (job.sh) on lab: finished"));
        // Or the batch system would send it too.
        let stored = site.json(&format!("cat control/jobs/0/{number}/description")).remove(0);
        let directives = &stored["description"]["directives"];
        assert!(directives.is_object() && directives["passed"][0].is_null(), "{directives}");
    }
    site.write("job.sh", "#SBATCH --mail-type=END,REQUEUE --mail-user=u@x.invalid\n");
    site.fails("submit --hold job.sh", 0, "gridmill sends no mail for REQUEUE");
    site.ok("submit --mail-type BEGIN job.sh");
    await_heard(&site, "-i -- u@x.invalid Job 6 (job.sh) on lab: running");
}

#[test]
fn mail_goes_to_the_submitter_by_default() {
    let site = site_with_mail();
    site.ok("submit --mail-type BEGIN true");
    await_heard(&site, &format!("-i -- {} Job 1 (true) on lab: running", site.ok("id -un")));
}

#[test]
fn a_request_or_setting_that_would_do_nothing_is_named() {
    let site = Site::new();
    site.fails(
        "submit --mail-type END true",
        0,
        "no mail will be sent: gridmill.toml has no [mail] command",
    );
    site.fails("submit --mail-type REQUEUE true", 2, "gridmill sends no mail for REQUEUE");
    site_with_mail().fails("submit --mail-user a true", 0, "give --mail-type");
    for (keys, message) in [
        ("[hook]\nstates = [\"failed\"]", "[hook]: it lacks a command"),
        ("[hook]\ncommand = \"a b\"", "write a program, or a list"),
        ("[hook]\ncommand = \"a\"\nstates = [\"done\"]", "line 3"),
        ("[mail]\ncommand = \"a\"\nfrom = \"a\\nb\"", "is not a mail address"),
    ] {
        Site::with_config(keys).fails("submit true", 1, message);
    }
}
