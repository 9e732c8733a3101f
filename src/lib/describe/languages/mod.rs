//! The languages that `submit -f` reads: xRSL, ADL, JSDL, JDL and JSON, told apart by their text.

mod adl;
mod cursor;
mod grid_job;
mod jdl;
mod jsdl;
pub mod mistake;
pub mod places;
mod reading;
#[cfg(test)]
mod tests;
pub mod values;
mod vocabulary;
mod xml;
mod xrsl;

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use jiff::ZonedDateTime;

use super::{BYTE_ORDER_MARK, MAX_DESCRIPTION_BYTES, json, script};
use crate::job::Description;
use reading::Reading;
pub use xml::texts_of;

/// Of the mistakes in posted jobs, how many are shown with their line.
const MAX_SHOWN: usize = 20;
const MAX_DEPTH: usize = 64;
/// Words, lists or elements. Each takes many times the memory of its text.
const MAX_ITEMS: u32 = 2_000_000;

#[derive(Debug, PartialEq)]
pub struct Described {
    pub jobs: Vec<Description>,
    pub warnings: Vec<String>,
}

/// A job as ARC's interface receives it.
pub struct Posted {
    pub job: Description,
    pub delegation: Option<String>,
}

/// Each with why it cannot be read, if it cannot.
pub type Postings = Vec<Result<Posted>>;

type Reader = fn(&str, &mut Reading) -> Result<()>;

/// `now` gives the zone of times that name none.
pub fn read(mut input: impl BufRead, now: fn() -> ZonedDateTime) -> Result<Described> {
    let mut head = Vec::new();
    input.by_ref().take(MAX_DESCRIPTION_BYTES as u64 + 1).read_to_end(&mut head)?;
    let bytes = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head);
    ensure!(script::is_text(bytes), "it holds NUL bytes; if it is UTF-16, save it as UTF-8");
    let Some(reader) = recognise(bytes.trim_ascii_start())? else {
        // In JSON the limit is on each job, so there may be more to come.
        let jobs = json::read(bytes.chain(input));
        let jobs = jobs.map_err(|error| mistake::show(error, &String::from_utf8_lossy(bytes)))?;
        return Ok(Described { jobs, warnings: Vec::new() });
    };
    ensure!(head.len() <= MAX_DESCRIPTION_BYTES, "it is past the limit of 16 MiB");
    let mut reading = Reading::new(now());
    let text = apply(reader, bytes, &mut reading)?;
    reading.conclude(&text)
}

/// With the warnings, which are for all the jobs.
pub fn read_posted(bytes: &[u8], now: ZonedDateTime) -> Result<(Postings, Vec<String>)> {
    ensure!(bytes.len() <= MAX_DESCRIPTION_BYTES, "it is past the limit of 16 MiB");
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let reader = recognise(bytes.trim_ascii_start())?.context("it is neither xRSL nor ADL")?;
    let mut reading = Reading::new(now);
    reading.posted = Some(Vec::new());
    let text = apply(reader, bytes, &mut reading)?;
    let jobs = reading.posted.replace(Vec::new()).unwrap_or_default();
    ensure!(!jobs.is_empty(), "it describes no job");
    // Finding its line takes a pass over the text.
    let mut shown = 0..MAX_SHOWN;
    let mut show = |error| if shown.next().is_some() { mistake::show(error, &text) } else { error };
    let jobs = jobs.into_iter().map(|job| job.map_err(&mut show));
    Ok((jobs.collect(), reading.conclude(&text)?.warnings))
}

/// Gives the text as the reader saw it.
fn apply(reader: Reader, bytes: &[u8], reading: &mut Reading) -> Result<String> {
    // A comment may be in any encoding. The readers refuse a value that is not UTF-8.
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    reader(&text, reading).map_err(|error| mistake::show(error, &text))?;
    Ok(text)
}

/// None is JSON.
fn recognise(text: &[u8]) -> Result<Option<Reader>> {
    let name = text.iter().take_while(|it| it.is_ascii_alphanumeric() || **it == b'_').count();
    Ok(Some(match text {
        [b'&' | b'+' | b'|' | b'(', ..] => xrsl::read,
        [b'<', ..] => read_xml,
        [b'#', b'!', ..] => bail!("it is a script and not a description; submit it without -f"),
        [b'[', rest @ ..] => match rest.trim_ascii_start() {
            [b'#' | b'/' | b'a'..=b'z' | b'A'..=b'Z', ..] => jdl::read,
            _ => return Ok(None),
        },
        [b'#' | b'/', ..] => jdl::read,
        _ if name == 0 => return Ok(None),
        _ if !text[name..].trim_ascii_start().starts_with(b"=") => {
            bail!("it does not begin as xRSL, ADL, JSDL, JDL or JSON does")
        }
        // One line of JDL is also valid xRSL, with another meaning.
        _ if text.contains(&b';') => jdl::read,
        _ => xrsl::read,
    }))
}

fn read_xml(text: &str, reading: &mut Reading) -> Result<()> {
    let root = xml::parse(text)?;
    if root.is("JobDefinition") {
        jsdl::read(&root, reading)
    } else if root.is("ActivityDescription") || root.is("ActivityDescriptions") {
        adl::read(&root, reading)
    } else {
        let expected = "ADL's ActivityDescription nor JSDL's JobDefinition";
        Err(mistake::at(root.at, format!("{:.100} is neither {expected}", root.name)))
    }
}
