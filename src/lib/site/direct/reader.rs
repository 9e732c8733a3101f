//! Reaching the files of a job, in this process or, in a shared site, in a deputy of its user.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::libc;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Direct;
use crate::describe::streams;
use crate::job::{Bytes, JobId, Time};
use crate::site::{Chunk, FileKind, FilePage, FileRow, PIECE_BYTES, Piece, Reply, Upload};
use crate::sys::beneath;
use crate::sys::channel::Channel;
use crate::sys::deputy::{self, Duty};
use crate::sys::files::{self, PathContext};

const MAX_BROWSED: usize = 100_000;
const PAGE_FILES: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Reading {
    /// From the first of these that exists.
    Stream {
        paths: Vec<Bytes>,
        /// Below this, no link is followed.
        within: Option<Bytes>,
        offset: u64,
    },
    List {
        work: Bytes,
        id: JobId,
    },
    Next,
    File {
        work: Bytes,
        id: JobId,
        name: Bytes,
        offset: u64,
    },
    Browse {
        work: Bytes,
        id: JobId,
        name: Bytes,
    },
    Remove {
        work: Bytes,
        id: JobId,
        name: Bytes,
    },
    Upload {
        work: Bytes,
        part: Upload,
    },
    /// With no content, removes it.
    Credential {
        path: Bytes,
        content: Option<Bytes>,
    },
}

#[derive(Default)]
pub struct Reader {
    rest: Option<Box<dyn Iterator<Item = Result<FileRow>>>>,
    arriving: Option<tempfile::NamedTempFile>,
    deputy: Option<(String, Channel)>,
}

/// Where one job or task has its files.
struct Places {
    work: PathBuf,
    own: PathBuf,
    /// With the names that they are fetched under.
    streams: [(PathBuf, PathBuf); 2],
}

impl Direct {
    pub(super) fn read_as(&mut self, user: &str, reading: Reading) -> Result<Reply> {
        if self.control.estate().is_none() {
            return self.reader.read(reading);
        }
        let (user, mut deputy) = match self.reader.deputy.take().filter(|it| it.0 == user) {
            Some(same) => same,
            None => (user.into(), deputy::start(user, Duty::Read)?),
        };
        let reply = deputy::ask(&mut deputy, &reading, PATIENCE)?;
        self.reader.deputy = Some((user, deputy));
        Ok(reply)
    }
}

pub fn serve_reading(asker: Channel) {
    let mut reader = Reader::default();
    deputy::answer(asker, |reading| reader.read(reading));
}

impl Reader {
    fn read(&mut self, reading: Reading) -> Result<Reply> {
        Ok(match reading {
            Reading::Stream { paths, within, offset } => {
                let read = |path: &Path| match within.filter(|it| path.starts_with(it.as_path())) {
                    Some(root) => {
                        let file =
                            beneath::open(root.as_path(), path.strip_prefix(root.as_path())?);
                        chunk_of(file.cannot("read", path)?, path, offset)
                    }
                    None => read_chunk(path, offset),
                };
                let path = paths.iter().map(Bytes::as_path).find(|it| it.exists());
                Reply::Read(path.map(read).transpose()?.unwrap_or_default())
            }
            Reading::Browse { work, id, name } => {
                Reply::Browse(Places::of(work, id).browse(&name)?)
            }
            Reading::Remove { work, id, name } => {
                Reply::RemoveFile(Places::of(work, id).remove(&name)?)
            }
            Reading::Upload { work, part } => {
                Reply::Upload(super::uploads::receive(&mut self.arriving, work.as_path(), part)?)
            }
            Reading::Credential { path, content: Some(content) } => {
                let directory = files::parent(path.as_path());
                if !directory.exists() {
                    files::make_private_dirs(directory)?;
                    directory.ancestors().skip(1).take(2).try_for_each(files::sync_directory)?;
                }
                Reply::Upload(files::replace_durably(path.as_path(), &content.0)?)
            }
            Reading::Credential { path, content: None } => {
                Reply::Upload(files::remove_tree(path.as_path())?)
            }
            Reading::List { work, id } => {
                self.rest = Some(Box::new(Places::of(work, id).list()?));
                return self.read(Reading::Next);
            }
            Reading::Next => Reply::NextFiles(self.next_page()?),
            Reading::File { work, id, name, offset } => {
                Reply::ReadFile(Places::of(work, id).read(&name, offset)?)
            }
        })
    }

    fn next_page(&mut self) -> Result<FilePage> {
        let mut rest = self.rest.take().context("there is no listing to go on with")?;
        let mut page = FilePage::default();
        for found in rest.by_ref().take(PAGE_FILES) {
            match found {
                Ok(file) => page.files.push(file),
                Err(error) => page.errors.push(format!("{error:#}")),
            }
        }
        page.more = page.files.len() + page.errors.len() == PAGE_FILES;
        self.rest = page.more.then_some(rest);
        Ok(page)
    }
}

impl Places {
    fn of(work: Bytes, id: JobId) -> Places {
        let (work, own) = (work.as_path().to_owned(), streams::own_directory(work.as_path(), id));
        let streams = ["stdout", "stderr"].map(|stream| {
            // A file that the job has made keeps its name.
            let mut name = PathBuf::from(stream);
            while own.join(&name).symlink_metadata().is_ok() {
                name.add_extension("gridmill");
            }
            (name, streams::default(&work, id, stream))
        });
        Places { work, own, streams }
    }

    /// Through the work directory, below which the job may have replaced anything.
    fn open(&self, path: &Path) -> Result<Option<File>> {
        files::optional(beneath::open(&self.work, path.strip_prefix(&self.work)?))
            .cannot("read", path)
    }

