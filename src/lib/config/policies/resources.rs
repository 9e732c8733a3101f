//! The Resource, ResourceMap and ReservationUsage sections, which together describe a resource.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::cells::{self, flag, is_all, words};
use super::lines::{Line, Warnings, quoted};
use super::table::{Cell, Row, Table};
use crate::config::{Period, Policy, Reports, Resource, Source};
use crate::job::{Amount, Name, Per, check_resource_name, suggestion};

const RESOURCE_KEYS: [&str; 7] =
    ["RESOURCENAME", "TYPE", "INTERVAL", "INCREASING", "CONSUMABLE", "RELEASE", "DESCRIPTION"];

/// What the sections read so far have said.
#[derive(Default)]
pub struct Declared<'a> {
    by_name: BTreeMap<&'a str, Declaration<'a>>,
    /// For the resources that have none of their own.
    pub general_policy: Option<Policy>,
}

struct Declaration<'a> {
    line: &'a Line<'a>,
    /// Of its row in a ResourceMap.
    map_line: Option<usize>,
    /// It stays declared, so that rows which name it cause no second complaint.
    is_ignored: bool,
    resource: Resource,
}

/// One `value@[hosts]` of a LOCATION.
struct Pool<'a> {
    total: Option<Amount>,
    hosts: Vec<&'a str>,
}

impl<'a> Declared<'a> {
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Resource> {
        self.by_name.get_mut(name).map(|declaration| &mut declaration.resource)
    }

    pub fn read_resources(&mut self, table: &Table<'a>, warnings: &mut Warnings) -> Result<()> {
        table.check_keys(&RESOURCE_KEYS, warnings)?;
        for row in &table.rows {
            let Cell { text: name, line, .. } = row.require("RESOURCENAME")?;
            line.blame(check_resource_name(name))?;
            if let Some(first) = self.by_name.get(name).map(|it| it.line.number) {
                let message = format!("{name} is already declared on line {first}; remove one");
                return Err(line.error(message));
            }
            let resource = resource(row, warnings)?;
            let obstacle = obstacle_to_booking(row)?;
            if let Some(obstacle) = obstacle {
                warnings.add(line, format!("{name} is ignored, since {obstacle}"));
            }
            let is_ignored = obstacle.is_some();
            self.by_name.insert(name, Declaration { line, map_line: None, is_ignored, resource });
        }
        Ok(())
    }

    pub fn read_map(&mut self, table: &Table, warnings: &mut Warnings) -> Result<()> {
        table.check_keys(&["RESOURCENAME", "LOCATION"], warnings)?;
        for row in &table.rows {
            let Cell { text: name, line, .. } = row.require("RESOURCENAME")?;
            let Some(declaration) = self.by_name.get_mut(name) else {
                let advice = match suggestion(name, self.by_name.keys().copied()) {
                    Some(nearest) => format!("did you mean {nearest:?}?"),
                    None => "add it to a Resource section".to_owned(),
                };
                return Err(line.error(format!("{} is not declared; {advice}", quoted(name))));
            };
            if let Some(first) = declaration.map_line.replace(line.number) {
                let message = format!("{name} is already mapped on line {first}; remove one");
                return Err(line.error(message));
            }
            if !declaration.is_ignored {
                declaration.locate(name, row.require("LOCATION")?, warnings)?;
            }
        }
        Ok(())
    }

    pub fn read_usage(&mut self, table: &Table, warnings: &mut Warnings) -> Result<()> {
        table.check_keys(&["RESOURCE", "METHOD"], warnings)?;
        for row in &table.rows {
            let Cell { text: name, line, .. } = row.require("RESOURCE")?;
            let per = row.parse("METHOD", method)?;
            match self.get_mut(name) {
                Some(resource) if resource.per.is_some() && resource.per != per => {
                    return Err(line.error(format!("{name} already has a METHOD; remove one")));
                }
                Some(resource) => resource.per = per,
                None => warnings.add(line, ignored_as_undeclared("METHOD", name)),
            }
        }
        Ok(())
    }

    pub fn into_resources(self, warnings: &mut Warnings) -> BTreeMap<Name, Resource> {
        let kept = self.by_name.into_iter().filter(|(_, declaration)| !declaration.is_ignored);
        kept.map(|(name, Declaration { line, resource, .. })| {
            if resource.source == Some(Source::Fixed) && resource.total.is_none() {
                let advice = "give it one with `gres set`, or add a row to ResourceMap";
                warnings.add(line, format!("{name} has no total; {advice}"));
            }
            (name.into(), Resource { policy: resource.policy.or(self.general_policy), ..resource })
        })
        .collect()
    }
}

