//! What the thread that deals with a batch system tells the manager.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::worker::Report;
use crate::job::{AttemptId, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// How many attempts it would have in hand that the batch system has not yet accepted.
    pub size: u32,
    /// An outage, a refusal or the queue's rate holds it back, and not just the work in hand.
    pub is_held_back: bool,
}

/// Those of a queue of a shared site.
pub struct Windows {
    /// Its size is how many attempts the queue's rate allows now.
    pub all: Window,
    pub users: BTreeMap<Arc<str>, Window>,
    /// How many attempts are of users who have long been out of touch.
    pub written_off: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    Window(Window),
    Handed {
        attempt: AttemptId,
        id: String,
    },
    Started {
        attempt: AttemptId,
        node: String,
        at: Time,
    },
    Ended(Report),
    /// It has not begun and never will. Its job is to rest that long before the next try.
    Returned {
        attempt: AttemptId,
        why: Option<String>,
        rest: Duration,
    },
}
