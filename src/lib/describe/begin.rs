//! The forms of `--begin`: `sbatch`'s, and ISO 8601.

use anyhow::{Result, anyhow, bail};
use jiff::civil::{self, DateTime};
use jiff::fmt::strtime;
use jiff::{Timestamp, ZonedDateTime};

use crate::job::{Time, units};

pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Time> {
    let lower = text.trim().to_lowercase();
    let delay = lower.strip_prefix("now").unwrap_or(&lower).trim_start();
    if lower == "now" {
        return Ok(now.timestamp().into());
    }
    if let Some(delay) = delay.strip_prefix('+').map(str::trim) {
        // Here alone sbatch takes a bare number as seconds.
        let bare = delay.bytes().all(|byte| byte.is_ascii_digit());
        let seconds = units::parse_seconds(&format!("{delay}{}", if bare { "s" } else { "" }))?;
        return Ok(Time::from(now.timestamp()).plus_seconds(seconds));
    }
    if lower.contains('/') && !lower.contains('[') {
        bail!("{text:?} could mean month first or day first; write the date as YYYY-MM-DD");
    }
    instant(text.trim(), &lower, now).map(Time::from).ok_or_else(|| {
        anyhow!(
            "{text:?} is not a time to begin (write now+1h, 16:00, tomorrow or 2027-01-31T08:00)"
        )
    })
}

fn instant(text: &str, lower: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local =
        |at: DateTime| Some(at.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    if let Ok(exact) = text.parse::<Timestamp>() {
        return Some(exact);
    }
    if let Ok(at) = text.parse::<DateTime>() {
        return local(at);
    }
    let (today, tomorrow) = (now.date(), now.date().tomorrow().ok()?);
    let clock = match lower {
        "today" => return local(today.into()),
        "tomorrow" => return local(tomorrow.into()),
        "midnight" => civil::time(0, 0, 0, 0),
        "elevenses" => civil::time(11, 0, 0, 0),
        "noon" => civil::time(12, 0, 0, 0),
        "fika" => civil::time(15, 0, 0, 0),
        "teatime" => civil::time(16, 0, 0, 0),
        _ => ["%I:%M:%S%p", "%I:%M%p", "%I%p", "%H:%M:%S", "%H:%M"]
            .iter()
            .find_map(|form| strtime::parse(form, lower.replace(' ', "")).ok()?.to_time().ok())?,
    };
    local(if clock > now.time() { today } else { tomorrow }.to_datetime(clock))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_lands_on_the_right_instant() {
        let now: ZonedDateTime = "2027-01-31T12:30:00+01:00[+01:00]".parse().unwrap();
        let cases = [
            ("now", "01-31T11:30:00"),
            ("now+60", "01-31T11:31:00"),
            ("NOW + 1hour", "01-31T12:30:00"),
            ("+2days", "02-02T11:30:00"),
            ("16:00", "01-31T15:00:00"),
            ("9:05", "02-01T08:05:00"),
            ("4 PM", "01-31T15:00:00"),
            ("noon", "02-01T11:00:00"),
            ("tomorrow", "01-31T23:00:00"),
            ("2027-03-01", "02-28T23:00:00"),
            ("2027-03-01 08:00", "03-01T07:00:00"),
            ("2027-03-01T08:00:00Z", "03-01T08:00:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(parse(text, &now).unwrap().to_string(), format!("2027-{expected}.000Z"));
        }
        for text in ["01/02/2027", "soon", "25:00", "now+", "16", ""] {
            assert!(parse(text, &now).is_err(), "{text}");
        }
    }
}
