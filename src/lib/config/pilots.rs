//! The keys of a queue whose jobs run in pilots: their defaults, and what they rule out.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Config, Megabytes, Period, Queue};
use crate::job::Shape;
use crate::job::units::show_seconds;

const TIME_S: u64 = 4 * 3600;
/// For a pilot that is sized to a long job, and must first validate its node.
const SLACK_S: u64 = 15 * 60;
/// Of a pilot's time, for starting and for sending its last job's files home.
pub const PILOT_MARGIN_S: u64 = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "the name of a queue, or a list of them")]
pub enum Via {
    One(String),
    Many(Vec<String>),
}

impl Queue {
    pub fn vias(&self) -> &[String] {
        match &self.via {
            None => &[],
            Some(Via::One(name)) => std::slice::from_ref(name),
            Some(Via::Many(names)) => names,
        }
    }

    pub fn most_pilots(&self) -> u32 {
        self.max_pilots.unwrap_or(100)
    }

    pub fn most_waiting_pilots(&self) -> u32 {
        self.max_waiting_pilots.map_or(10, u32::from)
    }

    pub fn pilot_idle_s(&self) -> u64 {
        self.pilot_idle.map_or(60, |it| it.0)
    }

    pub fn lease_s(&self) -> u64 {
        self.lease.map_or(600, |it| it.0)
    }

    pub fn lease_grace_s(&self) -> u64 {
        self.lease_grace.map_or(60, |it| it.0)
    }

    /// The pilot to submit to `via` for jobs of this shape. The error reads on from "the job".
    pub fn pilot_for(&self, job: &Shape, via: &Queue) -> Result<Shape> {
        fn covering<T: PartialOrd + Copy>(
            key: &str,
            set: Option<T>,
            asked: T,
            show: impl Fn(T) -> String,
        ) -> Result<T> {
            match set {
                Some(has) if asked > has => {
                    bail!("asks for {}, but a pilot has {} ({key})", show(asked), show(has))
                }
                _ => Ok(set.unwrap_or(asked)),
            }
        }
        fn of(noun: &str) -> impl Fn(u32) -> String {
            move |count| crate::job::counted(count, noun)
        }
        ensure!(
            !via.is_arc() || !(job.tenant.tenancy.filters || job.tenant.tenancy.bars_others),
            "needs a host for its label or user alone, which ARC cannot be relied on to give"
        );
        let cores =
            covering("pilot_cores", self.pilot_cores.map(u32::from), job.cores, of("core"))?;
        // Its other cores are to be of use to jobs like this one.
        let alike = if job.exclusive { 1 } else { u64::from(cores / job.cores.max(1)) };
        let memory = job.memory_mb.unwrap_or(0);
        let memory = covering("pilot_memory", self.pilot_memory.map(|it| it.0), memory, |it| {
            Megabytes(it).into()
        })?;
        let memory = self.pilot_memory.map_or(memory.saturating_mul(alike), |it| it.0);
        let gpus = covering("pilot_gpus", self.pilot_gpus, job.gpus.devices(), of("GPU"))?;
        let needed_s = job.wall_time_s.map_or(0, |it| it.saturating_add(2 * PILOT_MARGIN_S));
        let limit_s = via.max_time.map(|it| it.0).filter(|it| *it > 0);
        let time_s =
            covering("pilot_time", self.pilot_time.map(|it| it.0), needed_s, show_seconds)?;
        let usual_s = self.pilot_time.map_or(limit_s.unwrap_or(TIME_S), |it| it.0);
        let roomy_s = time_s.saturating_add(SLACK_S).min(limit_s.unwrap_or(u64::MAX));
        let time_s = if self.pilot_time.is_none() { time_s.max(roomy_s) } else { time_s };
        let pilot = Shape {
            cores,
            memory_mb: Some(memory)
                .filter(|it| *it > 0)
                .or(via.default_memory.or(via.max_memory).map(|it| it.0)),
            gpus: f64::from(gpus).try_into()?,
            wall_time_s: Some(time_s.max(usual_s)),
            exclusive: job.needs_own_host(),
            ..Shape::default()
        };
        via.admit(&pilot).or_else(|why| bail!("needs a pilot that {why}"))?;
        Ok(pilot)
    }

    pub(super) fn validate_pilots(&self) -> Result<()> {
        let of_factory = [
            ("pilot_cores", self.pilot_cores.is_some()),
            ("pilot_memory", self.pilot_memory.is_some()),
            ("pilot_gpus", self.pilot_gpus.is_some()),
            ("pilot_time", self.pilot_time.is_some()),
            ("max_pilots", self.max_pilots.is_some()),
            ("max_waiting_pilots", self.max_waiting_pilots.is_some()),
            ("pilot_idle", self.pilot_idle.is_some()),
            ("validate", self.validate.is_some()),
            ("worker", self.worker.is_some()),
            ("relay", self.relay.is_some()),
        ];
        let of_all = [
            ("via", self.via.is_some()),
            ("lease", self.lease.is_some()),
            ("lease_grace", self.lease_grace.is_some()),
        ];
        if let Some((key, _)) = of_all.iter().chain(&of_factory).find(|it| it.1 && !self.is_pilot())
        {
            bail!("{key} has no meaning for backend \"{}\"", self.backend);
        }
        ensure!(self.via.is_none() || !self.vias().is_empty(), "via must name a queue");
        if let Some((key, _)) = of_factory.iter().find(|it| it.1 && self.vias().is_empty()) {
            bail!("{key} needs via, the queue that pilots are submitted to");
        }
        for (key, period) in [
            ("lease", self.lease),
            ("lease_grace", self.lease_grace),
            ("pilot_idle", self.pilot_idle),
        ] {
            ensure!(period != Some(Period(0)), "{key} must be at least 1s");
        }
        ensure!(self.pilot_time.is_none_or(|it| it.0 >= 60), "pilot_time must be at least 1m");
        ensure!(
            self.relay.iter().all(|it| it.starts_with("https://") && !it.contains('@')),
            "relay must be what `gm-gateway relay` prints"
        );
        Ok(())
    }
}

impl Config {
    pub fn has_pilots(&self) -> bool {
        self.queue.values().any(Queue::is_pilot)
    }

    /// Whether none of a queue's nodes is known to see the submitter's files.
    pub fn is_apart(&self, queue: &Queue) -> bool {
        let mut vias = queue.vias().iter().filter_map(|it| self.queue.get(it)).peekable();
        queue.is_apart() || vias.peek().is_some() && vias.all(Queue::is_apart)
    }

    /// A factory brings one with it, which then serves only pilots.
    pub fn has_gateway(&self) -> bool {
        self.gateway.listen.is_some() || self.queue.values().any(|it| !it.vias().is_empty())
    }

    pub(super) fn validate_vias(&self) -> Result<()> {
        for (name, queue) in &self.queue {
            let check = |via: &String| {
                let other = self.queue(via)?;
                ensure!(!other.is_pilot(), "{via} runs its own jobs in pilots");
                let plain = Shape { cores: 1, ..Shape::default() };
                queue
                    .pilot_for(&plain, other)
                    .map(drop)
                    .or_else(|why| bail!("in {via}, every job {why}"))
            };
            let checked = queue.vias().iter().try_for_each(check).and_then(|()| {
                ensure!(queue.vias().iter().all_unique(), "it names a queue twice");
                Ok(())
            });
            checked.with_context(|| format!("[queue.{name}]: via"))?;
        }
        Ok(())
    }
}
