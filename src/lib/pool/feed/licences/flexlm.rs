//! Reading the output of `lmutil lmstat -a`.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv4Addr;

use itertools::Itertools;

use super::{Status, checkout, excerpt, seats};
use crate::job::Amount;
use crate::ledger::{Checkout, Feature};

const SIGNS_OF_TROUBLE: [&str; 6] =
    ["error getting status", "cannot ", " is down", "not running", "not responding", ": no socket"];

/// A "Users of" line, and the checkouts below it.
struct Block {
    server: String,
    name: String,
    feature: Result<Feature, String>,
}

/// Takes lines whose words are one blank apart.
pub fn read(lines: impl Iterator<Item = String>) -> Status {
    let mut status = Status::default();
    let mut blocks = Vec::<Block>::new();
    let mut server = String::new();
    for line in lines {
        if let Some(addresses) = line.strip_prefix("License server status:") {
            server = server_key(addresses);
        } else if let Some((name, counts)) = header(&line) {
            let feature = totals(counts).ok_or_else(|| excerpt(&line));
            blocks.push(Block { server: server.clone(), name: name.into(), feature });
        } else if let Some(checkout) = checkout_line(&line) {
            if let Some(Block { feature: Ok(feature), .. }) = blocks.last_mut() {
                if feature.total.is_none() {
                    feature.in_use += checkout.amount;
                }
                feature.checkouts.push(checkout);
            }
        } else if SIGNS_OF_TROUBLE.iter().any(|sign| line.to_lowercase().contains(sign)) {
            // One of three redundant servers may be down harmlessly. The vendor's daemon may not.
            status.trouble.take_if(|_| line.contains("vendor daemon"));
            status.note_trouble(&line);
        }
    }
    // A server repeats a header for each licence line, but two servers have seats of their own.
    let mut pools = BTreeMap::new();
    for Block { server, name, feature } in blocks {
        // While a daemon is down, lmstat may list its features as having no seats.
        let feature = match (feature, &status.trouble) {
            (Ok(it), Some(trouble)) if it.total == Some(Amount::ZERO) => Err(trouble.clone()),
            (feature, _) => feature,
        };
        let total = feature.as_ref().ok().map(|feature| feature.total);
        match (pools.get_mut(&(name.clone(), server.clone(), total)), feature) {
            (Some(Ok(first)), Ok(again)) => merge_repeat(first, again),
            (_, feature) => drop(pools.insert((name, server, total), feature)),
        }
    }
    pools.into_iter().for_each(|((name, ..), pool)| status.add(&name, pool));
    status
}

fn merge_repeat(first: &mut Feature, again: Feature) {
    first.in_use = first.in_use.max(again.in_use);
    let known: HashSet<u32> = first.checkouts.iter().map(|checkout| checkout.id).collect();
    first.checkouts.extend(again.checkouts.into_iter().filter(|it| !known.contains(&it.id)));
}

/// The same for a server that a search path names twice, with and without its domain.
fn server_key(addresses: &str) -> String {
    let shorten = |address: &str| {
        let (port, host) = address.trim().split_once('@').unwrap_or(("", address));
        let is_name = host.parse::<Ipv4Addr>().is_err();
        let host = host.split_once('.').filter(|_| is_name).map_or(host, |(short, _)| short);
        format!("{port}@{}", host.to_lowercase())
    };
    addresses.split(',').map(shorten).sorted().join(",")
}

fn header(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_prefix("Users of ")?;
    let (name, counts) = rest.split_once(": ").or_else(|| rest.split_once(':'))?;
    (!name.is_empty() && !name.contains(' ')).then_some((name, counts))
}

/// From `(Total of 9 licenses issued; Total of 1 license in use)`.
fn totals(counts: &str) -> Option<Feature> {
    if counts.starts_with("(Uncounted") {
        return Some(Feature::default());
    }
    let total_of = |what: &str| {
        let clause = counts.split("Total of ").skip(1).find(|clause| clause.contains(what))?;
        seats(clause.split_once(' ').filter(|(_, rest)| rest.starts_with(char::is_alphabetic))?.0)
    };
    // Reserved seats count as in use, and some versions give them apart.
    let reserved = total_of(" reserved").filter(|_| counts.contains("non-reserved"));
    let in_use = total_of(" in use")? + reserved.unwrap_or_default();
    Some(Feature { total: Some(total_of(" issued")?), in_use, checkouts: Vec::new() })
}

/// From `user host display (v1.0) (server/port handle), start Fri 10/20 9:56, 16 licenses`.
/// Reservations and queued requests have no start.
fn checkout_line(line: &str) -> Option<Checkout> {
    let (front, back) = line.rsplit_once("), start ")?;
    let (front, connection) = front.rsplit_once(" (")?;
    let (user, host) = user_and_host(front.rsplit_once(" (v").map_or(front, |(who, _)| who))?;
    let mut clauses = back.split([',', '(']).map(str::trim);
    let start = clauses.next()?;
    let amount = clauses.find_map(|clause| seats(clause.split_once(" license")?.0));
    let handle = connection.rsplit(' ').next()?;
    Some(checkout(&user, host, handle, start, amount.unwrap_or(Amount::whole(1))))
}

/// A user's name and a display can both be several words, and nothing marks the host between.
fn user_and_host(who: &str) -> Option<(String, &str)> {
    let words: Vec<&str> = who.split(' ').collect();
    let is_capitalised = |word: &str| {
        let mut letters = word.trim_end_matches('.').chars();
        letters.next().is_some_and(char::is_uppercase) && letters.all(char::is_lowercase)
    };
    let precedes_display =
        |place: &usize| words[place + 1] == words[*place] || words[place + 1].starts_with("/dev/");
    let last_with_display = words.len().saturating_sub(2);
    let place = (1..=last_with_display).find(precedes_display).unwrap_or_else(|| {
        let full_name = words.iter().take_while(|word| is_capitalised(word)).count();
        full_name.min(last_with_display).max(1)
    });
    let host = words.get(place)?;
    Some((words[..place].join(" "), host))
}

