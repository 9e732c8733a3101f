//! Asking all batch systems at once how large they are, and not waiting for the slow.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::backend::{self, Capacity};
use crate::config::{Config, Period, Queue};
use crate::control::Control;
use crate::info::BatchSystem;
use crate::job::units::show_seconds;
use crate::site::NodeRow;

/// For a command that is over its time to be killed.
const GRACE: Duration = Duration::from_secs(1);

/// None if the system cannot say.
type Size = Result<Option<Capacity>, String>;

pub struct Survey<'a> {
    config: &'a Config,
    deadline: Instant,
    answers: Receiver<(String, Size)>,
}

pub struct Sizes<'a> {
    config: &'a Config,
    by_queue: BTreeMap<String, Size>,
}

impl<'a> Survey<'a> {
    pub fn begin(control: &Control, config: &'a Config) -> Survey<'a> {
        let (tell, answers) = mpsc::channel();
        for (name, queue) in config.queue.iter().filter(|it| it.1.is_batch()) {
            let limit = Period(config.info.timeout.0.min(queue.command_timeout_s()));
            let home =
                control.batch_home(name, &Queue { command_timeout: Some(limit), ..queue.clone() });
            let (tell, name) = (tell.clone(), name.clone());
            let ask =
                move || tell.send((name, backend::capacity(home).map_err(|it| format!("{it:#}"))));
            // One that is not asked does not answer.
            let _ = std::thread::Builder::new().spawn(ask);
        }
        let patience = Duration::from_secs(config.info.timeout.0) + GRACE;
        Survey { config, deadline: Instant::now() + patience, answers }
    }

    pub fn finish(self, nodes: &[NodeRow], pilots: &[NodeRow]) -> Sizes<'a> {
        let next = || {
            self.answers.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).ok()
        };
        let mut by_queue = BTreeMap::from_iter(std::iter::from_fn(next));
        for (name, queue) in self.config.queue.iter().filter(|it| !it.1.is_batch()) {
            let own = nodes.iter().chain(pilots).filter(|it| it.serves(name, queue.backend));
            let open = own.clone().filter(|it| ["idle", "mixed"].contains(&it.state.as_str()));
            let capacity = Capacity {
                nodes: own.clone().count() as u32,
                cores: own.map(|it| u64::from(it.cores)).sum(),
                free_cores: open.map(|it| u64::from(it.cores).saturating_sub(it.cores_used)).sum(),
            };
            by_queue.insert(name.clone(), Ok(Some(capacity)));
        }
        Sizes { config: self.config, by_queue }
    }
}

impl Sizes<'_> {
    pub fn of(&self, queue: &str) -> Size {
        let silence =
            || Err(format!("no answer within {}", show_seconds(self.config.info.timeout.0)));
        self.by_queue.get(queue).cloned().unwrap_or_else(silence)
    }

    /// All cores, and the free ones. Queues that lead to the same partition count once.
    pub fn in_all(&self) -> (u64, u64) {
        let known =
            self.config.queue.iter().filter_map(|(name, it)| Some((it, self.of(name).ok()??)));
        // The factory's pilots have the cores of other queues.
        let distinct = known.filter(|it| it.0.vias().is_empty()).unique_by(|(it, _)| {
            (it.backend.to_string(), &it.ssh, &it.url, &it.setup, &it.scripts, &it.partition)
        });
        distinct.fold((0, 0), |sum, (_, it)| (sum.0 + it.cores, sum.1 + it.free_cores))
    }

    pub fn systems(&self) -> Vec<BatchSystem> {
        let mut systems = BTreeMap::new();
        for (name, queue) in self.config.queue.iter().filter(|it| it.1.is_batch()) {
            // Without the account.
            let host = queue.ssh.as_ref().and_then(|it| it.rsplit('@').next()).map(String::from);
            let host =
                host.or_else(|| queue.url.as_ref()?.split(['/', '#']).nth(2).map(String::from));
            let backend = queue.backend.to_string();
            let system = systems.entry((backend.clone(), host.clone(), &queue.setup));
            let system = system.or_insert(BatchSystem { backend, host, ..BatchSystem::default() });
            system.queues.push(name.clone());
            system.error = system.error.take().or(self.of(name).err());
        }
        systems.into_values().collect()
    }
}
