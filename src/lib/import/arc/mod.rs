//! `arc.conf`: applies the table in `rules` to each block and option, and notes what comes of it.

mod access;
mod accounting;
mod callout;
mod gateway;
mod mapping;
mod queues;
mod rtes;
mod rules;
mod services;
mod syntax;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use toml::Value;

use super::{Disk, Draft, Source, Spot, check_value};
use crate::job::suggestion;
use queues::Batch;
use rules::BLOCKS;
use syntax::{Block, Entry};

/// Each addition has the whole list checked again.
const MAX_LIST: usize = 200;

/// Carries a value over. An error is the reason why it was not.
type Carry = fn(&mut Step, &str) -> Result<()>;

#[derive(Clone, Copy)]
enum Rule {
    /// The last line that gives it becomes the string at this path.
    Text(&'static [&'static str]),
    /// The last line that gives it counts.
    Last(Carry),
    /// Every line that gives it counts.
    Each(Carry),
    /// It is left out, for this reason.
    Leave(&'static str),
}

#[derive(Clone, Copy)]
enum Header {
    /// It only groups its options.
    Plain,
    /// It makes a stanza, from the block's name. If that fails, its options are left out too.
    Opens(Carry),
    /// It switches on something that is left out, for this reason.
    Leave(&'static str),
}

struct Kind {
    name: &'static str,
    header: Header,
    /// Each rule, after the names of its options with blanks between them.
    options: &'static [(&'static str, Rule)],
}

/// What a rule works with.
struct Step<'s, 'a> {
    draft: &'s mut Draft<'a>,
    batch: &'s Batch<'s>,
    disk: &'s dyn Disk,
    blocks: &'s [Block<'a>],
    block: &'s Block<'a>,
    key: &'s str,
    spot: Spot<'a>,
    /// The name of the stanza that the block's header made.
    stanza: &'s mut String,
    differences: Vec<String>,
}

impl Step<'_, '_> {
    /// Marks the option as carried over only in part.
    fn differs(&mut self, how: impl Into<String>) {
        self.differences.push(how.into());
    }

    fn push(&mut self, path: &[&str], item: &str) -> Result<()> {
        let mut list = self.draft.get(path).and_then(Value::as_array).cloned().unwrap_or_default();
        ensure!(list.len() < MAX_LIST, "only the first {MAX_LIST} are read; add the rest by hand");
        if !list.contains(&item.into()) {
            list.push(item.into());
        }
        self.draft.set(path, list)
    }

    fn append(&mut self, path: &[&str], separator: &str, text: &str) -> Result<()> {
        let earlier = self.draft.get(path).and_then(Value::as_str);
        ensure!(earlier.is_none_or(|it| it.len() < 8192), "the earlier lines fill its setting");
        let joined = earlier.into_iter().chain([text]).join(separator);
        self.draft.set(path, joined)
    }
}

fn number(text: &str) -> Result<u32> {
    text.parse().map_err(|_| anyhow!("{text:.40?} is not a whole number from 0 to {}", u32::MAX))
}

fn period(seconds: &str) -> Result<String> {
    Ok(crate::job::units::show_seconds(number(seconds)?.into()))
}

fn absolute(path: &str) -> Result<&str> {
    ensure!(path.starts_with('/'), "{path:.80?} is not an absolute path");
    Ok(path)
}

fn quoted(word: &str) -> Result<String> {
    Ok(shlex::try_quote(word)?.into_owned())
}

/// A block's name as a stanza's, which allows fewer characters.
fn stanza_name(name: &str) -> Result<String> {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "-");
    let plain = plain.trim_start_matches(['-', '_', '.']);
    crate::config::check_name(plain).ok().context("it needs a short name after a colon")?;
    Ok(plain.into())
}

pub fn recognises(source: &Source) -> Result<bool> {
    let mut is_known = false;
    for (spot, line) in source.statements() {
        let Some((kind, _)) = syntax::header(line) else { continue };
        ensure!(
            !matches!(&*kind, "grid-manager" | "cluster") && !kind.starts_with("queue/"),
            "{}, line {}: [{kind:.64}] is a block of ARC 5, whose options have other names and \
             units; rewrite the file for ARC 6 or 7 first",
            spot.file,
            spot.line
        );
        is_known |= BLOCKS.iter().any(|it| it.name == kind);
    }
    Ok(is_known)
}

