//! The sites that a job may go to, and the order in which they are tried.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::cli::Usage;
use crate::cli::output::Console;
use crate::cli::submit::Arguments;
use crate::cli::venues::christen;
use crate::info::broker::{self, Prospect};
use crate::info::{Record, registry};
use crate::job::{Condition, Description, Parent};
use crate::net::Location;
use crate::site::abroad::{Link, credentials, saved};
use crate::sys;

/// Longer than a site waits for its batch systems, unless it is told otherwise.
const PATIENCE: Duration = Duration::from_secs(20);
const ASKED_AT_ONCE: usize = 32;

pub struct Candidates {
    /// Each with what a registry has of it.
    sites: Vec<(Link, Option<Record>)>,
    /// Of the registry's records, those that cannot be used.
    skipped: Vec<String>,
    pub is_choice: bool,
}

pub struct Offer {
    pub link: Link,
    /// The site's name and its prospect, if there was a choice.
    chosen: Option<(String, Prospect)>,
}

impl Offer {
    pub fn jobs(&self, jobs: &[Description]) -> Vec<Description> {
        let mut jobs = jobs.to_vec();
        for (job, queue) in jobs.iter_mut().zip(self.chosen.iter().flat_map(|it| &it.1.queues)) {
            job.queue = queue.clone().or(job.queue.take());
        }
        jobs
    }

    pub fn outlook(&self) -> Option<String> {
        let (name, Prospect { wait, queues, .. }) = self.chosen.as_ref()?;
        let queues = queues.iter().flatten().unique().map(|it| format!(", in queue {it}")).join("");
        Some(format!("{name} {wait}{queues}"))
    }
}

fn parents(jobs: &[Description]) -> impl Iterator<Item = &Parent> {
    jobs.iter().flat_map(|it| &it.dependency).flat_map(|it| it.parents())
}

impl Candidates {
    /// None if the jobs are for this host.
    pub fn of(
        arguments: &Arguments,
        jobs: &mut [Description],
        console: &mut Console,
    ) -> Result<Option<Candidates>> {
        let Arguments { place, registry, key, .. } = arguments;
        let links =
            if registry.is_none() || place.has_site_flag() { place.links()? } else { Vec::new() };
        let is_choice = registry.is_some() || links.len() > 1;
        let bare =
            parents(jobs).find_map(|it| if let Parent::Id(id) = it { Some(*id) } else { None });
        if let Some(id) = bare.filter(|_| is_choice) {
            bail!(Usage(format!("there are several sites, so write the parent {id} as {id}@SITE")));
        }
        let home = parents(jobs)
            .find_map(|it| if let Parent::At(at) = it { Some(at.1.clone()) } else { None });
        // Parents that lie anywhere else stay as they are written, and are refused.
        if let Some(name) =
            home.filter(|_| !place.is_named_by_flag() && (bare.is_none() || !links.is_empty()))
            && let Some(link) = among(&links, &name, registry.is_some(), console)?
        {
            let conditions =
                jobs.iter_mut().flat_map(|it| &mut it.dependency).flat_map(|it| &mut it.conditions);
            for condition in conditions {
                if let Condition::After(_, parent) = condition
                    && let Parent::At(at) = parent
                    && at.1 == name
                {
                    *parent = Parent::Id(at.0);
                }
            }
            return Ok(Some(Candidates {
                sites: vec![(link, None)],
                skipped: Vec::new(),
                is_choice: false,
            }));
        }
        let one = || Usage("a key is known to one site, so name that one with --site".into());
        ensure!(key.is_none() || !is_choice, one());
        let sites = links.into_iter().map(|it| (it, None)).collect();
        let mut candidates = Candidates { sites, skipped: Vec::new(), is_choice };
        registry.iter().try_for_each(|it| candidates.add_registry(it))?;
        Ok((is_choice || !candidates.sites.is_empty()).then_some(candidates))
    }

