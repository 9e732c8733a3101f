//! Where the jobs come from: a command line, a script or a description.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Arguments;
use super::prepare::Preparer;
use crate::cli::Usage;
use crate::describe::{self, MAX_DESCRIPTION_BYTES, languages};
use crate::job::{Bytes, Description};
use crate::sys::files::PathContext;

const MAX_LINES_BYTES: usize = 1 << 30;

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path).cannot("read", path)?)))
}

fn shown(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("standard input") } else { path }
}

pub fn read_limited(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut text).cannot("read", shown(path))?;
    ensure!(
        text.len() <= limit,
        "{} is past the limit of {} MiB",
        shown(path).display(),
        limit >> 20
    );
    Ok(text)
}

pub fn read_lines(path: &Path) -> Result<Vec<Bytes>> {
    let text = read_limited(path, MAX_LINES_BYTES)?;
    let name = shown(path).display();
    ensure!(
        !text.contains(&0),
        "{name} holds NUL bytes, so it is not a list of lines; if it is UTF-16, save it as UTF-8"
    );
    let limit = crate::job::MAX_TASKS as usize;
    ensure!(
        describe::lines(&text).nth(limit).is_none(),
        "{name} is past the limit of {limit} lines"
    );
    Ok(describe::lines(&text).map(|line| Bytes(line.into())).collect())
}

pub fn descriptions(arguments: &Arguments, preparer: &mut Preparer) -> Result<Vec<Description>> {
    let stdin = Path::new("-");
    if let Some(path) = &arguments.file {
        let origin = shown(path).display();
        let described = languages::read(open(path)?, jiff::ZonedDateTime::now);
        let described = described.with_context(|| origin.to_string())?;
        preparer.warnings.extend(described.warnings.iter().map(|it| format!("{origin}: {it}")));
        return Ok(described.jobs);
    }
    let mut words = arguments.command.iter().cloned().map(Bytes::from);
    let (executable, script) = match (&arguments.wrap, &arguments.script) {
        (Some(line), _) => ("wrap".into(), Some([b"#!/bin/sh\n", line.as_bytes(), b"\n"].concat())),
        (_, Some(path)) if path != stdin => {
            (path.clone().into(), Some(read_limited(path, MAX_DESCRIPTION_BYTES)?))
        }
        (_, path) => match path.is_none().then(|| words.next()).flatten() {
            Some(program) if program.as_path() != stdin => (program, None),
            None if path.is_none()
                && (io::stdin().is_terminal() || arguments.each_line.as_deref() == Some(stdin)) =>
            {
                bail!(Usage(
                    "name a command to run, or give a script on standard input; see --help".into()
                ))
            }
            _ => {
                let script = read_limited(stdin, MAX_DESCRIPTION_BYTES)?;
                ensure!(
                    !script.trim_ascii().is_empty(),
                    Usage("no command was named, and standard input holds no script".into())
                );
                ("stdin".into(), Some(script))
            }
        },
    };
    Ok(vec![Description {
        executable,
        script: script.map(Bytes),
        arguments: words.collect(),
        ..Description::default()
    }])
}
