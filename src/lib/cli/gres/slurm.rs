//! `gres slurm`: booking the licences of one Slurm cluster's own jobs in the pool.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use nix::sys::signal::Signal;

use super::{interval, period};
use crate::cli::Usage;
use crate::config::check_name;
use crate::job::Name;
use crate::ledger::{Operation, Role};
use crate::pool::Session;
use crate::pool::slurm::{Books, Controller, Units};
use crate::sys::wait::{self, Signals};
use crate::sys::{self, logging};

#[derive(Args)]
pub struct Arguments {
    /// The licences to share, by their names in Slurm; RESOURCE=LICENCE if the pool's name differs
    /// [default: those that the pool has too]
    #[arg(value_name = "LICENCE")]
    licences: Vec<String>,
    /// This cluster's name in the pool, which no other Slurm cluster may have [default:
    /// $GRIDMILL_CLUSTER, or that of the pool's token, or Slurm's ClusterName]
    #[arg(long, value_name = "NAME", env = "GRIDMILL_CLUSTER", hide_env_values = true)]
    cluster: Option<String>,
    /// The time between looks at Slurm's queue
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Give up a grant that Slurm has not used in this long, if others wait, and ask for no more
    /// for as long again
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = interval)]
    patience: Duration,
    /// Keep units booked for this long after Slurm was last allowed them; it must cover the 5s that
    /// slurmctld may take to save a change
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = period)]
    settle: Duration,
    /// End a Slurm command that takes longer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = interval)]
    timeout: Duration,
}

struct Member {
    session: Session,
    slurm: Controller,
    books: Books,
    is_leaving: bool,
    /// What was last logged about Slurm, and about the pool.
    faults: [Option<String>; 2],
}

#[derive(Clone, Copy)]
enum Party {
    Slurm,
    Pool,
}

pub fn run(mut session: Session, arguments: Arguments, verbose: bool) -> Result<()> {
    let Arguments { licences, cluster, interval, patience, settle, timeout } = arguments;
    let cluster = cluster.filter(|name| !name.is_empty());
    cluster
        .as_deref()
        .map(check_name)
        .transpose()
        .map_err(|it| Usage(format!("--cluster: {it}")))?;
    let signals = Signals::catch(&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])?;
    let slurm = Controller::new(&licences, &session.ledger, timeout)?;
    let welcome = session.pool.welcome();
    let cluster = cluster.or_else(|| Some(welcome.as_ref()?.cluster.to_string()));
    let cluster = Name::from(cluster.map_or_else(|| slurm.cluster_name(), Ok)?);
    welcome.map_or(Ok(()), |it| it.must_be_named(&cluster))?;
    session.membership.cluster = cluster.clone();
    // The same each time, so that it finds the bookings of the process before it.
    let id = session.membership.id_of(&cluster, &format!("slurm-{cluster}"));
    let who = session.membership.identity(&id, Role::Manager, &[std::process::id().cast_signed()]);
    ensure_alone(&mut session, &id, &cluster)?;

    let _log = logging::to_stderr(super::log_level(verbose));
    let books = Books::new(who, &session.ledger, settle, patience);
    let mut member = Member { session, slurm, books, is_leaving: false, faults: [None, None] };
    member.join()?;
    let waker = wait::waker()?;
    let bell = waker.clone();
    let poll = member.session.pool.watch(Some(Box::new(move || _ = bell.write(1))));

    let mut next_look = Instant::now();
    loop {
        if Instant::now() >= next_look {
            member.take_turn()?;
            next_look = Instant::now() + interval;
            let is_stuck = member.faults.iter().any(Option::is_some);
            if member.is_leaving && (is_stuck || member.books.unsettled().is_empty()) {
                return member.leave();
            }
        } else if member.confer()? {
            next_look = Instant::now();
        }
        let wake = next_look.min(Instant::now() + poll);
        wait::ready([signals.interest(), (waker.as_fd(), false)], Some(wake))?;
        let _ = waker.read();
        if signals.received().count() > 0 {
            (member.is_leaving, next_look) = (true, Instant::now());
        }
    }
}

/// Two would undo each other's bookings and reservation.
fn ensure_alone(session: &mut Session, id: &str, cluster: &Name) -> Result<()> {
    if session.ledger.present().any(|(who, _)| &*who.id == id) {
        session.call_roll(cluster)?;
    }
    for (who, is_alive) in session.ledger.roll(cluster, sys::now()) {
        ensure!(
            &*who.id != id || is_alive == Some(false),
            "gres slurm already runs for {cluster}, on {}; if that is another Slurm cluster, give \
             this one its own name with --cluster",
            who.process.host
        );
    }
    Ok(())
}

