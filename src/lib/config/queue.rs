//! A `[queue.NAME]` stanza: what it gives the jobs that do not say, and what it refuses.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Megabytes, Seconds};
use crate::job::units::show_seconds;
use crate::job::{Description, Gpus, Shape, counted, serde_as_text};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Backend {
    #[default]
    Local,
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Backend> {
        ensure!(text.eq_ignore_ascii_case("local"), "unknown backend {text:?}; use \"local\"");
        Ok(Backend::Local)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("local")
    }
}
serde_as_text!(Backend);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    pub backend: Backend,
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
}

impl Queue {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            self.max_memory != Some(Megabytes(0)),
            "max_memory is 0; leave it out for no limit"
        );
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
        job.requeue = job.requeue.or(self.requeue);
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
