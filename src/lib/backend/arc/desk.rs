//! What a courier knows of its attempts at another site, and of how that has been answering.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::client::Entry;
use super::errands::{Receipt, Remote, Subject, Verdict, has_ended};
use super::lanes::{AT_ONCE, Lane};
use crate::backend::courier::{Clerk, Message};
use crate::backend::pace::{Pace, Trouble};
use crate::backend::{Home, Instruction, Parcel};
use crate::job::{AttemptId, Cause, Outcome, Time};
use crate::schedule::BatchLoad;
use crate::sys;
use crate::wire::courier::{News, Window};
use crate::wire::worker::{Control, Report};

const TICK: Duration = Duration::from_millis(100);
/// For a request that was on its way to have arrived.
const SWEEP_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Unsent,
    /// A submission may have been made, and its note has to say.
    InDoubt,
    /// `TOKEN.go` may not have arrived.
    Noted,
    Out,
}

pub struct Attempt {
    pub id: AttemptId,
    pub parcel: Option<Arc<Parcel>>,
    pub stage: Stage,
    /// In which it was given to this courier.
    pub order: u64,
    /// Its id there, from `Noted` on.
    pub remote: Option<String>,
    /// As the last listing had it.
    pub state: String,
    pub wish: Option<Control>,
    /// An errand is under way for it.
    pub is_busy: bool,
    pub trouble: Trouble,
    pub killed: Option<Instant>,
    pub watched: Option<Instant>,
    pub is_mirrored: bool,
    pub started: Option<Time>,
    node: String,
    /// Since when the site has not known it.
    missing: Option<Instant>,
    /// No earlier than this can it have begun.
    earliest: Time,
}

impl Attempt {
    pub fn subject(&self, token: &str) -> Subject {
        Subject {
            token: token.into(),
            id: self.remote.clone().unwrap_or_default(),
            parcel: self.parcel.clone(),
            node: self.node.clone(),
            is_new: !self.is_mirrored,
            has_started: self.started.is_some(),
            wish: self.wish,
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.wish == Some(Control::Cancel)
    }
}

pub struct Desk {
    pub(super) home: Arc<Home>,
    pub(super) remote: Arc<Remote>,
    pub(super) inbox: Sender<Message>,
    /// By token.
    pub(super) attempts: BTreeMap<String, Attempt>,
    pub(super) busy: Vec<Lane>,
    /// Tokens whose ends are durable, and ids of jobs that were fenced. Both are to be cleaned.
    pub(super) untidy: [BTreeSet<String>; 2],
    pub(super) is_wanted: bool,
    /// When the last listing ended, and how long it took.
    pub(super) scanned: Option<(Instant, Duration)>,
    /// When something last happened to a job.
    pub(super) stirred: Instant,
    pub(super) sweep_due: Instant,
    pub(super) link: Trouble,
    pub(super) refusal: Trouble,
    pub(super) renewal: Trouble,
    pub(super) chores: Trouble,
    pub(super) pace: Pace,
    /// Those whose end has been told, until that is durable.
    told: HashMap<AttemptId, String>,
    orders_taken: u64,
    window: Option<Window>,
    news: Vec<News>,
}

impl Desk {
    pub(in crate::backend) fn new(home: Home, inbox: Sender<Message>) -> Desk {
        let home = Arc::new(home);
        Desk {
            remote: Remote::new(home.clone()).into(),
            pace: Pace::steady(home.queue.submit_rate),
            home,
            inbox,
            attempts: BTreeMap::new(),
            busy: Vec::new(),
            untidy: Default::default(),
            is_wanted: false,
            scanned: None,
            stirred: Instant::now(),
            sweep_due: Instant::now() + SWEEP_DELAY,
            link: Trouble::default(),
            refusal: Trouble::default(),
            renewal: Trouble::default(),
            chores: Trouble::default(),
            told: HashMap::new(),
            orders_taken: 0,
            window: None,
            news: Vec::new(),
        }
    }

