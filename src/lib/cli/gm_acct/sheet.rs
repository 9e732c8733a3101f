//! A report's columns, and its three forms: a table, JSON and CSV.

use std::io::Write;

use anyhow::Result;
use serde::{Serialize, Serializer};

use crate::accounting::Figures;
use crate::cli::output::{Console, clock};
use crate::cli::table::Table;
use crate::job::{Amount, printable};

pub enum Cell {
    /// Empty for none.
    Name(String),
    Count(u64),
    Amount(Amount),
    Hours(f64),
    Part(Option<f64>),
    Seconds(Option<f64>),
}

/// The key for programs, the heading for people, and the value.
pub type Line = Vec<(&'static str, &'static str, Cell)>;

pub fn figures(figures: &Figures) -> Line {
    use Cell::*;
    let (mut line, waits) = match figures {
        Figures::Used(used) => {
            let line = vec![
                ("jobs", "JOBS", Count(used.jobs)),
                ("attempts", "ATTEMPTS", Count(used.waits.attempts)),
                ("failed", "FAILED", Count(used.failed)),
                ("core_hours", "CORE_H", Hours(used.core_hours())),
                ("cpu_hours", "CPU_H", Hours(used.cpu_hours())),
                ("gpu_hours", "GPU_H", Hours(used.gpu_hours())),
                ("cpu_efficiency", "CPU_EFF", Part(used.cpu_efficiency())),
                ("memory_efficiency", "MEM_EFF", Part(used.memory_efficiency())),
            ];
            (line, used.waits)
        }
        Figures::Held(held) => {
            let line = vec![
                ("grants", "GRANTS", Count(held.waits.attempts)),
                ("hours", "HOURS", Hours(held.hours)),
                ("queued_hours", "QUEUED_H", Hours(held.queued_hours)),
                ("peak", "PEAK", Amount(held.peak)),
                ("hours_at_peak", "AT_PEAK_H", Hours(held.hours_at_peak)),
                ("wait_hours", "WAIT_H", Hours(held.waits.hours())),
            ];
            (line, held.waits)
        }
    };
    line.push(("mean_wait_s", "MEAN_WAIT", Seconds(waits.mean_s())));
    line.push(("max_wait_s", "MAX_WAIT", Seconds(waits.longest_s())));
    line
}

impl Cell {
    /// Rounded, to hide the order in which threads added it up.
    fn number(&self) -> Option<f64> {
        let (number, scale) = match *self {
            Cell::Name(_) => return None,
            Cell::Count(count) => (count as f64, 1.0),
            Cell::Amount(amount) => (amount.units(), 1e3),
            Cell::Hours(hours) => (hours, 1e6),
            Cell::Part(part) => (part?, 1e4),
            Cell::Seconds(seconds) => (seconds?, 1e3),
        };
        Some((number * scale).round() / scale)
    }

    fn for_people(&self) -> Option<String> {
        match self {
            Cell::Name(name) => Some(name.clone()).filter(|name| !name.is_empty()),
            Cell::Count(count) => Some(count.to_string()),
            Cell::Amount(amount) => Some(amount.to_string()),
            Cell::Hours(hours) => Some(format!("{hours:.2}")),
            Cell::Part(part) => part.map(|part| format!("{:.0}%", part * 100.0)),
            Cell::Seconds(seconds) => seconds.map(|seconds| clock(seconds.round() as u64)),
        }
    }

    fn for_spreadsheets(&self) -> String {
        let Cell::Name(name) = self else {
            return self.number().map(|it| it.to_string()).unwrap_or_default();
        };
        // A spreadsheet would run it as a formula.
        let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
        format!("{}{}", if is_formula { "'" } else { "" }, printable(name))
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Cell::Name(name) => Some(name).filter(|name| !name.is_empty()).serialize(out),
            Cell::Count(count) => count.serialize(out),
            Cell::Amount(amount) => amount.serialize(out),
            _ => self.number().serialize(out),
        }
    }
}

pub fn json(lines: impl Iterator<Item = Line>, console: &mut Console) -> Result<()> {
    struct Object(Line);

    impl Serialize for Object {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_map(self.0.iter().map(|(key, _, cell)| (key, cell)))
        }
    }

    Ok(lines.map(Object).try_for_each(|object| console.json(&object))?)
}

/// `sample` is any line, for its keys.
pub fn csv(
    sample: &Line,
    with_header: bool,
    lines: impl Iterator<Item = Line>,
    console: &mut Console,
) -> Result<()> {
    // In memory, since the crate's errors would hide a closed pipe.
    let mut out = csv::Writer::from_writer(Vec::new());
    if with_header {
        out.write_record(sample.iter().map(|(key, ..)| key))?;
    }
    for line in lines {
        out.write_record(line.iter().map(|(.., cell)| cell.for_spreadsheets()))?;
    }
    Ok(console.write_all(&out.into_inner()?)?)
}

pub fn table(
    sample: &Line,
    with_header: bool,
    lines: impl Iterator<Item = Line>,
    console: &mut Console,
) -> Result<()> {
    let headings = Vec::from_iter(sample.iter().map(|(_, heading, _)| *heading));
    let mut table = Table::new(&headings, with_header);
    for (.., cell) in lines.flatten() {
        table.optional(cell.for_people());
    }
    Ok(table.write(console)?)
}
