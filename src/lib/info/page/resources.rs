//! Licences and other shared resources, and who holds them.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::parts::{Depth, badge, card, empty, legend, meter, rows};
use super::text::{amount, counted, name, names, prose, sane};
use crate::info::{Health, Holder, Record, Resource};

const SHOWN_HOLDERS: usize = 12;

pub fn section(sites: &[Record], depth: Depth) -> Markup {
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for (index, site) in sites.iter().enumerate() {
        for resource in &site.resources {
            // A pool without a name cannot be known to be another site's.
            let key = (&resource.name, &resource.pool, resource.pool.is_empty().then_some(index));
            shared.entry(key).or_default().push((site, resource));
        }
    }
    let newest = shared.values().filter_map(|copies| {
        let (_, resource) = copies.iter().max_by_key(|it| it.0.generated)?;
        Some((*resource, copies))
    });
    let mut all = Vec::from_iter(newest);
    all.sort_by_key(|(it, _)| (it.waiting_jobs == 0, it.holders.is_empty()));
    let title = "Licences and shared resources";
    if all.is_empty() {
        let hint = "Declare one with “gres set”, and its holders appear here.";
        return card(depth, title, html! {}, empty("None is declared.", hint));
    }
    let key = html! {
        @if all.iter().any(|it| it.0.outside > 0.0) {
            (legend(&[("main", "Booked"), ("other", "Used outside")]))
        }
    };
    let all = all.iter().map(|(resource, copies)| {
        let users = copies.iter().map(|it| it.0.name.as_str());
        row(resource, (sites.len() > 1).then(|| names(users, 3)))
    });
    card(depth, title, key, rows(all, 4))
}

fn row(resource: &Resource, sites: Option<Markup>) -> Markup {
    let [booked, outside] = [resource.reserved, resource.outside].map(sane);
    let used = amount(booked.zip(outside).map_or(f64::NAN, |(booked, outside)| booked + outside));
    let is_ok = resource.state == "ok";
    let words = match resource.total {
        Some(total) => format!("{used} of {} in use", amount(total)),
        None if is_ok => format!("{used} in use, no limit"),
        None => format!("{} booked, total unknown", amount(resource.reserved)),
    };
    let parts = [("main", booked.unwrap_or(0.0)), ("other", outside.unwrap_or(0.0))];
    let label =
        format!("{} booked, {} used outside", amount(resource.reserved), amount(resource.outside));
    let more = resource.holders.len().saturating_sub(SHOWN_HOLDERS);
    html! {
        div.line {
            span {
                b { (name(&resource.name)) }
                @if !is_ok {
                    @let state = if resource.state == "stale" { "Stale" } else { "Unknown" };
                    " " (badge(Health::Warning, state))
                }
                @if let Some(words) = &resource.description { " " span.quiet { (prose(words)) } }
            }
            b { (words) }
        }
        @if let Some(total) = resource.total.and_then(sane) { (meter(&parts, total, &label)) }
        div.line.quiet {
            span {
                @if let Some(sites) = sites { (sites) " · " }
                @if let Some(free) = resource.available { (amount(free)) " free · " }
                @match resource.waiting_jobs {
                    0 => "nothing waits",
                    jobs => strong.wanted {
                        (amount(resource.waiting)) " wanted by " (counted(jobs, "job"))
                    },
                }
                @if let Some(why) = &resource.reason { " · " (prose(why)) }
            }
            ul.chips aria-label="Holders" {
                @for it in resource.holders.iter().take(SHOWN_HOLDERS) { (holder(it)) }
                @if more > 0 { li { (more) " more" } }
            }
        }
    }
}

fn holder(holder: &Holder) -> Markup {
    html! {
        li title=[holder.cluster.as_ref().map(|_| counted(holder.jobs, "job"))] {
            (name(&holder.user))
            @match &holder.cluster {
                Some(cluster) => { " at " (name(cluster)) " " },
                None => " outside ",
            }
            b { (amount(holder.amount)) }
        }
    }
}
