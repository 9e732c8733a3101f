//! `cancel`.

use anyhow::Result;
use clap::Parser;

use super::Place;
use super::gm_ctl::{self, Targets};
use super::output::Console;
use crate::site::Action;

/// Cancel jobs
///
/// Records the request and returns at once. A waiting job is cancelled there and then. Every
/// process of a running one is sent TERM and, after the node's kill_grace, KILL; gm-wait waits
/// for that. A job that has already ended keeps its result, and naming it is no error.
#[derive(Parser)]
#[command(name = "cancel", version, after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    place: Place,
}

const EXAMPLES: &str = "\
Examples:
  cancel 7 9-12
  cancel 7.100-200
  cancel --name fit --state queued
  cancel --all";

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    gm_ctl::act(&arguments.place, Action::Cancel, arguments.targets, console)
}
