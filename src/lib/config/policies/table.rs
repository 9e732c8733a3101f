//! A section's body as rows, whether it is written in columns or as `KEY = value` lines.

use std::collections::HashMap;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::cells;
use super::lines::{Line, Warnings, hint, quoted};
use crate::job::counted;

const MAX_KEY_BYTES: usize = 64;

#[derive(Default)]
pub struct Table<'a> {
    pub keys: Vec<Key<'a>>,
    pub rows: Vec<Row<'a>>,
}

#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub name: &'a str,
    pub line: &'a Line<'a>,
}

pub struct Row<'a> {
    pub line: &'a Line<'a>,
    /// Empty ones are left out.
    pub cells: Vec<Cell<'a>>,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub key: &'a str,
    /// Without the parentheses around it.
    pub text: &'a str,
    pub line: &'a Line<'a>,
}

impl<'a> Table<'a> {
    pub fn read(body: &'a [Line<'a>], warnings: &mut Warnings) -> Result<Table<'a>> {
        match body {
            [] => Ok(Table::default()),
            [first, ..] if assignment(first).is_some() => Table::from_assignments(body, warnings),
            [header, rows @ ..] => Table::from_columns(header, rows),
        }
    }

    fn from_assignments(body: &'a [Line<'a>], warnings: &mut Warnings) -> Result<Table<'a>> {
        let mut given = HashMap::new();
        for line in body {
            let (key, text) = assignment(line).ok_or_else(|| {
                line.error("write KEY = value, as above, or end the line before with a backslash")
            })?;
            // Prose need not balance its brackets.
            if !key.eq_ignore_ascii_case("DESCRIPTION") || text.starts_with('(') {
                line.blame(cells::split(text))?;
            }
            if let Some(earlier) = given.insert(key.to_uppercase(), Cell::new(key, text, line)) {
                let (first, second) = (earlier.line.number, line.number);
                if !earlier.line.is_conditional && !line.is_conditional {
                    return Err(line.error(format!(
                        "{key} is already given on line {first}; remove one, or begin a new section"
                    )));
                }
                warnings.add(earlier.line, format!("{key} is ignored in favour of line {second}"));
            }
        }
        let cells = given.into_values().sorted_by_key(|cell| cell.line.number).collect_vec();
        let keys = cells.iter().map(|cell| Key { name: cell.key, line: cell.line }).collect();
        Ok(Table { keys, rows: vec![Row::new(&body[0], cells)] })
    }

    fn from_columns(header: &'a Line<'a>, lines: &'a [Line<'a>]) -> Result<Table<'a>> {
        let names = header.blame(cells::split(&header.text))?;
        if let Some(other) = names.iter().find(|name| !is_key(name)) {
            return Err(header.error(format!(
                "{} cannot name a column; start the section with its columns' names, or write \
                 KEY = value",
                quoted(other)
            )));
        }
        if let Some(name) = names.iter().duplicates_by(|name| name.to_uppercase()).next() {
            return Err(header.error(format!("there are two {name} columns; remove one")));
        }
        let rows = lines.iter().map(|line| {
            let texts = line.blame(cells::split(&line.text))?;
            if texts.len() != names.len() {
                return Err(line.error(format!(
                    "this row has {}, but line {} names {}; write () for an empty cell, and put \
                     parentheses around several words",
                    counted(texts.len(), "cell"),
                    header.number,
                    counted(names.len(), "column"),
                )));
            }
            let cells = names.iter().zip(texts).map(|(key, text)| Cell::new(key, text, line));
            Ok(Row::new(line, cells.collect()))
        });
        let keys = names.iter().map(|name| Key { name, line: header }).collect();
        Ok(Table { keys, rows: rows.collect::<Result<_>>()? })
    }

    /// Warns of the keys that are not `known`, and insists on the first that is.
    pub fn check_keys(&self, known: &[&str], warnings: &mut Warnings) -> Result<()> {
        let needed = &known[..1];
        if let Some(first) = self.keys.first()
            && !self.keys.iter().any(|key| key.is_among(needed))
        {
            let message = format!("{} is missing; add it as a column or a key", needed[0]);
            return Err(first.line.error(message));
        }
        for key in self.keys.iter().filter(|key| !key.is_among(known)) {
            key.warn_unknown(known, warnings);
        }
        Ok(())
    }
}

impl Key<'_> {
    pub fn is_among(&self, known: &[&str]) -> bool {
        known.iter().any(|it| it.eq_ignore_ascii_case(self.name))
    }

    pub fn warn_unknown(&self, known: &[&str], warnings: &mut Warnings) {
        let hint = hint(self.name, known);
        warnings.add(self.line, format!("unknown key {:?} is ignored; {hint}", self.name));
    }
}

impl<'a> Row<'a> {
    fn new(line: &'a Line<'a>, mut cells: Vec<Cell<'a>>) -> Row<'a> {
        cells.retain(|cell| !matches!(cell.text, "" | "-"));
        Row { line, cells }
    }

    pub fn get(&self, key: &str) -> Option<Cell<'a>> {
        self.cells.iter().find(|cell| cell.key.eq_ignore_ascii_case(key)).copied()
    }

    pub fn require(&self, key: &str) -> Result<Cell<'a>> {
        self.get(key).ok_or_else(|| self.line.error(format!("{key} is missing; give it a value")))
    }

    pub fn parse<T>(&self, key: &str, parse: fn(&'a str) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|cell| cell.parse(parse)).transpose()
    }
}

impl<'a> Cell<'a> {
    fn new(key: &'a str, text: &'a str, line: &'a Line<'a>) -> Cell<'a> {
        Cell { key, text: cells::unwrapped(text), line }
    }

    /// An error gains the key and the line.
    pub fn parse<T>(&self, parse: impl FnOnce(&'a str) -> Result<T>) -> Result<T> {
        self.line.blame(parse(self.text).with_context(|| self.key.to_uppercase()))
    }
}

fn is_key(word: &str) -> bool {
    let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    plain && word.starts_with(char::is_alphabetic) && word.len() <= MAX_KEY_BYTES
}

fn assignment<'a>(line: &'a Line) -> Option<(&'a str, &'a str)> {
    let (key, value) = line.text.split_once('=')?;
    is_key(key.trim()).then(|| (key.trim(), value.trim()))
}
