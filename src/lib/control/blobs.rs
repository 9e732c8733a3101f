//! What many jobs share and the journal should not hold: environments, and an array's lines.
//! Each is a list of NUL-terminated strings, stored once under its hash.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{ALL_JOBS, Control, Journal, Locked};
use crate::job::{Bytes, Class, Digest, Event};
use crate::sys::files::{self, PathContext};

/// A blob gets this mode once it and its name are synced, and not before.
const READY: u32 = 0o400;

/// Many jobs share an environment, so a second copy keeps one bad block from costing them all.
const COPY: &str = "copy";
const COPIED_BYTES: usize = 2 << 20;

pub struct Blob {
    pub digest: Digest,
    content: Vec<u8>,
}

impl Blob {
    pub fn new<'a>(strings: impl IntoIterator<Item = &'a Bytes>) -> Blob {
        let mut content = Vec::new();
        for string in strings {
            content.extend(&string.0);
            content.push(0);
        }
        Blob { digest: Digest::of(&content), content }
    }
}

impl Control {
    fn blob_directory(&self) -> PathBuf {
        self.root.join("blobs")
    }

    pub(super) fn blob_path(&self, digest: Digest) -> PathBuf {
        self.blob_directory().join(digest.to_string())
    }

    /// The journal's lock keeps it from being collected before the job that needs it is recorded.
    pub fn store_blob(&self, blob: &Blob, _held: &Locked) -> Result<()> {
        let path = self.blob_path(blob.digest);
        let ready =
            fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o777 == READY);
        // Comparing it means that damage to an old copy cannot cost a new job.
        if ready && fs::read(&path).is_ok_and(|stored| stored == blob.content) {
            return Ok(());
        }
        files::make_private_dirs(&self.blob_directory())?;
        if blob.content.len() <= COPIED_BYTES {
            files::replace(&path.with_extension(COPY), &blob.content)?;
        }
        files::replace_durably(&path, &blob.content)?;
        fs::set_permissions(&path, Permissions::from_mode(READY)).cannot("write", &path)
    }

    /// The content, in which each string ends with a NUL.
    pub fn read_blob(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.blob_path(digest);
        let read = |path: &Path| {
            let content = fs::read(path).cannot("read", path)?;
            ensure!(Digest::of(&content) == digest, "{} is garbled", path.display());
            Ok(content)
        };
        read(&path).or_else(|error| read(&path.with_extension(COPY)).or(Err(error)))
    }

    fn collection_due_path(&self) -> PathBuf {
        self.blob_directory().join("collect")
    }

    pub(super) fn note_unused_blobs(&self) {
        // Without the note they stay until the next job is cleaned.
        let _ = File::create(self.collection_due_path());
    }

    pub(super) fn has_unused_blobs(&self) -> bool {
        self.collection_due_path().exists()
    }

    /// Removes the blobs that no job uses. Environments hold secrets, so they should not linger.
    pub(super) fn collect_blobs(&self) -> Result<()> {
        let due = self.collection_due_path();
        files::optional(fs::remove_file(&due)).cannot("remove", &due)?;
        let mut used = HashSet::new();
        let view = self.view(ALL_JOBS)?;
        let seen = view.position();
        view.for_each(true, |job| used.extend(blobs_of(&job.class)))?;

        let mut journal = Journal::open(self)?;
        let locked = journal.lock()?;
        self.read_journal(seen, locked.head(), &ALL_JOBS, |record| {
            if let Some(Event::Submitted(job)) = record.change().map(|change| change.event) {
                used.extend(job.lines.into_iter().chain([job.environment]));
            }
            Ok(())
        })?;
        let directory = self.blob_directory();
        for entry in fs::read_dir(&directory).cannot("list", &directory)?.flatten() {
            let digest = entry.path().file_stem().and_then(|name| name.to_str()?.parse().ok());
            if entry.path() != due && !digest.is_some_and(|digest| used.contains(&digest)) {
                files::remove_tree(&entry.path())?;
            }
        }
        Ok(())
    }
}

pub(super) fn blobs_of(class: &Class) -> impl Iterator<Item = Digest> + use<> {
    class.lines.into_iter().chain([class.environment])
}
