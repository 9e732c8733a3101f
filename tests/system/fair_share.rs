//! Fair share and the limits on each user, with real accounts.

use serde_json::Value;

use crate::estate::{Estate, Person};
use crate::support::{TWO_CORES, wait_until};

fn line_of(viewer: Person, user: Person) -> Option<Value> {
    viewer.json("gridmill shares --json").into_iter().find(|row| row["user"] == user.name)
}

#[test]
#[ignore = "needs root, to make accounts"]
fn the_next_free_slot_goes_to_another_user() {
    let site = Estate::start(TWO_CORES);
    let [first, second, _] = site.people();
    let array = first.ok("submit --array 1-50000 sleep 600");
    site.await_state(&format!("{array}.2"), "running");
    let job = second.ok("submit sleep 600");
    site.await_reason(&job, "waits for 1 core");
    first.ok(&format!("cancel {array}.1"));
    site.await_state(&job, "running");
    let line = line_of(second, first).unwrap();
    assert_eq!([&line["running"], &line["waiting"]], [1, 49_998]);

    // Short tasks are sent to the worker ahead of their turn.
    first.ok(&format!("cancel {array}"));
    let array = first.ok("submit --array 1-50000 true");
    site.await_state(&format!("{array}.20"), "finished");
    site.people()[2].ok("submit --wait true");
    assert!(line_of(first, first).unwrap()["waiting"].as_u64().unwrap() > 25_000);
}

#[test]
#[ignore = "needs root, to make accounts"]
fn usage_outlasts_cleaning_and_a_restart_and_is_counted_once() {
    let site = Estate::start(TWO_CORES);
    let [first, second, _] = site.people();
    let used = || line_of(first, first).unwrap()["core_seconds"].as_f64().unwrap();
    let job = first.ok("submit --wait -c 2 sleep 1");
    let before = used();
    assert!(before >= 1.9, "{before}");
    site.ok("gridmill reload");
    assert!((used() / before - 1.0).abs() < 0.01);
    first.ok(&format!("gm-ctl clean {job}"));
    site.ok("gridmill pause && gridmill stop");
    wait_until("all has left", || site.all_processes().is_empty());
    site.start_manager();
    assert!((used() / before - 1.0).abs() < 0.01);

    let [older, younger] = [first, second].map(|it| it.ok("submit -c 2 sleep 600"));
    site.ok("gridmill resume");
    site.await_state(&younger, "running");
    assert_eq!(site.job(&older)["state"], "queued");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn each_user_is_held_to_their_limits() {
    let limits = "[per_user]\nmax_running = 1\nmax_waiting = 5\n\
                  [user.USER1]\nmax_waiting = 8\nmax_running_cores = 1";
    let site = Estate::start(&format!("{TWO_CORES}{limits}"));
    let [first, second, _] = site.people();
    let ended = first.ok("submit --wait --array 1-2 true");
    let running = first.ok("submit sleep 600");
    site.await_state(&running, "running");
    first.fails("submit --array 1-6 true", "may have 5 (max_waiting)");
    let raced = first.ok("for n in $(seq 20); do submit true 2>/dev/null & done; wait");
    assert_eq!(raced.lines().count(), 5);
    let waiting = raced.lines().next().unwrap();
    site.await_reason(waiting, "limit of 1 running job (max_running)");

    first.ok(&format!("cancel {waiting}"));
    first.fails(&format!("gm-ctl rerun {ended}"), "so 2 more cannot be taken");
    first.ok(&format!("gm-ctl rerun {ended}.1"));
    assert!(first.ok("gridmill shares").contains("5/5"));

    second.fails("submit -c 2 true", "max_running_cores");
    let array = second.ok("submit --array 1-8 sleep 600");
    site.await_reason(&array, "the next task waits");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn where_usage_is_private_a_user_sees_their_own_line_and_their_accounts() {
    let accounts = "[account.a]\nmembers = [\"USER0\", \"USER1\"]\nshares = 3\n\
                    [account.b]\nmembers = [\"USER2\"]";
    let site = Estate::start(&format!("private_data = [\"usage\"]\n{TWO_CORES}{accounts}"));
    for (user, account) in site.people().into_iter().zip(["a", "a", "b"]) {
        user.ok(&format!("submit --wait -A {account} true"));
    }
    let first = site.people()[0];
    let seen = first.json("gridmill shares --json");
    let seen =
        seen.iter().map(|it| (it["account"].as_str(), it["user"].as_str(), it["due"].as_f64()));
    let expected = [(Some("a"), None, Some(0.75)), (Some("a"), Some(first.name), Some(0.375))];
    assert_eq!(Vec::from_iter(seen), expected);
    assert_eq!(site.json("gridmill shares --json").len(), 5);
}
