//! What the systems have in common in being asked: dividing a request, and writing its values.

use anyhow::{Context, Result, ensure};

use super::Request;
use crate::backend::shell::Code;

/// A request as equal parts, each of which lies on one node.
pub struct Parts {
    pub count: u32,
    /// Otherwise each is one process, and several may share a node.
    pub are_nodes: bool,
    pub tasks: u32,
    pub cores: u32,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
}

impl Request<'_> {
    pub(super) fn script(&self) -> String {
        format!("{}.sh", self.token)
    }

    pub(super) fn submit_file(&self) -> String {
        format!("{}.sub", self.token)
    }

    pub(super) fn log(&self) -> String {
        format!("{}.log", self.token)
    }

    /// Its processes, of which each node gets at least one.
    pub(super) fn tasks(&self) -> u32 {
        self.processes.max(self.nodes.unwrap_or(1)).max(1)
    }

    pub(super) fn cores_per_task(&self) -> u32 {
        self.cores.div_ceil(self.tasks()).max(1)
    }

    /// Its cores, rounded up so that each process has as many.
    pub fn slots(&self) -> u32 {
        self.tasks().saturating_mul(self.cores_per_task())
    }

    /// How many nodes it has, unless the system chooses.
    pub fn hosts(&self) -> Option<u32> {
        self.nodes.filter(|nodes| *nodes > 0).or((self.tasks() == 1).then_some(1))
    }

    /// Only Slurm can be asked for all of a node's memory. Elsewhere the job takes the node.
    pub fn takes_whole_nodes(&self) -> bool {
        self.exclusive || self.memory_mb == Some(0)
    }

    /// Each one's share of the memory, if it asks for an amount.
    pub fn memory_over(&self, sharers: u32) -> Option<u64> {
        self.memory_mb.filter(|size| *size > 0).map(|size| size.div_ceil(sharers.into()))
    }

    pub fn time_limit_s(&self) -> Option<u64> {
        self.wall_time_s.filter(|seconds| *seconds > 0)
    }

    /// The type of its GPUs, if it has any.
    pub(super) fn kind_of_gpu(&self) -> Option<&str> {
        self.gpu_type.filter(|_| self.gpus > 0)
    }

    /// For a system in which only the site's own resources tell one GPU from another.
    pub(super) fn refuse_gpu_type(&self, system: &str, keys: &str) -> Result<()> {
        ensure!(
            self.kind_of_gpu().is_none(),
            "{system} cannot be asked for a type of GPU; leave the type out, and choose it with \
             the queue's {keys}"
        );
        Ok(())
    }

    pub(super) fn parts(&self) -> Parts {
        // Processes that cannot have equal numbers of GPUs share them on one node.
        let hosts = self.hosts().or((!self.gpus.is_multiple_of(self.tasks())).then_some(1));
        let count = hosts.unwrap_or(self.tasks());
        let tasks = self.tasks().div_ceil(count);
        Parts {
            count,
            are_nodes: hosts.is_some(),
            tasks,
            cores: tasks.saturating_mul(self.cores_per_task()),
            memory_mb: self.memory_over(count),
            gpus: self.gpus.div_ceil(count),
        }
    }

    /// A script that holds the directives and starts the job's own, for a system that would take
    /// any line of that one for a directive, even a line within one of the job's arguments.
    pub(super) fn launcher(&self, directives: &[String]) -> Result<String> {
        let start = Code::new("exec /bin/sh").word(self.directory.join(self.script()));
        let start = str::from_utf8(start.as_bytes()).ok().filter(|line| !line.contains('\n'));
        let start = start.context("the queue's directory must be one line of UTF-8")?;
        let directives: String = directives.iter().map(|line| format!("{line}\n")).collect();
        Ok(format!("#!/bin/sh\n{directives}{start}\n"))
    }
}

impl Code {
    /// Adds a flag and its value, if there is one.
    pub(super) fn flag(self, flag: &'static str, value: Option<impl ToString>) -> Code {
        self.words(value.iter().flat_map(|value| [flag.to_owned(), value.to_string()]))
    }
}

/// A value for a place that has no quoting, so that it must not look like the system's syntax.
pub fn plain<'a>(what: &str, value: &'a str) -> Result<&'a str> {
    let is_plain = |it: char| it.is_alphanumeric() || "-_./+@".contains(it);
    ensure!(
        !value.is_empty() && value.chars().all(is_plain),
        "{what} {value:.80?} may have only letters, digits and -_./+@ in this batch system"
    );
    Ok(value)
}

/// Refuses an option that would run on into the next line.
pub fn one_line(option: &str) -> Result<&str> {
    ensure!(
        !option.contains(['\n', '\r', '\0']) && !option.trim_end().ends_with('\\'),
        "options: {option:.80?} is not one line"
    );
    Ok(option.trim())
}

pub fn directives(mark: &str, options: &[&str]) -> Result<Vec<String>> {
    options.iter().map(|option| Ok(format!("{mark} {}", one_line(option)?))).collect()
}

/// The two sides of an option. Anything else could be `queue`, and make a second job.
pub fn setting(option: &str) -> Result<(&str, &str)> {
    let sides = one_line(option)?.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    sides
        .filter(|(key, _)| !key.is_empty() && !key.contains(char::is_whitespace))
        .with_context(|| format!("options: {option:.80?} is not of the form KEY = VALUE"))
}

/// Hours, minutes and seconds, with colons.
pub fn clock(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
