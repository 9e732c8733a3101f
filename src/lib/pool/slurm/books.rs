//! What a Slurm cluster states to the pool, and what Slurm is allowed. No I/O and no clock.
//!
//! The bookings always cover both the started jobs and every allowance that Slurm may still act on.
//! That includes one that was lowered moments ago, since `slurmctld` saves its state late and goes
//! back to the old one if it crashes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{Job, Survey, Units, units_of};
use crate::job::{Amount, Name, Need, Needs, Time};
use crate::ledger::{
    Ask, Claim, DEFAULT_PROJECT, Grant, Hold, Identity, Ledger, Operation, Phase, Statement,
    Ticket, Want,
};

/// The user and the queue of units that are booked for no job.
const NOBODY: &str = "gres-slurm";
/// Bounds a statement. The rest are claimed in the next.
const MAX_CLAIMS: usize = 1000;

pub struct Books {
    pub who: Identity,
    settle: Duration,
    patience: Duration,
    /// Its waiting jobs are those that have no grant.
    survey: Survey,
    /// Jobs that have a grant and have not started, with its time.
    granted: Vec<(Job, Instant)>,
    /// The allowances that Slurm may act on, each with the time when it was known to be replaced.
    allowances: Vec<(Units, Option<Instant>)>,
    /// What the pool is known to have booked.
    booked: Units,
    /// When a grant of each was last given up unused.
    lapsed: BTreeMap<Name, Instant>,
}

fn sum<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Units {
    let mut units = Units::new();
    for need in jobs.into_iter().flat_map(|job| job.ask.needs.all()) {
        *units.entry(need.name.clone()).or_default() += need.amount;
    }
    units
}

/// Takes all that a job needs, or nothing.
fn take(room: &mut Units, job: &Job) -> bool {
    let fits = job.ask.needs.all().all(|need| need.amount <= units_of(room, &need.name));
    for need in job.ask.needs.all().filter(|_| fits) {
        *room.entry(need.name.clone()).or_default() -= need.amount;
    }
    fits
}

impl Job {
    fn ticket(&self) -> Ticket {
        Ticket { job: self.id.clone(), attempt: 1 }
    }

    fn hold(&self, phase: Phase) -> Hold {
        let (ask, hosts) = (self.ask.clone(), self.hosts.clone());
        Hold { ticket: self.ticket(), ask, choice: 0, hosts, phase }
    }

    fn needs(&self, name: &str) -> bool {
        self.ask.needs.all().any(|need| &*need.name == name)
    }
}

impl Books {
    /// What an earlier process had booked is taken to have been allowed.
    pub fn new(who: Identity, ledger: &Ledger, settle: Duration, patience: Duration) -> Books {
        let booked = ledger.booked_by(&who.id);
        let allowances = vec![(booked.clone(), None)];
        let (survey, granted, lapsed) = Default::default();
        Books { who, settle, patience, survey, granted, allowances, booked, lapsed }
    }

    /// Takes in a look that lasted from `began` until `now`.
    pub fn observe(&mut self, mut survey: Survey, began: Instant, now: Instant) {
        self.note_in_force(survey.allowance.clone(), now);
        let is_unsettled = |replaced: Instant| began.duration_since(replaced) < self.settle;
        self.allowances.retain(|(_, replaced)| replaced.is_none_or(is_unsettled));

        // Slurm chooses which job starts, and one that had no grant has used up another's.
        let expected = self.survey.started.iter().chain(self.granted.iter().map(|(job, _)| job));
        let expected: HashSet<_> = expected.map(|job| &job.id).collect();
        let mut taken = sum(survey.started.iter().filter(|job| !expected.contains(&job.id)));
        let waiting: BTreeMap<_, _> = survey.waiting.iter().map(|it| (&it.id, &it.ask)).collect();
        self.granted.retain(|(job, _)| waiting.get(&job.id) == Some(&&job.ask));
        while let Some(place) = (self.granted.iter())
            .rposition(|(job, _)| taken.iter().any(|(name, it)| !it.is_zero() && job.needs(name)))
        {
            for need in self.granted.remove(place).0.ask.needs.all() {
                *taken.entry(need.name.clone()).or_default() -= need.amount;
            }
        }
        let granted: HashSet<_> = self.granted.iter().map(|(job, _)| &job.id).collect();
        survey.waiting.retain(|job| !granted.contains(&job.id));
        self.survey = survey;
    }

