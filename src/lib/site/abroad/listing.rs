//! Answers of JSON lines. A listing is taken whole before any of it is shown, so one that is cut
//! off can be asked for again, and a slow pager does not keep the site waiting.

use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::link::{Answer, Body, Fault, Link, MAX_ANSWER_BYTES, Patience};
use crate::site::v1::End;

const PAGE_LINES: usize = 1000;
const IN_MEMORY_BYTES: usize = 16 << 20;

/// Visits each line but the last, and gives the errors in that.
pub fn read_lines(
    link: &Link,
    answer: Answer,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut input, mut line) = (BufReader::new(answer.into_body().into_reader()), Vec::new());
    loop {
        line.clear();
        input.by_ref().take(MAX_ANSWER_BYTES).read_until(b'\n', &mut line).map_err(Fault::cut)?;
        if !line.ends_with(b"\n") {
            return Err(Fault::cut("it has no last line"));
        }
        if line.starts_with(b"{\"end\":") {
            // Only a connection that has been read to its end is used again.
            let _ = input.fill_buf();
            match link.understand(&line)? {
                End::Complete { errors } => return Ok(link.signed(errors)),
                End::Failed { error } => bail!("{}: {error}", link.title()),
            }
        }
        visit(&line)?;
    }
}

pub struct Listing {
    lines: BufReader<SpooledTempFile>,
    errors: Vec<String>,
}

impl Listing {
    pub fn fetch(link: &Link, method: &str, path: &str, body: Body) -> Result<Listing> {
        let no_room = "cannot keep the listing in a temporary file";
        link.persist(Patience::Usual, || {
            let mut kept = BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES));
            let answer = link.send(method, path, body)?;
            let errors = read_lines(link, answer, |line| kept.write_all(line).context(no_room))?;
            let mut kept = kept.into_inner().map_err(|it| it.into_error()).context(no_room)?;
            kept.rewind()?;
            Ok(Listing { lines: BufReader::new(kept), errors })
        })
    }

    /// The last comes with the errors.
    pub fn page<T: DeserializeOwned>(
        listing: &mut Option<Listing>,
        link: &Link,
    ) -> Result<(Vec<T>, Option<Vec<String>>)> {
        let mut rest = listing.take().context("there is no listing to go on with")?;
        let lines = rest.lines.by_ref().split(b'\n').take(PAGE_LINES);
        let items: Vec<T> = lines.map(|line| link.understand(&line?)).collect::<Result<_>>()?;
        if items.len() < PAGE_LINES {
            return Ok((items, Some(rest.errors)));
        }
        *listing = Some(rest);
        Ok((items, None))
    }
}
