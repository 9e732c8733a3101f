//! `gridmill import`: reading other systems' configuration files, and storing the result.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::cli::Place;
use crate::cli::output::Console;
use crate::control::Control;
use crate::import::{self, MAX_BYTES, Source};
use crate::sys::estate::Estate;
use crate::sys::files::{self, PathContext};

#[derive(Args)]
pub struct Options {
    /// An arc.conf or a slurm.conf, or - for standard input; several of one kind are read as one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the control directory's gridmill.toml instead of printing; one that is there is kept
    /// as gridmill.toml.1, or under the next free number
    #[arg(long)]
    write: bool,
}

pub fn import(place: &Place, options: Options, console: &mut Console) -> Result<()> {
    let sources = options.files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let imported = import::import(&sources)?;
    if !options.write {
        console.write_all(imported.toml.as_bytes())?;
    }
    for note in &imported.notes {
        console.say(note);
    }
    if options.write {
        store(&place.path()?, &imported.toml, console)?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Source> {
    let (name, input): (String, Box<dyn Read>) = match path.to_str() {
        Some("-") => ("standard input".into(), Box::new(io::stdin())),
        _ => (path.display().to_string(), Box::new(File::open(path).cannot("read", path)?)),
    };
    let mut bytes = Vec::new();
    let read = input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {name}"))?;
    Source::new(name, &bytes)
}

fn store(directory: &Path, text: &str, console: &mut Console) -> Result<()> {
    let mut keep_old = |path: &Path| -> Result<()> {
        let old = files::optional(fs::read(path)).cannot("read", path)?;
        if let Some(old) = old.filter(|old| old != text.as_bytes()) {
            let copy = keep(path, &old)?;
            console.say(format_args!("the earlier file is kept as {}", copy.display()));
        }
        Ok(())
    };
    let path = if let Some(estate) = Estate::at(directory) {
        let file = estate.open_config()?;
        keep_old(&estate.config_path())?;
        file.rewrite(text)?;
        estate.config_path()
    } else {
        let mut control = Control::open(directory)?;
        control.create()?;
        keep_old(&control.config_path())?;
        control.replace_config(text)?;
        control.config_path()
    };
    let path = path.display();
    console.say(format_args!("wrote {path}; a running manager takes it on `gridmill reload`"));
    Ok(())
}

/// Makes a durable copy under the first free number.
fn keep(path: &Path, content: &[u8]) -> Result<PathBuf> {
    let mut draft = files::draft(path, content)?;
    draft.as_file().sync_data().cannot("sync", path)?;
    let mut number = 1u64;
    loop {
        let copy = path.with_added_extension(number.to_string());
        match draft.persist_noclobber(&copy) {
            Ok(_) => return files::sync_directory(files::parent(path)).map(|()| copy),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
            Err(failure) => return Err(failure.error).cannot("write", &copy),
        }
        number += 1;
    }
}
