//! A job's size as flags and directives state it, and the whole-job amounts that follow.
//!
//! Amounts stay as they were stated until everything has been heard, so that `-c 8` on the
//! command line also changes what a script's `--mem-per-cpu` comes to.

use std::num::NonZeroU32;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use crate::job::{Description, Gpus, Span};

/// What an amount is stated for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Each {
    Job,
    Node,
    Process,
    Core,
    Gpu,
}

impl Each {
    fn count(self, job: &Description) -> u32 {
        let count = match self {
            Each::Job => None,
            Each::Node => job.nodes,
            Each::Process => job.processes.or(job.nodes),
            Each::Core => job.cores,
            Each::Gpu => job.gpus.map(Gpus::devices),
        };
        count.unwrap_or(1).max(1)
    }

    fn total(self, amount: u32, job: &Description) -> Result<u32> {
        amount.checked_mul(self.count(job)).context("that many cores cannot be counted")
    }
}

/// `[TYPE:]N`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypedGpus {
    pub count: Gpus,
    pub kind: Option<String>,
}

impl FromStr for TypedGpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<TypedGpus> {
        let (kind, count) = text.split_once(':').unwrap_or(("", text));
        let kind = Some(kind.trim().to_owned()).filter(|kind| !kind.is_empty());
        Ok(TypedGpus { count: count.parse()?, kind })
    }
}

impl TypedGpus {
    /// Slurm's `gpu[:TYPE][:N]`. None if it names another resource.
    pub fn from_gres(text: &str) -> Result<Option<TypedGpus>> {
        let (name, rest) = text.split_once(':').unwrap_or((text, "1"));
        let is_type = !rest.contains(':') && rest.contains(char::is_alphabetic);
        match name.trim().to_lowercase().as_str() {
            "gpu" | "gres/gpu" if is_type => format!("{rest}:1").parse().map(Some),
            "gpu" | "gres/gpu" => rest.parse().map(Some),
            "none" => Ok(Some(TypedGpus::default())),
            _ => Ok(None),
        }
    }
}

/// Of a range such as `2-4`, the least is what is needed.
pub fn least(text: &str) -> Result<NonZeroU32> {
    let span: Span = text.parse()?;
    NonZeroU32::new(span.first).context("it must be at least 1")
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Size {
    pub nodes: Option<u32>,
    pub processes: Option<u32>,
    /// For each node or GPU.
    pub processes_each: Option<(u32, Each)>,
    pub cores: Option<(u32, Each)>,
    pub memory_mb: Option<(u64, Each)>,
    pub gpus: Option<(TypedGpus, Each)>,
}

impl Size {
    /// What this states, and the rest from `below`.
    pub fn over(self, mut below: Size) -> Size {
        // Most systems have one number for processes and cores. A new count replaces it, where
        // multiplying by it would turn `-c 2` into a request for more.
        let recounts = self.cores.or(self.processes_each).is_some() || self.processes.is_some();
        if recounts && matches!(below.cores, Some((_, Each::Job | Each::Node))) {
            (below.cores, below.processes, below.processes_each) = (None, None, None);
        }
        Size {
            nodes: self.nodes.or(below.nodes),
            processes: self.processes.or(below.processes),
            processes_each: self.processes_each.or(below.processes_each),
            cores: self.cores.or(below.cores),
            memory_mb: self.memory_mb.or(below.memory_mb),
            gpus: self.gpus.or(below.gpus),
        }
    }

    /// Overrides the amounts that the description has.
    pub fn apply(&self, job: &mut Description) -> Result<()> {
        let each_before = job.cores.map(|cores| cores.div_ceil(job.processes.unwrap_or(1).max(1)));
        job.nodes = match (self.nodes, self.processes, self.processes_each) {
            // As in Slurm, a node that would have no process is not asked for.
            (Some(nodes), processes, _) => Some(nodes.min(processes.unwrap_or(nodes))),
            (None, Some(all), Some((each, Each::Node))) => Some(all.div_ceil(each.max(1))),
            (None, None, Some((_, Each::Node))) => job.nodes.or(Some(1)),
            (None, ..) => job.nodes,
        };
        // Processes may be counted by the GPU, or GPUs by the process.
        self.apply_gpus(job)?;
        let spread = self.processes_each.map(|(count, each)| each.total(count, job)).transpose()?;
        let processes = self.processes.or(spread);
        job.processes = processes.or(job.processes);
        self.apply_gpus(job)?;
        let usual = (processes.is_some() || self.nodes > Some(1))
            .then(|| (each_before.unwrap_or(1), Each::Process));
        if let Some((count, each)) = self.cores.or(usual) {
            job.cores = Some(each.total(count, job)?);
        }
        if let Some((size, each)) = self.memory_mb {
            job.memory_mb = Some(size.saturating_mul(each.count(job).into()));
        }
        Ok(())
    }

    fn apply_gpus(&self, job: &mut Description) -> Result<()> {
        let Some((TypedGpus { count, kind }, each)) = &self.gpus else { return Ok(()) };
        job.gpus = Some(match each.count(job) {
            1 => *count,
            times if count.count().fract() == 0.0 => {
                (count.count() * f64::from(times)).try_into()?
            }
            times => bail!("a share of a GPU cannot be asked for {times} times; use --gpus"),
        });
        job.gpu_type = kind.clone();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_have_a_type_a_count_or_both() {
        let cases = [
            ("gpu", 1.0, None),
            ("GPU:0.5", 0.5, None),
            ("gpu:A100:2", 2.0, Some("A100")),
            ("gpu:2080ti", 1.0, Some("2080ti")),
            ("none", 0.0, None),
        ];
        for (text, count, kind) in cases {
            let found = TypedGpus::from_gres(text).unwrap().unwrap();
            assert_eq!((found.count.count(), found.kind.as_deref()), (count, kind), "{text}");
        }
        assert_eq!(TypedGpus::from_gres("tmp:10G").unwrap(), None);
        assert!(TypedGpus::from_gres("gpu:a100:many").is_err());
    }
}
