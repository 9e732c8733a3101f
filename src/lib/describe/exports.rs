//! `sbatch`'s `--export`: which variables a job gets.

use anyhow::{Context, Result};

use crate::job::{Bytes, Description};

/// Each item is `ALL`, `NONE`, `NAME` or `NAME=VALUE`. Without `ALL`, the job gets only those named.
pub fn apply<'a>(items: impl IntoIterator<Item = &'a [u8]>, job: &mut Description) -> Result<()> {
    job.clean_environment = true;
    for item in items.into_iter().filter(|item| !item.is_empty()) {
        match item.trim_ascii().to_ascii_lowercase().as_slice() {
            b"all" => job.clean_environment = false,
            b"none" => {}
            _ => add(item, job)?,
        }
    }
    Ok(())
}

/// `NAME=VALUE`, or `NAME` for the submitter's value.
pub fn add(item: &[u8], job: &mut Description) -> Result<()> {
    let mut parts = item.splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(parts.next().unwrap_or_default()).context("a name is not UTF-8")?;
    job.environment.insert(name.trim().into(), parts.next().map(|value| Bytes(value.into())));
    Ok(())
}
