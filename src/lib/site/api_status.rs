//! What a site says of itself to `gridmill status` and `gridmill queues`.

use serde::{Deserialize, Serialize};

use crate::config::Backend;
use crate::job::{Bytes, printable};
use crate::wire::manager::Door;

/// The error for a new job at a site that takes none, with the operator's reason if any.
#[derive(Debug)]
pub struct Closed(pub String);

impl std::fmt::Display for Closed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the site is draining and takes no new jobs until `gridmill open`")?;
        if self.0.is_empty() { Ok(()) } else { write!(out, ": {}", printable(&self.0)) }
    }
}

impl std::error::Error for Closed {}

#[derive(Default, Serialize, Deserialize)]
pub struct Condition {
    pub running: bool,
    pub pid: Option<u32>,
    pub version: Option<String>,
    /// No command starts it by itself.
    pub stopped: bool,
    pub paused: bool,
    /// Why it takes no new jobs; empty if the operator gave no reason.
    pub closed: Option<String>,
    pub directory: Bytes,
    pub home: Option<String>,
    /// The home is another host.
    pub is_guest: bool,
    pub log: Bytes,
    pub gateway: Option<Door>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct QueueSize {
    pub name: String,
    pub default: bool,
    pub backend: Backend,
    pub ssh: Option<String>,
    /// The nodes, cores and free cores of its batch system.
    pub size: Option<[u64; 3]>,
    /// Why that is not known.
    pub error: Option<String>,
}
