//! Writers that race, stall and meet damage, on a real directory.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::job::Amount;
use crate::ledger::{Claim, Statement, Ticket, Want, sample};
use crate::sys::wait;

fn set(total: u64) -> Operation {
    Operation::Set { name: "x".into(), total: Some(Amount::whole(total)) }
}

fn total(path: &Path) -> u64 {
    let ledger = Directory::new(path, Witness::Memory).call(&Operation::Look).unwrap().ledger;
    ledger.fixed_capacity("x").unwrap().units() as u64
}

fn claim(member: &str, claims: bool) -> Operation {
    let claim = Claim { ticket: Ticket { job: "1".into(), attempt: 1 }, hosts: [].into() };
    let ask = sample::ask("x=1").into();
    let want = Want { ask, resumes: None, claims: vec![claim], first: None, count: 0, ready: 0 };
    let wants = Vec::from_iter(claims.then_some(want));
    Operation::Sync(Statement { who: sample::manager(member), holds: Vec::new(), wants })
}

#[test]
fn racing_writers_never_hold_more_than_there_is_and_all_get_their_turns() {
    let scratch = tempfile::tempdir().unwrap();
    let (path, holders) = (&scratch.path().join("pool"), &AtomicU32::new(0));
    std::thread::scope(|scope| {
        for member in ["a", "b", "c", "d", "e", "f"] {
            scope.spawn(move || {
                let mut pool = Directory::new(path, Witness::Memory);
                pool.call(&set(2)).unwrap();
                for _ in 0..25 {
                    let granted =
                        || pool.call(&claim(member, true)).map(|mut it| it.effect.granted.pop());
                    wait::until(COMMIT_PATIENCE, granted).unwrap().expect("it was starved");
                    assert!(holders.fetch_add(1, Ordering::SeqCst) < 2);
                    pool.call(&Operation::Set { name: member.into(), total: Some(Amount::ZERO) })
                        .unwrap();
                    pool.call(&Operation::Set { name: member.into(), total: None }).unwrap();
                    holders.fetch_sub(1, Ordering::SeqCst);
                    pool.call(&claim(member, false)).unwrap();
                }
            });
        }
    });
    assert!(fs::read_dir(path.join("ledger")).unwrap().count() <= 20);
}

#[test]
fn a_writer_that_slept_until_its_number_was_free_again_does_not_think_that_it_won() {
    let scratch = tempfile::tempdir().unwrap();
    let mut pool = Directory::new(scratch.path(), Witness::Memory);
    let read = pool.call(&set(1)).unwrap().ledger;
    let late = read.apply(&set(999), sys::now()).unwrap().0.unwrap();
    for count in 2..40 {
        pool.call(&set(count)).unwrap();
        assert!(pool.records.commit(&late).unwrap().is_none());
        assert_eq!(total(scratch.path()), count);
    }
}

#[test]
fn a_turn_that_a_dead_writer_asked_for_is_waited_for_once() {
    let scratch = tempfile::tempdir().unwrap();
    let mut pool = Directory::new(scratch.path(), Witness::Memory);
    pool.call(&set(1)).unwrap();
    let (_, left) = pool.records.ask_for_turn().unwrap().keep().unwrap();
    pool.call(&set(2)).unwrap();
    assert_eq!((total(scratch.path()), left.exists()), (2, false));
}

#[test]
fn after_damage_nothing_is_granted_until_members_have_had_time_to_speak() {
    let scratch = tempfile::tempdir().unwrap();
    let mut pool = Directory::new(scratch.path(), Witness::Memory);
    pool.call(&set(1)).unwrap();
    assert_eq!(pool.call(&claim("a", true)).unwrap().effect.granted.len(), 1);
    fs::write(scratch.path().join("ledger/0000000000000002"), "{\"format\":1,").unwrap();
    let answer = pool.call(&claim("b", true)).unwrap();
    assert_eq!(
        (answer.effect.granted.len(), answer.ledger.version, total(scratch.path())),
        (0, 3, 1)
    );
    let (_, later) = answer.ledger.apply(&claim("b", true), sys::now().plus_seconds(11)).unwrap();
    assert_eq!(later.granted.len(), 1);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let scratch = tempfile::tempdir().unwrap();
    let mut pool = Directory::new(scratch.path(), Witness::Memory);
    pool.call(&set(1)).unwrap();
    let record =
        crate::wire::seal::sealed(&serde_json::json!({ "format": 2, "ledger": 0 })).unwrap();
    fs::write(scratch.path().join("ledger/0000000000000002"), record).unwrap();
    let error = pool.call(&set(2)).err().unwrap().to_string();
    assert!(error.contains("has format 2") && error.ends_with("upgrade gridmill"), "{error}");
}
