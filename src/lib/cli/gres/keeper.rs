//! The keeper of a `gres run`: it waits for the grant, runs the command, and renews the lease.

use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::eventfd::EventFd;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};

use super::Whereabouts;
use crate::cli::output::Console;
use crate::job::{Name, Time};
use crate::ledger::{
    Ask, Claim, Hold, Identity, Ledger, Operation, Phase, Role, Statement, Ticket, Want,
};
use crate::pool::{Agent, Attention, Membership, Update};
use crate::sys::wait::{self, Signals};
use crate::sys::{self, family, host, tree};

pub const PASSED_ON: [Signal; 6] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// Means nothing once the command runs.
pub const STOP_WAITING: Signal = Signal::SIGVTALRM;
const TIMED_OUT: u8 = 124;
const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

const TICK: Duration = Duration::from_millis(500);
/// Well within the time that members have for restating their bookings after damage.
const LOOK_WHILE_RUNNING: Duration = Duration::from_secs(3);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// A shorter wait is not worth a message.
const SILENT_WAIT: Duration = Duration::from_secs(1);
/// Behind this many like requests, a waiter looks now and then instead of at every change.
const NEAR_THE_FRONT: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub id: String,
    pub cluster: Name,
    pub role: Role,
    pub ask: Arc<Ask>,
    /// The process that started the keeper, and its group, in which the command belongs.
    pub caller: i32,
    pub group: i32,
    pub timeout_s: Option<u64>,
    pub quiet: bool,
    pub verbose: bool,
}

impl Orders {
    pub fn identity(&self, membership: &Membership, keeper: i32) -> Identity {
        let who = membership.identity(&self.id, self.role, &[self.caller, keeper]);
        Identity { cluster: self.cluster.clone(), ..who }
    }
}

struct Keeper {
    orders: Orders,
    who: Identity,
    signals: Signals,
    waker: Arc<EventFd>,
    agent: Agent,
    ledger: Option<Arc<Ledger>>,
    granted: Option<u8>,
    /// The command, for want of a lease. To the pool it is a suspended job.
    is_stopped: bool,
    is_in_flight: bool,
    /// Why the last statement failed, and when.
    fault: Option<(String, Instant)>,
    /// When the last statement that was answered was made, and the last of all. They are by the
    /// clock on the wall, which goes on while this host sleeps.
    last_answer: Time,
    last_asked: Time,
    /// How long it sleeps when nothing happens.
    tick: Duration,
}

pub fn keep(
    whereabouts: &Whereabouts,
    orders: Orders,
    command: Command,
    console: &mut Console,
) -> Result<()> {
    // It is in the background, where a message must not stop it.
    let own = [Signal::SIGCHLD, Signal::SIGTTOU, STOP_WAITING];
    let signals = Signals::catch(&Vec::from_iter(PASSED_ON.into_iter().chain(own)))?;
    prctl::set_child_subreaper(true)?;
    // So that `killall gres` leaves one of the two to clean up.
    prctl::set_name(c"gm-keeper")?;
    prctl::set_pdeathsig(Signal::SIGCHLD)?;
    let (membership, ..) = whereabouts.find(false)?;
    let waker = wait::waker()?;
    let mut keeper = Keeper {
        who: orders.identity(&membership, std::process::id().cast_signed()),
        agent: Agent::start(membership, Attention::Every(TICK), waker.clone())?,
        orders,
        signals,
        waker,
        ledger: None,
        granted: None,
        is_stopped: false,
        is_in_flight: false,
        fault: None,
        last_answer: sys::now(),
        last_asked: sys::now(),
        tick: TICK,
    };
    let status = keeper.wait_for_grant(console).and_then(|granted| match granted {
        Ok(choice) => keeper.supervise(command, choice, console),
        Err(status) => Ok(status),
    });
    family::end_descendants(GRACE);
    if !keeper.agent.leave(Some(keeper.who)) && keeper.granted.is_some() {
        console.say("warning: the pool was not told of the end, and frees the booking by itself");
    }
    status.map(|status| console.status = status)
}

impl Keeper {
    fn statement(&self) -> Statement {
        let ticket = Ticket { job: format!("run-{}", self.orders.caller).into(), attempt: 1 };
        let (ask, hosts) = (self.orders.ask.clone(), Arc::from([host::name()]));
        let (mut holds, mut wants) = (Vec::new(), Vec::new());
        if let Some(choice) = self.granted {
            let phase = if self.is_stopped { Phase::Suspended } else { Phase::Running };
            holds.push(Hold {
                ticket: ticket.clone(),
                ask: ask.clone(),
                choice,
                hosts: Arc::clone(&hosts),
                phase,
            });
        }
        // After Ctrl-Z it must not take what it would not use.
        if !self.may_run() && !tree::is_stopped(self.orders.caller) {
            let resumes = self.is_stopped.then(|| ticket.clone());
            let claims = vec![Claim { ticket, hosts }];
            wants.push(Want { ask, resumes, claims, first: None, count: 0, ready: 0 });
        }
        Statement { who: self.who.clone(), holds, wants }
    }

    fn renewal(&self) -> Duration {
        self.orders.role.renewal_s().map_or(Duration::MAX, Duration::from_secs)
    }

    /// A booking that has not been renewed for long may be given away, and must be won again.
    fn lose_trust(&mut self) {
        let Role::Command { lease_s } = self.orders.role else { return };
        let is_overdue = sys::now().since(self.last_answer).as_secs() >= Role::trust_s(lease_s);
        if is_overdue && self.may_run() {
            family::signal_descendants(Signal::SIGSTOP);
            self.is_stopped = true;
        }
    }

    fn may_run(&self) -> bool {
        self.granted.is_some() && !self.is_stopped
    }

