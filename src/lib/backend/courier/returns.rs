//! What a courier makes of the errands that come back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::Message;
use super::desk::{Desk, Stage};
use crate::backend::Ssh;
use crate::backend::errands::{Look, Receipt, Sight};
use crate::backend::pace::Trouble;
use crate::backend::session::Session;
use crate::backend::systems::{Answer, Sighting, Standing};
use crate::backend::tracked::Tracked;
use crate::backend::travel::Traveller;
use crate::job::{Cause, Handover, Outcome};
use crate::sys::files;

impl Desk {
    /// Logs a trouble as it begins, and not at each try.
    fn complain(name: &str, trouble: &mut Trouble, words: String) {
        if trouble.words.is_none() {
            log::warn!("queue {name}: {words}");
        }
        trouble.note(words);
    }

    pub(super) fn lose_link(&mut self, error: Error) {
        if self.link.may_try() {
            Desk::complain(&self.home.name, &mut self.link, format!("{error:#}"));
        }
        self.note_writing(None);
    }

    pub(super) fn connected(&mut self, opened: Result<Session>) {
        self.awaits_login =
            opened.is_err() && Ssh::of(&self.home).is_some_and(|it| it.was_refused());
        match opened {
            Ok(session) => {
                self.watcher = session.login.is_none().then(|| self.watch(&session).ok()).flatten();
                // No event tells of a write on another host, unless to a disk of this one.
                self.is_watched = self.watcher.is_some() && files::is_local(&session.directory);
                (self.session, self.link.words) = (Some(Arc::new(session)), None);
            }
            Err(error) => Desk::complain(&self.home.name, &mut self.link, format!("{error:#}")),
        }
    }

