//! The status of a licence server, as its vendor's tool prints it.

mod flexlm;
mod query;
mod rlm;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::program::excerpt;
use crate::job::{Amount, suggestion};
use crate::ledger::{Checkout, Feature};
pub use query::Query;

pub const MAX_STATUS_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Flexlm,
    Rlm,
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Format::Flexlm => "flexlm",
            Format::Rlm => "rlm",
        })
    }
}

#[derive(Debug, Default)]
pub struct Status {
    /// An error says why a feature has no count.
    pub features: BTreeMap<String, Result<Feature, String>>,
    /// The first line that tells of a server or a vendor's daemon that is down.
    trouble: Option<String>,
}

impl Status {
    /// An error means that every count is unknown.
    pub fn read(format: Format, output: &[u8]) -> Result<Status> {
        ensure!(
            output.len() <= MAX_STATUS_BYTES,
            "the status is over {} MiB",
            MAX_STATUS_BYTES >> 20
        );
        let text = String::from_utf8_lossy(output);
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        let lines = lines.map(|line| line.split_whitespace().join(" "));
        let mut lines = lines.filter(|line| !line.is_empty()).peekable();
        let Some(first) = lines.peek().map(|line| excerpt(line)) else {
            bail!("the status is empty");
        };
        let mut status = match format {
            Format::Flexlm => flexlm::read(lines),
            Format::Rlm => rlm::read(lines),
        };
        if let Some(trouble) = &status.trouble {
            ensure!(status.features.values().any(Result::is_ok), "{trouble}");
        }
        ensure!(!status.features.is_empty(), "no {format} features in the status: {first:.80}");
        status.features.values_mut().flatten().for_each(|it| make_ids_unique(&mut it.checkouts));
        Ok(status)
    }

    pub fn feature(&self, name: &str) -> Result<Feature, String> {
        self.features.get(name).cloned().unwrap_or_else(|| {
            let nearest = suggestion(name, self.features.keys().map(String::as_str));
            let trouble = self.trouble.iter().map(|trouble| format!(" ({trouble})")).join("");
            let hint = nearest.iter().map(|it| format!("; did you mean {it:?}?")).join("");
            Err(format!("the server has no feature {name:?}{trouble}{hint}"))
        })
    }

    /// Adds a pool to what is known of its feature.
    fn add(&mut self, name: &str, pool: Result<Feature, String>) {
        match (self.features.get_mut(name), pool) {
            (Some(Ok(sum)), Ok(pool)) => {
                sum.total = sum.total.zip(pool.total).map(|(a, b)| a + b);
                sum.in_use += pool.in_use;
                sum.checkouts.extend(pool.checkouts);
            }
            // An expired pool does not spoil a good one.
            (Some(_), Err(_)) => {}
            (_, pool) => drop(self.features.insert(name.into(), pool)),
        }
    }

    fn note_trouble(&mut self, line: &str) {
        self.trouble.get_or_insert_with(|| excerpt(line));
    }
}

fn seats(word: &str) -> Option<Amount> {
    word.parse().ok().map(Amount::whole)
}

fn checkout(user: &str, host: &str, handle: &str, start: &str, amount: Amount) -> Checkout {
    let id = crc32fast::hash([user, host, handle, start].join("\n").as_bytes());
    Checkout { id, user: excerpt(user), host: excerpt(host), amount }
}

/// One handle can hold seats from several pools, with a line for each.
fn make_ids_unique(checkouts: &mut [Checkout]) {
    let mut repeats = HashMap::new();
    for checkout in checkouts {
        let earlier = repeats.entry(checkout.id).and_modify(|count| *count += 1).or_insert(0);
        checkout.id = checkout.id.wrapping_add(*earlier);
    }
}

/// "in use/total", then each checkout.
#[cfg(test)]
fn summary(status: &Status, name: &str) -> String {
    status.feature(name).map_or_else(
        |why| why,
        |feature| {
            let total = feature.total.map_or("any".into(), |total| total.to_string());
            let users = feature
                .checkouts
                .iter()
                .map(|it| format!(", {}@{} {}", it.user, it.host, it.amount));
            format!("{}/{total}{}", feature.in_use, String::from_iter(users))
        },
    )
}
