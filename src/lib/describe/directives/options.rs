//! Grouping a directive's words into options and their values, by one system's rules.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::words::{self, Word};

/// Each list has options apart by spaces, and an option's other names after `|`. One that is in
/// no list takes the words up to the next option.
pub struct Syntax {
    pub switches: &'static str,
    pub with_value: &'static str,
    pub with_two_values: &'static str,
    /// Whether `-n4` is `-n 4`.
    pub attaches_values: bool,
    /// See [`words::split`].
    pub eager_comments: bool,
}

pub struct Given {
    /// The first of its names; empty if it is in no list.
    pub name: &'static str,
    pub values: Vec<String>,
    pub written: String,
}

impl Given {
    /// The last, or nothing.
    pub fn value(&self) -> &str {
        self.values.last().map_or("", String::as_str)
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Known {
    name: &'static str,
    values: usize,
}

impl Syntax {
    pub fn options(&self, line: &str) -> Result<Vec<Given>> {
        let mut words = words::split(line, self.eager_comments)?.into_iter().peekable();
        let mut options = Vec::new();
        let is_value = |word: &Word| !word.written.starts_with('-');
        while let Some(word) = words.next() {
            ensure!(
                word.text.starts_with('-'),
                "{:.100?} is not an option; quote a value that has spaces, and put # before a comment",
                word.text
            );
            let (known, attached) = self.recognise(&word.text, &mut options)?;
            let mut values = Vec::from_iter(attached);
            let mut written = word.written.to_owned();
            loop {
                let is_owed = known.is_some_and(|known| values.len() < known.values);
                // People put a space after the comma in a list.
                let continues = values.last().is_some_and(|last| last.ends_with(','));
                let wanted =
                    |next: &Word| is_owed || (is_value(next) && (continues || known.is_none()));
                let Some(next) = words.next_if(wanted) else {
                    ensure!(!is_owed, "{written:.100} lacks a value");
                    break;
                };
                written.extend([" ", next.written]);
                match values.last_mut() {
                    Some(last) if continues => last.push_str(&next.text),
                    _ => values.push(next.text),
                }
            }
            options.push(Given { name: known.map_or("", |known| known.name), values, written });
        }
        Ok(options)
    }

    fn spellings(&self) -> impl Iterator<Item = (&'static str, Known)> {
        let lists = [self.switches, self.with_value, self.with_two_values].into_iter().enumerate();
        let options = lists.flat_map(|(values, list)| list.split(' ').map(move |it| (it, values)));
        options.flat_map(|(names, values)| {
            let name = names.split('|').next().unwrap_or(names);
            names.split('|').map(move |spelling| (spelling, Known { name, values }))
        })
    }

    fn exactly(&self, text: &str) -> Option<Known> {
        self.spellings().find(|(spelling, _)| *spelling == text).map(|(_, known)| known)
    }

    /// The option, and a value that is part of the word. The switches before it in a bundle such
    /// as `-Vh` go to `bundled`.
    fn recognise(
        &self,
        word: &str,
        bundled: &mut Vec<Given>,
    ) -> Result<(Option<Known>, Option<String>)> {
        if word.starts_with("--") {
            let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let begun = self.spellings().filter(|(spelling, _)| spelling.starts_with(name));
            let known = match (self.exactly(name), begun.unique_by(|it| it.1.name).at_most_one()) {
                (Some(known), _) => Some(known),
                (None, Ok(only)) => only.map(|(_, known)| known),
                (None, Err(several)) => {
                    bail!("{name} could be {}", several.map(|it| it.0).take(4).join(" or "))
                }
            };
            return Ok((known, value.map(str::to_owned)));
        }
        if self.exactly(word).is_some() || !self.attaches_values {
            return Ok((self.exactly(word), None));
        }
        let mut switches = Vec::new();
        for (at, letter) in word.char_indices().skip(1) {
            let Some(known) = self.exactly(&format!("-{letter}")) else { break };
            let rest = &word[at + letter.len_utf8()..];
            if known.values > 0 || rest.is_empty() {
                bundled.append(&mut switches);
                return Ok((Some(known), Some(rest.to_owned()).filter(|rest| !rest.is_empty())));
            }
            switches.push(Given {
                name: known.name,
                values: Vec::new(),
                written: format!("-{letter}"),
            });
        }
        Ok((None, None))
    }
}
