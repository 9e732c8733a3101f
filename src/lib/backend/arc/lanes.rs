//! Which errands a courier begins at another site, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::desk::{Attempt, Desk, Stage};
use super::errands::{Remote, Subject, has_ended};
use crate::backend::courier::Message;
use crate::backend::pace::Trouble;
use crate::backend::travel::Traveller;
use crate::job::{Cause, Outcome};

/// How many jobs are sent at a time, and how many fetched.
pub const AT_ONCE: usize = 4;
const SHORTEST_SCAN: Duration = Duration::from_millis(250);
/// The site is left alone for this many times as long as a listing kept it busy.
const REST_FACTOR: u32 = 4;
/// However many jobs run, their output costs the site only a few requests a second.
const WATCH_PER_JOB: Duration = Duration::from_millis(500);
const KILL_AGAIN_AFTER: Duration = Duration::from_secs(15);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Submit,
    /// Deciding a doubt, and the last upload.
    Release,
    Scan,
    Kill,
    Watch,
    Fetch,
    Chores,
}

impl Desk {
    fn room(&self, lane: Lane) -> usize {
        let width =
            if matches!(lane, Lane::Scan | Lane::Kill | Lane::Chores) { 1 } else { AT_ONCE };
        width - self.busy.iter().filter(|it| **it == lane).count().min(width)
    }

