//! Turning an accepted job into what a worker needs to run one attempt of it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::control::Control;
use crate::describe::directives;
use crate::describe::streams::Streams;
use crate::job::{Accepted, AttemptId, Bytes, Digest, GRANT_VARIABLES};
use crate::schedule::NodeSpec;
use crate::wire::worker::{self, Program, Start};

/// The variables that a job is given. One submitted from inside another must not inherit them.
const OWN_VARIABLES: [&str; 11] = [
    "GRIDMILL_JOB_ID",
    "GRIDMILL_TASK_ID",
    "GRIDMILL_JOB_NAME",
    "GRIDMILL_ATTEMPT",
    "GRIDMILL_QUEUE",
    "GRIDMILL_NODE",
    "GRIDMILL_CORES",
    "GRIDMILL_NTASKS",
    "GRIDMILL_MEMORY_MB",
    "GRIDMILL_LINE",
    worker::MARKER_VARIABLE,
];
const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";
/// How many descriptions are kept at hand, new or in use.
const CACHED_JOBS: usize = 64;

struct Prepared {
    accepted: Accepted,
    program: Arc<Program>,
    /// The blob, and where each line ends in it.
    lines: Option<(Vec<u8>, Vec<u32>)>,
}

pub struct Launcher {
    control: Control,
    kill_grace_s: u64,
    /// Seen in the journal a moment ago, so that a job that starts at once is not read back.
    fresh: HashMap<u64, Accepted>,
    arrays: HashMap<u64, Arc<Prepared>>,
    environment: Option<(Digest, Vec<u8>)>,
}

fn variable(name: &str, value: impl AsRef<[u8]>) -> Bytes {
    Bytes([name.as_bytes(), b"=", value.as_ref()].concat())
}

impl Launcher {
    pub fn new(control: &Control, kill_grace_s: u64) -> Launcher {
        let (fresh, arrays, environment) = Default::default();
        Launcher { control: control.clone(), kill_grace_s, fresh, arrays, environment }
    }

    pub fn remember(&mut self, job: u64, accepted: Accepted) {
        if self.fresh.len() >= CACHED_JOBS {
            self.fresh.clear();
        }
        if accepted.description.script.as_ref().is_none_or(|script| script.0.len() < 64 << 10) {
            self.fresh.insert(job, accepted);
        }
    }

    /// A new blob is most likely the environment of the next job to start.
    pub fn remember_blob(&mut self, content: Vec<u8>) {
        self.environment = Some((Digest::of(&content), content));
    }

    pub fn forget(&mut self, job: u64) {
        self.arrays.remove(&job);
    }

    pub fn start(
        &mut self,
        attempt: AttemptId,
        node: &NodeSpec,
        gpus: &[String],
        choice: u8,
        follows: bool,
    ) -> Result<Start> {
        let id = attempt.id;
        let prepared = match self.arrays.get(&id.job) {
            Some(prepared) => prepared.clone(),
            None => Arc::new(self.prepare(id.job, node)?),
        };
        if id.task.is_some() {
            if self.arrays.len() >= CACHED_JOBS && !self.arrays.contains_key(&id.job) {
                self.arrays.clear();
            }
            self.arrays.insert(id.job, prepared.clone());
        }
        let shape = prepared.accepted.description.shape();
        let cores = if shape.exclusive { node.cores } else { shape.cores };
        let mut variables = vec![
            variable("GRIDMILL_ATTEMPT", attempt.attempt.to_string()),
            variable("GRIDMILL_NODE", &node.name),
            variable("GRIDMILL_CORES", cores.to_string()),
            worker::marker(self.control.site_id(), attempt).as_str().into(),
        ];
        variables.extend(id.task.map(|task| variable("GRIDMILL_TASK_ID", task.to_string())));
        let expected =
            directives::variables(&prepared.accepted.description, id, cores, Some(&node.name));
        variables.extend(expected.iter().map(|it| variable(it.name, &it.value.0)));
        if let Some(terms) = &prepared.accepted.terms {
            variables
                .extend(terms.needs.variables(choice).map(|(name, text)| variable(name, text)));
        }
        if !node.gpus.is_empty() {
            variables.push(variable(VISIBLE_GPUS, gpus.join(",")));
        }
        let line = prepared.lines.as_ref().zip(id.task).map(|((text, ends), task)| {
            let place = (task as usize).checked_sub(1)?;
            let start =
                place.checked_sub(1).map_or(Some(0), |before| Some(ends.get(before)? + 1))?;
            Some(Bytes(text.get(start as usize..*ends.get(place)? as usize)?.to_vec()))
        });
        let line =
            line.map(|line| line.context("the array has no line for this task")).transpose()?;
        variables.extend(line.iter().map(|line| variable("GRIDMILL_LINE", &line.0)));
        Ok(Start {
            attempt,
            program: Some(prepared.program.clone()),
            follows,
            repeatable: prepared.accepted.description.requeue == Some(true),
            variables,
            last_argument: line,
            streams: Streams::of(
                &prepared.accepted,
                id,
                &node.name,
                &self.control.work_directory(id.job),
            ),
        })
    }

