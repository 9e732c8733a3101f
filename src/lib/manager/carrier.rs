//! The manager's end of staging: giving errands to the mover, and keeping jobs' own directories.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};
use nix::sys::eventfd::EventFd;
use walkdir::WalkDir;

use super::engine::{Direction, Engine, FileOrder, Move};
use super::launch::Launcher;
use crate::config::{Config, Staging};
use crate::control::Control;
use crate::job::units::show_bytes;
use crate::job::{JobId, Output, Time, check_distinct, counted};
use crate::staging::{self, Errand, Failure, Mover, Progress, Work};
use crate::sys::files::{self, PathContext};

/// Beside a directory: the attempt that it is for, unless that is the first.
const ATTEMPT_NOTE: &str = "attempt";
/// Beside a directory: all was delivered, and what is not to be kept may have been removed.
const DELIVERED_NOTE: &str = "done";

/// Why an errand failed, and whether it could succeed without the program running again.
struct Setback {
    message: String,
    resumable: bool,
}

pub struct Carrier {
    control: Control,
    config: Arc<Staging>,
    mover: Mover,
    waker: Arc<EventFd>,
    tell: Sender<(Move, Option<Setback>)>,
    results: Receiver<(Move, Option<Setback>)>,
    rests: Receiver<(JobId, bool)>,
}

impl Carrier {
    pub fn start(control: &Control, config: &Config, waker: &Arc<EventFd>) -> Result<Carrier> {
        let ((tell, results), mover) = (mpsc::channel(), Mover::start(config, control.root())?);
        let ((tell_rest, rests), bell) = (mpsc::channel(), waker.clone());
        mover.watch_rests(Box::new(move |id, rests| {
            let _ = tell_rest.send((id, rests)).map(|()| bell.write(1));
        }));
        let config = Arc::new(config.staging.clone());
        Ok(Carrier {
            control: control.clone(),
            config,
            mover,
            waker: waker.clone(),
            tell,
            results,
            rests,
        })
    }

    pub fn tell(&self, engine: &mut Engine, now: Time) {
        self.rests.try_iter().for_each(|(id, rests)| engine.movements.set_resting(id, rests));
        for (ended, setback) in self.results.try_iter() {
            let resumable = setback.as_ref().is_some_and(|it| it.resumable);
            engine.hear_mover(ended, setback.map(|it| it.message), resumable, now);
        }
    }

    pub fn act(&self, engine: &mut Engine, launcher: &mut Launcher) {
        for order in std::mem::take(&mut engine.movements.orders) {
            match order {
                FileOrder::Stop(id) => self.mover.cancel(id),
                FileOrder::Begin(begun) => {
                    let (tell, waker) = (self.tell.clone(), self.waker.clone());
                    // The manager may have loaded afresh since.
                    let report =
                        move |result| drop(tell.send((begun, result)).map(|()| waker.write(1)));
                    if let Err(error) = self.begin(begun, engine, launcher, report.clone()) {
                        report(Some(Setback { message: format!("{error:#}"), resumable: true }));
                    }
                }
            }
        }
    }

    fn begin(
        &self,
        Move { id, direction, .. }: Move,
        engine: &Engine,
        launcher: &mut Launcher,
        report: impl FnOnce(Option<Setback>) + Send + 'static,
    ) -> Result<()> {
        let Some(job) = engine.job(id.job) else { return Ok(()) };
        let (declared, directory) =
            (launcher.files(id)?, self.control.own_directory(id, &job.class.user));
        let mut made = None;
        let work = match direction {
            Direction::In { attempt } => {
                check_distinct(&declared.inputs).context("with its % patterns filled in")?;
                make_ready(&directory, attempt)?;
                Work::Fetch(declared.inputs)
            }
            Direction::Out { .. } if directory.with_added_extension(DELIVERED_NOTE).exists() => {
                report(None);
                return Ok(());
            }
            Direction::Out { succeeded } => {
                made = succeeded.then(|| (directory.clone(), declared.outputs.clone()));
                Work::Deliver { outputs: declared.outputs, succeeded }
            }
        };
        let errand = Errand {
            id,
            owner: job.class.owner.clone(),
            priority: job.priority,
            directory,
            environment: declared.program.environment.clone(),
            umask: declared.program.umask,
            work,
            log: Arc::new(self.control.job_logger(id)),
        };
        let config = self.config.clone();
        let done = move |result: Result<(), Failure>| {
            if let Some((directory, outputs)) = made.as_ref().filter(|_| result.is_ok())
                && let Err(error) = prune(directory, outputs)
            {
                log::warn!("{error:#}");
            }
            report(result.err().map(|Failure { message, is_missing }| {
                let is_jobs_fault = is_missing
                    || made.is_some_and(|(directory, outputs)| {
                        staging::has_malformed_list(&config, &directory, &outputs)
                    });
                Setback { message, resumable: !is_jobs_fault }
            }));
        };
        self.mover.begin(errand, Box::new(done));
        Ok(())
    }

    pub fn progress(&self) -> BTreeMap<JobId, String> {
        self.mover.progress().into_iter().map(|(id, progress)| (id, describe(&progress))).collect()
    }
}

fn describe(progress: &Progress) -> String {
    let Progress { files_done, files, bytes_done, bytes, remark } = progress;
    let total = bytes.map(|all| format!(" of {}", show_bytes(all))).unwrap_or_default();
    let remark = remark.as_ref().map(|words| format!("; {words}")).unwrap_or_default();
    format!(
        "{files_done} of {}, {}{total}{remark}",
        counted(*files, "file"),
        show_bytes(*bytes_done)
    )
}

/// What an earlier attempt has left goes. What an earlier try for this one has fetched stays.
fn make_ready(directory: &Path, attempt: u32) -> Result<()> {
    let (note, parent) = (directory.with_added_extension(ATTEMPT_NOTE), files::parent(directory));
    files::make_private_dirs(parent)?;
    if files::read_optional(&note)?.unwrap_or(b"1".into()) == attempt.to_string().as_bytes() {
        return Ok(());
    }
    let bin = new_bin(directory)?;
    // By name, since the parent may hold the files of a thousand tasks.
    let notes = staging::NOTES.into_iter().chain([DELIVERED_NOTE]);
    for path in notes.map(|it| directory.with_added_extension(it)).chain([directory.into()]) {
        let aside = bin.join(path.file_name().unwrap_or_default());
        files::optional(fs::rename(&path, aside)).cannot("move", &path)?;
    }
    empty(bin)?;
    files::replace_durably(&note, attempt.to_string().as_bytes())
}

/// Leaves only the outputs that are kept for `gm-get`.
fn prune(directory: &Path, outputs: &[Output]) -> Result<()> {
    let kept: Vec<PathBuf> = staging::kept(directory, outputs)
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
    empty(bin)
}

/// Files are moved into it and removed by another thread, since that may take long.
fn new_bin(beside: &Path) -> Result<PathBuf> {
    let parent = files::parent(beside);
    Ok(tempfile::tempdir_in(parent).cannot("write in", parent)?.keep())
}

fn empty(bin: PathBuf) -> Result<()> {
    if fs::remove_dir(&bin).is_err() {
        std::thread::Builder::new().spawn(move || files::remove_tree(&bin))?;
    }
    Ok(())
}
