//! Descriptions in gridmill's own JSON: one object, many in a row, or a list of them.

use std::cell::RefCell;
use std::io::{self, BufRead, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::languages::mistake::{Mistake, Spot};
use super::languages::values::period;
use super::{BYTE_ORDER_MARK, MAX_DESCRIPTION_BYTES};
use crate::job::units::parse_megabytes;
use crate::job::{Description, allowance, reword_unknown_key};

pub const MAX_JOBS_IN_A_CALL: usize = 1_000_000;

/// Keeps the text of one value. Fails past the limit, so an endless one is refused early.
struct Recorded<'a, R> {
    input: R,
    text: &'a RefCell<Vec<u8>>,
}

impl<R: Read> Read for Recorded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, mut text) = (self.input.read(buffer)?, self.text.borrow_mut());
        text.extend(&buffer[..count]);
        match text.len() > MAX_DESCRIPTION_BYTES {
            true => Err(io::Error::other("it is past the limit of 16 MiB")),
            false => Ok(count),
        }
    }
}

/// Nesting needs no limit of its own: a description is three levels deep, and the first value
/// that does not belong is refused.
pub fn read(mut input: impl BufRead) -> Result<Vec<Description>> {
    if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    let jobs: Vec<Paid> = match input.fill_buf()?.trim_ascii_start() {
        [b'[', ..] => values::<Vec<Paid>>(input)?.into_iter().flatten().collect(),
        _ => values(input)?,
    };
    ensure!(!jobs.is_empty(), "it describes no job");
    Ok(jobs.into_iter().map(|it| it.0).collect())
}

/// A job that counts against the allowance, if there is one.
struct Paid(Description);

impl<'de> Deserialize<'de> for Paid {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Paid, D::Error> {
        allowance::spend(size_of::<Paid>()).map_err(serde::de::Error::custom)?;
        Description::deserialize(input).map(Paid)
    }
}

fn values<T: DeserializeOwned>(input: impl Read) -> Result<Vec<T>> {
    let (text, mut values, mut lines_before) = (RefCell::default(), Vec::new(), 0);
    let stream = serde_json::Deserializer::from_reader(Recorded { input, text: &text });
    for skimmed in stream.into_iter::<IgnoredAny>() {
        ensure!(values.len() < MAX_JOBS_IN_A_CALL, "it is past the limit of a million jobs a call");
        let (mut text, ordinal) = (text.borrow_mut(), values.len() + 1);
        let value = match (serde_json::from_slice(&text), skimmed) {
            (Ok(value), _) => value,
            (Err(error), Err(broken)) if !error.is_data() => bail!(explain(&broken, ordinal, 0)),
            (Err(error), skimmed) => match (skimmed.is_ok()).then(|| as_meant(&text)).flatten() {
                Some(Ok(value)) => value,
                Some(Err(other)) if !error.to_string().starts_with(&other.to_string()) => {
                    bail!(explain(&other, ordinal, 0))
                }
                _ => bail!(explain(&error, ordinal, lines_before)),
            },
        };
        values.push(value);
        lines_before += memchr::memchr_iter(b'\n', &text).count();
        text.clear();
    }
    Ok(values)
}

/// Reads it with its keys in any letter case, and with times and sizes in words.
fn as_meant<T: DeserializeOwned>(text: &[u8]) -> Option<serde_json::Result<T>> {
    fn mend(key: &str, value: Value) -> Option<Value> {
        Some(match value {
            Value::Array(items) => {
                items.into_iter().map(|it| mend(key, it)).collect::<Option<_>>()?
            }
            Value::Object(fields) if key != "environment" => {
                let count = fields.len();
                let fields = fields.into_iter().map(|(key, value)| (key.to_lowercase(), value));
                let mended = fields.map(|(key, value)| mend(&key, value).map(|it| (key, it)));
                Value::Object(mended.collect::<Option<Map<_, _>>>().filter(|it| it.len() == count)?)
            }
            Value::String(text) if key.ends_with("_s") => period(&text, 1).ok()?.into(),
            Value::String(text) if key.ends_with("_mb") => parse_megabytes(&text).ok()?.into(),
            other => other,
        })
    }
    allowance::spend(text.len() * size_of::<Value>()).ok()?;
    let written: Value = serde_json::from_slice(text).ok()?;
    mend("", written.clone()).filter(|it| *it != written).map(serde_json::from_value)
}

fn explain(error: &serde_json::Error, ordinal: usize, lines_before: usize) -> anyhow::Error {
    let (line, column) = (error.line(), error.column());
    let message = error.to_string();
    let message = message.trim_end_matches(&format!(" at line {line} column {column}"));
    let message = reword_unknown_key(message).unwrap_or_else(|| {
        let types = ["u64", "u32", "i32"].into_iter();
        match types.filter_map(|it| message.strip_suffix(it)).find(|it| it.ends_with("expected ")) {
            Some(start) => format!("{start:.300}a whole number"),
            None => format!("{message:.300}"),
        }
    });
    if error.is_io() || line == 0 {
        return anyhow!("description {ordinal}: {message}");
    }
    Mistake { spot: Spot::LineAndColumn(lines_before + line, column), message }.into()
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
    fn keys_may_have_any_case_and_amounts_may_be_in_words() {
        let clean =
            br#"{"executable":"a","wall_time_s":5400,"memory_mb":2048,"environment":{"Ab":"C"}}"#;
        let typed = br#"{"Executable":"a","WALL_TIME_S":"1:30:00","memory_mb":"2GB","Environment":{"Ab":"C"}}"#;
        assert_eq!(read(&typed[..]).unwrap(), read(&clean[..]).unwrap());
        assert!(read(&br#"{"executable":"a","Executable":"b"}"#[..]).is_err());
        let error = read(&br#"{"executable":"a","wall_time_s":"soon"}"#[..]).unwrap_err();
        assert!(error.to_string().ends_with("expected a whole number"), "{error}");
    }

    #[test]
    fn errors_point_at_the_line() {
        let error = read(&b"{\"executable\":\"a\"}\n{\"argumets\":[]}"[..]).unwrap_err();
        let expected = "line 2, column 11: unknown key \"argumets\"; did you mean \"arguments\"?";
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
