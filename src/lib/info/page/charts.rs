//! The last day's throughput and waiting time.
//!
//! Only the marks are SVG, which stretches to any width. Labels and tooltips are HTML laid over
//! it, so they keep their size on a phone.

use maud::{Markup, html};

use super::day::{Day, HOURS, ended};
use super::parts::{Depth, card, empty, figure, folded, legend, table};
use super::text::{clock, compact, count, duration, wait};
use crate::info::Hour;

/// In the drawing's own units, an hour is this wide and the plot is 100 high.
const HOUR_WIDTH: usize = 10;
/// The style sheet draws as many bands.
const BANDS: u32 = 4;

struct Series<T> {
    class: &'static str,
    label: &'static str,
    of: fn(&Hour) -> T,
}

const ENDS: [Series<u64>; 3] = [
    Series { class: "main", label: "Finished", of: |it| it.finished },
    Series { class: "bad", label: "Failed", of: |it| it.failed },
    Series { class: "other", label: "Cancelled", of: |it| it.cancelled },
];
const WAITS: [Series<Option<f64>>; 2] = [
    Series { class: "main", label: "Median", of: |it| it.median_wait_s },
    Series { class: "wait", label: "90th percentile", of: |it| it.p90_wait_s },
];

/// `is_merged` if the day is that of several sites.
pub fn section(day: &Day, depth: Depth, is_merged: bool) -> Markup {
    html! { div.pair { (throughput(day, depth)) (waiting_time(day, depth, is_merged)) } }
}

fn throughput(day: &Day, depth: Depth) -> Markup {
    let title = "Jobs ended per hour";
    let most = day.0.iter().map(ended).max().unwrap_or(0);
    if most == 0 {
        let hint = "Each hour's finished and failed jobs appear here.";
        return card(depth, title, html! {}, empty("No job ended in the last day.", hint));
    }
    let step = round_step(most as f64 / f64::from(BANDS));
    let marks = html! {
        @for (index, hour) in day.0.iter().enumerate() {
            g.partial[index == HOURS - 1] {
                @for (place, series) in ENDS.iter().enumerate().filter(|it| (it.1.of)(hour) > 0) {
                    @let below: f64 = ENDS[..place].iter().map(|it| (it.of)(hour) as f64).sum();
                    @let own = (series.of)(hour) as f64;
                    (bar(series.class, index, height(below, step), height(own, step)))
                }
            }
        }
    };
    card(depth, title, key(&ENDS), chart(day, &ENDS, count, (step, compact), marks))
}

fn waiting_time(day: &Day, depth: Depth, is_merged: bool) -> Markup {
    let title = if is_merged { "Waiting time at a typical site" } else { "Waiting time" };
    let waits = day.0.iter().flat_map(|hour| WAITS.iter().filter_map(|it| (it.of)(hour)));
    let Some(most) = waits.reduce(f64::max) else {
        let hint = "How long jobs waited appears here once they end.";
        return card(depth, title, html! {}, empty("Nothing to measure yet.", hint));
    };
    let step = time_step(most / f64::from(BANDS));
    let marks = html! {
        @for series in WAITS.iter().rev() {
            @let (line, dots) = paths(day.0.iter().map(|it| Some(height((series.of)(it)?, step))));
            path class={ "trace " (series.class) } d=(line) {}
            path class={ "dots " (series.class) } d=(dots) {}
        }
    };
    card(depth, title, key(&WAITS), chart(day, &WAITS, wait, (step, duration), marks))
}

/// The shape of a day's throughput, for a row of a table.
pub fn sparkline(day: &Day) -> Markup {
    let most = day.0.iter().map(ended).max().unwrap_or(0);
    html! {
        svg.spark viewBox=(view_box()) preserveAspectRatio="none" role="img" {
            title { "Jobs ended per hour: at most " (count(most)) }
            @for (index, hour) in day.0.iter().enumerate().filter(|it| ended(it.1) > 0) {
                (bar("main", index, 0.0, 100.0 * ended(hour) as f64 / most as f64))
            }
        }
    }
}

