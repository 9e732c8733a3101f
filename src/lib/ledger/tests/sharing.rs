//! Who gets a freed unit.

use super::*;
use crate::config::Consumers;

fn pool(total: u32, more: &str) -> World {
    World::new(&format!("[resource.x]\ntotal = {total}\n{more}"))
}

#[track_caller]
fn assert_ratio(world: &World, [first, second]: [&str; 2], expected: f64) {
    let ratio = world.used[first] / world.used[second];
    assert!((ratio / expected - 1.0).abs() < 0.1, "{first} had {ratio} times what {second} had");
}

#[test]
fn a_newcomer_gets_the_next_freed_unit_unless_clusters_compete() {
    for total in [1, 2, 10] {
        for (policy, next) in
            [("fair", "south x=1"), ("even", "south x=1"), ("compete", "north x=1")]
        {
            let mut world = pool(total, &format!("policy = '{policy}'"));
            world.submit("north", 40, "x=1", 1.0);
            world.run(2.05);
            let started = world.starts.len();
            world.submit("south", 1, "x=1", 1.0);
            while world.starts.len() == started {
                world.run(0.1);
            }
            let south = world.starts[started..].iter().max().unwrap();
            assert_eq!(south, next, "{policy} with {total}");
        }
    }
}

#[test]
fn equal_clusters_get_equal_use_whatever_their_jobs_and_however_few_the_units() {
    for (total, request) in [(1, "x=1"), (3, "x=1"), (10, "x=1"), (9, "x=3")] {
        let mut world = pool(total, "");
        world.submit("north", 400, "x=1", 0.2);
        world.submit("south", 200, request, 2.0);
        world.run(if total > 3 { 30.0 } else { 60.0 });
        assert_ratio(&world, ["north", "south"], 1.0);
    }
}

#[test]
fn shares_weigh_clusters_and_projects_and_idle_ones_are_lent() {
    for total in [1, 2, 8] {
        let mut world = pool(total, "shares = { north = 3, south = 1, west = 50 }");
        world.submit("south", 200, "x=1", 0.5);
        world.submit("north", 400, "x=1", 0.5);
        world.run(45.0);
        assert_ratio(&world, ["north", "south"], 3.0);
        assert_eq!(world.running("north") + world.running("south"), total as usize);
    }
    for second in ["north", "south"] {
        let mut world = pool(6, "project_shares = { big = 2 }");
        world.submit("north", 200, "x=1 user small", 1.0);
        world.submit(second, 200, "x=1 user big", 1.0);
        world.used.clear();
        world.run(3.0);
        world.used.clear();
        world.run(20.0);
        assert_ratio(&world, ["big", "small"], 2.0);
    }
}

#[test]
fn a_large_request_gets_its_turn_unless_clusters_compete() {
    for (policy, is_served) in [("fair", true), ("even", true), ("compete", false)] {
        let mut world = pool(10, &format!("policy = '{policy}'"));
        world.submit("north", 200, "x=1", 1.0);
        world.submit("west", 200, "x=1", 1.0);
        world.submit("south", 1, "x=10", 1.0);
        world.run(5.0);
        assert_eq!(world.starts.contains(&"south x=10".into()), is_served, "{policy}");
    }
}

#[test]
fn a_request_for_two_resources_idles_neither_at_first_and_is_served_in_the_end() {
    let mut world = pool(1, "[resource.y]\ntotal = 1");
    world.submit("west", 1, "y=1", 5.0);
    world.submit("south", 1, "x=1,y=1", 1.0);
    world.submit("west", 50, "y=1", 1.0);
    world.submit("north", 50, "x=1", 1.0);
    world.run(4.0);
    assert!(world.starts.iter().filter(|start| *start == "north x=1").count() >= 3);
    world.run(4.0);
    assert!(world.starts.contains(&"south x=1,y=1".into()), "{:?}", world.starts);
}

#[test]
fn the_preferred_alternative_is_taken_while_it_lasts() {
    let mut world = pool(1, "[resource.y]\ntotal = 2");
    world.submit("north", 3, "x=1||y=2", 9.0);
    assert_eq!(world.starts, ["north x=1", "north y=2"]);
    let expected = "waits for 1 x: 0 of 1 free; held by north (1: job 1); \
        or for 2 y: 0 of 2 free; held by north (2: job 2)";
    assert_eq!(world.reason("north"), expected);
}

#[test]
fn an_even_part_is_kept_for_an_idle_cluster_for_a_minute() {
    let mut world = pool(10, "policy = 'even'");
    world.submit("south", 0, "x=1", 1.0);
    world.submit("north", 20, "x=1", 500.0);
    assert_eq!(world.running("north"), 5);
    assert!(world.reason("north").contains("5 of 10 free, but each cluster's even part is 5"));
    world.run(61.0);
    assert_eq!(world.running("north"), 10);
}

