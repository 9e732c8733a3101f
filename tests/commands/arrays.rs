//! Arrays: their indexes, throttle, lines, and acting on some of their tasks.

use serde_json::json;

use crate::support::{Site, TWO_CORES, wait_until};

#[test]
fn each_index_runs_once_with_its_own_output() {
    let site = Site::new();
    site.ok("submit --wait --array 1-5:2,2000 -o 'out/%A.%4a' --wrap 'echo $GRIDMILL_TASK_ID'");
    assert_eq!(site.ok("ls out; show --stdout 1"), "1.0001\n1.0003\n1.0005\n1.2000\n1\n3\n5\n2000");
    assert_eq!(
        site.ok("queue --all --quiet; queue --all --quiet --tasks"),
        "1\n1.1\n1.3\n1.5\n1.2000"
    );
    let task = site.job("1.2000");
    assert_eq!(
        json!([task["job"], task["task"], task["node"], task["exit_code"]]),
        json!([1, 2000, "n1", 0])
    );
    assert_eq!(site.ok("submit -W -a 1-20 -o shared echo x >/dev/null; wc -l <shared"), "20");
}

#[test]
fn the_throttle_holds_although_cores_are_free() {
    let site = Site::with_config(&TWO_CORES.replace("cores = 2", "cores = 8"));
    site.submit_gated("task", "--array 1-6%2");
    wait_until("two run", || site.job("1")["tasks"] == json!({"running": 2, "queued": 4}));
    site.ok("submit --wait true");
    assert_eq!(site.job("1.3")["reason"], "the array runs at most 2 tasks at once");
    site.open_gate("task", 0);
    assert_eq!(site.await_end("1")["tasks"], json!({"finished": 6}));
}

#[test]
fn each_line_of_a_file_is_a_task_however_the_file_was_saved() {
    let site = Site::new();
    site.write("list", "\u{feff}a b\r\n\r\n$(c)\r\n-d");
    let output = site.ok(
        r#"submit --attach --each-line list --wrap 'echo "$GRIDMILL_TASK_ID:$1:$GRIDMILL_LINE"'"#,
    );
    assert_eq!(output, "1:a b:a b\n2:$(c):$(c)\n3:-d:-d");
}

#[test]
fn a_rerun_repeats_only_the_tasks_that_did_not_finish() {
    let site = Site::new();
    let body = "echo $GRIDMILL_TASK_ID >>ran; [ -e fixed ] || [ $GRIDMILL_TASK_ID != 2 ] || exit 9";
    site.fails(
        &format!("submit --wait -a 1-3 --wrap '{body}'"),
        9,
        "1 of 3 tasks did not finish; 1.2",
    );
    assert_eq!(site.ok("queue --tasks --state FAILED --quiet"), "1.2");
    assert_eq!(site.ok("touch fixed; gm-ctl rerun 1 && gm-wait 1 && sort ran"), "1\n2\n2\n3");
}

#[test]
fn the_largest_array_is_one_small_job_whose_ranges_can_be_acted_on() {
    let site = Site::new();
    site.ok("submit --hold --array 1-10000000 true; gm-ctl release 1.9999999-10000000; gm-wait 1.9999999-10000000");
    site.ok("cancel 1.1-5000000");
    assert_eq!(
        site.job("1")["tasks"],
        json!({"cancelled": 5_000_000, "held": 4_999_998, "finished": 2})
    );
    assert!(site.ok("du -sk control/jobs | cut -f1").parse::<u32>().unwrap() < 200);
}

#[test]
fn short_requeueable_tasks_are_handed_over_ahead_but_yield_to_a_higher_priority() {
    let site = Site::new();
    site.ok("submit --requeue --array 1-1000000 --wrap 'echo $GRIDMILL_TASK_ID >>ran'");
    wait_until("tasks are handed over ahead", || {
        site.read("control/jobs/0/1/tasks/0").contains("assigned")
    });
    site.ok("submit --wait --priority 1 -c 2 true; cancel 1");
    assert_eq!(site.await_end("1")["state"], "cancelled");
    assert_eq!(site.ok("sort ran | uniq -d"), "");
    assert_eq!(site.json("gm-nodes --json")[0]["cores_used"], 0);
}

#[test]
fn suspending_an_array_holds_its_waiting_tasks_until_it_continues() {
    let site = Site::new();
    site.submit_gated("task", "--array 1-5");
    wait_until("two run", || site.job("1")["tasks"]["running"] == 2);
    site.ok("gm-ctl suspend 1; submit --wait -c 2 true");
    assert_eq!(site.job("1")["tasks"], json!({"suspended": 2, "held": 3}));
    site.open_gate("task", 0);
    site.ok("gm-ctl continue 1; gm-wait 1");
    wait_until("no spare file is left", || !site.ok("ls -A control/work/0/1/0").contains(".tmp"));
}
