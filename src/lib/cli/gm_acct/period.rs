//! Periods as people type them, and their division into days, weeks, months and years.

use std::ops::Range;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};

use crate::cli::Usage;
use crate::job::{Time, units};

/// The present, and the time zone in which dates are meant.
pub struct Now {
    time: Timestamp,
    zone: TimeZone,
}

impl Now {
    pub fn in_zone(zone: TimeZone) -> Now {
        Now { time: crate::sys::now().timestamp(), zone }
    }

    pub fn date(&self) -> Date {
        self.zone.to_datetime(self.time).date()
    }
}

#[derive(Args, Default, PartialEq)]
pub struct Limits {
    /// From the start of this period, or from a time such as 2026-12-01T08:00
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Up to the end of this period, or up to such a time
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl Limits {
    /// None if neither they nor `period` say anything.
    pub fn resolve(&self, period: Option<&str>, now: &Now) -> Result<Option<Range<Time>>> {
        let read = |text: &str| {
            read(text, now).ok_or_else(|| {
                Usage(format!(
                    "{text:.80?} is not a period (write 2026, 2026-12, 2026-12-01, today, \
                     yesterday, this-month, last-month, 7d, 12h or all)"
                ))
            })
        };
        let range = match (period, self.since.as_deref(), self.until.as_deref()) {
            (None, None, None) => return Ok(None),
            (Some(text), None, None) => match read(text)? {
                Meant::Period(range) => range,
                Meant::Moment(time) => time..Time::NEVER,
            },
            (Some(_), ..) => Err(Usage("give a period, or --since and --until, not both".into()))?,
            (None, since, until) => {
                let start = since.map(read).transpose()?.map_or(Time::ZERO, |it| it.range().start);
                start..until.map(read).transpose()?.map_or(Time::NEVER, |it| it.range().end)
            }
        };
        ensure!(!range.is_empty(), Usage("the period ends before it begins".into()));
        Ok(Some(range))
    }
}

enum Meant {
    Period(Range<Time>),
    Moment(Time),
}

impl Meant {
    fn range(self) -> Range<Time> {
        match self {
            Meant::Period(range) => range,
            Meant::Moment(time) => time..time,
        }
    }
}

fn read(text: &str, now: &Now) -> Option<Meant> {
    let (lower, today, zone) = (text.trim().to_lowercase(), now.date(), &now.zone);
    let date = |rest: &str| Date::strptime("%Y-%m-%d", format!("{lower}{rest}")).ok();
    let has_year = lower.bytes().take_while(u8::is_ascii_digit).count() == 4;
    let (unit, day) = match lower.as_str() {
        "all" => return Some(Meant::Period(Time::ZERO..Time::NEVER)),
        "today" => (Unit::Day, today),
        "yesterday" => (Unit::Day, today.yesterday().ok()?),
        "this-month" => (Unit::Month, today),
        "last-month" => (Unit::Month, today.first_of_month().yesterday().ok()?),
        _ if has_year && lower.len() == 4 => (Unit::Year, date("-01-01")?),
        _ if has_year && let Some(day) = date("-01") => (Unit::Month, day),
        _ if has_year && let Some(day) = date("") => (Unit::Day, day),
        _ => return moment(&lower, now).map(|it| Meant::Moment(it.into())),
    };
    Some(Meant::Period(unit.around(day, zone)))
}

fn moment(text: &str, now: &Now) -> Option<Timestamp> {
    let local = || now.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || {
        // A bare number or "1-12" is a length elsewhere, and here more likely a mistyped date.
        let has_unit =
            text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(char::is_alphabetic);
        let seconds = units::parse_seconds(text).ok().filter(|_| has_unit)?;
        now.time.checked_sub(std::time::Duration::from_secs(seconds)).ok()
    };
    text.parse().ok().or_else(|| text.contains(':').then(local)?).or_else(ago)
}

#[derive(Clone, Copy)]
pub enum Unit {
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    fn first_day_and_length(self, day: Date) -> (Date, Span) {
        match self {
            Unit::Day => (day, 1.day()),
            Unit::Week => {
                (day.saturating_sub(day.weekday().to_monday_zero_offset().days()), 1.week())
            }
            Unit::Month => (day.first_of_month(), 1.month()),
            Unit::Year => (day.first_of_year(), 1.year()),
        }
    }

