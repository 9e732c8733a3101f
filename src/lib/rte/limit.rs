//! Queues that run only the programs of certain runtime environments.

use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::Rte;
use super::version::{self, Requirement};
use crate::config::Queue;
use crate::job::{Bytes, Description};

/// What a submitter asked to run, before any script changed the job.
pub struct Claim {
    asked: Vec<Rc<Rte>>,
    executable: Bytes,
    /// A way in which it could have something other than its program run.
    pub(super) loophole: Option<&'static str>,
}

impl Claim {
    pub(super) fn new(job: &Description, asked: Vec<Rc<Rte>>) -> Claim {
        let loopholes = [
            (job.script.is_some(), "bring a script"),
            (!job.environment.is_empty(), "set variables"),
            (!job.batch_options.is_empty() || job.directives.is_some(), "give batch options"),
        ];
        let loophole = loopholes.into_iter().find(|it| it.0).map(|it| it.1);
        Claim { asked, executable: job.executable.clone(), loophole }
    }

    pub fn is_for(&self, executable: &Bytes) -> bool {
        self.executable == *executable
    }

    pub fn check(&self, queue: &Queue) -> Result<()> {
        let Some(allowed) = &queue.allowed_rtes else { return Ok(()) };
        let rule = format!("it runs only the programs of {} (allowed_rtes)", allowed.join(", "));
        let is_allowed = |name: &str| {
            allowed
                .iter()
                .any(|it| it == version::split(name).0 || Requirement::parse(it).accepts(name))
        };
        if let Some(other) = self.asked.iter().find(|it| !is_allowed(&it.name)) {
            bail!("{rule}, and the job asks for {}", other.name);
        }
        ensure!(!self.asked.is_empty(), "{rule}; ask for one with --rte");
        if let Some(loophole) = self.loophole {
            bail!("{rule}, so a job may not {loophole}");
        }
        let mut programs = self.asked.iter().flat_map(|it| &it.header.programs);
        if !programs.clone().any(|program| program.as_bytes() == self.executable.0) {
            let offered = Some(programs.join(", ")).filter(|it| !it.is_empty());
            let offered = offered.unwrap_or("no program".into());
            bail!("{rule}; those that the job asks for have {offered}, not {}", self.executable);
        }
        Ok(())
    }
}
