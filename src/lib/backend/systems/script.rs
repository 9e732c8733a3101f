//! A site's own batch system, behind three or four executables. `docs/batch-mapping.md` has the
//! protocol, and `share/backend/example` an example.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::Queue;

/// From `sysexits.h`.
const UNAVAILABLE: i32 = 69;
const TEMPORARY_FAILURE: i32 = 75;

/// The queue's `scripts` must have been made absolute.
pub struct Script(pub Queue);

impl Script {
    fn program(&self, name: &str) -> Code {
        Code::default().value(self.0.scripts.as_deref().unwrap_or(Path::new(".")).join(name))
    }
}

fn sighting(line: &str) -> Option<Sighting> {
    let mut words = line.split_whitespace();
    let (id, name, state) = words.next_tuple()?;
    let words = Some(words.join(" ")).filter(|words| !words.is_empty());
    let standing = match state.to_lowercase().as_str() {
        "running" => Standing::Running,
        "held" => Standing::Held,
        "stuck" => Standing::Stuck,
        "exited" => Standing::Ended(Ending::Exited(words.as_ref().and_then(|it| it.parse().ok()))),
        "cancelled" => Standing::Ended(Ending::Removed),
        "timeout" => Standing::Ended(Ending::Time),
        "out-of-memory" => Standing::Ended(Ending::Memory),
        "node-lost" => Standing::Ended(Ending::NodeLost),
        "failed" => Standing::Ended(Ending::Failed),
        _ => Standing::Waiting,
    };
    let words = words.filter(|_| !matches!(standing, Standing::Ended(Ending::Exited(Some(_)))));
    let name = Some(name).filter(|name| *name != "-").map(str::to_owned);
    Some(Sighting { id: id.into(), name, standing, words, ..Sighting::default() })
}

impl System for Script {
    fn submit(&self, request: &Request) -> Result<Submission> {
        fn text(value: Option<impl ToString>) -> String {
            value.map(|it| it.to_string()).unwrap_or_default()
        }
        // All are set, so that none is inherited.
        let variables = [
            ("PARTITION", text(request.partition)),
            ("ACCOUNT", text(request.account)),
            ("CORES", request.cores.to_string()),
            ("NODES", text(request.hosts())),
            ("NTASKS", request.tasks().to_string()),
            ("MEMORY_MB", text(request.memory_mb)),
            ("TIME_S", text(request.time_limit_s())),
            ("GPUS", request.gpus.to_string()),
            ("GPU_TYPE", text(request.kind_of_gpu())),
            ("EXCLUSIVE", text(request.exclusive.then_some(1))),
            ("OPTIONS", request.options.join("\n")),
        ];
        let command = variables.iter().fold(Code::default(), |code, (name, value)| {
            code.then("GRIDMILL_").then(name).then("=").value(value).then(" ")
        });
        let command = command
            .then("GRIDMILL_LOG=")
            .value(request.directory.join(request.log()))
            .then(" ")
            .code(&self.program("submit"))
            .word(request.directory.join(request.script()))
            .word(request.token);
        Ok(Submission { header: Vec::new(), submit_file: None, command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        let last = reply.stdout.trim_end().lines().last().unwrap_or_default();
        match (reply.status, last.split_whitespace().exactly_one()) {
            (0, Ok(id)) => Answer::Accepted(id.into()),
            (0, Err(_)) => Answer::Unclear,
            (TEMPORARY_FAILURE, _) => Answer::Busy,
            (UNAVAILABLE, _) => Answer::Unreachable,
            _ => Answer::Refused,
        }
    }

    fn scan(&self, _: &str, _: &[&str]) -> Code {
        self.program("scan")
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        ensure!(reply.is_ok(), "scan failed");
        let lines = reply.stdout.lines().filter(|line| !line.trim().is_empty());
        let wrong = |line: &str| format!("scan printed {line:.80?}, not ID NAME STATE");
        lines.map(|line| sighting(line).with_context(|| wrong(line))).collect()
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        self.program("cancel").words(ids)
    }

    fn inquire(&self, _: &str, _: &str, _: Option<&str>, _: bool) -> Option<Code> {
        None
    }

    fn read_inquiry(&self, _: &Reply) -> Option<Sighting> {
        None
    }

    fn capacity(&self) -> Option<Code> {
        let program = self.program("capacity");
        Some(Code::new("test ! -e ").code(&program).then(" || ").code(&program))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok(), "capacity failed");
        let read = || {
            let (nodes, cores, free) = reply.stdout.split_whitespace().collect_tuple()?;
            let (nodes, cores) = (nodes.parse().ok()?, cores.parse().ok()?);
            Some(Capacity { nodes, cores, free_cores: free.parse().ok()? })
        };
        read().context("capacity did not print NODES CORES FREE")
    }

    fn id_variable(&self) -> &'static str {
        "GRIDMILL_BATCH_ID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["GRIDMILL_BATCH_ID"]
    }
}
