//! `gres set`, `unset` and `release`: changing the ledger by hand.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::Session;
use crate::cli::output::Console;
use crate::job::{Amount, Name, counted, printable};
use crate::ledger::{Operation, Role};
use crate::sys::{self, wait};

/// Longer than a manager has for answering a call.
const ROLL_CALL_PATIENCE: Duration = Duration::from_secs(5);

pub fn set(
    mut session: Session,
    name: &str,
    total: Option<Amount>,
    json: bool,
    console: &mut Console,
) -> Result<()> {
    let was_fed = session.ledger.settings(name).is_ok() && session.ledger.is_fed(name);
    let before = session.ledger.resource_rows(sys::now());
    session.call(&Operation::Set { name: name.into(), total })?;
    let rows = session.ledger.resource_rows(sys::now());
    let old = before.iter().find(|row| &*row.name == name);
    if let Some(twin) =
        before.iter().find(|row| old.is_none() && row.name.eq_ignore_ascii_case(name))
    {
        console.say(format_args!("warning: {name} is a new resource beside {}", twin.name));
    }
    let Some(row) = rows.iter().find(|row| &*row.name == name) else {
        if old.is_some_and(|row| row.waiting_jobs > 0 || !row.reserved.is_zero()) {
            console.say(format_args!("warning: jobs that hold {name} go on, and those that ask for it wait until it is back"));
        }
        return Ok(());
    };
    if was_fed {
        console.say(format_args!("{name} now ignores its source, until `gres unset {name}`"));
    }
    if total.is_some_and(|total| row.reserved > total) {
        let booked = row.reserved;
        console.say(format_args!(
            "{booked} are booked; those jobs go on, and no others start meanwhile"
        ));
    }
    if json { Ok(console.json(row)?) } else { Ok(()) }
}

pub fn release(
    mut session: Session,
    holders: &[String],
    forget: bool,
    json: bool,
    console: &mut Console,
) -> Result<()> {
    for holder in holders {
        let (job, cluster) =
            holder.rsplit_once('@').map_or((None, &**holder), |(job, it)| (Some(job), it));
        match release_one(&mut session, cluster.into(), job.map(Name::from), forget) {
            Ok(jobs) if json => {
                let objects =
                    jobs.iter().map(|job| serde_json::json!({ "cluster": cluster, "job": job }));
                objects.into_iter().try_for_each(|object| console.json(&object))?
            }
            Ok(jobs) => writeln!(
                console,
                "{}: released {}",
                printable(cluster),
                counted(jobs.len(), "booking")
            )?,
            Err(error) => console.complain(format_args!("{error:#}")),
        }
    }
    Ok(())
}

/// Waits until each of a cluster's members has answered or is absent.
pub fn call_roll(session: &mut Session, cluster: &Name) -> Result<()> {
    session.call(&Operation::Call { cluster: cluster.clone() })?;
    let is_decided = || -> Result<_> {
        session.call(&Operation::Look)?;
        let roll = session.ledger.roll(cluster, sys::now());
        Ok(roll.iter().all(|(_, is_alive)| is_alive.is_some()).then_some(()))
    };
    wait::until(ROLL_CALL_PATIENCE, is_decided)?;
    Ok(())
}

/// What a living member holds is in use, and freeing it would let it be granted twice.
fn release_one(
    session: &mut Session,
    cluster: Name,
    job: Option<Name>,
    forget: bool,
) -> Result<Vec<Name>> {
    ensure!(!forget || job.is_none(), "--forget takes a whole cluster, not one job");
    if !session.ledger.clusters().contains(&cluster) {
        let known = session.ledger.clusters().take(20).join(", ");
        bail!(
            "unknown cluster {cluster:?}; the pool has {}",
            if known.is_empty() { "none" } else { &known }
        );
    }
    call_roll(session, &cluster)?;
    let roll = session.ledger.roll(&cluster, sys::now());
    let living = roll.iter().filter(|(_, is_alive)| *is_alive != Some(false));
    let living =
        living.min_by_key(|(who, _)| who.role != Role::Manager).map(|(who, _)| (*who).clone());
    let is_managed = living.as_ref().is_some_and(|who| who.role == Role::Manager);
    ensure!(
        !(forget && is_managed),
        "the manager of {cluster} answers, and would declare it all again; stop it first"
    );
    let operation = Operation::Release { cluster: cluster.clone(), job: job.clone(), forget };
    let released = session.call(&operation)?.released;
    match (living, job) {
        _ if !released.is_empty() => Ok(released),
        (Some(who), _) if who.role == Role::Manager => bail!(
            "the manager of {cluster} on {} answers, so its bookings are in use; cancel its jobs there",
            who.process.host
        ),
        (Some(who), _) if !forget => bail!(
            "a `gres run` of {cluster} on {} has been heard from lately; end it there",
            who.process.host
        ),
        (_, Some(job)) => {
            bail!("job {job} of {cluster} holds nothing; `gres --jobs` lists those that do")
        }
        _ => Ok(released),
    }
}
