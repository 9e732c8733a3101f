//! Grid-mapfiles: on each line an identity, in quotes if it has blanks, and its accounts.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, bail, ensure};

use crate::config::is_account;
use crate::job::printable;

#[derive(Clone, Debug, PartialEq)]
pub struct MapLine {
    pub identity: String,
    /// `.NAME` is a pool. A list of people has none.
    pub accounts: Vec<String>,
}

impl MapLine {
    /// Each with its number, but for blank lines and comments.
    pub fn all(text: &str) -> impl Iterator<Item = (usize, Result<MapLine>)> {
        let lines = text.lines().flat_map(|it| it.split('\r'));
        let lines = (1..).zip(lines.map(|it| it.trim_start_matches('\u{feff}').trim()));
        let statements = lines.filter(|(_, it)| !it.is_empty() && !it.starts_with('#'));
        statements.map(|(number, line)| (number, MapLine::parse(line)))
    }

    fn parse(line: &str) -> Result<MapLine> {
        let (identity, rest) = match line.strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => {
                let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                (word.to_owned(), rest)
            }
        };
        let is_fit = identity.starts_with(|c: char| c == '/' || c.is_alphanumeric());
        ensure!(is_fit && printable(&identity) == identity, "it begins with no identity");
        let accounts = rest.split('#').next().unwrap_or_default().split(',').map(str::trim);
        // ARC's files may give a group after a colon.
        let accounts = accounts.filter_map(|it| it.split(':').next()).filter(|it| !it.is_empty());
        let accounts = Vec::from_iter(accounts.map(str::to_owned));
        ensure!(
            accounts.iter().all(|it| is_account(it.strip_prefix('.').unwrap_or(it))),
            "what follows the identity is not an account; put an identity with blanks in quotes"
        );
        Ok(MapLine { identity, accounts })
    }
}

fn unquote(text: &str) -> Result<(String, &str)> {
    let (mut inner, mut rest) = (String::new(), text.chars());
    loop {
        match rest.next() {
            Some('"') => return Ok((inner, rest.as_str())),
            Some('\\') if rest.as_str().starts_with(['"', '\\']) => inner.extend(rest.next()),
            Some(c) => inner.push(c),
            None => bail!("a quote is not closed"),
        }
    }
}

impl fmt::Display for MapLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.identity.replace('\\', r"\\").replace('"', "\\\"");
        let gap = if self.accounts.is_empty() { "" } else { " " };
        // Other readers know `\xNN`, and would take `\\xNN` for something else.
        let escaped =
            if self.identity.contains(r"\\") { escaped } else { escaped.replace(r"\\x", r"\x") };
        write!(out, "\"{escaped}\"{gap}{}", self.accounts.join(","))
    }
}

/// An identity that a person has written, as the gateway spells it.
pub fn canonical(written: &str) -> Cow<'_, str> {
    if written.starts_with('/') { super::grid::respell(written).into() } else { written.into() }
}

/// The first line for an identity counts.
#[derive(Default)]
pub struct Mapfile {
    lines: HashMap<String, (usize, Vec<String>)>,
    /// The lines that could not be read, and why.
    pub faults: Vec<(usize, String)>,
}

impl Mapfile {
    pub fn parse(text: &str) -> Mapfile {
        let mut file = Mapfile::default();
        for (number, line) in MapLine::all(text) {
            match line {
                Ok(MapLine { identity, accounts }) => {
                    file.lines.entry(canonical(&identity).into()).or_insert((number, accounts));
                }
                Err(error) => file.faults.push((number, error.to_string())),
            }
        }
        file
    }

    /// The number of its line, and its accounts.
    pub fn get(&self, identity: &str) -> Option<&(usize, Vec<String>)> {
        self.lines.get(identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_as_people_and_tools_write_it() {
        let file = Mapfile::parse(
            "\u{feff}\"/O=x/CN=A B\"\ta, b # two\r\n\r\n# no\r\n/CN=bare .pool\r\n\"/O=x/CN=A B\" late\n\
             \"/CN=Ren\\xC3\\xA9/Email=r@x\" r:staff\n\"/CN=open a\n/CN=Some One a\n\"/CN=listed\"",
        );
        let accounts = |identity| file.get(&canonical(identity)).map(|it| it.1.join(" "));
        assert_eq!(accounts("/O=x/CN=A B").unwrap(), "a b");
        assert_eq!(accounts("/CN=bare").unwrap(), ".pool");
        assert_eq!(accounts("/CN=René/emailAddress=r@x").unwrap(), "r");
        assert_eq!(accounts("/CN=listed").unwrap(), "");
        assert_eq!((accounts("/CN=Some"), accounts("/O=x/CN=a b")), (None, None));
        assert_eq!(Vec::from_iter(file.faults.iter().map(|it| it.0)), [7, 8]);
    }

    #[test]
    fn a_line_that_is_written_reads_back() {
        for identity in [r#"/CN=a "b" c"#, r"/CN=\xC3\xA9", r"/CN=a\\x\", "https://i.example/s#1"] {
            let line =
                MapLine { identity: identity.into(), accounts: vec!["a".into(), ".b".into()] };
            assert_eq!(MapLine::parse(&line.to_string()).unwrap(), line);
        }
    }
}
