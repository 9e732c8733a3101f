//! Starting jobs that need the pool, in two phases.
//!
//! A pass plans against the copy of the ledger, and each job that it picks takes its room and
//! becomes a claim. The pool then validates all the claims in one step. Those that it grants start,
//! and the rest give their room back and stand in line again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Engine;
use super::account::{Claimed, ticket};
use crate::job::{AttemptId, State, Time};
use crate::ledger::{Grant, Hold, Ledger, Operation, Phase};
use crate::pool::Update;
use crate::schedule::{Allowance, Lot, NodeIndex, Pass, Spot};

const RETRY_S: u64 = 1;
/// Up to this many lots, a plan is cheap enough to make in every turn.
const FEW_LOTS: usize = 16;

impl Engine {
    /// `may_start` is what the next decision will be given.
    pub fn hear_pool(&mut self, update: Update, now: Time, may_start: bool) {
        self.serve_requests();
        let account = &mut self.account;
        match update {
            Update::Ledger(ledger) => {
                if account.ledger.is_none() {
                    (account.fault, account.awaited) = (None, None);
                }
                self.take_ledger(ledger);
            }
            Update::Answer(answer) => {
                (account.is_in_flight, account.awaited, account.fault) = (false, None, None);
                match answer {
                    Ok((ledger, granted)) => {
                        self.take_grants(&granted, now, may_start);
                        self.take_ledger(ledger);
                    }
                    Err(why) => self.lose_pool(why, now),
                }
            }
            Update::Fault(why) => self.lose_pool(why, now),
        }
    }

    fn take_ledger(&mut self, ledger: Arc<Ledger>) {
        let job_limits = Vec::from_iter(ledger.limits().filter(|it| it.binds_every_job()).cloned());
        (self.account.ledger, self.account.is_unchecked) = (Some(ledger), true);
        if job_limits != self.account.job_limits {
            // What every job asks of the pool may be different now.
            self.withdraw_claims(|_, _| true);
            let live = Vec::from_iter(self.live.keys().copied());
            live.iter().for_each(|attempt| self.drop_hold(*attempt));
            self.account.job_limits = job_limits;
            live.into_iter().for_each(|attempt| self.align(attempt));
            self.stale.extend(self.jobs.keys());
        }
    }

    fn lose_pool(&mut self, why: String, now: Time) {
        self.account.fault = Some((why, now.plus_seconds(RETRY_S)));
        self.account.awaited.take_if(|_| !self.account.is_in_flight);
        self.withdraw_claims(|_, _| true);
    }

    /// A grant that is not used is missing from the next statement, and so given back.
    fn take_grants(&mut self, granted: &[Grant], now: Time, may_start: bool) {
        let choices: BTreeMap<_, _> = granted.iter().map(|it| (&it.ticket, it.choice)).collect();
        let sent = self.account.claims.iter().filter(|(_, claim)| claim.is_sent);
        let granted = sent.filter_map(|(attempt, claim)| {
            let is_usable = claim.resumes || (may_start && self.scheduler.is_open(claim.spot.node));
            Some((*attempt, *choices.get(&ticket(*attempt)).filter(|_| is_usable)?))
        });
        for (attempt, choice) in Vec::from_iter(granted) {
            let Some(Claimed { lot, spot, resumes, .. }) = self.account.claims.remove(&attempt)
            else {
                continue;
            };
            self.account.demands.by_lot.entry(lot).and_modify(|demand| demand.courtesy = None);
            if resumes {
                self.resume(attempt, now);
            } else {
                self.start(attempt, spot, choice, now);
            }
        }
        self.withdraw_claims(|_, claim| claim.is_sent);
    }

    /// Withdraws those of a job's claims that a request has made pointless.
    pub(super) fn review_claims(&mut self, number: u64) {
        let claims = self.account.claims.range(AttemptId::all_of(number));
        let void = claims.filter(|(attempt, claim)| {
            let task = self.job(number).and_then(|job| job.task(attempt.id.task));
            !task.is_some_and(|task| match claim.resumes {
                true => task.continuing && task.attempt == attempt.attempt,
                false => task.is_startable() && task.attempt.saturating_add(1) == attempt.attempt,
            })
        });
        let void = BTreeSet::from_iter(void.map(|(attempt, _)| *attempt));
        if !void.is_empty() {
            self.withdraw_claims(|attempt, _| void.contains(&attempt));
        }
    }

