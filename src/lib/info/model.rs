//! What a site publishes. Every format is made from this, and as JSON it is also a registry's
//! record, so its keys are a promise to users.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Benchmarks;
use crate::job::{State, Time};
use crate::net::Address;

/// Keys may be added without changing it.
pub const RECORD_VERSION: u32 = 1;
pub const API_INTERFACE: &str = "org.gridmill.api";
pub const ARC_INTERFACE: &str = "org.nordugrid.arcrest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Permanent and random. Empty until the control directory exists.
    pub id: String,
    pub name: String,
    pub host: String,
    pub generated: Time,
    pub valid_until: Time,
    /// gridmill's version.
    pub software: String,
    pub description: Option<String>,
    pub admin_domain: String,
    pub location: Option<String>,
    pub owner: Option<String>,
    pub contact: Option<String>,
    pub manager: Manager,
    pub serving: Serving,
    pub health: Health,
    /// Why it is not healthy.
    pub problems: Vec<Problem>,
    pub endpoints: Vec<Endpoint>,
    pub groups: Vec<String>,
    pub hardware: Hardware,
    pub batch_systems: Vec<BatchSystem>,
    pub queues: Vec<Queue>,
    pub jobs: Counts,
    /// The largest groups first.
    pub waiting: Vec<Waiting>,
    /// Some of the unfinished jobs: those that run, and then the oldest that wait.
    pub listed_jobs: Vec<ListedJob>,
    pub runtime_environments: Vec<RuntimeEnvironment>,
    pub resources: Vec<Resource>,
    pub work_area: Disk,
    /// How long an ended job is kept, unless that is until it is cleaned.
    pub lifetime_s: Option<u64>,
    pub cache: Option<Cache>,
    /// The last 24 hours of the clock, oldest first. The last is not over.
    pub history: Vec<Hour>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Running,
    /// None runs and none is needed. The next job starts one.
    #[default]
    Idle,
    /// On purpose.
    Stopped,
    /// There is work, and no manager answers.
    Down,
    /// The record was made on another host than the manager's.
    Unknown,
}

/// As in GLUE2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Serving {
    #[default]
    Production,
    /// Jobs are accepted, but none starts.
    Queueing,
    /// No jobs are accepted, and those that were go on.
    Draining,
    /// Jobs are neither accepted nor started.
    Closed,
}

impl Serving {
    pub fn new(accepts: bool, starts: bool) -> Serving {
        match (accepts, starts) {
            (true, true) => Serving::Production,
            (true, false) => Serving::Queueing,
            (false, true) => Serving::Draining,
            (false, false) => Serving::Closed,
        }
    }

    pub fn accepts_jobs(self) -> bool {
        matches!(self, Serving::Production | Serving::Queueing)
    }

