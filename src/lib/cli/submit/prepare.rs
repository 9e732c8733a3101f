//! What can be known of a job only where it is submitted: its directory, program and files.
//! Finding a mistake here spares the user from finding it when the job's turn comes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::sandbox;
use crate::describe::directives::{first_mark, in_our_notation};
use crate::describe::languages::places;
use crate::describe::{MAX_DESCRIPTION_BYTES, script};
use crate::job::{Bytes, Description, Dialect, is_url};
use crate::site::Reach;
use crate::sys::files::{self, PathContext};
use crate::sys::process::is_executable;

/// Enough of a program to tell what kind it is.
pub const HEAD_BYTES: usize = 8 << 10;
/// How much of an executable text is searched for directives.
const SEARCHED_BYTES: usize = 1 << 20;

#[derive(Clone)]
enum Runnable {
    InPlace(Bytes),
    Copied(Bytes),
}

/// Remembers what it has looked at, since the jobs of one call tend to share it.
pub struct Preparer {
    pub here: PathBuf,
    programs: HashMap<(PathBuf, OsString, OsString), Runnable>,
    directories: HashSet<PathBuf>,
    pub warnings: BTreeSet<String>,
}

impl Preparer {
    pub fn new() -> Result<Preparer> {
        let physical = std::env::current_dir().context("cannot find the current directory")?;
        // The name that the user knows it by, if that is the same place.
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let logical = std::env::var_os("PWD").map(PathBuf::from);
        let logical = logical.filter(|path| {
            *path != physical && path.is_absolute() && identity(path) == identity(&physical)
        });
        let (programs, directories, warnings) = Default::default();
        Ok(Preparer { here: logical.unwrap_or(physical), programs, directories, warnings })
    }

    /// A path as it is meant here: `~` is the home directory.
    pub fn absolute(&self, path: &Bytes) -> PathBuf {
        let path = under_home(path)
            .map_or_else(|| self.here.join(path.as_path()), |(home, rest)| home.join(rest));
        path.components().collect()
    }

    fn directory_of(&self, job: &Description) -> PathBuf {
        job.directory.as_ref().map_or_else(|| self.here.clone(), |it| self.absolute(it))
    }

    /// The name of a stream's file, made absolute if it is not meant from the job's directory.
    fn stream_name(&self, job: &Description, name: &Bytes) -> Bytes {
        let is_pbs = job.directives.as_ref().is_some_and(|it| it.dialect == Dialect::Pbs);
        let from_here = || is_pbs.then(|| (self.here.clone(), name.as_path()));
        let Some((base, rest)) = under_home(name).or_else(from_here) else { return name.clone() };
        let literal = base.as_os_str().as_encoded_bytes().split(|byte| *byte == b'%');
        Bytes(literal.collect::<Vec<_>>().join(&b"%%"[..])).as_path().join(rest).into()
    }

    /// Where a stream's file is, if its name holds no pattern.
    pub fn stream_path(&self, job: &Description, name: &Bytes) -> PathBuf {
        self.directory_of(job).join(self.stream_name(job, name).as_path())
    }

    /// The job's script, if it has one that is to be copied. Whatever is wrong with its program
    /// is for `prepare` to say.
    pub fn script_of(&mut self, job: &Description) -> Option<Vec<u8>> {
        match &job.script {
            Some(text) => Some(text.0.clone()),
            None => match self.find(job, &self.directory_of(job)) {
                Ok(Runnable::Copied(text)) => Some(text.0),
                // A dry run would not say why a file that is there was not read.
                Err(error) if self.here.join(job.executable.as_path()).is_file() => {
                    self.warnings.insert(format!("{error:#}"));
                    None
                }
                _ => None,
            },
        }
    }

    /// For a prepared job that came from a description.
    pub fn warn_of_unread_directives(&mut self, job: &Description) {
        let script = job.script.as_ref().filter(|_| job.directives.is_none());
        self.warnings.extend(script.and_then(|text| first_mark(&text.0)).map(|mark| {
            format!("the {mark} lines of {} are not read when -f describes the job", job.executable)
        }));
    }

    /// Staged files are named from here, wherever the job runs.
    pub fn anchor_staged_files(&self, job: &mut Description) -> Result<()> {
        let sources = (job.inputs.iter_mut())
            .flat_map(|file| [&mut file.source].into_iter().chain(&mut file.replicas));
        for place in sources.chain(job.outputs.iter_mut().flat_map(|file| &mut file.target)) {
            match str::from_utf8(&place.0).ok().and_then(places::local_path) {
                Some(path) => *place = self.absolute(&path).into(),
                None if is_url(place) => {}
                None => *place = self.absolute(place).into(),
            }
        }
        if job.sandboxed { sandbox::expand_wildcards(job, &self.here) } else { Ok(()) }
    }

