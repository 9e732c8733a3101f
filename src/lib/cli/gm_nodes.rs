//! `gm-nodes`.

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::Place;
use super::output::Console;
use super::table::Table;
use crate::job::units::show_megabytes;

/// List the nodes that run jobs, and drain or resume them
///
/// Cores, memory and GPUs are shown as booked/all. A node is idle, mixed (some cores are free),
/// allocated, draining, drained, or down (its worker cannot be started). LABEL and OWNER are shown
/// while jobs keep some node to a label or to a user.
#[derive(Parser)]
#[command(name = "gm-nodes", version, after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Print an object for each node
    #[arg(long, global = true)]
    json: bool,
    /// Add the worker's process id and the GPUs' ids
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(flatten)]
    place: Place,
}

const EXAMPLES: &str = "\
Examples:
  gm-nodes
  gm-nodes drain ws1 --reason 'new disk'
  gm-nodes resume ws1";

#[derive(Subcommand)]
enum Verb {
    /// List the nodes; the default
    List,
    /// Start no more jobs on these nodes; running ones go on
    Drain {
        /// The names of the nodes
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        /// Why, for the listing
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Let drained nodes take jobs again
    Resume {
        /// The names of the nodes
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
    },
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    let mut site = arguments.place.open()?;
    let (names, reason) = match arguments.verb {
        Some(Verb::Drain { nodes, reason }) => (nodes, Some(reason.unwrap_or_default())),
        Some(Verb::Resume { nodes }) => (nodes, None),
        Some(Verb::List) | None => (Vec::new(), None),
    };
    for name in &names {
        if let Err(error) = site.drain(name.clone(), reason.clone()) {
            console.complain(format_args!("{error:#}"));
        }
    }
    if !names.is_empty() && !arguments.json && !arguments.verbose {
        return Ok(());
    }
    let mut nodes = site.overview()?.nodes;
    nodes.retain(|node| names.is_empty() || names.contains(&node.name));
    if arguments.json {
        return Ok(nodes.iter().try_for_each(|node| console.json(node))?);
    }
    let mut headings = vec!["NODE", "STATE", "CORES", "MEMORY", "GPUS", "JOBS"];
    let any_is_kept = nodes.iter().any(|node| node.label.is_some() || node.owner.is_some());
    headings.extend(["LABEL", "OWNER"].iter().filter(|_| any_is_kept));
    headings.extend(["PID", "GPU_IDS"].iter().filter(|_| arguments.verbose));
    headings.push("REASON");
    let mut table = Table::new(&headings, true);
    for node in nodes {
        table
            .cell(node.name)
            .cell(node.state)
            .cell(format_args!("{}/{}", node.cores_used, node.cores));
        table.cell([node.memory_used_mb, node.memory_mb].map(show_megabytes).join("/"));
        table.cell(format_args!("{}/{}", node.gpus_used, node.gpus)).cell(node.jobs.len());
        if any_is_kept {
            table.optional(node.label).optional(node.owner);
        }
        if arguments.verbose {
            table.optional(node.pid).optional((node.gpus > 0).then(|| node.gpu_ids.join(",")));
        }
        table.optional(node.reason);
    }
    Ok(table.write(console)?)
}
