//! The files that a job declares, which gridmill brings to it and takes from it.

use std::path::Component;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// In the job's own directory.
    pub name: Bytes,
    /// A file or a directory.
    pub source: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// In the job's own directory.
    pub name: Bytes,
    pub target: Bytes,
}

/// A name must stay inside the job's directory.
pub(super) fn check_name(name: &Bytes) -> Result<()> {
    let parts = || name.as_path().components().filter(|part| *part != Component::CurDir);
    ensure!(
        parts().next().is_some() && parts().all(|part| matches!(part, Component::Normal(_))),
        "\"{name}\" cannot name a file in the job's own directory"
    );
    Ok(())
}
