//! Making a job fit to run at a remote site, which has none of this host's files or variables.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use walkdir::WalkDir;

use super::prepare::{HEAD_BYTES, Preparer, clean_script};
use super::sandbox;
use crate::describe::directives::in_our_notation;
use crate::describe::sandbox::{input_for, plain};
use crate::describe::{MAX_DESCRIPTION_BYTES, pattern, script};
use crate::job::{Bytes, Description, Input, check_name, is_url};
use crate::site::abroad::SITE_VARIABLE;
use crate::sys::files::{self, PathContext};
use crate::sys::process::is_executable;

const NOWHERE: &str = "/dev/null";
/// Listed in a message; the rest are counted.
const NAMED: usize = 5;

/// A file to be sent once its job is accepted.
#[derive(Clone)]
pub struct Parcel {
    /// The job's, in its submission.
    pub place: usize,
    pub name: Bytes,
    pub path: PathBuf,
    pub size: u64,
}

pub struct Packer {
    pub preparer: Preparer,
    pub parcels: Vec<Parcel>,
    /// Outputs that would have been written on this host.
    kept: BTreeSet<Bytes>,
}

/// A local file keeps its name in the job's directory if that can be, and else its last part.
fn name_there(path: &Bytes) -> Result<Bytes> {
    if check_name(path, false).is_ok() && !path.as_path().starts_with("~") {
        return Ok(plain(path).into());
    }
    let last = path.as_path().file_name().with_context(|| format!("{path} ends in no name"))?;
    Ok(last.to_owned().into())
}

impl Packer {
    pub fn new(mut preparer: Preparer) -> Packer {
        // Whether a script could run on this host is of no account.
        preparer.warnings.retain(|it| !it.starts_with("cannot run "));
        Packer { preparer, parcels: Vec::new(), kept: BTreeSet::new() }
    }

    fn warn(&mut self, warning: String) {
        self.preparer.warnings.insert(warning);
    }

