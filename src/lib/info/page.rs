//! The monitor page.

use anyhow::{Result, bail};

use super::Record;
use crate::job::Time;

/// `skipped` says of each registry record that is left out what is wrong with it.
pub fn html(_sites: &[Record], _skipped: &[String], _now: Time) -> Result<String> {
    bail!("not built")
}