    /// Gives their room back, and puts them in line again.
    pub(super) fn withdraw_claims(&mut self, is_meant: impl Fn(AttemptId, &Claimed) -> bool) {
        let claims = self.account.claims.extract_if(.., |attempt, claim| is_meant(*attempt, claim));
        for (attempt, claim) in Vec::from_iter(claims) {
            self.stale.insert(attempt.id.job);
            self.account.is_unchecked = true;
            self.account.demands.by_lot.entry(claim.lot).and_modify(|demand| demand.ready += 1);
            if claim.resumes {
                self.align(attempt);
            } else {
                self.scheduler.release(attempt, claim.spot.node);
            }
        }
    }

    /// Brings an attempt's hold into line with its task. Gives its lot, if it waits to continue.
    pub(super) fn update_hold(&mut self, attempt: AttemptId) -> Option<Lot> {
        let ((job, task), live) = self.task(attempt).zip(self.live.get(&attempt))?;
        let is_handed = task.handover().is_some();
        let mut ask = self.account.ask(&job.class).filter(|_| live.begun || is_handed)?;
        // Of several queues, only the limits of the one that has taken it go on counting it.
        ask.queue =
            task.placement().and_then(|on| on.queue.as_deref()).map_or(ask.queue, Arc::from);
        let ask = Arc::new(ask);
        let phase = match task.state {
            _ if !live.begun => Phase::Queued,
            State::Suspended if live.unconfirmed == Some(0) && !task.cancelling => Phase::Suspended,
            State::Suspended => Phase::Suspending,
            _ => Phase::Running,
        };
        let choice = task.placement().map_or(0, |on| on.choice);
        let (rank, continuing) =
            (self.scheduler.rank(job.number, job.priority, &job.class), task.continuing);
        let hosts = match task.placement().filter(|_| is_handed && live.begun) {
            Some(on) => [on.node.clone()].into(),
            None => self.account.hosts(live.node),
        };
        self.drop_hold(attempt);
        let account = &mut self.account;
        account.holds.insert(
            attempt,
            Hold { ticket: ticket(attempt), ask: ask.clone(), choice, hosts, phase },
        );
        account.is_unchecked = true;
        let lot = continuing.then(|| account.demands.lot(ask, Some(attempt)))?;
        account.demands.enrol(lot, rank, 1);
        Some(lot)
    }

    pub(super) fn drop_hold(&mut self, attempt: AttemptId) {
        let account = &mut self.account;
        if let Some(hold) = account.holds.remove(&attempt) {
            account.is_unchecked = true;
            account
                .demands
                .find(hold.ask, Some(attempt))
                .into_iter()
                .for_each(|lot| account.demands.empty(lot));
        }
    }

    /// Takes the room that a pass has offered to a job of a lot.
    pub(super) fn claim(&mut self, attempt: AttemptId, lot: Lot, spot: Spot, now: Time) {
        let Some(job) = self.job(attempt.id.job) else { return };
        let (class, rank) =
            (job.class.clone(), self.scheduler.rank(job.number, job.priority, &job.class));
        let ends = class.shape.wall_time_s.map(|limit| now.plus_seconds(limit));
        self.scheduler.book(attempt, &class, &spot, ends);
        self.count_against_owner(attempt, class.shape.cores, None);
        self.account
            .claims
            .insert(attempt, Claimed { lot, rank, spot, resumes: false, is_sent: false });
    }

    /// For a suspended attempt that has been given its cores again.
    pub(super) fn claim_to_resume(&mut self, attempt: AttemptId, lot: Lot, node: NodeIndex) {
        let Some(rank) = self.account.demands.by_lot.get(&lot).and_then(|it| it.first()) else {
            return;
        };
        self.account.demands.empty(lot);
        let spot = Spot { node, gpus: Vec::new(), is_ahead: false, queue: Arc::default() };
        let claim = Claimed { lot, rank, spot, resumes: true, is_sent: false };
        self.account.claims.insert(attempt, claim);
    }

