//! `gridmill status --probe`: a check in the form that Nagios and its kin read.

use std::io::Write;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::cli::Place;
use crate::cli::output::Console;
use crate::info::{Health, Manager, Record};
use crate::job::{counted, printable};
use crate::site::Audience;

pub const UNKNOWN: u8 = 3;

pub fn probe(place: &Place, console: &mut Console) -> Result<()> {
    let (status, verdict, words, figures) = match look(place) {
        Ok(record) => {
            let (status, verdict) = match record.health {
                Health::Ok => (0, "OK"),
                Health::Warning => (1, "WARNING"),
                Health::Critical => (2, "CRITICAL"),
            };
            (status, verdict, summary(&record), figures(&record))
        }
        Err(error) => (UNKNOWN, "UNKNOWN", format!("{error:#}"), String::new()),
    };
    console.status = status;
    // A bar begins the figures, and only the first line is shown.
    let words = printable(&words.split_whitespace().join(" ")).replace('|', "/");
    Ok(writeln!(console, "GRIDMILL {verdict} - {words}{figures}")?)
}

fn look(place: &Place) -> Result<Record> {
    // A disk that is not mounted must not pass for a site with nothing to do.
    if place.link()?.is_none() {
        let path = place.path()?;
        ensure!(path.is_dir(), "there is no control directory at {}", path.display());
    }
    Ok(place.open()?.publish(false, Audience::Caller)?.record)
}

fn summary(record: &Record) -> String {
    if !record.problems.is_empty() {
        return record.problems.iter().map(|it| &it.message).join("; ");
    }
    let manager = match record.manager {
        Manager::Running => "the manager runs",
        _ => "no manager is needed",
    };
    let jobs = &record.jobs;
    format!("{manager}; {} running, {} waiting", counted(jobs.running, "job"), jobs.waiting())
}

fn figures(Record { jobs, work_area, hardware, resources, .. }: &Record) -> String {
    format!(
        " | running={};;;0 waiting={};;;0 free_cores={};;;0;{} disk_free={}MB;;;0;{} stale_resources={};;;0",
        jobs.running,
        jobs.waiting(),
        hardware.free_cores,
        hardware.cores,
        work_area.free_mb,
        work_area.total_mb,
        resources.iter().filter(|it| it.state != "ok").count()
    )
}
