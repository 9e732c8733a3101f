//! What a job has to be fetched: its own directory, and its default output files.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Direct;
use super::reader::Reading;
use crate::job::{Bytes, Job, JobId, Task};
use crate::site::{Absent, FilePage, FileRow, Piece, Reply};

#[derive(Default)]
pub struct Fetching {
    /// The one last asked about, since an array's tasks are asked about in a row.
    job: Option<Job>,
    /// Of the job whose files are being listed.
    user: Arc<str>,
}

impl Direct {
    /// The job's user and work directory.
    fn place_of(&mut self, id: JobId, must_have_ended: bool) -> Result<(Arc<str>, Bytes)> {
        let is_final = |job: &Job| {
            let will_do = |task: &Task| task.state.has_ended() || !must_have_ended;
            job.number == id.job && job.task(id.task).is_some_and(will_do)
        };
        let job = match self.fetching.job.take().filter(is_final) {
            Some(same) => same,
            None => {
                self.record_spooled_results()?;
                let job = self.control.sound_view(id.job..=id.job)?.get(id.job)?.cloned();
                let job = job.ok_or_else(|| anyhow!(self.unknown(id)))?;
                let task =
                    job.task(id.task).with_context(|| format!("{id} is not one job or task"))?;
                ensure!(
                    task.state.has_ended() || !must_have_ended,
                    "job {id} is {}; wait for it to end",
                    task.state
                );
                job
            }
        };
        let user = self.fetching.job.insert(job).class.user.clone();
        let work = self.control.work_directory(id.job, &user);
        Ok((user, work.into()))
    }

    fn page_of_files(&mut self, reading: Reading) -> Result<FilePage> {
        match self.read_as(&self.fetching.user.clone(), reading)? {
            Reply::NextFiles(page) => Ok(page),
            _ => bail!("the job's files were not listed"),
        }
    }

    pub(in crate::site) fn list_files(&mut self, id: JobId) -> Result<FilePage> {
        let work;
        (self.fetching.user, work) = self.place_of(id, true)?;
        self.page_of_files(Reading::List { work, id })
    }

    pub(in crate::site) fn next_files(&mut self) -> Result<FilePage> {
        self.page_of_files(Reading::Next)
    }

    pub(in crate::site) fn browse(&mut self, id: JobId, name: Bytes) -> Result<Vec<FileRow>> {
        let (user, work) = self.place_of(id, false)?;
        match self.read_as(&user, Reading::Browse { work, id, name: name.clone() })? {
            Reply::Browse(rows) if !rows.is_empty() => Ok(rows),
            _ => bail!(Absent(format!("job {id} has no file \"{name}\""))),
        }
    }

    pub(in crate::site) fn remove_file(&mut self, id: JobId, name: Bytes) -> Result<()> {
        self.browse(id, name.clone())?;
        let (user, work) = self.place_of(id, false)?;
        self.read_as(&user, Reading::Remove { work, id, name }).map(drop)
    }

    pub(in crate::site) fn read_file(
        &mut self,
        id: JobId,
        name: Bytes,
        offset: u64,
    ) -> Result<Piece> {
        let (user, work) = self.place_of(id, false)?;
        match self.read_as(&user, Reading::File { work, id, name, offset })? {
            Reply::ReadFile(piece) => Ok(piece),
            _ => bail!("the job's file was not read"),
        }
    }
}
