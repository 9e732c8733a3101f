//! What a pilot asks of the site's files, under the grant for one attempt.
//!
//! An attempt's requests are served in order. Those that a lost link has left unanswered are sent
//! again, so each must be harmless to repeat.

use serde::{Deserialize, Serialize};

use crate::job::{AttemptId, Bytes};

/// The most that one request reads or writes. A credential fits in it whole.
pub const MAX_PIECE_BYTES: u64 = 256 << 10;
/// What one digest covers.
pub const BLOCK_BYTES: u64 = 4 << 20;
/// Of the names in one listing.
pub const PAGE_BYTES: u64 = 32 << 10;
/// The most that a pilot's unanswered requests cost, but for the last of them.
pub const MAX_WINDOW: u64 = 16 << 20;
const OVERHEAD: u64 = 4 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// In the job's own directory.
    Own(Bytes),
    Stdin,
    Credential,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Act {
    /// The job's own directory and all below it, parents first.
    List {
        skip: usize,
    },
    Read {
        source: Source,
        offset: u64,
        length: u64,
    },
    /// The SHA-256 of one block.
    Digest {
        source: Source,
        offset: u64,
    },
    MakeDirectory {
        name: Bytes,
    },
    /// The last piece has the mode, and gives the file its name.
    Put {
        name: Bytes,
        offset: u64,
        mode: Option<u32>,
    },
    /// Comes before any `Print`.
    SetAside {
        stream: Stream,
    },
    /// `offset` counts this attempt's output. At 0, a file that is not kept is emptied.
    Print {
        stream: Stream,
        offset: u64,
    },
    /// Removes the notes of how much has been appended.
    Forget,
}

/// On the link it is followed by the bytes to write, as its answer is by those that were read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub attempt: AttemptId,
    pub act: Act,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: u64,
    pub outcome: Result<Found, String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    /// Of the whole file that was read.
    pub size: u64,
    /// None are left when `is_last`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
    pub is_last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Bytes,
    /// None for a directory.
    pub size: Option<u64>,
    pub mode: u32,
}

impl Act {
    /// About how many bytes it and its answer take, when it carries `sent`.
    pub fn cost(&self, sent: usize) -> u64 {
        let answer = match self {
            Act::Read { length, .. } => MAX_PIECE_BYTES.min(*length),
            Act::List { .. } => PAGE_BYTES,
            _ => 0,
        };
        OVERHEAD + answer + sent as u64
    }
}
