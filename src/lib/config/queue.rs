//! A `[queue.NAME]` stanza: what it gives the jobs that do not say, and what it refuses.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Backend, Benchmarks, Megabytes, MemoryPer, MemoryUnit, Oversubscribe, People, Period, Rate,
    Seconds, Via,
};
use crate::job::units::show_seconds;
use crate::job::{Description, Digest, Gpus, Shape, counted};

const MAX_HANDED: u32 = 1000;
const SCAN_INTERVAL_S: u64 = 30;
const COMMAND_TIMEOUT_S: u64 = 120;
const HOLD_LIMIT_S: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    pub backend: Backend,
    /// It is neither in the file nor the default, so nobody has chosen to offer it to visitors.
    #[serde(skip)]
    pub is_unasked: bool,
    /// Added to the priority of each of its jobs.
    pub priority: i32,
    pub requeue: Option<bool>,
    pub max_running: Option<u32>,
    pub max_cores: Option<NonZeroU32>,
    pub max_memory: Option<Megabytes>,
    pub max_gpus: Option<Gpus>,
    pub max_time: Option<Seconds>,
    pub default_cores: Option<NonZeroU32>,
    pub default_memory: Option<Megabytes>,
    pub default_gpus: Option<Gpus>,
    pub default_time: Option<Seconds>,
    /// Every job is as if it had `--exclusive=user`.
    pub exclusive_user: Option<bool>,
    pub oversubscribe: Option<Oversubscribe>,
    /// It runs only the programs of these runtime environments.
    pub allowed_rtes: Option<Vec<String>>,
    pub allow_users: Option<People>,
    pub deny_users: Option<People>,
    pub allow_accounts: Option<Vec<String>>,
    // These are only published. The last two replace those of `[info]`.
    pub description: Option<String>,
    pub groups: Option<Vec<String>>,
    pub benchmarks: Option<Benchmarks>,

    // The rest concerns batch systems.
    pub partition: Option<String>,
    /// For jobs that name none.
    pub account: Option<String>,
    pub options: Option<Vec<String>>,
    pub ssh: Option<String>,
    pub ssh_options: Option<Vec<String>>,
    /// Shell code that makes the batch system's commands work.
    pub setup: Option<String>,
    /// Where scripts and records are kept, which the nodes must see.
    pub directory: Option<PathBuf>,
    /// On each node. It may hold variables.
    pub scratch: Option<String>,
    pub max_handed: Option<u32>,
    pub submit_rate: Option<Rate>,
    pub scan_interval: Option<Period>,
    pub command_timeout: Option<Period>,
    pub hold_limit: Option<Period>,
    /// How long a node's record of a job's end may take to be seen.
    pub file_delay: Option<Period>,
    pub parallel_environment: Option<String>,
    pub memory_resource: Option<String>,
    pub gpu_resource: Option<String>,
    pub exclusive_option: Option<String>,
    pub memory_per: Option<MemoryPer>,
    pub memory_unit: Option<MemoryUnit>,
    pub file_transfer: Option<bool>,
    /// Holds the `script` backend's executables.
    pub scripts: Option<PathBuf>,
    /// Of an ARC CE, or of another site's gateway.
    pub url: Option<String>,
    pub proxy: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca_dir: Option<PathBuf>,

    // The rest concerns pilots.
    /// The queues that they are submitted to. With none, they are started by hand.
    pub via: Option<Via>,
    pub pilot_cores: Option<NonZeroU32>,
    pub pilot_memory: Option<Megabytes>,
    pub pilot_gpus: Option<u32>,
    pub pilot_time: Option<Seconds>,
    /// For each user.
    pub max_pilots: Option<u32>,
    /// For each user, in each of those queues.
    pub max_waiting_pilots: Option<NonZeroU32>,
    pub pilot_idle: Option<Period>,
    pub lease: Option<Period>,
    pub lease_grace: Option<Period>,
    /// Shell code that must succeed on a node before its pilot calls.
    pub validate: Option<String>,
    /// The nodes' own `gm-worker`, in place of a copy of this site's.
    pub worker: Option<PathBuf>,
    /// The address that they call, in place of the gateway's.
    pub relay: Option<String>,
}

impl Queue {
    pub fn is_batch(&self) -> bool {
        !matches!(self.backend, Backend::Local | Backend::Pilot)
    }

    pub fn is_pilot(&self) -> bool {
        self.backend == Backend::Pilot
    }

