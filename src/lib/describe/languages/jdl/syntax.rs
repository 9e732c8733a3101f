//! The ClassAd syntax of JDL: tokens grouped by their brackets, and records of named values.

use anyhow::{Result, bail};

use crate::describe::languages::cursor::{Cursor, check_encoding};
use crate::describe::languages::mistake;

const COMMENTS: &[(&str, &str)] = &[("#", "\n"), ("//", "\n"), ("/*", "*/")];
const SYMBOLS: [&str; 21] = [
    "=?=", "=!=", "&&", "||", "==", "!=", "<=", ">=", "<", ">", "=", "!", "+", "-", "*", "/", "%",
    "?", ":", ";", ",",
];

#[derive(Clone)]
pub enum Kind {
    Text(String),
    /// A name, a number or a truth value.
    Word(String),
    Symbol(&'static str),
    /// With its opening bracket.
    Group(char, Vec<Token>),
}

#[derive(Clone)]
pub struct Token {
    pub at: usize,
    pub kind: Kind,
}

#[derive(Clone)]
pub struct Attribute {
    pub at: usize,
    pub name: String,
    pub value: Vec<Token>,
}

impl Token {
    pub fn is(&self, symbol: &str) -> bool {
        matches!(self.kind, Kind::Symbol(it) if it == symbol)
    }
}

pub fn parse(text: &str) -> Result<Vec<Attribute>> {
    match &tokens(&mut Cursor::new(text), None, 0)?[..] {
        [Token { kind: Kind::Group('[', inside), .. }, rest @ ..] => {
            match rest.iter().find(|it| !it.is(";")) {
                Some(more) => bail!(mistake::at(more.at, "nothing may follow the closing \"]\"")),
                None => record(inside),
            }
        }
        bare => record(bare),
    }
}

pub fn record(tokens: &[Token]) -> Result<Vec<Attribute>> {
    let mut attributes = Vec::new();
    for statement in tokens.split(|it| it.is(";")) {
        match statement {
            [] => {}
            [Token { at, kind: Kind::Word(name) }, equals, value @ ..] if equals.is("=") => {
                if let Some(next) = value.windows(2).find(|pair| pair[1].is("=")) {
                    bail!(mistake::at(next[0].at, "expected \";\" before this"));
                }
                if value.is_empty() {
                    bail!(mistake::at(equals.at, "expected a value after this"));
                }
                attributes.push(Attribute { at: *at, name: name.clone(), value: value.into() });
            }
            [first, ..] => bail!(mistake::at(first.at, "expected Name = value;")),
        }
    }
    Ok(attributes)
}

/// Up to the bracket that closes `opened`, or to the end.
fn tokens(cursor: &mut Cursor, opened: Option<(usize, char)>, depth: usize) -> Result<Vec<Token>> {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_.".contains(it);
    let mut found = Vec::new();
    loop {
        cursor.skip(COMMENTS)?;
        cursor.admit(depth)?;
        cursor.refuse_curly_quote()?;
        let at = cursor.at;
        let kind = match (cursor.peek(), opened) {
            (None, None) => return Ok(found),
            (None, Some((at, _))) => bail!(mistake::at(at, "this bracket is not closed")),
            (Some(next), Some((_, closing))) if next == closing => {
                cursor.take();
                return Ok(found);
            }
            (Some(opening @ ('[' | '{' | '(')), _) => {
                cursor.take();
                let closing = match opening {
                    '[' => ']',
                    '{' => '}',
                    _ => ')',
                };
                Kind::Group(opening, tokens(cursor, Some((at, closing)), depth + 1)?)
            }
            (Some(']' | '}' | ')'), Some((_, closing))) => {
                bail!(cursor.expected(&format!("{closing:?}")))
            }
            (Some('"'), _) => {
                let text =
                    quoted(cursor).ok_or_else(|| mistake::at(at, "this quote is not closed"))?;
                check_encoding(&text, at)?;
                Kind::Text(text)
            }
            (Some(next), _) if is_in_word(next) => Kind::Word(cursor.take_while(is_in_word).into()),
            _ => match SYMBOLS.into_iter().find(|it| cursor.eat(it)) {
                Some(symbol) => Kind::Symbol(symbol),
                None => bail!(cursor.expected("a name, a number or text in double quotes")),
            },
        };
        found.push(Token { at, kind });
    }
}

/// It ends on its line, so that a missing quote is reported where it is missing.
fn quoted(cursor: &mut Cursor) -> Option<String> {
    cursor.take();
    let mut text = String::new();
    loop {
        match cursor.take().filter(|it| *it != '\n')? {
            '"' => return Some(text),
            '\\' => match cursor.take()? {
                'n' => text.push('\n'),
                't' => text.push('\t'),
                '\n' => {}
                plain @ ('"' | '\\') => text.push(plain),
                // It is for the shell's splitting, or for a regular expression.
                other => text.extend(['\\', other]),
            },
            other => text.push(other),
        }
    }
}

/// The text of a string, number or truth value.
pub fn scalar(tokens: &[Token]) -> Result<String> {
    match tokens {
        [Token { kind: Kind::Text(text) | Kind::Word(text), .. }] => Ok(text.clone()),
        [sign, Token { kind: Kind::Word(digits), .. }] if sign.is("-") => Ok(format!("-{digits}")),
        _ => bail!("it takes a number or text in double quotes, and no list or expression"),
    }
}

/// A single value stands for a list of one.
pub fn items(tokens: &[Token]) -> Vec<&[Token]> {
    match tokens {
        [Token { kind: Kind::Group('{', inside), .. }] => {
            inside.split(|it| it.is(",")).filter(|item| !item.is_empty()).collect()
        }
        single => vec![single],
    }
}

impl Attribute {
    pub fn text(&self) -> Result<String> {
        scalar(&self.value)
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        let text = |item: &[Token]| match item {
            // `root.InputSandbox` and the like would be taken for file names.
            [Token { kind: Kind::Word(word), at }] if word.parse::<f64>().is_err() => {
                Err(mistake::at(*at, "references are not followed; write text in double quotes"))
            }
            _ => scalar(item),
        };
        items(&self.value).into_iter().map(text).collect()
    }
}
