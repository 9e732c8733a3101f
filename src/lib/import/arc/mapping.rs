//! `[mapping]`, with the pools that it names and their leases.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use toml::Table;

use super::access::{self, table};
use super::{MAX_LIST, Step, absolute, number, period, stanza_name};
use crate::config::is_account;
use crate::import::Lease;

pub fn open(step: &mut Step, _: &str) -> Result<()> {
    step.differs(
        "other accounts than the manager's need a shared site, and whom no rule maps is refused",
    );
    Ok(())
}

pub fn rule(step: &mut Step, value: &str) -> Result<()> {
    if step.key.starts_with("policy_") {
        return policy(step, &value.to_lowercase());
    }
    let (group, rest) =
        value.split_once(char::is_whitespace).context("it must give a group, and more")?;
    let (group, rest) = (access::group(step, group)?, crate::import::unquoted(rest.trim()));
    let mut earlier = step.block.options.iter().filter(|it| it.spot < step.spot);
    let policy = earlier.rfind(|it| it.key == "policy_on_nomap");
    let goes_on = policy.is_some_and(|it| it.value.eq_ignore_ascii_case("continue"));
    let mut rule = match step.key {
        "map_to_user" => {
            let (user, unix_group) = rest.split_once(':').unwrap_or((rest, ""));
            if !unix_group.is_empty() {
                step.differs("jobs have the account's own groups");
            }
            if user == "nobody" {
                step.differs("a system account must be in allow of shared.toml");
            }
            table([("user", user.into())])
        }
        "map_to_pool" => table([("pool", pool(step, absolute(rest)?.as_ref())?.into())]),
        "map_with_file" => table([("file", absolute(rest)?.into())]),
        _ => {
            step.differs("it runs as the site's account, and %P has no private key");
            access::plugin(rest)?
        }
    };
    match (step.key.starts_with("map_with"), goes_on) {
        (true, false) => drop(rule.insert("last".into(), true.into())),
        (false, true) => step.differs("if no account can be had, no later rule is tried"),
        _ => {}
    }
    rule.insert("for".into(), vec![format!("@{group}")].into());
    step.draft.add(&["mapping"], rule)
}

fn policy(step: &mut Step, action: &str) -> Result<()> {
    ensure!(matches!(action, "stop" | "continue"), "it must be stop or continue");
    let later =
        step.block.options.iter().filter(|it| it.spot > step.spot && it.key.starts_with("map_"));
    match (step.key, action, later.take(2).count()) {
        (_, _, 0) => step.differs("no rule follows it"),
        ("policy_on_map", "continue", 2) => {
            bail!("the first rule that gives an account counts; reorder them")
        }
        ("policy_on_nogroup", "stop", 2) => {
            bail!("a rule for others is always passed over; narrow the later groups")
        }
        _ => {}
    }
    Ok(())
}

/// Makes its stanza unless an earlier rule has, and gives its name.
fn pool(step: &mut Step, directory: &Path) -> Result<String> {
    if let Some((_, name)) = step.draft.pools.iter().find(|it| it.0 == directory) {
        return Ok(name.clone());
    }
    ensure!(step.draft.pools.len() < MAX_LIST, "only the first {MAX_LIST} pools are read");
    let text = step.disk.read(&directory.join("pool"))?;
    let lines = text.lines().map(|it| it.trim_start_matches('\u{feff}').trim());
    let users = lines.filter(|it| !it.is_empty() && !it.starts_with('#')).unique().collect_vec();
    ensure!(users.iter().all(|it| is_account(it)), "its file pool has a line that is no account");
    let mut stanza = Table::from_iter([("users".into(), ranges(&users).into())]);
    let (mut leases, mut strays) = (Vec::new(), 0);
    for file in step.disk.list(directory)?.into_iter().filter(|it| it.name != "pool") {
        let text = step.disk.read(&directory.join(&file.name))?;
        if file.name == "config" {
            let mut pairs = text.lines().filter_map(|it| it.split_once('='));
            if let Some((_, days)) = pairs.rfind(|it| it.0.trim() == "timeout") {
                let seconds = number(days.trim())?.saturating_mul(86400).to_string();
                stanza.insert("lease".into(), period(&seconds)?.into());
            }
        } else if users.contains(&text.trim()) && file.name.contains(['=', ':']) {
            leases.push(Lease { user: text.trim().into(), holder: file.name, used: file.modified });
        } else {
            strays += 1;
        }
    }
    let base = directory.file_name().and_then(|it| stanza_name(&it.to_string_lossy()).ok());
    let base = base.unwrap_or("pool".into());
    let mut names = [base.clone()].into_iter().chain((2..).map(|it| format!("{base}-{it}")));
    let name = names.find(|it| step.draft.get(&["user_pool", it]).is_none()).unwrap_or(base);
    step.draft.set(&["user_pool", &name], stanza)?;
    if strays > 0 {
        step.differs(format!("{strays} of its files are no lease of one of its accounts"));
    }
    step.draft.leases.extend(leases);
    step.draft.pools.push((directory.into(), name.clone()));
    Ok(name)
}

/// `a01`, `a02` and `a03` become `a[01-03]`.
fn ranges(names: &[&str]) -> Vec<String> {
    let split = |name: &str| {
        let (head, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        Some((head.to_owned(), digits.len(), digits.parse::<u32>().ok()?))
    };
    let follows = |a: &&str, b: &&str| {
        split(a)
            .zip(split(b))
            .is_some_and(|(a, b)| (a.0, a.1, a.2.checked_add(1)) == (b.0, b.1, Some(b.2)))
    };
    let show = |run: &[&str]| match (split(run[0]), run) {
        (Some((head, ..)), [first, .., last]) => {
            format!("{head}[{}-{}]", &first[head.len()..], &last[head.len()..])
        }
        _ => run[0].into(),
    };
    names.chunk_by(follows).map(show).collect()
}
