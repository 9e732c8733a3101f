//! What a grid job leaves unsaid: its program and standard input are among its inputs, and its
//! other streams among its outputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::describe::sandbox::{input_for, is_on_the_node, keep_streams, plain};
use crate::describe::{MAX_DESCRIPTION_BYTES, script};
use crate::job::{Description, Input, check_name, is_url};
use crate::sys::files;

/// A bare name that is none of the job's files may come with a runtime environment.
fn comes_with_an_rte(job: &Description, here: &Path) -> bool {
    !job.runtime_environments.is_empty()
        && !job.executable.0.contains(&b'/')
        && input_for(job, &job.executable).is_none()
        && !here.join(job.executable.as_path()).exists()
}

/// A local program that an editor has saved as no kernel can run it, to be run as the job's script.
pub fn unrunnable_script(job: &Description, here: &Path) -> Option<Vec<u8>> {
    let name = Some(&job.executable).filter(|it| !is_on_the_node(it))?;
    let path = match input_for(job, name) {
        Some(file) if plain(&file.name) == plain(name) => file.source.as_path().into(),
        Some(_) => return None,
        None => here.join(name.as_path()),
    };
    let head = path.is_file().then(|| files::read_head(&path, 512).ok())??;
    (script::is_text(&head) && script::needs_cleaning(&head))
        .then(|| super::read_limited(&path, MAX_DESCRIPTION_BYTES).ok())?
}

/// Replaces each input whose name and source end in the same wildcard with the files that match.
pub fn expand_wildcards(job: &mut Description, here: &Path) -> Result<()> {
    for file in std::mem::take(&mut job.inputs) {
        let source = file.source.as_path();
        // The current directory's own name is no pattern.
        let base = here.to_str().filter(|_| source.starts_with(here)).unwrap_or_default();
        let written = source.to_str().and_then(|it| it.strip_prefix(base)).unwrap_or_default();
        let is_pattern = written.contains(['*', '?', '['])
            && !is_url(&file.source)
            && source.file_name() == Some(file.name.as_os_str())
            && !source.exists();
        if !is_pattern {
            job.inputs.push(file);
            continue;
        }
        let pattern = glob::Pattern::escape(base) + written;
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let cannot = || format!("cannot match {}", file.source);
        let found: Vec<PathBuf> = glob::glob_with(&pattern, options)
            .with_context(cannot)?
            .try_collect()
            .with_context(cannot)?;
        ensure!(!found.is_empty(), "no file matches {}", file.source);
        job.inputs.extend(found.into_iter().map(|path| Input {
            name: path.file_name().unwrap_or_default().to_owned().into(),
            source: path.into(),
            ..file.clone()
        }));
    }
    Ok(())
}

pub fn declare_implied_files(job: &mut Description, here: &Path) -> Result<()> {
    let program = Some(&job.executable)
        .filter(|it| job.script.is_none() && !is_on_the_node(it) && !comes_with_an_rte(job, here));
    let stdin = job.stdin.as_ref().filter(|name| name.as_path().is_relative());
    for (name, executable) in [(program, true), (stdin, false)] {
        let Some(name) = name else { continue };
        check_name(name, false)?;
        let name = plain(name);
        // It may come within a directory.
        match job.inputs.iter_mut().find(|file| name.starts_with(plain(&file.name))) {
            Some(file) => file.executable |= executable && plain(&file.name) == name,
            None => {
                let source = here.join(&name).into();
                job.inputs.push(Input {
                    name: name.into(),
                    source,
                    executable,
                    ..Input::default()
                });
            }
        }
    }
    keep_streams(job)
}