    fn is_orphaned(&self) -> bool {
        getppid().as_raw() != self.orders.caller
    }

    /// Waits for something to happen, deals with the pool, and gives the signals that came.
    fn step(&mut self) -> Result<Vec<Signal>> {
        wait::ready(
            [self.signals.interest(), (self.waker.as_fd(), false)],
            Some(Instant::now() + self.tick),
        )?;
        let _ = self.waker.read();
        for update in Vec::from_iter(self.agent.updates()) {
            self.is_in_flight &= !matches!(update, Update::Answer(_));
            match update {
                Update::Ledger(ledger) => self.ledger = Some(ledger),
                Update::Answer(Ok((ledger, granted))) => {
                    self.last_answer = self.last_asked;
                    self.granted = self.granted.or(granted.first().map(|grant| grant.choice));
                    self.is_stopped &= granted.is_empty();
                    (self.ledger, self.fault) = (Some(ledger), None);
                }
                Update::Answer(Err(why)) | Update::Fault(why) => {
                    self.fault = Some((why, Instant::now()))
                }
            }
        }
        self.lose_trust();
        let is_due = match (&self.fault, &self.ledger) {
            _ if self.is_in_flight => false,
            (Some((_, since)), _) => since.elapsed() >= TICK,
            (None, Some(ledger)) if self.may_run() => {
                ledger.tickets(&self.who.id).next().is_none()
                    || sys::now().since(self.last_answer) >= self.renewal() + TICK
            }
            (None, Some(ledger)) => {
                ledger.apply(&Operation::Sync(self.statement()), sys::now())?.0.is_some()
            }
            (None, None) => false,
        };
        if is_due {
            self.agent.sync(self.statement());
            (self.is_in_flight, self.last_asked) = (true, sys::now());
        }
        Ok(self.signals.received().collect())
    }

    fn reason(&self) -> Option<String> {
        match (&self.fault, &self.ledger) {
            (Some((why, _)), _) => Some(format!("waits for the pool: {why}")),
            (None, Some(ledger)) => ledger.reasons(&self.statement(), sys::now()).pop()?,
            (None, None) => None,
        }
    }

    /// The alternative that is granted, or else the status to exit with.
    fn wait_for_grant(&mut self, console: &mut Console) -> Result<Result<u8, u8>> {
        let (began, mut said) = (Instant::now(), None);
        loop {
            for signal in self.step()? {
                match signal {
                    Signal::SIGCHLD | Signal::SIGTTOU => {}
                    STOP_WAITING => return Ok(Err(128 | Signal::SIGINT as u8)),
                    _ => return Ok(Err(128 | signal as u8)),
                }
            }
            let waited = began.elapsed();
            match (self.granted, &self.fault) {
                _ if self.is_orphaned() => return Ok(Err(1)),
                (Some(choice), _) if self.may_run() => return Ok(Ok(choice)),
                // One that could never join the line is not waiting for anything.
                (None, Some((why, _)))
                    if self.granted.is_none()
                        && self.ledger.as_ref().is_none_or(|it| !it.is_engaged(&self.who.id)) =>
                {
                    bail!("{why}")
                }
                _ => {}
            }
            let is_answered = self.ledger.is_some() && !self.is_in_flight;
            let patience = self.orders.timeout_s.map(Duration::from_secs);
            if patience.is_some_and(|it| waited >= if is_answered { it } else { it + GRACE }) {
                let reason = self.reason().unwrap_or_else(|| "waits for the pool's answer".into());
                console.say(format_args!("timed out; it {reason}"));
                return Ok(Err(TIMED_OUT));
            }
            let speaks = self.orders.verbose
                || (said.is_none() && !self.orders.quiet && waited >= SILENT_WAIT);
            if let Some(reason) =
                speaks.then(|| self.reason()).flatten().filter(|it| Some(it) != said.as_ref())
            {
                console.say(said.insert(reason));
            }
            if let Some(ledger) = self.ledger.as_ref().filter(|it| it.is_engaged(&self.who.id)) {
                let rows_ahead = (ledger.waiters_ahead(&self.who.id) / NEAR_THE_FRONT).min(8);
                self.tick = (TICK * rows_ahead as u32).min(self.renewal()).max(TICK);
                self.agent.attend(if rows_ahead == 0 {
                    Attention::Close
                } else {
                    Attention::Every(self.tick)
                });
            }
        }
    }

    fn supervise(&mut self, mut command: Command, choice: u8, console: &mut Console) -> Result<u8> {
        let variables = self.orders.ask.needs.variables(choice);
        if self.orders.verbose {
            console.say(format_args!("granted {}", variables[0].1));
        }
        let pid = match family::spawn_dependant(
            command.envs(variables),
            Pid::from_raw(self.orders.group),
        ) {
            Ok(pid) => pid,
            Err(error) => {
                console
                    .say(format_args!("cannot run {}: {error}", command.get_program().display()));
                return Ok(if error.kind() == std::io::ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    CANNOT_RUN
                });
            }
        };
        self.orders.timeout_s = None;
        loop {
            self.tick = TICK;
            self.agent.attend(Attention::Every(LOOK_WHILE_RUNNING));
            for signal in self.step()?.into_iter().filter(|signal| PASSED_ON.contains(signal)) {
                // It has not been collected yet, so the id is still its own.
                let _ = kill(pid, signal);
            }
            if let Some(status) = family::collect(pid).status {
                return Ok(family::shell_status(status));
            }
            if self.is_orphaned() {
                return Ok(1);
            }
            if self.is_stopped {
                console.say("its lease could not be renewed; the command is stopped until it is granted again");
                if let Err(status) = self.wait_for_grant(console)? {
                    return Ok(status);
                }
                family::signal_descendants(Signal::SIGCONT);
            }
        }
    }
}
