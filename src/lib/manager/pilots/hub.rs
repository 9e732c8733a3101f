//! The pilots that have called. All their links come over one connection from the gateway.
//!
//! A pilot's lease runs from before the manager heard from it, and the manager waits that long and a
//! grace time from when it did. A new manager has heard from nobody, and so waits afresh.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::quarantine::Quarantine;
use super::roster::{self, Terms};
use crate::config::{Config, Queue};
use crate::control::Control;
use crate::job::units::show_seconds;
use crate::job::{AttemptId, Cause, Outcome, Time};
use crate::manager::engine::{Engine, Order};
use crate::manager::launch::Launcher;
use crate::schedule::NodeIndex;
use crate::sys::channel::{self, Channel};
use crate::sys::wait::Interest;
use crate::wire::manager::PilotLoad;
use crate::wire::pilot::{Down, FromPilot, Hello, Proof, ToPilot, Up};
use crate::wire::worker::{self, Begun, FromWorker, Program, Report};

/// For each core.
const MAX_AHEAD: u32 = 32;
/// Of the gateway's socket in one turn, which shares one sync.
const READS: usize = 16;
const MAX_WORDS: usize = 1000;

struct Pilot {
    /// None for one that only the journal has told of.
    terms: Option<Terms>,
    link: Option<u64>,
    /// That of its last hello.
    call: u64,
    /// Its lease and the grace time.
    patience: Duration,
    /// When it is given up.
    deadline: Instant,
    /// What its clock is behind.
    skew_ms: i64,
    is_leaving: bool,
    /// On this link.
    last_program: Option<Arc<Program>>,
}

struct Link {
    proof: Proof,
    node: Option<NodeIndex>,
}

pub struct Hub {
    config: Config,
    is_shared: bool,
    listener: Option<UnixListener>,
    gateway: Option<Channel>,
    links: HashMap<u64, Link>,
    pilots: BTreeMap<NodeIndex, Pilot>,
    deadlines: BTreeSet<(Instant, NodeIndex)>,
    /// The factory's jobs whose pilots have called, with the process that has used each credential.
    callers: BTreeMap<u64, String>,
    /// Those of them that have had a job.
    pub(super) employed: BTreeSet<u64>,
    /// Those that have had their first since the factory last looked.
    pub(super) arrivals: Vec<u64>,
    /// To be welcomed once the turn is durable, with the attempts that they go on with.
    greeted: Vec<(NodeIndex, Vec<AttemptId>)>,
    drained: BTreeMap<String, String>,
    quarantine: Quarantine,
}

impl Pilot {
    /// By our clock, and not before its job nor after now.
    fn correct(&self, time: Time, attempt: AttemptId, engine: &Engine, now: Time) -> Time {
        let floor = engine.job(attempt.id.job).map_or(Time::ZERO, |job| job.submitted);
        Time::from_millis(time.timestamp().as_millisecond().saturating_add(self.skew_ms))
            .min(now)
            .max(floor)
    }

    fn correct_report(&self, report: &mut Report, engine: &Engine, now: Time) {
        report.started = self.correct(report.started, report.attempt, engine, now);
        report.ended = self.correct(report.ended, report.attempt, engine, now).max(report.started);
        report
            .outcome
            .message
            .iter_mut()
            .for_each(|it| it.truncate(it.floor_char_boundary(MAX_WORDS)));
    }
}

impl Hub {
    pub fn start(control: &Control, config: &Config) -> Result<Hub> {
        let listener = config.has_pilots().then(|| channel::listen(&control.pilots_socket()));
        let (links, pilots, deadlines, callers, arrivals, greeted, drained, quarantine) =
            Default::default();
        Ok(Hub {
            config: config.clone(),
            is_shared: control.estate().is_some(),
            listener: listener.transpose()?,
            gateway: None,
            links,
            pilots,
            deadlines,
            callers,
            employed: BTreeSet::new(),
            arrivals,
            greeted,
            drained,
            quarantine,
        })
    }

