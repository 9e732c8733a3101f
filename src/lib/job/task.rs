//! The state machine of one plain job or one task of an array.

use std::fmt;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{Cause, Event, Handover, Placement, Time, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Accepted,
    Preparing,
    #[default]
    Queued,
    Held,
    Running,
    Suspended,
    Finishing,
    Finished,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [State; 10] = {
        use State::*;
        [
            Accepted, Preparing, Queued, Held, Running, Suspended, Finishing, Finished, Failed,
            Cancelled,
        ]
    };

    pub fn has_ended(self) -> bool {
        self >= State::Finished
    }

    pub fn is_waiting(self) -> bool {
        self < State::Running
    }

    pub fn name(self) -> &'static str {
        match self {
            State::Accepted => "accepted",
            State::Preparing => "preparing",
            State::Queued => "queued",
            State::Held => "held",
            State::Running => "running",
            State::Suspended => "suspended",
            State::Finishing => "finishing",
            State::Finished => "finished",
            State::Failed => "failed",
            State::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// How it stands with a task's own directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Files {
    /// It has no such directory.
    #[default]
    None,
    /// Its next attempt needs its inputs fetched.
    Due,
    Staged,
    /// Its program has succeeded, and its outputs are still here.
    Undelivered,
}

/// What sets one attempt apart. An array forgets it at the end, so that like tasks merge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub on: Option<Placement>,
    /// When it went to a batch system.
    pub booked: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub message: Option<String>,
    pub usage: Option<Usage>,
    pub suspended_at: Option<Time>,
    pub suspended_s: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub state: State,
    /// The latest attempt; zero before the first.
    pub attempt: u32,
    pub retries_used: u32,
    pub requeues: u8,
    pub denials: u32,
    pub not_before: Time,
    /// When it was last released, rerun or freed of its dependency.
    pub freed: Time,
    /// Its dependency is not met yet.
    pub blocked: bool,
    /// A worker or a batch system has the latest attempt, begun or not, and only that can end it.
    pub live: bool,
    pub files: Files,
    pub cancelling: bool,
    /// Suspended, and waiting for cores to continue on.
    pub continuing: bool,
    /// Of the latest attempt that ended, also while a retry waits.
    pub cause: Option<Cause>,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub details: Option<Box<Details>>,
}

impl Task {
    /// Waits for nothing but its time and room on a node.
    pub fn is_startable(&self) -> bool {
        self.state == State::Queued && !self.blocked && !self.live && self.files != Files::Due
    }

    /// Waits for nothing but its time and its turn to fetch its inputs.
    pub fn is_preparable(&self) -> bool {
        self.state == State::Queued && !self.blocked && !self.live && self.files == Files::Due
    }

    pub fn is_gated(&self) -> bool {
        self.blocked && self.state.is_waiting()
    }

    /// Handed to a worker or a batch system that has not begun it.
    pub fn is_assigned(&self) -> bool {
        self.live && self.state.is_waiting()
    }

    pub fn placement(&self) -> Option<&Placement> {
        self.details.as_ref()?.on.as_ref()
    }

    pub fn handover(&self) -> Option<&Handover> {
        self.placement()?.batch.as_deref()
    }

    pub fn started(&self) -> Option<Time> {
        self.details.as_ref()?.started
    }

    pub fn booked(&self) -> Option<Time> {
        self.details.as_ref()?.booked
    }

    /// The status that a shell would report; never zero for a failure.
    pub fn shell_status(&self) -> u8 {
        match (self.state, self.signal, self.exit_code) {
            (State::Finished, ..) => 0,
            (_, Some(signal), _) => 128 | signal,
            (_, _, Some(code @ 1..)) => code,
            _ => 1,
        }
    }

    /// Why the latest attempt did not succeed, in words.
    pub fn failure(&self) -> Option<String> {
        let cause = self.cause?;
        let message = self.details.as_ref().and_then(|details| details.message.clone());
        Some(message.unwrap_or_else(|| cause.explain(self.exit_code, self.signal)))
    }

