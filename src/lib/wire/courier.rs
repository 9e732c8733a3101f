//! What the thread that deals with a batch system tells the manager.

use std::time::Duration;

use super::worker::Report;
use crate::job::{AttemptId, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// How many attempts it would have in hand that the batch system has not yet accepted.
    pub size: u32,
    /// An outage, a refusal or the queue's rate holds it back, and not just the work in hand.
    pub is_held_back: bool,
}

#[derive(Debug, PartialEq)]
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
