//! A shared pool among real accounts, across mounts and namespaces, and on a disk that is full.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use assert_cmd::assert::OutputAssertExt;
use serde_json::json;

use crate::account::{Account, Group};
use crate::mount::Mount;
use crate::support::clusters::{Pool, roomy};
use crate::support::diary::Diary;
use crate::support::{Site, bin_directory, gated, wait_until};

#[test]
#[ignore = "needs root, to make accounts"]
fn accounts_of_one_group_share_a_pool_whatever_their_umask() {
    let (group, accounts) = (Group::new(), [Account::new(), Account::new()]);
    let (group, [first, second]) = (&group.0, accounts.each_ref().map(|account| &account.0));
    for mode in ["2770", "0770"] {
        let pool = Pool::new();
        let (host, diary) = (&pool.host, Diary::new(&pool.host));
        fs::set_permissions(host.path(""), Permissions::from_mode(0o755)).unwrap();
        host.ok(&format!("chgrp {group} pool && chmod {mode} pool"));
        host.ok("install -d bin && install -m 666 /dev/null diary.log");
        // The accounts may not be able to reach the checkout.
        let programs = ["gridmill", "gm-worker", "gm-wait", "gres", "submit"];
        let programs = programs.map(|name| bin_directory().join(name));
        host.command("install").args(programs).arg("bin").assert().success();
        let as_user = |user: &str, command: &str| {
            host.ok(&format!(
                "cd {user} && umask 077 && GRIDMILL_DIR=$PWD/control \
                 setpriv --reuid {user} --regid {user} --groups {group} ../bin/{command}"
            ))
        };
        for user in [first, second] {
            host.ok(&format!("install -d -m 700 -o {user} {user} {user}/control"));
            host.write("config", pool.config(user, ""));
            host.ok(&format!("install -o {user} config {user}/control/gridmill.toml"));
        }

        as_user(first, "gres set seat 3");
        for user in [first, second] {
            as_user(user, &format!("submit -a 1-20 -r seat=1 {}", diary.job(user, 1, 0.15)));
        }
        as_user(second, &format!("gres run -r seat=2 -- {}", diary.job("command", 2, 0.15)));
        for user in [first, second] {
            as_user(user, "gm-wait --timeout 60s 1");
        }
        assert_eq!((diary.starts().len(), diary.peak()), (41, 3), "mode {mode}");
        pool.await_resource("seat", json!({"reserved": 0}));
        assert_eq!(host.ok("find pool -perm /007"), "", "others were let in");
    }
}