    fn list(self) -> Result<impl Iterator<Item = Result<FileRow>>> {
        let mut streams = Vec::new();
        for (name, path) in &self.streams {
            let found = files::optional(fs::symlink_metadata(path)).cannot("read", path)?;
            streams.extend(found.map(|metadata| Ok(row(name, &metadata))));
        }
        let walk = self.open(&self.own)?.map(|_| WalkDir::new(&self.own));
        let walk = walk.map(|walk| walk.follow_root_links(false).min_depth(1).sort_by_file_name());
        let tree = walk.into_iter().flatten().map(move |entry| {
            let entry = entry?;
            let metadata = fs::symlink_metadata(entry.path()).cannot("read", entry.path())?;
            Ok(row(entry.path().strip_prefix(&self.own)?, &metadata))
        });
        Ok(streams.into_iter().chain(tree))
    }

    /// Empty if there is nothing of that name.
    fn browse(&self, name: &Bytes) -> Result<Vec<FileRow>> {
        crate::job::check_name(name, true)?;
        let name = crate::describe::sandbox::plain(name);
        let path = self.own.join(&name);
        let Some(file) = self.open(&path)? else {
            // Its directory is made only when its inputs are fetched.
            let (size, mode, modified) = (0, 0o700, crate::sys::now());
            let top =
                FileRow { name: Bytes::default(), kind: FileKind::Directory, size, mode, modified };
            return Ok(Vec::from_iter(name.as_os_str().is_empty().then_some(top)));
        };
        let metadata = file.metadata().cannot("read", &path)?;
        let mut rows = vec![row(&name, &metadata)];
        let entries = metadata.is_dir().then(|| fs::read_dir(&path).cannot("list", &path));
        for entry in entries.transpose()?.into_iter().flatten().flatten() {
            ensure!(rows.len() <= MAX_BROWSED, "it holds over {MAX_BROWSED} files; use gm-get");
            // A running job may have removed it since.
            rows.extend(entry.metadata().map(|it| row(&name.join(entry.file_name()), &it)));
        }
        rows[1..].sort_by(|a, b| a.name.cmp(&b.name));
        Ok(rows)
    }

    /// A directory must be empty.
    fn remove(&self, name: &Bytes) -> Result<()> {
        use nix::unistd::{UnlinkatFlags, unlinkat};
        crate::job::check_name(name, false)?;
        let path = self.own.join(crate::describe::sandbox::plain(name));
        let parent = self.open(files::parent(&path))?.with_context(|| format!("{name} is gone"))?;
        let remove = |how| unlinkat(&parent, path.file_name().unwrap_or_default(), how);
        let removed = match remove(UnlinkatFlags::NoRemoveDir) {
            Err(nix::errno::Errno::EISDIR) => remove(UnlinkatFlags::RemoveDir),
            other => other,
        };
        removed.with_context(|| format!("cannot remove {name}"))
    }

    fn read(&self, name: &Bytes, offset: u64) -> Result<Piece> {
        crate::job::check_name(name, false)?;
        let stream = self.streams.iter().find(|(known, _)| known == name.as_path());
        let path = stream.map_or_else(|| self.own.join(name.as_path()), |(_, path)| path.clone());
        let mut file = self.open(&path)?.with_context(|| format!("{name} is gone"))?;
        ensure!(file.metadata()?.is_file(), "{name} is not a regular file");
        let left = file.metadata()?.len().saturating_sub(offset);
        let mut bytes = Vec::with_capacity(left.min(PIECE_BYTES) as usize);
        file.seek(SeekFrom::Start(offset)).cannot("read", &path)?;
        (&file).take(PIECE_BYTES).read_to_end(&mut bytes).cannot("read", &path)?;
        let metadata = file.metadata().cannot("read", &path)?;
        Ok(Piece { bytes: Bytes(bytes), size: metadata.len(), modified: modified(&metadata) })
    }
}

fn modified(metadata: &Metadata) -> Time {
    metadata.modified().map_or(Time::ZERO, Time::from)
}

fn row(name: &Path, metadata: &Metadata) -> FileRow {
    let (kind, size) = match metadata.file_type() {
        kind if kind.is_file() => (FileKind::File, metadata.len()),
        kind if kind.is_dir() => (FileKind::Directory, 0),
        _ => (FileKind::Other, 0),
    };
    let (name, mode) = (name.to_owned().into(), metadata.mode() & 0o777);
    FileRow { name, kind, size, mode, modified: modified(metadata) }
}

/// Only a regular file is read; output that went to a device or a pipe is not ours to take.
pub fn read_chunk(path: &Path, offset: u64) -> Result<Chunk> {
    let metadata = files::optional(fs::metadata(path)).cannot("read", path)?;
    // It may be replaced by a pipe at any moment.
    let open =
        || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let file = metadata.filter(|it| it.is_file()).map(|_| files::optional(open()));
    let Some(file) = file.transpose().cannot("read", path)?.flatten() else {
        return Ok(Chunk::default());
    };
    chunk_of(file, path, offset)
}

fn chunk_of(file: File, path: &Path, offset: u64) -> Result<Chunk> {
    let metadata = file.metadata().cannot("read", path)?;
    if !metadata.is_file() {
        return Ok(Chunk::default());
    }
    let mut bytes = vec![0; metadata.len().saturating_sub(offset).min(PIECE_BYTES) as usize];
    let length = file.read_at(&mut bytes, offset).cannot("read", path)?;
    bytes.truncate(length);
    Ok(Chunk {
        bytes: Bytes(bytes),
        file: Some((metadata.dev(), metadata.ino())),
        size: metadata.len(),
        ..Chunk::default()
    })
}
