//! The monitor page: one file that needs no script and asks for nothing else.
//!
//! Records come from other sites, so every string goes through `text` and no figure is believed
//! to be small, positive or consistent with another.

mod charts;
mod day;
mod details;
mod load;
mod overview;
mod parts;
mod problems;
mod resources;
mod site;
mod text;
mod waiting;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::Record;
use crate::job::Time;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const ICON: &str = include_str!("icon.svg");
/// For a page that has no record to take its validity from.
const VALIDITY_S: u64 = 15 * 60;

/// `skipped` says of each registry record that is left out what is wrong with it.
pub fn html(sites: &[Record], skipped: &[String], now: Time) -> Result<String> {
    let (title, updated, body) = match sites {
        [site] => (text::plain(&site.name), site.generated, site::alone(site, skipped, now)),
        _ => ("All sites".into(), now, overview::all(sites, skipped, now)),
    };
    // The median, so that no one site decides whether the whole page is out of date.
    let expiry = sites.iter().map(|it| it.valid_until).sorted().nth(sites.len() / 2);
    let expiry = expiry.unwrap_or(now.plus_seconds(VALIDITY_S));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head(&title))
            body {
                header.top {
                    span.brand { (PreEscaped(ICON)) "gridmill" }
                    span { "Updated " (text::date(updated)) }
                }
                main {
                    p.stale role="alert" hidden data-expires=(expiry) {
                        strong { "This page is out of date." }
                        " Its figures expired on " (text::date(expiry))
                        ". Check that infoprovider still runs."
                    }
                    (body)
                }
                footer {
                    "Valid until " (text::date(expiry)) ". Times are in " span #zone { "UTC" }
                    ". Made by gridmill " (env!("CARGO_PKG_VERSION")) "."
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

/// The page's Content-Security-Policy.
pub fn policy() -> String {
    let hash = |source: &str| BASE64_STANDARD.encode(Sha256::digest(source));
    format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; \
         base-uri 'none'; form-action 'none'",
        hash(STYLE),
        hash(SCRIPT)
    )
}

fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy());
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="color-scheme" content="light dark";
            title { (title) " · gridmill" }
            link rel="icon" href={ "data:image/svg+xml;base64," (BASE64_STANDARD.encode(ICON)) };
            style { (PreEscaped(STYLE)) }
        }
    }
}
