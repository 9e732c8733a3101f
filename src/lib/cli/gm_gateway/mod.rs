//! `gm-gateway`.

mod explain;
mod mapfile;
mod tokens;

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use super::Place;
use super::output::Console;
use crate::config::Period;
use crate::control::Control;
use crate::gateway;
use crate::pilot::relay::Relay;
use crate::sys::{logging, process, usher};

/// Look after a site's network door
///
/// With listen under [gateway] in gridmill.toml, the manager runs a gateway: HTTPS on that one
/// port, for gridmill's own commands, ARC's clients, shared pools, the registry and the monitor
/// page. `gridmill status` says where it listens and where its log is.
#[derive(Parser)]
#[command(name = "gm-gateway", version, after_long_help = EXAMPLES)]
#[command(mut_arg("site", |flag| flag.hide(true)))]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    verb: Verb,
}

const EXAMPLES: &str = "\
Examples:
  gm-gateway token ann --listen 0.0.0.0:8443
  gm-gateway token south --cluster --lifetime 365d
  gm-gateway revoke ann
  GRIDMILL_CONNECT=$(cat relay.address) gm-gateway relay --listen 0.0.0.0:8444
  gm-gateway explain '/DC=org/DC=example/CN=Ann Lee' --fqan /atlas/Role=production
  gm-gateway mapfile -o grid-mapfile local-mapfile .bio=https://vo.example.org/members";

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
    /// Say whether someone would be let in, in which groups and as which account, by gridmill.toml
    /// as it is saved. It takes no lease, and exits with 1 for a refusal
    Explain(explain::Options),
    /// List the pool accounts that are leased
    Leases {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Merge a grid-mapfile from files and URLs; made for cron, and silent on success. A source
    /// that fails is reported, and its last good copy is used
    Mapfile(mapfile::Options),
    /// Gather many pilots into one connection to a site, as for nodes with no route out. It prints
    /// the address for `gm-worker --relay` and a queue's relay key, which stays the same while its
    /// token and port do. It keeps nothing, and needs no control directory
    Relay {
        /// Where its pilots reach it, such as 0.0.0.0:8444
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: std::net::SocketAddr,
        /// The site's, with a pilot's token that only this relay has [default: $GRIDMILL_CONNECT]
        address: Option<String>,
    },
    /// What the manager starts, with the listening socket as standard input
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        shared: bool,
    },
}

fn period(text: &str) -> Result<u64> {
    let Period(seconds) = Period::try_from(toml::Value::from(text))?;
    ensure!(seconds > 0, "it must be at least 1s");
    Ok(seconds)
}

impl super::Parse for Arguments {}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    let control = || Control::open(&arguments.place.existing_path()?);
    match arguments.verb {
        Verb::Token(options) => tokens::issue(&arguments.place.path()?, options, console),
        Verb::Tokens { json } => tokens::list(&control()?, json, console),
        Verb::Revoke { tokens } => tokens::revoke(&control()?, &tokens, console),
        Verb::Explain(options) => explain::explain(control, options, console),
        Verb::Leases { json } => explain::leases(&control()?, json, console),
        Verb::Mapfile(options) => mapfile::merge(options, console),
        Verb::Relay { listen, address } => {
            let relay = Relay::bind(listen, super::gm_worker::site_address(address)?)?;
            writeln!(console, "{}", relay.address()?)?;
            console.flush()?;
            let _log = logging::to_stderr(log::LevelFilter::Info);
            relay.run(None)
        }
        Verb::Serve { shared } => {
            process::shed_inheritance_above(if shared { usher::INHERITED } else { 2 })?;
            if shared {
                usher::inherit()?;
            }
            gateway::run(Control::open(&arguments.place.path()?)?)
        }
    }
}