    fn obey(&mut self, instruction: Instruction) {
        let (id, handover, started, parcel, stage) = match instruction {
            Instruction::Submit(parcel, handover) => {
                (parcel.start.attempt, handover, None, Some(parcel), Stage::Unsent)
            }
            Instruction::Track { attempt, handover, started, parcel } => {
                let stage = if handover.id.is_some() { Stage::Out } else { Stage::InDoubt };
                (attempt, handover, started, parcel, stage)
            }
            Instruction::Control(id, control) => {
                let attempt = self.attempts.values_mut().find(|it| it.id == id);
                self.stirred = Instant::now();
                return attempt.into_iter().for_each(|it| it.wish = Some(control));
            }
            Instruction::Acknowledge(ids) => {
                return self.untidy[0].extend(ids.iter().filter_map(|id| self.told.remove(id)));
            }
            Instruction::Wanted(is_wanted) => return self.is_wanted = is_wanted,
        };
        self.orders_taken += 1;
        let attempt = Attempt {
            id,
            parcel,
            stage,
            order: self.orders_taken,
            remote: handover.id,
            state: String::new(),
            wish: None,
            is_busy: false,
            trouble: Trouble::default(),
            killed: None,
            watched: None,
            is_mirrored: false,
            started,
            node: String::new(),
            missing: None,
            earliest: if stage == Stage::Unsent { sys::now() } else { Time::ZERO },
        };
        self.attempts.insert(handover.token, attempt);
    }

    pub(super) fn knows(&self, token: &str) -> bool {
        self.attempts.contains_key(token) || self.told.values().any(|it| it == token)
    }

    pub(super) fn has_business(&self) -> bool {
        self.is_wanted || !self.attempts.is_empty() || self.untidy.iter().any(|it| !it.is_empty())
    }

    /// Logs a trouble as it begins, and not at each try.
    pub(super) fn complain(name: &str, trouble: &mut Trouble, words: String) {
        if trouble.words.is_none() {
            log::warn!("queue {name}: {words}");
        }
        // Errands that fail together count as one try.
        if trouble.may_try() {
            trouble.note(words);
        }
    }

    fn hindrance(&self) -> Option<&String> {
        self.link.words.as_ref().or(self.refusal.words.as_ref().filter(|_| !self.refusal.may_try()))
    }

    fn give_back(&mut self, token: &str, why: Option<String>, rest: Duration) {
        if let Some(attempt) = self.attempts.remove(token) {
            self.told.insert(attempt.id, token.into());
            self.news.push(News::Returned { attempt: attempt.id, why, rest });
        }
    }

    pub(super) fn end(&mut self, token: &str, at: Option<Time>, outcome: Outcome) {
        let Some(attempt) = self.attempts.remove(token) else { return };
        let now = sys::now();
        let started = attempt.started.unwrap_or(now);
        let ended = at.map_or(now, |it| it.min(now).max(started));
        self.told.insert(attempt.id, token.into());
        self.news.push(News::Ended(Report { attempt: attempt.id, started, ended, outcome }));
    }

    pub(super) fn submitted(&mut self, token: &str, receipt: Result<Receipt>) {
        let Some(attempt) = self.attempts.get_mut(token) else { return };
        match receipt {
            Ok(Receipt::Noted(id)) => {
                (attempt.stage, attempt.remote) = (Stage::Noted, Some(id));
                self.refusal = Trouble::default();
            }
            Ok(Receipt::Failed(outcome)) => {
                self.sweep_soon();
                self.end(token, None, outcome);
            }
            Ok(Receipt::Busy(words)) => {
                let why = format!("ARC takes no job for now: {words}");
                Desk::complain(&self.home.name, &mut self.refusal, why.clone());
                self.give_back(token, Some(why), self.refusal.time_for(1));
            }
            Err(error) => {
                attempt.stage = Stage::InDoubt;
                let why = format!("no job can be handed to ARC: {error:#}");
                Desk::complain(&self.home.name, &mut self.refusal, why);
            }
        }
    }

    fn sweep_soon(&mut self) {
        self.sweep_due = self.sweep_due.min(Instant::now() + SWEEP_DELAY);
    }

    /// With the id that its note has, unless it is fenced.
    pub(super) fn decided(&mut self, token: &str, id: Option<String>) {
        match (self.attempts.get_mut(token), id) {
            (Some(attempt), id @ Some(_)) => (attempt.stage, attempt.remote) = (Stage::Noted, id),
            _ => {
                self.sweep_soon();
                // The fault may be the job's, so it rests until one more job has had a try.
                self.give_back(token, self.refusal.words.clone(), self.refusal.time_for(1));
            }
        }
    }

    /// Its id is told only now, so one that is tracked with an id lacks no upload.
    pub(super) fn released(&mut self, token: &str) {
        if let Some(attempt) = self.attempts.get_mut(token).filter(|it| it.stage == Stage::Noted) {
            (attempt.stage, self.stirred) = (Stage::Out, Instant::now());
            let id = attempt.remote.clone().unwrap_or_default();
            self.news.push(News::Handed { attempt: attempt.id, id });
        }
    }

    pub(super) fn began(&mut self, token: &str, start: Option<(Time, String)>) {
        let Some((attempt, (at, node))) = self.attempts.get_mut(token).zip(start) else { return };
        attempt.node = node;
        if attempt.started.is_none() {
            // The node's clock is not ours.
            let at = *attempt.started.insert(at.max(attempt.earliest).min(sys::now()));
            self.news.push(News::Started { attempt: attempt.id, node: attempt.node.clone(), at });
        }
    }

