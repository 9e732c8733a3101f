//! What a script's directives say, gathered while they are read.

use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use jiff::ZonedDateTime;

use super::files::{self, Stream};
use super::options::Given;
use super::words;
use crate::describe::size::Size;
use crate::describe::{exports, mail, script};
use crate::job::{Bytes, Condition, Dependency, Description, Dialect, Directives};

pub struct Reading {
    /// All but the size, and what [`Reading::conclude`] adds.
    pub job: Description,
    pub size: Size,
    /// The words of each `#GM` line, with its number.
    pub own: Vec<(usize, Vec<String>)>,
    pub warnings: Vec<String>,
    pub(super) dialect: Option<Dialect>,
    pub(super) now: ZonedDateTime,
    pub(super) line: usize,
    pub(super) passed: Vec<String>,
    pub(super) parallel_environment: Option<String>,
    pub(super) shell: Option<String>,
    /// The stream whose file takes both.
    pub(super) joined: Option<Stream>,
    pub(super) throttle: Option<u32>,
    /// Grid Engine's `-soft` is in force.
    pub(super) is_soft: bool,
    /// PBS's `place` has put every chunk on one node, or each on its own.
    pub(super) is_packed: Option<bool>,
    /// LSF's `rusage` gave the memory without saying what for, on this line.
    pub(super) vague_memory: Option<usize>,
    /// LSF's `-M`, with the line, and the amount if it has a unit.
    pub(super) memory_limit: Option<(usize, String, Option<u64>)>,
}

impl Reading {
    pub(super) fn new(dialect: Option<Dialect>, now: ZonedDateTime) -> Reading {
        Reading {
            job: Description::default(),
            size: Size::default(),
            own: Vec::new(),
            warnings: Vec::new(),
            dialect,
            now,
            line: 0,
            passed: Vec::new(),
            parallel_environment: None,
            shell: None,
            joined: None,
            throttle: None,
            is_soft: false,
            is_packed: None,
            vague_memory: None,
            memory_limit: None,
        }
    }

    /// Leaves an option to the script's own system.
    pub(super) fn pass(&mut self, option: &Given) {
        self.passed.push(option.written.clone());
    }

    /// Whom to send mail to. The option is also passed on, for a site that sends none itself.
    pub(super) fn mail_to(&mut self, option: &Given) {
        self.mail(option, mail::addresses(option.value()), mail::send_to);
    }

    /// The same for when to send it.
    pub(super) fn mail_on(&mut self, option: &Given, read: fn(&str) -> Result<mail::Occasions>) {
        self.mail(option, read(option.value()), mail::send_on);
    }

    /// A placeholder that was never filled in is common, and no reason to refuse a script.
    fn mail<T>(&mut self, option: &Given, value: Result<T>, set: fn(&mut Description, T)) {
        match value {
            Ok(value) => {
                set(&mut self.job, value);
                self.pass(option);
            }
            Err(error) => self.ignore(&option.written, &error.to_string()),
        }
    }

    /// Leaves part of an option's value to the script's own system.
    pub(super) fn pass_part(&mut self, name: &str, part: &str) {
        self.passed.push(format!("{name} {}", words::quoted(part)));
    }

    /// For what can be neither honoured nor passed on.
    pub(super) fn ignore(&mut self, what: impl Display, why: &str) {
        self.warnings.push(format!("line {}: {what:.200} is ignored: {why}", self.line));
    }

    pub(super) fn wait_for(&mut self, conditions: Vec<Condition>, any: bool) -> Result<()> {
        let all = self.job.dependency.get_or_insert(Dependency { any, conditions: Vec::new() });
        ensure!(all.any == any, "it cannot be combined with the dependency before it");
        all.conditions.extend(conditions);
        Ok(())
    }

    /// `-v` adds to the environment, and takes nothing away.
    pub(super) fn set_variables(&mut self, list: &str) -> Result<()> {
        words::items(list).iter().try_for_each(|item| exports::add(item.as_bytes(), &mut self.job))
    }

    /// Works out what depends on several directives, in whichever order they came.
    pub(super) fn settle(&mut self) {
        let Some(dialect) = self.dialect else { return };
        match dialect {
            Dialect::Pbs => super::pbs::settle(self),
            Dialect::Lsf => super::lsf::settle(self),
            Dialect::Slurm | Dialect::GridEngine => {}
        }
        let job = &mut self.job;
        if matches!(dialect, Dialect::GridEngine | Dialect::Pbs) {
            job.directory.get_or_insert(files::HOME.into());
        }
        job.directory.take_if(|directory| directory.0 == b".");
        match self.joined {
            Some(Stream::Output) => job.stderr = None,
            Some(Stream::Error) => job.stdout = job.stderr.take(),
            None => {}
        }
        job.directives = Some(Directives {
            dialect,
            queue: job.queue.clone(),
            passed: std::mem::take(&mut self.passed),
            parallel_environment: self.parallel_environment.take(),
            submit_directory: None,
        });
    }

    /// The script, with the `#!` line that has it run as its own system would run it.
    pub fn runnable(&self, text: Vec<u8>, login_shell: Option<&str>) -> Vec<u8> {
        let own = script::interpreter(&text).map(|(program, _)| program.as_bytes());
        let shell = match (self.dialect, own) {
            // Grid Engine gives the script to the shell to read; PBS has the shell execute it.
            (Some(Dialect::GridEngine), _) => self.shell.as_deref(),
            (Some(Dialect::Pbs), None) => self.shell.as_deref().or(login_shell),
            _ => None,
        };
        let Some(shell) = shell.filter(|shell| Some(shell.as_bytes()) != own) else { return text };
        let rest = match own {
            Some(_) => text.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default(),
            None => &text,
        };
        [b"#!", shell.as_bytes(), b"\n", rest].concat()
    }

    /// Adds what depends on the flags too, once they have been applied to a copy of `self.job`.
    pub fn conclude(
        &self,
        job: &mut Description,
        is_directory: impl Fn(&Description, &Bytes) -> bool,
    ) {
        if let Some(array) = &mut job.array {
            array.throttle = array.throttle.or(self.throttle);
        }
        let Some(dialect) = self.dialect.filter(|it| *it != Dialect::Slurm) else { return };
        let is_array = job.array.is_some() || job.lines.is_some();
        let usual = |stream| files::usual_name(dialect, stream, is_array);
        let file = |given: &Option<Bytes>, stream| match given {
            Some(path) if path.0.ends_with(b"/") || is_directory(job, path) => {
                Some(path.as_path().join(usual(stream)).into())
            }
            _ => given.clone(),
        };
        let stdout = file(&job.stdout, self.joined.unwrap_or(Stream::Output));
        let stderr = file(&job.stderr, Stream::Error).or_else(|| match self.joined {
            Some(_) => stdout.clone(),
            // Here `-o` alone takes one stream, whose file may well be the job's result.
            None if dialect != Dialect::Lsf && job.stdout == self.job.stdout => {
                stdout.as_ref().map(|_| usual(Stream::Error).as_str().into())
            }
            None => None,
        });
        (job.stdout, job.stderr) = (stdout, stderr);
    }
}
