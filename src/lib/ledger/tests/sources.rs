//! Where capacity comes from, and what counts against it.

use super::*;
use crate::config::Reports;

pub const SERVER: &str = "[resource.x]\nsource = 'flexlm'\nserver = '1@lic'";

impl World {
    pub fn report(&mut self, reports: Reports, number: u64) {
        let news = News::Values { values: [("x".into(), Amount::whole(number))].into(), reports };
        self.apply(&Operation::Feed { source: "elim".into(), news });
        self.settle();
    }

    /// The counts while north's one job is suspended, and how many grants it then gets.
    fn suspend_and_continue(&mut self) -> (String, usize) {
        let mut statement = self.statement("north");
        statement.holds[0].phase = Phase::Suspended;
        self.apply(&Operation::Sync(statement.clone()));
        let (counts, Hold { ticket, ask, hosts, .. }) = (self.counts(), statement.holds[0].clone());
        let (claims, resumes) = (vec![Claim { ticket: ticket.clone(), hosts }], Some(ticket));
        statement.wants.push(Want { ask, resumes, claims, first: None, count: 0, ready: 0 });
        (counts, self.apply(&Operation::Sync(statement)).granted.len())
    }

    /// A server with three seats, that was asked so long ago.
    pub fn answer(&mut self, age_ms: i64, checkouts: &[(u32, &str, &str, u64)]) {
        let checkouts = Vec::from_iter(checkouts.iter().map(|&(id, user, host, units)| Checkout {
            id,
            user: user.into(),
            host: host.into(),
            amount: Amount::whole(units),
        }));
        let in_use = checkouts.iter().map(|checkout| checkout.amount).sum();
        let feature = Feature { total: Some(Amount::whole(3)), in_use, checkouts };
        let asked = Time::from_millis(self.millis - age_ms);
        let news = News::Licences { asked, features: [("x".into(), Ok(feature))].into() };
        self.apply(&Operation::Feed { source: "flexlm 1@lic".into(), news });
    }
}

#[test]
fn a_number_is_the_total_what_is_free_or_what_is_used() {
    let cases = [
        ("", Reports::Total, "6 2 0 4"),
        ("total = 5\nsource = 'elim'", Reports::Total, "5 2 0 3"),
        ("headroom = 1", Reports::Free, "6 2 0 3"),
        ("total = 10\nreports = 'free'", Reports::Total, "10 2 4 4"),
        ("total = 10\nreports = 'used'", Reports::Free, "10 2 6 2"),
        ("reports = 'used'", Reports::Free, "- 0 6 0"),
    ];
    for (stanza, reports, expected) in cases {
        let mut world = World::new(&format!("[resource.x]\n{stanza}"));
        world.submit("north", 1, "x=2", 9.0);
        assert!(world.reason("north").contains("whose count is unknown"));
        world.report(reports, 6);
        assert_eq!(world.counts(), expected, "{stanza}");
    }
}

#[test]
fn a_booking_lapses_or_decays_only_where_a_source_shows_the_use() {
    for (stanza, request, halfway, after) in [
        ("", "x=4:duration=10s", "8 4 0 4", "8 0 0 8"),
        ("", "x=4:duration=10s:decay=1", "8 2 0 6", "8 0 0 8"),
        ("total = 8", "x=4:duration=10s:decay=1", "8 4 0 4", "8 4 0 4"),
    ] {
        let mut world = World::new(&format!("[resource.x]\n{stanza}"));
        world.report(Reports::Free, 8);
        world.submit("north", 1, request, 99.0);
        for expected in [halfway, after] {
            world.run(5.0);
            assert_eq!(world.counts(), expected, "{stanza} {request}");
        }
    }
}

#[test]
fn a_request_above_all_that_a_script_has_ever_reported_holds_up_nobody() {
    let mut world = World::new("[resource.x]");
    world.report(Reports::Free, 4);
    world.submit("north", 2, "x=1", 9.0);
    world.submit("south", 1, "x=5", 9.0);
    world.submit("north", 2, "x=1", 9.0);
    assert_eq!(world.running("north"), 4);
}

