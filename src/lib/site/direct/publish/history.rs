//! Throughput and waiting time over the last day, from the usage records.

use anyhow::Result;

use crate::control::Control;
use crate::info::Hour;
use crate::job::Time;

pub struct History {
    pub hours: Vec<Hour>,
}

impl History {
    pub fn mean_wait_s(&self, _queue: &str) -> Option<f64> {
        None
    }
}

pub fn last_day(_control: &Control, _now: Time) -> Result<History> {
    Ok(History { hours: Vec::new() })
}
