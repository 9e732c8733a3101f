//! The flags that ask for shared resources, which `submit` and `gres run` have in common.

use anyhow::Result;
use clap::Args;

use super::Usage;
use crate::job::{Description, Needs};

#[derive(Args, Default)]
pub struct Request {
    /// Shared resources, as in solver=2,db=1; an amount may end in /job, /host or /core
    #[arg(short = 'r', long = "resource", alias = "resources", value_name = "NAME=N")]
    #[arg(value_parser = |text: &str| read(text.parse()))]
    resources: Vec<Needs>,
    /// The same in LSF's form: rusage[new=1:duration=2:decay=1||old=1]
    #[arg(short = 'R', long, value_name = "STRING")]
    #[arg(value_parser = |text: &str| read(Needs::from_requirement(text)))]
    rusage: Vec<Needs>,
    /// The same in Slurm's form: solver:2,db
    #[arg(short = 'L', long, alias = "licences", value_name = "NAME:N")]
    #[arg(value_parser = |text: &str| read(Needs::from_licences(text)))]
    licenses: Vec<Needs>,
}

/// The parser of flags shows only the outermost part of an error.
fn read(needs: Result<Needs>) -> Result<Needs, String> {
    needs.map_err(|error| format!("{error:#}"))
}

impl Request {
    /// Adds to what the description asks for, and overrides it name by name.
    pub fn apply(&self, job: &mut Description) -> Result<()> {
        let Some(written) = job
            .resources
            .take()
            .into_iter()
            .chain(self.all())
            .map(Ok)
            .reduce(|before: Result<Needs>, later| before?.and(&later?))
        else {
            return Ok(());
        };
        written
            .and_then(|needs| job.ask_for(&needs))
            .map_err(|error| Usage(format!("{error:#}")).into())
    }

    fn all(&self) -> impl Iterator<Item = Needs> {
        self.rusage.iter().chain(&self.licenses).chain(&self.resources).cloned()
    }
}
