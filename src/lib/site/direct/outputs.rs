//! What an ended job has left to be fetched: its own directory, and its default output files.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::Direct;
use crate::describe::streams;
use crate::job::{Bytes, Job, JobId, Time};
use crate::site::{FileKind, FilePage, FileRow, Piece};
use crate::sys::beneath;
use crate::sys::files::{self, PathContext};

const PAGE_FILES: usize = 1000;
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Fetching {
    /// The one last asked about, since an array's tasks are asked about in a row.
    job: Option<Job>,
    rest: Option<Box<dyn Iterator<Item = Result<FileRow>>>>,
}

/// Where one job or task has its files.
struct Places {
    work: PathBuf,
    own: PathBuf,
    /// With the names that they are fetched under.
    streams: [(PathBuf, PathBuf); 2],
}

impl Places {
    /// Through the work directory, below which the job may have replaced anything.
    fn open(&self, path: &Path) -> Result<Option<File>> {
        files::optional(beneath::open(&self.work, path.strip_prefix(&self.work)?))
            .cannot("read", path)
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

impl Direct {
    fn places(&mut self, id: JobId) -> Result<Places> {
        let is_final = |job: &Job| {
            job.number == id.job && job.task(id.task).is_some_and(|task| task.state.has_ended())
        };
        if !self.fetching.job.as_ref().is_some_and(is_final) {
            self.record_spooled_results()?;
            let job = self.control.sound_view(id.job..=id.job)?.get(id.job)?.cloned();
            let job = job.ok_or_else(|| anyhow!(self.unknown(id)))?;
            let task = job.task(id.task).with_context(|| format!("{id} is not one job or task"))?;
            ensure!(task.state.has_ended(), "job {id} is {}; wait for it to end", task.state);
            self.fetching.job = Some(job);
        }
        let (work, own) = (self.control.work_directory(id.job), self.control.own_directory(id));
        let streams = ["stdout", "stderr"].map(|stream| {
            // A file that the job has made keeps its name.
            let mut name = PathBuf::from(stream);
            while own.join(&name).symlink_metadata().is_ok() {
                name.add_extension("gridmill");
            }
            (name, streams::default(&work, id, stream))
        });
        Ok(Places { work, own, streams })
    }

    pub(in crate::site) fn list_files(&mut self, id: JobId) -> Result<FilePage> {
        let places = self.places(id)?;
        let mut streams = Vec::new();
        for (name, path) in &places.streams {
            let found = files::optional(fs::symlink_metadata(path)).cannot("read", path)?;
            streams.extend(found.map(|metadata| Ok(row(name, &metadata))));
        }
        let walk = places.open(&places.own)?.map(|_| WalkDir::new(&places.own));
        let walk = walk.map(|walk| walk.follow_root_links(false).min_depth(1).sort_by_file_name());
        let tree = walk.into_iter().flatten().map(move |entry| {
            let entry = entry?;
            Ok(row(
                entry.path().strip_prefix(&places.own)?,
                &fs::symlink_metadata(entry.path()).cannot("read", entry.path())?,
            ))
        });
        self.fetching.rest = Some(Box::new(streams.into_iter().chain(tree)));
        self.next_files()
    }

    pub(in crate::site) fn next_files(&mut self) -> Result<FilePage> {
        let mut rest = self.fetching.rest.take().context("there is no listing to go on with")?;
        let mut page = FilePage::default();
        for found in rest.by_ref().take(PAGE_FILES) {
            match found {
                Ok(file) => page.files.push(file),
                Err(error) => page.errors.push(format!("{error:#}")),
            }
        }
        page.more = page.files.len() + page.errors.len() == PAGE_FILES;
        self.fetching.rest = page.more.then_some(rest);
        Ok(page)
    }

    pub(in crate::site) fn read_file(
        &mut self,
        id: JobId,
        name: Bytes,
        offset: u64,
    ) -> Result<Piece> {
        let places = self.places(id)?;
        crate::job::check_name(&name, false)?;
        let stream = places.streams.iter().find(|(known, _)| known == name.as_path());
        let path = stream.map_or_else(|| places.own.join(name.as_path()), |(_, path)| path.clone());
        let mut file = places.open(&path)?.with_context(|| format!("{name} is gone"))?;
        ensure!(file.metadata()?.is_file(), "{name} is not a regular file");
        let left = file.metadata()?.len().saturating_sub(offset);
        let mut bytes = Vec::with_capacity(left.min(PIECE_BYTES) as usize);
        file.seek(SeekFrom::Start(offset)).cannot("read", &path)?;
        (&file).take(PIECE_BYTES).read_to_end(&mut bytes).cannot("read", &path)?;
        let metadata = file.metadata().cannot("read", &path)?;
        Ok(Piece { bytes: Bytes(bytes), size: metadata.len(), modified: modified(&metadata) })
    }
}
