//! The books against a real ledger, with Slurm's queue given as text.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::*;
use crate::config::{Consumers, Limit};
use crate::job::Time;
use crate::ledger::{Ledger, Operation, sample};

const SETTLE: Duration = Duration::from_secs(6);

fn units(x: u64) -> Units {
    [("x".into(), Amount::whole(x))].into()
}

/// Each job is "ID STATE USER LICENCES REASON".
fn survey(allowed: u64, jobs: &[&str]) -> anyhow::Result<Survey> {
    let lines = jobs.iter().map(|job| {
        let [id, state, user, licences, reason] = job.splitn(5, ' ').collect_array().unwrap();
        format!("{id}\t{state}\t{user}\t(null)\tmain\t{licences}\tn1\t{reason}\n")
    });
    let shared = Shared::from([("x".into(), "x".into()), ("y@db".into(), "y".into())]);
    let totals = Units::from_iter(shared.values().map(|name| (name.clone(), Amount::whole(5))));
    let mut survey =
        Survey { used: totals.clone(), totals, allowance: units(allowed), ..Survey::default() };
    survey.read_jobs(&String::from_iter(lines), &shared).map(|()| survey)
}

struct World {
    ledger: Ledger,
    books: Books,
    now: Instant,
}

fn books(ledger: &Ledger) -> Books {
    Books::new(sample::manager("north"), ledger, SETTLE, SETTLE * 10)
}

impl World {
    fn new(seats: u32, limits: Vec<Limit>) -> World {
        let stanzas = format!("[resource.x]\ntotal = {seats}\n[resource.y]\ntotal = 1");
        let declare = sample::declare("north", &stanzas, limits);
        let ledger = Ledger::default().apply(&declare, Time::ZERO).unwrap().0.unwrap();
        World { books: books(&ledger), ledger, now: Instant::now() }
    }

    /// A look so many seconds after the last. Gives what is then booked of x, and allowed.
    fn look(&mut self, seconds: u64, allowed: u64, jobs: &[&str]) -> (f64, f64) {
        self.now += Duration::from_secs(seconds);
        self.books.observe(survey(allowed, jobs).unwrap(), self.now, self.now);
        loop {
            self.books.reuse(&self.ledger, Time::ZERO, self.now);
            let sync = Operation::Sync(self.books.statement(&self.ledger, Time::ZERO));
            let (next, effect) = self.ledger.apply(&sync, Time::ZERO).unwrap();
            self.ledger = next.unwrap_or_else(|| self.ledger.clone());
            if !self.books.take_answer(&self.ledger, &effect.granted, self.now) {
                break;
            }
        }
        let allowance = self.books.allowance();
        self.books.note_in_force(allowance.clone(), self.now);
        let of = |units| units_of(units, "x").units();
        (of(&self.ledger.booked_by("north")), of(&allowance))
    }

    fn holders(&self) -> String {
        self.ledger.tickets("north").map(|ticket| &ticket.job).join(" ")
    }
}

#[test]
fn the_queue_is_read_with_its_arrays_and_only_ready_jobs_wait() {
    let jobs = [
        "1 COMPLETING ann x,x:2;other None",
        "2 NEWFANGLED ann y@db:1 None",
        "3 PENDING ann x JobHeldUser",
        "4 PENDING ann x ReqNodeNotAvail, UnavailableNodes:n1",
        "5 REQUEUE_HOLD ann x None",
        "6 PENDING ann x:0,other Licenses",
        "7 RUNNING ann (null) None",
        "8_1 RUNNING ann x None",
        "8_[3-90:2%3] PENDING ann x Licenses",
        "9_[1-1000000] PENDING ann x:2 Priority",
    ];
    let Survey { started, waiting, .. } = survey(0, &jobs).unwrap();
    let show = |job: &Job| format!("{} {} +{}", job.id, job.ask.needs, job.followers);
    assert_eq!(started.iter().map(show).join(", "), "1 x=3 +0, 2 y=1 +0, 8_1 x=1 +0");
    assert_eq!(
        waiting.iter().map(show).join(", "),
        "8_3 x=1 +0, 8_5 x=1 +0, 9_1 x=2 +0, 9_2 x=2 +0, 9_3 x=2 +999997"
    );
    for garbled in ["1 RUNNING ann x:many None", "1_[1-... PENDING ann x None"] {
        assert!(survey(0, &[garbled]).is_err(), "{garbled}");
    }
    assert!(Survey::default().read_jobs("1\tRUNNING", &Shared::new()).is_err());
}

#[test]
fn slurm_is_allowed_a_seat_only_until_a_job_has_taken_it() {
    let mut world = World::new(2, Vec::new());
    let waiting = ["1 PENDING ann x None", "2 PENDING ann x None", "3 PENDING ann x None"];
    assert_eq!(world.look(0, 0, &waiting), (2.0, 2.0));
    let passing = "3 RUNNING ann x None";
    assert_eq!(world.look(1, 2, &[waiting[0], waiting[1], passing]), (2.0, 2.0));
    assert_eq!(world.holders(), "1 3", "one without a grant has used up the last");
    assert_eq!(world.look(1, 2, &["1 RUNNING ann x None", waiting[1], passing]), (2.0, 0.0));
}

#[test]
fn a_seat_goes_back_only_when_no_restart_of_either_side_could_let_slurm_use_it() {
    for mishap in ["none", "silence", "restart", "reverted"] {
        let mut world = World::new(1, Vec::new());
        world.look(0, 0, &["1 PENDING ann x None"]);
        assert_eq!(world.look(1, 1, &["1 RUNNING ann x None"]), (1.0, 0.0));
        assert_eq!(world.look(5, 0, &[]), (1.0, 0.0));
        match mishap {
            "silence" => world.books.note_silence(),
            "restart" => world.books = books(&world.ledger),
            _ => {}
        }
        let (booked, _) = world.look(1, (mishap == "reverted").into(), &[]);
        assert_eq!(booked == 0.0, mishap == "none", "{mishap}");
        assert_eq!(world.look(6, 0, &[]), (0.0, 0.0), "{mishap}");
    }
}

#[test]
fn a_settling_seat_serves_the_clusters_next_job_at_once() {
    let mut world = World::new(1, Vec::new());
    world.look(0, 0, &["1 PENDING ann x None"]);
    assert_eq!(world.look(1, 1, &["2 PENDING ann x None"]), (1.0, 1.0));
    assert_eq!(world.holders(), "2");
}

#[test]
fn no_grant_is_won_that_an_earlier_job_over_its_limit_would_take() {
    let users = Consumers { each: true, ..Consumers::default() };
    let mut world = World::new(4, vec![Limit { users, resources: units(1), ..Limit::default() }]);
    let jobs = [
        "1 PENDING cy x:5 Licenses",
        "2 PENDING bob x Licenses",
        "3 PENDING ann x Licenses",
        "4 PENDING ann x Licenses",
        "5 PENDING cy x Licenses",
        "6 PENDING cy y@db Licenses",
    ];
    assert_eq!(world.look(0, 0, &jobs), (2.0, 2.0));
    assert_eq!(world.holders(), "2 3 6");
}
