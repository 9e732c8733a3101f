//! `gridmill status --probe`: a check in the form that Nagios and its kin read.

use std::io::Write;

use anyhow::Result;
use itertools::Itertools;

use crate::cli::Place;
use crate::cli::output::Console;
use crate::info::{Health, Manager, Record};
use crate::job::{counted, printable};
use crate::site::Audience;

const UNKNOWN: u8 = 3;

pub fn probe(place: &Place, console: &mut Console) -> Result<()> {
    let (status, verdict, words, figures) =
        match place.open().and_then(|mut it| it.publish(false, Audience::Caller)) {
            Ok(publication) => {
                let record = publication.record;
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
