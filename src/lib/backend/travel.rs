//! Moving a job's files to and from nodes that do not see them.
//!
//! Each call fails only if the front end could not be reached, and is then made again. What has
//! gone wrong for good is in its inner result.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use nix::fcntl::OFlag;

use super::Home;
use super::parcel::{NODE, Parcel};
use super::session::Session;
use super::shell::Code;
use crate::describe::streams::{Earlier, Sink};
use crate::job::Bytes;
use crate::sys::files::{self, PathContext};

/// How much output one round fetches of one stream, and of all.
const CHUNK_BYTES: u64 = 4 << 20;
const ROUND_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Traveller {
    pub token: String,
    pub parcel: Arc<Parcel>,
    pub node: String,
    pub has_ended: bool,
    /// This courier has fetched none of its output yet.
    pub is_new: bool,
}

impl Traveller {
    fn path(&self, pattern: &Bytes) -> PathBuf {
        let pieces = pattern.0.split(|byte| [*byte] == NODE.as_bytes()).collect_vec();
        Bytes(pieces.join(self.node.replace('/', "_").as_bytes())).as_path().into()
    }

    fn sinks(&self) -> impl Iterator<Item = (String, &Sink)> {
        let streams = &self.parcel.start.streams;
        let sinks = [("out", Some(&streams.stdout)), ("err", streams.stderr.as_ref())];
        sinks.into_iter().filter_map(|(ending, sink)| {
            Some((
                format!("{}.{ending}", self.token),
                sink.filter(|it| self.parcel.carries(&it.path))?,
            ))
        })
    }
}

/// Puts them under `TOKEN.in`.
pub fn pack_inputs(archive: &mut tar::Builder<&mut File>, job: &Traveller) -> Result<()> {
    archive.sparse(false);
    for (name, source) in job.parcel.inputs().filter(|(_, path)| job.parcel.carries(path)) {
        let (name, source) = (format!("{}.in/{name}", job.token), job.path(source));
        let added = match fs::metadata(&source).cannot("read", &source)? {
            found if found.is_dir() => archive.append_dir_all(name, &source),
            found if found.is_file() => archive.append_path_with_name(&source, name),
            // Such as /dev/null.
            _ => {
                let mut empty = tar::Header::new_gnu();
                empty.set_size(0);
                empty.set_mode(0o600);
                archive.append_data(&mut empty, name, std::io::empty())
            }
        };
        added.cannot("send", &source)?;
    }
    Ok(())
}

pub fn send_inputs(session: &Session, job: &Traveller) -> Result<Result<()>> {
    let line = session.enter().then(" && tar xpof -");
    let sent = session.frontend.stream(&line, |file| {
        let mut archive = tar::Builder::new(file);
        pack_inputs(&mut archive, job)?;
        Ok(archive.finish()?)
    })?;
    Ok(sent.map(drop))
}

/// From an archive of `TOKEN.res`.
pub fn unpack_outputs(home: &Home, job: &Traveller, archive: impl Read) -> Result<()> {
    let own = &home.own;
    let landing = tempfile::tempdir_in(own).cannot("write in", own)?;
    tar::Archive::new(archive).unpack(landing.path()).cannot("unpack its outputs in", own)?;
    // The wrapper makes no links.
    let arrived = landing.path().join(format!("{}.res", job.token));
    let away = job.parcel.away.as_ref().filter(|_| !arrived.is_symlink());
    away.map_or(Ok(()), |away| files::move_tree(&arrived, away.home.as_path()))
}

pub fn fetch_outputs(session: &Session, job: &Traveller) -> Result<Result<()>> {
    let results = format!("{}.res", job.token);
    let line =
        session.enter().then(" && mkdir -p").word(&results).then(" && tar cf -").word(&results);
    let archive = session.frontend.stream(&line, |_| Ok(()))?;
    keep_unless(session, job, archive.and_then(|it| unpack_outputs(session.home(), job, it)))
}

/// Marks the results of an ended job that could not be delivered, so that no tidying takes them.
fn keep_unless<T>(session: &Session, job: &Traveller, delivered: Result<T>) -> Result<Result<T>> {
    let Some(error) = delivered.as_ref().err().filter(|_| job.has_ended) else {
        return Ok(delivered);
    };
    session.with_files(&[Code::new("true >").value(format!("{}.keep", job.token))])?.all(1)?;
    let place = session.directory.join(&job.token);
    Ok(Err(anyhow!("{error:#}; its files are kept as {}.*", place.display())))
}

/// The local files of one attempt's streams, and how much of each has been copied to them.
struct Mirror {
    note: PathBuf,
    streams: Vec<(String, PathBuf, File, u64)>,
}

