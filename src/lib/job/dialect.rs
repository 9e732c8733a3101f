//! The batch systems' own languages, as far as a job's script is written in one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Slurm,
    GridEngine,
    /// PBS Professional, OpenPBS and Torque.
    Pbs,
    Lsf,
}

impl Dialect {
    /// What begins a directive.
    pub fn mark(self) -> &'static str {
        match self {
            Dialect::Slurm => "#SBATCH",
            Dialect::GridEngine => "#$",
            Dialect::Pbs => "#PBS",
            Dialect::Lsf => "#BSUB",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Dialect::Slurm => "Slurm",
            Dialect::GridEngine => "Grid Engine",
            Dialect::Pbs => "PBS",
            Dialect::Lsf => "LSF",
        })
    }
}

/// What is left of a script's directives once those that gridmill understands have been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Directives {
    pub dialect: Dialect,
    /// The queue or partition that the script names, which need not be one of gridmill's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// For the script's own system only. Each is one option, as it would follow the mark.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<String>,
    /// Grid Engine's, as the script names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel_environment: Option<String>,
    /// Where it was submitted from, if it runs elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submit_directory: Option<Bytes>,
}
