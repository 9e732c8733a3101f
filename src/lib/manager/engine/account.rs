//! The engine's account with the pool: what it holds, claims and wants, and its copy of the ledger.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::demand::Demands;
use crate::config::Limit;
use crate::job::{AttemptId, Class, Job, Time};
use crate::ledger::{Ask, Claim, Hold, Identity, Ledger, Statement, Ticket, Want};
use crate::schedule::{Lot, NodeIndex, Rank, SharedWait, Spot};

/// Bounds the work of a ruling. Each user's requests for each resource take turns to be among them.
const MAX_WANTS: usize = 200;
/// Of one lot. The ledger is tried with each.
const MAX_SUPPOSED: u64 = 1000;
/// How long jobs and their room wait for a pool that says nothing.
const PATIENCE_S: u64 = 2;
const SOLD_OUT_FOR: Duration = Duration::from_millis(400);
const SILENT: &str = "the pool does not answer";

/// An attempt that has its room, and waits for the pool's word.
pub struct Claimed {
    pub lot: Lot,
    pub rank: Rank,
    pub spot: Spot,
    pub resumes: bool,
    pub is_sent: bool,
}

#[derive(Default)]
pub struct Account {
    /// None until the site first has to do with the pool.
    pub who: Option<Identity>,
    pub ledger: Option<Arc<Ledger>>,
    /// Why nothing can be granted, and when to try again.
    pub fault: Option<(String, Time)>,
    /// Since when an answer, or the first ledger, has been awaited.
    pub awaited: Option<Time>,
    pub is_in_flight: bool,
    /// The holds or the ledger have changed since the two were last compared.
    pub is_unchecked: bool,
    /// Those that bind jobs which ask for no resource.
    pub job_limits: Vec<Limit>,
    pub holds: BTreeMap<AttemptId, Hold>,
    pub claims: BTreeMap<AttemptId, Claimed>,
    pub demands: Demands,
    /// When a plan for many lots last found nothing on offer.
    pub sold_out_at: Option<Time>,
    /// By node, where that is more than the node's name.
    pub hosts: BTreeMap<NodeIndex, Arc<[String]>>,
    /// To be sent once this turn's changes are durable.
    pub outbox: Option<Statement>,
}

pub fn ticket(attempt: AttemptId) -> Ticket {
    Ticket { job: attempt.id.to_string().into(), attempt: attempt.attempt }
}

impl Account {
    /// None for a job that has nothing to do with the pool.
    pub fn ask(&self, class: &Class) -> Option<Ask> {
        Ask::of(class, &self.job_limits)
    }

    /// The attempt of a job to start next, and the time before which it may not.
    pub fn next_unclaimed(&self, job: &Job) -> Option<(AttemptId, Time)> {
        job.next_attempts().find(|(attempt, _)| !self.claims.contains_key(attempt))
    }

    pub fn is_needed(&self) -> bool {
        !self.holds.is_empty() || !self.demands.by_lot.is_empty()
    }

    /// Whether the last plan stands, so that jobs which need no pool are spared making another.
    pub fn is_sold_out(&self, now: Time) -> bool {
        let is_recent = |at: Time| at <= now && now.since(at) < SOLD_OUT_FOR;
        self.sold_out_at.is_some_and(is_recent) && !self.is_unchecked && !self.demands.have_changed
    }

    /// Whether the ledger has been told all that it can be told.
    pub fn is_settled(&self) -> bool {
        !self.is_in_flight && (!self.is_unchecked || self.fault.is_some() || self.who.is_none())
    }

    /// Until the first ledger is in, neither the order of jobs nor the limits on them are known.
    pub fn is_joining(&self) -> bool {
        self.ledger.is_none() && self.fault.is_none() && (self.who.is_some() || self.is_needed())
    }

    /// True as it runs out of patience.
    pub fn gives_up(&mut self, now: Time) -> bool {
        if self.is_joining() {
            self.awaited.get_or_insert(now);
        }
        let is_overdue = |since: &mut Time| now.since(*since).as_secs() >= PATIENCE_S;
        let gives_up = self.awaited.take_if(is_overdue).is_some();
        if gives_up {
            self.fault = Some((SILENT.into(), now));
        }
        gives_up
    }

    /// Whether the passing of time alone can give it something to do.
    pub fn needs_ticks(&self) -> bool {
        self.awaited.is_some() || self.fault.is_some() || !self.demands.by_lot.is_empty()
    }

    pub fn hosts(&self, node: NodeIndex) -> Arc<[String]> {
        self.hosts.get(&node).cloned().unwrap_or_default()
    }

