//! Everything that can happen to a job. Its state is the replay of these.
//!
//! An event holds what was decided (that a retry follows, and when), not what led to it, so a
//! later change of policy cannot alter the meaning of an old history.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::description::is_default;
use super::{Accepted, Bytes, JobId, Span, Task, Time};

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
    /// It will never run.
    Abandoned {
        cause: Cause,
        message: String,
    },
    /// Handed to a worker ahead of time, to follow another task of its array.
    Assigned {
        attempt: u32,
        on: Placement,
    },
    /// The worker is known never to have begun it, so the attempt does not count.
    Returned {
        attempt: u32,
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

    /// The one task that it concerns, or else the job.
    pub fn id(&self) -> JobId {
        JobId { job: self.job, task: self.tasks.and_then(Span::single) }
    }
}
