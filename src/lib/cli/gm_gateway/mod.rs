//! `gm-gateway`.

mod tokens;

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
    /// Make a token, and the site's certificate if it has none; print the one line that its holder
    /// needs. It starts the gateway of one's own site, unless that was stopped on purpose
    Token(tokens::Options),
    /// List the tokens, without their secrets
    Tokens {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Revoke tokens, from the next request on
    Revoke {
        /// A token's id, a name for all of its tokens, or the token or address itself
        #[arg(required = true, value_name = "TOKEN")]
        tokens: Vec<String>,
    },
    /// What the manager starts, with the listening socket as standard input
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        shared: bool,
    },
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    let control = || Control::open(&arguments.place.existing_path()?);
    match arguments.verb {
        Verb::Token(options) => tokens::issue(&arguments.place.path()?, options, console),
        Verb::Tokens { json } => tokens::list(&control()?, json, console),
        Verb::Revoke { tokens } => tokens::revoke(&control()?, &tokens, console),
        Verb::Serve { shared } => {
            process::shed_inheritance_above(if shared { usher::INHERITED } else { 2 })?;
            if shared {
                usher::inherit()?;
            }
            gateway::run(Control::open(&arguments.place.path()?)?)
        }
    }
}