    /// False if no thread could be started for it.
    fn spawn<T: Send + 'static>(
        &mut self,
        lane: Lane,
        errand: impl FnOnce(&Remote) -> T + Send + 'static,
        take_in: impl FnOnce(&mut Desk, T) + Send + 'static,
    ) -> bool {
        let (inbox, remote) = (self.inbox.clone(), self.remote.clone());
        let started = std::thread::Builder::new().name("errand".into()).spawn(move || {
            let result = errand(&remote);
            // Its courier may have been replaced.
            let _ = inbox.send(Message::Answered(Box::new(move |desk| {
                desk.busy.iter().position(|it| *it == lane).map(|at| desk.busy.swap_remove(at));
                take_in(desk, result)
            })));
        });
        started.map(|_| self.busy.push(lane)).map_err(|it| self.lose_link(it.into())).is_ok()
    }

    /// The first attempts that `is_due` chooses, as many as the lane has room for.
    fn due(&self, lane: Lane, is_due: impl Fn(&Attempt) -> bool) -> Vec<String> {
        let due = self
            .attempts
            .iter()
            .filter(|(_, it)| !it.is_busy && it.trouble.may_try() && is_due(it));
        let due = due.sorted_by_key(|(_, it)| (it.watched, it.order));
        due.take(self.room(lane)).map(|it| it.0.clone()).collect()
    }

    /// An errand for one attempt. If it fails, only that attempt waits for another try.
    fn attend<T: Send + 'static>(
        &mut self,
        lane: Lane,
        token: String,
        errand: impl FnOnce(&Remote, Subject) -> Result<T> + Send + 'static,
        take_in: impl FnOnce(&mut Desk, &str, T) + Send + 'static,
    ) {
        let Some(subject) = self.attempts.get(&token).map(|it| it.subject(&token)) else { return };
        let own = token.clone();
        let back = move |desk: &mut Desk, result: Result<T>| {
            let Some(attempt) = desk.attempts.get_mut(&own) else { return };
            attempt.is_busy = false;
            match result {
                Ok(result) => {
                    attempt.trouble = Trouble::default();
                    take_in(desk, &own, result);
                }
                // Whoever has cancelled it does not wait for ever for its output.
                Err(error) if lane == Lane::Fetch && attempt.is_cancelled() => {
                    let why = format!("cancelled; its output was not fetched: {error:#}");
                    desk.end(&own, None, Outcome::failure(Cause::Cancelled, why));
                }
                Err(error) => {
                    let name = format!("{}, job {}", desk.home.name, attempt.id.id);
                    Desk::complain(&name, &mut attempt.trouble, format!("{error:#}"));
                }
            }
        };
        let is_busy = self.spawn(lane, |remote| errand(remote, subject), back);
        self.attempts.entry(token).and_modify(|it| it.is_busy = is_busy);
    }

    pub(super) fn run_lanes(&mut self) {
        // This needs no word from the site.
        for token in self.due(Lane::Release, |it| it.stage == Stage::InDoubt) {
            let errand = |remote: &Remote, job: Subject| {
                remote.notes.prepare()?;
                Ok(remote.notes.decide(&job.token, None)?.map(|it| it.id))
            };
            self.attend(Lane::Release, token, errand, Desk::decided);
        }
        if self.has_business() {
            self.scan();
        }
        // Only a listing follows the manager's first word, and so its word of what to track.
        if self.scanned.is_none() || self.link.words.is_some() {
            return;
        }
        self.submit();
        for token in self.due(Lane::Release, |it| it.stage == Stage::Noted && !it.is_cancelled()) {
            let errand = |remote: &Remote, job| remote.release(&job);
            self.attend(Lane::Release, token, errand, |desk, token, ()| desk.released(token));
        }
        self.kill();
        self.watch();
        for token in self.due(Lane::Fetch, |it| has_ended(&it.state)) {
            let state = self.attempts[&token].state.clone();
            let errand = move |remote: &Remote, job| remote.conclude(&job, &state);
            self.attend(Lane::Fetch, token, errand, Desk::concluded);
        }
        if self.room(Lane::Chores) > 0 && self.chores.may_try() {
            self.chores();
        }
    }

    fn submit(&mut self) {
        let mut due = self.due(Lane::Submit, |it| it.stage == Stage::Unsent);
        due.truncate(self.pace.allowance() as usize);
        if !due.is_empty() {
            self.pace.spend(due.len());
        }
        for token in due {
            let errand = |remote: &Remote, Subject { token, parcel, node, .. }| {
                let parcel = anyhow::Context::context(parcel, "its description is missing")?;
                Ok(remote.submit(&Traveller {
                    token,
                    parcel,
                    node,
                    has_ended: false,
                    is_new: true,
                }))
            };
            self.attend(Lane::Submit, token, errand, Desk::submitted);
        }
    }

    /// Often after something has happened, and less and less while nothing does.
    fn interval(&self, took: Duration) -> Duration {
        let interval = (self.stirred.elapsed() / 2).max(SHORTEST_SCAN).max(took * REST_FACTOR);
        interval.min(Duration::from_secs(self.home.queue.scan_interval_s()))
    }

    fn scan(&mut self) {
        let longest = Duration::from_secs(self.home.queue.scan_interval_s());
        let out =
            || self.attempts.iter().filter_map(|(token, it)| Some((it.remote.as_ref()?, token)));
        let is_due = self.scanned.is_none_or(|(at, took)| match self.link.words {
            Some(_) => self.link.may_try() || at.elapsed() >= longest,
            None => out().next().is_some() && at.elapsed() >= self.interval(took),
        });
        if !is_due || self.room(Lane::Scan) == 0 {
            return;
        }
        let jobs = BTreeMap::from_iter(out().map(|(id, token)| (id.clone(), token.clone())));
        let (began, is_first) =
            (Instant::now(), self.scanned.is_none() || self.link.words.is_some());
        let errand = move |remote: &Remote| {
            is_first.then(|| remote.notes.prepare()).transpose()?;
            Ok((remote.scan(&jobs)?, remote.renew(), jobs))
        };
        self.spawn(Lane::Scan, errand, move |desk, listing: Result<_>| {
            desk.scanned = Some((Instant::now(), began.elapsed()));
            let ((entries, foreign), renewal, jobs) = match listing {
                Ok(listing) => listing,
                Err(error) => return desk.lose_link(error),
            };
            if std::mem::take(&mut desk.link).words.is_some() {
                log::info!("queue {}: ARC answers again", desk.home.name);
                desk.attempts.values_mut().for_each(|it| it.trouble.hasten());
                desk.refusal.hasten();
                desk.chores.hasten();
            }
            match renewal {
                Ok(()) => desk.renewal = Trouble::default(),
                Err(error) => {
                    Desk::complain(&desk.home.name, &mut desk.renewal, format!("{error:#}"))
                }
            }
            for entry in entries {
                if let Some(token) = jobs.get(&entry.id) {
                    desk.sighted(token, entry, foreign.contains(token));
                }
            }
        });
    }

    fn kill(&mut self) {
        if self.room(Lane::Kill) == 0 {
            return;
        }
        let due = self.attempts.values_mut().filter(|it| {
            it.is_cancelled()
                && !has_ended(&it.state)
                && it.killed.is_none_or(|at| at.elapsed() >= KILL_AGAIN_AFTER)
        });
        let ids = Vec::from_iter(due.filter_map(|attempt| {
            attempt.remote.clone().inspect(|_| attempt.killed = Some(Instant::now()))
        }));
        if !ids.is_empty() {
            // It is tried again, and a listing tells of an outage.
            self.spawn(
                Lane::Kill,
                move |it| it.kill(&ids),
                |desk, _| desk.stirred = Instant::now(),
            );
        }
    }

    fn watch(&mut self) {
        let is_running = |it: &Attempt| it.stage == Stage::Out && it.state == "RUNNING";
        let count = self.attempts.values().filter(|it| is_running(it)).count() as u32;
        let rest = self.interval(Duration::ZERO).max(WATCH_PER_JOB * count);
        let is_due = |it: &Attempt| {
            // A start is worth more than output.
            let rest = if it.started.is_some() { rest } else { SHORTEST_SCAN.max(rest / 4) };
            is_running(it) && it.watched.is_none_or(|at| at.elapsed() >= rest)
        };
        for token in self.due(Lane::Watch, is_due) {
            self.attend(
                Lane::Watch,
                token,
                |it, job| it.watch(&job),
                |desk, token, (start, is_mirrored)| {
                    desk.attempts.entry(token.into()).and_modify(|it| {
                        (it.watched, it.is_mirrored) = (Some(Instant::now()), is_mirrored)
                    });
                    desk.began(token, start);
                },
            );
        }
    }

    fn chores(&mut self) {
        if self.sweep_due <= Instant::now() {
            self.sweep_due = Instant::now() + SWEEP_INTERVAL;
            self.spawn(Lane::Chores, Remote::sweep, |desk, found| match found {
                Ok((mut tokens, strays)) => {
                    tokens.retain(|it| !desk.knows(it));
                    desk.untidy[0].extend(tokens);
                    desk.untidy[1].extend(strays);
                }
                Err(error) => {
                    Desk::complain(
                        &desk.home.name,
                        &mut desk.chores,
                        format!("cannot tidy: {error:#}"),
                    );
                    desk.sweep_due = Instant::now() + desk.chores.time_for(1);
                }
            });
        } else if self.untidy.iter().any(|it| !it.is_empty()) {
            let errand = {
                let all = std::mem::take(&mut self.untidy);
                move |it: &Remote| (it.tidy(&all[0], &all[1]), all)
            };
            self.spawn(Lane::Chores, errand, |desk, (result, all)| {
                let left = result.unwrap_or(all);
                match left.iter().all(|it| it.is_empty()) {
                    true => desk.chores = Trouble::default(),
                    false => desk.chores.note("some jobs are not yet cleaned".into()),
                }
                desk.untidy.iter_mut().zip(left).for_each(|(all, left)| all.extend(left));
            });
        }
    }
}
