//! Descriptions in gridmill's own JSON: one object, many in a row, or a list of them.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::languages::mistake::{Mistake, Spot};
use super::{BYTE_ORDER_MARK, MAX_DESCRIPTION_BYTES};
use crate::job::{Description, reword_unknown_key};

pub const MAX_JOBS_IN_A_CALL: usize = 1_000_000;

/// Fails once one value has taken more than its allowance, so an endless one is refused early.
struct Rationed<'a, R> {
    input: R,
    left: &'a Cell<usize>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.left.get().checked_sub(count);
        self.left.set(left.ok_or_else(|| io::Error::other("it is past the limit of 16 MiB"))?);
        Ok(count)
    }
}

/// Nesting needs no limit of its own: a description is three levels deep, and the first value
/// that does not belong stops the parser.
pub fn read(mut input: impl BufRead) -> Result<Vec<Description>> {
    if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    let jobs: Vec<Description> = match input.fill_buf()?.trim_ascii_start() {
        [b'[', ..] => values::<Vec<Description>>(input)?.concat(),
        _ => values(input)?,
    };
    ensure!(!jobs.is_empty(), "it describes no job");
    Ok(jobs)
}

fn values<T: DeserializeOwned>(input: impl Read) -> Result<Vec<T>> {
    let left = Cell::new(MAX_DESCRIPTION_BYTES);
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_reader(Rationed { input, left: &left }).into_iter()
    {
        ensure!(values.len() < MAX_JOBS_IN_A_CALL, "it is past the limit of a million jobs a call");
        values.push(value.map_err(|error| explain(&error, values.len() + 1))?);
        left.set(MAX_DESCRIPTION_BYTES);
    }
    Ok(values)
}

fn explain(error: &serde_json::Error, ordinal: usize) -> anyhow::Error {
    let (line, column) = (error.line(), error.column());
    let message = error.to_string();
    let message = message.trim_end_matches(&format!(" at line {line} column {column}"));
    if error.classify() == Category::Io {
        return anyhow!("description {ordinal}: {message}");
    }
    let message = reword_unknown_key(message).unwrap_or_else(|| format!("{message:.300}"));
    Mistake { spot: Spot::LineAndColumn(line, column), message }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_a_list_and_a_windows_file_give_the_same_jobs() {
        let expected = read(&b"{\"executable\":\"a\"}\n{\"executable\":\"b\"}\n"[..]).unwrap();
        assert_eq!(expected.len(), 2);
        for text in [
            "\u{feff}\r\n{\r\n \"executable\": \"a\"\r\n}\r\n\r\n{\"executable\":\"b\"}",
            " [{\"executable\":\"a\"}, {\"executable\":\"b\"}]",
        ] {
            assert_eq!(read(text.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn errors_point_at_the_line() {
        let error = read(&b"{\"executable\":\"a\"}\n{\"argumets\":[]}"[..]).unwrap_err();
        let expected = "line 2, column 12: unknown key \"argumets\"; did you mean \"arguments\"?";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn endless_input_is_refused() {
        let text = io::BufReader::new(b"{\"executable\":\"".chain(io::repeat(b'a')));
        assert!(read(text).unwrap_err().to_string().contains("16 MiB"));
        let nested = io::BufReader::new(b"{\"arguments\":".chain(io::repeat(b'[')));
        assert!(read(nested).unwrap_err().to_string().starts_with("line 1"));
    }
}
