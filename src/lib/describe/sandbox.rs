//! The names of a job that runs in a directory of its own: its program and its streams.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use crate::job::{Bytes, Description, Input, Output, When, check_name};

/// The same for every way to write a name.
pub fn plain(name: &Bytes) -> PathBuf {
    name.as_path().components().filter(|part| *part != Component::CurDir).collect()
}

pub fn is_on_the_node(program: &Bytes) -> bool {
    matches!(program.0[..], [b'/' | b'$', ..])
}

/// The input that a name of the job's is, or lies within.
pub fn input_for<'a>(job: &'a Description, name: &Bytes) -> Option<&'a Input> {
    job.inputs.iter().find(|file| plain(name).starts_with(plain(&file.name)))
}

/// Makes its standard output and error outputs, so that they outlast it.
pub fn keep_streams(job: &mut Description) -> Result<()> {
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
    job.script = Some(calling(&job.executable));
    None
}

/// A script that leaves it to the node's shell to find a program, and to fill in its variables.
pub fn calling(program: &Bytes) -> Bytes {
    let mut script = b"#!/bin/sh\nexec \"".to_vec();
    for &byte in &program.0 {
        script.extend(b"\"\\`".contains(&byte).then_some(b'\\'));
        script.push(byte);
    }
    script.extend(b"\" \"$@\"\n");
    Bytes(script)
}