fn chart<T>(
    day: &Day,
    series: &[Series<T>],
    show: fn(T) -> String,
    (step, show_tick): (f64, fn(f64) -> String),
    marks: Markup,
) -> Markup {
    let columns = Vec::from_iter(["Hour"].into_iter().chain(series.iter().map(|it| it.label)));
    let rows = html! {
        @for hour in &day.0 {
            tr {
                th scope="row" { (clock(hour.start)) }
                @for it in series { (figure(it.label, &show((it.of)(hour)))) }
            }
        }
    };
    html! {
        div.chart role="img" aria-label="The last 24 hours; the figures follow as a table" {
            div.ticks {
                @for band in (0..=BANDS).rev() { span { (show_tick(step * f64::from(band))) } }
            }
            div.plot {
                svg viewBox=(view_box()) preserveAspectRatio="none" { (marks) }
                @for (index, hour) in day.0.iter().enumerate() {
                    div.hour {
                        @if index % 4 == 3 { span.tick { (clock(hour.start)) } }
                        div.tip {
                            strong {
                                (clock(hour.start))
                                @if index == HOURS - 1 { ", so far" }
                                @else { " – " (clock(hour.start.plus_seconds(3600))) }
                            }
                            @for it in series {
                                p { i class=(it.class) {} (it.label) b { (show((it.of)(hour))) } }
                            }
                        }
                    }
                }
            }
        }
        (folded("As a table", table("plain", &columns, series.len(), rows)))
    }
}

fn key<T>(series: &[Series<T>]) -> Markup {
    legend(&Vec::from_iter(series.iter().map(|it| (it.class, it.label))))
}

fn view_box() -> String {
    format!("0 0 {} 100", HOURS * HOUR_WIDTH)
}

fn height(value: f64, step: f64) -> f64 {
    100.0 * value / (step * f64::from(BANDS))
}

fn bar(class: &str, hour: usize, base: f64, height: f64) -> Markup {
    let top = (100.0 - base - height).max(0.0);
    html! {
        rect class=(class) x=(hour * HOUR_WIDTH + 1) width=(HOUR_WIDTH - 2) y=(format!("{top:.1}"))
            height=(format!("{height:.1}")) {}
    }
}

/// A line that breaks at an hour with nothing to measure, and a dot for each of the others.
fn paths(heights: impl Iterator<Item = Option<f64>>) -> (String, String) {
    let (mut line, mut dots, mut is_joined) = (String::new(), String::new(), false);
    for (hour, height) in heights.enumerate() {
        if let Some(height) = height {
            let point = format!("{} {:.1}", hour * HOUR_WIDTH + HOUR_WIDTH / 2, 100.0 - height);
            line += &format!("{}{point}", if is_joined { 'L' } else { 'M' });
            dots += &format!("M{point}h0");
        }
        is_joined = height.is_some();
    }
    (line, dots)
}

/// The smallest round whole number that is no less than `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.max(1.0).log10().floor());
    let steps = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0].map(|it| it * power);
    steps.into_iter().find(|it| *it >= least && it.fract() == 0.0).unwrap_or(10.0 * power)
}

/// The same, for seconds that are read as minutes, hours and days.
fn time_step(least: f64) -> f64 {
    let sixtieths = [1.0, 2.0, 5.0, 10.0, 15.0, 30.0];
    let hours = [1.0, 2.0, 3.0, 6.0, 12.0].map(|it| it * 3600.0);
    let mut steps = sixtieths.into_iter().chain(sixtieths.map(|it| it * 60.0)).chain(hours);
    steps.find(|it| *it >= least).unwrap_or_else(|| round_step(least / 86_400.0) * 86_400.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_have_round_steps_that_reach_the_largest_value() {
        assert_eq!(
            [0.25, 1.2, 13.0, 81.0, 2400.0].map(round_step),
            [1.0, 2.0, 15.0, 100.0, 2500.0]
        );
        assert_eq!([0.0, 31.0, 2000.0, 1e5].map(time_step), [1.0, 60.0, 3600.0, 172_800.0]);
    }

    #[test]
    fn a_line_breaks_where_nothing_was_measured() {
        let (line, dots) = paths([Some(0.0), Some(40.0), None, Some(100.0)].into_iter());
        assert_eq!(line, "M5 100.0L15 60.0M35 0.0");
        assert_eq!(dots.matches('M').count(), 3);
    }
}
