//! What a grid job leaves unsaid: its program and standard input are among its inputs, and its
//! other streams among its outputs.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::job::{Bytes, Description, Input, Output, When, check_name, is_url};

/// The same for every way to write a name.
fn plain(name: &Bytes) -> PathBuf {
    name.as_path().components().filter(|part| *part != Component::CurDir).collect()
}

fn is_on_the_node(program: &Bytes) -> bool {
    matches!(program.0[..], [b'/' | b'$', ..])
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
    let program = Some(&job.executable).filter(|it| job.script.is_none() && !is_on_the_node(it));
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
        return Some(Path::new(".").join(plain(&job.executable)).into());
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
