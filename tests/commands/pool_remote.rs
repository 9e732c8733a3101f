//! Clusters that share the pool of a site through its gateway.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::gateway_publishing::{http, token_of};
use crate::support::clusters::{roomy, section};
use crate::support::diary::Diary;
use crate::support::{Site, gated, is_alive, signal, wait_until};

/// `rest` goes on from `[gateway]`.
fn hub(seats: u32, rest: &str) -> Site {
    Site::with_gateway(
        "name = 'hub'\nlog_level = 'debug'",
        &format!("{rest}\n[resource.seat]\ntotal = {seats}"),
    )
}

fn config(name: &str, address: &str, stanzas: &str) -> String {
    format!("name = '{name}'\npool = '{address}'\n{}", roomy(stanzas))
}

fn member(hub: &Site, name: &str, stanzas: &str) -> Site {
    Site::with_config(&config(name, &hub.token(&format!("--cluster {name}")), stanzas))
}

/// The ports from which a cluster's requests came.
fn requests(hub: &Site, cluster: &str, method: &str) -> Vec<String> {
    let (log, words) = (hub.gateway_log(), format!(" cluster {cluster} {method} /api/v1/pool 200"));
    let peers = log.lines().filter_map(|line| line.split_once(&words)?.0.rsplit(':').next());
    peers.map(String::from).collect()
}

#[test]
fn clusters_and_the_pools_own_site_never_exceed_it_and_pass_seats_on_promptly() {
    let hub = hub(1, "");
    let (sites, diary) = (["north", "south"].map(|it| member(&hub, it, "")), Diary::new(&hub));
    let [north, south] = &sites;
    north.submit_gated("first", "-r seat=1");
    north.pid_of("first");
    for (site, name) in [(north, "north"), (south, "south"), (&hub, "hub")] {
        site.ok(&format!("submit -r seat=1 -a 1-8 {}", diary.job(name, 1, 0.02)));
    }
    south.await_reason("1", "held by north (1: job 1)");
    hub.await_resource("seat", json!({ "reserved": 1, "waiting": 24 }));
    north.open_gate("first", 0);
    for site in [north, south, &hub] {
        site.ok("gm-wait --all");
    }
    assert_eq!((diary.peak(), diary.ends()), (1, 24));
    south.await_resource("seat", json!({ "reserved": 0, "waiting": 0 }));

    // Members look by themselves only once a second.
    let entries = diary.entries();
    let handovers = entries.windows(2).filter(|it| it[0].1 < 0 && it[0].0[..3] != it[1].0[..3]);
    let mut gaps = Vec::from_iter(handovers.map(|it| it[1].2 - it[0].2));
    gaps.sort();
    assert!(gaps.len() >= 12 && gaps[gaps.len() / 2] < 250, "{gaps:?} ms");
    let pools = [north, &hub].map(|it| it.json("infoprovider")[0]["resources"][0]["pool"].clone());
    assert!(pools[0].is_string() && pools[0] == pools[1]);
}

#[test]
fn a_scheduling_cycle_takes_one_request_on_a_connection_that_is_kept() {
    let hub = hub(1, "");
    let north = member(&hub, "north", "");
    north.ok("submit --wait -r seat=1 -a 1-30 true");
    hub.await_resource("seat", json!({ "reserved": 0 }));
    // Each gives a seat back and claims it again; a few more join the pool and leave it empty.
    let (mut ports, pushes) = (requests(&hub, "north", "POST"), requests(&hub, "north", "GET"));
    assert!((30..=35).contains(&ports.len()) && pushes.len() <= 40, "{ports:?} {pushes:?}");
    ports.sort();
    ports.dedup();
    assert!(ports.len() <= 2, "{ports:?}");

    let count = || ["GET", "POST"].map(|it| requests(&hub, "north", it).len());
    let before = count();
    north.ok("submit --wait sleep 3");
    assert!(count()[0] <= before[0] + 2 && count()[1] == before[1], "{before:?} {:?}", count());
}