    /// Only the wall time is enforced, so that is what the CPU time has to become.
    pub fn settle_time_limit(&mut self, job: &mut Description) {
        let cores = job.cores.unwrap_or(1).into();
        let Some(share) = job.cpu_time_s.map(|all| all.div_ceil(cores)) else { return };
        if *job.wall_time_s.get_or_insert(share) > share && share > 0 {
            self.warnings.insert("the CPU time is no limit, since there is a wall time".into());
        }
    }

    /// Makes the directory absolute and copies a script. Gives the program, if it runs in place.
    pub fn prepare(&mut self, job: &mut Description, reach: Reach) -> Result<Option<Bytes>> {
        self.settle_time_limit(job);
        if job.sandboxed {
            sandbox::declare_implied_files(job, &self.here)?;
            if job.script.is_none() {
                job.script = sandbox::unrunnable_script(job, &self.here).map(Bytes);
            }
        }
        if !reach.here {
            // It names a directory over there. Streams and staged files are still ours.
            job.directory = None;
        }
        let directory = self.directory_of(job);
        [job.stdin, job.stdout, job.stderr] = [&job.stdin, &job.stdout, &job.stderr]
            .map(|name| name.as_ref().map(|name| self.stream_name(job, name)));
        if let Some(directives) = job.directives.as_mut().filter(|_| directory != self.here) {
            directives.submit_directory.get_or_insert_with(|| self.here.clone().into());
        }
        if !self.directories.contains(&directory) {
            access(&directory.join("."), AccessFlags::X_OK).cannot("run the job in", &directory)?;
            self.directories.insert(directory.clone());
        }
        for pattern in job.stdout.iter().chain(&job.stderr).filter(|_| !job.sandboxed) {
            let checked = check_output(&directory, &in_our_notation(job, pattern));
            if reach.here {
                checked
            } else {
                checked.context("output comes back to this host; -o and -e name files here")
            }?;
        }
        // A job that it depends on may be what makes the file.
        if job.dependency.is_none() && !job.hold {
            check_inputs(job, &directory)?;
        }
        if job.sandboxed && job.script.is_none() {
            job.directory = Some(directory.into());
            return Ok(crate::describe::sandbox::program(job));
        }
        let runnable = match job.script.take() {
            Some(text) => copied(job.executable.as_path(), text.0)?,
            None => match reach.apart.then(|| self.script_to_send(job)).flatten() {
                Some(path) => copied(&path, super::read_limited(&path, MAX_DESCRIPTION_BYTES)?)?,
                None if reach.here && !self.is_for_the_node(job, &directory, reach) => {
                    self.find(job, &directory)?
                }
                None => {
                    job.directory = Some(directory.into());
                    return Ok(None);
                }
            },
        };
        if let (Runnable::Copied(text), true) = (&runnable, reach.here) {
            check_interpreter(job.executable.as_path(), &text.0, &directory)?;
        }
        job.directory = Some(directory.into());
        Ok(match runnable {
            Runnable::InPlace(program) => Some(program),
            Runnable::Copied(text) => job.script.replace(text).and(None),
        })
    }

    /// A runtime environment may bring the program, or another of its name, so one that is not
    /// among the job's files is looked for after stage 1.
    fn is_for_the_node(&mut self, job: &Description, directory: &Path, reach: Reach) -> bool {
        if job.runtime_environments.is_empty() && !reach.adds_rtes {
            return false;
        }
        let name = job.executable.as_path();
        let nearby = [directory, &self.here].map(|base| base.join(name));
        match self.find(job, directory) {
            Ok(Runnable::InPlace(found)) => !nearby.iter().any(|path| path == found.as_path()),
            Ok(Runnable::Copied(_)) => false,
            Err(_) => !name.starts_with(".") && !nearby.iter().any(|path| path.is_file()),
        }
    }

    /// A program that is a script here, found without `PATH`, goes along to another host.
    fn script_to_send(&self, job: &Description) -> Option<PathBuf> {
        let path = Some(self.here.join(job.executable.as_path())).filter(|path| path.is_file())?;
        files::read_head(&path, HEAD_BYTES).is_ok_and(|head| script::is_text(&head)).then_some(path)
    }

    fn find(&mut self, job: &Description, directory: &Path) -> Result<Runnable> {
        let own_path = job
            .environment
            .get("PATH")
            .and_then(|value| Some(value.as_ref()?.as_os_str().to_owned()));
        let search =
            own_path.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
        let key = (directory.to_owned(), job.executable.as_os_str().to_owned(), search);
        if let Some(known) = self.programs.get(&key) {
            return Ok(known.clone());
        }
        let name = job.executable.as_path();
        let is_bare = !job.executable.0.contains(&b'/');
        let on_path = || {
            std::env::split_paths(&key.2)
                .filter(|_| is_bare)
                .map(|entry| directory.join(entry).join(name))
        };
        let nearby =
            [directory, &self.here].map(|base| base.join(name).components().collect::<PathBuf>());
        let found = on_path().find(|path| is_executable(path)).or_else(|| {
            nearby.iter().cloned().chain(on_path()).find(|path| path.symlink_metadata().is_ok())
        });
        let path = match found {
            Some(path) => path,
            None if job.executable.0.contains(&b' ') && job.arguments.is_empty() => {
                bail!(
                    "program not found: \"{}\"; to have a shell run a command line, use --wrap",
                    job.executable
                )
            }
            None if is_bare => bail!(
                "program not found: {} is not on PATH or in {}",
                job.executable,
                directory.display()
            ),
            None => nearby[0].clone(),
        };
        let runnable = classify(&path, directory)?;
        Ok(self.programs.entry(key).or_insert(runnable).clone())
    }
}

