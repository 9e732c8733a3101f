//! Aligned columns, kept in one buffer so that a hundred thousand rows cost little.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::output::wants_colour;
use crate::job::printable;

/// One long cell pushes its own row aside, and not every row.
const MAX_COLUMN_WIDTH: usize = 40;
const PADDING: [u8; MAX_COLUMN_WIDTH + 2] = [b' '; MAX_COLUMN_WIDTH + 2];

pub struct Table {
    widths: Vec<usize>,
    text: String,
    /// Where each cell ends in `text`, and how wide it looks.
    cells: Vec<(usize, usize)>,
    colour: bool,
}

impl Table {
    pub fn new(headings: &[&str], with_headings: bool) -> Table {
        let widths = vec![0; headings.len()];
        let mut table =
            Table { widths, text: String::new(), cells: Vec::new(), colour: wants_colour() };
        for heading in headings.iter().filter(|_| with_headings) {
            table.styled(heading, Style::new().bold());
        }
        table
    }

    pub fn cell(&mut self, value: impl Display) -> &mut Table {
        self.styled(value, Style::new())
    }

    /// A dash stands for none, so that `awk` finds the same columns in every row.
    pub fn optional(&mut self, value: Option<impl Display>) -> &mut Table {
        match value {
            Some(value) => self.cell(value),
            None => self.cell('-'),
        }
    }

    pub fn styled(&mut self, value: impl Display, style: Style) -> &mut Table {
        let start = self.text.len();
        // Writing to a string cannot fail.
        let _ = write!(self.text, "{value}");
        let mut width = self.text.len() - start;
        if !self.text.as_bytes()[start..].iter().all(|byte| (b' '..=b'~').contains(byte)) {
            if let Cow::Owned(safe) = printable(&self.text[start..]) {
                self.text.replace_range(start.., &safe);
            }
            width = self.text[start..].width();
        }
        if self.colour {
            let plain = self.text.split_off(start);
            let _ = write!(self.text, "{style}{plain}{style:#}");
        }
        let column = self.cells.len() % self.widths.len();
        self.widths[column] = self.widths[column].max(width.min(MAX_COLUMN_WIDTH));
        self.cells.push((self.text.len(), width));
        self
    }

    /// With the headings.
    pub fn row_count(&self) -> usize {
        self.cells.len() / self.widths.len()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (mut start, mut line) = (0, Vec::new());
        for row in self.cells.chunks(self.widths.len()) {
            line.clear();
            for ((end, width), column) in row.iter().zip(&self.widths) {
                line.extend(&self.text.as_bytes()[start..*end]);
                line.extend(&PADDING[..column.saturating_sub(*width) + 2]);
                start = *end;
            }
            line.truncate(line.trim_ascii_end().len());
            line.push(b'\n');
            out.write_all(&line)?;
        }
        Ok(())
    }
}
