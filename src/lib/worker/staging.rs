//! Bringing a local job's declared files into its own directory, and taking its results out.

use anyhow::{Result, anyhow};

use crate::job::{Cause, Outcome};
use crate::sys::files::{self, Links};
use crate::wire::worker::Staging;

pub fn bring(staging: &Staging) -> Result<()> {
    let directory = staging.directory.as_path();
    files::remove_tree(directory)?;
    files::make_private_dirs(directory)?;
    let bring = |input: &crate::job::Input| {
        files::copy_tree(
            input.source.as_path(),
            &directory.join(input.name.as_path()),
            Links::Followed,
        )
    };
    staging.inputs.iter().try_for_each(bring)
}

/// Delivers what there is however the job ended. The directory stays if that fails.
pub fn deliver(staging: &Staging, outcome: &mut Outcome) {
    let directory = staging.directory.as_path();
    let (mut missing, mut failure) = (None, None);
    for output in &staging.outputs {
        let made = directory.join(output.name.as_path());
        if !made.exists() {
            missing.get_or_insert(anyhow!("it did not make {}", output.name));
        } else if let Err(error) = files::copy_tree(
            &made,
            output.target.clone().unwrap_or_default().as_path(),
            Links::Followed,
        ) {
            failure
                .get_or_insert(anyhow!("{error:#}; its files are kept in {}", directory.display()));
        }
    }
    if failure.is_none() {
        // What stays goes when the job is cleaned.
        let _ = files::remove_tree(directory);
    }
    if let Some(error) = failure.or(missing.filter(|_| outcome.cause.is_none())) {
        (outcome.cause, outcome.message) = (Some(Cause::Staging), Some(error.to_string()));
    }
}