    /// Until the next look, nothing is asked for and nothing allowed.
    pub fn withdraw(&mut self) {
        self.survey.waiting.clear();
        self.granted.clear();
    }

    /// The controller may have crashed, so time that has passed proves nothing.
    pub fn note_silence(&mut self) {
        self.withdraw();
        self.allowances = vec![(self.most_allowed(), None)];
    }

    fn most_allowed(&self) -> Units {
        let amounts = self.allowances.iter().flat_map(|(allowance, _)| allowance.clone());
        amounts.into_grouping_map().max().into_iter().collect()
    }

    /// To be called before Slurm is told.
    pub fn note_proposed(&mut self, allowance: Units) {
        self.allowances.push((allowance, None));
    }

    pub fn note_in_force(&mut self, allowance: Units, now: Instant) {
        for (_, replaced) in &mut self.allowances {
            replaced.get_or_insert(now);
        }
        self.note_proposed(allowance);
    }

    /// Gives up grants that Slurm has left unused for long while others wait, and names their jobs.
    pub fn lapse(&mut self, ledger: &Ledger, now: Instant) -> Vec<Name> {
        self.lapsed.retain(|_, since| now.duration_since(*since) < self.patience);
        let is_wasted = |(job, since): &mut (Job, Instant)| {
            now.duration_since(*since) >= self.patience
                && job.ask.needs.all().any(|need| ledger.others_wait_for(&need.name, &self.who.id))
        };
        let jobs = Vec::from_iter(self.granted.extract_if(.., is_wasted).map(|(job, _)| job));
        self.lapsed.extend(sum(&jobs).into_keys().map(|name| (name, now)));
        jobs.into_iter().map(|job| job.id).collect()
    }

    fn for_jobs(&self) -> Units {
        sum(self.survey.started.iter().chain(self.granted.iter().map(|(job, _)| job)))
    }

    /// What stays booked for no job, because Slurm could yet use it.
    pub fn unsettled(&self) -> Units {
        let (for_jobs, allowed) = (self.for_jobs(), self.most_allowed());
        let surplus = self.booked.iter().map(|(name, booked)| {
            (name.clone(), units_of(&allowed, name).min(*booked) - units_of(&for_jobs, name))
        });
        surplus.filter(|(_, amount)| !amount.is_zero()).collect()
    }

    /// What Slurm's running jobs may come to. It is zero for a licence that is not listed.
    pub fn allowance(&self) -> Units {
        let (started, mut allowance) =
            (sum(&self.survey.started), sum(self.granted.iter().map(|(job, _)| job)));
        for (name, amount) in &mut allowance {
            // A job that is ending or suspended may be out of Slurm's count, and still have its seat.
            *amount += units_of(&started, name).min(units_of(&self.survey.used, name));
            *amount = (*amount).min(units_of(&self.booked, name));
        }
        allowance
    }

