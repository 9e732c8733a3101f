//! `gridmill queues`. It starts no manager.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::Console;
use crate::cli::table::Table;
use crate::config::Backend;
use crate::job::State;
use crate::site::{Query, QueueSize, Site};

#[derive(Serialize)]
struct QueueRow<'a> {
    name: &'a str,
    default: bool,
    backend: Backend,
    ssh: Option<&'a str>,
    /// In gridmill. A job that names several queues waits for each.
    waiting: u64,
    batch_waiting: u64,
    running: u64,
    nodes: Option<u64>,
    cores: Option<u64>,
    free_cores: Option<u64>,
    /// Why the batch system's size is not known.
    error: Option<String>,
}

pub fn queues(site: &mut dyn Site, json: bool, console: &mut Console) -> Result<()> {
    let queues = site.queues()?;
    let mut counts = BTreeMap::<String, [u64; 3]>::new();
    site.for_each_row(Query { tasks: true, ..Query::default() }, |row| {
        let place = if row.state >= State::Running { 2 } else { row.handed.into() };
        row.queue.split(',').for_each(|name| counts.entry(name.into()).or_default()[place] += 1);
        Ok(())
    })?;
    let nodes = site.overview()?.nodes;
    let own_size = |queue: &str, backend| {
        let own = nodes.iter().filter(|node| node.serves(queue, backend));
        own.fold([0; 3], |[count, cores, free], node| {
            let more = u64::from(node.cores);
            [count + 1, cores + more, free + more.saturating_sub(node.cores_used)]
        })
    };
    let headings = [
        "QUEUE",
        "BACKEND",
        "WAITING",
        "BATCH_WAITING",
        "RUNNING",
        "NODES",
        "CORES",
        "FREE",
        "NOTE",
    ];
    let mut table = Table::new(&headings, true);
    for QueueSize { name, default, backend, ssh, size, error } in queues {
        let (name, ssh) = (name.as_str(), ssh.as_deref());
        let [waiting, batch_waiting, running] = counts.get(name).copied().unwrap_or_default();
        let size = if matches!(backend, Backend::Local | Backend::Pilot) {
            Some(own_size(name, backend))
        } else {
            size
        };
        let [nodes, cores, free_cores] = size.map_or([None; 3], |size| size.map(Some));
        let row = QueueRow {
            name,
            default,
            backend,
            ssh,
            waiting,
            batch_waiting,
            running,
            nodes,
            cores,
            free_cores,
            error,
        };
        if json {
            console.json(&row)?;
            continue;
        }
        table.cell(format!("{name}{}", if default { "*" } else { "" }));
        table.cell(ssh.map_or(backend.to_string(), |host| format!("{backend} on {host}")));
        table.cell(waiting).cell(batch_waiting).cell(running);
        table.optional(nodes).optional(cores).optional(free_cores);
        table.cell(row.error.unwrap_or_default());
    }
    if json { Ok(()) } else { Ok(table.write(console)?) }
}