    pub fn is_arc(&self) -> bool {
        self.backend == Backend::Arc
    }

    pub fn is_local(&self) -> bool {
        self.backend == Backend::Local
    }

    pub fn transfers_files(&self) -> bool {
        self.file_transfer == Some(true) || self.is_arc()
    }

    /// Whether its nodes do not see the submitter's files.
    pub fn is_apart(&self) -> bool {
        self.ssh.is_some() || self.transfers_files()
    }

    /// A digest of what decides where its jobs are to be found. It is stored with them.
    pub fn whereabouts(&self) -> String {
        let directory = self.directory.as_deref().map(|path| path.to_string_lossy());
        let (ssh, transfer) = (self.ssh.as_deref().unwrap_or_default(), self.transfers_files());
        let text =
            format!("{}\n{ssh}\n{}\n{transfer}", self.backend, directory.unwrap_or_default());
        // A site that has a new key is still the same.
        let url = self.url.iter().flat_map(|it| it.split('#').next()).map(str::trim);
        Digest::of(url.fold(text, |text, it| text + it).as_bytes()).letters(8)
    }

    /// How many jobs the batch system may have at once.
    pub fn cap(&self) -> u32 {
        self.max_handed.unwrap_or(MAX_HANDED)
    }

    pub fn scan_interval_s(&self) -> u64 {
        self.scan_interval.map_or(SCAN_INTERVAL_S, |it| it.0)
    }

    pub fn command_timeout_s(&self) -> u64 {
        self.command_timeout.map_or(COMMAND_TIMEOUT_S, |it| it.0)
    }

    pub fn hold_limit_s(&self) -> u64 {
        self.hold_limit.map_or(HOLD_LIMIT_S, |it| it.0)
    }

    /// Refuses the keys that would have no effect on this backend.
    fn validate_batch(&self) -> Result<()> {
        use Backend::*;
        let (batch, is) =
            (self.is_batch(), |backends: &[Backend]| backends.contains(&self.backend));
        let has_commands = batch && !is(&[Arc]);
        let keys = [
            ("partition", self.partition.is_some(), batch && !is(&[HtCondor])),
            ("account", self.account.is_some(), has_commands),
            ("exclusive_user", self.exclusive_user.is_some(), !batch),
            ("oversubscribe", self.oversubscribe.is_some(), !batch),
            ("options", self.options.is_some(), has_commands),
            ("ssh", self.ssh.is_some(), has_commands),
            ("setup", self.setup.is_some(), has_commands),
            ("directory", self.directory.is_some(), has_commands),
            ("scratch", self.scratch.is_some(), batch),
            ("max_handed", self.max_handed.is_some(), batch),
            ("submit_rate", self.submit_rate.is_some(), batch),
            ("scan_interval", self.scan_interval.is_some(), batch),
            ("command_timeout", self.command_timeout.is_some(), batch),
            ("hold_limit", self.hold_limit.is_some(), has_commands),
            ("file_delay", self.file_delay.is_some(), has_commands),
            ("parallel_environment", self.parallel_environment.is_some(), is(&[GridEngine])),
            ("memory_resource", self.memory_resource.is_some(), is(&[GridEngine])),
            ("gpu_resource", self.gpu_resource.is_some(), is(&[GridEngine, LoadLeveler])),
            ("exclusive_option", self.exclusive_option.is_some(), is(&[GridEngine, HtCondor])),
            ("memory_per", self.memory_per.is_some(), is(&[GridEngine, Lsf])),
            ("memory_unit", self.memory_unit.is_some(), is(&[Lsf])),
            ("file_transfer", self.file_transfer.is_some(), is(&[HtCondor])),
            ("scripts", self.scripts.is_some(), is(&[Script])),
            ("url", self.url.is_some(), is(&[Arc])),
            ("proxy", self.proxy.is_some(), is(&[Arc])),
            ("token_file", self.token_file.is_some(), is(&[Arc])),
            ("ca_dir", self.ca_dir.is_some(), is(&[Arc])),
        ];
        for (key, is_given, applies) in keys {
            ensure!(!is_given || applies, "{key} has no meaning for backend \"{}\"", self.backend);
        }
        ensure!(self.ssh_options.is_none() || self.ssh.is_some(), "ssh_options needs ssh");
        ensure!(
            self.backend != Script || self.scripts.is_some(),
            "scripts must name the directory that holds submit, scan and cancel"
        );
        if let Some(host) = &self.ssh {
            let is_one_word = !host.is_empty() && !host.contains(char::is_whitespace);
            ensure!(
                is_one_word && !host.starts_with('-'),
                "ssh must be HOST or USER@HOST; ssh_options takes flags"
            );
        }
        if let Some(path) =
            [&self.directory, &self.scripts].into_iter().flatten().find(|it| it.starts_with("~"))
        {
            bail!("{}: write the home directory out or, over ssh, leave it out", path.display());
        }
        let directory = self.directory.as_ref().map(|path| path.to_string_lossy());
        ensure!(
            !directory.is_some_and(|it| it.contains(char::is_control)),
            "directory holds a control character"
        );
        ensure!(
            self.max_handed != Some(0),
            "max_handed must be at least 1; max_running = 0 closes a queue"
        );
        for option in self.options.iter().flatten() {
            ensure!(!option.contains(['\n', '\r', '\0']), "options: {option:?} is not one line");
        }
        for (key, period) in
            [("scan_interval", self.scan_interval), ("command_timeout", self.command_timeout)]
        {
            ensure!(period != Some(Period(0)), "{key} must be at least 1s");
        }
        Ok(())
    }

