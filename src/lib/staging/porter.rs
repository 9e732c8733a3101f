//! All that is done to a job's files before or after it runs: the mover's errand, and the keeping
//! of the job's own directory around that. In a shared site a deputy of the job's user does it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{Confinement, Errand, Failure, Log, Mover, Work, deliver, local};
use crate::job::{Bytes, JobId, Output, check_distinct};
use crate::sys::files::{self, PathContext};

/// Beside a directory: the attempt that it is for, unless that is the first.
const ATTEMPT_NOTE: &str = "attempt";
/// Beside a directory: all was delivered, and what is not to be kept may have been removed.
const DELIVERED_NOTE: &str = "done";
/// The suffixes of all that is kept beside a directory for one attempt.
const NOTES: [&str; 4] = ["partial", "fetched", "delivered", DELIVERED_NOTE];

/// What an [`Errand`] is made of, in a form that can be sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub id: JobId,
    pub owner: Arc<str>,
    pub priority: i32,
    pub directory: Bytes,
    pub environment: Vec<Bytes>,
    pub confinement: Option<Confinement>,
    pub umask: u32,
    pub work: Work,
    /// The attempt that the directory is first made ready for.
    pub attempt: Option<u32>,
}

/// Why an assignment failed, and whether it could succeed without the program running again.
#[derive(Serialize, Deserialize)]
pub struct Setback {
    pub message: String,
    pub resumable: bool,
}

pub type Report = Box<dyn FnOnce(Option<Setback>) + Send>;

impl From<&anyhow::Error> for Setback {
    fn from(error: &anyhow::Error) -> Setback {
        Setback { message: format!("{error:#}"), resumable: true }
    }
}

impl Mover {
    /// `log` is held until nothing more is done for it, which may be after the report.
    pub fn carry_out(&self, assignment: Assignment, log: Log, report: Report) {
        let Assignment {
            id,
            owner,
            priority,
            directory,
            environment,
            confinement,
            umask,
            work,
            attempt,
        } = assignment;
        let directory = directory.as_path().to_owned();
        let made = match &work {
            Work::Fetch(inputs) => {
                let ready = check_distinct(inputs)
                    .context("with its % patterns filled in")
                    .and_then(|()| attempt.map_or(Ok(()), |it| make_ready(&directory, it, &log)));
                if let Err(error) = &ready {
                    return report(Some(error.into()));
                }
                None
            }
            _ if directory.with_added_extension(DELIVERED_NOTE).exists() => return report(None),
            Work::Deliver { outputs, succeeded } => {
                succeeded.then(|| (directory.clone(), outputs.clone()))
            }
        };
        let (setting, late_log) = (self.setting(), log.clone());
        let done = move |result: Result<(), Failure>| {
            if let Some((directory, outputs)) = made.as_ref().filter(|_| result.is_ok())
                && let Err(error) = prune(directory, outputs, &late_log)
            {
                late_log(&format!("{error:#}"));
            }
            report(result.err().map(|Failure { message, is_missing }| {
                let is_jobs_fault = is_missing
                    || made.is_some_and(|(directory, outputs)| {
                        deliver::has_malformed_list(&setting.config, &directory, &outputs)
                    });
                Setback { message, resumable: !is_jobs_fault }
            }));
        };
        let errand =
            Errand { id, owner, priority, directory, environment, confinement, umask, work, log };
        self.begin(errand, Box::new(done));
    }
}

/// What an earlier attempt has left goes. What an earlier try for this one has fetched stays.
fn make_ready(directory: &Path, attempt: u32, log: &Log) -> Result<()> {
    let (note, parent) = (directory.with_added_extension(ATTEMPT_NOTE), files::parent(directory));
    files::make_private_dirs(parent)?;
    if local::read_note(&note)?.unwrap_or("1".into()) == attempt.to_string() {
        return Ok(());
    }
    let bin = new_bin(directory)?;
    // By name, since the parent may hold the files of a thousand tasks.
    for path in NOTES.iter().map(|it| directory.with_added_extension(it)).chain([directory.into()])
    {
        let aside = bin.join(path.file_name().unwrap_or_default());
        files::optional(fs::rename(&path, aside)).cannot("move", &path)?;
    }
    empty(bin, log)?;
    files::replace_durably(&note, attempt.to_string().as_bytes())
}

/// Leaves only the outputs that are kept for `gm-get`.
fn prune(directory: &Path, outputs: &[Output], log: &Log) -> Result<()> {
    let kept: Vec<PathBuf> = deliver::kept(directory, outputs)
        .iter()
        .map(|it| directory.join(it).components().collect())
        .collect();
    files::replace_durably(&directory.with_added_extension(DELIVERED_NOTE), b"")?;
    // A link that is kept, or that leads to what is, may lead to anything else here.
    let mut above = kept.iter().flat_map(|it| it.ancestors().take_while(|it| *it != directory));
    if above.any(Path::is_symlink) {
        return Ok(());
    }
    if kept
        .iter()
        .flat_map(|it| WalkDir::new(it).follow_root_links(false))
        .flatten()
        .any(|it| it.path_is_symlink())
    {
        return Ok(());
    }
    let is_kept = |path: &Path| kept.iter().any(|it| path.starts_with(it));
    let (bin, mut moved) = (new_bin(directory)?, 0);
    let mut entries = WalkDir::new(directory).min_depth(1).into_iter();
    while let Some(Ok(entry)) = entries.next() {
        let (path, is_directory) = (entry.path(), entry.file_type().is_dir());
        if is_kept(path) || !kept.iter().any(|it| it.starts_with(path)) {
            if is_directory {
                entries.skip_current_dir();
            }
            moved += 1;
            // A directory that the job has made read-only cannot be moved.
            if !is_kept(path) && fs::rename(path, bin.join(moved.to_string())).is_err() {
                files::remove_tree(path)?;
            }
        }
    }
    empty(bin, log)
}

/// Files are moved into it and removed by another thread, since that may take long.
fn new_bin(beside: &Path) -> Result<PathBuf> {
    let parent = files::parent(beside);
    Ok(tempfile::tempdir_in(parent).cannot("write in", parent)?.keep())
}

fn empty(bin: PathBuf, log: &Log) -> Result<()> {
    if fs::remove_dir(&bin).is_err() {
        let log = log.clone();
        // The log is only held, which keeps a deputy from leaving.
        let remove = move || drop((files::remove_tree(&bin), log));
        std::thread::Builder::new().spawn(remove)?;
    }
    Ok(())
}
