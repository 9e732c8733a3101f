//! What a courier knows: its attempts, and how its front end has been answering.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use notify::RecommendedWatcher;

use super::lanes::Lane;
use super::{Clerk, Instruction, Message};
use crate::backend::pace::{Pace, Trouble};
use crate::backend::session::Session;
use crate::backend::systems::Standing;
use crate::backend::tracked::{Need, Rules, Tracked};
use crate::backend::travel::Traveller;
use crate::backend::{Home, Parcel};
use crate::job::{AttemptId, Cause, Outcome, Time};
use crate::schedule::BatchLoad;
use crate::sys;
use crate::wire::courier::{News, Window};
use crate::wire::worker::Report;

const TICK: Duration = Duration::from_millis(100);
/// How often an attempt that the system has lost is given to it again.
const MAX_RESUBMISSIONS: u8 = 3;
/// So many may be held up by their files or by a doubt before they hold up the queue.
const MAX_SIDETRACKED: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Its inputs have to be sent ahead.
    Packing,
    Ready,
    Sending,
    Out,
    /// It has ended, and the rest of what it printed is being fetched.
    Mirroring(Report),
    Fetching(Report),
}

pub struct Attempt {
    pub id: AttemptId,
    pub parcel: Option<Arc<Parcel>>,
    pub stage: Stage,
    pub tracked: Tracked,
    pub need: Need,
    /// Since when it has been waiting for a listing.
    pub urgent_since: Option<Instant>,
    /// In which it was given to this courier.
    pub order: u64,
    /// Its record may have changed since it was last read.
    pub is_stale: bool,
    pub node: String,
    /// No earlier than this can it have begun.
    earliest: Time,
    started: Option<Time>,
    has_told_id: bool,
    pub mirrored: Option<Instant>,
    /// Its submission may still be on its way.
    pub needs_fence: bool,
}

impl Attempt {
    pub fn traveller(&self, token: &str) -> Option<Traveller> {
        let (token, parcel, node) = (token.into(), self.parcel.clone()?, self.node.clone());
        Some(Traveller {
            token,
            parcel,
            node,
            has_ended: matches!(self.stage, Stage::Mirroring(_) | Stage::Fetching(_)),
            is_new: self.mirrored.is_none(),
        })
    }
}

/// When something was last done, and how long it took.
#[derive(Default)]
pub struct Round {
    pub ended: Option<Instant>,
    pub took: Duration,
}

pub struct Desk {
    pub home: Arc<Home>,
    pub prefix: String,
    pub inbox: Sender<Message>,
    pub session: Option<Arc<Session>>,
    pub watcher: Option<RecommendedWatcher>,
    /// Every change of a record comes as an event.
    pub is_watched: bool,
    pub awaits_login: bool,
    pub busy: BTreeSet<Lane>,
    pub is_wanted: bool,
    /// By token.
    pub attempts: BTreeMap<String, Attempt>,
    /// Those whose end has been told, until that is durable.
    told: HashMap<AttemptId, (String, bool)>,
    /// Those whose files go once a listing that is begun after that instant lacks them.
    pub over: BTreeMap<String, (bool, Instant)>,
    pub untidy: Vec<(String, bool)>,
    /// The ids of jobs that are to be cancelled and are no longer tracked.
    pub doomed: BTreeSet<String>,
    resubmissions: HashMap<AttemptId, u8>,
    pub link: Trouble,
    pub system: Trouble,
    pub refusal: Trouble,
    /// The jobs that were turned away since one was last accepted.
    pub turned_away: BTreeSet<u64>,
    pub scan_has_failed: bool,
    pub pace: Pace,
    /// When a job was last handed over or began.
    pub stirred: Instant,
    pub scans: Round,
    pub looks: Round,
    pub mirrors: Round,
    pub swept: Option<Instant>,
    orders_taken: u64,
    window: Option<Window>,
    news: Vec<News>,
}

impl Desk {
    pub fn new(home: Home, inbox: Sender<Message>) -> Desk {
        Desk {
            prefix: home.prefix(),
            pace: Pace::new(home.queue.submit_rate),
            home: Arc::new(home),
            inbox,
            session: None,
            watcher: None,
            is_watched: false,
            awaits_login: false,
            busy: BTreeSet::new(),
            is_wanted: false,
            attempts: BTreeMap::new(),
            told: HashMap::new(),
            over: BTreeMap::new(),
            untidy: Vec::new(),
            doomed: BTreeSet::new(),
            resubmissions: HashMap::new(),
            link: Trouble::default(),
            system: Trouble::default(),
            refusal: Trouble::default(),
            turned_away: BTreeSet::new(),
            scan_has_failed: false,
            stirred: Instant::now(),
            scans: Round::default(),
            looks: Round::default(),
            mirrors: Round::default(),
            swept: None,
            orders_taken: 0,
            window: None,
            news: Vec::new(),
        }
    }