    /// No error quotes the URL, which may hold a token.
    fn validate_arc(&self) -> Result<()> {
        let url = self.url.as_deref().unwrap_or_default().trim().to_lowercase();
        ensure!(
            url.strip_prefix("https://").is_some_and(|it| !it.is_empty()),
            "url must name the site, as in \"https://ce.example.org/arex\""
        );
        ensure!(
            !url.contains('@'),
            "url holds a token; keep that in the file that token_file names"
        );
        ensure!(
            self.proxy.is_none() || self.token_file.is_none(),
            "give proxy or token_file, not both"
        );
        ensure!(
            self.ca_dir.is_none() || !url.contains('#'),
            "ca_dir has no meaning with a url that pins the site's key"
        );
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        self.validate_batch()?;
        self.is_arc().then(|| self.validate_arc()).transpose()?;
        self.validate_pilots()?;
        self.benchmarks.iter().try_for_each(super::info::check_benchmarks)?;
        ensure!(
            self.max_memory != Some(Megabytes(0)),
            "max_memory is 0; leave it out for no limit"
        );
        if let Some(allowed) = &self.allowed_rtes {
            ensure!(!allowed.is_empty(), "allowed_rtes is empty; max_running = 0 closes a queue");
        }
        let mut plain = Description::default();
        self.fill_in(&mut plain);
        if let Err(why) = self.admit(&plain.shape()) {
            bail!("a job with this queue's defaults {why}");
        }
        Ok(())
    }

    /// A limit without a default is the default too, or a job could escape it by silence.
    pub fn fill_in(&self, job: &mut Description) {
        job.cores = job.cores.or(self.default_cores.map(u32::from)).or(Some(1));
        job.memory_mb = job.memory_mb.or(self.default_memory.or(self.max_memory).map(|m| m.0));
        job.wall_time_s = job.wall_time_s.or(self.default_time.or(self.max_time).map(|t| t.0));
        job.gpus = job.gpus.or(self.default_gpus);
        job.requeue = job.requeue.or(self.requeue).or(self.is_pilot().then_some(true));
    }

    /// The error reads on from "the job".
    pub fn admit(&self, shape: &Shape) -> Result<()> {
        let excess = |asked: String, key: &str, limit: String| {
            bail!("asks for {asked}, but the queue allows {limit} ({key})")
        };
        if let Some(limit) = self.max_cores.filter(|limit| shape.cores > limit.get()) {
            return excess(counted(shape.cores, "core"), "max_cores", limit.to_string());
        }
        if let Some((asked, limit)) = shape.memory_mb.map(Megabytes).zip(self.max_memory)
            && asked > limit
        {
            return excess(
                format!("{} of memory", String::from(asked)),
                "max_memory",
                limit.into(),
            );
        }
        if let Some(limit) = self.max_gpus.filter(|limit| shape.gpus > *limit) {
            return excess(shape.gpus.to_string(), "max_gpus", limit.to_string());
        }
        if let Some(limit) = self.max_time.filter(|limit| limit.0 > 0)
            && shape.wall_time_s.is_none_or(|asked| asked > limit.0)
        {
            let asked = shape.wall_time_s.map_or("unlimited time".into(), show_seconds);
            return excess(asked, "max_time", limit.into());
        }
        Ok(())
    }
}
