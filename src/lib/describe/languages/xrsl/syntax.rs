//! The grammar of xRSL: a text becomes the relations of each job, with its variables replaced.

use std::collections::HashMap;

use anyhow::{Result, bail};

use crate::describe::languages::cursor::{Cursor, check_encoding};
use crate::describe::languages::mistake;
use crate::describe::languages::reading::Reading;
use crate::describe::languages::vocabulary::{did_you_mean, same};

const COMMENTS: &[(&str, &str)] = &[("(*", "*)")];
const OPERATORS: [&str; 6] = ["!=", "<=", ">=", "=", "<", ">"];
const SPECIAL: &str = "+&|()=<>!\"'^#$";

pub enum Value {
    Text(String),
    List(usize, Vec<Value>),
}

pub struct Relation {
    pub at: usize,
    pub name: String,
    pub operator: &'static str,
    pub values: Vec<Value>,
}

/// Takes each job as it ends, with where it began.
pub type Sink = fn(usize, &[Relation], &mut Reading) -> Result<()>;

struct Parser<'a> {
    cursor: Cursor<'a>,
    reading: &'a mut Reading,
    /// The innermost is last.
    scopes: Vec<HashMap<String, String>>,
}

pub fn parse(text: &str, reading: &mut Reading, sink: Sink) -> Result<()> {
    let mut parser = Parser { cursor: Cursor::new(text), reading, scopes: Vec::new() };
    parser.jobs(0, sink)?;
    match parser.next()? {
        None => Ok(()),
        Some(_) => Err(parser.cursor.expected("\"(\" or the end of the description")),
    }
}

fn is_ordinary(character: char) -> bool {
    !character.is_whitespace() && !SPECIAL.contains(character)
}

fn begins_piece(character: char) -> bool {
    is_ordinary(character) || "\"'^$".contains(character)
}

