//! `gm-gateway`.

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::Place;
use super::output::Console;
use crate::control::Control;
use crate::gateway;
use crate::sys::{process, usher};

/// Look after a site's network door
///
/// With listen under [gateway] in gridmill.toml, the manager runs a gateway: HTTPS on that one
/// port, for gridmill's own commands, ARC's clients, shared pools, the registry and the monitor
/// page. `gridmill status` says where it listens and where its log is.
#[derive(Parser)]
#[command(name = "gm-gateway", version)]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// What the manager starts, with the listening socket as standard input
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        shared: bool,
    },
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, _: &mut Console) -> Result<()> {
    match arguments.verb {
        Verb::Serve { shared } => {
            process::shed_inheritance_above(if shared { usher::INHERITED } else { 2 })?;
            if shared {
                usher::inherit()?;
            }
            gateway::run(Control::open(&arguments.place.path()?)?)
        }
    }
}
