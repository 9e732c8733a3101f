//! Carrying statements and ledgers between the engine and the pool. A site that has no shared
//! resource never starts the thread that does it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use nix::sys::eventfd::EventFd;

use super::engine::Engine;
use crate::job::counted;
use crate::ledger::{Identity, Role, Statement};
use crate::pool::{Agent, Attention, Membership, Update};

pub struct Liaison {
    membership: Membership,
    waker: Arc<EventFd>,
    /// One for the manager's whole life, so that no statement can overtake an earlier one.
    agent: Option<Agent>,
    who: Option<Identity>,
    /// The last that was logged.
    fault: Option<String>,
}

impl Liaison {
    pub fn new(membership: Membership, waker: Arc<EventFd>) -> Liaison {
        Liaison { membership, waker, agent: None, who: None, fault: None }
    }

    fn attention(&self) -> Attention {
        Attention::Steward { feeds: self.membership.is_private() }
    }

    /// Refuses to leave a shared pool with bookings that nobody would then free.
    pub fn check_move(&self, next: &Membership, engine: Option<&Engine>) -> Result<()> {
        let holds = engine.map_or(0, |engine| engine.account.holds.len());
        ensure!(
            holds == 0 || self.membership.is_private() || next.has_place_of(&self.membership),
            "{} cannot change while {} booked in {}; `gridmill pause`, and reload once they have ended",
            if next.to_string() == self.membership.to_string() { "name" } else { "pool" },
            counted(holds, "job") + if holds == 1 { " is" } else { " are" },
            self.membership
        );
        Ok(())
    }

    /// For an engine that has just been loaded.
    pub fn begin(&mut self, membership: Membership, engine: &mut Engine) -> Result<()> {
        self.membership = membership;
        let attention = self.attention();
        self.agent.iter_mut().for_each(|agent| agent.rejoin(self.membership.clone(), attention));
        if self.agent.is_some() || self.membership.is_in_use() { self.join(engine) } else { Ok(()) }
    }

    pub fn join(&mut self, engine: &mut Engine) -> Result<()> {
        let membership = &self.membership;
        if self.agent.is_none() {
            self.agent =
                Some(Agent::start(membership.clone(), self.attention(), self.waker.clone())?);
        }
        let own = [std::process::id().cast_signed()];
        self.who = Some(membership.identity(membership.member(), Role::Manager, &own));
        engine.account.who.clone_from(&self.who);
        Ok(())
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        self.agent.iter().flat_map(Agent::updates)
    }

    /// After the engine's changes have been committed.
    pub fn act(&mut self, engine: &mut Engine) -> Result<()> {
        if engine.account.who.is_none() && engine.account.is_needed() {
            self.join(engine)?;
        }
        if let Some((agent, statement)) = self.agent.as_ref().zip(engine.account.outbox.take()) {
            agent.sync(statement);
        }
        let fault = engine.account.fault.as_ref().map(|(why, _)| why);
        if fault != self.fault.as_ref() {
            match fault {
                Some(why) => log::error!("starting no job that needs the pool: {why}"),
                None => log::info!("the pool answers again"),
            }
            self.fault = fault.cloned();
        }
        Ok(())
    }

    /// A private pool's scripts are needed for as long as some `gres run` uses it.
    pub fn can_leave(&self, engine: &Engine) -> bool {
        let ledger = engine.account.ledger.as_ref().filter(|_| self.membership.is_private());
        let is_used =
            ledger.is_some_and(|it| it.present().any(|(who, _)| who.role != Role::Manager));
        engine.account.is_settled() && !is_used
    }

    /// What its jobs hold stays booked, and nothing is kept for those that wait.
    pub fn leave(&mut self, engine: Option<&Engine>) {
        let account = engine.map(|engine| &engine.account).filter(|it| it.ledger.is_some());
        if let Some((agent, (last, _))) =
            self.agent.as_ref().zip(account.and_then(|it| it.statement()))
        {
            agent.sync(Statement { wants: Vec::new(), ..last });
        }
        if self.agent.take().is_some_and(|agent| !agent.leave(self.who.take())) {
            log::warn!("the pool was not told that this manager leaves");
        }
    }
}