impl Parser<'_> {
    fn next(&mut self) -> Result<Option<char>> {
        self.cursor.skip(COMMENTS)?;
        Ok(self.cursor.peek())
    }

    fn close(&mut self, opened: usize) -> Result<()> {
        match self.next()? {
            Some(')') => self.cursor.take(),
            None => bail!(mistake::at(opened, "this \"(\" is not closed")),
            Some('(') => bail!(self.cursor.expected("\")\"")),
            Some(_) => bail!(self.cursor.expected("\")\" or a value in quotes")),
        };
        Ok(())
    }

    /// The bracketed parts after `&`, `|` or `+`.
    fn parts(&mut self, mut part: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.cursor.take();
        if self.next()? != Some('(') {
            return Err(self.cursor.expected("\"(\""));
        }
        while self.next()? == Some('(') {
            let opened = self.cursor.at;
            self.cursor.take();
            part(self)?;
            self.close(opened)?;
        }
        Ok(())
    }

    fn jobs(&mut self, depth: usize, sink: Sink) -> Result<()> {
        self.cursor.admit(depth)?;
        if self.next()? == Some('+') {
            return self.parts(|parser| parser.jobs(depth + 1, sink));
        }
        let (at, mut relations) = (self.cursor.at, Vec::new());
        self.specification(depth, &mut relations)?;
        sink(at, &relations, self.reading)
    }

    fn specification(&mut self, depth: usize, relations: &mut Vec<Relation>) -> Result<()> {
        self.cursor.admit(depth)?;
        let operator = match self.next()? {
            Some(operator @ ('&' | '|')) => operator,
            Some('+') => bail!(mistake::at(self.cursor.at, "\"+\" cannot be inside a job")),
            Some('(') => bail!(self.cursor.expected("\"&\" before the attributes")),
            _ => return self.relation(depth, relations),
        };
        self.scopes.push(HashMap::new());
        let mut is_first = true;
        self.parts(|parser| {
            if std::mem::take(&mut is_first) || operator == '&' {
                return parser.specification(depth + 1, relations);
            }
            let why = "of those after \"|\", the first is taken";
            parser.reading.ignore(parser.cursor.at, "an alternative", why)?;
            parser.specification(depth + 1, &mut Vec::new())
        })?;
        self.scopes.pop();
        Ok(())
    }

    fn relation(&mut self, depth: usize, relations: &mut Vec<Relation>) -> Result<()> {
        let at = self.cursor.at;
        let name = self.piece("an attribute's name")?;
        self.next()?;
        let operator = OPERATORS.into_iter().find(|it| self.cursor.eat(it));
        let operator = operator.ok_or_else(|| self.cursor.expected("\"=\""))?;
        let defines = same(&name, "rsl_substitution");
        let mut values = Vec::new();
        while let Some(value) = self.value(depth)? {
            // At once, since the next pair may use it.
            if defines { self.define(at, value)? } else { values.push(value) }
        }
        if !defines {
            relations.push(Relation { at, name, operator, values });
        }
        Ok(())
    }

    fn define(&mut self, at: usize, pair: Value) -> Result<()> {
        if let Value::List(_, items) = pair
            && let Ok([Value::Text(name), Value::Text(value)]) = <[Value; 2]>::try_from(items)
        {
            if let Some(scope) = self.scopes.last_mut() {
                scope.insert(name, value);
            }
            return Ok(());
        }
        Err(mistake::at(at, "rsl_substitution takes pairs, as in (NAME value)"))
    }

    fn value(&mut self, depth: usize) -> Result<Option<Value>> {
        let next = self.next()?;
        let at = self.cursor.at;
        if !next.is_some_and(|it| it == '(' || begins_piece(it)) {
            return Ok(None);
        }
        self.cursor.admit(depth)?;
        if self.cursor.eat("(") {
            let mut items = Vec::new();
            while let Some(item) = self.value(depth + 1)? {
                items.push(item);
            }
            if self.cursor.peek() == Some('=') {
                let causes = "put the value in quotes, or close the attribute before this one";
                return Err(mistake::at(self.cursor.at, format!("\"=\" is in a list: {causes}")));
            }
            return self.close(at).map(|()| Some(Value::List(at, items)));
        }
        let mut text = String::new();
        loop {
            text += &self.piece("a value")?;
            if !self.cursor.peek().is_some_and(begins_piece) {
                if self.next()? != Some('#') {
                    return Ok(Some(Value::Text(text)));
                }
                self.cursor.take();
                self.next()?;
            }
        }
    }

    fn piece(&mut self, what: &str) -> Result<String> {
        if self.cursor.peek() == Some('$') { self.variable() } else { self.literal(what) }
    }

    fn literal(&mut self, what: &str) -> Result<String> {
        let at = self.cursor.at;
        self.cursor.refuse_curly_quote()?;
        let text = match self.cursor.peek() {
            Some('"' | '\'' | '^') => {
                self.quoted().ok_or_else(|| mistake::at(at, "this quote is not closed"))?
            }
            Some(first) if is_ordinary(first) => self.cursor.take_while(is_ordinary).into(),
            _ => return Err(self.cursor.expected(what)),
        };
        check_encoding(&text, at).map(|()| text)
    }

    fn quoted(&mut self) -> Option<String> {
        self.cursor.eat("^");
        let (quote, mut text) = (self.cursor.take()?, String::new());
        loop {
            text += self.cursor.take_while(|it| it != quote);
            self.cursor.take()?;
            if self.cursor.peek() != Some(quote) {
                return Some(text);
            }
            text.extend(self.cursor.take());
        }
    }

    fn variable(&mut self) -> Result<String> {
        let at = self.cursor.at;
        if !self.cursor.eat("$(") {
            return Err(mistake::at(at, "write $(NAME) for a substitution, or put this in quotes"));
        }
        self.next()?;
        let name = self.literal("a variable's name")?;
        self.close(at + 1)?;
        let Some(value) = self.scopes.iter().rev().find_map(|scope| scope.get(&name)) else {
            let hint = did_you_mean(&name, self.scopes.iter().flatten().map(|it| it.0.as_str()));
            return Err(mistake::at(at, format!("no rsl_substitution defines {name:.100}{hint}")));
        };
        mistake::within(at, &name, self.reading.spend(value.len()))?;
        Ok(value.clone())
    }
}