    fn add_registry(&mut self, text: &OsStr) -> Result<()> {
        let name = text.to_str().filter(|it| !Path::new(it).exists());
        let mut location = match name.map(saved::find).transpose()?.flatten() {
            Some(known) => Location::Gateway(known.address),
            None => Location::parse(text).map_err(|why| Usage(format!("--registry: {why:#}")))?,
        };
        let mut proxy = None;
        if let Location::Gateway(address) = &mut location {
            *address = saved::link_at(address.clone()).address().clone();
            address.token =
                address.token.take().map_or_else(credentials::token, |it| Ok(Some(it)))?;
            proxy = credentials::proxy().filter(|_| address.token.is_none());
        }
        let listing = registry::read(&location, proxy.as_deref(), sys::now())?;
        self.skipped = listing.skipped;
        for record in listing.sites {
            match record.address() {
                Some(address) if self.sites.iter().any(|it| it.0.address().url == address.url) => {}
                Some(address) => self.sites.push((saved::link_at(address), Some(record))),
                None => self.skipped.push(format!("{:.64}: it has no gateway", record.name)),
            }
        }
        ensure!(!self.sites.is_empty() || !self.skipped.is_empty(), "the registry lists no site");
        Ok(())
    }

    /// The best first, and why each of the rest is passed over.
    pub fn rank(self, jobs: &[Description]) -> (Vec<Offer>, Vec<String>) {
        let (mut offers, mut passed_over) = (Vec::new(), self.skipped);
        if !self.is_choice {
            offers.extend(self.sites.into_iter().map(|(link, _)| Offer { link, chosen: None }));
            return (offers, passed_over);
        }
        for sites in self.sites.chunks(ASKED_AT_ONCE) {
            std::thread::scope(|scope| {
                let ask = |site| {
                    std::thread::Builder::new().spawn_scoped(scope, move || judge(site, jobs))
                };
                for thread in sites.iter().map(ask).collect_vec() {
                    let joined = thread.context("cannot ask a site").and_then(|it| {
                        it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    });
                    joined.map_or_else(
                        |why| passed_over.push(format!("{why:#}")),
                        |it| offers.push(it),
                    );
                }
            });
        }
        offers.sort_by_key(|it| it.chosen.as_ref().map(|it| it.1.rank()));
        (offers, passed_over)
    }
}

/// The site of that name, if the job may go there.
fn among(links: &[Link], name: &str, is_open: bool, console: &mut Console) -> Result<Option<Link>> {
    if links.is_empty() || is_open {
        return Ok(saved::find(name)?.map(saved::Saved::link));
    }
    let (named, unnamed): (Vec<_>, Vec<_>) =
        links.iter().cloned().partition(|it| it.name().is_some());
    let mut all = named.into_iter().chain(unnamed).map(|it| christen(it, console));
    all.find(|it| it.as_ref().map_or(true, |it| it.name() == Some(name))).transpose()
}

fn judge((link, listed): &(Link, Option<Record>), jobs: &[Description]) -> Result<Offer> {
    let name =
        |record: &Record| link.name().map_or_else(|| format!("{:.64}", record.name), Into::into);
    let assess = |record: &Record, groups: &[String]| {
        broker::assess(record, jobs, groups).map_err(|why| anyhow!("{}: {why:#}", name(record)))
    };
    // A site that is ruled out by its record is shown no credentials.
    listed.iter().try_for_each(|record| assess(record, &[]).map(drop))?;
    let welcome = link.greet(PATIENCE)?;
    let record = listed.clone().map_or_else(|| link.record(PATIENCE), Ok)?;
    let groups = welcome.vo.iter().flat_map(|vo| [vo].into_iter().chain(&welcome.groups));
    let prospect = assess(&record, &groups.cloned().collect_vec())?;
    Ok(Offer { link: link.clone(), chosen: Some((name(&record), prospect)) })
}
