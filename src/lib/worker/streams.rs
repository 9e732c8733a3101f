//! Opening the files that an attempt reads and writes.
//!
//! Making two files costs as much as a tenth of a very short task, and most such tasks say
//! nothing. So an array's task writes its default output to a spare file, which takes its proper
//! name when the task is first looked at or has ended, and is used again if that found it empty.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tempfile::NamedTempFile;

use crate::describe::streams::{Earlier, Sink};
use crate::job::{AttemptId, Bytes};
use crate::sys::files::{self, PathContext};
use crate::wire::worker::Start;

const WRITE_OUTPUT: &str = "write the job's output to";

/// One of the two output streams of a shepherd's attempts.
#[derive(Default)]
struct Outlet {
    /// With the job that it was made for.
    spare: Option<(u64, NamedTempFile)>,
    /// The name that the spare is owed, while an attempt uses it.
    name: Option<PathBuf>,
}

#[derive(Default)]
pub struct Streams {
    outlets: [Outlet; 2],
}

impl Streams {
    /// Standard input, output and error.
    pub fn open(&mut self, start: &Start) -> Result<[File; 3]> {
        let streams = &start.streams;
        let stdin = streams.stdin.as_ref().map_or(Path::new("/dev/null"), Bytes::as_path);
        let stdin =
            open(stdin, File::options().read(true), OFlag::empty()).cannot("read", stdin)?;
        let stdout = self.outlets[0].open(&streams.stdout, start.attempt)?;
        let stderr = match &streams.stderr {
            Some(sink) => self.outlets[1].open(sink, start.attempt)?,
            None => stdout.try_clone()?,
        };
        Ok([stdin, stdout, stderr])
    }

    pub fn has_spares(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.spare.is_some())
    }

    /// Gives spare files their names. Those of an attempt that has `ended` need none if empty.
    pub fn publish(&mut self, ended: bool) -> Result<()> {
        self.outlets.each_mut().map(|outlet| outlet.publish(ended)).into_iter().collect()
    }
}

impl Outlet {
    fn open(&mut self, sink: &Sink, attempt: AttemptId) -> Result<File> {
        let (path, job) = (sink.path.as_path(), attempt.id.job);
        let earlier = attempt.attempt.saturating_sub(1);
        let spare = self.spare.take().filter(|(of, _)| *of == job);
        if sink.earlier == Earlier::SetAside && earlier == 0 && attempt.id.task.is_some() {
            let make = |name: &Path| {
                open(name, File::options().write(true).create_new(true), OFlag::O_APPEND)
            };
            let spare = spare.map_or_else(
                || {
                    in_directory(path, || {
                        tempfile::Builder::new().make_in(files::parent(path), make)
                    })
                    .map(|file| (job, file))
                },
                Ok,
            )?;
            self.name = Some(path.to_owned());
            return self.spare.insert(spare).1.as_file().try_clone().cannot(WRITE_OUTPUT, path);
        }
        if sink.earlier == Earlier::SetAside && earlier > 0 {
            let aside = path.with_added_extension(earlier.to_string());
            files::optional(fs::rename(path, aside)).cannot("rename", path)?;
        }
        let truncate = if sink.earlier == Earlier::Kept { OFlag::empty() } else { OFlag::O_TRUNC };
        in_directory(path, || {
            open(path, File::options().write(true).create(true), OFlag::O_APPEND | truncate)
        })
    }

    fn publish(&mut self, ended: bool) -> Result<()> {
        let Some(name) = self.name.take() else { return Ok(()) };
        let is_needed = |(_, spare): &mut (u64, NamedTempFile)| {
            !ended || !spare.as_file().metadata().is_ok_and(|file| file.len() == 0)
        };
        let Some((_, spare)) = self.spare.take_if(is_needed) else { return Ok(()) };
        // Kept first, so that a failure to rename it does not delete the output.
        let (_, hidden) = spare.keep().cannot(WRITE_OUTPUT, &name)?;
        in_directory(&name, || fs::rename(&hidden, &name))
    }
}

/// Does something to `path`, first making its directory if that turns out to be missing.
fn in_directory<T>(path: &Path, act: impl Fn() -> io::Result<T>) -> Result<T> {
    let outcome = files::optional(act()).transpose();
    let outcome =
        outcome.unwrap_or_else(|| fs::create_dir_all(files::parent(path)).and_then(|()| act()));
    outcome.cannot(WRITE_OUTPUT, path)
}

/// Does not wait for the other end of a FIFO, which would leave the job beyond cancelling.
fn open(path: &Path, options: &mut OpenOptions, flags: OFlag) -> io::Result<File> {
    let file =
        options.custom_flags((flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(flags & OFlag::O_APPEND))?;
    Ok(file)
}
