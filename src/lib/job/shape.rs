//! What one attempt needs of a node.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::units::show_megabytes;
use super::{Tenant, counted};

/// A number of GPUs: whole ones, or a share of one, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus(u32);

impl Gpus {
    pub const WHOLE: u32 = 1000;

    /// How many devices it touches.
    pub fn devices(self) -> u32 {
        self.0.div_ceil(Gpus::WHOLE)
    }

    /// The thousandths that it takes of each of them.
    pub fn share(self) -> u32 {
        self.0.min(Gpus::WHOLE)
    }

    pub fn is_none(self) -> bool {
        self.0 == 0
    }

    pub fn count(self) -> f64 {
        f64::from(self.0) / f64::from(Gpus::WHOLE)
    }
}

impl TryFrom<f64> for Gpus {
    type Error = Error;

    fn try_from(count: f64) -> Result<Gpus> {
        let whole = count.fract() == 0.0 && (0.0..=1e6).contains(&count);
        ensure!(
            whole || (0.001..1.0).contains(&count),
            "{count} GPUs cannot be given: ask for a whole number, or a share of one such as 0.5"
        );
        // Down, so that three thirds fit one device.
        Ok(Gpus((count * f64::from(Gpus::WHOLE) + 1e-6) as u32))
    }
}

impl FromStr for Gpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Gpus> {
        let number = |part: &str| {
            part.trim()
                .parse::<f64>()
                .map_err(|_| anyhow!("{text:?} is not a number of GPUs (write 2, 0.5 or 1/3)"))
        };
        let (above, below) = text.split_once('/').unwrap_or((text, "1"));
        Gpus::try_from(number(above)? / number(below)?)
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} GPU{}", self.count(), if self.devices() == 1 { "" } else { "s" })
    }
}

impl Serialize for Gpus {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() && self.0.is_multiple_of(Gpus::WHOLE) {
            out.serialize_u32(self.devices())
        } else {
            out.serialize_f64(self.count())
        }
    }
}

impl<'de> Deserialize<'de> for Gpus {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Gpus, D::Error> {
        Gpus::try_from(f64::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub cores: u32,
    /// Without it a job books no memory and has no limit.
    pub memory_mb: Option<u64>,
    pub gpus: Gpus,
    pub wall_time_s: Option<u64>,
    /// Takes every core of its node.
    pub exclusive: bool,
    /// Known once a site has accepted the job.
    pub tenant: Tenant,
}

impl Shape {
    /// Whether it keeps some others off its host, so that its pilot must have a whole one.
    pub fn needs_own_host(&self) -> bool {
        self.exclusive || self.tenant.tenancy.filters || self.tenant.tenancy.bars_others
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exclusive {
            out.write_str("a whole node")?;
        } else {
            out.write_str(&counted(self.cores, "core"))?;
        }
        if let Some(memory) = self.memory_mb {
            write!(out, ", {} of memory", show_megabytes(memory))?;
        }
        if !self.gpus.is_none() {
            write!(out, ", {}", self.gpus)?;
        }
        Ok(())
    }
}