    pub fn interests(&self) -> impl Iterator<Item = Interest<'_>> {
        let listener = self.listener.iter().map(|it| (it.as_fd(), false));
        listener.chain(self.gateway.iter().map(Channel::interest))
    }

    pub fn deadline(&self) -> Option<Instant> {
        let awaited = self.deadlines.first().map(|it| it.0);
        awaited.into_iter().chain(self.quarantine.deadline()).min()
    }

    pub fn is_empty(&self) -> bool {
        self.pilots.is_empty()
    }

    fn post(&mut self, message: Down) {
        self.gateway.iter_mut().for_each(|it| it.post(&message));
    }

    fn grace(&self, queue: &str) -> u64 {
        self.config
            .queue
            .get(queue)
            .map_or_else(|| Queue::default().lease_grace_s(), Queue::lease_grace_s)
    }

    fn enlist(&mut self, node: NodeIndex, patience_s: u64) -> &mut Pilot {
        let patience = Duration::from_secs(patience_s);
        self.pilots.entry(node).or_insert_with(|| {
            let deadline = Instant::now() + patience;
            self.deadlines.insert((deadline, node));
            Pilot {
                terms: None,
                link: None,
                call: 0,
                patience,
                deadline,
                skew_ms: 0,
                is_leaving: false,
                last_program: None,
            }
        })
    }

    fn renew(&mut self, node: NodeIndex) {
        if let Some(pilot) = self.pilots.get_mut(&node) {
            self.deadlines.remove(&(pilot.deadline, node));
            pilot.deadline = Instant::now() + pilot.patience;
            self.deadlines.insert((pilot.deadline, node));
        }
    }

    /// After each decision too, since that is when the engine first meets a job's attempts.
    pub fn await_absentees(&mut self, engine: &mut Engine) {
        for (node, on) in std::mem::take(&mut engine.pilots.awaited) {
            let grace_s = self.grace(on.queue.as_deref().unwrap_or_default());
            self.enlist(node, on.lease_s().unwrap_or(0).saturating_add(grace_s));
        }
    }

    pub fn tell(&mut self, engine: &mut Engine, drained: &BTreeMap<String, String>, now: Time) {
        if let Some(newer) = self.listener.iter().flat_map(channel::accept).last() {
            self.lose_gateway(engine, now);
            self.gateway = Some(newer);
        }
        for _ in 0..READS {
            self.gateway.iter_mut().for_each(Channel::fill);
            let mut has_heard = false;
            while let Some(message) = self.gateway.as_mut().and_then(Channel::take) {
                has_heard = true;
                match message {
                    Up::Opened(link, proof) => {
                        drop(self.links.insert(link, Link { proof, node: None }))
                    }
                    Up::Said(link, message) => self.hear(link, message, engine, now),
                    Up::Closed(link) => self.unlink(link, engine, now),
                }
            }
            if !has_heard {
                break;
            }
        }
        if self.gateway.take_if(|it| it.is_closed()).is_some() {
            self.lose_gateway(engine, now);
        }
        while let Some(&(_, node)) = self.deadlines.first().filter(|it| it.0 <= Instant::now()) {
            let silence =
                show_seconds(self.pilots.get(&node).map_or(0, |it| it.patience.as_secs()));
            let why =
                format!("its pilot {} was silent for {silence}", engine.scheduler.node(node).name);
            log::warn!("{why}, and is given up");
            self.dismiss(node, Some(&why), engine, now);
        }
        if self.quarantine.lift(None) || self.drained != *drained {
            self.drained.clone_from(drained);
            self.review_all(engine);
        }
    }

    fn lose_gateway(&mut self, engine: &mut Engine, now: Time) {
        Vec::from_iter(self.links.keys().copied())
            .into_iter()
            .for_each(|it| self.unlink(it, engine, now));
    }

    fn unlink(&mut self, link: u64, engine: &mut Engine, now: Time) {
        let Some(node) = self.links.remove(&link).and_then(|it| it.node) else { return };
        self.pilots.entry(node).and_modify(|it| it.link = None);
        self.review(node, engine);
        // With nothing to wait for, it can as well come back as a newcomer.
        if !engine.has_attempts_on(node) {
            self.dismiss(node, None, engine, now);
        }
    }

    fn close(&mut self, link: u64, refusal: Option<String>) {
        self.links.remove(&link);
        self.post(Down::Close(link, refusal));
    }

    fn dismiss(&mut self, node: NodeIndex, loss: Option<&str>, engine: &mut Engine, now: Time) {
        engine.drop_pilot(node, loss, now);
        if let Some(pilot) = self.pilots.remove(&node) {
            self.deadlines.remove(&(pilot.deadline, node));
            pilot.link.into_iter().for_each(|link| self.close(link, None));
        }
    }

    fn review(&self, node: NodeIndex, engine: &mut Engine) {
        let Some(pilot) = self.pilots.get(&node) else { return };
        let is_barred = self.drained.contains_key(&engine.scheduler.node(node).name)
            || pilot.terms.as_ref().is_none_or(|it| self.quarantine.reason(&it.place()).is_some());
        engine.scheduler.set_open(node, pilot.link.is_some() && !pilot.is_leaving && !is_barred);
    }

    fn review_all(&self, engine: &mut Engine) {
        self.pilots.keys().for_each(|node| self.review(*node, engine));
    }

    fn hear(&mut self, link: u64, message: FromPilot, engine: &mut Engine, now: Time) {
        let Some(node) = self.links.get(&link).map(|it| it.node) else { return };
        let (node, message) = match (node, message) {
            (None, FromPilot::Hello(hello)) => {
                let host = format!("{:.80}", hello.host);
                if let Err(why) = self.greet(link, *hello, engine, now) {
                    log::warn!("a pilot on {host} is refused: {why:#}");
                    self.close(link, Some(format!("{why:#}")));
                }
                return;
            }
            (None, _) | (_, FromPilot::Hello(_)) => {
                self.unlink(link, engine, now);
                return self.close(link, Some("it must say hello first, and once".into()));
            }
            (Some(node), message) => (node, message),
        };
        let Some(pilot) = self.pilots.get_mut(&node) else { return };
        match message {
            FromPilot::Beat(number) => {
                self.renew(node);
                self.post(Down::Say(link, ToPilot::Beat(number)));
            }
            FromPilot::Began(Begun { attempt, started }) => {
                let started = pilot.correct(started, attempt, engine, now);
                engine.began_in_pilot(node, Begun { attempt, started });
            }
            FromPilot::Ended(mut report) => {
                pilot.correct_report(&mut report, engine, now);
                let (attempt, cause) = (report.attempt, report.outcome.cause);
                let was_live = engine.task(attempt).is_some();
                engine.hear_pilot(node, FromWorker::Ended { report, successor: None }, now);
                if was_live && engine.task(attempt).is_none() {
                    self.judge(node, attempt, cause, engine);
                }
            }
            FromPilot::Returned(attempt) => {
                engine.hear_pilot(node, FromWorker::Returned(attempt), now)
            }
            FromPilot::Suspended(attempt) => {
                engine.hear_pilot(node, FromWorker::Suspended(attempt), now)
            }
            FromPilot::Ahead(count) => engine.scheduler.set_ahead(node, count.min(MAX_AHEAD)),
            FromPilot::Warning(words) => {
                log::warn!("pilot {}: {words:.500}", engine.scheduler.node(node).name)
            }
            FromPilot::Leaving => {
                pilot.is_leaving = true;
                self.review(node, engine);
            }
            FromPilot::Left => {
                log::info!("pilot {} has left", engine.scheduler.node(node).name);
                self.dismiss(node, None, engine, now);
            }
            FromPilot::Hello(_) => {}
        }
    }

    fn judge(
        &mut self,
        node: NodeIndex,
        attempt: AttemptId,
        cause: Option<Cause>,
        engine: &mut Engine,
    ) {
        let terms = self.pilots.get(&node).and_then(|it| it.terms.as_ref());
        let Some((terms, job)) = terms.zip(engine.job(attempt.id.job)) else { return };
        if self.quarantine.note(terms.place(), (&job.class.owner, &job.name), cause) {
            self.review_all(engine);
        }
    }

    fn greet(&mut self, link: u64, hello: Hello, engine: &mut Engine, now: Time) -> Result<()> {
        let Some(Link { proof, .. }) = self.links.get(&link) else { return Ok(()) };
        let (terms, spec) =
            roster::admit(proof, &hello, engine, &self.config, self.is_shared, now)?;
        if let Some(job) = terms.job {
            let first = self.callers.entry(job).or_insert_with(|| hello.worker.clone());
            ensure!(*first == hello.worker, "its credential is another pilot's");
        }
        let earlier = engine.pilots.node_of(&terms.worker).and_then(|it| self.pilots.get(&it));
        if earlier.is_some_and(|it| hello.call < it.call) {
            self.close(link, None);
            return Ok(());
        }
        self.employ(terms.job.filter(|_| !hello.running.is_empty() || !hello.results.is_empty()));
        log::debug!("pilot {} has {} running", spec.node.name, hello.running.len());
        let Hello { mut running, mut results, call, clock, ahead, is_leaving, .. } = hello;
        let [ours, theirs] = [now, clock].map(|it| it.timestamp().as_millisecond());
        // Within a second, the difference is more likely the way here than the clock.
        let skew_ms = Some(ours - theirs).filter(|it| !(0..1000).contains(it)).unwrap_or(0);
        let (patience, deadline) =
            (Duration::from_secs(terms.lease_s + self.grace(&terms.queue)), Instant::now());
        let (worker, host) = (terms.worker.clone(), terms.host.clone());
        let pilot = Pilot {
            terms: Some(terms),
            link: Some(link),
            call,
            patience,
            deadline,
            skew_ms,
            is_leaving,
            last_program: None,
        };
        running
            .iter_mut()
            .for_each(|it| it.started = pilot.correct(it.started, it.attempt, engine, now));
        results.iter_mut().for_each(|it| pilot.correct_report(it, engine, now));

        let (node, running) = engine.greet_pilot(
            spec,
            host,
            worker::Hello { worker, running, results, ..Default::default() },
            now,
        );
        self.await_absentees(engine);
        if let Some(earlier) = self.pilots.insert(node, pilot) {
            self.deadlines.remove(&(earlier.deadline, node));
            earlier.link.into_iter().for_each(|old| self.close(old, None));
        }
        self.links.entry(link).and_modify(|it| it.node = Some(node));
        self.greeted.retain(|it| it.0 != node);
        self.greeted.push((node, running));
        engine.scheduler.set_ahead(node, ahead.min(MAX_AHEAD));
        self.renew(node);
        self.review(node, engine);
        Ok(())
    }

    fn employ(&mut self, job: Option<u64>) {
        self.arrivals.extend(job.filter(|it| self.employed.insert(*it)));
    }

    /// For a job of the factory that has ended. Gives whether its pilot had called.
    pub(super) fn expire(&mut self, job: u64, engine: &mut Engine, now: Time) -> bool {
        let is_it = |it: &&Pilot| it.terms.as_ref().is_some_and(|it| it.job == Some(job));
        if let Some(link) = self.pilots.values().find(is_it).and_then(|it| it.link) {
            // Its attempts are left to the lease.
            self.unlink(link, engine, now);
            self.close(link, Some(roster::expired(job)));
        }
        self.employed.remove(&job);
        self.callers.remove(&job).is_some()
    }

    /// Before any order of this turn.
    pub fn welcome(&mut self, engine: &Engine, launcher: &mut Launcher) {
        for (node, running) in std::mem::take(&mut self.greeted) {
            let Some(Pilot { link: Some(link), terms: Some(terms), .. }) = self.pilots.get(&node)
            else {
                continue;
            };
            let (link, lease_s) = (*link, terms.lease_s);
            for attempt in running {
                let Some(on) = engine.task(attempt).and_then(|it| it.1.placement()) else {
                    continue;
                };
                match launcher.grant(attempt, on) {
                    Ok(grant) => self.post(Down::Grant(link, grant.into())),
                    Err(error) => log::warn!("the files of {attempt} cannot come home: {error:#}"),
                }
            }
            self.post(Down::Say(link, ToPilot::Welcome { lease_s }));
        }
    }

    /// What is for a pilot with no link is dropped; its next hello makes up for it. Gives the
    /// attempt's outcome if it cannot be started.
    pub fn order(
        &mut self,
        node: NodeIndex,
        order: Order,
        engine: &Engine,
        launcher: &mut Launcher,
    ) -> Option<(AttemptId, Outcome)> {
        let pilot = self.pilots.get_mut(&node)?;
        let link = pilot.link?;
        let message = match order {
            Order::Start { attempt, follows } => {
                let on = engine.task(attempt)?.1.placement()?;
                let is_apart = pilot.terms.as_ref()?.is_apart;
                match launcher.task(attempt, on, engine.scheduler.node(node), is_apart) {
                    Ok((mut task, grant)) => {
                        task.is_ahead = follows;
                        task.start.abridge(&mut pilot.last_program);
                        let job = pilot.terms.as_ref()?.job;
                        self.employ(job);
                        self.post(Down::Grant(link, grant.into()));
                        ToPilot::Start(task.into())
                    }
                    Err(error) => {
                        return Some((
                            attempt,
                            Outcome::failure(Cause::Start, format!("{error:#}")),
                        ));
                    }
                }
            }
            Order::Control(attempt, control) => ToPilot::Control(attempt, control),
            Order::Acknowledge(attempts) => ToPilot::Acknowledge(attempts),
            Order::Hand { .. } | Order::Sweep(_) => return None,
        };
        self.post(Down::Say(link, message));
        None
    }

    pub fn flush(&mut self) {
        self.gateway.iter_mut().for_each(Channel::flush);
    }

    /// Ends the quarantine of that pilot's host.
    pub fn pardon(&mut self, name: &str, engine: &mut Engine) {
        let named = self.pilots.iter().find(|it| engine.scheduler.node(*it.0).name == name);
        if self.quarantine.lift(named.and_then(|it| it.1.terms.as_ref().map(Terms::place))) {
            self.review_all(engine);
        }
    }

    /// By queue and user, how many take jobs.
    pub(super) fn census(&self, engine: &Engine) -> BTreeMap<(Arc<str>, Arc<str>), u32> {
        let mut counts = BTreeMap::new();
        let open = self.pilots.iter().filter(|it| engine.scheduler.is_open(*it.0));
        for terms in open.filter_map(|it| it.1.terms.as_ref()) {
            *counts.entry((terms.queue.clone(), terms.user.clone())).or_default() += 1;
        }
        counts
    }

    pub fn loads(&self, engine: &Engine) -> Vec<PilotLoad> {
        let loads = self.pilots.iter().filter_map(|(node, pilot)| {
            let (mut load, terms) = (engine.scheduler.pilot_load(*node)?, pilot.terms.as_ref());
            let left =
                show_seconds(pilot.deadline.saturating_duration_since(Instant::now()).as_secs());
            load.fault = pilot
                .link
                .is_none()
                .then(|| format!("out of touch; its jobs count as lost in {left}"));
            load.drained = self.drained.get(&load.spec.name).cloned();
            load.drained =
                load.drained.or_else(|| pilot.is_leaving.then(|| "it is leaving".into()));
            Some(PilotLoad {
                load,
                queue: terms.map(|it| it.queue.to_string()),
                user: terms.map(|it| it.user.to_string()),
                job: terms.and_then(|it| it.job),
                ends: terms.and_then(|it| it.ends),
                quarantine: terms.and_then(|it| self.quarantine.reason(&it.place())),
            })
        });
        loads.collect()
    }
}
