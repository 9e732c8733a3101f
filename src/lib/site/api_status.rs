//! What a site says of itself to `gridmill status` and `gridmill queues`.

use serde::{Deserialize, Serialize};

use crate::config::Backend;
use crate::job::Bytes;
use crate::wire::manager::Door;

#[derive(Default, Serialize, Deserialize)]
pub struct Condition {
    pub running: bool,
    pub pid: Option<u32>,
    pub version: Option<String>,
    /// No command starts it by itself.
    pub stopped: bool,
    pub paused: bool,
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
