//! A queue's `oversubscribe`: whether its jobs share cores, in the words of Slurm's partitions.

use std::fmt;
use std::num::NonZeroU8;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use crate::job::serde_as_text;

/// Slurm's number of jobs for a core, where none is given.
const USUAL_COUNT: &str = "4";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Oversubscribe {
    /// Jobs share a node, but never a core.
    #[default]
    No,
    /// Every job takes a whole node.
    Exclusive,
    /// Up to so many jobs share a core, if each of them allows it.
    Yes(NonZeroU8),
    /// The same, whatever they say.
    Force(NonZeroU8),
}

impl Oversubscribe {
    /// With how many other jobs one shares each core.
    pub fn core_mates(self, is_willing: bool) -> u8 {
        match self {
            Oversubscribe::Yes(count) if is_willing => count.get() - 1,
            Oversubscribe::Force(count) => count.get() - 1,
            _ => 0,
        }
    }
}

impl FromStr for Oversubscribe {
    type Err = Error;

    fn from_str(text: &str) -> Result<Oversubscribe> {
        let (word, count) = text.split_once(':').map_or((text, None), |it| (it.0, Some(it.1)));
        let jobs = || {
            let jobs = count.unwrap_or(USUAL_COUNT).trim().parse::<NonZeroU8>().ok();
            jobs.with_context(|| format!("{text:.80?}: the jobs for a core must be 1 to 255"))
        };
        Ok(match (word.trim().to_uppercase().as_str(), count) {
            ("NO", None) => Oversubscribe::No,
            ("EXCLUSIVE", None) => Oversubscribe::Exclusive,
            ("YES", _) => Oversubscribe::Yes(jobs()?),
            ("FORCE", _) => Oversubscribe::Force(jobs()?),
            _ => bail!("{text:.80?} is not one of NO, EXCLUSIVE, YES:N and FORCE:N"),
        })
    }
}

impl fmt::Display for Oversubscribe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Oversubscribe::No => out.write_str("NO"),
            Oversubscribe::Exclusive => out.write_str("EXCLUSIVE"),
            Oversubscribe::Yes(count) => write!(out, "YES:{count}"),
            Oversubscribe::Force(count) => write!(out, "FORCE:{count}"),
        }
    }
}
serde_as_text!(Oversubscribe);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_are_read_and_others_are_not() {
        let read = |text: &str| text.parse::<Oversubscribe>().map(|it| it.to_string()).ok();
        for (text, meant) in [("no", "NO"), ("Yes", "YES:4"), ("force:2", "FORCE:2")] {
            assert_eq!(read(text).as_deref(), Some(meant));
        }
        for text in ["", "NO:2", "YES:0", "YES:", "FORCE:256", "maybe"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
