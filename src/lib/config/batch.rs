//! Which batch system a queue hands its jobs to, and the values that only such a queue has.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::job::{Dialect, serde_as_text, suggestion};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Backend {
    #[default]
    Local,
    Slurm,
    GridEngine,
    Pbs,
    Torque,
    Lsf,
    LoadLeveler,
    HtCondor,
    Script,
    Pilot,
    Arc,
}

/// The first name of each is the one that is printed.
const NAMES: [(&str, Backend); 19] = [
    ("local", Backend::Local),
    ("slurm", Backend::Slurm),
    ("gridengine", Backend::GridEngine),
    ("pbs", Backend::Pbs),
    ("torque", Backend::Torque),
    ("lsf", Backend::Lsf),
    ("loadleveler", Backend::LoadLeveler),
    ("htcondor", Backend::HtCondor),
    ("script", Backend::Script),
    ("pilot", Backend::Pilot),
    ("arc", Backend::Arc),
    ("sge", Backend::GridEngine),
    ("uge", Backend::GridEngine),
    ("ge", Backend::GridEngine),
    ("pbspro", Backend::Pbs),
    ("openpbs", Backend::Pbs),
    ("ll", Backend::LoadLeveler),
    ("condor", Backend::HtCondor),
    ("fork", Backend::Local),
];

impl Backend {
    /// The directives that it takes from a user's script.
    pub fn dialect(self) -> Option<Dialect> {
        match self {
            Backend::Slurm => Some(Dialect::Slurm),
            Backend::GridEngine => Some(Dialect::GridEngine),
            Backend::Pbs | Backend::Torque => Some(Dialect::Pbs),
            Backend::Lsf => Some(Dialect::Lsf),
            _ => None,
        }
    }

    /// What messages call it.
    pub fn title(self) -> &'static str {
        match self {
            Backend::Local => "this host",
            Backend::Slurm => "Slurm",
            Backend::GridEngine => "Grid Engine",
            Backend::Pbs => "PBS",
            Backend::Torque => "Torque",
            Backend::Lsf => "LSF",
            Backend::LoadLeveler => "LoadLeveler",
            Backend::HtCondor => "HTCondor",
            Backend::Pilot => "pilots",
            Backend::Arc => "ARC",
            Backend::Script => "the batch system",
        }
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Backend> {
        let plain = text.to_lowercase().replace(['-', '_', ' '], "");
        if let Some((_, backend)) = NAMES.iter().find(|(name, _)| *name == plain) {
            return Ok(*backend);
        }
        let mut known = NAMES.iter().unique_by(|(_, it)| *it as u8).map(|(name, _)| *name);
        match suggestion(&plain, known.clone()) {
            Some(nearest) => bail!("unknown backend {text:.80?}; did you mean {nearest:?}?"),
            None => bail!("unknown backend {text:.80?}; the backends are {}", known.join(", ")),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(NAMES.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name))
    }
}
serde_as_text!(Backend);

/// So many submissions in so many seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub struct Rate {
    count: f64,
    period_s: u32,
}

impl Rate {
    pub fn per_second(self) -> f64 {
        self.count / f64::from(self.period_s)
    }
}

impl TryFrom<toml::Value> for Rate {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Rate> {
        let text = super::values::scalar(value)?.to_lowercase();
        let wrong = || format!("{text:.80?} is not a rate; write \"5/s\", \"100/m\" or \"500/h\"");
        let (count, period) = text.split_once('/').with_context(wrong)?;
        let period_s = match period.trim() {
            "s" | "sec" | "second" => 1,
            "m" | "min" | "minute" => 60,
            "h" | "hour" => 3600,
            _ => bail!(wrong()),
        };
        let count: f64 = count.trim().parse().with_context(wrong)?;
        ensure!((0.01..=1e6).contains(&count), "a rate's count must be from 0.01 to a million");
        Ok(Rate { count, period_s })
    }
}

impl From<Rate> for String {
    fn from(Rate { count, period_s }: Rate) -> String {
        let unit = match period_s {
            1 => "s",
            60 => "m",
            _ => "h",
        };
        format!("{count}/{unit}")
    }
}

/// What an amount of memory is counted for, where that is the site's choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryPer {
    Core,
    Host,
    Job,
}

impl FromStr for MemoryPer {
    type Err = Error;

    fn from_str(text: &str) -> Result<MemoryPer> {
        Ok(match text.to_lowercase().as_str() {
            "core" | "slot" | "task" => MemoryPer::Core,
            "host" | "node" => MemoryPer::Host,
            "job" => MemoryPer::Job,
            _ => bail!("expected \"core\", \"host\" or \"job\""),
        })
    }
}

impl fmt::Display for MemoryPer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            MemoryPer::Core => "core",
            MemoryPer::Host => "host",
            MemoryPer::Job => "job",
        })
    }
}
serde_as_text!(MemoryPer);

/// What a bare amount of memory means to LSF: its `LSF_UNIT_FOR_LIMITS`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryUnit {
    Kilobytes,
    Megabytes,
    Gigabytes,
}

impl FromStr for MemoryUnit {
    type Err = Error;

    fn from_str(text: &str) -> Result<MemoryUnit> {
        Ok(match text.to_lowercase().trim_end_matches(['i', 'b']) {
            "k" => MemoryUnit::Kilobytes,
            "m" => MemoryUnit::Megabytes,
            "g" => MemoryUnit::Gigabytes,
            _ => bail!("expected \"KB\", \"MB\" or \"GB\""),
        })
    }
}

impl fmt::Display for MemoryUnit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            MemoryUnit::Kilobytes => "KB",
            MemoryUnit::Megabytes => "MB",
            MemoryUnit::Gigabytes => "GB",
        })
    }
}
serde_as_text!(MemoryUnit);
