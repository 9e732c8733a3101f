//! Reading the output of `rlmutil rlmstat -a`.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{Status, checkout, excerpt, seats};
use crate::job::Amount;
use crate::ledger::{Checkout, Feature};

const SIGNS_OF_TROUBLE: [&str; 4] =
    ["error connecting", "communications error", "connection refused", "server is down"];

struct Usage {
    checkout: Checkout,
    /// Lines that agree in this may be sharing a seat.
    seat: String,
}

/// Takes lines whose words are one blank apart.
pub fn read(lines: impl Iterator<Item = String>) -> Status {
    let mut status = Status::default();
    let mut usages = BTreeMap::<String, Vec<Usage>>::new();
    let mut unreadable = Vec::new();
    let mut headings = HashSet::new();
    // A search path can name one server twice.
    let mut is_repeat = false;
    let mut lines = lines.peekable();
    while let Some(line) = lines.next() {
        if line.contains(" license pool status on ") || line.contains(" license usage status on ") {
            is_repeat = !headings.insert(line);
        } else if let Some(vendor) = stopped_vendor(&line) {
            status.note_trouble(&format!("the ISV server {vendor} is not running"));
        } else if SIGNS_OF_TROUBLE.iter().any(|sign| line.to_lowercase().contains(sign)) {
            status.note_trouble(&line);
        } else if is_repeat {
            continue;
        } else if let Some((product, usage)) = usage_line(&line) {
            usages.entry(product.into()).or_default().push(usage);
        } else if let Some(product) = pool_line(&line) {
            match lines.next_if(|next| next.to_lowercase().contains("count")) {
                Some(next) => match counts(&next) {
                    Some(pool) => status.add(product, Ok(pool)),
                    None => unreadable.push((product.to_owned(), next)),
                },
                // The banner, `rlmutil v15.2`, looks like a pool.
                None if headings.is_empty() || product == "rlmutil" => {}
                None => unreadable.push((product.to_owned(), line.clone())),
            }
        }
    }
    for (product, usages) in usages {
        if let Some(Ok(feature)) = status.features.get_mut(&product) {
            feature.checkouts = without_shared(usages, feature.in_use);
        }
    }
    // The sum of the other pools would be wrong.
    for (product, line) in unreadable {
        let why = format!("cannot read the count of a pool: {}", excerpt(&line));
        status.features.insert(product, Err(why));
    }
    status
}

/// From a row of the table of vendors: name, port, running, restarts.
fn stopped_vendor(line: &str) -> Option<&str> {
    let (vendor, _, running, _) = line.split(' ').collect_tuple()?;
    (running == "No").then_some(vendor)
}

/// From `solver v3.0` or `solver v3.0, pool: 1`.
fn pool_line(line: &str) -> Option<&str> {
    let (product, version) = line.split(',').next()?.split(' ').collect_tuple()?;
    version.strip_prefix('v')?.starts_with(|c: char| c.is_ascii_digit()).then_some(product)
}

/// From `count: 9, # reservations: 0, inuse: 2, exp: permanent` or `UNCOUNTED, inuse: 2`.
fn counts(line: &str) -> Option<Feature> {
    let field = |key: &str| line.split(", ").find_map(|field| seats(field.strip_prefix(key)?));
    let total = match line.to_lowercase().contains("uncounted") {
        true => None,
        // With no expiry, the line may have been cut in the middle of a number.
        false => Some(field("count: ").filter(|_| line.contains(", exp"))?),
    };
    Some(Feature { total, in_use: field("inuse: ")?, checkouts: Vec::new() })
}

/// From `solver v3.0: user@host 29/0 at 11/01 09:01 (handle: 15a)`.
fn usage_line(line: &str) -> Option<(&str, Usage)> {
    let (front, handle) = line.rsplit_once(" (handle: ")?;
    let (front, start) = front.rsplit_once(" at ")?;
    let (front, held) = front.rsplit_once(' ')?;
    let (pool, who) = front.split_once(": ")?;
    let (user, host) = who.rsplit_once('@')?;
    let amount = seats(held.split_once('/')?.0).filter(|amount| !amount.is_zero())?;
    let checkout = checkout(user, host, handle.split(')').next()?, start, amount);
    Some((pool.split(' ').next()?, Usage { checkout, seat: format!("{front} {held}") }))
}

/// A seat that one user's programs share on one host has a line for each, and counts once.
fn without_shared(usages: Vec<Usage>, in_use: Amount) -> Vec<Checkout> {
    let mut excess = usages.iter().map(|usage| usage.checkout.amount).sum::<Amount>() - in_use;
    let mut seen = HashSet::new();
    let mut checkouts = Vec::new();
    for Usage { checkout, seat } in usages {
        if !seen.insert(seat) && checkout.amount <= excess {
            excess -= checkout.amount;
        } else {
            checkouts.push(checkout);
        }
    }
    checkouts
}

#[cfg(test)]
mod tests {
    use super::super::{Format, summary};
    use super::*;

    const STATUS: &str = "rlmutil v14.0
  acme 4100 Yes 0
  acme license pool status on east (port 4100)
  mesh v1.0, pool: 1
      count: 10, # reservations: 0, inuse: 4, exp: permanent
      obsolete: 0, min_remove: 120, total checkouts: 900
  paint v1.0
      count: 3, # reservations: 0, inuse: 1, exp: 1-jan-2099
  view v2.0, pool: 3
      UNCOUNTED, inuse: 2
  mesh v2.0, pool: 4
      count: 5, # reservations: 0, inuse: 1, exp: permanent
  acme license usage status on east (port 4100)
  mesh v1.0: ada@n1 2/0 at 03/02 08:00  (handle: 4a)
  mesh v1.0: ada@n1 2/0 at 03/02 08:00  (handle: 4b)
  mesh v2.0: Bo Lee@n2.lab 1/0 at 03/02 08:10  (handle: 4c)
  paint v1.0: cy@n3 1/0 at 03/02 08:20  (handle: 4d)
  paint v1.0: cy@n3 1/0 at 03/02 08:25  (handle: 4e)
";

    #[test]
    fn pools_add_up_and_a_shared_seat_counts_once() {
        for text in [STATUS.into(), STATUS.repeat(2), STATUS.replace('\n', "\r\n\r\n")] {
            let status = Status::read(Format::Rlm, text.as_bytes()).unwrap();
            assert_eq!(status.features.len(), 3);
            assert_eq!(summary(&status, "mesh"), "5/15, ada@n1 2, ada@n1 2, Bo Lee@n2.lab 1");
            assert_eq!(summary(&status, "paint"), "1/3, cy@n3 1");
            assert_eq!(summary(&status, "view"), "2/any");
        }
    }

    #[test]
    fn an_unreadable_pool_spoils_only_its_product() {
        let text = STATUS.replace("count: 5,", "count: many,");
        let status = Status::read(Format::Rlm, text.as_bytes()).unwrap();
        assert!(summary(&status, "mesh").contains("count: many"));
        assert!(status.feature("paint").is_ok());
    }

    #[test]
    fn a_failure_is_never_zero() {
        for (text, message) in [
            ("rlmutil v14.0\nError connecting to \"acme\" server\nNo error\n", "Error connecting"),
            ("rlmutil v14.0\n acme 4100 No 3\n", "acme is not running"),
            ("rlmutil v14.0\n", "no rlm features"),
        ] {
            let error = Status::read(Format::Rlm, text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