impl Mirror {
    fn open(home: &Home, job: &Traveller) -> Result<Mirror> {
        let note = home.own.join(format!("{}.copied", job.token));
        let noted = files::read_optional(&note)?;
        let copied: Vec<u64> =
            noted.as_ref().and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
        let earlier = job.parcel.start.attempt.attempt.saturating_sub(1);
        let mut streams = Vec::new();
        for (place, (name, sink)) in job.sinks().enumerate() {
            let (path, mut copied) =
                (job.path(&sink.path), copied.get(place).copied().unwrap_or(0));
            if noted.is_none() && sink.earlier == Earlier::SetAside && earlier > 0 {
                let aside = path.with_added_extension(earlier.to_string());
                files::optional(fs::rename(&path, aside)).cannot("rename", &path)?;
            }
            let mut options = File::options();
            options
                .append(true)
                .create(true)
                .mode(0o666 & !job.parcel.program.umask)
                .custom_flags(OFlag::O_NONBLOCK.bits());
            let file = fs::create_dir_all(files::parent(&path)).and_then(|()| options.open(&path));
            let file = file.cannot("write the job's output to", &path)?;
            let found = file.metadata().cannot("read", &path)?;
            // So that a copy which was cut short at any point is taken up where it should be.
            if job.is_new
                && found.is_file()
                && sink.earlier != Earlier::Kept
                && found.len() != copied
            {
                copied = copied.min(found.len());
                file.set_len(copied).cannot("write the job's output to", &path)?;
            }
            streams.push((name, path, file, copied));
        }
        Ok(Mirror { note, streams })
    }

    fn save(&self, is_final: bool) -> Result<()> {
        for (_, path, file, _) in self.streams.iter().filter(|it| is_final && it.1.is_file()) {
            file.sync_data().cannot("sync", path)?;
        }
        files::replace(
            &self.note,
            &serde_json::to_vec(&self.streams.iter().map(|it| it.3).collect_vec())?,
        )
    }
}

/// Fetches what one job has printed since the last round: all of it if it has ended. `read` takes a
/// file's name, an offset and a greatest length.
pub fn mirror_by(
    home: &Home,
    job: &Traveller,
    read: impl Fn(&str, u64, u64) -> Result<Vec<u8>>,
) -> Result<Result<()>> {
    let mut mirror = match Mirror::open(home, job).and_then(|it| it.save(false).map(|()| it)) {
        Ok(mirror) => mirror,
        Err(error) => return Ok(Err(error)),
    };
    for stream in 0..mirror.streams.len() {
        loop {
            let (name, path, file, copied) = &mut mirror.streams[stream];
            let chunk = read(name, *copied, CHUNK_BYTES)?;
            if chunk.is_empty() {
                break;
            }
            *copied += chunk.len() as u64;
            let written = file.write_all(&chunk).cannot("write the job's output to", path);
            if let Err(error) = written.and_then(|()| mirror.save(false)) {
                return Ok(Err(error));
            }
            if !job.has_ended {
                break;
            }
        }
    }
    Ok(if job.has_ended { mirror.save(true) } else { Ok(()) })
}

/// Fetches some of what the jobs have printed since the last round. Says of each whether that was all.
pub fn mirror(session: &Session, jobs: &[Traveller]) -> Result<Vec<Result<bool>>> {
    let names = jobs.iter().flat_map(|job| job.sinks().map(|(name, _)| name)).collect_vec();
    let counted =
        session.with_files(&[Code::new("wc -c /dev/null").words(&names)])?.all(1)?[0].reply();
    let sizes = counted.stdout.lines().filter_map(|line| {
        let (size, name) = line.split_whitespace().collect_tuple()?;
        Some((name, size.parse::<u64>().ok()?))
    });
    let sizes = std::collections::HashMap::<_, _>::from_iter(sizes);
    let size = |name: &str| sizes.get(name).copied().unwrap_or(0);
    let mut mirrors = jobs.iter().map(|job| Mirror::open(session.home(), job)).collect_vec();

    let (mut steps, mut room) = (Vec::new(), ROUND_BYTES);
    let mut fetched = Vec::new();
    for (job, mirror) in mirrors.iter().enumerate() {
        for (stream, (name, _, _, copied)) in mirror.iter().flat_map(|it| &it.streams).enumerate() {
            let length = size(name).saturating_sub(*copied).min(CHUNK_BYTES).min(room);
            if length > 0 {
                room -= length;
                let tail = Code::new("tail -c").word(format!("+{}", copied + 1)).word(name);
                steps.push(tail.then(" | head -c").word(length.to_string()));
                fetched.push((job, stream));
            }
        }
    }
    let chunks = if steps.is_empty() { Vec::new() } else { session.with_files(&steps)?.steps };
    for ((job, stream), chunk) in fetched.into_iter().zip(chunks) {
        let Ok(mirror) = &mut mirrors[job] else { continue };
        let (_, path, file, copied) = &mut mirror.streams[stream];
        *copied += chunk.stdout.len() as u64;
        let read = (!chunk.stdout.is_empty()).then_some(()).with_context(|| chunk.reply().words());
        if let Err(error) = read
            .and_then(|()| file.write_all(&chunk.stdout).cannot("write the job's output to", path))
        {
            mirrors[job] = Err(error);
        }
    }
    let finish = |mirror: Result<Mirror>, job: &Traveller| {
        let mirror = mirror?;
        let mut complaints = counted.stderr.lines().filter(|line| !line.contains("No such file"));
        if let Some(complaint) = complaints.find(|line| line.contains(&job.token)) {
            return Err(anyhow!("{complaint}"));
        }
        let is_whole = mirror.streams.iter().all(|(name, _, _, copied)| *copied >= size(name));
        mirror.save(is_whole && job.has_ended).map(|()| is_whole)
    };
    mirrors
        .into_iter()
        .zip(jobs)
        .map(|(mirror, job)| keep_unless(session, job, finish(mirror, job)))
        .collect()
}
