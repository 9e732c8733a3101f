//! Inputs that a job's submitter sends after it.

use anyhow::{Result, bail};

use super::Direct;
use crate::site::Upload;

impl Direct {
    pub(in crate::site) fn upload(&mut self, job: u64, _: Upload) -> Result<()> {
        bail!("job {job} waits for no upload")
    }
}
