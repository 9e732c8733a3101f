//! How the journal tells of pilots. Each that the factory submits is a job like any other, but for
//! its owner. An attempt that runs in one has the pilot's particulars in its worker's id.

use super::{Class, Placement};

const OWNER_PREFIX: &str = "pilot:";
const WORKER_PREFIX: &str = "pilot/";

/// No account, token or certificate can have such a name.
pub fn pilots_owner(queue: &str) -> String {
    format!("{OWNER_PREFIX}{queue}")
}

/// The queue whose pilots have this owner.
pub fn piloted_queue(owner: &str) -> Option<&str> {
    owner.strip_prefix(OWNER_PREFIX)
}

/// With its lease, which a later manager must wait out whatever the configuration says by then.
pub fn pilots_worker(credential: &str, process: &str, lease_s: u64) -> String {
    format!("{}{process}/{lease_s}", pilots_workers(credential))
}

/// How the ids of all that have one credential begin.
pub fn pilots_workers(credential: &str) -> String {
    format!("{WORKER_PREFIX}{credential}/")
}

impl Class {
    pub fn is_pilot(&self) -> bool {
        piloted_queue(&self.owner).is_some()
    }
}

impl Placement {
    /// None unless it is in a pilot.
    pub fn lease_s(&self) -> Option<u64> {
        self.worker.strip_prefix(WORKER_PREFIX)?.rsplit('/').next()?.parse().ok()
    }
}
