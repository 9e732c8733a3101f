//! Everything that can happen to a job. Its state is the replay of these.
//!
//! An event holds what was decided (that a retry follows, and when), not what led to it, so a
//! later change of policy cannot alter the meaning of an old history.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::description::is_default;
use super::{Accepted, Bytes, Digest, JobId, Span, Task, Time};

/// Why a job did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Exit,
    Signal,
    Start,
    Time,
    Memory,
    NodeLost,
    Dependency,
    Cancelled,
    /// The batch system refused, held or removed it.
    Batch,
    /// A file that it declares could not be brought or delivered.
    Staging,
    /// One of its runtime environments failed.
    Rte,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Time spent suspended is not counted.
    pub wall_ms: u64,
    pub user_ms: u64,
    pub system_ms: u64,
    pub peak_memory_kb: u64,
}

/// How an attempt ended. No cause means success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Outcome {
    pub fn failure(cause: Cause, message: impl Into<String>) -> Outcome {
        Outcome { cause: Some(cause), message: Some(message.into()), ..Outcome::default() }
    }
}

/// Where an attempt runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub node: String,
    /// The worker process that was given the attempt; only it can say that it never began.
    pub worker: String,
    pub gpus: Vec<String>,
    /// Which alternative of its request for shared resources it was granted.
    pub choice: u8,
    /// The queue that took it, unless that is the one local queue that the job names.
    pub queue: Option<String>,
    pub batch: Option<Box<Handover>>,
    /// Those of its node, if it has the node to itself.
    pub cores: Option<u32>,
}

/// An attempt as its batch system knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// Its name there. An attempt that is handed over again has another.
    pub token: String,
    /// None until the system's answer is known.
    pub id: Option<String>,
    /// Stands for the settings that said where its queue was. Under others it cannot be found.
    pub place: String,
}

impl Handover {
    /// Old PBS allows no longer name.
    pub const TOKEN_LENGTH: usize = 15;

    pub fn new(prefix: &str, seed: &str, place: &str) -> Handover {
        let rest = Digest::of(seed.as_bytes()).letters(Self::TOKEN_LENGTH - prefix.len());
        Handover { token: format!("{prefix}{rest}"), id: None, place: place.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data", rename_all = "kebab-case")]
pub enum Event {
    /// In the journal only: `status` has `Accepted` in its place, and `description` the rest.
    Submitted(Box<Accepted>),
    Accepted,
    /// In the journal only, before the first job to use it: the content of a new blob.
    Stored {
        content: Bytes,
    },

    // Requests, which commands record.
    Hold,
    Release,
    Suspend,
    Continue,
    Cancel {
        by: String,
    },
    Rerun,
    Priority {
        priority: i32,
    },
    Clean,
    /// Whether it takes an operator to release or continue the job.
    Restrain {
        on: bool,
    },

    // Decisions and results, which the manager records.
    /// One condition of the dependency is met.
    Met {
        condition: usize,
        not_before: Time,
    },
    /// The dependency as a whole is met.
    Ready {
        not_before: Time,
    },
    /// The fetching of its inputs begins.
    Preparing,
    Prepared,
    /// The delivery of its outputs is over.
    Delivered {
        #[serde(skip_serializing_if = "Option::is_none")]
        failure: Option<String>,
        /// A rerun is to repeat only the delivery.
        #[serde(default, skip_serializing_if = "is_default")]
        resumable: bool,
    },
    /// It will never run.
    Abandoned {
        cause: Cause,
        message: String,
    },
    /// About to be given to a batch system, or to a worker to follow another task of its array.
    Assigned {
        attempt: u32,
        on: Placement,
    },
    /// The batch system has accepted it.
    Handed {
        attempt: u32,
        id: String,
    },
    /// It is known never to have begun, so the attempt does not count.
    Returned {
        attempt: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        why: Option<String>,
    },
    Started {
        attempt: u32,
        on: Placement,
    },
    /// It has its cores again after `Continue`.
    Resumed,
    Ended {
        attempt: u32,
        node: String,
        started: Time,
        outcome: Outcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        retry_at: Option<Time>,
        /// The next attempt makes up for a lost node, and uses no retry.
        #[serde(default, skip_serializing_if = "is_default")]
        requeued: bool,
        /// The next attempt makes up for a checkout that was denied, and uses no retry.
        #[serde(default, skip_serializing_if = "is_default")]
        denied: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        choice: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        queue: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        batch_id: Option<String>,
        /// From when it waited only for its turn, if that is not from its submission.
        #[serde(skip_serializing_if = "Option::is_none")]
        eligible: Option<Time>,
        /// When it went to a batch system, and so took its shared resources.
        #[serde(skip_serializing_if = "Option::is_none")]
        booked: Option<Time>,
        /// Those of its node, if it had the node to itself.
        #[serde(skip_serializing_if = "Option::is_none")]
        cores: Option<u32>,
        /// When the end became known, if that was much later.
        #[serde(skip_serializing_if = "Option::is_none")]
        recorded: Option<Time>,
    },

    /// Stands in for history that was damaged.
    Restored {
        task: Box<Task>,
    },
}

/// An event, and whom it happened to.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub job: u64,
    /// None is the whole job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Span>,
    pub time: Time,
    #[serde(flatten)]
    pub event: Event,
}

impl Change {
    pub fn new(id: JobId, time: Time, event: Event) -> Change {
        Change { job: id.job, tasks: id.span(), time, event }
    }

    /// Marks an end that is recorded late, so that usage records can still be bisected by time.
    pub fn heard_at(mut self, now: Time) -> Change {
        if let Event::Ended { recorded, .. } = &mut self.event {
            *recorded = (now > self.time.plus_seconds(60)).then_some(now);
        }
        self
    }

    /// The one task that it concerns, or else the job.
    pub fn id(&self) -> JobId {
        JobId { job: self.job, task: self.tasks.and_then(Span::single) }
    }
}
