//! Bringing a job's inputs from the site.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use super::cache::{self, Cache};
use super::requests::{AtSite, Flight, Requests, ask_once};
use crate::job::{AttemptId, check_name};
use crate::sys::files::{self, PathContext};
use crate::wire::transfer::{Act, BLOCK_BYTES, Entry, MAX_PIECE_BYTES, Source};

/// What shows that an input is as it came, and so need not go home.
pub type Stamp = [i64; 4];

pub fn stamp(metadata: &Metadata) -> Stamp {
    [
        metadata.ino().cast_signed(),
        metadata.len().cast_signed(),
        metadata.mtime(),
        metadata.mtime_nsec(),
    ]
}

pub struct Fetcher {
    pub requests: Arc<Requests>,
    pub cache: Arc<Cache>,
    pub attempt: AttemptId,
}

struct Wanted {
    source: Source,
    path: PathBuf,
    size: u64,
}

impl Fetcher {
    async fn ask(&self, act: Act) -> Result<(crate::wire::transfer::Found, Vec<u8>)> {
        ask_once(&self.requests, self.attempt, act).await
    }

    /// All of the job's own directory but the files in `except`.
    pub async fn directory(&self, own: &Path, except: &[&Path]) -> Result<HashMap<PathBuf, Stamp>> {
        let (mut wanted, mut modes, mut skip) = (Vec::new(), Vec::new(), 0);
        loop {
            let (found, _) = self.ask(Act::List { skip }).await?;
            skip += found.entries.len();
            for Entry { name, size, mode } in found.entries {
                check_name(&name, false)?;
                let path = own.join(name.as_path());
                match size {
                    None => fs::create_dir_all(&path).cannot("create", &path)?,
                    Some(_) if except.contains(&&*path) => {}
                    Some(size) => {
                        modes.push((path.clone(), mode));
                        wanted.push(Wanted { source: Source::Own(name), path, size });
                    }
                }
            }
            if found.is_last {
                break;
            }
        }
        self.files(wanted).await?;
        // Clocks are coarse, and a change in the job's first moment must show.
        let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(2);
        let finish = |(path, mode): (PathBuf, u32)| {
            let file = File::open(&path).cannot("open", &path)?;
            let marked = file
                .set_modified(earlier)
                .and_then(|()| file.set_permissions(Permissions::from_mode(mode & 0o777)));
            let metadata = marked.and_then(|()| file.metadata()).cannot("write", &path)?;
            Ok((path, stamp(&metadata)))
        };
        modes.into_iter().map(finish).collect()
    }

    pub async fn stdin(&self, path: &Path) -> Result<()> {
        let (found, bytes) =
            self.ask(Act::Read { source: Source::Stdin, offset: 0, length: 16 << 10 }).await?;
        if bytes.len() as u64 >= found.size {
            return fs::write(path, bytes).cannot("write", path);
        }
        self.files(vec![Wanted { source: Source::Stdin, path: path.into(), size: found.size }])
            .await
    }

    pub async fn credential(&self, path: &Path) -> Result<()> {
        let (_, text) = self
            .ask(Act::Read { source: Source::Credential, offset: 0, length: MAX_PIECE_BYTES })
            .await?;
        if fs::read(path).is_ok_and(|it| it == text) { Ok(()) } else { files::replace(path, &text) }
    }

    async fn files(&self, wanted: Vec<Wanted>) -> Result<()> {
        let (large, small): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|it| self.cache.takes(it.size));
        self.download(&small).await?;
        let (mut flight, mut digests) =
            (Flight::new(&self.requests, self.attempt), vec![Vec::new(); large.len()]);
        for (place, file) in large.iter().enumerate() {
            for offset in (0..file.size).step_by(BLOCK_BYTES as usize) {
                flight.ask(Act::Digest { source: file.source.clone(), offset }, &[], place).await;
            }
        }
        while let Some((place, _, digest)) = flight.next(true).await? {
            digests[place].extend(digest);
        }
        for (file, digests) in large.into_iter().zip(digests) {
            let (key, cache, path) = (cache::key(&digests), self.cache.clone(), file.path.clone());
            let _turn = cache.turn_for(&key).lock_owned().await;
            let copy = (cache.clone(), key.clone(), path.clone());
            if !spawn_blocking(move || copy.0.copy_out(&copy.1, &copy.2)).await? {
                let size = file.size;
                self.download(&[file]).await?;
                spawn_blocking(move || cache.keep(&key, &path, size)).await?;
            }
        }
        Ok(())
    }

    /// The pieces of many files are on their way at once.
    async fn download(&self, wanted: &[Wanted]) -> Result<()> {
        let mut flight = Flight::new(&self.requests, self.attempt);
        for file in wanted {
            File::create(&file.path).cannot("write", &file.path)?;
            let mut offset = 0;
            while offset < file.size {
                let length = flight.piece().min(file.size - offset);
                flight
                    .ask(
                        Act::Read { source: file.source.clone(), offset, length },
                        &[],
                        (file, offset, length),
                    )
                    .await;
                offset += length;
                store(&mut flight, false).await?;
            }
        }
        store(&mut flight, true).await
    }
}

async fn store(flight: &mut Flight<(&Wanted, u64, u64)>, waits: bool) -> Result<()> {
    while let Some(((Wanted { path, .. }, offset, length), _, bytes)) = flight.next(waits).await? {
        let name = path.file_name().unwrap_or_default().display();
        ensure!(
            bytes.len() as u64 == length,
            AtSite(format!("{name} shrank while it was being sent"))
        );
        File::options()
            .write(true)
            .open(path)
            .and_then(|it| it.write_all_at(&bytes, offset))
            .cannot("write", path)?;
    }
    Ok(())
}
