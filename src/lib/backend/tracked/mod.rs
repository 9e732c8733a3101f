//! What is known of one attempt that a batch system has, and what follows from that.
//!
//! One rule keeps a job from running twice: it is given back only once its record has been made
//! for it, as a fence, so that its wrapper can never make it.

use std::time::{Duration, Instant};

use super::record::Record;
use super::systems::{Ending, Sighting, Standing};
use crate::job::{Cause, Outcome};
use crate::wire::worker::Control;

/// How long the system's word is awaited on why a job was killed, and how far its history lags.
const VERDICT_PATIENCE: Duration = Duration::from_secs(60);
const HISTORY_LAG: Duration = Duration::from_secs(20);
const FENCE_AGAIN_AFTER: Duration = Duration::from_millis(250);
const INQUIRE_AGAIN_AFTER: Duration = Duration::from_secs(4);
const CANCEL_AGAIN_AFTER: Duration = Duration::from_secs(15);
/// A live job has been known to miss one listing.
const ABSENCES_THAT_COUNT: u32 = 2;

/// What is the same for all of a queue's attempts.
pub struct Rules {
    pub title: &'static str,
    /// The nodes see the records' directory, so that a fence holds.
    pub shares_records: bool,
    pub lists_ended_jobs: bool,
    pub has_history: bool,
    pub file_delay: Duration,
    pub hold_limit: Duration,
    pub command_timeout: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// A listing, soon.
    Scan,
    Look,
    Fence,
    Cancel,
    Inquire,
    End(Outcome),
    Return(Option<String>),
    /// The system has lost it before it began. It is given back, or else ends so.
    Resubmit(Outcome),
}

pub struct Tracked {
    pub id: Option<String>,
    pub wish: Option<Control>,
    pub record: Record,
    pub sighting: Option<Sighting>,
    pub has_started: bool,
    pub cancelled: Option<Instant>,
    pub inquired: Option<Instant>,
    /// Why it is unknown whether the system has it.
    pub doubt: Option<String>,
    /// A listing that was begun before this says nothing of it.
    since: Instant,
    looked: Option<Instant>,
    /// The first and the latest try at a fence.
    fenced: Option<(Instant, Instant)>,
    has_record: bool,
    /// When the last listing that had it was begun.
    seen: Option<Instant>,
    log: String,
    was_scanned: bool,
    /// A listing has failed since it was last seen.
    saw_outage: bool,
    absences: u32,
    /// When it was first missed or listed as ended.
    left: Option<Instant>,
    held: Option<Instant>,
    /// When its record was first seen to be complete.
    ended: Option<Instant>,
    /// Why gridmill is ending it.
    condemned: Option<String>,
}

impl Tracked {
    pub fn new(id: Option<String>, has_started: bool, now: Instant) -> Tracked {
        Tracked {
            id,
            wish: None,
            record: Record::default(),
            sighting: None,
            has_started,
            cancelled: None,
            inquired: None,
            doubt: None,
            since: now,
            looked: None,
            fenced: None,
            has_record: false,
            seen: None,
            log: String::new(),
            was_scanned: false,
            saw_outage: false,
            absences: 0,
            left: None,
            held: None,
            ended: None,
            condemned: None,
        }
    }

    /// Takes in what a listing that was begun at `began` says of it.
    pub fn see(&mut self, sighting: Option<Sighting>, began: Instant, now: Instant) {
        if began < self.since {
            return;
        }
        self.was_scanned = true;
        match sighting {
            Some(sighting) => {
                (self.absences, self.saw_outage, self.seen) = (0, false, Some(began));
                self.learn(sighting, now);
            }
            None => {
                self.absences += 1;
                if self.left.is_none() {
                    (self.left, self.inquired) = (Some(now), None);
                }
            }
        }
    }

    pub fn miss_scan(&mut self, began: Instant) {
        self.was_scanned |= began >= self.since;
        self.saw_outage = true;
    }

    /// From a listing or an inquiry.
    pub fn learn(&mut self, mut sighting: Sighting, now: Instant) {
        let has_left = matches!(sighting.standing, Standing::Ended(_)) || self.absences > 0;
        self.left = has_left.then(|| self.left.unwrap_or(now));
        let is_held = matches!(sighting.standing, Standing::Held | Standing::Stuck);
        self.held = is_held.then(|| self.held.unwrap_or(now));
        self.inquired = self.inquired.filter(|_| is_held || has_left);
        if let Some(earlier) =
            self.sighting.take().filter(|it| is_held && it.standing == sighting.standing)
        {
            sighting.words = sighting.words.or(earlier.words);
        }
        self.id.get_or_insert_with(|| sighting.id.clone());
        self.sighting = Some(sighting);
    }

