//! `[nodes.NAME]`: a part of this host that stands as a node, with a worker of its own.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Config, GpuList, Megabytes, check_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub cores: NonZeroU32,
    /// Without it, the part of the host's that it has of all the nodes' cores.
    pub memory: Option<Megabytes>,
    pub gpus: Option<GpuList>,
}

impl Config {
    pub(super) fn validate_nodes(&self) -> Result<()> {
        let whole = &self.node;
        let is_sized = whole.name.is_some()
            || whole.cores.is_some()
            || whole.memory.is_some()
            || whole.gpus.is_some();
        ensure!(
            self.nodes.is_empty() || !is_sized,
            "[nodes] take the place of name, cores, memory and gpus in [node]"
        );
        ensure!(whole.memory != Some(Megabytes(0)), "[node] memory must be more than 0");
        for (name, part) in &self.nodes {
            check_name(name).context("[nodes]")?;
            ensure!(part.memory != Some(Megabytes(0)), "[nodes.{name}] memory must be more than 0");
        }
        let lists = whole.gpus.iter().chain(self.nodes.values().flat_map(|it| &it.gpus));
        let mut ids = lists.flat_map(|list| &list.0);
        if let Some(id) = ids.clone().duplicates().next() {
            anyhow::bail!("gpus: {id:?} is listed twice");
        }
        ids.try_for_each(|id| {
            ensure!(!id.is_empty() && !id.contains([',', '\0']), "gpus: {id:?} is no id");
            Ok(())
        })
    }
}
