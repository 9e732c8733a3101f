//! Which files an attempt reads and writes, from its description and its id.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::directives::in_our_notation;
use super::pattern::{self, Fields};
use crate::job::{Accepted, Bytes, JobId, OpenMode};

/// Keeps any one directory of an array's output small enough to list.
const TASKS_PER_DIRECTORY: u32 = 1000;

/// What becomes of what a file already holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Earlier {
    Kept,
    Dropped,
    /// Renamed to `NAME.ATTEMPT`.
    SetAside,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub path: Bytes,
    pub earlier: Earlier,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Streams {
    pub stdin: Option<Bytes>,
    pub stdout: Sink,
    /// None shares `stdout`.
    pub stderr: Option<Sink>,
}

impl Streams {
    pub fn of(job: &Accepted, id: JobId, node: &str, work_directory: &Path) -> Streams {
        let description = &job.description;
        let fields = Fields { id, name: &description.name(), user: &job.user, node };
        let own = description.sandboxed.then(|| own_directory(work_directory, id));
        let asked = description.directory.as_ref().map(Bytes::as_path);
        let directory = own.as_deref().or(asked).unwrap_or(work_directory);
        let resolve = |pattern: &Bytes| -> Bytes {
            directory.join(OsString::from_vec(pattern::expand(&pattern.0, &fields))).into()
        };
        let sink = |pattern: Option<&Bytes>, stream: &str| {
            // One task must not wipe what another has written.
            let shared =
                id.task.is_some() && pattern.is_some_and(|p| !pattern::varies_by_task(&p.0));
            let earlier = match (description.open_mode, pattern) {
                (Some(OpenMode::Append), _) => Earlier::Kept,
                (Some(OpenMode::Truncate), _) => Earlier::Dropped,
                (None, _) if shared => Earlier::Kept,
                (None, Some(_)) => Earlier::Dropped,
                (None, None) => Earlier::SetAside,
            };
            let path = pattern.map_or_else(|| default(work_directory, id, stream).into(), resolve);
            Sink { path, earlier }
        };
        let [stdin, output, error] = [&description.stdin, &description.stdout, &description.stderr]
            .map(|name| name.as_ref().map(|name| in_our_notation(description, name)));
        let stdout = sink(output.as_ref(), "stdout");
        // A grid job joins its streams only by giving both the same name.
        let stderr = (error.is_some() || output.is_none() || description.sandboxed)
            .then(|| sink(error.as_ref(), "stderr"))
            .filter(|stderr| stderr.path.as_path() != stdout.path.as_path());
        Streams { stdin: stdin.as_ref().map(resolve), stdout, stderr }
    }

    pub fn stderr_path(&self) -> &Bytes {
        &self.stderr.as_ref().unwrap_or(&self.stdout).path
    }
}

/// Where a job or task that declares files has them.
pub fn own_directory(work_directory: &Path, id: JobId) -> PathBuf {
    default(work_directory, id, "files")
}

/// Where the inputs are that a job's submitter has sent. All its attempts and tasks copy them.
pub fn uploads(work_directory: &Path) -> PathBuf {
    work_directory.join("uploads")
}

/// Where they are while they arrive.
pub fn arriving(work_directory: &Path) -> PathBuf {
    work_directory.join("uploads.partial")
}

/// Where `stream` goes unless the job names a file for it.
pub fn default(work_directory: &Path, id: JobId, stream: &str) -> PathBuf {
    match id.task {
        None => work_directory.join(stream),
        Some(task) => {
            work_directory.join(format!("{}/{task}.{stream}", task / TASKS_PER_DIRECTORY))
        }
    }
}