    pub fn around(self, day: Date, zone: &TimeZone) -> Range<Time> {
        let start = |day: Date| zone.to_timestamp(day.into()).map_or(Time::NEVER, Time::from);
        let (first, length) = self.first_day_and_length(day);
        start(first)..start(first.saturating_add(length))
    }

    /// The bounds of the parts of `whole`. The future is one part.
    pub fn divide(self, whole: &Range<Time>, now: &Now) -> Vec<Time> {
        let (zone, now) = (&now.zone, Time::from(now.time));
        let next = |time: &Time| {
            let end = self.around(zone.to_datetime(time.timestamp()).date(), zone).end;
            (*time <= now && *time < end && end < whole.end).then_some(end)
        };
        std::iter::successors(Some(whole.start), next).chain([whole.end]).collect()
    }

    pub fn label(self, time: Time, zone: &TimeZone) -> String {
        let format = ["%Y-%m-%d", "%G-W%V", "%Y-%m", "%Y"][self as usize];
        zone.to_datetime(time.timestamp()).strftime(format).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Tuesday, two days after the clocks went forward.
    fn now() -> Now {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Now { time: "2026-03-31T10:00:00Z".parse().unwrap(), zone }
    }

    fn resolve(period: Option<&str>, since: Option<&str>, until: Option<&str>) -> Result<String> {
        let limits = Limits { since: since.map(Into::into), until: until.map(Into::into) };
        let range = limits.resolve(period, &now())?.unwrap();
        Ok(format!("{:.13} {:.13}", range.start.to_string(), range.end.to_string()))
    }

    #[test]
    fn periods_are_those_of_the_calendar_in_the_time_zone() {
        for (text, expected) in [
            ("2026", "2025-12-31T23 2026-12-31T23"),
            ("2026-3", "2026-02-28T23 2026-03-31T22"),
            ("2026-03-29", "2026-03-28T23 2026-03-29T22"),
            ("Yesterday", "2026-03-29T22 2026-03-30T22"),
            ("last-month", "2026-01-31T23 2026-02-28T23"),
            ("7d", "2026-03-24T10 9999-01-01T00"),
            ("2026-03-01 08:00", "2026-03-01T07 9999-01-01T00"),
            ("2026-03-01T08:00:00Z", "2026-03-01T08 9999-01-01T00"),
        ] {
            assert_eq!(resolve(Some(text), None, None).unwrap(), expected, "{text}");
        }
        let both = resolve(None, Some("2026-01"), Some("2026-02")).unwrap();
        assert_eq!(both, "2025-12-31T23 2026-02-28T23");
        for text in ["", "12", "2026-13", "2026-02-30", "26-12", "unlimited", "-1d", "999999y"] {
            assert!(resolve(Some(text), None, None).unwrap_err().is::<Usage>(), "{text}");
        }
        assert!(resolve(None, Some("today"), Some("7d")).is_err());
    }

    #[test]
    fn weeks_begin_on_monday() {
        let (now, limits) = (now(), Limits::default());
        let whole = limits.resolve(Some("10d"), &now).unwrap().unwrap();
        let bounds = Unit::Week.divide(&whole, &now);
        assert_eq!(bounds[2].to_string(), "2026-03-29T22:00:00.000Z");
        assert_eq!(Unit::Week.label(bounds[2], &now.zone), "2026-W14");
        assert_eq!((bounds[0], bounds.len()), (whole.start, 5));
    }
}