    /// Slurm would spend a grant on the first job that it fits, so none is claimed for a job while
    /// an earlier one that asks differently could take it.
    fn wants(&self, ledger: &Ledger, now: Time) -> Vec<Want> {
        let (mut room, for_jobs) = (self.survey.totals.clone(), self.for_jobs());
        room.iter_mut().for_each(|(name, total)| *total -= units_of(&for_jobs, name));
        room.retain(|name, _| !self.lapsed.contains_key(name));
        let totals = ledger.resource_rows(now).into_iter();
        let totals = Units::from_iter(totals.map(|row| (row.name, row.total.unwrap_or_default())));
        let (mut wants, mut ahead) = (Vec::<Want>::new(), Vec::<&Arc<Ask>>::new());
        for job in &self.survey.waiting {
            let is_behind = (ahead.iter())
                .any(|ask| **ask != job.ask && ask.needs.all().all(|need| job.needs(&need.name)));
            let place = wants.iter().position(|want| want.ask == job.ask).unwrap_or_else(|| {
                // One that could never be granted must not hold up the rest.
                if ledger.refusal(&job.ask).is_none() && take(&mut totals.clone(), job) {
                    ahead.push(&job.ask);
                }
                let (ask, claims) = (job.ask.clone(), Vec::new());
                wants.push(Want { ask, resumes: None, claims, first: None, count: 0, ready: 0 });
                wants.len() - 1
            });
            let want = &mut wants[place];
            let may_claim = !is_behind && want.claims.len() < MAX_CLAIMS;
            if may_claim && ahead.contains(&&job.ask) && take(&mut room, job) {
                want.claims.push(Claim { ticket: job.ticket(), hosts: Arc::default() });
            } else {
                want.first.get_or_insert_with(|| job.id.clone());
                want.count += 1;
            }
            want.count += job.followers;
        }
        wants
    }

    fn statement_of_jobs(&self, ledger: &Ledger, now: Time) -> Statement {
        let started = self.survey.started.iter().map(|job| job.hold(Phase::Running));
        let holds = started.chain(self.granted.iter().map(|(job, _)| job.hold(Phase::Queued)));
        Statement { who: self.who.clone(), holds: holds.collect(), wants: self.wants(ledger, now) }
    }

    pub fn statement(&self, ledger: &Ledger, now: Time) -> Statement {
        let mut statement = self.statement_of_jobs(ledger, now);
        statement.holds.extend(self.unsettled().into_iter().filter_map(|(name, amount)| {
            let needs = Needs::new(vec![vec![Need::new(&name, amount)]]).ok()?;
            let (user, project, queue) = (NOBODY.into(), DEFAULT_PROJECT.into(), NOBODY.into());
            let ask = Ask { user, project, queue, needs, size: None }.into();
            let id = format!("settling-{name}").into();
            Some(Job { id, ask, hosts: Arc::default(), followers: 0 }.hold(Phase::Queued))
        }));
        statement
    }

    /// Passes unsettled units to the jobs that the pool would grant them to if they were freed.
    /// True if there were any.
    pub fn reuse(&mut self, ledger: &Ledger, time: Time, now: Instant) -> bool {
        let mut spare = self.unsettled();
        if spare.is_empty() {
            return false;
        }
        let trial = ledger.apply(&Operation::Sync(self.statement_of_jobs(ledger, time)), time);
        let grants = trial.map(|(_, effect)| effect.granted).unwrap_or_default();
        self.admit(&grants, now, |job| take(&mut spare, job))
    }

    /// Takes in the pool's answer to a statement. True if anything was granted.
    pub fn take_answer(&mut self, ledger: &Ledger, grants: &[Grant], now: Instant) -> bool {
        self.booked = ledger.booked_by(&self.who.id);
        self.admit(grants, now, |_| true)
    }

    fn admit(
        &mut self,
        grants: &[Grant],
        now: Instant,
        mut fits: impl FnMut(&Job) -> bool,
    ) -> bool {
        let ids: HashSet<_> = grants.iter().map(|grant| &grant.ticket.job).collect();
        let before = self.granted.len();
        let admitted = self.survey.waiting.extract_if(.., |job| ids.contains(&job.id) && fits(job));
        self.granted.extend(admitted.map(|job| (job, now)));
        self.granted.len() > before
    }

    /// The shared licences of which Slurm has fewer than the pool, with both totals.
    pub fn too_few(&self, ledger: &Ledger) -> Vec<(&Name, Amount, Amount)> {
        let totals = self.survey.totals.iter();
        let pairs = totals.filter_map(|(name, it)| Some((name, *it, ledger.fixed_capacity(name)?)));
        pairs.filter(|(_, own, all)| own < all).collect()
    }
}
