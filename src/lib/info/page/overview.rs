//! A registry: the totals, the sites side by side, and then each site.

use std::slice;

use itertools::Itertools;
use maud::{Markup, html};

use super::day::Day;
use super::load::{self, Cores};
use super::parts::{Depth, card, cores_legend, empty, figure, table};
use super::text::{self, count, counted, name};
use super::{charts, problems, resources, site, waiting};
use crate::info::{Health, Record};
use crate::job::Time;

pub fn all(sites: &[Record], skipped: &[String], now: Time) -> Markup {
    let day = Day::of(sites, now);
    let unwell = sites.iter().filter(|it| problems::health(it) != Health::Ok).count();
    html! {
        div.title {
            h1 { "All sites" }
            span.quiet.subtitle {
                (counted(sites.len() as u64, "site"))
                @if unwell > 0 { " · " (unwell) " with problems" }
                @if !skipped.is_empty() {
                    " · " (counted(skipped.len() as u64, "record")) " left out"
                }
            }
        }
        (problems::list(sites, skipped))
        @if sites.is_empty() {
            @let hint = "A site adds its own with “infoprovider --register”.";
            div.card { (empty("No site has a current record.", hint)) }
        } @else {
            (load::tiles(sites, &day))
            (comparison(sites, now))
            div.pair {
                (waiting::section(sites, Depth::Page))
                (resources::section(sites, Depth::Page))
            }
            (charts::section(&day, Depth::Page, true))
            div.sites {
                @for (index, it) in sites.iter().enumerate() { (folded_site(index, it, now)) }
            }
        }
    }
}

/// By position, since nothing in a record is sure to be unique or fit for an address.
fn anchor(index: usize) -> String {
    format!("site-{}", index + 1)
}

fn comparison(sites: &[Record], now: Time) -> Markup {
    let namesakes = sites.iter().counts_by(|it| &it.name);
    let rows = html! {
        @for (index, site) in sites.iter().enumerate() {
            @let day = Day::of(slice::from_ref(site), now);
            tr {
                th scope="row" {
                    a href={ "#" (anchor(index)) } { (name(&site.name)) }
                    " " (problems::status(site))
                    span.badge.warning hidden data-expires=(site.valid_until) { "Out of date" }
                    @if namesakes[&site.name] > 1 { " " small { (name(&site.host)) } }
                }
                (Cores::of_sites(slice::from_ref(site)).cell())
                (figure("Running", &count(site.jobs.running)))
                (figure("Waiting", &count(load::waiting(&site.jobs))))
                (figure("Typical wait", &text::wait(day.typical_wait())))
                td.number data-label="Finished" {
                    (charts::sparkline(&day)) span.sum { (count(day.total(|it| it.finished))) }
                }
            }
        }
    };
    let columns = ["Site", "Cores busy", "Running", "Waiting", "Typical wait", "Finished in 24 h"];
    let key = cores_legend(Cores::of_sites(sites).has_others());
    card(Depth::Page, "Sites", key, table("compare", &columns, 4, rows))
}

fn folded_site(index: usize, site: &Record, now: Time) -> Markup {
    html! {
        details.site {
            summary { h2 { (name(&site.name)) } (problems::status(site)) (site::subtitle(site)) }
            // A browser unfolds what a link leads into.
            div id=(anchor(index)) { (site::body(site, &[], Depth::Site, now)) }
        }
    }
}
