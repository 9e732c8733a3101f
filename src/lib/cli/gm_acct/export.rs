//! `gm-acct export`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;
use jiff::tz::TimeZone;

use super::period::{Limits, Now};
use crate::accounting::export::{self, Done, Order};
use crate::cli::Place;
use crate::cli::output::Console;
use crate::control::Control;
use crate::job::counted;

#[derive(Args)]
pub struct Export {
    /// Which [export.NAME] of gridmill.toml; by default, all
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also send again what ended in this period, by UTC; --since and --until do the same
    #[arg(long, value_name = "PERIOD")]
    again: Option<String>,
    #[command(flatten)]
    limits: Limits,
    /// Print the messages, and neither send them nor note them as sent
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Say how much went to each target
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(arguments: Export, place: &Place, console: &mut Console) -> Result<()> {
    let now = Now::in_zone(TimeZone::UTC);
    let again = arguments.limits.resolve(arguments.again.as_deref(), &now)?;
    let control = Control::open(&place.existing_path()?)?;
    let config = control.parse_config(&control.config_text()?)?;
    let path = control.config_path();
    if config.export.is_empty() {
        // A cron file that comes with a package runs this on every site.
        let is_routine = arguments.names.is_empty() && again.is_none();
        ensure!(
            is_routine && !arguments.dry_run && !arguments.verbose,
            "{} has no [export.NAME]; see gridmill.toml(5)",
            path.display()
        );
    }
    for name in arguments.names.iter().filter(|name| !config.export.contains_key(*name)) {
        let known = config.export.keys().join(", ");
        console
            .complain(format_args!("unknown target {name:.80?}; {} has {known}", path.display()));
    }
    // The results of jobs that ended while the manager was stopped.
    if !arguments.dry_run {
        crate::site::open_direct(control.root())?.record_spooled_results()?;
    }
    let is_meant = |name: &String| arguments.names.is_empty() || arguments.names.contains(name);
    for (name, target) in config.export.iter().filter(|(name, _)| is_meant(name)) {
        let mut done = Done::default();
        let rehearsal = arguments.dry_run.then_some(&mut *console as &mut dyn Write);
        let order = Order { again: again.clone(), rehearsal };
        let outcome = export::send(&control, &config, (name, target), order, &mut done);
        done.complaints.iter().for_each(|it| console.complain(format_args!("{name}: {it}")));
        match outcome {
            Err(error) if arguments.dry_run => return Err(error.context(name.clone())),
            Err(error) => {
                console.complain(format_args!("{name}: {error:#}; the next run goes on from here"))
            }
            Ok(()) if again.is_some() && done.messages == 0 => {
                console.say(format_args!("{name}: no job ended then"))
            }
            Ok(()) if !arguments.verbose => {}
            Ok(()) if done.was_busy => console.say(format_args!("{name}: another run is sending")),
            Ok(()) => {
                let (records, messages) =
                    (counted(done.records, "record"), counted(done.messages, "message"));
                console.say(format_args!("{name}: {records} in {messages}"));
            }
        }
    }
    Ok(())
}