    /// What is to be said of the outputs, if anything.
    pub fn note(&self) -> Option<String> {
        let more = self.kept.len().checked_sub(NAMED).filter(|it| *it > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        let names = self.kept.iter().take(NAMED).join(", ");
        (!names.is_empty()).then(|| format!("{names}{more} will stay at the site"))
    }

    pub fn pack(&mut self, job: &mut Description, place: usize) -> Result<()> {
        self.variables(job);
        if !job.sandboxed {
            self.program(job)?;
            self.streams(job)?;
        } else if job.script.is_none() {
            job.script = sandbox::unrunnable_script(job, &self.preparer.here).map(Bytes);
        }
        if let Some(Bytes(text)) = job.script.take() {
            job.script = Some(clean_script(job.executable.as_path(), text)?);
        }
        if job.sandboxed {
            sandbox::declare_implied_files(job, &self.preparer.here)?;
        }
        if job.directory.take().is_some() && job.directives.is_none() {
            self.warn(
                "the job's directory is ignored: at a remote site it gets one of its own".into(),
            );
        }
        job.directives.iter_mut().for_each(|it| it.submit_directory = None);
        for file in std::mem::take(&mut job.inputs) {
            self.input(job, file, place)?;
        }
        for file in &mut job.outputs {
            if file.target.take_if(|it| !is_url(it)).is_some() {
                self.kept.insert(file.name.clone());
            }
        }
        job.validate()
    }

    fn variables(&mut self, job: &mut Description) {
        job.environment.retain(|name, value| {
            // It may hold the token of another site.
            let own = || std::env::var_os(name).filter(|_| name != SITE_VARIABLE).map(Bytes::from);
            *value = value.take().or_else(own);
            value.is_some()
        });
    }

    /// The file that the program is, if it is this host's and not the site's.
    fn local_program(&self, job: &Description) -> Option<PathBuf> {
        let (name, here) = (job.executable.as_path(), &self.preparer.here);
        let path = self.preparer.absolute(&job.executable);
        let is_local = if name.is_absolute() {
            let homes = [here.clone()].into_iter().chain(std::env::home_dir());
            path.is_file()
                && homes.filter(|it| it.parent().is_some()).any(|it| path.starts_with(it))
        } else if job.executable.0.contains(&b'/') {
            true
        } else {
            let search = std::env::var_os("PATH").unwrap_or_default();
            let mut on_path = std::env::split_paths(&search).map(|it| here.join(it).join(name));
            path.is_file() && on_path.find(|it| is_executable(it)).is_none_or(|it| it == path)
        };
        is_local.then_some(path)
    }

    fn program(&mut self, job: &mut Description) -> Result<()> {
        if job.script.is_some() || input_for(job, &job.executable).is_some() {
            return Ok(());
        }
        let Some(path) = self.local_program(job) else {
            ensure!(
                !job.executable.0.contains(&b' ') || !job.arguments.is_empty(),
                "\"{}\" is no program; to have a shell run a command line, use --wrap",
                job.executable
            );
            return Ok(());
        };
        let metadata = path.metadata().cannot("send the program", &path)?;
        ensure!(metadata.is_file(), "cannot run {}: it is not a regular file", path.display());
        let is_short = metadata.len() <= MAX_DESCRIPTION_BYTES as u64;
        if is_short && script::is_text(&files::read_head(&path, HEAD_BYTES)?) {
            let text = super::read_limited(&path, MAX_DESCRIPTION_BYTES)?;
            // An archive that unpacks itself begins as a script.
            if !text.contains(&0) {
                job.script = Some(Bytes(text));
                return Ok(());
            }
        }
        let name = name_there(&job.executable)?;
        job.executable = Path::new(".").join(name.as_path()).into();
        job.inputs.push(Input { name, source: path.into(), executable: true, ..Input::default() });
        Ok(())
    }

    fn streams(&mut self, job: &mut Description) -> Result<()> {
        if let Some(written) = job.stdin.take().filter(|it| *it != NOWHERE.into()) {
            let name = name_there(&written)?;
            if input_for(job, &name).is_none() {
                let source = self.preparer.stream_path(job, &written).into();
                job.inputs.push(Input { name: name.clone(), source, ..Input::default() });
            }
            job.stdin = Some(name);
        }
        let mut streams = [job.stdout.take(), job.stderr.take()];
        for name in streams.iter_mut().flatten().filter(|it| **it != NOWHERE.into()) {
            *name = name_there(name)?;
            self.kept.insert(in_our_notation(job, name));
        }
        [job.stdout, job.stderr] = streams;
        Ok(())
    }

    /// Takes the first source that can be used from here, and makes a directory its files.
    fn input(&mut self, job: &mut Description, mut file: Input, place: usize) -> Result<()> {
        let sources = [file.source.clone()].into_iter().chain(std::mem::take(&mut file.replicas));
        let mut usable = sources.filter(|it| is_url(it) || it.as_path().exists());
        let root = match usable.next() {
            Some(source) if is_url(&source) => {
                let replicas = usable.filter(is_url).collect();
                job.inputs.push(Input { source, replicas, upload: false, ..file });
                return Ok(());
            }
            Some(path) => path,
            None if !job.sandboxed && pattern::varies_by_task(&file.source.0) => bail!(
                "cannot send {}: all tasks at a remote site get the same local files; stage in \
                 the directory that holds them, or name them by URL",
                file.source
            ),
            None if file.optional => return Ok(()),
            None => file.source.clone(),
        };
        let (root, mut is_empty) = (root.as_path(), true);
        root.metadata().cannot("read the job's input from", root)?;
        for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
            let entry = entry.with_context(|| format!("cannot send {}", root.display()))?;
            let (path, is_within) = (entry.path(), entry.depth() > 0);
            let metadata = path.metadata().cannot("read", path)?;
            if metadata.is_dir() {
                continue;
            }
            ensure!(metadata.is_file(), "cannot send {}: it is not a regular file", path.display());
            File::open(path).cannot("read the job's input from", path)?;
            let mut name = plain(&file.name);
            name.extend(path.strip_prefix(root)?);
            let (name, size, path) = (Bytes::from(name), metadata.len(), path.to_owned());
            if let Some(said) = file.size.filter(|it| !is_within && *it != size) {
                bail!("{} has {size} bytes, and the description says {said}", path.display());
            }
            job.inputs.push(Input {
                name: name.clone(),
                source: path.clone().into(),
                upload: true,
                size: Some(size),
                checksum: file.checksum.clone().filter(|_| !is_within),
                executable: file.executable || metadata.permissions().mode() & 0o100 != 0,
                ..Input::default()
            });
            self.parcels.push(Parcel { place, name, path, size });
            is_empty = false;
        }
        if is_empty {
            self.warn(format!("{} holds no file, and so is not made at the site", root.display()));
        }
        Ok(())
    }
}
