//! What is wrong, which goes before everything else.

use std::cmp::Reverse;
use std::collections::HashSet;

use maud::{Markup, html};

use super::parts::{badge, rows};
use super::text::{name, prose};
use crate::info::{Health, Manager, Record, Serving};

/// Those that the site reports, and those that its record shows though it does not report them.
fn of(site: &Record) -> Vec<(Health, String)> {
    let reported = site.problems.iter();
    let reported = reported.map(|it| (it.severity.max(Health::Warning), it.message.clone()));
    let mut all = Vec::from_iter(reported);
    let manager = match site.manager {
        Manager::Down => Some("the manager is down".to_owned()),
        Manager::Stopped => Some("the manager is stopped".to_owned()),
        _ => None,
    };
    let queues = site.queues.iter();
    let queues = queues.filter_map(|it| Some(format!("queue {}: {}", it.name, it.error.as_ref()?)));
    let said: HashSet<_> = site.problems.iter().map(|it| &it.message).collect();
    let unsaid = manager.into_iter().chain(queues).filter(|it| !said.contains(it));
    all.extend(unsaid.map(|it| (Health::Critical, it)));
    if all.is_empty() && site.health != Health::Ok {
        all.push((site.health, "the site gives no reason".into()));
    }
    all
}

fn word(health: Health) -> &'static str {
    match health {
        Health::Ok => "Healthy",
        Health::Warning => "Warning",
        Health::Critical => "Critical",
    }
}

pub fn health(site: &Record) -> Health {
    of(site).into_iter().map(|it| it.0).fold(site.health, Health::max)
}

pub fn status(site: &Record) -> Markup {
    match (health(site), site.serving) {
        (Health::Ok | Health::Warning, Serving::Draining | Serving::Closed) => {
            badge(Health::Warning, "Draining")
        }
        (Health::Ok, Serving::Queueing) => badge(Health::Warning, "Starts no jobs"),
        (health, _) => badge(health, word(health)),
    }
}

pub fn list(sites: &[Record], skipped: &[String]) -> Markup {
    let all = sites.iter().flat_map(|site| of(site).into_iter().map(move |it| (site, it)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, (severity, _))| Reverse(*severity));
    let is_grave = all.iter().any(|(_, (severity, _))| *severity == Health::Critical);
    let problems = all.iter().map(|(site, (severity, message))| {
        html! {
            (badge(*severity, word(*severity)))
            p { @if sites.len() > 1 { b { (name(&site.name)) } " " } (prose(message)) }
        }
    });
    let record = |why: &String| html! { (badge(Health::Warning, "Left out")) p { (prose(why)) } };
    html! {
        @if !all.is_empty() {
            section.problems.grave[is_grave] aria-label="Problems" { (rows(problems, 4)) }
        }
        @if !skipped.is_empty() {
            section.problems aria-label="Records that are left out" {
                (rows(skipped.iter().map(record), 2))
            }
        }
    }
}
