//! Job scripts that were written for a batch system: `#SBATCH`, `#BSUB`, `#PBS` and `#$` lines.
//!
//! `lines` finds the directives, `words` and `options` split them up, and a module for each
//! system says what its options mean by filling in a [`Reading`].

mod files;
mod grid_engine;
mod lines;
mod lsf;
mod options;
mod pbs;
mod reading;
mod slurm;
#[cfg(test)]
mod tests;
mod values;
mod variables;
mod words;

use anyhow::{Context, Result};
use jiff::ZonedDateTime;

pub use files::in_our_notation;
pub use lines::{OWN_MARK, first_mark};
pub use reading::Reading;
pub use variables::{variable_names, variables};

use crate::job::Dialect;
use options::{Given, Syntax};

/// What one system's options mean.
type Interpret = fn(&mut Reading, &Given) -> Result<()>;

/// Reads a script that has Unix line endings. An error names its line.
pub fn read(script: &[u8], now: ZonedDateTime) -> Result<Reading> {
    let found = lines::find(script)?;
    let mut reading = Reading::new(found.dialect, now);
    reading.warnings = found.warnings;
    for line in found.own {
        let words = words::split(&line.text, false).with_context(|| line.place())?;
        reading.own.push((line.number, words.into_iter().map(|word| word.text).collect()));
    }
    let (syntax, interpret): (&Syntax, Interpret) = match found.dialect {
        Some(Dialect::Slurm) => (&slurm::SYNTAX, slurm::interpret),
        Some(Dialect::GridEngine) => (&grid_engine::SYNTAX, grid_engine::interpret),
        Some(Dialect::Pbs) => (&pbs::SYNTAX, pbs::interpret),
        Some(Dialect::Lsf) => (&lsf::SYNTAX, lsf::interpret),
        None => return Ok(reading),
    };
    for line in found.native {
        reading.line = line.number;
        for option in syntax.options(&line.text).with_context(|| line.place())? {
            interpret(&mut reading, &option)
                .with_context(|| format!("{}: {:.200}", line.place(), option.written))?;
        }
    }
    reading.settle();
    Ok(reading)
}
