//! A `gres run` as a member of the pool in its own right.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::eventfd::EventFd;

use super::broker::{Broker, LOOK_WHILE_RUNNING, Lease, TICK};
use crate::job::Needs;
use crate::ledger::{
    Ask, Claim, Hold, Identity, Ledger, Operation, Phase, Statement, Ticket, Want,
};
use crate::pool::{self, Agent, Attention, Membership, Update};
use crate::sys::{self, host};

pub struct Member {
    who: Identity,
    ask: Arc<Ask>,
    agent: Agent,
    ledger: Option<Arc<Ledger>>,
    choice: Option<u8>,
    is_in_flight: bool,
}

impl Member {
    pub fn start(
        membership: Membership,
        who: Identity,
        ask: Arc<Ask>,
        waker: Arc<EventFd>,
    ) -> Result<Member> {
        let agent = Agent::start(membership, Attention::Every(TICK), waker)?;
        Ok(Member { who, ask, agent, ledger: None, choice: None, is_in_flight: false })
    }

    fn statement(&self, lease: &Lease) -> Statement {
        let ticket = Ticket { job: format!("run-{}", lease.caller).into(), attempt: 1 };
        let (ask, hosts) = (self.ask.clone(), Arc::from([host::name()]));
        let (mut holds, mut wants) = (Vec::new(), Vec::new());
        if let Some(choice) = self.choice {
            let phase = if lease.is_stopped { Phase::Suspended } else { Phase::Running };
            holds.push(Hold {
                ticket: ticket.clone(),
                ask: ask.clone(),
                choice,
                hosts: Arc::clone(&hosts),
                phase,
            });
        }
        if !lease.may_run() && !lease.is_paused() {
            let resumes = lease.is_stopped.then(|| ticket.clone());
            let claims = vec![Claim { ticket, hosts }];
            wants.push(Want { ask, resumes, claims, first: None, count: 0, ready: 0 });
        }
        Statement { who: self.who.clone(), holds, wants }
    }
}

impl Broker for Member {
    fn exchange(&mut self, lease: &mut Lease) -> Result<()> {
        for update in Vec::from_iter(self.agent.updates()) {
            self.is_in_flight &= !matches!(update, Update::Answer(_));
            match update {
                Update::Ledger(ledger) => self.ledger = Some(ledger),
                Update::Answer(Ok((ledger, granted))) => {
                    lease.last_answer = lease.last_asked;
                    self.choice = self.choice.or(granted.first().map(|grant| grant.choice));
                    let only = |choice| Needs::new(vec![self.ask.needs.choice(choice).to_vec()]);
                    lease.granted = self.choice.map(only).transpose()?;
                    lease.is_stopped &= granted.is_empty();
                    (self.ledger, lease.fault) = (Some(ledger), None);
                }
                Update::Answer(Err(why)) | Update::Fault(why) => {
                    lease.fault = Some((why, Instant::now()))
                }
            }
        }
        lease.lose_trust();
        let is_due = match (&lease.fault, &self.ledger) {
            _ if self.is_in_flight => false,
            (Some((_, since)), _) => since.elapsed() >= TICK,
            (None, Some(ledger)) if lease.may_run() => {
                ledger.tickets(&self.who.id).next().is_none()
                    || sys::now().since(lease.last_answer) >= lease.renewal() + TICK
            }
            (None, Some(ledger)) => {
                ledger.apply(&Operation::Sync(self.statement(lease)), sys::now())?.0.is_some()
            }
            (None, None) => false,
        };
        if is_due {
            self.agent.sync(self.statement(lease));
            (self.is_in_flight, lease.last_asked) = (true, sys::now());
        }
        Ok(())
    }

    fn reason(&self, lease: &Lease) -> Option<String> {
        self.ledger.as_ref()?.reasons(&self.statement(lease), sys::now()).pop()?
    }

    fn is_in_line(&self) -> bool {
        self.ledger.as_ref().is_some_and(|it| it.is_engaged(&self.who.id))
    }

    fn is_answered(&self) -> bool {
        self.ledger.is_some() && !self.is_in_flight
    }

    fn pace(&mut self, lease: &Lease) -> Duration {
        if lease.may_run() {
            self.agent.attend(Attention::Every(LOOK_WHILE_RUNNING));
            return TICK;
        }
        let Some(ledger) = self.ledger.as_ref().filter(|_| self.is_in_line()) else { return TICK };
        let rest = pool::rest_in_line(ledger, &self.who.id);
        let tick = rest.min(lease.renewal()).max(TICK);
        self.agent.attend(if rest.is_zero() { Attention::Close } else { Attention::Every(tick) });
        tick
    }

    fn leave(self: Box<Self>) -> bool {
        self.agent.leave(Some(self.who))
    }
}