#[cfg(test)]
mod tests {
    use super::super::{Format, summary};
    use super::*;

    const STATUS: &str = r#"
License server status: 1700@east,1700@west,1700@north
east: license server UP (MASTER) v11.1
north: Cannot connect to license server system. (-15,570)
  acme: UP v11.1
Users of mesh:  (Total of 30 licenses issued;  Total of 12 licenses in use)
  "mesh" v4.0, vendor: acme, expiry: 1-jan-0
    ada n1 /dev/tty (v4.0) (east/1700 11), start Mon 3/2 8:00, 4 licenses  (linger: 5 / 9)
    bo n2.lab (v4.0) (east/1700 12), start Mon 3/2 8:05, PID: 77
    Mary Ann Lee pc7 x(v!) y (v4.0) (east/1700 13), start Mon 3/2 8:06
    jo king pc8 pc8 (v4.0) (east/1700 14), start Mon 3/2 8:07
    di n4 build 2.1 (v4.0) (east/1700 15), start Mon 3/2 8:08
	4 RESERVATIONs for GROUP lab (east/1700)
    cy n3 n3 (v4.0) (east/1700 16) queued for 20 licenses
Users of view:  (Uncounted, node-locked)
    ada n1 n1 (v1) (east/1700 17), start Mon 3/2 9:00
Users of old:  (Error: 2 licenses, unsupported by licensed server)
Users of cut:  (Total of 30 licenses issued;  Total of 1"#;

    fn status(text: &str) -> Status {
        Status::read(Format::Flexlm, text.as_bytes()).unwrap()
    }

    fn served(server: &str, total: u32, in_use: u32) -> String {
        format!(
            "License server status: {server}\nUsers of mesh: (Total of {total} licenses issued; \
             Total of {in_use} license in use)\n ada n1 n1 (v1) (s/1 {total}), start Mon 3/2 8:00\n"
        )
    }

    #[test]
    fn counts_come_from_headers_and_checkouts_from_lines_with_a_start() {
        for text in [STATUS.into(), STATUS.replace('\n', "\r\n\r\n").replace(' ', "\t")] {
            let status = status(&text);
            assert_eq!(
                summary(&status, "mesh"),
                "12/30, ada@n1 4, bo@n2.lab 1, Mary Ann Lee@pc7 1, jo king@pc8 1, di@n4 1"
            );
            assert_eq!(summary(&status, "view"), "1/any, ada@n1 1");
            assert!(summary(&status, "old").contains("unsupported by licensed server"));
            assert!(status.feature("cut").is_err());
            assert!(summary(&status, "MESH").ends_with("did you mean \"mesh\"?"));
        }
    }

    #[test]
    fn a_checkout_keeps_its_id_while_it_lasts() {
        let id = |text: &str| status(text).feature("mesh").unwrap().checkouts[0].id;
        let later = STATUS.replace("4 licenses  (linger: 5", "6 licenses  (linger: 8");
        assert_eq!(id(STATUS), id(&later.replace("(east/", "(west/")));
        assert_ne!(id(STATUS), id(&STATUS.replace("1700 11", "1700 21")));
    }

    #[test]
    fn a_repeat_counts_once_and_another_server_adds() {
        let sum = |other: String| summary(&status(&(served("1@east", 5, 1) + &other)), "mesh");
        assert_eq!(sum(served("1@east", 5, 1)), "1/5, ada@n1 1");
        assert_eq!(sum(served("1@East.lab", 5, 2)), "2/5, ada@n1 1");
        assert_eq!(sum(served("1@west", 5, 1)), "2/10, ada@n1 1, ada@n1 1");
    }

    #[test]
    fn seats_that_are_reserved_apart_are_in_use() {
        let text = "Users of mesh: (Total of 9 licenses issued; Total of 2 floating non-reserved \
                    licenses in use) (Total of 1 user queued; Total of 3 licenses reserved)";
        assert_eq!(summary(&status(text), "mesh"), "5/9");
    }

    #[test]
    fn a_failure_is_never_zero() {
        let down = "east: license server UP\nacme: The desired vendor daemon is down. (-97,121)\n";
        for (text, message) in [
            ("Error getting status: Cannot find license file. (-1,359)".into(), "(-1,359)"),
            (down.into(), "daemon is down"),
            (format!("{down}Users of mesh: Cannot get users of mesh"), "daemon is down"),
            (format!("{down}{}", served("1@east", 0, 0)), "daemon is down"),
            ("<html>".into(), "no flexlm features in the status: <html>"),
            (String::new(), "empty"),
        ] {
            let error = Status::read(Format::Flexlm, text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        let other_vendor = status(&format!("{down}{}", served("1@east", 5, 1)));
        assert!(summary(&other_vendor, "flow").contains("daemon is down"));
    }

    #[test]
    fn output_cut_anywhere_gives_the_right_count_or_none() {
        for length in 0..STATUS.len() {
            let status = Status::read(Format::Flexlm, &STATUS.as_bytes()[..length]);
            if let Ok(Ok(mesh)) = status.map(|status| status.feature("mesh")) {
                assert_eq!((mesh.in_use, mesh.total), (Amount::whole(12), Some(Amount::whole(30))));
            }
        }
    }
}