pub fn carry<'a>(sources: &[&'a Source], disk: &dyn Disk, draft: &mut Draft<'a>) {
    let (blocks, mut lost_guard) = syntax::blocks(sources, draft);
    let batch = Batch::of(&blocks);
    let rank = |block: &Block| BLOCKS.iter().position(|kind| kind.name == block.kind);
    for block in blocks.iter().sorted_by_cached_key(|block| rank(block)) {
        let mut stanza = String::new();
        let mut step = Step {
            draft,
            batch: &batch,
            disk,
            blocks: &blocks,
            block,
            key: "",
            spot: block.spot,
            stanza: &mut stanza,
            differences: Vec::new(),
        };
        let kind = rank(block).map(|index| &BLOCKS[index]);
        match open(&mut step, kind) {
            Ok(kind) => lost_guard = lost_guard.or(carry_options(&mut step, kind)),
            Err(error) => {
                step.draft.left_out(block.spot, &block.title(), error);
                for entry in &block.options {
                    let reason = format!("its block, on line {}, is not", block.spot.line);
                    step.draft.left_out(entry.spot, &subject(block, entry), reason);
                }
                lost_guard = lost_guard.or((block.kind == "authgroup").then_some(block.spot));
            }
        }
    }
    access::finish(&blocks, lost_guard, draft);
}

fn subject(block: &Block, entry: &Entry) -> String {
    format!("{} {:.70}", block.title(), entry.key)
}

fn open(step: &mut Step, kind: Option<&'static Kind>) -> Result<&'static Kind> {
    let block = step.block;
    let Some(kind) = kind else {
        match suggestion(&block.kind, BLOCKS.iter().map(|kind| kind.name)) {
            _ if block.kind == "custom" => bail!("it belongs to another program"),
            Some(nearest) => bail!("unknown block; did you mean [{nearest}]?"),
            None => bail!("unknown block"),
        }
    };
    match kind.header {
        Header::Plain => {}
        Header::Opens(carry) => carry(step, block.name)?,
        Header::Leave(reason) => step.draft.left_out(block.spot, &block.title(), reason),
    }
    if !step.differences.is_empty() {
        step.draft.in_part(block.spot, &block.title(), step.differences.join("; "));
    }
    Ok(kind)
}

/// Gives the first that was left out of those that guard the site.
fn carry_options<'a>(step: &mut Step<'_, 'a>, kind: &Kind) -> Option<Spot<'a>> {
    let (block, mut lost_guard) = (step.block, None);
    let last: BTreeMap<&str, usize> = block.options.iter().map(|it| &*it.key).zip(0..).collect();
    // The table's order, so that a rule can build on those above it.
    let rank = |entry: &Entry| {
        let key = if kind.name == "authgroup" { syntax::unsigned(&entry.key) } else { &entry.key };
        kind.options.iter().position(|(names, _)| names.split(' ').contains(&key))
    };
    for (index, entry) in block.options.iter().enumerate().sorted_by_cached_key(|it| rank(it.1)) {
        (step.key, step.spot) = (&entry.key, entry.spot);
        step.differences.clear();
        let outcome = match rank(entry).map(|index| kind.options[index].1) {
            None => Err(anyhow!(unknown_option(kind, &entry.key))),
            Some(rule) => apply(step, rule, entry.value, last.get(step.key) == Some(&index)),
        };
        if outcome.is_err() && access::guards(block, &entry.key) {
            lost_guard = lost_guard.or(Some(entry.spot));
        }
        match outcome {
            Err(error) => step.draft.left_out(entry.spot, &subject(block, entry), error),
            Ok(()) if step.differences.is_empty() => {}
            Ok(()) => {
                step.draft.in_part(entry.spot, &subject(block, entry), step.differences.join("; "));
            }
        }
    }
    lost_guard
}

fn apply(step: &mut Step, rule: Rule, value: &str, is_last: bool) -> Result<()> {
    if value.contains(" #") || value.contains("\t#") {
        step.differs("the # and what follows are part of the value, as they are to ARC");
    }
    match rule {
        Rule::Leave(reason) => bail!(reason),
        Rule::Text(_) | Rule::Last(_) if !is_last => bail!("a later line replaces it"),
        Rule::Text(path) => check_value(value).and_then(|()| step.draft.set(path, value)),
        Rule::Last(carry) | Rule::Each(carry) => {
            check_value(value).and_then(|()| carry(step, value))
        }
    }
}

fn unknown_option(kind: &Kind, key: &str) -> String {
    let names = |kind: &Kind| kind.options.iter().flat_map(|(names, _)| names.split(' '));
    let home = BLOCKS.iter().find(|other| names(other).contains(&key));
    match (home, suggestion(key, names(kind))) {
        (Some(home), _) => format!("unknown option here; ARC has it in [{}]", home.name),
        (None, Some(nearest)) => format!("unknown option; did you mean {nearest}?"),
        (None, None) => "unknown option".into(),
    }
}
