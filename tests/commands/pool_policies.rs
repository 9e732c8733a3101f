//! `lsb.globalpolicies`: limits that count over all clusters, mistakes in it, and `gres check`.

use serde_json::json;

use crate::support::Site;
use crate::support::clusters::{Pool, section};

fn seats(total: u32) -> String {
    section("Resource", &["RESOURCENAME TYPE", "seat Numeric"])
        + &section("ResourceMap", &["RESOURCENAME LOCATION", &format!("seat ({total}@[all])")])
}

fn limited(limit: &[&str]) -> (Pool, [Site; 2]) {
    let pool = Pool::new();
    pool.set_policies(&[seats(10), section("Limit", &[&["NAME = cap"], limit].concat())]);
    let clusters = pool.clusters(["north", "south"], "");
    (pool, clusters)
}

#[test]
fn a_limit_per_user_counts_over_all_clusters_and_refuses_what_is_above_it() {
    let (_pool, [north, south]) = limited(&["PER_USER = all", "RESOURCE = [seat,3]"]);
    south.fails("submit -r seat=4 true", 1, "needs 4 seat, but limit cap allows 3");
    north.submit_gated("holder", "-r seat=2");
    north.pid_of("holder");
    south.ok("submit --wait -r seat=1 true; submit -r seat=2 true");
    south.await_reason("2", "limit cap: 2 of 3 seat");
    north.open_gate("holder", 0);
    south.await_state("2", "finished");
}

#[test]
fn a_limit_on_another_user_binds_nobody_else() {
    let (_pool, [north, _]) = limited(&["USERS = somebody-else", "RESOURCE = [seat,3]"]);
    north.ok("submit --wait -r seat=10 true");
}

#[test]
fn a_limit_per_project_counts_each_project_over_all_clusters() {
    let (_pool, [north, south]) = limited(&["PER_PROJECT = all", "RESOURCE = [seat,2]"]);
    north.submit_gated("holder", "-A wing -r seat=2");
    north.pid_of("holder");
    south.ok("submit -A wing -r seat=1 true; submit --wait -A hull -r seat=2 true");
    south.await_reason("1", "limit cap: 2 of 2 seat");
    north.open_gate("holder", 0);
    south.await_state("1", "finished");
}

#[test]
fn a_limit_on_jobs_or_slots_binds_jobs_that_ask_for_no_resource() {
    for (cap, reason) in [("JOBS = 1", "1 of 1 running jobs"), ("SLOTS = 3", "2 of 3 booked cores")]
    {
        let (_pool, [north, south]) = limited(&["PROJECTS = wing", cap]);
        north.submit_gated("holder", "-A wing -c 2");
        north.pid_of("holder");
        south.ok("submit -A wing -c 2 true; submit --wait -A hull -c 4 true");
        south.await_reason("1", reason);
        north.open_gate("holder", 0);
        south.await_state("1", "finished");
    }
}

#[test]
fn a_bad_policy_file_names_its_line_and_the_old_one_stays_until_it_is_mended() {
    let pool = Pool::new();
    pool.set_policies(&[seats(2)]);
    let [north] = pool.clusters(["north"], "");
    north.ok("submit --wait -r seat=2 true");

    pool.set_policies(&[seats(5), section("Limit", &["USERS = all", "JOBS = many"])]);
    let line = "lsb.globalpolicies, line 11: JOBS";
    north.fails("gres check", 1, line);
    north.fails("gres serve", 1, line);
    north.fails("gres", 0, line);
    north.fails("submit --wait -r seat=2 true", 0, line);
    north.fails("submit -r seat=5 true", 1, "the pool has 2");

    pool.set_policies(&[seats(5)]);
    north.ok("gres check && submit --wait -r seat=5 true");
}

#[test]
fn a_manager_takes_in_an_edited_policy_file_by_itself() {
    let (pool, [north, _]) = limited(&["PER_USER = all", "JOBS = 1"]);
    north.ok("submit sleep 600");
    north.submit_gated("second", "");
    north.await_reason("2", "limit cap");
    pool.set_policies(&[seats(10)]);
    north.pid_of("second");
}

#[test]
fn check_prints_what_was_read_and_changes_nothing() {
    let pool = Pool::new();
    let limit = section("Limit", &["NAME = cap", "PER_USER = all", "RESOURCE = [seat,3]"]);
    pool.set_policies(&[seats(10), limit]);
    pool.host.write_program("pool/elim.scratch", "touch ran\n");
    let [north] = pool.clusters(["north"], "[resource.seat]\nheadroom = 2\nshares = { north = 3 }");

    let said = north.ok("gres check");
    let parts = ["[resource.seat]", "total = 10", "headroom = 2", "north = 3", "elim.scratch"];
    for part in parts.into_iter().chain(["3 seat for each user"]) {
        assert!(said.contains(part), "{part:?} is not in:\n{said}");
    }
    let objects = north.json("gres check --json");
    let kinds = Vec::from_iter(objects.iter().map(|it| json!([it["kind"], it["name"]])));
    let expected = json!([["resource", "seat"], ["limit", "cap"], ["source", "elim.scratch"]]);
    assert_eq!(json!(kinds), expected);
    assert_eq!(pool.host.ok("ls pool"), "elim.scratch\nlsb.globalpolicies");

    north.configure(&pool.config("north", "[resource.seat]\nheadrom = 2"));
    north.fails("gres check", 1, "headrom");
}
