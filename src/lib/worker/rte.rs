//! Learning from a local job's runtime environments that one of them failed.

use std::fs;
use std::path::PathBuf;

use crate::job::{Bytes, Outcome};
use crate::rte::Failure;
use crate::wire::worker::{Program, Start};

/// The file, beside their script, in which they would say so.
pub fn report(script: &Bytes, start: &Start) -> PathBuf {
    script.as_path().with_file_name(format!("rte.{}.{}", start.attempt.id, start.attempt.attempt))
}

pub fn amend(program: &Program, start: &Start, outcome: &mut Outcome) {
    let Some(path) = program.rte.as_ref().map(|(_, script)| report(script, start)) else { return };
    let Some(text) = crate::sys::files::read_plain_head(&path, 1 << 20) else { return };
    // What stays goes when the job is cleaned.
    let _ = fs::remove_file(&path);
    if let Some(failure) = String::from_utf8_lossy(&text).lines().find_map(Failure::parse) {
        failure.amend(outcome);
    }
}