fn check_inputs(job: &Description, directory: &Path) -> Result<()> {
    let stdin = job.stdin.as_ref().filter(|_| !job.sandboxed).map(|it| in_our_notation(job, it));
    let needed = job.inputs.iter().filter(|file| !file.optional && file.replicas.is_empty());
    let local = needed.map(|file| &file.source).filter(|source| !is_url(source));
    for input in stdin.iter().chain(local).filter(|it| !it.0.contains(&b'%')) {
        let path = directory.join(input.as_path());
        access(&path, AccessFlags::R_OK).cannot("read the job's input from", &path)?;
    }
    Ok(())
}

fn under_home(path: &Bytes) -> Option<(PathBuf, &Path)> {
    let rest = path.as_path().strip_prefix("~").ok()?;
    Some((std::env::home_dir()?, rest))
}

fn classify(path: &Path, directory: &Path) -> Result<Runnable> {
    let metadata = path.metadata().cannot("run", path)?;
    ensure!(
        metadata.is_file(),
        "cannot run {}: it is {}",
        path.display(),
        if metadata.is_dir() { "a directory" } else { "not a regular file; use --script" }
    );
    let executable = is_executable(path);
    let head = match files::read_head(path, HEAD_BYTES) {
        // A program may be run without being readable.
        Err(_) if executable => return Ok(Runnable::InPlace(path.to_owned().into())),
        head => head?,
    };
    let is_text = script::is_text(&head);
    let is_cut = is_text && head.len() == HEAD_BYTES;
    let head = if is_cut { files::read_head(path, SEARCHED_BYTES)? } else { head };
    ensure!(
        executable || is_text,
        "cannot run {}: it is not executable, and not a script in UTF-8; try chmod +x",
        path.display()
    );
    let must_copy = || {
        script::needs_cleaning(&head)
            || first_mark(&head).is_some()
            || script::is_description(path, &head)
    };
    if is_text && (!executable || must_copy()) {
        return copied(path, super::read_limited(path, MAX_DESCRIPTION_BYTES)?);
    }
    check_interpreter(path, &head, directory)?;
    Ok(Runnable::InPlace(path.to_owned().into()))
}

fn copied(origin: &Path, text: Vec<u8>) -> Result<Runnable> {
    clean_script(origin, text).map(Runnable::Copied)
}

pub fn clean_script(origin: &Path, text: Vec<u8>) -> Result<Bytes> {
    let name = origin.display();
    ensure!(script::is_text(&text), "{name} is not a script in UTF-8: it holds NUL bytes");
    let text = script::clean(text);
    ensure!(
        !script::is_description(origin, &text),
        "{name} looks like a job description and not a program; submit it with -f"
    );
    Ok(Bytes(text))
}

fn check_interpreter(origin: &Path, text: &[u8], directory: &Path) -> Result<()> {
    match script::interpreter(text) {
        Some((program, _)) if !is_executable(&directory.join(program)) => {
            bail!(
                "cannot run {}: its interpreter, {}, is missing or not executable",
                origin.display(),
                program.display()
            )
        }
        _ => Ok(()),
    }
}

/// Directories are made when the job starts, if they are named relative to its own or by a
/// pattern. A missing absolute one is more likely a typo or a disk that is not mounted.
fn check_output(directory: &Path, pattern: &Bytes) -> Result<()> {
    let path = directory.join(pattern.as_path());
    let fixed =
        pattern.as_path().iter().take_while(|part| !part.as_encoded_bytes().contains(&b'%'));
    let fixed = directory.join(fixed.collect::<PathBuf>());
    let mut missing = 0;
    let refusal = fixed.ancestors().find_map(|level| match level.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            missing += 1;
            None
        }
        Err(error) => Some(Err(error)),
        Ok(found) if level == path && found.is_dir() => Some(Err(Errno::EISDIR.into())),
        Ok(found) if level != path && !found.is_dir() => Some(Err(Errno::ENOTDIR.into())),
        Ok(_) if pattern.as_path().is_absolute() && missing > usize::from(fixed == path) => {
            Some(Err(Errno::ENOENT.into()))
        }
        Ok(_) => Some(access(level, AccessFlags::W_OK).map_err(Into::into)),
    });
    ensure!(
        !pattern.0.ends_with(b"/"),
        "cannot write the job's output to {pattern}: name a file, not a directory"
    );
    refusal.unwrap_or(Ok(())).cannot("write the job's output to", &path)
}