    pub fn obey(&mut self, instruction: Instruction) {
        let (id, handover, started, parcel, stage) = match instruction {
            Instruction::Submit(parcel, handover) => {
                let stage = if parcel.carries_inputs() { Stage::Packing } else { Stage::Ready };
                (parcel.start.attempt, handover, None, Some(parcel), stage)
            }
            Instruction::Track { attempt, handover, started, parcel } => {
                (attempt, handover, started, parcel, Stage::Out)
            }
            Instruction::Control(id, control) => {
                let attempt = self.attempts.values_mut().find(|it| it.id == id);
                return attempt.into_iter().for_each(|it| it.tracked.wish = Some(control));
            }
            Instruction::Acknowledge(ids) => {
                let told = ids.iter().filter_map(|id| self.told.remove(id));
                return self.over.extend(
                    told.map(|(token, needs_fence)| (token, (needs_fence, Instant::now()))),
                );
            }
            Instruction::Wanted(is_wanted) => return self.is_wanted = is_wanted,
        };
        self.orders_taken += 1;
        let attempt = Attempt {
            id,
            parcel,
            need: Need::Nothing,
            order: self.orders_taken,
            is_stale: stage == Stage::Out,
            node: String::new(),
            earliest: if stage == Stage::Out { Time::ZERO } else { sys::now() },
            started,
            has_told_id: handover.id.is_some(),
            mirrored: None,
            needs_fence: false,
            urgent_since: None,
            tracked: Tracked::new(handover.id, started.is_some(), Instant::now()),
            stage,
        };
        self.attempts.insert(handover.token, attempt);
    }

    pub fn note_writing(&mut self, token: Option<String>) {
        match token {
            Some(token) => {
                self.attempts.get_mut(&token).into_iter().for_each(|it| it.is_stale = true)
            }
            None => self.attempts.values_mut().for_each(|it| it.is_stale = true),
        }
    }

    pub fn has_business(&self) -> bool {
        !(self.attempts.is_empty()
            && self.over.is_empty()
            && self.untidy.is_empty()
            && self.doomed.is_empty())
    }

    pub fn knows(&self, token: &str) -> bool {
        self.attempts.contains_key(token)
            || self.over.contains_key(token)
            || self.told.values().any(|it| it.0 == token)
    }

    fn outage(&self) -> Option<&String> {
        self.link.words.as_ref().or(self.system.words.as_ref())
    }

    fn judge(&mut self) {
        let turned_away = self
            .outage()
            .or(self.refusal.words.as_ref().filter(|_| !self.refusal.may_try()))
            .cloned();
        let (rules, now) = (self.session.as_deref().map(rules), Instant::now());
        let mut decided = Vec::new();
        for (token, attempt) in &mut self.attempts {
            let is_unsent = matches!(attempt.stage, Stage::Packing | Stage::Ready);
            let need = match &rules {
                _ if is_unsent && (attempt.tracked.wish.is_some() || turned_away.is_some()) => {
                    Need::Return(None)
                }
                Some(rules) if attempt.stage == Stage::Out => {
                    tell_progress(attempt, rules, &mut self.news);
                    attempt.tracked.need(rules, now)
                }
                _ => Need::Nothing,
            };
            match need {
                Need::End(_) | Need::Return(_) | Need::Resubmit(_) => {
                    decided.push((token.clone(), need))
                }
                _ => {
                    attempt.urgent_since = match need {
                        Need::Nothing | Need::Cancel => None,
                        _ => attempt.urgent_since.or(Some(now)),
                    };
                    attempt.need = need;
                }
            }
        }
        decided.into_iter().for_each(|(token, need)| self.settle(&token, need));
    }

    fn settle(&mut self, token: &str, need: Need) {
        let Some(attempt) = self.attempts.get_mut(token) else { return };
        let tracked = &attempt.tracked;
        if tracked.record.is_fenced {
            self.doomed.extend(tracked.id.clone().filter(|_| !tracked.has_left()));
            attempt.needs_fence = tracked.id.is_none();
        }
        match need {
            Need::Resubmit(outcome) => {
                let count = self.resubmissions.entry(attempt.id).or_default();
                *count += 1;
                match *count {
                    ..=MAX_RESUBMISSIONS => self.give_back(token, outcome.message, Duration::ZERO),
                    _ => self.end(token, outcome),
                }
            }
            Need::Return(why) => self.give_back(token, why, Duration::ZERO),
            Need::End(outcome) => self.end(token, outcome),
            _ => {}
        }
    }

    pub fn give_back(&mut self, token: &str, why: Option<String>, rest: Duration) {
        if let Some(attempt) = self.attempts.remove(token) {
            self.told.insert(attempt.id, (token.into(), attempt.needs_fence));
            self.news.push(News::Returned { attempt: attempt.id, why, rest });
        }
    }