impl Declaration<'_> {
    fn locate(&mut self, name: &str, location: Cell, warnings: &mut Warnings) -> Result<()> {
        let is_static = self.resource.source == Some(Source::Fixed);
        let pools = location.parse(pools)?;
        if pools.iter().any(|pool| pool.total.is_some() != is_static) {
            return Err(location.line.error(match is_static {
                true => format!("{name} has no INTERVAL, so it needs a total, as in (20@[all])"),
                false => format!("{name} has an INTERVAL, so a script counts it; write ([all])"),
            }));
        }
        let reason = "gridmill has one pool for all hosts";
        match pools.as_slice() {
            [pool] if !pool.hosts.iter().any(|host| host.eq_ignore_ascii_case("default")) => {
                self.resource.total = pool.total;
                if !pool.hosts.iter().copied().all(is_all) {
                    let message = format!("the host list of {name} is ignored, since {reason}");
                    warnings.add(location.line, message);
                }
            }
            _ => {
                self.is_ignored = true;
                let message = format!(
                    "{name} is ignored, since {reason}, and merging its pools could overbook one; \
                     declare a resource for each"
                );
                warnings.add(location.line, message);
            }
        }
        Ok(())
    }
}

pub fn ignored_as_undeclared(setting: &str, name: &str) -> String {
    format!("the {setting} of {} is ignored, since this file does not declare it", quoted(name))
}

fn resource(row: &Row, warnings: &mut Warnings) -> Result<Resource> {
    let interval = row.parse("INTERVAL", seconds)?;
    let counts_use = row.parse("INCREASING", flag)? == Some(true);
    if counts_use && interval.is_none() {
        let message = "INCREASING is ignored, since there is no INTERVAL and so no script";
        warnings.add(row.require("INCREASING")?.line, message);
    }
    Ok(Resource {
        description: row.get("DESCRIPTION").map(|cell| cell.text.split_whitespace().join(" ")),
        source: Some(if interval.is_some() { Source::Elim } else { Source::Fixed }),
        reports: (counts_use && interval.is_some()).then_some(Reports::Used),
        interval,
        release: row.parse("RELEASE", flag)?,
        ..Resource::default()
    })
}

fn obstacle_to_booking(row: &Row) -> Result<Option<&'static str>> {
    Ok(match (row.parse("TYPE", is_numeric)?, row.parse("CONSUMABLE", flag)?) {
        (None, _) => Some("without a TYPE it is Boolean, and only Numeric ones can be booked"),
        (Some(false), _) => Some("only Numeric resources can be booked"),
        (Some(true), Some(false)) => Some("CONSUMABLE = N says that it cannot be booked"),
        (Some(true), _) => None,
    })
}

fn is_numeric(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "numeric" => Ok(true),
        "boolean" | "string" => Ok(false),
        _ => bail!("write Numeric, Boolean or String, not {}", quoted(text)),
    }
}

fn seconds(text: &str) -> Result<Period> {
    let seconds = text.parse::<NonZeroU32>().ok().with_context(|| {
        format!("write whole seconds from 1, or () for a fixed total, not {}", quoted(text))
    })?;
    Ok(Period(seconds.get().into()))
}

fn method(text: &str) -> Result<Per> {
    let advice = "write PER_JOB, PER_HOST, PER_SLOT or PER_TASK";
    text.parse().map_err(|_| anyhow!("{advice}, not {}", quoted(text)))
}

fn pools(text: &str) -> Result<Vec<Pool<'_>>> {
    let misshapen = || format!("write (20@[all]) or ([all]), not {}", quoted(text));
    let (pairs, after) = cells::bracketed(text)?;
    ensure!(after.is_empty(), misshapen());
    let pools = pairs.into_iter().map(|(before, inside)| {
        let total = before.strip_suffix('@').map(str::parse).transpose()?;
        let hosts = words(inside).collect_vec();
        ensure!(!hosts.is_empty() && (total.is_some() || before.is_empty()), misshapen());
        Ok(Pool { total, hosts })
    });
    pools.collect()
}