    fn watch(&self, session: &Session) -> notify::Result<RecommendedWatcher> {
        let inbox = self.inbox.clone();
        let handler = move |event: notify::Result<notify::Event>| {
            let paths = event.map(|event| event.paths).unwrap_or_default();
            let names =
                paths.iter().filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".run"));
            // An overflow or an error has no path, and anything may have happened.
            for token in names.map(|it| Some(it.to_owned())).chain(paths.is_empty().then_some(None))
            {
                let _ = inbox.send(Message::Written(token));
            }
        };
        let config = notify::Config::default().with_event_kinds(EventKindMask::MODIFY_DATA);
        let mut watcher = RecommendedWatcher::new(handler, config)?;
        watcher.watch(&session.directory, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }

    pub(super) fn submitted(
        &mut self,
        tokens: Vec<String>,
        receipts: Vec<Receipt>,
        began: Instant,
    ) {
        let (title, now, mut answered) = (self.home.title(), Instant::now(), 0);
        self.stirred = now;
        for (token, receipt) in tokens.iter().zip(receipts) {
            let Some(attempt) = self.attempts.get_mut(token) else { continue };
            let Some((answer, words)) = receipt else {
                attempt.stage = Stage::Ready;
                continue;
            };
            let wish = attempt.tracked.wish;
            (attempt.stage, attempt.is_stale, attempt.tracked) =
                (Stage::Out, true, Tracked::new(None, false, now));
            attempt.tracked.wish = wish;
            match answer {
                Answer::Accepted(id) => {
                    (attempt.tracked.id, self.refusal) = (Some(id), Trouble::default());
                    self.turned_away.clear();
                    answered += 1;
                    attempt.parcel.take_if(|parcel| parcel.unseen.is_none());
                }
                Answer::Refused => self.end(
                    token,
                    Outcome::failure(Cause::Batch, format!("{title} refused it: {words}")),
                ),
                Answer::Unclear => {
                    let why = format!("{title} gave no clear answer: {words}");
                    attempt.tracked.doubt = Some(why.clone());
                    Desk::complain(&self.home.name, &mut self.refusal, why);
                }
                Answer::Unreachable => {
                    let why = format!("{title} cannot be reached: {words}");
                    Desk::complain(&self.home.name, &mut self.refusal, why.clone());
                    self.system.note(why.clone());
                    self.give_back(token, Some(why), Duration::ZERO);
                }
                // The fault may be the job's, so it rests until one more job has had a try.
                Answer::Busy => {
                    self.turned_away.insert(attempt.id.id.job);
                    let why = format!("{title} takes no job for now: {words}");
                    Desk::complain(&self.home.name, &mut self.refusal, why.clone());
                    let rest = self.refusal.time_for(self.turned_away.len());
                    self.give_back(token, Some(why), rest);
                }
            }
        }
        self.pace.learn(answered, began.elapsed());
    }

    pub(super) fn scanned(&mut self, listing: Result<Vec<Sighting>>, began: Instant) {
        self.scans.note(began);
        self.link = Trouble::default();
        self.note_writing(None);
        let out = self.attempts.iter_mut().filter(|(_, it)| it.stage == Stage::Out);
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => {
                self.scan_has_failed = true;
                out.for_each(|(_, attempt)| attempt.tracked.miss_scan(began));
                let why = format!("{} cannot be reached: {error:#}", self.home.title());
                Desk::complain(&self.home.name, &mut self.system, why);
                return;
            }
        };
        self.system = Trouble::default();
        if std::mem::take(&mut self.scan_has_failed) {
            log::info!("queue {}: {} answers again", self.home.name, self.home.title());
            self.refusal.hasten();
        }
        let is_ours =
            |name: &String| name.starts_with(&self.prefix) && name.len() == Handover::TOKEN_LENGTH;
        let (mut named, mut unnamed) = (HashMap::new(), HashMap::new());
        for sighting in listing {
            match sighting.name.clone() {
                Some(name) if is_ours(&name) => drop(named.insert(name, sighting)),
                // An id may have been used again, but a user can also rename a job.
                _ => drop(unnamed.insert(sighting.id.clone(), sighting)),
            }
        }
        for (token, attempt) in out {
            let by_id = || unnamed.remove(attempt.tracked.id.as_ref()?);
            let sighting = named.remove(token).or_else(by_id);
            attempt.tracked.see(sighting, began, Instant::now());
        }
        named.retain(|_, sighting| !matches!(sighting.standing, Standing::Ended(_)));
        let left = self
            .over
            .extract_if(.., |token, (_, since)| *since <= began && !named.contains_key(token));
        self.untidy.extend(left.map(|(token, (needs_fence, _))| (token, needs_fence)));
        // One that has just ended is on its way out, but one that has not begun would take a node.
        let strays = named.into_iter().filter(|(token, sighting)| match self.over.get(token) {
            Some(_) => sighting.standing != Standing::Running,
            None => !self.knows(token) && sighting.standing != Standing::Running,
        });
        let strays = Vec::from_iter(strays.map(|(_, sighting)| sighting.id));
        self.doomed.extend(strays);
    }

    pub(super) fn looked(&mut self, looks: Vec<Look>, records: Vec<Sight>, began: Instant) {
        for (look, (record, log)) in looks.into_iter().zip(records) {
            if let Some(attempt) = self.attempts.get_mut(&look.token) {
                // What has just begun may be about to print, or to end.
                if record.as_ref().is_some_and(|it| it.start.is_some())
                    && attempt.tracked.record.start.is_none()
                    && !self.is_watched
                {
                    self.stirred = Instant::now();
                }
                attempt.tracked.read(record, log, look.fences, began);
            }
        }
    }

    pub(super) fn inquired(&mut self, tokens: Vec<String>, answers: Vec<Option<Sighting>>) {
        let mut answers = answers.into_iter();
        for token in tokens {
            if let (answer, Some(attempt)) =
                (answers.next().flatten(), self.attempts.get_mut(&token))
            {
                answer.into_iter().for_each(|it| attempt.tracked.learn(it, Instant::now()));
                attempt.tracked.inquired = Some(Instant::now());
            }
        }
    }

    /// False if there is more to fetch.
    pub(super) fn mirrored(&mut self, jobs: Vec<Traveller>, results: Vec<Result<bool>>) -> bool {
        let is_all = results.iter().all(|result| !matches!(result, Ok(false)));
        for (job, result) in jobs.into_iter().zip(results) {
            let Some(attempt) = self.attempts.get_mut(&job.token) else { continue };
            attempt.mirrored = Some(Instant::now());
            match (attempt.stage.clone(), result) {
                (_, Ok(false)) => {}
                (Stage::Mirroring(_), _) if !job.has_ended => {}
                (Stage::Mirroring(report), Ok(true)) if job.parcel.carries_outputs() => {
                    attempt.stage = Stage::Fetching(report)
                }
                (Stage::Mirroring(report), result) => {
                    self.report(&job.token, report, result.map(drop))
                }
                _ => {}
            }
        }
        is_all
    }

    pub(super) fn carried(&mut self, token: &str, result: Result<()>) {
        let Some(attempt) = self.attempts.get_mut(token) else { return };
        match (attempt.stage.clone(), result) {
            (Stage::Fetching(report), result) => self.report(token, report, result),
            (_, Ok(())) => attempt.stage = Stage::Ready,
            (_, Err(error)) => {
                self.end(token, Outcome::failure(Cause::Staging, format!("{error:#}")))
            }
        }
    }

    pub(super) fn found_old(&mut self, mut tokens: Vec<String>) {
        tokens.retain(|token| !self.knows(token));
        self.over.extend(tokens.into_iter().map(|token| (token, (false, Instant::now()))));
    }
}
