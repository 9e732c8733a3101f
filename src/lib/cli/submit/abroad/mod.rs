//! Submitting to a remote site: offering the job to one candidate after another, and sending its
//! files to the one that takes it.

mod candidates;
mod uploads;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::packing::Packer;
use super::prepare::Preparer;
use super::{Arguments, INTERRUPTIONS, named_parents};
use crate::cli::output::Console;
use crate::cli::venues::{Venue, christen};
use crate::job::{Bytes, CredentialKind, Description, JobId, is_url};
use crate::site::abroad::{Doubt, Link, credentials};
use crate::site::{Action, Selection, v1};
use crate::sys::wait::Signals;
pub use candidates::Candidates;
use candidates::Offer;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Delegate {
    Proxy,
    Token,
    None,
}

pub fn submit(
    candidates: Candidates,
    mut jobs: Vec<Description>,
    preparer: Preparer,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<()> {
    let (mut packer, several) = (Packer::new(preparer), jobs.len() > 1);
    for (place, job) in jobs.iter_mut().enumerate() {
        let mut prepare = || {
            job.validate()?;
            packer.preparer.anchor_staged_files(job)?;
            packer.preparer.settle_time_limit(job);
            if !arguments.dry_run {
                packer.pack(job, place)?;
            }
            packer.preparer.warnings.extend(left_behind(job).map(|name| {
                format!("{name} is a file here, but does not go along; add --stage-in {name}")
            }));
            anyhow::Ok(())
        };
        let prepared = prepare();
        if several {
            prepared.with_context(|| format!("description {}", place + 1))
        } else {
            prepared
        }?;
        if arguments.file.is_some() {
            packer.preparer.warn_of_unread_directives(job);
        }
    }
    let is_choice = candidates.is_choice;
    let (offers, mut passed_over) = candidates.rank(&jobs);
    if is_choice && !offers.is_empty() && (arguments.verbose || arguments.dry_run) {
        for (place, outlook) in offers.iter().filter_map(Offer::outlook).enumerate() {
            console.say(format_args!("choice {}: {outlook}", place + 1));
        }
        passed_over.iter().for_each(|why| console.say(format_args!("passed over: {why}")));
    }
    if let Some(best) = offers.first().filter(|_| arguments.dry_run) {
        let jobs = best.jobs(&jobs);
        super::warn(&packer.preparer.warnings, console);
        return jobs
            .iter()
            .try_for_each(|it| super::print_description(it, arguments.json, console));
    }

    // Before the job exists, so that no Ctrl-C can leave it running unattended.
    let signals = arguments.attach.then(|| Signals::catch(&INTERRUPTIONS)).transpose()?;
    let key = arguments.key.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    for offer in offers {
        match offer_to(offer.link.clone(), offer.jobs(&jobs), &key, arguments, console) {
            Ok((link, taken)) => {
                return see_through(link, taken, packer, signals, arguments, console);
            }
            // Another site must not get a job that this one may have.
            Err(error) if !is_choice || error.is::<Doubt>() => return Err(error),
            Err(error) => {
                if arguments.verbose {
                    console.say(format_args!("passed over: {error:#}"));
                }
                passed_over.push(format!("{error:#}"));
            }
        }
    }
    bail!("no site takes the job:{}", passed_over.iter().map(|it| format!("\n  {it}")).join(""))
}

fn offer_to(
    link: Link,
    mut jobs: Vec<Description>,
    key: &str,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<(Link, v1::Submitted)> {
    let (link, mut warnings) = (christen(link, console)?, Vec::new());
    if let (None, [job]) = (&arguments.file, &mut jobs[..])
        && job.directives.is_some()
    {
        warnings = named_parents::resolve(job, &mut Venue::remote(link.clone()))?;
    }
    let delegation = match arguments.delegate {
        Some(Delegate::Proxy) => Some(link.delegate(CredentialKind::Proxy, None)?),
        Some(Delegate::Token) => Some(link.delegate(CredentialKind::Token, None)?),
        None if jobs.iter().any(needs_proxy) && credentials::proxy().is_some() => {
            // What it fetches may be public.
            let warn = |why: &_| warnings.push(format!("the job has no proxy: {why:#}"));
            link.delegate(CredentialKind::Proxy, None).inspect_err(warn).ok()
        }
        _ => None,
    };
    let delegation = delegation.as_ref().map(|it| it.id.as_str());
    let mut taken = link.submit(&jobs, key, delegation).inspect_err(|error| {
        delegation.iter().filter(|_| !error.is::<Doubt>()).for_each(|id| link.undelegate(id));
    })?;
    taken.warnings.extend(warnings);
    Ok((link, taken))
}

fn needs_proxy(job: &Description) -> bool {
    let sources = job.inputs.iter().flat_map(|it| it.replicas.iter().chain([&it.source]));
    let mut places = sources.chain(job.outputs.iter().flat_map(|it| &it.target));
    let shows_none =
        |url: &Bytes| ["http:", "dav:", "s3"].iter().any(|it| url.0.starts_with(it.as_bytes()));
    places.any(|it| is_url(it) && !shows_none(it))
        || job.runtime_environments.iter().any(|it| it.name == "ENV/PROXY")
}

fn see_through(
    link: Link,
    v1::Submitted { ids, warnings }: v1::Submitted,
    packer: Packer,
    signals: Option<Signals>,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<()> {
    let mut venue = Venue::remote(link.clone());
    let first = venue.tag.on(ids[0]);
    if let Err(error) = uploads::send(&link, &ids, &packer.parcels, signals.as_ref()) {
        return Err(error.context(withdraw(&mut venue, &ids)));
    }
    let warnings = packer.preparer.warnings.iter().chain(&warnings);
    super::announce(&mut venue, &ids, warnings, arguments, console)?;
    if let Some(note) = packer.note() {
        console.say(format_args!("{note}; `gm-get {first}` fetches what the job leaves"));
    }
    if let Some(signals) = signals {
        super::attach(&mut venue, &ids, &signals, console)?;
        venue = Venue::remote(link);
    }
    super::conclude(&mut venue, ids, arguments, console)
}

/// The first argument that names a file here which the job will not find.
fn left_behind(job: &crate::job::Description) -> Option<&crate::job::Bytes> {
    let nearby = job.arguments.iter().take(20).filter(|it| it.as_path().is_relative());
    nearby
        .filter(|it| it.as_path().is_file())
        .find(|it| crate::describe::sandbox::input_for(job, it).is_none())
}

/// Cancels jobs that will never get their inputs, and says how that went.
fn withdraw(venue: &mut Venue, ids: &[JobId]) -> String {
    let shown = match ids {
        [first, .., last] => venue.tag.on(format!("{first}-{last}")).to_string(),
        _ => venue.tag.on(ids[0]).to_string(),
    };
    match venue.site.act(Action::Cancel, Selection::of(ids.iter().copied())) {
        Ok(acted) if acted.errors.is_empty() => {
            format!("job {shown} is cancelled, for want of an input")
        }
        _ => format!("job {shown} lacks an input and could not be cancelled; run `cancel {shown}`"),
    }
}
