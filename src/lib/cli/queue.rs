//! `queue`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use super::Place;
use super::filters::Filters;
use super::output::{Console, clock, local_time, style_of, tally};
use super::table::Table;
use crate::job::units::{show_megabytes, show_seconds};
use crate::job::{State, Time};
use crate::site::{Query, Row, Site};
use crate::sys;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// List jobs
///
/// Lists the unfinished jobs in order of id, an array as one row. The last column says why a job
/// waits, where it runs, or why it did not finish. TIME is how long it has run.
#[derive(Parser)]
#[command(name = "queue", version, after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Include the jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Give each task of an array a row
    #[arg(short = 'r', long)]
    tasks: bool,
    /// Count the jobs and tasks in each queue and state
    #[arg(short, long)]
    summary: bool,
    /// Print an object for each row
    #[arg(long)]
    json: bool,
    /// Print only the ids
    #[arg(short, long, conflicts_with_all = ["json", "summary", "verbose"])]
    quiet: bool,
    /// Leave out the headings
    #[arg(long, alias = "noheader")]
    no_header: bool,
    /// List again every second, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// Add columns for priority, memory, GPUs, time limit and submission time
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    filters: Filters,
}

const EXAMPLES: &str = "\
Examples:
  queue --watch
  queue --tasks --state failed 7
  queue --all --json | jq -r 'select(.cause == \"time\").id'";

impl super::Parse for Arguments {}

pub fn run(mut arguments: Arguments, console: &mut Console) -> Result<()> {
    let filters = std::mem::take(&mut arguments.filters);
    let Some(selection) = filters.selection(console)? else { return Ok(()) };
    let query =
        Query { selection, with_ended: arguments.all, tasks: arguments.tasks, reasons: true };
    loop {
        let mut site = arguments.place.open()?;
        if !arguments.watch {
            let complaints = list(&mut *site, query, &arguments, console)?;
            complaints.iter().for_each(|complaint| console.complain(complaint));
            return Ok(());
        }
        let mut frame = Vec::new();
        let complaints = list(&mut *site, query.clone(), &arguments, &mut frame)?;
        draw(&frame, console)?;
        complaints.iter().for_each(|complaint| console.say(complaint));
        std::thread::sleep(WATCH_INTERVAL);
    }
}

/// On a terminal, replaces the screen with as much as fits.
fn draw(frame: &[u8], console: &mut Console) -> io::Result<()> {
    if let Some((_, height)) = terminal_size::terminal_size().filter(|_| io::stdout().is_terminal())
    {
        let mut lines = frame.split_inclusive(|byte| *byte == b'\n');
        // Home, erase, and no wrapping while the rows are written.
        writeln!(console, "\x1b[H\x1b[J\x1b[?7l{}", local_time(sys::now()))?;
        lines
            .by_ref()
            .take(usize::from(height.0).saturating_sub(3))
            .try_for_each(|line| console.write_all(line))?;
        write!(console, "\x1b[?7h")?;
        if let more @ 1.. = lines.count() {
            writeln!(console, "and {more} more")?;
        }
    } else {
        console.write_all(frame)?;
    }
    console.flush()
}

fn list(
    site: &mut dyn Site,
    query: Query,
    arguments: &Arguments,
    out: &mut impl Write,
) -> Result<Vec<String>> {
    if arguments.summary {
        return summarise(site, query, arguments, out);
    }
    if arguments.json {
        return site.for_each_row(query, |row| Ok(super::output::json_line(out, &row)?));
    }
    if arguments.quiet {
        return site.for_each_row(query, |row| Ok(writeln!(out, "{}", row.id)?));
    }
    let mut headings = vec!["ID", "NAME", "OWNER", "QUEUE", "STATE", "CORES", "TIME"];
    if arguments.verbose {
        headings.extend(["PRIORITY", "MEMORY", "GPUS", "LIMIT", "SUBMITTED"]);
    }
    headings.push("NODE/REASON");
    let (mut table, now) = (Table::new(&headings, !arguments.no_header), sys::now());
    let complaints = site.for_each_row(query, |row| {
        add_row(&mut table, &row, arguments.verbose, now);
        Ok(())
    })?;
    if complaints.is_empty() || table.row_count() > usize::from(!arguments.no_header) {
        table.write(out)?;
    }
    Ok(complaints)
}

fn add_row(table: &mut Table, row: &Row, verbose: bool, now: Time) {
    table.cell(row.id).cell(&row.name).cell(&row.owner).cell(&row.queue);
    table.styled(row.state, style_of(row.state)).cell(row.cores);
    table.optional(
        row.started.map(|started| clock(row.ended.unwrap_or(now).since(started).as_secs())),
    );
    if verbose {
        table.cell(row.priority).optional(row.memory_mb.map(show_megabytes));
        table.optional((!row.gpus.is_none()).then(|| row.gpus.count()));
        table.optional(row.wall_time_s.map(show_seconds));
        table.cell(local_time(row.submitted).to_string().replace(' ', "T"));
    }
    let note = row.reason.as_deref().or(row.node.as_deref());
    match row.tasks.clone().map(tally) {
        Some(tasks) => match row.reason.as_deref().filter(|_| !row.state.has_ended()) {
            Some(reason) => table.cell(format_args!("tasks: {tasks}; {reason}")),
            None => table.cell(format_args!("tasks: {tasks}")),
        },
        None => table.optional(note),
    };
}

fn summarise(
    site: &mut dyn Site,
    query: Query,
    arguments: &Arguments,
    out: &mut impl Write,
) -> Result<Vec<String>> {
    let states = query.selection.states.clone();
    let mut counts: BTreeMap<(Arc<str>, State), u64> = BTreeMap::new();
    let complaints = site.for_each_row(query, |row| {
        for (state, count) in row.tasks.unwrap_or_else(|| [(row.state, 1)].into()) {
            if states.is_empty() || states.contains(&state) {
                *counts.entry((row.queue.clone(), state)).or_default() += u64::from(count);
            }
        }
        Ok(())
    })?;
    let mut table =
        Table::new(&["QUEUE", "STATE", "COUNT"], !arguments.no_header && !arguments.json);
    for ((queue, state), count) in counts {
        if arguments.json {
            super::output::json_line(
                out,
                &serde_json::json!({ "queue": queue, "state": state, "count": count }),
            )?;
        } else {
            table.cell(queue).styled(state, style_of(state)).cell(count);
        }
    }
    table.write(out)?;
    Ok(complaints)
}
