//! Why a step did not succeed, and whether to try it again.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Permanent,
    /// With the wait that the server asked for.
    Temporary(Option<Duration>),
    /// Wrong content, which is temporary unless it comes the same way again.
    Corrupt,
    /// The job did not make it.
    Missing,
    /// Someone else is fetching it for the cache.
    Busy,
    /// Its upload is late, with the wait until the next look.
    Awaited(Duration),
    /// The job's disk is too full for now.
    NoRoom,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub kind: Kind,
    pub message: String,
}

pub type Tried<T> = Result<T, Trouble>;

impl Trouble {
    pub fn new(kind: Kind, message: impl Into<String>) -> Trouble {
        Trouble { kind, message: message.into() }
    }

    pub fn permanent(message: impl Into<String>) -> Trouble {
        Trouble::new(Kind::Permanent, message)
    }

    pub fn temporary(message: impl Into<String>) -> Trouble {
        Trouble::new(Kind::Temporary(None), message)
    }

    pub fn within(self, what: impl std::fmt::Display) -> Trouble {
        Trouble::new(self.kind, format!("{what}: {}", self.message))
    }
}

/// Errors of local files and of names do not pass by themselves.
impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Trouble {
        Trouble::permanent(format!("{error:#}"))
    }
}
