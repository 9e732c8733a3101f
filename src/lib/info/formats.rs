//! The formats for programs, each for any number of sites.

use anyhow::{Result, bail};

use super::Record;

pub fn glue2(_sites: &[Record]) -> Result<String> {
    bail!("not built")
}

/// GLUE2, under `o=glue`.
pub fn ldif(_sites: &[Record]) -> Result<String> {
    bail!("not built")
}

/// Under `Mds-Vo-name=local,o=grid`.
pub fn nordugrid(_sites: &[Record]) -> Result<String> {
    bail!("not built")
}

pub fn prometheus(_sites: &[Record]) -> Result<String> {
    bail!("not built")
}