#[test]
fn a_stale_or_fallen_count_stops_grants_and_takes_nothing_back() {
    let mut world = World::new("[resource.x]\ntimeout = '5s'");
    world.report(Reports::Total, 3);
    world.submit("north", 2, "x=1", 99.0);
    world.run(6.0);
    world.submit("north", 1, "x=1", 99.0);
    let expected = "waits for 1 x, whose count is stale (6s old): elim has been silent for over 5s";
    assert_eq!((world.reason("north").as_str(), world.counts().as_str()), (expected, "3 2 0 0"));
    world.report(Reports::Total, 1);
    assert_eq!((world.running("north"), world.counts()), (2, "1 2 0 0".into()));
    world.apply(&Operation::Feed { source: "elim".into(), news: News::Fault("it died".into()) });
    assert!(world.reason("north").ends_with("elim: it died"));
    world.report(Reports::Total, 3);
    assert_eq!(world.running("north"), 3);
}

#[test]
fn a_jobs_checkout_counts_once_and_its_users_own_session_stays_outside() {
    let mut world = World::new(SERVER);
    world.answer(0, &[(1, "user", "north", 1)]);
    world.submit("north", 1, "x=1", 5.0);
    world.answer(0, &[(1, "user", "north", 1)]);
    assert_eq!(world.counts(), "3 1 1 1");
    world.answer(0, &[(1, "user", "north", 1), (2, "user", "NORTH.example.org", 1)]);
    assert_eq!(world.counts(), "3 1 1 1");
    world.answer(0, &[(2, "user", "north", 1), (3, "other", "north", 1), (4, "user", "north", 1)]);
    assert_eq!(world.counts(), "3 1 2 0", "what it takes beyond its booking is outside use");
    world.submit("south", 1, "x=1", 5.0);
    assert!(world.reason("south").ends_with("outside users (2: other@north, user@north)"));
}

#[test]
fn a_seat_is_free_as_its_job_ends_unless_the_server_still_shows_it_afterwards() {
    let mut world = World::new(SERVER);
    world.answer(0, &[]);
    world.submit("north", 1, "x=3", 1.0);
    let seats = [(1, "user", "north", 3)];
    world.answer(0, &seats);
    world.run(2.0);
    assert_eq!(world.counts(), "3 0 0 3");
    world.answer(1500, &seats);
    assert_eq!(world.counts(), "3 0 0 3", "the answer is older than the end");
    world.answer(0, &seats);
    assert_eq!(world.counts(), "3 0 3 0");
}

#[test]
fn a_suspended_job_that_keeps_its_checkout_needs_no_second_seat_to_continue() {
    let mut world = World::new(SERVER);
    world.answer(0, &[]);
    world.submit("north", 1, "x=3", 99.0);
    world.answer(0, &[(1, "user", "north", 2)]);
    assert_eq!(world.suspend_and_continue(), ("3 2 0 1".into(), 1));
    assert_eq!(world.counts(), "3 3 0 0");
}

#[test]
fn the_latest_change_counts_and_repeating_an_old_one_changes_nothing() {
    let total = |count| format!("[resource.x]\ntotal = {count}");
    let mut world = World::new(&total(5));
    world.apply(&sample::declare("south", &total(7), Vec::new()));
    world.apply(&sample::declare("north", &total(5), Vec::new()));
    assert_eq!(world.counts(), "7 0 0 7");
    world.apply(&Operation::Set { name: "x".into(), total: Some(Amount::whole(9)) });
    world.apply(&sample::declare("south", &(total(7) + "\nheadroom = 1"), Vec::new()));
    assert_eq!(world.counts(), "9 0 0 8");
    world.apply(&sample::declare("north", &total(4), Vec::new()));
    assert_eq!(world.counts(), "4 0 0 3");
    for cluster in ["north", "south"] {
        world.apply(&Operation::Release { cluster: cluster.into(), job: None, forget: true });
    }
    assert!(world.ledger.settings("x").is_err());
}

#[test]
fn a_job_that_kept_its_units_continues_although_its_booking_has_lapsed() {
    let mut world = World::new("[resource.x]\nrelease = false");
    world.report(Reports::Free, 1);
    world.submit("north", 1, "x=1:duration=2s", 99.0);
    world.run(3.0);
    world.report(Reports::Free, 0);
    assert_eq!((world.suspend_and_continue().1, world.counts().as_str()), (1, "0 0 0 0"));
}
