//! `infoprovider`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, ValueHint};
use itertools::Itertools;
use nix::unistd::geteuid;

use super::output::Console;
use super::{Place, Usage};
use crate::info::registry::{self, Listing};
use crate::info::{formats, output, page};
use crate::net::Location;
use crate::site::Audience;
use crate::sys::estate::Estate;
use crate::sys::{self, files};

/// Publish the state of the site, or of all sites in a registry
///
/// It is made for cron. It starts no manager and needs none, marks a batch system that does not
/// answer within the timeout of [info] in gridmill.toml, and says nothing when all goes well. A
/// registry is a directory, or a gateway's address, where each site keeps a record. One that is
/// broken or has expired is reported and left out.
///
/// With private_data in gridmill.toml, a run that writes a file or a registry publishes only what
/// a stranger may see, and any other run what you may see.
#[derive(Parser)]
#[command(name = "infoprovider", version, after_long_help = EXAMPLES)]
pub struct Arguments {
    /// What to make; may be repeated, each with an --output [default: json]
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Vec<Format>,
    /// Replace this file in one step, and print nothing
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Vec<PathBuf>,
    /// Put the site's record in these registries, or in those of gridmill.toml; prints nothing
    /// unless a format is asked for
    #[arg(long, value_name = "DIR|URL", num_args = 0.., value_hint = ValueHint::DirPath)]
    register: Option<Vec<PathBuf>>,
    /// Publish all the sites of this registry, and not this one
    #[arg(long, value_name = "DIR|URL", conflicts_with_all = ["register", "site"], value_hint = ValueHint::DirPath)]
    registry: Option<PathBuf>,
    /// Take the token of a gateway from this file, which has an address on each line [default:
    /// with --register, the cluster_token_file of gridmill.toml]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    token_file: Option<PathBuf>,
    /// Put what private_data hides into files and registries too; for operators
    #[arg(long, conflicts_with = "registry")]
    with_private: bool,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    place: Place,
}

const EXAMPLES: &str = "\
Examples:
  infoprovider | jq .queues
  infoprovider -f html -o /var/www/html/site.html -f prometheus -o gridmill.prom
  infoprovider --register /shared/registry
  infoprovider --registry /shared/registry -f html -o all.html";

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// An object for each site, on a line of its own
    Json,
    /// GLUE2 as XML
    Glue2,
    /// GLUE2 as LDIF, under o=glue
    Ldif,
    /// NorduGrid's schema as LDIF, under Mds-Vo-name=local,o=grid
    Nordugrid,
    /// Prometheus's text format
    Prometheus,
    /// The monitor page
    Html,
}

impl Format {
    fn render(self, Listing { sites, skipped }: &Listing) -> Result<String> {
        match self {
            Format::Json => sites.iter().map(|it| Ok(serde_json::to_string(it)? + "\n")).collect(),
            Format::Glue2 => formats::glue2(sites),
            Format::Ldif => formats::ldif(sites),
            Format::Nordugrid => formats::nordugrid(sites),
            Format::Prometheus => formats::prometheus(sites),
            Format::Html => page::html(sites, skipped, sys::now()),
        }
    }
}

impl super::Parse for Arguments {}

fn locate(text: &Path, token_file: Option<&Path>) -> Result<Location> {
    match Location::parse(text)? {
        Location::Gateway(address) => address.completed(token_file).map(Location::Gateway),
        directory => Ok(directory),
    }
}

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    let Arguments { mut format, output, register, registry, token_file, with_private, json, place } =
        arguments;
    if format.is_empty() && (json || register.is_none() || !output.is_empty()) {
        format.push(Format::Json);
    }
    let is_paired = output.len() == format.len() || output.is_empty() && format.len() == 1;
    ensure!(is_paired, Usage("give one --output for each --format".into()));
    let twice = "one file cannot be the --output of two formats";
    ensure!(output.iter().all_unique(), Usage(twice.into()));
    for text in registry.iter().chain(register.iter().flatten()) {
        Location::parse(text).map_err(|error| Usage(format!("{error:#}")))?;
    }
    ensure!(
        token_file.is_none() || registry.is_some() || register.is_some(),
        Usage("--token-file needs --register or --registry".into())
    );
    let began = sys::now();
    let listing = match &registry {
        Some(text) => registry::read(&locate(text, token_file.as_deref())?, None, began)?,
        None => {
            let is_kept = register.is_some() || output.iter().any(|it| it.as_os_str() != "-");
            let audience = match (with_private, is_kept) {
                (true, _) => Audience::Operators,
                (_, true) => Audience::Anyone,
                _ => Audience::Caller,
            };
            let path = place.link()?.is_none().then(|| place.existing_path()).transpose()?;
            let mut publication = *place.open()?.publish(register.is_some(), audience)?;
            // The site's account must not choose where root writes.
            if let Some(estate) =
                path.and_then(|it| Estate::at(&it)).filter(|_| geteuid().is_root())
            {
                let (config, file) = (estate.config()?, estate.config_path());
                publication.registries = config.info.registries_from(&estate.control());
                publication.token_file =
                    config.cluster_token_file.map(|it| files::parent(&file).join(it));
            }
            let named = register.map(|it| if it.is_empty() { publication.registries } else { it });
            let none = "name a registry, or set registries in [info] of gridmill.toml";
            ensure!(named.as_ref().is_none_or(|it| !it.is_empty()), Usage(none.into()));
            let token_file = token_file.or(publication.token_file);
            for text in named.into_iter().flatten() {
                let location = locate(&text, token_file.as_deref());
                if let Err(error) =
                    location.and_then(|it| registry::register(&it, &publication.record))
                {
                    console.complain(format_args!("{error:#}"));
                }
            }
            Listing { sites: vec![publication.record], skipped: Vec::new() }
        }
    };
    listing.skipped.iter().for_each(|why| console.say(format_args!("skipping {why}")));
    for (index, format) in format.into_iter().enumerate() {
        let text = format.render(&listing)?;
        match output.get(index).filter(|it| it.as_os_str() != "-") {
            Some(path) => output::replace_unless_newer(path, text.as_bytes(), began)
                .unwrap_or_else(|error| console.complain(format_args!("{error:#}"))),
            None => console.write_all(text.as_bytes())?,
        }
    }
    Ok(())
}
