//! `gm-worker`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use super::output::Console;
use crate::config::Cgroup;
use crate::sys::estate::Estate;
use crate::sys::usher;
use crate::worker;

/// Run jobs on this host for a manager
///
/// The manager starts its own worker; there is no need to run this by hand. The worker is the
/// parent of the running jobs, through one gm-shepherd process for each. It outlives the manager,
/// keeps each result until a manager has recorded it, and leaves when it has neither a manager
/// nor a job. On TERM it ends its jobs as node-lost and leaves. If it is killed, its shepherds
/// kill the jobs, which end as node-lost too.
#[derive(Parser)]
#[command(name = "gm-worker", version)]
pub struct Arguments {
    /// "auto", "off", or a delegated cgroup v2 directory, as in gridmill.toml
    #[arg(long, default_value = "auto", value_name = "WHERE")]
    cgroup: Cgroup,
    #[arg(long, hide = true)]
    shepherd: bool,
    #[arg(long, hide = true)]
    shared: bool,
    #[arg(long, hide = true)]
    part: Option<String>,
    #[arg(long, hide = true)]
    usher: Option<PathBuf>,
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, _: &mut Console) -> Result<()> {
    if let Some(root) = &arguments.usher {
        let part = usher::serve(&Estate::planned(root)?)?;
        return part.map_or(Ok(()), |it| worker::shepherd::run(it.cgroup));
    }
    let own: Option<PathBuf> = match &arguments.cgroup {
        Cgroup::Delegated(path) => Some(path.clone()),
        _ => None,
    };
    if arguments.shepherd {
        worker::shepherd::run(own)
    } else {
        worker::run(&arguments.cgroup, arguments.part, arguments.shared)
    }
}
