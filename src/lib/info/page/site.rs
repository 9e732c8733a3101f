//! One site: as the whole page, or as a part of a registry's.

use std::slice;

use maud::{Markup, html};

use super::day::Day;
use super::load::{self, Cores};
use super::parts::{Depth, badge, card, cores_legend, empty, figure, left_out, table};
use super::text::{self, count, name, prose};
use super::{charts, details, problems, resources, waiting};
use crate::info::{Health, Queue, Record};
use crate::job::Time;

const MAX_QUEUES: usize = 100;

pub fn alone(site: &Record, skipped: &[String], now: Time) -> Markup {
    html! {
        div.title { h1 { (name(&site.name)) } (problems::status(site)) (subtitle(site)) }
        (body(site, skipped, Depth::Page, now))
    }
}

pub fn subtitle(site: &Record) -> Markup {
    let host = Some(&site.host).filter(|it| **it != site.name);
    let parts = Vec::from_iter(site.description.iter().chain(&site.location).chain(host));
    html! {
        @if !parts.is_empty() {
            span.quiet.subtitle {
                @for (index, words) in parts.iter().enumerate() {
                    @if index > 0 { " · " }
                    (prose(words))
                }
            }
        }
    }
}

pub fn body(site: &Record, skipped: &[String], depth: Depth, now: Time) -> Markup {
    let sites = slice::from_ref(site);
    let day = Day::of(sites, now);
    html! {
        (problems::list(sites, skipped))
        (load::tiles(sites, &day))
        (queues(site, depth))
        @match depth {
            Depth::Page => div.pair {
                (waiting::section(sites, depth))
                (resources::section(sites, depth))
            },
            // A registry shows the resources once for all its sites.
            Depth::Site => (waiting::section(sites, depth)),
        }
        (charts::section(&day, depth, false))
        (details::section(site, depth))
    }
}

fn queues(site: &Record, depth: Depth) -> Markup {
    let all = &site.queues;
    if all.is_empty() {
        return card(depth, "Queues", html! {}, empty("No queues.", "The site publishes none."));
    }
    let rows = html! { @for it in all.iter().take(MAX_QUEUES) { (queue(it, site)) } };
    let columns = ["Queue", "Cores busy", "Running", "Waiting", "Mean wait", "Time limit"];
    let body = html! { (table("compare", &columns, 4, rows)) (left_out(all.len(), MAX_QUEUES)) };
    let has_others = all.iter().any(|it| Cores::of_queue(it, site).has_others());
    card(depth, "Queues", cores_legend(has_others), body)
}

fn queue(queue: &Queue, site: &Record) -> Markup {
    html! {
        tr {
            th scope="row" {
                (name(&queue.name)) " "
                @if queue.error.is_some() {
                    (badge(Health::Critical, "No answer"))
                } @else if !queue.serving.starts_jobs() {
                    (badge(Health::Warning, "Starts no jobs"))
                }
                small {
                    (name(&queue.backend))
                    @if queue.default { " · default" }
                    @if let Some(words) = &queue.description { " · " (name(words)) }
                }
            }
            (Cores::of_queue(queue, site).cell())
            (figure("Running", &count(queue.jobs.running)))
            (figure("Waiting", &count(load::waiting(&queue.jobs))))
            (figure("Mean wait", &text::wait(queue.mean_wait_s)))
            (figure("Time limit", &text::wait(queue.limits.max_time_s.map(|it| it as f64))))
        }
    }
}
