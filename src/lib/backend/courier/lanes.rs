//! Which errands a courier begins, and when.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::Message;
use super::desk::{Attempt, Desk, Round, Stage};
use crate::backend::errands::{self, Look};
use crate::backend::session::Session;
use crate::backend::tracked::Need;
use crate::backend::travel;

/// The shortest times between two listings: when one is awaited, and otherwise.
const URGENT_SCAN: Duration = Duration::from_millis(200);
const ROUTINE_SCAN: Duration = Duration::from_secs(5);
/// The same for reading records that no event tells of, and for fetching output.
const SHORTEST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(3);
/// The front end is left alone for this many times as long as it was last kept busy.
const REST_FACTOR: u32 = 4;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const INQUIRIES_AT_ONCE: usize = 20;
const MIRRORS_AT_ONCE: usize = 200;

/// Fewer than the ten sessions that sshd allows a connection by default.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Connect,
    Submit,
    Scan,
    Look,
    Cancel,
    Mirror,
    /// Declared files, either way.
    Carry,
    /// Inquiries and tidying.
    Chores,
}

impl Round {
    fn is_due(&self, interval: Duration, longest: Duration) -> bool {
        let rest = interval.max(self.took * REST_FACTOR).min(longest);
        self.ended.is_none_or(|ended| ended.elapsed() >= rest)
    }

    pub fn note(&mut self, began: Instant) {
        (self.ended, self.took) = (Some(Instant::now()), began.elapsed());
    }
}

