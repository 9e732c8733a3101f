//! `gres`.

mod elim;

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::output::Console;

/// Shared resources
#[derive(Parser)]
#[command(name = "gres", version)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,
    /// Print an object for each line
    #[arg(long, global = true)]
    json: bool,
    /// Say more
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Read a licence server's status, and print it as ELIM reports
    Elim(elim::Arguments),
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    match arguments.verb {
        Verb::Elim(own) => elim::run(own, arguments.json, console),
    }
}