    /// With the lot of each of its wants.
    pub fn statement(&self) -> Option<(Statement, Vec<Lot>)> {
        let claims = self.claims.iter().into_group_map_by(|(_, claim)| claim.lot);
        let ranked = self.demands.by_lot.iter().filter_map(|(lot, demand)| {
            let claims = claims.get(lot).map_or(&[][..], Vec::as_slice);
            let first = claims.iter().map(|(_, claim)| claim.rank).chain(demand.first()).min()?;
            Some(((demand.resumes.is_none(), demand.standing, first), *lot, demand, claims))
        });
        let mut stated = ranked.sorted_by_key(|(rank, ..)| *rank).collect_vec();
        if stated.len() > MAX_WANTS {
            let mut seen: HashMap<_, usize> = HashMap::new();
            let places = stated.iter().enumerate().map(|(place, (_, _, demand, claims))| {
                let resources = demand.ask.needs.all().map(|need| &need.name).collect_vec();
                let before = seen.entry((&demand.ask.user, resources)).or_default();
                *before += 1;
                (if claims.is_empty() { *before } else { 0 }, place)
            });
            let chosen =
                BTreeSet::from_iter(places.k_smallest(MAX_WANTS.max(claims.len())).map(|it| it.1));
            stated = chosen.into_iter().map(|place| stated[place]).collect();
        }
        let wants = stated.into_iter().map(|(_, lot, demand, claims)| {
            let claims =
                claims.iter().sorted_by_key(|(_, claim)| claim.rank).map(|(attempt, claim)| {
                    Claim { ticket: ticket(**attempt), hosts: self.hosts(claim.spot.node) }
                });
            let resumes = demand.resumes.map(ticket);
            let first = demand.first().map(|rank| rank.job.to_string().into());
            let want = Want {
                ask: demand.ask.clone(),
                first: resumes.as_ref().map(|it| it.job.clone()).or(first),
                resumes,
                claims: claims.collect(),
                count: demand.count,
                ready: u64::from(demand.ready).min(demand.count) as u32,
            };
            (want, lot)
        });
        let (wants, lots) = wants.unzip();
        let holds = self.holds.values().cloned().collect();
        Some((Statement { who: self.who.clone()?, holds, wants }, lots))
    }

    /// How many more jobs of each lot could be granted, as far as the copy of the ledger shows.
    pub fn offers(&self, now: Time) -> BTreeMap<Lot, u32> {
        let any_ready = self.demands.by_lot.values().any(|demand| demand.ready > 0);
        if any_ready { self.offers_if(false, now) } else { BTreeMap::new() }
    }

    /// The same, if there were room for them all.
    pub fn obtainable(&self, now: Time) -> BTreeMap<Lot, u32> {
        self.offers_if(true, now)
    }

    fn offers_if(&self, all_are_ready: bool, now: Time) -> BTreeMap<Lot, u32> {
        let ledger = self.ledger.as_ref().filter(|_| self.fault.is_none());
        let Some((ledger, (mut statement, lots))) =
            ledger.and_then(|it| Some((it, self.statement()?)))
        else {
            return BTreeMap::new();
        };
        for want in statement.wants.iter_mut().filter(|_| all_are_ready) {
            want.ready = want.count.min(MAX_SUPPOSED) as u32;
        }
        let offers = ledger.offers(&statement, now).into_iter().zip(&statement.wants);
        let beyond_claims =
            offers.map(|(offers, want)| offers.saturating_sub(want.claims.len() as u32));
        lots.into_iter().zip(beyond_claims).collect()
    }

    /// Why each lot waits, if that is the pool's doing.
    pub fn waits(&self, now: Time) -> Vec<SharedWait> {
        let stated = self.ledger.as_ref().filter(|_| self.fault.is_none()).zip(self.statement());
        let reasons: Option<BTreeMap<_, _>> = stated.map(|(ledger, (statement, lots))| {
            let claimed = statement.wants.iter().map(|want| !want.claims.is_empty());
            let reasons = ledger.reasons(&statement, now).into_iter().zip(claimed);
            let asking = |claimed: bool| claimed.then(|| "waits for the pool's answer".to_owned());
            lots.into_iter()
                .zip(reasons.map(|(reason, claimed)| reason.or(asking(claimed))))
                .collect()
        });
        let waits = self.demands.by_lot.iter().filter_map(|(lot, demand)| {
            let reason = match (&reasons, &self.fault) {
                (Some(reasons), _) => reasons.get(lot).cloned().unwrap_or_else(|| {
                    Some(format!("waits behind {MAX_WANTS} other kinds of request to the pool"))
                })?,
                (None, Some((why, _))) => format!("waits for the pool: {why}"),
                (None, None) => "waits for the pool's answer".into(),
            };
            Some(SharedWait {
                ask: (*demand.ask).clone(),
                resumes: demand.resumes.map(|it| it.id),
                reason,
            })
        });
        waits.sorted_by(|a, b| (&a.ask, a.resumes).cmp(&(&b.ask, b.resumes))).collect()
    }
}
