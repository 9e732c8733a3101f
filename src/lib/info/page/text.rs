//! Names, numbers and times as the page writes them.

use maud::{Markup, html};

use crate::job::{Time, printable};

const MAX_CHARACTERS: usize = 300;
/// A name this short is never cut by its column, so it needs no tooltip.
const SHORT_NAME: usize = 12;
pub const UNKNOWN: &str = "unknown";

/// Cut to a length that can be read, with control characters spelt out.
pub fn plain(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into(),
    }
}

/// On one line. `bdi` keeps right-to-left text from reordering what is around it.
pub fn name(text: &str) -> Markup {
    let shown = if text.trim().is_empty() { "(no name)".into() } else { plain(text) };
    html! { bdi.name title=[(shown.len() > SHORT_NAME).then_some(&shown)] { (shown) } }
}

/// On as many lines as it needs.
pub fn prose(text: &str) -> Markup {
    html! { bdi { (plain(text)) } }
}

/// The first few, and how many more there are.
pub fn names<'a>(all: impl ExactSizeIterator<Item = &'a str>, most: usize) -> Markup {
    let more = all.len().saturating_sub(most);
    html! {
        @for (index, text) in all.take(most).enumerate() {
            @if index > 0 { ", " }
            (name(text))
        }
        @if more > 0 { " and " (more) " more" }
    }
}

/// None for what cannot be an amount or a length of time.
pub fn sane(value: f64) -> Option<f64> {
    // `abs` takes the sign off a negative zero.
    (0.0..=u64::MAX as f64).contains(&value).then_some(value.abs())
}

pub fn count(value: u64) -> String {
    amount(value as f64)
}

/// "1,200 jobs".
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// "0.25", "12,345", "12.3M".
pub fn amount(value: f64) -> String {
    match sane(value) {
        None => UNKNOWN.into(),
        Some(value @ ..999.5) => ((value * 100.0).round() / 100.0).to_string(),
        Some(value @ ..999_999.5) => {
            let whole = value.round() as u64;
            format!("{},{:03}", whole / 1000, whole % 1000)
        }
        Some(value) => compact(value),
    }
}

/// "250", "1.5k", "12.3M".
pub fn compact(value: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, unit) = units.into_iter().find(|it| value >= it.0).unwrap_or((1.0, ""));
    if value >= 1e15 {
        format!("{value:.0e}")
    } else {
        format!("{}{unit}", (value / size * 10.0).round() / 10.0)
    }
}

/// Only what is wholly used or wholly free is shown as such.
pub fn percent(part: u64, whole: u64) -> String {
    let rounded = (100.0 * part as f64 / whole.max(1) as f64).round() as u64;
    let shown = match part {
        0 => 0,
        _ if part >= whole => 100,
        _ => rounded.clamp(1, 99),
    };
    format!("{shown}%")
}

/// "45s", "3m 20s", "2d 4h": the two largest units.
pub fn duration(seconds: f64) -> String {
    let Some(seconds) = sane(seconds) else { return UNKNOWN.into() };
    let whole = seconds.round() as u64;
    let pair = |(large, large_unit), (small, small_unit)| match whole % large / small {
        0 => format!("{}{large_unit}", whole / large),
        rest => format!("{}{large_unit} {rest}{small_unit}", whole / large),
    };
    match whole {
        0 if seconds > 0.0 => "<1s".into(),
        0..60 => format!("{whole}s"),
        60..3600 => pair((60, 'm'), (1, 's')),
        3600..86_400 => pair((3600, 'h'), (60, 'm')),
        86_400..8_640_000 => pair((86_400, 'd'), (3600, 'h')),
        _ => format!("{}d", compact((whole / 86_400) as f64)),
    }
}

/// A dash where there was nothing to measure.
pub fn wait(seconds: Option<f64>) -> String {
    seconds.map_or("–".into(), duration)
}

pub fn age(since: Time, now: Time) -> String {
    duration(now.since(since).as_secs() as f64)
}

/// In UTC, until the script puts it in the reader's zone.
pub fn clock(time: Time) -> Markup {
    html! { time datetime=(time) { (time.timestamp().strftime("%H:%M")) } }
}

pub fn date(time: Time) -> Markup {
    html! { time.date datetime=(time) { (time.timestamp().strftime("%-d %b, %H:%M UTC")) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_stay_short_and_nonsense_is_unknown() {
        let values = [-0.0, 0.25, 999.7, 12_045.0, 12_345_678.0, u64::MAX as f64, -1.0, 1e300];
        let shown = ["0", "0.25", "1,000", "12,045", "12.3M", "2e19", UNKNOWN, UNKNOWN];
        assert_eq!(values.map(amount), shown);
    }

    #[test]
    fn durations_have_their_two_largest_units() {
        let values = [0.0, 0.2, 59.6, 200.0, 7260.0, 187_200.0, 1e9, f64::NAN];
        let shown = ["0s", "<1s", "1m", "3m 20s", "2h 1m", "2d 4h", "11.6kd", UNKNOWN];
        assert_eq!(values.map(duration), shown);
    }

    #[test]
    fn a_percentage_is_not_rounded_to_empty_or_full() {
        let shown = [0, 1, 500, 999, 1000, 2000].map(|part| percent(part, 1000));
        assert_eq!(shown, ["0%", "1%", "50%", "99%", "100%", "100%"]);
    }
}