    pub fn starts_jobs(self) -> bool {
        matches!(self, Serving::Production | Serving::Draining)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Ok,
    Warning,
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Health,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// Such as `org.gridmill.commands`.
    pub interface: String,
    /// Of a gateway whose certificate no authority has signed: `sha256:HEX`, as in an address.
    pub pin: Option<String>,
}

impl Record {
    /// That of its gateway, with no token.
    pub fn address(&self) -> Option<Address> {
        let Endpoint { url, pin, .. } =
            self.endpoints.iter().find(|it| it.interface == API_INTERFACE)?;
        let pin = pin.as_deref().map(str::parse).transpose().ok()?;
        Some(Address { token: None, pin, ..url.parse().ok()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// As `uname -m` has it.
    pub architecture: String,
    pub os: String,
    pub cpu_model: Option<String>,
    pub benchmarks: Benchmarks,
    /// Of the whole site, with what several queues share counted once.
    pub cores: u64,
    pub free_cores: u64,
    /// Those that gridmill runs jobs on itself.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// As in `gm-nodes`.
    pub state: String,
    pub cores: u64,
    pub cores_used: u64,
    pub memory_mb: u64,
    pub memory_used_mb: u64,
    pub gpus: u64,
    pub gpus_used: f64,
}

/// One for all the queues that have the same back-end on the same host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchSystem {
    pub backend: String,
    /// If it is reached over ssh.
    pub host: Option<String>,
    pub queues: Vec<String>,
    /// Why it does not answer.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    pub default: bool,
    pub backend: String,
    pub description: Option<String>,
    pub serving: Serving,
    /// Why its batch system does not answer. Its size is then unknown.
    pub error: Option<String>,
    pub groups: Vec<String>,
    pub benchmarks: Benchmarks,
    pub nodes: Option<u64>,
    /// Cores, which jobs from elsewhere may use too.
    pub slots: Option<u64>,
    pub free_slots: Option<u64>,
    /// By this site's running jobs.
    pub used_slots: u64,
    /// By this site's waiting jobs.
    pub requested_slots: u64,
    pub limits: Limits,
    pub jobs: Counts,
    /// Of the attempts that ended in the last day.
    pub mean_wait_s: Option<f64>,
}

/// All but the first are for one job. None is no limit, or none that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub max_running: Option<u64>,
    pub max_cores: Option<u64>,
    pub max_memory_mb: Option<u64>,
    pub max_gpus: Option<f64>,
    pub max_time_s: Option<u64>,
    pub default_memory_mb: Option<u64>,
    pub default_time_s: Option<u64>,
}

/// Each task of an array counts as a job, and in one field only. A job that waits for several
/// queues counts in each, and once for the site. Ended jobs count until they are cleaned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub preparing: u64,
    /// In gridmill.
    pub queued: u64,
    pub batch_queued: u64,
    pub held: u64,
    pub running: u64,
    pub suspended: u64,
    pub finishing: u64,
    pub finished: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    pub fn add(&mut self, state: State, is_handed: bool, count: u64) {
        *match state {
            State::Queued if is_handed => &mut self.batch_queued,
            State::Accepted | State::Queued => &mut self.queued,
            State::Preparing => &mut self.preparing,
            State::Held => &mut self.held,
            State::Running => &mut self.running,
            State::Suspended => &mut self.suspended,
            State::Finishing => &mut self.finishing,
            State::Finished => &mut self.finished,
            State::Failed => &mut self.failed,
            State::Cancelled => &mut self.cancelled,
        } += count;
    }

    pub fn waiting(&self) -> u64 {
        self.queued.saturating_add(self.batch_queued).saturating_add(self.held)
    }
}

/// Jobs that wait for the same reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub queue: String,
    pub reason: String,
    pub jobs: u64,
    /// When the oldest was submitted.
    pub since: Time,
    /// How many each has, for those with the most.
    pub owners: BTreeMap<String, u64>,
}

/// A plain job, or an array as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedJob {
    pub id: String,
    pub name: String,
    pub owner: String,
    pub queue: String,
    pub state: State,
    /// A batch system has it.
    pub handed: bool,
    /// Of an array: how many have not ended.
    pub tasks: Option<u64>,
    pub cores: u64,
    pub submitted: Time,
    pub started: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuntimeEnvironment {
    pub name: String,
    /// The name without its version.
    pub software: String,
    pub version: Option<String>,
    pub description: Option<String>,
}

/// As the whole pool has it, so sites that share a pool publish the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    /// The same at all sites that share it.
    pub pool: String,
    pub description: Option<String>,
    /// ok, stale or unknown.
    pub state: String,
    pub reason: Option<String>,
    /// None if it is unknown or unlimited.
    pub total: Option<f64>,
    pub reserved: f64,
    pub outside: f64,
    pub available: Option<f64>,
    pub waiting: f64,
    pub waiting_jobs: u64,
    /// Those with the most, largest first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub user: String,
    /// None for a user outside the pool.
    pub cluster: Option<String>,
    pub amount: f64,
    pub jobs: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub total_mb: u64,
    pub free_mb: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    pub files: u64,
    pub used_mb: u64,
    /// Its high watermark.
    pub total_mb: u64,
}

/// The attempts that ended in one hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hour {
    pub start: Time,
    pub finished: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// How long they had waited. None if there were none.
    pub median_wait_s: Option<f64>,
    pub p90_wait_s: Option<f64>,
}