impl Member {
    /// Any fault is fatal here, where it most likely needs an administrator.
    fn join(&mut self) -> Result<()> {
        // Even if there is nothing to change, to learn that it has the right to.
        self.slurm.allow(&Units::new())?;
        self.look()?;
        self.books.withdraw();
        self.sync()?;
        let shared = self.slurm.shared.keys().join(", ");
        let (cluster, pool) = (&self.books.who.cluster, &self.session.membership);
        log::info!("sharing {shared} of Slurm cluster {cluster} through {pool}");
        for (name, own, all) in self.books.too_few(&self.session.ledger) {
            log::warn!(
                "Slurm has only {own} of the pool's {all} {name}; see Licenses in slurm.conf"
            );
        }
        Ok(())
    }

    /// Logs a fault once, and its end.
    fn note<T>(&mut self, party: Party, outcome: Result<T>) -> Option<T> {
        let fault = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match (&fault, &self.faults[party as usize], party) {
            (Some(new), old, _) if Some(new) != old.as_ref() => log::error!("{new}"),
            (None, Some(_), Party::Slurm) => log::info!("Slurm answers again"),
            (None, Some(_), Party::Pool) => log::info!("the pool answers again"),
            _ => {}
        }
        self.faults[party as usize] = fault;
        outcome.ok()
    }

    fn look(&mut self) -> Result<()> {
        let began = Instant::now();
        let survey = self.slurm.survey()?;
        self.books.observe(survey, began, Instant::now());
        for job in self.books.lapse(&self.session.ledger, Instant::now()) {
            log::info!("Slurm has not started job {job}, so its licences go to those who wait");
        }
        if self.is_leaving {
            self.books.withdraw();
        }
        Ok(())
    }

    /// Units are booked before Slurm is allowed them.
    fn take_turn(&mut self) -> Result<()> {
        let mut outcome = self.look();
        if outcome.is_ok() {
            self.confer()?;
            outcome = self.adjust();
        }
        if self.note(Party::Slurm, outcome).is_none() {
            self.books.note_silence();
            self.confer()?;
        }
        Ok(())
    }

    fn adjust(&mut self) -> Result<()> {
        let allowance = self.books.allowance();
        if !self.slurm.allows(&allowance) {
            let shown =
                allowance.iter().map(|(name, amount)| format!("{amount} {name}")).join(", ");
            log::debug!("Slurm may use {}", if shown.is_empty() { "no more" } else { &shown });
            self.books.note_proposed(allowance.clone());
            self.slurm.allow(&allowance)?;
            self.books.note_in_force(allowance, Instant::now());
        }
        Ok(())
    }

    /// True if anything was granted. The only error is that another process has taken over.
    fn confer(&mut self) -> Result<bool> {
        let mut outcome = self.session.refresh().map(|()| false);
        let (own, ledger) = (&self.books.who, &self.session.ledger);
        if let Some((other, _)) = ledger.present().find(|(who, _)| who.id == own.id && *who != own)
        {
            bail!("a gres slurm on {} has taken over {}", other.process.host, own.cluster);
        }
        if outcome.is_ok() {
            outcome = self.sync();
        }
        let is_granted = self.note(Party::Pool, outcome);
        if is_granted.is_none() {
            self.books.withdraw();
        }
        Ok(is_granted == Some(true))
    }

    /// Each grant may let the next job in Slurm's order make its claim.
    fn sync(&mut self) -> Result<bool> {
        let mut is_granted = false;
        loop {
            while self.books.reuse(&self.session.ledger, sys::now(), Instant::now()) {
                is_granted = true;
            }
            let statement = self.books.statement(&self.session.ledger, sys::now());
            let grants = self.session.call(&Operation::Sync(statement))?.granted;
            if !self.books.take_answer(&self.session.ledger, &grants, Instant::now()) {
                return Ok(is_granted);
            }
            is_granted = true;
        }
    }

    /// Running jobs stay booked, and the reservation keeps others from starting.
    fn leave(mut self) -> Result<()> {
        self.session.call(&Operation::Depart(vec![self.books.who]))?;
        log::info!("stopped");
        Ok(())
    }
}