/// A cluster with a mount of its own, so that no lock or inotify event passes to or from it.
fn remote(pool: &Pool, name: &str) -> (Site, Mount) {
    let site = Site::with_config(&format!("name = '{name}'\npool = '../mounted'\n{}", roomy("")));
    let export = pool.host.path("pool");
    let options = "attr_timeout=0,entry_timeout=0";
    let bindfs = ["bindfs", "--no-allow-other", "-o", options, export.to_str().unwrap()];
    let mount = Mount::new(&pool.host, &bindfs, &site.path("mounted"));
    (site, mount)
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_freed_unit_is_handed_over_where_no_event_tells_of_it() {
    let pool = Pool::of(2);
    let diary = Diary::new(&pool.host);
    let [(north, _first), (south, _second)] = ["north", "south"].map(|name| remote(&pool, name));
    north.submit_gated("holder", "-r seat=2");
    north.pid_of("holder");
    south.ok("submit -r seat=2 sh -c 'echo $$ >waiter.pid'");
    south.await_reason("1", "held by north");
    north.open_gate("holder", 0);
    south.pid_of("waiter");

    for site in [&north, &south] {
        site.ok(&format!("submit -a 1-10 -r seat=1 {}", diary.job("task", 1, 0.2)));
    }
    for site in [&north, &south] {
        site.ok("gm-wait --timeout 60s 2");
    }
    assert_eq!((diary.starts().len(), diary.peak()), (20, 2));
    pool.await_resource("seat", json!({"reserved": 0}));
}

#[test]
#[ignore = "needs root, bindfs and strace"]
fn a_booking_is_durable_before_its_job_is_executed_and_takes_no_lock() {
    let pool = Pool::of(1);
    let (site, _mount) = remote(&pool, "north");
    site.write_program("payload", "#!/bin/sh\n");
    site.ok("gridmill stop && submit -r seat=1 ./payload");
    // A slow sync would lose the race to any exec that did not wait for it.
    let mut manager = site.spawn(
        "strace -f -o trace -z -y -s 9000 -e inject=fsync:delay_enter=100ms \
         -e 'trace=/^(write|f(data)?sync|link(at)?|execve|flock|fcntl(64)?)$' gridmill run 2>log",
    );
    site.await_state("1", "finished");
    site.ok("gridmill stop");
    assert!(manager.await_exit().success(), "{}", site.read("log"));

    let trace = site.read("trace");
    let calls = Vec::from_iter(trace.lines());
    let next = |from: usize, parts: &[&str]| {
        let has_all = |call: &&str| parts.iter().all(|part| call.contains(part));
        let found = calls[from..].iter().position(has_all);
        from + found.unwrap_or_else(|| panic!("no {parts:?} from line {from} of:\n{trace}"))
    };
    let written = next(0, &["write(", "/mounted/ledger/draft-", r#"\"bookings\":[{"#]);
    let draft = calls[written].split(['<', '>']).nth(1).unwrap().rsplit('/').next().unwrap();
    let synced = next(written, &["sync(", draft]);
    let linked = next(synced, &["link", draft]);
    let durable = next(linked, &["sync(", "/mounted/ledger>"]);
    assert!(durable < next(0, &["execve(", "payload"]), "{trace}");

    let is_lock = |call: &&&str| call.contains("flock(") || call.contains("SETLK");
    let locks = Vec::from_iter(calls.iter().filter(is_lock));
    // The control directory has locks, which shows that the trace would have the pool's.
    assert!(!locks.is_empty() && !locks.iter().any(|it| it.contains("/mounted")), "{locks:#?}");
}

#[test]
#[ignore = "needs root, to make a PID namespace"]
fn the_lease_of_a_command_that_dies_out_of_sight_runs_out() {
    let pool = Pool::of(1);
    let [north] = pool.clusters(["north"], "");
    let _holder = pool.host.spawn(&format!(
        "unshare --pid --fork --mount-proc gres run --pool pool --lease 10s -r seat=1 -- {}",
        gated("holder")
    ));
    pool.host.pid_of("holder");
    north.submit_gated("waiter", "-r seat=1");
    // It outlives its lease, by renewing it.
    north.ok("submit --wait sleep 12");
    north.await_reason("1", "held by foreign (");

    pool.host.kill_everything();
    let died = Instant::now();
    north.pid_of("waiter");
    let waited = died.elapsed();
    assert!((Duration::from_secs(5)..Duration::from_secs(20)).contains(&waited), "{waited:?}");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_pool_on_a_full_disk_starts_no_job_that_needs_it_until_there_is_room() {
    let pool = Pool::new();
    let tmpfs = ["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs"];
    let _disk = Mount::new(&pool.host, &tmpfs, &pool.host.path("pool"));
    let [north] = pool.clusters(["north"], "[resource.seat]\ntotal = 2");
    north.submit_gated("running", "-r seat=1");
    north.pid_of("running");
    north.submit_gated("waiter", "--hold -r seat=1");
    pool.host.fails("LC_ALL=C cat /dev/zero >pool/filler", 1, "No space left");

    north.ok("gm-ctl release 2");
    north.await_reason("2", "No space left");
    north.fails("gres run -r seat=1 touch ran", 1, "No space left");
    north.ok("submit --wait true");
    north.open_gate("running", 0);
    north.await_state("1", "finished");
    assert!(!north.path("waiter.pid").exists() && !north.path("ran").exists());

    fs::remove_file(pool.host.path("pool/filler")).unwrap();
    north.pid_of("waiter");
    pool.await_resource("seat", json!({"reserved": 1, "available": 1}));
    wait_until("no draft is left", || !pool.host.ok("ls pool/ledger").contains("draft"));
}