    pub(super) fn concluded(&mut self, token: &str, verdict: Verdict) {
        match verdict {
            Verdict::Ended(record, outcome) => {
                self.began(token, record.start.clone());
                self.end(token, record.end.map(|it| it.0), outcome);
            }
            Verdict::NeverReleased => {
                let why = "ARC gave up waiting for its files".into();
                self.give_back(token, Some(why), Duration::ZERO);
            }
        }
    }

    /// `is_foreign` if it was made with another person's proxy.
    pub(super) fn sighted(&mut self, token: &str, entry: Entry, is_foreign: bool) {
        let patience = Duration::from_secs(self.home.queue.command_timeout_s());
        let Some(attempt) = self.attempts.get_mut(token) else { return };
        let is_missing = entry.status == 404 && !is_foreign;
        let earlier = attempt.missing.filter(|_| is_missing);
        attempt.missing = earlier.or(is_missing.then(Instant::now));
        let state = match entry.status {
            200 => entry.state,
            _ if is_foreign => "it was submitted with another user's proxy; put theirs back".into(),
            _ => format!("its state is not told: {}", entry.reason),
        };
        if attempt.state != state {
            (attempt.state, self.stirred) = (state, Instant::now());
        }
        if entry.status != 200 && attempt.is_cancelled() && !attempt.is_busy {
            let why = if is_missing { "cancelled" } else { "cancelled, but not in ARC" };
            self.end(token, None, Outcome::failure(Cause::Cancelled, why));
        } else if earlier.is_some_and(|it| it.elapsed() >= patience) && !attempt.is_busy {
            // It may have run, and been cleaned.
            self.end(token, None, Outcome::failure(Cause::NodeLost, "ARC no longer knows it"));
        } else if has_ended(&attempt.state) || attempt.state == "RUNNING" {
            self.released(token);
        }
    }

    /// Absences count only while the site answers.
    pub(super) fn lose_link(&mut self, error: anyhow::Error) {
        self.attempts.values_mut().for_each(|it| it.missing = None);
        let why = format!("ARC cannot be reached: {error:#}");
        self.link.hasten();
        Desk::complain(&self.home.name, &mut self.link, why);
    }
}

impl Clerk for Desk {
    fn take(&mut self, message: Message) {
        match message {
            Message::Instructions(all) => all.into_iter().for_each(|it| self.obey(it)),
            Message::Answered(take_in) => take_in(self),
            _ => {}
        }
    }

    fn work(&mut self) {
        let hindrance = self.hindrance().cloned();
        let unsent =
            self.attempts.iter().filter(|(_, it)| it.stage == Stage::Unsent && !it.is_busy);
        let unwanted = unsent.filter(|(_, it)| it.wish.is_some() || hindrance.is_some());
        for token in Vec::from_iter(unwanted.map(|it| it.0.clone())) {
            self.give_back(&token, None, Duration::ZERO);
        }
        self.run_lanes();
    }

    fn load(&self) -> BatchLoad {
        let waiting = self.attempts.iter().filter(|(_, it)| it.started.is_none());
        let remarks = waiting.map(|(token, it)| {
            (token.clone(), it.trouble.words.clone().unwrap_or(it.state.clone()))
        });
        let rate = self.pace.due().and_then(|_| self.home.rate_limit());
        BatchLoad {
            outage: self.link.words.clone(),
            pause: self.refusal.words.clone().or(rate),
            remarks: remarks.filter(|it| !it.1.is_empty()).collect(),
            ..BatchLoad::idle(&self.home.queue)
        }
    }

    fn take_news(&mut self) -> Vec<News> {
        let is_troubled = self.hindrance().is_some();
        // After a refusal, one job finds out whether that still holds.
        let most = if self.refusal.words.is_some() { 1 } else { 2 * AT_ONCE as u32 };
        let size =
            if self.scanned.is_some() && !is_troubled { self.pace.window().min(most) } else { 0 };
        let window = Window { size, is_held_back: is_troubled || self.pace.due().is_some() };
        let changed = (self.window.replace(window) != Some(window)).then_some(News::Window(window));
        changed.into_iter().chain(self.news.drain(..)).collect()
    }

    fn next_wake(&self) -> Option<Instant> {
        let tick = self.has_business().then(|| Instant::now() + TICK);
        let sweep = Some(self.sweep_due).filter(|it| *it > Instant::now());
        tick.into_iter().chain(self.pace.due()).chain(sweep).min()
    }
}
