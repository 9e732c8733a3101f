//! What a grid job leaves unsaid: its program and standard input are among its inputs, and its
//! other streams among its outputs.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::describe::{MAX_DESCRIPTION_BYTES, script};
use crate::job::{Bytes, Description, Input, Output, When, check_name, is_url};
use crate::sys::files;

/// The same for every way to write a name.
fn plain(name: &Bytes) -> PathBuf {
    name.as_path().components().filter(|part| *part != Component::CurDir).collect()
}

fn is_on_the_node(program: &Bytes) -> bool {
    matches!(program.0[..], [b'/' | b'$', ..])
}

/// The input that a name of the job's is, or lies within.
fn input_for<'a>(job: &'a Description, name: &Bytes) -> Option<&'a Input> {
    job.inputs.iter().find(|file| plain(name).starts_with(plain(&file.name)))
}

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
    for stream in job.stdout.iter().chain(&job.stderr).filter(|it| it.as_path().is_relative()) {
        check_name(stream, false)?;
        // What a pattern will stand for is not known yet, so the directory around it is kept.
        let stream = plain(stream);
        let fixed = stream.iter().take_while(|part| !part.as_encoded_bytes().contains(&b'%'));
        let name = PathBuf::from_iter(fixed);
        let keeps = |file: &Output| file.target.is_none() && name.starts_with(plain(&file.name));
        if !job.outputs.iter().any(keeps) {
            let name = if name.as_os_str().is_empty() { ".".into() } else { name.into() };
            job.outputs.push(Output {
                name,
                optional: true,
                when: When::Always,
                ..Output::default()
            });
        }
    }
    Ok(())
}

/// The program as the node is to find it. One with a variable in it becomes the job's script.
pub fn program(job: &mut Description) -> Option<Bytes> {
    if !is_on_the_node(&job.executable) {
        let own = Path::new(".").join(plain(&job.executable));
        return input_for(job, &job.executable).map(|_| own.into());
    }
    if !job.executable.0.contains(&b'$') {
        return Some(job.executable.clone());
    }
    let mut script = b"#!/bin/sh\nexec \"".to_vec();
    for &byte in &job.executable.0 {
        script.extend(b"\"\\`".contains(&byte).then_some(b'\\'));
        script.push(byte);
    }
    script.extend(b"\" \"$@\"\n");
    job.script = Some(Bytes(script));
    None
}
