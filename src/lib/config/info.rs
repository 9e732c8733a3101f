//! `[info]`: what a site says of itself that it cannot find out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Period;

/// Scores for one core, by the benchmark's name.
pub type Benchmarks = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Info {
    /// The name by which the outside knows this host.
    pub host: Option<String>,
    pub description: Option<String>,
    pub admin_domain: Option<String>,
    pub location: Option<String>,
    pub owner: Option<String>,
    pub contact: Option<String>,
    /// Of the nodes, where they differ from this host.
    pub architecture: Option<String>,
    pub os: Option<String>,
    pub benchmarks: Benchmarks,
    pub endpoints: Vec<String>,
    pub groups: Vec<String>,
    /// How many unfinished jobs are published one by one.
    pub jobs: usize,
    pub validity: Period,
    /// For a batch system to say how large it is.
    pub timeout: Period,
    pub registries: Vec<String>,
}

impl Default for Info {
    fn default() -> Info {
        Info {
            host: None,
            description: None,
            admin_domain: None,
            location: None,
            owner: None,
            contact: None,
            architecture: None,
            os: None,
            benchmarks: Benchmarks::new(),
            endpoints: Vec::new(),
            groups: Vec::new(),
            jobs: 200,
            validity: Period(15 * 60),
            timeout: Period(10),
            registries: Vec::new(),
        }
    }
}

pub fn check_benchmarks(benchmarks: &Benchmarks) -> Result<()> {
    for (name, score) in benchmarks {
        super::check_name(name)?;
        ensure!(score.is_finite() && *score > 0.0, "the benchmark {name} must be more than 0");
    }
    Ok(())
}

impl Info {
    /// Addresses as they are, and paths as seen from `base`.
    pub fn registries_from(&self, base: &Path) -> Vec<PathBuf> {
        let resolve = |it: &String| if super::is_url(it) { it.into() } else { base.join(it) };
        self.registries.iter().map(resolve).collect()
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.validity.0 > 0, "validity must be at least 1s");
        ensure!(self.timeout.0 > 0, "timeout must be at least 1s");
        for endpoint in &self.endpoints {
            let is_url = endpoint.contains("://") && !endpoint.contains(char::is_whitespace);
            ensure!(is_url, "endpoints: {endpoint:.200?} is not a URL");
        }
        for registry in &self.registries {
            ensure!(
                !registry.is_empty() && !registry.starts_with('~'),
                "registries: each is a gateway's address, or a directory's path with no ~"
            );
        }
        check_benchmarks(&self.benchmarks)
    }
}