#[test]
fn a_member_that_is_frozen_holds_up_nobody_for_long() {
    let mut world = pool(4, "");
    world.submit("north", 100, "x=1", 0.5);
    world.submit("south", 1, "x=4", 1.0);
    world.clusters.get_mut("south").unwrap().is_frozen = true;
    world.run(2.0);
    assert!(world.reason("north").contains("4 of 4 free, kept for 101@south"));
    world.run(3.0);
    assert_eq!(world.running("north"), 4);
    world.clusters.get_mut("south").unwrap().is_frozen = false;
    world.run(1.5);
    assert!(world.starts.contains(&"south x=4".into()));
}

#[test]
fn nothing_is_kept_in_wait_for_what_a_vanished_cluster_holds() {
    let mut world = pool(4, "");
    world.submit("west", 1, "x=1", 1.0);
    world.clusters.get_mut("west").unwrap().is_frozen = true;
    world.submit("south", 1, "x=4", 1.0);
    world.submit("north", 100, "x=1", 0.5);
    world.run(13.0);
    assert_eq!((world.running("north"), world.counts()), (3, "4 4 0 0".into()));
    assert!(world.reason("south").contains("west, which does not answer (1: job 1)"));
    let release =
        |cluster: &str| Operation::Release { cluster: cluster.into(), job: None, forget: false };
    assert!(world.apply(&release("north")).released.is_empty());
    assert_eq!(world.apply(&release("west")).released, ["1".into()]);
    world.run(2.0);
    assert!(world.starts.contains(&"south x=4".into()));
}

#[test]
fn a_limit_counts_over_clusters_holds_up_no_other_user_and_starves_no_large_job() {
    let mut world = World::new("");
    let each = Consumers { each: true, ..Consumers::default() };
    let resources = [("x".into(), Amount::whole(3))].into();
    let limit = Limit { name: "few".into(), users: each, resources, ..Limit::default() };
    world.apply(&sample::declare("north", "[resource.x]\ntotal = 9", vec![limit]));
    world.submit("north", 50, "x=1 one", 1.0);
    world.submit("south", 1, "x=3 one", 1.0);
    world.submit("south", 2, "x=1 two", 1.0);
    assert_eq!((world.running("north"), world.running("south")), (3, 2));
    assert_eq!(
        world.reason("south"),
        "waits for room under limit few: 3 of 3 x taken, by 1@north, 2@north, 3@north"
    );
    world.run(4.0);
    assert!(world.starts.contains(&"south x=3".into()));
    assert!(world.ledger.refusal(&sample::ask("x=4")).unwrap().contains("limit few"));
    assert_eq!(world.ledger.refusal(&sample::ask("x=10||x=1")), None);
}

#[test]
fn a_pool_in_which_nothing_happens_is_written_only_to_find_out_who_has_vanished() {
    let mut world = pool(1, "");
    world.submit("north", 2, "x=1", 500.0);
    world.submit("south", 2, "x=1", 500.0);
    let version = world.ledger.version;
    world.run(30.0);
    assert_eq!(world.ledger.version, version);
    world.clusters.get_mut("north").unwrap().is_frozen = true;
    world.run(33.0);
    assert!(world.reason("south").contains("held by north, which does not answer"));
}

fn limit_on(project: &str, x: u64) -> World {
    let mut world = World::new("");
    let projects = Consumers { only: Some(vec![project.into()]), ..Consumers::default() };
    let resources = [("x".into(), Amount::whole(x))].into();
    let limit = Limit { projects, resources, ..Limit::default() };
    let stanzas = "[resource.x]\ntotal = 9\n[resource.y]\ntotal = 1";
    world.apply(&sample::declare("north", stanzas, vec![limit]));
    world
}

#[test]
fn a_job_is_not_starved_by_a_limit_and_a_resource_that_are_never_free_together() {
    let mut world = limit_on("capped", 1);
    world.submit("west", 99, "y=1", 1.05);
    world.submit("north", 1, "x=1,y=1 user capped", 1.0);
    world.submit("north", 99, "x=1 user capped", 3.0);
    world.run(10.0);
    assert!(world.starts.contains(&"north x=1,y=1".into()), "{:?}", world.starts);
}

#[test]
fn no_room_under_a_limit_is_kept_in_wait_for_a_vanished_cluster() {
    let mut world = limit_on("default", 4);
    world.submit("west", 1, "x=1", 1.0);
    world.clusters.get_mut("west").unwrap().is_frozen = true;
    world.submit("north", 1, "x=4", 1.0);
    world.submit("north", 2, "x=1", 99.0);
    assert_eq!(world.running("north"), 0);
    world.run(13.0);
    assert_eq!(world.running("north"), 2);
}