#[test]
fn a_token_is_good_for_one_cluster_and_for_booking_only() {
    let hub = hub(2, "");
    let (south, address) = (member(&hub, "south", ""), hub.token("--cluster north"));
    south.submit_gated("held", "-r seat=1");
    south.pid_of("held");
    let north = Site::with_config(&config("south", &address, ""));
    let forged = "the token is of cluster north, which cannot speak for south";
    north.fails("submit -r seat=1 true", 1, forged);
    north.fails(&format!("gres --pool '{address}' run --cluster south -r seat=1 true"), 1, forged);
    assert!(hub.gateway_log().contains(forged));

    north.configure(&config("north", &address, "[resource.seat]\ntotal = 50"));
    north.fails("submit --wait -r seat=1 true", 0, "north may not declare resources");
    north.fails("gres check", 0, "north may not declare resources");
    north.fails("submit -r seat=3 true", 1, "the pool has 2");
    north.fails("gres set seat 50", 1, "north may not set a resource");
    north.fails("gres release south", 1, "north may not release another cluster");
    north.fails(&format!("gres --pool '{address}' serve --elim-dir ."), 1, "may not feed the pool");
    hub.await_resource("seat", json!({ "total": 2, "reserved": 1 }));

    north.fails(&format!("gres --pool '{}'", hub.token("ann")), 1, "needs a cluster's token");
    assert_eq!(http(&hub.gateway_url(), "GET", "/api/v1/pool", "").0, 401);
    assert_eq!(http(&address, "POST", "/api/v1/pool", r#"{"operation": 7}"#).0, 400);
    let said = north.ok("gridmill config; gres check; gres -v; infoprovider; cat control/log/*");
    assert!(!said.contains(token_of(&address)) && !hub.gateway_log().contains(token_of(&address)));
    north.configure(&format!("pool = '{address}'"));
    north.fails("gres check", 1, "needs name =");
}

#[test]
fn a_cluster_that_is_cut_off_takes_and_runs_what_it_can_and_reconciles() {
    let hub = hub(2, "");
    let (north, south) = (member(&hub, "north", ""), member(&hub, "south", ""));
    north.submit_gated("kept", "-r seat=1");
    north.submit_gated("ended", "-r seat=1");
    let _ = ["kept", "ended"].map(|it| north.pid_of(it));
    let gateway = hub.gateway_pid();
    signal(gateway, Signal::SIGSTOP);
    north.open_gate("ended", 0);
    let typo = format!("gres --pool '{}' 2>gres.log", hub.token("--cluster west"));
    let mut listing = north.spawn(&typo);
    north.fails(
        "submit -J next -r seat=1 true",
        0,
        "jobs that need the pool wait until it answers",
    );
    north.await_reason("3", "waits for the pool: ");
    north.ok("submit --wait true");
    assert!(!listing.await_exit().success() && north.read("gres.log").contains("does not answer"));
    assert_eq!(north.job("3")["state"], "queued");
    assert_eq!(hub.resource("seat")["reserved"], 2);

    signal(gateway, Signal::SIGKILL);
    wait_until("the gateway is replaced", || !is_alive(gateway) && hub.gateway_pid() != gateway);
    north.await_state("3", "finished");
    south.ok("submit -r seat=2 true");
    south.await_reason("1", "held by north (1: job 1)");
    north.open_gate("kept", 0);
    south.await_state("1", "finished");

    hub.ok("gridmill stop");
    north.fails("submit -r saet=1 true", 1, "did you mean \"seat\"");
    north.fails("submit -r seat=3 true", 1, "the pool has 2");
}

#[test]
fn gres_runs_and_an_operator_feeds_and_releases_through_the_gateway() {
    let hub = hub(1, "pool_operators = ['boss']");
    let (host, for_west) = (Site::unconfigured(), hub.token("--cluster west"));
    let [as_west, as_boss] =
        [for_west, hub.token("--cluster boss")].map(|it| format!("env GRIDMILL_POOL='{it}' gres"));
    let mut holder = host.spawn(&format!("{as_west} run -r seat=1 {}", gated("run")));
    host.pid_of("run");
    assert_eq!(hub.json("gres --jobs --json")[0]["cluster"], "west");
    host.fails(&format!("{as_boss} run --no-wait -r seat=1 true"), 124, "held by west");
    let mut waiter = host.spawn(&format!("{as_boss} run -q -r seat=1 true"));
    hub.await_resource("seat", json!({ "waiting": 1 }));
    let released = Instant::now();
    host.open_gate("run", 0);
    assert!(holder.await_exit().success() && waiter.await_exit().success());
    assert!(released.elapsed() < Duration::from_secs(8));

    let boss = member(&hub, "boss", "[resource.fed]\ninterval = '1s'");
    boss.ok("gres set extra 4");
    host.ok("mkdir scripts");
    host.write_program("scripts/gres.fed", "#!/bin/sh\nwhile echo 1 fed 7; do sleep 1; done\n");
    host.fails(&format!("{as_boss} serve"), 2, "--elim-dir");
    let _serve = host.spawn(&format!("{as_boss} serve --elim-dir scripts 2>serve.log"));
    hub.await_resource("fed", json!({ "total": 7, "state": "ok" }));
    assert_eq!(hub.resource("extra")["total"], 4);

    let south = member(&hub, "south", "");
    south.submit_gated("lost", "-r fed=7");
    south.pid_of("lost");
    south.kill_everything();
    assert_eq!(boss.ok("gres release south"), "south: released 1 booking");
}

#[test]
fn the_sites_policy_file_and_scripts_serve_its_members_whose_tokens_may_be_in_a_file() {
    let hub = Site::with_gateway("", "");
    hub.ok("mkdir control/pool");
    hub.write_program(
        "control/pool/gres.seat",
        "#!/bin/sh\nwhile echo 1 seat 5; do sleep 1; done\n",
    );
    let resource = section("Resource", &["RESOURCENAME TYPE INTERVAL", "seat Numeric 1"]);
    let limit = section("Limit", &["NAME = few", "PER_USER = all", "RESOURCE = [seat,2]"]);
    hub.write("control/pool/lsb.globalpolicies", resource + &limit);
    let top = "cluster_token_file = '../tokens'\n";
    let north = Site::with_config(&(top.to_owned() + &config("north", &hub.gateway_url(), "")));
    north.fails("submit -r seat=1 true", 1, "tokens");
    north.write("tokens", hub.token("--cluster north"));
    north.ok("submit --wait -r seat=2 true");
    north.fails("submit -r seat=3 true", 1, "few");

    north.submit_gated("holder", "-r seat=1");
    north.pid_of("holder");
    north.configure(&(top.to_owned() + &config("south", &hub.gateway_url(), "")));
    north.fails("gridmill reload", 1, "name cannot change while 1 job is booked");
}
