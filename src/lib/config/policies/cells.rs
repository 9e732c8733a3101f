//! The syntax within a line: cells, brackets, lists and flags.

use anyhow::{Context, Result, bail, ensure};

use super::lines::quoted;

const UNCLOSED_BRACKET: &str = "a \"[\" is never closed; add the \"]\"";
const UNOPENED_BRACKET: &str = "a \"]\" closes nothing; add the \"[\"";

/// A cell is a group in parentheses, or a word, in which square brackets may hold blanks.
pub fn split(text: &str) -> Result<Vec<&str>> {
    let (mut cells, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let length = match rest.starts_with('(') {
            true => group_length(rest).context("a \"(\" is never closed; add the \")\"")?,
            false => word_length(rest)?,
        };
        cells.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Ok(cells)
}

/// None if the text does not start with a whole group.
fn group_length(text: &str) -> Option<usize> {
    let mut depth = 1;
    let closing = text.strip_prefix('(')?.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some(closing + "()".len())
}

fn word_length(text: &str) -> Result<usize> {
    let mut in_brackets = false;
    for (at, c) in text.char_indices() {
        match (c, in_brackets) {
            ('[', false) | (']', true) => in_brackets = !in_brackets,
            ('[', true) => bail!(UNCLOSED_BRACKET),
            (']', false) => bail!(UNOPENED_BRACKET),
            (')', false) => bail!("a \")\" closes nothing; add the \"(\""),
            (_, false) if c == '(' || c.is_whitespace() => return Ok(at),
            _ => {}
        }
    }
    ensure!(!in_brackets, UNCLOSED_BRACKET);
    Ok(text.len())
}

/// Without the parentheses, if one pair encloses all of it.
pub fn unwrapped(text: &str) -> &str {
    if group_length(text) == Some(text.len()) { text[1..text.len() - 1].trim() } else { text }
}

/// Each pair of square brackets as (what precedes it, what it holds), and what follows the last.
pub fn bracketed(mut text: &str) -> Result<(Vec<(&str, &str)>, &str)> {
    let mut pairs = Vec::new();
    while let Some((before, rest)) = text.split_once('[') {
        let (inside, after) = rest.split_once(']').context(UNCLOSED_BRACKET)?;
        ensure!(!inside.contains('['), UNCLOSED_BRACKET);
        ensure!(!before.contains(']'), UNOPENED_BRACKET);
        pairs.push((before.trim(), inside.trim()));
        text = after;
    }
    ensure!(!text.contains(']'), UNOPENED_BRACKET);
    Ok((pairs, text.trim()))
}

/// The items of a list, between blanks or commas.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty())
}

pub fn is_all(word: &str) -> bool {
    word.eq_ignore_ascii_case("all")
}

pub fn flag(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "y" | "yes" => Ok(true),
        "n" | "no" => Ok(false),
        _ => bail!("write Y or N, not {}", quoted(text)),
    }
}
