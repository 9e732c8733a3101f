//! The journal: every submission, request and change of state, in order.
//!
//! A transaction is one record, or a header followed by indented records in order of job. A
//! segment opens with a header that has none. `head` says how far the journal is synced; readers
//! stop there, and writers hold its lock. Past the head a segment has only blanks.

mod read;
mod recover;
mod write;

use serde::{Deserialize, Serialize};

pub use read::Superseded;
pub use write::{Journal, Locked};

/// Begins each line that belongs to a header, so that none passes for a whole transaction.
const INDENT: u8 = b' ';

#[derive(Serialize, Deserialize)]
struct Header {
    /// Of the first record.
    seq: u64,
    records: u64,
    bytes: u64,
    /// The lowest and the highest.
    jobs: (u64, u64),
    /// Once the transaction is done.
    next_job: u64,
}