impl Desk {
    /// `take_in` is also told when the errand began.
    fn spawn<T: Send + 'static>(
        &mut self,
        lane: Lane,
        errand: impl FnOnce() -> T + Send + 'static,
        take_in: impl FnOnce(&mut Desk, T, Instant) + Send + 'static,
    ) {
        let (inbox, began) = (self.inbox.clone(), Instant::now());
        let started = std::thread::Builder::new().name("errand".into()).spawn(move || {
            let result = errand();
            // Its courier may have been replaced.
            let _ =
                inbox.send(Message::Back(lane, Box::new(move |desk| take_in(desk, result, began))));
        });
        match started {
            Ok(_) => drop(self.busy.insert(lane)),
            Err(error) => self.lose_link(error.into()),
        }
    }

    /// For an errand that fails only with the link.
    fn send<T: Send + 'static>(
        &mut self,
        lane: Lane,
        session: &Arc<Session>,
        errand: impl FnOnce(&Session) -> Result<T> + Send + 'static,
        take_in: impl FnOnce(&mut Desk, T, Instant) + Send + 'static,
    ) {
        let session = session.clone();
        self.spawn(
            lane,
            move || errand(&session),
            |desk, result, began| match result {
                Ok(result) => take_in(desk, result, began),
                Err(error) => desk.lose_link(error),
            },
        );
    }

    pub(super) fn take_back(&mut self, lane: Lane, take_in: Box<dyn FnOnce(&mut Desk) + Send>) {
        self.busy.remove(&lane);
        take_in(self);
    }

    pub(super) fn run_lanes(&mut self) {
        if !self.is_wanted && !self.has_business() {
            return;
        }
        let Some(session) = self.session.clone().filter(|_| self.link.words.is_none()) else {
            return self.connect();
        };
        type Begin = fn(&mut Desk, &Arc<Session>);
        let lanes: [(Lane, Begin); 6] = [
            (Lane::Submit, Desk::submit),
            (Lane::Cancel, Desk::cancel),
            (Lane::Scan, Desk::scan),
            (Lane::Mirror, Desk::mirror),
            (Lane::Carry, Desk::carry),
            (Lane::Chores, Desk::chores),
        ];
        for (lane, begin) in lanes {
            if !self.busy.contains(&lane) {
                begin(self, &session);
            }
        }
    }

    /// Before the consequences are drawn, since it may need no errand.
    pub(super) fn run_look_lane(&mut self) {
        let session = self.session.clone().filter(|_| self.link.words.is_none());
        if let Some(session) = session.filter(|_| !self.busy.contains(&Lane::Look)) {
            self.look(&session);
        }
    }

    fn connect(&mut self) {
        let home = self.home.clone();
        // Only a login cures a refusal, and one needs no waiting for.
        let is_due = match (self.awaits_login, crate::backend::Ssh::of(&home)) {
            (true, Some(ssh)) => !ssh.was_refused(),
            _ => self.link.may_try(),
        };
        if is_due && !self.busy.contains(&Lane::Connect) {
            self.spawn(
                Lane::Connect,
                || Session::open(home),
                |desk, opened, _| desk.connected(opened),
            );
        }
    }

    fn submit(&mut self, session: &Arc<Session>) {
        let ready = self.attempts.iter_mut().filter(|(_, it)| it.stage == Stage::Ready);
        let group = ready.sorted_by_key(|(_, it)| it.order).take(self.pace.allowance() as usize);
        let group = group.filter_map(|(token, attempt)| {
            attempt.stage = Stage::Sending;
            Some((token.clone(), attempt.parcel.clone()?))
        });
        let (group, session) = (group.collect_vec(), session.clone());
        if !group.is_empty() {
            self.pace.spend(group.len());
            let tokens = group.iter().map(|(token, _)| token.clone()).collect_vec();
            let errand = move || errands::submit(&session, &group);
            self.spawn(Lane::Submit, errand, |desk, receipts, began| {
                desk.submitted(tokens, receipts, began)
            });
        }
    }

    /// Often after something has happened, and less and less while nothing does.
    fn interval(&self, shortest: Duration) -> Duration {
        (self.stirred.elapsed() / 2).max(shortest)
    }

    fn scan_interval(&self) -> Duration {
        Duration::from_secs(self.home.queue.scan_interval_s())
    }

    fn is_poll_due(&self, round: &Round) -> bool {
        round.is_due(self.interval(SHORTEST_POLL).min(LONGEST_POLL), self.scan_interval())
    }

    fn scan(&mut self, session: &Arc<Session>) {
        let out = || self.attempts.values().filter(|it| it.stage == Stage::Out);
        let awaited = out().filter(|it| matches!(it.need, Need::Scan | Need::Fence));
        let urgency = awaited
            .filter_map(|it| it.urgent_since)
            .max()
            .map(|since| (since.elapsed() / 2).max(URGENT_SCAN));
        let (is_urgent, routine) = (urgency.is_some(), self.interval(ROUTINE_SCAN));
        let interval = urgency.map_or(routine, |it| it.min(routine));
        let is_due = match &self.system.words {
            Some(_) => {
                self.system.may_try() || self.scans.is_due(Duration::MAX, self.scan_interval())
            }
            None if out().next().is_none() && self.over.is_empty() => false,
            None if self.scans.ended.is_none() && !is_urgent => {
                self.stirred.elapsed() >= URGENT_SCAN
            }
            None => self.scans.is_due(interval, self.scan_interval()),
        };
        if is_due {
            let ids = out().filter_map(|it| it.tracked.id.clone()).collect_vec();
            self.send(Lane::Scan, session, move |it| errands::scan(it, &ids), Desk::scanned);
        }
    }

    fn look(&mut self, session: &Arc<Session>) {
        let polls = !self.is_watched && self.is_poll_due(&self.looks);
        let out = self.attempts.iter_mut().filter(|(_, it)| it.stage == Stage::Out);
        let looks = out.filter_map(|(token, attempt)| {
            let Attempt { need, tracked, is_stale, .. } = attempt;
            let fences = *need == Need::Fence && tracked.may_fence();
            let wants_log = tracked.has_left() && !tracked.has_started;
            let is_due = std::mem::take(is_stale) || polls || fences || *need == Need::Look;
            is_due.then(|| Look { token: token.clone(), fences, wants_log })
        });
        let looks = looks.collect_vec();
        if self.is_watched && looks.iter().all(Look::is_plain) {
            // A disk of this host's own does not hang, and a thread would cost more than the reading.
            match errands::look(session, &looks) {
                Ok(records) => self.looked(looks, records, Instant::now()),
                Err(error) => self.lose_link(error),
            }
        } else if !looks.is_empty() {
            let errand = move |it: &Session| Ok((errands::look(it, &looks)?, looks));
            self.send(Lane::Look, session, errand, move |desk, (records, looks), began| {
                desk.looked(looks, records, began);
                polls.then(|| desk.looks.note(began));
            });
        }
    }

    fn cancel(&mut self, session: &Arc<Session>) {
        let mut ids = Vec::from_iter(std::mem::take(&mut self.doomed));
        for attempt in self.attempts.values_mut().filter(|it| it.need == Need::Cancel) {
            attempt.tracked.cancelled = Some(Instant::now());
            ids.extend(attempt.tracked.id.clone());
        }
        if !ids.is_empty() {
            let errand = move |it: &Session| errands::cancel(it, &ids);
            self.send(Lane::Cancel, session, errand, |_, (), _| {});
        }
    }

    fn mirror(&mut self, session: &Arc<Session>) {
        let polls = !self.home.queue.transfers_files() && self.is_poll_due(&self.mirrors);
        let ended = self.attempts.iter().filter(|(_, it)| matches!(it.stage, Stage::Mirroring(_)));
        let running = self
            .attempts
            .iter()
            .filter(|(_, it)| polls && it.stage == Stage::Out && it.tracked.record.start.is_some());
        let running = running.sorted_by_key(|(_, it)| it.mirrored);
        let chosen =
            ended.chain(running).filter(|(_, it)| it.parcel.is_some()).take(MIRRORS_AT_ONCE);
        let jobs = chosen.filter_map(|(token, attempt)| attempt.traveller(token)).collect_vec();
        if !jobs.is_empty() {
            let errand = move |it: &Session| Ok((travel::mirror(it, &jobs)?, jobs));
            self.send(Lane::Mirror, session, errand, move |desk, (results, jobs), began| {
                // While there is more to fetch, there is no rest.
                (desk.mirrored(jobs, results) && polls).then(|| desk.mirrors.note(began));
            });
        }
    }

    fn carry(&mut self, session: &Arc<Session>) {
        let waiting = self
            .attempts
            .iter()
            .filter(|(_, it)| matches!(it.stage, Stage::Packing | Stage::Fetching(_)));
        let Some((token, attempt)) = waiting.min_by_key(|(_, it)| it.order) else { return };
        let Some(job) = attempt.traveller(token) else { return };
        let carry = if attempt.stage == Stage::Packing {
            travel::send_inputs
        } else {
            travel::fetch_outputs
        };
        let token = token.clone();
        self.send(
            Lane::Carry,
            session,
            move |it| carry(it, &job),
            move |desk, result, _| desk.carried(&token, result),
        );
    }

    fn chores(&mut self, session: &Arc<Session>) {
        let asked = self.attempts.iter_mut().filter(|(_, it)| it.need == Need::Inquire);
        let asked = asked.take(INQUIRIES_AT_ONCE).filter_map(|(token, Attempt { tracked, .. })| {
            let question = session.system.inquire(
                &session.user,
                token,
                tracked.id.as_deref(),
                tracked.is_listed(),
            );
            tracked.inquired = question.is_none().then(Instant::now);
            Some((token.clone(), question?))
        });
        let (tokens, questions): (Vec<_>, Vec<_>) = asked.unzip();
        if !tokens.is_empty() {
            let errand = move |it: &Session| errands::inquire(it, &questions);
            self.send(Lane::Chores, session, errand, |desk, answers, _| {
                desk.inquired(tokens, answers)
            });
        } else if !self.untidy.is_empty() {
            let untidy = std::mem::take(&mut self.untidy);
            self.send(Lane::Chores, session, move |it| errands::tidy(it, &untidy), |_, (), _| {});
        } else if self.swept.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL) {
            self.swept = Some(Instant::now());
            self.send(Lane::Chores, session, errands::old_tokens, |desk, tokens, _| {
                desk.found_old(tokens)
            });
        }
    }
}
