//! What an ended job has left to be fetched: its own directory, and its default output files.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Direct;
use super::reader::Reading;
use crate::job::{Bytes, Job, JobId};
use crate::site::{FilePage, Piece, Reply};

#[derive(Default)]
pub struct Fetching {
    /// The one last asked about, since an array's tasks are asked about in a row.
    job: Option<Job>,
    /// Of the job whose files are being listed.
    user: Arc<str>,
}

impl Direct {
    /// The job's user and work directory.
    fn ended_job(&mut self, id: JobId) -> Result<(Arc<str>, Bytes)> {
        let is_final = |job: &Job| {
            job.number == id.job && job.task(id.task).is_some_and(|task| task.state.has_ended())
        };
        let job = match self.fetching.job.take().filter(is_final) {
            Some(same) => same,
            None => {
                self.record_spooled_results()?;
                let job = self.control.sound_view(id.job..=id.job)?.get(id.job)?.cloned();
                let job = job.ok_or_else(|| anyhow!(self.unknown(id)))?;
                let task =
                    job.task(id.task).with_context(|| format!("{id} is not one job or task"))?;
                ensure!(task.state.has_ended(), "job {id} is {}; wait for it to end", task.state);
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
        (self.fetching.user, work) = self.ended_job(id)?;
        self.page_of_files(Reading::List { work, id })
    }

    pub(in crate::site) fn next_files(&mut self) -> Result<FilePage> {
        self.page_of_files(Reading::Next)
    }

    pub(in crate::site) fn read_file(
        &mut self,
        id: JobId,
        name: Bytes,
        offset: u64,
    ) -> Result<Piece> {
        let (user, work) = self.ended_job(id)?;
        match self.read_as(&user, Reading::File { work, id, name, offset })? {
            Reply::ReadFile(piece) => Ok(piece),
            _ => bail!("the job's file was not read"),
        }
    }
}