    pub fn end(&mut self, token: &str, outcome: Outcome) {
        let Some(attempt) = self.attempts.get_mut(token) else { return };
        let (now, record) = (sys::now(), &attempt.tracked.record);
        if let Some(id) = record.id.clone().filter(|_| !attempt.has_told_id) {
            self.news.push(News::Handed { attempt: attempt.id, id });
        }
        let started = attempt.started.unwrap_or(now);
        let ended = record.end.map_or(now, |(at, _)| at.min(now).max(started));
        let report = Report { attempt: attempt.id, started, ended, outcome };
        if attempt.started.is_some()
            && attempt.parcel.as_ref().is_some_and(|it| it.unseen.is_some())
        {
            attempt.stage = Stage::Mirroring(report);
        } else {
            self.report(token, report, Ok(()));
        }
    }

    /// `delivery` is how the fetching of its results went.
    pub fn report(&mut self, token: &str, mut report: Report, delivery: anyhow::Result<()>) {
        let Some(attempt) = self.attempts.remove(token) else { return };
        if let Err(error) = delivery {
            (report.outcome.cause, report.outcome.message) =
                (Some(Cause::Staging), Some(format!("{error:#}")));
        }
        self.resubmissions.remove(&attempt.id);
        self.told.insert(attempt.id, (token.into(), attempt.needs_fence));
        self.news.push(News::Ended(report));
    }
}

impl Clerk for Desk {
    fn take(&mut self, message: Message) {
        match message {
            Message::Instructions(all) => all.into_iter().for_each(|it| self.obey(it)),
            Message::Back(lane, take_in) => self.take_back(lane, take_in),
            Message::Written(token) => self.note_writing(token),
            Message::Answered(_) | Message::Stop => {}
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        let tick = (self.is_wanted || self.has_business()).then(|| Instant::now() + TICK);
        tick.into_iter().chain(self.pace.due()).min()
    }

    fn work(&mut self) {
        self.run_look_lane();
        self.judge();
        if self.attempts.values().any(|it| matches!(it.need, Need::Look | Need::Fence)) {
            self.run_look_lane();
            self.judge();
        }
        self.run_lanes();
    }

    fn take_news(&mut self) -> Vec<News> {
        let is_troubled = self.outage().is_some() || !self.refusal.may_try();
        let is_open = self.session.is_some() && !is_troubled;
        let is_sidetracked = |it: &&Attempt| {
            it.stage == Stage::Packing
                || (it.stage == Stage::Out && !it.has_told_id && it.started.is_none())
        };
        let sidetracked =
            self.attempts.values().filter(is_sidetracked).take(MAX_SIDETRACKED).count();
        let size = Some(self.pace.window())
            .filter(|it| is_open && *it > 0)
            .map_or(0, |it| it + sidetracked as u32);
        let window = Window { size, is_held_back: is_troubled || self.pace.due().is_some() };
        let changed = (self.window.replace(window) != Some(window)).then_some(News::Window(window));
        changed.into_iter().chain(self.news.drain(..)).collect()
    }

    fn load(&self) -> BatchLoad {
        let remarks = self.attempts.iter().filter_map(|(token, attempt)| {
            let sighting =
                attempt.tracked.sighting.as_ref().filter(|_| attempt.started.is_none())?;
            let words = sighting.words.clone();
            Some((
                token.clone(),
                match sighting.standing {
                    Standing::Held => words.map_or("held".into(), |words| format!("held, {words}")),
                    _ => words?,
                },
            ))
        });
        let rate = self.pace.due().and_then(|_| self.home.rate_limit());
        BatchLoad {
            outage: self.outage().cloned(),
            pause: self.refusal.words.clone().or(rate),
            remarks: remarks.collect(),
            ..BatchLoad::idle(&self.home.queue)
        }
    }
}

fn rules(session: &Session) -> Rules {
    let (home, system) = (session.home(), &session.system);
    Rules {
        title: home.title(),
        shares_records: !home.queue.transfers_files(),
        lists_ended_jobs: system.lists_ended_jobs(),
        has_history: system.inquire("", "", None, false).is_some(),
        file_delay: session.file_delay,
        hold_limit: Duration::from_secs(home.queue.hold_limit_s()),
        command_timeout: Duration::from_secs(home.queue.command_timeout_s()),
    }
}

/// Tells of its id and its start, each once.
fn tell_progress(attempt: &mut Attempt, rules: &Rules, news: &mut Vec<News>) {
    let tracked = &mut attempt.tracked;
    if let Some(id) = tracked.id.as_ref().filter(|_| !attempt.has_told_id) {
        news.push(News::Handed { attempt: attempt.id, id: id.clone() });
        attempt.has_told_id = true;
    }
    let running = tracked
        .sighting
        .as_ref()
        .filter(|it| !rules.shares_records && it.standing == Standing::Running);
    let seen = running.map(|it| (sys::now(), it.node.clone().unwrap_or_default()));
    let Some((at, node)) = tracked.record.start.clone().or(seen) else { return };
    attempt.node = node;
    if attempt.started.is_none() {
        // The node's clock is not ours.
        let at = at.max(attempt.earliest).min(sys::now());
        (attempt.started, tracked.has_started) = (Some(at), true);
        news.push(News::Started { attempt: attempt.id, node: attempt.node.clone(), at });
    }
}
