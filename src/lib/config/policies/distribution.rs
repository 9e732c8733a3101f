//! The section that says how clusters divide resources.
//!
//! LSF's spelling of it is unconfirmed, so keys and values are recognised by their stems, and what
//! is not understood gives a warning.

use anyhow::Result;
use itertools::Itertools;

use super::cells::{is_all, words};
use super::lines::{Line, Warnings, quoted};
use super::resources::{Declared, ignored_as_undeclared};
use super::table::{Row, Table};
use crate::config::Policy;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Policy,
    Resources,
    Label,
}

pub fn read(table: &Table, declared: &mut Declared, warnings: &mut Warnings) -> Result<()> {
    for key in table.keys.iter().filter(|key| role(key.name).is_none()) {
        key.warn_unknown(&["POLICY", "RESOURCES", "NAME", "DESCRIPTION"], warnings);
    }
    for row in &table.rows {
        let Some((policy, line)) = chosen_policy(row, warnings) else { continue };
        let lists = row.cells.iter().filter(|cell| role(cell.key) == Some(Role::Resources));
        let names = lists.flat_map(|cell| words(cell.text).map(|name| (name, cell.line)));
        let names = names.collect_vec();
        if names.iter().any(|(name, _)| name.starts_with('~')) {
            let advice = "give the exceptions a policy of their own";
            warnings.add(line, format!("this policy is ignored, since it uses ~; {advice}"));
            continue;
        }
        if names.is_empty() || names.iter().any(|(name, _)| is_all(name)) {
            settle(&mut declared.general_policy, policy, "all resources", line)?;
        }
        for (name, line) in names.into_iter().filter(|(name, _)| !is_all(name)) {
            match declared.get_mut(name) {
                Some(resource) => settle(&mut resource.policy, policy, name, line)?,
                None => warnings.add(line, ignored_as_undeclared("policy", name)),
            }
        }
    }
    Ok(())
}

/// The last stem decides, as in RESOURCE_DISTRIBUTION and DISTRIBUTED_RESOURCES.
fn role(key: &str) -> Option<Role> {
    let key = key.to_lowercase();
    if matches!(key.as_str(), "name" | "policy_name" | "description") {
        return Some(Role::Label);
    }
    let stems =
        [("policy", Role::Policy), ("distribut", Role::Policy), ("resource", Role::Resources)];
    let found = stems.into_iter().filter_map(|(stem, role)| Some((key.rfind(stem)?, role)));
    found.max_by_key(|(at, _)| *at).map(|(_, role)| role)
}

fn chosen_policy<'a>(row: &Row<'a>, warnings: &mut Warnings) -> Option<(Policy, &'a Line<'a>)> {
    let advice = "write POLICY = compete, even or fair";
    let cells = row.cells.iter().filter(|cell| role(cell.key) == Some(Role::Policy)).collect_vec();
    if cells.is_empty() {
        warnings.add(row.line, format!("this is ignored, since it names no policy; {advice}"));
    }
    let mut chosen = None;
    for cell in cells {
        match policy(cell.text) {
            Some(policy) if chosen.is_none() => chosen = Some((policy, cell.line)),
            _ => {
                let setting = format!("{} = {}", cell.key, quoted(cell.text));
                warnings.add(cell.line, format!("{setting} is ignored; {advice}, once"));
            }
        }
    }
    chosen
}

fn policy(text: &str) -> Option<Policy> {
    let text = text.to_lowercase();
    let stems = [("compet", Policy::Compete), ("even", Policy::Even), ("fair", Policy::Fair)];
    stems.into_iter().find(|(stem, _)| text.starts_with(stem)).map(|(_, policy)| policy)
}

fn settle(slot: &mut Option<Policy>, policy: Policy, subject: &str, line: &Line) -> Result<()> {
    match slot.replace(policy) {
        Some(earlier) if earlier != policy => {
            Err(line.error(format!("the policy of {subject} is already {earlier}; remove one")))
        }
        _ => Ok(()),
    }
}
