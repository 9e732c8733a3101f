//! The example back-end in `share`, called as its protocol says.

use crate::support::standin::StandIn;
use crate::support::{Site, gated, is_alive, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/share/backend/example");

#[test]
fn the_example_queues_runs_limits_and_cancels_jobs() {
    // The stand-in only lends its directory, and clears up.
    let (site, queue) = (Site::new(), StandIn::new("script"));
    let call = |line: &str| format!("{}; PATH='{EXAMPLE}':$PATH; {line}", queue.setup());
    let submit = |name: &str, request: &str| {
        let script = format!("cd {:?}; echo $GRIDMILL_BATCH_ID; {}", site.path(""), gated(name));
        site.write(&format!("{name}'s script"), script);
        site.ok(&call(&format!(
            "{request} GRIDMILL_LOG=$PWD/{name}.log submit \"$PWD/{name}'s script\" {name}"
        )))
    };
    let await_row = |row: &str| wait_until(row, || site.ok(&call("scan")).contains(row));

    assert_eq!(site.ok(&call("scan")), "");
    let ids = [submit("a", ""), submit("b", ""), submit("c", ""), submit("d", "GRIDMILL_TIME_S=1")];
    assert_eq!(ids, ["1", "2", "3", "4"]);
    let [_, second] = ["a", "b"].map(|name| site.pid_of(name));
    await_row("2 b running \n3 c waiting");
    assert_eq!(site.ok(&call("capacity")), "1 2 0");

    site.ok(&call("cancel 3 2"));
    await_row("2 b cancelled \n3 c cancelled \n4 d timeout");
    assert!(!is_alive(second) && !site.path("c.pid").exists());
    site.open_gate("a", 7);
    await_row("1 a exited 7");
    assert_eq!(site.read("a.log"), "1\n");
    site.fails(&call("GRIDMILL_PARTITION=other submit /dev/null e"), 1, "no partition other");
}
