//! The rules for the manager, mail, staging, the cache and what the site publishes.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use toml::Table;

use super::{Step, absolute, number, period};
use crate::job::units;

/// ARC's, by number and by name, and ours.
const LOG_LEVELS: [(&str, &str, &str); 6] = [
    ("0", "fatal", "error"),
    ("1", "error", "error"),
    ("2", "warning", "warn"),
    ("3", "info", "info"),
    ("4", "verbose", "debug"),
    ("5", "debug", "debug"),
];

pub fn log_level(step: &mut Step, level: &str) -> Result<()> {
    let found = LOG_LEVELS.iter().find(|it| it.0 == level || it.1.eq_ignore_ascii_case(level));
    step.draft.set(&["log_level"], found.context("it must be 0 to 5, or a name such as INFO")?.2)
}

pub fn lifetime(step: &mut Step, value: &str) -> Result<()> {
    let mut words = value.split_whitespace();
    let seconds = words.next().unwrap_or_default();
    ensure!(number(seconds)? > 0, "a lifetime of 0 would keep jobs for ever; give at least \"1s\"");
    if words.next().is_some() {
        step.differs("a job's record goes with its files, so the second time has no counterpart");
    }
    step.draft.set(&["lifetime"], period(seconds)?)
}

pub fn runtime_directory(step: &mut Step, path: &str) -> Result<()> {
    if !step.draft.rtes.is_empty() {
        step.differs("the enabled scripts are offered, by the links that --write makes in rte/");
        return Ok(());
    }
    step.differs(
        "every script in it is offered, since ARC's control directory shows none as enabled",
    );
    step.push(&["rte_dirs"], absolute(path)?)
}

pub fn mail(step: &mut Step, from: &str) -> Result<()> {
    let stanza = [("command", "/usr/sbin/sendmail"), ("from", from)];
    step.draft.set(&["mail"], Table::from_iter(stanza.map(|it| (it.0.into(), it.1.into()))))
}

pub fn cache_directory(step: &mut Step, value: &str) -> Result<()> {
    let mut words = value.split_whitespace();
    let (path, link) = (words.next().unwrap_or_default(), words.next());
    ensure!(
        !matches!(link, Some("drain" | "readonly")),
        "it takes no new files, and ARC's are not read"
    );
    ensure!(
        step.draft.get(&["cache", "directory"]).is_none(),
        "there is one cache; the first is used"
    );
    step.differs(
        "ARC's files in it are neither used nor cleaned, so empty it; high_watermark sets its size",
    );
    if link.is_some() {
        step.differs("jobs get copies, so the nodes need no path to it");
    }
    step.draft.set(&["cache", "directory"], absolute(path)?)
}

pub fn cache_lifetime(step: &mut Step, time: &str) -> Result<()> {
    // A bare number is seconds to ARC, and minutes to `parse_seconds`.
    let seconds = number(time).map(u64::from).or_else(|_| {
        ensure!(time.ends_with(char::is_alphabetic), "it must be seconds, or a time such as 30d");
        units::parse_seconds(time)
    })?;
    step.draft.set(&["cache", "lifetime"], units::show_seconds(seconds))
}

pub fn transfers(step: &mut Step, count: &str) -> Result<()> {
    step.draft.set(&["staging", "transfers"], number(count)?)
}

/// ARC counts the first attempt too.
pub fn retries(step: &mut Step, tries: &str) -> Result<()> {
    step.draft.set(&["staging", "retries"], number(tries)?.saturating_sub(1))
}

pub fn speed_control(step: &mut Step, value: &str) -> Result<()> {
    let words = value.split_whitespace().collect_tuple();
    let (speed, _, average, idle) = words.context("it must be four numbers")?;
    if number(speed)? > 0 || number(average)? > 0 {
        step.differs("a transfer fails only when it stalls, never for being slow");
    }
    step.draft.set(&["staging", "stall_timeout"], period(idle)?)
}

pub fn validity(step: &mut Step, seconds: &str) -> Result<()> {
    step.draft.set(&["info", "validity"], period(seconds)?)
}

pub fn host(step: &mut Step, name: &str) -> Result<()> {
    let earlier = step.draft.get(&["info", "host"]);
    ensure!(earlier.is_none_or(|it| it.as_str() == Some(name)), "[infosys/cluster] names another");
    step.draft.set(&["info", "host"], name)
}

pub fn alias(step: &mut Step, text: &str) -> Result<()> {
    ensure!(
        step.draft.get(&["info", "description"]).is_none(),
        "comment has become the description; the top-level key name takes a short name"
    );
    step.draft.set(&["info", "description"], text)
}

pub fn contact(step: &mut Step, address: &str) -> Result<()> {
    ensure!(
        step.draft.get(&["info", "contact"]).is_none(),
        "there is one contact; the first is used"
    );
    step.draft.set(&["info", "contact"], address)
}

/// `architecture` and `opsys`.
pub fn platform(step: &mut Step, value: &str) -> Result<()> {
    ensure!(
        !value.eq_ignore_ascii_case("adotf"),
        "gridmill detects it, so there is nothing to set"
    );
    step.append(&["info", if step.key == "opsys" { "os" } else { "architecture" }], ", ", value)
}