    fn prepare(&mut self, job: u64, node: &NodeSpec) -> Result<Prepared> {
        let mut accepted =
            self.fresh.remove(&job).map_or_else(|| self.control.read_accepted(job), Ok)?;
        let script = accepted.description.script.take();
        let description = &accepted.description;
        let work_directory = self.control.work_directory(job);
        let path = match &script {
            Some(_) => work_directory.join("script").into(),
            None => accepted.program.clone().context("its description was lost to damage")?,
        };
        let directory = description.directory.clone().unwrap_or_else(|| work_directory.into());
        let shape = description.shape();

        let stored =
            match self.environment.take().filter(|(digest, _)| *digest == accepted.environment) {
                Some(same) => same,
                None => (accepted.environment, self.control.read_blob(accepted.environment)?),
            };
        let is_replaced = |name: &[u8]| {
            OWN_VARIABLES.iter().chain(&GRANT_VARIABLES).any(|own| own.as_bytes() == name)
                || directives::variable_names(description).any(|own| own.as_bytes() == name)
                || (name == VISIBLE_GPUS.as_bytes() && !node.gpus.is_empty())
        };
        let mut environment: Vec<Bytes> = (self.environment.insert(stored).1)
            .split(|byte| *byte == 0)
            .filter(|entry| {
                memchr::memchr(b'=', entry).is_some_and(|end| !is_replaced(&entry[..end]))
            })
            .map(|entry| Bytes(entry.to_vec()))
            .collect();
        environment.extend([
            variable("GRIDMILL_JOB_ID", job.to_string()),
            variable("GRIDMILL_JOB_NAME", description.name()),
            variable("GRIDMILL_QUEUE", description.queue.as_deref().unwrap_or_default()),
            variable("GRIDMILL_NTASKS", description.processes.unwrap_or(1).to_string()),
        ]);
        environment
            .extend(shape.memory_mb.map(|size| variable("GRIDMILL_MEMORY_MB", size.to_string())));

        let lines =
            accepted.lines.map(|digest| self.control.read_blob(digest)).transpose()?.map(|text| {
                let ends = memchr::memchr_iter(0, &text).map(|end| end as u32).collect();
                (text, ends)
            });
        let program = Program {
            path,
            script,
            arguments: [&description.executable]
                .into_iter()
                .chain(&description.arguments)
                .cloned()
                .collect(),
            directory,
            environment,
            umask: accepted.umask,
            memory_mb: shape.memory_mb,
            wall_time_s: shape.wall_time_s,
            kill_grace_s: self.kill_grace_s,
        };
        Ok(Prepared { accepted, program: Arc::new(program), lines })
    }
}
