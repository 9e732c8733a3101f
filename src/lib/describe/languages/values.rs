//! Periods, counts, truth values and times, as the grid languages write them.

use anyhow::{Context, Result, bail, ensure};
use jiff::ZonedDateTime;

use crate::describe::begin;
use crate::job::Time;
use crate::job::units::{MAX_SECONDS, parse_megabytes, parse_seconds};

const DAY: u64 = 86_400;
/// From the longest to the shortest.
const UNITS: [(&str, u64); 7] = [
    ("y yr year", 365 * DAY),
    ("mon month", 30 * DAY),
    ("w wk week", 7 * DAY),
    ("d day", DAY),
    ("h hr hour", 3600),
    ("m min minute", 60),
    ("s sec second", 1),
];

/// In seconds. A bare number counts units of `bare` seconds.
pub fn period(text: &str, bare: u64) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    if lower.contains(':') {
        let is_clear = lower.contains('-') || lower.matches(':').count() > 1;
        ensure!(is_clear, "{text:.100?} could be hours or minutes; write HOURS:MINUTES:SECONDS");
        return parse_seconds(text);
    }
    let spelt_out = match lower.strip_prefix('p').map(|it| it.split_once('t').unwrap_or((it, ""))) {
        Some((date, clock)) => date.replace('m', "month") + clock,
        None => lower,
    };
    let seconds = (number(&spelt_out).map(|count| count * bare as f64))
        .or_else(|| sum_of_parts(&spelt_out))
        .with_context(|| format!("{text:.100?} is not a period (write 90 min, 2h or 1:30:00)"))?;
    ensure!(seconds <= MAX_SECONDS as f64, "{text:.100?} is past the limit of 100 years");
    parse_seconds(&format!("{:.9}", seconds / 60.0))
}

fn sum_of_parts(mut rest: &str) -> Option<f64> {
    let (mut sum, mut last) = (0.0, None::<usize>);
    let is_digit = |it: char| it.is_ascii_digit() || it == '.';
    while !rest.is_empty() {
        let (count, after) = rest.split_at(rest.find(|it| !is_digit(it)).unwrap_or(rest.len()));
        let (words, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let word = words.trim().trim_end_matches(" and").trim_end_matches([',', ' ']);
        let singular = word.strip_suffix('s').filter(|it| it.len() > 1).unwrap_or(word);
        let unit = match word {
            "" if after.is_empty() => last? + 1,
            _ => UNITS.iter().position(|it| it.0.split(' ').any(|name| name == singular))?,
        };
        // "1,5 h" and "1 2" have no clear meaning, and end above.
        sum += number(count)? * UNITS.get(unit)?.1 as f64;
        (rest, last) = (after, Some(unit));
    }
    last.map(|_| sum)
}

/// JSDL's numbers are floating-point, as in `2.097152E6`.
fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|it: &f64| it.is_finite() && it.is_sign_positive())
}

pub fn whole(text: &str) -> Result<u32> {
    let found = number(text).filter(|it| it.fract() == 0.0 && *it <= u32::MAX.into());
    Ok(found.with_context(|| format!("{text:.100?} is not a whole number"))? as u32)
}

pub fn count(text: &str) -> Result<u32> {
    Some(whole(text)?).filter(|count| *count > 0).context("it must be at least 1")
}

/// In MiB, where a bare number is bytes.
pub fn bytes(text: &str) -> Result<u64> {
    parse_megabytes(&number(text).map_or_else(|| text.into(), |bytes| format!("{bytes}b")))
}

pub fn truth(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "yes" | "true" | "1" => Ok(true),
        "no" | "false" | "0" => Ok(false),
        _ => bail!("{text:.100?} is neither yes nor no"),
    }
}

pub fn time(text: &str, now: &ZonedDateTime) -> Result<Time> {
    let text = text.trim();
    match text.bytes().take_while(u8::is_ascii_digit).count() {
        14 => begin::parse(&format!("{}T{}", &text[..8], &text[8..]), now),
        _ => begin::parse(text, now),
    }
}

pub fn refuse_dry_run(text: &str) -> Result<()> {
    ensure!(!truth(text)?, "to check a job without running it, use submit --dry-run");
    Ok(())
}
