//! A position in a text, with the limits that the parsers of xRSL and JDL share.

use anyhow::{Error, Result};

use super::{MAX_DEPTH, MAX_ITEMS, mistake};

pub struct Cursor<'a> {
    text: &'a str,
    pub at: usize,
    items: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Cursor<'a> {
        Cursor { text, at: 0, items: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn take(&mut self) -> Option<char> {
        self.peek().inspect(|next| self.at += next.len_utf8())
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        self.at += if found { expected.len() } else { 0 };
        found
    }

    pub fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|it| !belongs(it)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Passes blanks, and comments between any of these pairs of marks.
    pub fn skip(&mut self, comments: &[(&str, &str)]) -> Result<()> {
        loop {
            self.take_while(char::is_whitespace);
            let start = self.at;
            let Some((_, end)) = comments.iter().find(|it| self.eat(it.0)) else { return Ok(()) };
            self.at += match self.rest().find(end) {
                Some(length) => length + end.len(),
                None if *end == "\n" => self.rest().len(),
                None => return Err(mistake::at(start, format!("this comment has no {end}"))),
            };
        }
    }

    /// Counts one more item, this deep.
    pub fn admit(&mut self, depth: usize) -> Result<()> {
        self.items += 1;
        if self.items > MAX_ITEMS {
            return Err(mistake::at(self.at, format!("it is past the limit of {MAX_ITEMS} items")));
        }
        check_depth(depth, self.at)
    }

    pub fn expected(&self, what: &str) -> Error {
        match self.peek() {
            Some(found) => mistake::at(self.at, format!("expected {what}, not {found:?}")),
            None => mistake::at(self.text.trim_end().len(), format!("expected {what} at the end")),
        }
    }

    /// Word processors put these in place of quotes.
    pub fn refuse_curly_quote(&self) -> Result<()> {
        match self.rest().starts_with(['“', '”', '„', '‘', '’']) {
            true => Err(mistake::at(self.at, "this is a typographic quote; type \" in its place")),
            false => Ok(()),
        }
    }
}

pub fn check_depth(depth: usize, at: usize) -> Result<()> {
    match depth > MAX_DEPTH {
        true => Err(mistake::at(at, format!("it is nested past the limit of {MAX_DEPTH} levels"))),
        false => Ok(()),
    }
}

pub fn check_encoding(text: &str, at: usize) -> Result<()> {
    match text.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(mistake::at(at, "this is not UTF-8; save the file as that")),
        false => Ok(()),
    }
}
