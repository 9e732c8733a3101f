//! The pieces that the sections of the page are made of.

use maud::{Markup, html};

use super::text::count;
use crate::info::Health;

/// Whether a section is of the page, or of one site among many.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Page,
    Site,
}

pub fn card(depth: Depth, title: &str, aside: Markup, body: Markup) -> Markup {
    html! {
        section.card {
            header {
                @match depth {
                    Depth::Page => h2 { (title) },
                    Depth::Site => h3 { (title) },
                }
                (aside)
            }
            (body)
        }
    }
}

/// Each entry is the class that has its colour, and its meaning.
pub fn legend(entries: &[(&str, &str)]) -> Markup {
    html! { ul.legend { @for (class, label) in entries { li { i class=(class) {} (label) } } } }
}

pub fn cores_legend(has_others: bool) -> Markup {
    html! {
        @if has_others {
            (legend(&[("main", "Its jobs"), ("other", "Other work or unavailable")]))
        }
    }
}

pub fn empty(title: &str, hint: &str) -> Markup {
    html! { p.empty { strong { (title) } " " (hint) } }
}

/// Parts side by side, cut off at `total`. In SVG, as the page's policy forbids style attributes.
pub fn meter(parts: &[(&str, f64)], total: f64, label: &str) -> Markup {
    let parts = parts.iter().filter(|it| it.1 > 0.0 && total > 0.0);
    let spans = parts.scan(0.0, |end: &mut f64, (class, size)| {
        let start = *end;
        *end = (start + size / total * 100.0).min(100.0);
        Some((class, start, *end - start))
    });
    html! {
        svg.meter.blank[total <= 0.0] role="img" {
            title { (label) }
            @for (class, start, width) in spans {
                rect class=(class) x=(format!("{start:.1}%")) width=(format!("{width:.1}%"))
                    height="100%" {}
            }
        }
    }
}

/// Each level has a shape and a word as well as a colour.
pub fn badge(health: Health, words: &str) -> Markup {
    let class = match health {
        Health::Ok => "badge ok",
        Health::Warning => "badge warning",
        Health::Critical => "badge critical",
    };
    html! { span class=(class) { (words) } }
}

/// The first `columns - figures` hold words, and the rest numbers.
pub fn table(class: &str, columns: &[&str], figures: usize, rows: Markup) -> Markup {
    html! {
        div.scroll {
            table class=(class) {
                thead {
                    tr {
                        @for (index, column) in columns.iter().enumerate() {
                            th.number[index + figures >= columns.len()] scope="col" { (column) }
                        }
                    }
                }
                tbody { (rows) }
            }
        }
    }
}

/// It carries its label for narrow screens, where a row is not under its headings.
pub fn figure(label: &str, value: &str) -> Markup {
    html! { td.number.nil[matches!(value, "0" | "–")] data-label=(label) { (value) } }
}

pub fn folded(summary: &str, body: Markup) -> Markup {
    html! { details.fold { summary { (summary) } (body) } }
}

/// A list that shows its first few and folds the rest away.
pub fn rows(all: impl ExactSizeIterator<Item = Markup>, shown: usize) -> Markup {
    const MOST: usize = 200;

    let total = all.len();
    let mut all = all.take(MOST);
    html! {
        ul.rows { @for row in all.by_ref().take(shown) { li { (row) } } }
        @if total > shown {
            (folded(&format!("{} more", count((total - shown) as u64)), html! {
                ul.rows { @for row in all { li { (row) } } }
                (left_out(total, MOST))
            }))
        }
    }
}

pub fn left_out(total: usize, most: usize) -> Markup {
    html! { @if total > most { p.note { (count((total - most) as u64)) " more are not shown." } } }
}