    pub fn read(&mut self, record: Option<Record>, log: String, was_fence: bool, began: Instant) {
        if was_fence {
            self.fenced = Some((self.fenced.map_or(began, |(first, _)| first), began));
        }
        self.has_record = record.is_some();
        let record = record.unwrap_or_default();
        self.looked = Some(began);
        self.ended = record.end.map(|_| self.ended.unwrap_or(began));
        // A file that cannot be read for a moment takes nothing back.
        if record != Record::default() {
            self.record = record;
        }
        self.log = log;
    }

    pub fn may_fence(&self) -> bool {
        self.fenced.is_none_or(|(first, last)| {
            last.elapsed() >= FENCE_AGAIN_AFTER.max((last - first) / 2).min(VERDICT_PATIENCE)
        })
    }

    pub fn is_listed(&self) -> bool {
        self.absences == 0
    }

    pub fn has_left(&self) -> bool {
        self.left.is_some()
    }

    fn ending(&self) -> Option<Ending> {
        match self.sighting.as_ref()?.standing {
            Standing::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    fn words(&self) -> String {
        let words = self.sighting.as_ref().and_then(|it| it.words.as_ref());
        words.map(|words| format!(": {words}")).unwrap_or_default()
    }

    pub fn need(&mut self, rules: &Rules, now: Instant) -> Need {
        let is_gone = self.ending().is_some() || self.absences >= ABSENCES_THAT_COUNT;
        let is_cancelled = self.wish == Some(Control::Cancel);
        if self.record.is_fenced || self.is_as_good_as_fenced(rules, is_gone) {
            self.record.is_fenced = true;
            return self.never_ran(rules, is_gone);
        }
        let is_due = |at: Instant| {
            now >= at + INQUIRE_AGAIN_AFTER && self.left.is_some_and(|left| at < left + HISTORY_LAG)
        };
        let may_inquire = rules.has_history && !is_cancelled && self.inquired.is_none_or(is_due);
        let is_unexplained =
            self.absences > 0 && self.ending().is_none() && self.condemned.is_none();
        let history_lags = rules.has_history
            && is_unexplained
            && !is_cancelled
            && self.left.is_some_and(|at| now < at + HISTORY_LAG);
        if let Some(outcome) = self.record.outcome().filter(|_| rules.shares_records || is_gone) {
            let is_settled = !self.record.may_have_been_stopped()
                || is_cancelled
                || (is_gone && !history_lags)
                || self.ended.is_some_and(|at| now >= at + VERDICT_PATIENCE);
            return match () {
                _ if is_settled => Need::End(self.judge(rules.title, Some(outcome))),
                _ if may_inquire && is_unexplained => Need::Inquire,
                _ => Need::Scan,
            };
        }
        if self.left.is_some_and(|left| self.looked.is_none_or(|looked| looked < left)) {
            return Need::Look;
        }
        let is_unsaid = self.held.is_some() && self.words().is_empty();
        if may_inquire && (is_unexplained || is_unsaid) {
            return Need::Inquire;
        }
        let standing = self.sighting.as_ref().map(|it| &it.standing);
        let is_overdue =
            self.held.zip(self.seen).is_some_and(|(held, seen)| seen >= held + rules.hold_limit);
        if !is_gone && self.absences == 0 && (standing == Some(&Standing::Stuck) || is_overdue) {
            let state =
                if standing == Some(&Standing::Stuck) { "in an error state" } else { "held" };
            let why = format!("it was {state} in {}{}", rules.title, self.words());
            self.condemned.get_or_insert(why);
        }
        let is_unwanted = is_cancelled || self.condemned.is_some();
        let has_begun = self.has_started || self.record.start.is_some();
        if !has_begun {
            let is_in_doubt = self.id.is_none() && self.was_scanned;
            // With no fence to rely on, the command that submitted it must be known to be over.
            let is_certain = self.id.is_some() || now >= self.since + rules.command_timeout;
            if (is_gone && is_certain)
                || (rules.shares_records && (is_unwanted || self.wish.is_some() || is_in_doubt))
            {
                // A fence that cannot be written must not keep it from being cancelled.
                let is_blocked = is_unwanted && self.fenced.is_some() && self.id.is_some();
                return if is_blocked && self.cancelled.is_none() {
                    Need::Cancel
                } else {
                    Need::Fence
                };
            }
        } else if let Some(left) = self.left.filter(|_| is_gone) {
            let was_killed =
                is_unwanted || !matches!(self.ending(), None | Some(Ending::Exited(_)));
            let has_waited = self.looked.is_some_and(|looked| looked >= left + rules.file_delay);
            return match () {
                _ if was_killed || (has_waited && !history_lags) => {
                    Need::End(self.judge(rules.title, None))
                }
                _ if !has_waited && now >= left + rules.file_delay => Need::Look,
                _ => Need::Scan,
            };
        }
        let is_to_go = is_unwanted || (self.wish.is_some() && !has_begun);
        match () {
            _ if is_to_go
                && self.id.is_some()
                && self.cancelled.is_none_or(|at| now >= at + CANCEL_AGAIN_AFTER) =>
            {
                Need::Cancel
            }
            _ if is_to_go || self.id.is_none() || self.absences > 0 || self.held.is_some() => {
                Need::Scan
            }
            // Its wrapper is done, so HTCondor is about to be.
            _ if self.record.end.is_some() => Need::Scan,
            _ => Need::Nothing,
        }
    }

    /// On a full disk neither a fence nor a start can be written, and a wrapper that cannot write
    /// its start does not go on. An empty record keeps any other from trying.
    fn is_as_good_as_fenced(&self, rules: &Rules, is_gone: bool) -> bool {
        let has_waited = self.fenced.is_some_and(|(first, last)| {
            last >= first + rules.file_delay.max(FENCE_AGAIN_AFTER * 8)
        });
        has_waited
            && !self.has_started
            && self.record.start.is_none()
            && if self.id.is_some() { is_gone } else { self.has_record }
    }

    fn never_ran(&self, rules: &Rules, is_gone: bool) -> Need {
        let (title, words) = (rules.title, self.words());
        let log = if self.log.is_empty() { String::new() } else { format!("; {}", self.log) };
        let failure = |cause, why| Outcome::failure(cause, why);
        match (self.ending(), &self.condemned) {
            _ if self.wish.is_some() => Need::Return(None),
            (_, Some(why)) => Need::End(failure(Cause::Batch, why.clone())),
            _ if self.id.is_none() || !is_gone => Need::Return(self.doubt.clone()),
            (Some(Ending::Exited(_) | Ending::Failed), _) => Need::End(failure(
                Cause::Start,
                format!(
                    "{title} did not start it{words}{log}; can its nodes write to the queue's directory?"
                ),
            )),
            (Some(Ending::NodeLost), _) => Need::Resubmit(self.judge(rules.title, None)),
            (Some(_), _) => Need::End(self.judge(rules.title, None)),
            (None, _) if self.saw_outage || rules.lists_ended_jobs => {
                Need::Resubmit(failure(Cause::Batch, format!("{title} lost it before it began")))
            }
            (None, _) => Need::End(failure(
                Cause::Batch,
                format!("it was removed from {title} before it began{log}"),
            )),
        }
    }

    /// Weighs the system's word against the wrapper's, if that has had its say.
    pub fn judge(&self, title: &str, recorded: Option<Outcome>) -> Outcome {
        if let Some(outcome) = recorded.clone().filter(|_| !self.record.may_have_been_stopped()) {
            return outcome;
        }
        let words = self.words();
        let (cause, message) = match (self.ending(), &self.condemned) {
            _ if self.wish == Some(Control::Cancel) => (Cause::Cancelled, "cancelled".into()),
            (_, Some(why)) => (Cause::Batch, why.clone()),
            (Some(Ending::Time), _) => (Cause::Time, format!("ran out of time in {title}{words}")),
            (Some(Ending::Memory), _) => {
                (Cause::Memory, format!("ran out of memory in {title}{words}"))
            }
            (Some(Ending::Removed), _) => {
                (Cause::Batch, format!("it was removed from {title}{words}"))
            }
            (Some(Ending::NodeLost), _) => {
                (Cause::NodeLost, format!("{title} took its node away{words}"))
            }
            _ if recorded.is_some() => return recorded.unwrap_or_default(),
            (Some(Ending::Failed), _) => (Cause::Batch, format!("{title} killed it{words}")),
            (Some(_), _) => {
                (Cause::NodeLost, format!("it left {title} with no record of its end{words}"))
            }
            (None, _) => (Cause::NodeLost, format!("it left {title} with no record of its end")),
        };
        let recorded = recorded.unwrap_or_default();
        let usage = recorded.usage.or(self.sighting.as_ref().and_then(|it| it.usage));
        Outcome { cause: Some(cause), message: Some(message), usage, ..recorded }
    }
}

#[cfg(test)]
mod tests;