    /// Every lot is first taken to have room. A pass shows which have none, and what the pool
    /// would set aside for those can then go to the others in a further pass.
    pub(super) fn plan(&mut self, now: Time, may_start: bool) {
        let free = self.scheduler.free_cores();
        let may_ask = |resumes: Option<AttemptId>| may_start || resumes.is_some();
        let has_a_node = self.scheduler.has_an_open_node();
        for demand in self.account.demands.by_lot.values_mut() {
            // Only here, so that the pool is told the order by which the claims were made.
            if let Some(first) = demand.first() {
                let (owner, account) = (&demand.ask.user, &demand.ask.project);
                demand.standing = self.scheduler.standing(owner, Some(account), first);
            }
            demand.courtesy.take_if(|_| !has_a_node || !may_ask(demand.resumes));
            let by_courtesy = demand.courtesy.is_some_and(|it| it.is_on(now));
            let room = if demand.resumes.is_some() { 1 } else { free };
            demand.ready = if may_ask(demand.resumes) { room.max(by_courtesy.into()) } else { 0 };
        }
        let is_costly = may_start && free > 0 && self.account.demands.by_lot.len() > FEW_LOTS;
        self.account.sold_out_at = is_costly.then_some(now);
        self.account.demands.have_changed = false;
        let mut roomless = BTreeSet::new();
        loop {
            let offers = self.account.offers(now).into_iter().filter(|(_, count)| *count > 0);
            let mut allowances =
                BTreeMap::from_iter(offers.map(|(lot, count)| (lot, Allowance::Offered(count))));
            allowances.extend(roomless.iter().map(|lot| (*lot, Allowance::Roomless)));
            self.account.sold_out_at.take_if(|_| !allowances.is_empty());
            let (pass, overtaken) = self.run_pass(now, may_start, allowances);
            let (mut any_dropped, mut any_withheld) = (false, false);
            for (lot, demand) in &mut self.account.demands.by_lot {
                let is_unused = pass.has_unused_offer(*lot);
                roomless.extend(is_unused.then_some(*lot));
                let room = self.scheduler.room_for(&pass, *lot);
                if room == 0 && overtaken.contains(lot) {
                    demand.courtesy.get_or_insert_default();
                }
                let by_courtesy = demand.courtesy.as_mut().is_some_and(|courtesy| {
                    courtesy.note(is_unused, now);
                    courtesy.is_on(now)
                });
                let before = std::mem::replace(&mut demand.ready, room.max(by_courtesy.into()));
                any_dropped |=
                    demand.count > 0 && demand.ready < before && (is_unused || demand.ready == 0);
                any_withheld |= room > 0;
                // It only ever falls, so that the passes come to an end.
                demand.ready = demand.ready.min(before.max(by_courtesy.into()));
            }
            if !(any_dropped && any_withheld) {
                return;
            }
        }
    }

    /// The lots that a job which starts goes past, other than those that lost to it in the pool.
    pub(super) fn overtaken_by(&self, lot: Option<Lot>, pass: &Pass) -> Vec<Lot> {
        let ask = |lot: &Lot| self.account.demands.by_lot.get(lot).map(|demand| &demand.ask);
        let own = lot.as_ref().and_then(ask);
        let is_rival = |other: &Lot| {
            own.zip(ask(other)).is_some_and(|(own, other)| {
                own.needs.all().any(|need| other.needs.all().any(|it| it.name == need.name))
            })
        };
        let passed = pass.withheld().filter(|(other, fits)| !(*fits && is_rival(other)));
        passed.map(|(other, _)| other).collect()
    }

    /// Decides whether the pool needs to hear from us, by trying the statement on the copy.
    pub(super) fn state_to_pool(&mut self, now: Time) {
        let account = &mut self.account;
        let has_news =
            account.is_unchecked || account.fault.is_some() || !account.demands.by_lot.is_empty();
        let claimed = BTreeSet::from_iter(account.claims.values().map(|claim| claim.lot));
        account.demands.prune(|lot| claimed.contains(&lot));
        let is_resting = account.fault.as_ref().is_some_and(|(_, retry_at)| now < *retry_at);
        if !has_news || account.is_in_flight || is_resting {
            account.is_unchecked |= has_news;
            return;
        }
        let Some((ledger, (statement, _))) = account.ledger.clone().zip(account.statement()) else {
            return;
        };
        let Ok((next, effect)) = ledger.apply(&Operation::Sync(statement), now) else { return };
        let granted = BTreeSet::from_iter(effect.granted.into_iter().map(|grant| grant.ticket));
        self.withdraw_claims(|attempt, _| !granted.contains(&ticket(attempt)));
        self.update_line(now);
        let account = &mut self.account;
        account.is_unchecked = false;
        if next.is_some() || account.fault.is_some() {
            account.claims.values_mut().for_each(|claim| claim.is_sent = true);
            account.outbox = account.statement().map(|(statement, _)| statement);
            account.is_in_flight = true;
            account.awaited = Some(now).filter(|_| account.fault.is_none());
        }
    }
}
