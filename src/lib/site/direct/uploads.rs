//! Inputs that a job's submitter sends after it. Each gets its name once it is whole and durable.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::Direct;
use super::reader::Reading;
use crate::describe::{sandbox, streams};
use crate::job::{Bytes, JobId, check_name};
use crate::site::{Absent, Upload};
use crate::sys::files::{self, PathContext};

/// Uploads must not fill the disk, or the jobs that could free it would never end.
pub(super) const SPARE_BYTES: u64 = 64 << 20;

/// What is known of the job whose inputs are coming.
pub struct Target {
    job: u64,
    user: String,
    /// With their sizes, if they declare any.
    inputs: Vec<(Bytes, Option<u64>)>,
}

impl Direct {
    pub(in crate::site) fn upload(&mut self, job: u64, part: Upload) -> Result<()> {
        let target = match self.uploading.take().filter(|it| it.job == job && part.offset > 0) {
            Some(same) => same,
            None => {
                let accepted =
                    self.stored(JobId::whole(job), crate::control::Scope::NoTasks)?.accepted;
                let inputs = accepted.description.inputs.into_iter().filter(|it| it.upload);
                Target {
                    job,
                    user: accepted.user,
                    inputs: inputs.map(|it| (it.name, it.size)).collect(),
                }
            }
        };
        let (name, wanted) = (&part.name, sandbox::plain(&part.name));
        check_name(name, false)?;
        let input = target.inputs.iter().find(|it| sandbox::plain(&it.0) == wanted);
        let input =
            input.ok_or_else(|| Absent(format!("job {job} has no input \"{name}\" to upload")))?;
        let end = part.offset.saturating_add(part.bytes.0.len() as u64);
        if let Some(size) = input.1 {
            let fits = if part.is_last { end == size } else { end <= size };
            ensure!(fits, "{name} does not have the {size} bytes that its job declares");
        }
        let work = self.control.work_directory(job, &target.user).into();
        self.read_as(&target.user, Reading::Upload { work, part })?;
        self.uploading = Some(target);
        Ok(())
    }
}

/// As the job's user. A file that is never completed goes when `arriving` is dropped.
pub fn receive(arriving: &mut Option<NamedTempFile>, work: &Path, part: Upload) -> Result<()> {
    let path = streams::uploads(work).join(sandbox::plain(&part.name));
    let mut file = match (part.offset, arriving.take()) {
        (0, _) => {
            let directory = streams::arriving(work);
            files::make_private_dirs(&directory)?;
            files::draft(&directory.join("new"), b"")?
        }
        (offset, file) => {
            let follows =
                |it: &NamedTempFile| it.as_file().metadata().is_ok_and(|it| it.len() == offset);
            file.filter(follows).context("the parts of an upload must come in order")?
        }
    };
    if !files::has_room(work, SPARE_BYTES + part.bytes.0.len() as u64, 1)? {
        return Err(nix::errno::Errno::ENOSPC).cannot("write", &path);
    }
    file.write_all(&part.bytes.0).cannot("write", &path)?;
    if !part.is_last {
        *arriving = Some(file);
        return Ok(());
    }
    // The job's copy takes its mode.
    file.as_file().set_permissions(PermissionsExt::from_mode(0o644)).cannot("write", &path)?;
    file.as_file().sync_all().cannot("sync", &path)?;
    files::make_private_dirs(files::parent(&path))?;
    file.persist(&path).cannot("write", &path)?;
    // Any level may be new, up to that of the job's group.
    let top = files::parent(files::parent(work));
    path.ancestors()
        .skip(1)
        .take_while(|it| it.starts_with(top))
        .try_for_each(files::sync_directory)
}
