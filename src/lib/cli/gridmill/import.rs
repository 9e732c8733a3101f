//! `gridmill import`: reading other systems' configuration files, and storing the result.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use walkdir::WalkDir;

use crate::cli::Place;
use crate::cli::output::Console;
use crate::control::{Control, Lease};
use crate::import::{self, Disk, Found, Imported, MAX_BYTES, Source};
use crate::job::counted;
use crate::sys::estate::Estate;
use crate::sys::files::{self, PathContext};

#[derive(Args)]
pub struct Options {
    /// An arc.conf or a slurm.conf, or - for standard input; several of one kind are read as one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the control directory's gridmill.toml instead of printing; one that is there is kept
    /// as gridmill.toml.1, or under the next free number. Also take over ARC's pool leases and enabled
    /// runtime environments
    #[arg(long)]
    write: bool,
}

pub fn import(place: &Place, options: Options, console: &mut Console) -> Result<()> {
    let sources = options.files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let imported = import::import(&sources, &ThisHost)?;
    if !options.write {
        console.write_all(imported.toml.as_bytes())?;
    }
    for note in &imported.notes {
        console.say(note);
    }
    if options.write {
        store(&place.path()?, &imported.toml, console)?;
    }
    if imported.leases.is_empty() && imported.rtes.is_empty() {
        return Ok(());
    }
    let leases = counted(imported.leases.len(), "pool lease");
    let both = format!("{leases} and {}", counted(imported.rtes.len(), "runtime environment"));
    if options.write {
        take_over(&Control::open(&place.path()?)?, imported, console)?;
    }
    console.say(format_args!(
        "{} {both}",
        if options.write { "took over" } else { "--write would take over" }
    ));
    Ok(())
}

struct ThisHost;

impl Disk for ThisHost {
    fn read(&self, path: &Path) -> Result<String> {
        path.metadata().cannot("read", path)?;
        let bytes = files::read_plain_head(path, MAX_BYTES);
        let bytes =
            bytes.with_context(|| format!("{} is no file that can be read", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn list(&self, directory: &Path) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        if !directory.try_exists().cannot("list", directory)? {
            return Ok(found);
        }
        for entry in WalkDir::new(directory).min_depth(1).sort_by_file_name() {
            let path = entry.cannot("list", directory)?.into_path();
            let metadata = path.symlink_metadata().cannot("read", &path)?;
            let name = path.strip_prefix(directory)?.to_string_lossy().into();
            let link = fs::read_link(&path).ok().map(|it| files::parent(&path).join(it));
            let file = Found { name, link, modified: metadata.modified()?.into() };
            found.extend((!metadata.is_dir()).then_some(file));
        }
        Ok(found)
    }
}

/// What the site has already stays, so it may be repeated.
fn take_over(control: &Control, imported: Imported, console: &mut Console) -> Result<()> {
    control.change_leases(|leases| {
        for import::Lease { user, holder, used } in imported.leases {
            let old = Lease { user: user.clone(), identity: holder.clone(), used };
            let lease = leases.entry(user).or_insert(old.clone());
            match old.is_of(&lease.identity) {
                true => lease.used = lease.used.max(used),
                false => console.say(format_args!(
                    "{} stays with {}, though ARC has it for {holder}",
                    lease.user, lease.identity
                )),
            }
        }
        Ok(())
    })?;
    for (name, script) in imported.rtes {
        let path = control.root().join(crate::rte::USUAL_DIRECTORY).join(name);
        files::make_private_dirs(files::parent(&path))?;
        match script {
            _ if path.symlink_metadata().is_ok() => {}
            Some(script) => std::os::unix::fs::symlink(script, &path).cannot("create", &path)?,
            None => files::replace(&path, b"")?,
        }
    }
    files::sync_file_system(control.root())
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
