//! Errors that know where in a description they are, and show that line.

use std::fmt;

use anyhow::{Error, Result, anyhow};
use unicode_width::UnicodeWidthStr;

use crate::job::{masked, printable};

/// How many characters of a long line are shown on either side of the place.
const REACH: usize = 70;

#[derive(Debug)]
pub enum Spot {
    Offset(usize),
    /// Both count from 1.
    LineAndColumn(usize, usize),
}

#[derive(Debug)]
pub struct Mistake {
    pub spot: Spot,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Spot::LineAndColumn(line, column) = self.spot {
            write!(out, "line {line}, column {column}: ")?;
        }
        write!(out, "{:.400}", self.message)
    }
}

impl std::error::Error for Mistake {}

pub(super) fn at(offset: usize, message: impl Into<String>) -> Error {
    Mistake { spot: Spot::Offset(offset), message: message.into() }.into()
}

/// Blames what is at `offset`, unless a narrower place is known.
pub(super) fn within<T>(offset: usize, name: &str, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| match error.is::<Mistake>() {
        true => error,
        false => at(offset, format!("{name:.100}: {error:#}")),
    })
}

pub(super) fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    (before.matches('\n').count() + 1, before[start..].chars().count() + 1)
}

/// Adds the line, and a mark under the column.
pub(super) fn show(error: Error, text: &str) -> Error {
    let mut mistake = match error.downcast::<Mistake>() {
        Ok(mistake) => mistake,
        Err(other) => return other,
    };
    let (line, column) = match mistake.spot {
        Spot::Offset(offset) => line_and_column(text, offset),
        Spot::LineAndColumn(line, column) => (line, column),
    };
    mistake.spot = Spot::LineAndColumn(line, column);
    let Some(written) = text.lines().nth(line.saturating_sub(1)) else { return mistake.into() };
    let (written, place) = (masked(written), column.saturating_sub(1));
    let part = |from: usize, count: usize| {
        let part: String = written.chars().skip(from).take(count).collect();
        printable(&part.replace('\t', " ")).into_owned()
    };
    let (before, after) = (part(place.saturating_sub(REACH), place.min(REACH)), part(place, REACH));
    anyhow!("{mistake}\n  {before}{after}\n  {}^", " ".repeat(before.width()))
}