    /// Whether the event means anything in this state. One that does not is ignored, which is
    /// how a stale result or a request that lost a race comes to nothing.
    pub fn accepts(&self, event: &Event) -> bool {
        let state = self.state;
        match event {
            Event::Hold => matches!(state, State::Queued | State::Preparing) && !self.cancelling,
            Event::Preparing => self.is_preparable(),
            Event::Prepared => state == State::Preparing,
            Event::Delivered { .. } => state == State::Finishing,
            Event::Release => state == State::Held,
            Event::Suspend if self.handover().is_some() => false,
            Event::Suspend => (state == State::Running || self.continuing) && !self.cancelling,
            Event::Continue => state == State::Suspended && !self.continuing && !self.cancelling,
            Event::Resumed => self.continuing,
            Event::Cancel { .. } => !state.has_ended() && !self.cancelling,
            Event::Rerun | Event::Clean => state.has_ended(),
            Event::Priority { .. } => !state.has_ended(),
            Event::Ready { .. } | Event::Met { .. } => self.is_gated(),
            Event::Abandoned { .. } => state.is_waiting() && !self.live,
            Event::Assigned { attempt, .. } => *attempt > self.attempt && state.is_waiting(),
            Event::Handed { attempt, .. } | Event::Returned { attempt, .. } => {
                *attempt == self.attempt && self.live
            }
            // An attempt beyond the known one counts, in case its start was lost to damage.
            Event::Started { attempt, .. } => {
                *attempt > self.attempt || (*attempt == self.attempt && self.is_assigned())
            }
            Event::Ended { attempt, .. } => {
                *attempt > self.attempt || (*attempt == self.attempt && self.live)
            }
            Event::Restored { .. } | Event::Restrain { .. } => true,
            Event::Submitted(_) | Event::Accepted | Event::Stored { .. } => false,
        }
    }

    /// `gated` says whether the job has a dependency, which a rerun waits for again.
    pub(super) fn apply(&mut self, event: &Event, time: Time, gated: bool) {
        if !self.accepts(event) {
            return;
        }
        match event {
            Event::Hold => self.state = State::Held,
            Event::Preparing => self.state = State::Preparing,
            Event::Prepared => (self.state, self.files) = (State::Queued, Files::Staged),
            Event::Delivered { failure, resumable } => {
                // The first failure is the one that counts.
                if let Some(message) = failure.as_ref().filter(|_| self.cause.is_none()) {
                    self.fail_delivery(Cause::Staging, message.clone(), *resumable);
                }
                self.details_mut().ended = Some(time);
                self.settle(None);
            }
            Event::Release => (self.state, self.freed) = (State::Queued, time),
            Event::Suspend => {
                (self.state, self.continuing) = (State::Suspended, false);
                self.details_mut().suspended_at.get_or_insert(time);
            }
            Event::Continue => self.continuing = true,
            Event::Resumed => {
                (self.state, self.continuing) = (State::Running, false);
                let details = self.details_mut();
                let since = details.suspended_at.take().unwrap_or(time);
                details.suspended_s += time.since(since).as_secs();
            }
            Event::Cancel { by } => {
                let message = format!("cancelled by {by}");
                if self.live {
                    (self.cancelling, self.continuing) = (true, false);
                    self.details_mut().message = Some(message);
                } else if self.state == State::Finishing {
                    self.fail_delivery(Cause::Cancelled, message, self.cause.is_none());
                    self.details_mut().ended = Some(time);
                    self.settle(None);
                } else {
                    self.end_unstarted(Cause::Cancelled, message, time);
                }
            }
            Event::Rerun if self.files == Files::Undelivered => {
                (self.state, self.files, self.cause) = (State::Finishing, Files::Staged, None);
                self.details.iter_mut().for_each(|details| details.message = None);
            }
            Event::Rerun => {
                let files = if self.files == Files::None { Files::None } else { Files::Due };
                let attempt = self.attempt;
                *self = Task { attempt, blocked: gated, files, freed: time, ..Task::default() }
            }
            Event::Ready { not_before } => {
                (self.blocked, self.freed) = (false, time);
                self.not_before = self.not_before.max(*not_before);
            }
            Event::Abandoned { cause, message } => {
                self.end_unstarted(*cause, message.clone(), time)
            }
            Event::Assigned { attempt, on } => {
                self.hand_over(*attempt, on);
                self.details_mut().booked = on.batch.is_some().then_some(time);
            }
            Event::Handed { id, .. } => {
                let handover = self.details_mut().on.as_mut().and_then(|on| on.batch.as_mut());
                handover.into_iter().for_each(|handover| handover.id = Some(id.clone()));
            }
            Event::Returned { attempt, .. } => {
                (self.attempt, self.live) = (attempt.saturating_sub(1), false);
                let kept_back = matches!(self.state, State::Held | State::Suspended);
                self.state =
                    if kept_back && !self.continuing { State::Held } else { State::Queued };
                self.continuing = false;
                let message = self.details.take().and_then(|details| details.message);
                if self.cancelling {
                    self.end_unstarted(Cause::Cancelled, message.unwrap_or_default(), time);
                }
            }
            Event::Started { attempt, on } => {
                let booked = self.booked().filter(|_| self.is_assigned());
                self.hand_over(*attempt, on);
                self.state = State::Running;
                let details = self.details_mut();
                (details.booked, details.started) = (booked, Some(time));
            }
            Event::Ended {
                attempt,
                node,
                started,
                outcome,
                retry_at,
                requeued,
                denied,
                choice,
                ..
            } => {
                (self.cause, self.exit_code) = (outcome.cause, outcome.exit_code);
                (self.attempt, self.signal) = (*attempt, outcome.signal);
                let details = self.details_mut();
                let on = details.on.get_or_insert_default();
                (on.node, on.choice) = (node.clone(), *choice);
                (details.started, details.ended) = (Some(*started), Some(time));
                details.usage = outcome.usage;
                // A cancelled attempt keeps the name of who cancelled it.
                if outcome.cause != Some(Cause::Cancelled) {
                    details.message.clone_from(&outcome.message);
                }
                // One that was only handed over ahead is not held against the job.
                match (*requeued, *denied) {
                    (true, _) if self.is_assigned() => {}
                    (true, _) => self.requeues = self.requeues.saturating_add(1),
                    (_, true) => self.denials = self.denials.saturating_add(1),
                    _ => self.retries_used = self.retries_used.saturating_add(1),
                }
                self.settle(*retry_at);
                match self.files {
                    Files::None => {}
                    _ if self.state.has_ended() => self.state = State::Finishing,
                    _ => self.files = Files::Due,
                }
            }
            Event::Restored { task } => *self = (**task).clone(),
            Event::Submitted(_)
            | Event::Accepted
            | Event::Stored { .. }
            | Event::Priority { .. }
            | Event::Clean
            | Event::Restrain { .. }
            | Event::Met { .. } => {}
        }
    }

    fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    fn hand_over(&mut self, attempt: u32, on: &Placement) {
        let message = self.details.take().and_then(|d| d.message).filter(|_| self.cancelling);
        self.details =
            Some(Box::new(Details { on: Some(on.clone()), message, ..Details::default() }));
        (self.attempt, self.live, self.blocked) = (attempt, true, false);
        (self.cause, self.exit_code, self.signal) = (None, None, None);
    }

    fn fail_delivery(&mut self, cause: Cause, message: String, resumable: bool) {
        (self.cause, self.details_mut().message) = (Some(cause), Some(message));
        if resumable {
            self.files = Files::Undelivered;
        }
    }

    fn end_unstarted(&mut self, cause: Cause, message: String, time: Time) {
        let details = Details { ended: Some(time), message: Some(message), ..Details::default() };
        self.details = Some(Box::new(details));
        (self.cause, self.exit_code, self.signal) = (Some(cause), None, None);
        self.settle(None);
    }

    /// Moves to the state that `self.cause` and the decision on a retry call for.
    fn settle(&mut self, retry_at: Option<Time>) {
        let retry_at = retry_at.filter(|_| !self.cancelling);
        (self.live, self.blocked, self.cancelling, self.continuing) = (false, false, false, false);
        (self.not_before, self.freed) = (retry_at.unwrap_or(Time::ZERO), Time::ZERO);
        self.state = match (retry_at, self.cause) {
            (Some(_), _) => State::Queued,
            (None, None) => State::Finished,
            (None, Some(Cause::Cancelled)) => State::Cancelled,
            (None, Some(_)) => State::Failed,
        };
        if retry_at.is_none() {
            (self.retries_used, self.requeues, self.denials) = (0, 0, 0);
        }
    }
}

impl Cause {
    /// Words for a failure that came without its own.
    pub fn explain(self, exit_code: Option<u8>, signal: Option<u8>) -> String {
        match (self, exit_code, signal) {
            (Cause::Exit, Some(code), _) => format!("exited with code {code}"),
            (Cause::Signal, _, Some(number)) => match Signal::try_from(i32::from(number)) {
                Ok(signal) => format!("killed by signal {number} ({signal})"),
                Err(_) => format!("killed by signal {number}"),
            },
            (Cause::Time, ..) => "ran out of time".into(),
            (Cause::Memory, ..) => "ran out of memory".into(),
            (Cause::Start, ..) => "could not be started".into(),
            (Cause::NodeLost, ..) => "its node was lost".into(),
            (Cause::Staging, ..) => "its files could not be staged".into(),
            (Cause::Dependency, ..) => "its dependency cannot be met".into(),
            _ => self.to_string(),
        }
    }
}
