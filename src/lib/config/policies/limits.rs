//! The Limit section: whom each limit covers, and what it caps.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::cells::{self, is_all, words};
use super::lines::{Warnings, hint, quoted};
use super::table::{Cell, Row, Table};
use crate::config::{Consumers, Limit};
use crate::job::units::parse_megabytes;
use crate::job::{Amount, Name, check_resource_name};

const CONSUMERS: &[&str] =
    &["USERS", "PER_USER", "PROJECTS", "PER_PROJECT", "QUEUES", "PER_QUEUE", "HOSTS"];
const UNSUPPORTED_CONSUMERS: &[&str] =
    &["PER_HOST", "APPS", "PER_APP", "LIC_PROJECTS", "PER_LIC_PROJECT", "CLUSTERS", "PER_CLUSTER"];
const AMOUNTS: &[&str] = &["RESOURCE", "SLOTS", "JOBS", "MEM"];
const UNSUPPORTED_AMOUNTS: &[&str] = &["SWP", "TMP", "SLOTS_PER_PROCESSOR", "LICENSE", "FWD_TASKS"];
const UNSUPPORTED_SETTINGS: &[&str] = &["INELIGIBLE", "DESCRIPTION"];

pub fn read(table: &Table, warnings: &mut Warnings) -> Result<Vec<Limit>> {
    let supported = [&["NAME"], CONSUMERS, AMOUNTS].concat();
    let known =
        [&supported, UNSUPPORTED_CONSUMERS, UNSUPPORTED_AMOUNTS, UNSUPPORTED_SETTINGS].concat();
    // Ignoring a misspelt consumer would lay the limit on people for whom it was not meant.
    if let Some(key) = table.keys.iter().find(|key| !key.is_among(&known)) {
        let hint = hint(key.name, &known);
        return Err(key.line.error(format!("unknown key {:?}; {hint}", key.name)));
    }
    table.rows.iter().filter_map(|row| limit(row, warnings).transpose()).collect()
}

/// None if it cannot be honoured.
fn limit(row: &Row, warnings: &mut Warnings) -> Result<Option<Limit>> {
    let memory_percentage = row.get("MEM").filter(|cell| cell.text.ends_with('%'));
    let limit = Limit {
        name: match row.get("NAME") {
            Some(cell) => cell.text.split_whitespace().join(" "),
            None => format!("line {}", row.line.number),
        },
        users: consumers(row, "USERS", "PER_USER")?,
        projects: consumers(row, "PROJECTS", "PER_PROJECT")?,
        queues: consumers(row, "QUEUES", "PER_QUEUE")?,
        resources: row.parse("RESOURCE", resource_caps)?.unwrap_or_default(),
        jobs: row.parse("JOBS", count)?,
        slots: row.parse("SLOTS", count)?,
        memory_mb: if memory_percentage.is_some() { None } else { row.parse("MEM", megabytes)? },
    };
    let title = format!("limit {}", quoted(&limit.name));
    if given(row, &[CONSUMERS, UNSUPPORTED_CONSUMERS]).is_empty() {
        let advice = "add one such as USERS = all or PER_PROJECT = all";
        return Err(row.line.error(format!("{title} has no consumer; {advice}")));
    }
    if given(row, &[AMOUNTS, UNSUPPORTED_AMOUNTS]).is_empty() {
        let advice = "add RESOURCE, SLOTS, JOBS or MEM";
        return Err(row.line.error(format!("{title} has no amount; {advice}")));
    }

    let some_hosts = row.get("HOSTS").filter(|cell| !words(cell.text).all(is_all));
    if let Some(cell) = some_hosts.or(given(row, &[UNSUPPORTED_CONSUMERS]).pop()) {
        let key = cell.key.to_uppercase();
        let reason = format!("gridmill counts by user, project and queue, not by {key}");
        warnings.add(cell.line, format!("{title} is ignored, since {reason}"));
        return Ok(None);
    }

    let has_cap = limit.binds_every_job() || !limit.resources.is_empty();
    let unsupported = given(row, &[UNSUPPORTED_AMOUNTS, UNSUPPORTED_SETTINGS]);
    let unsupported = unsupported.iter().map(|cell| (cell.line, cell.key.to_uppercase()));
    let percentage = memory_percentage.map(|cell| (cell.line, "MEM as a percentage".to_owned()));
    for (line, what) in unsupported.chain(percentage) {
        let ignored = if has_cap { "that part of" } else { "all of" };
        warnings.add(line, format!("gridmill has no {what}, so {ignored} {title} is ignored"));
    }
    Ok(has_cap.then_some(limit))
}

fn given<'a>(row: &Row<'a>, key_lists: &[&[&str]]) -> Vec<Cell<'a>> {
    key_lists.iter().copied().flatten().filter_map(|key| row.get(key)).collect()
}

fn consumers(row: &Row, together: &str, each: &str) -> Result<Consumers> {
    match (row.get(together), row.get(each)) {
        (None, None) => Ok(Consumers::default()),
        (Some(cell), None) => cell.parse(names),
        (None, Some(cell)) => Ok(Consumers { each: true, ..cell.parse(names)? }),
        (Some(_), Some(cell)) => Err(cell.line.error(format!(
            "give either {together}, for one cap on them together, or {each}, for a cap on each"
        ))),
    }
}

fn names(text: &str) -> Result<Consumers> {
    let (mut only, mut except) = (Vec::new(), Vec::new());
    for word in words(text) {
        let excluded = word.strip_prefix('~');
        let name = excluded.unwrap_or(word);
        let plain =
            !name.is_empty() && !name.contains(['(', ')', '[', ']', '#', '=', '~', '"', '\'']);
        ensure!(
            plain && !excluded.is_some_and(is_all),
            "{} is not a name; write names, all or ~NAME, with blanks between them and no quotes",
            quoted(word)
        );
        if excluded.is_some() { except.push(name.to_owned()) } else { only.push(name.to_owned()) }
    }
    ensure!(!only.is_empty() || !except.is_empty(), "nobody is named; write names, or all");
    let is_everyone = only.is_empty() || only.iter().any(|name| is_all(name));
    Ok(Consumers { each: false, only: (!is_everyone).then_some(only), except })
}

fn resource_caps(text: &str) -> Result<BTreeMap<Name, Amount>> {
    let misshapen = || format!("write [NAME,AMOUNT] for each resource, not {}", quoted(text));
    let (pairs, after) = cells::bracketed(text)?;
    let mut caps = BTreeMap::new();
    for part in pairs.into_iter().flat_map(<[&str; 2]>::from).chain([after]) {
        let mut items = part.split(['=', ':']).flat_map(words);
        while let Some(name) = items.next() {
            let amount = items.next().with_context(misshapen)?;
            check_resource_name(name)?;
            let is_new = caps.insert(name.into(), amount.parse()?).is_none();
            ensure!(is_new, "{name} is capped twice; remove one");
        }
    }
    ensure!(!caps.is_empty(), misshapen());
    Ok(caps)
}

fn count(text: &str) -> Result<Amount> {
    let count = text.parse().ok().map(Amount::whole);
    count.with_context(|| format!("write a whole number from 0, not {}", quoted(text)))
}

fn megabytes(text: &str) -> Result<Amount> {
    let size = parse_megabytes(text).ok().map(Amount::whole);
    size.with_context(|| format!("write MiB, or a size such as 8G, not {}", quoted(text)))
}
