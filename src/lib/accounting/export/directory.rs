//! A directory that another program takes messages from. Each appears whole, under a new name that
//! sorts by time, since a later summary replaces an earlier.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nix::fcntl::OFlag;

use crate::config::{Export, PathType};
use crate::sys::files::{self, PathContext};

/// What a subdirectory of a dirq spans.
const GRANULE_S: i64 = 60;

pub struct Directory {
    root: PathBuf,
    path_type: PathType,
    extension: &'static str,
}

impl Directory {
    pub fn new(export: &Export, base: &Path) -> Directory {
        let (usual, extension) = match export.format.is_apel() {
            true => (PathType::Dirq, "txt"),
            false => (PathType::Directory, "xml"),
        };
        Directory {
            root: base.join(&export.to),
            path_type: export.path_type.unwrap_or(usual),
            extension,
        }
    }

    pub fn put(&self, message: &[u8]) -> Result<()> {
        // It is not made here: messages would lie unsent under a mistyped or unmounted path.
        ensure!(self.root.is_dir(), "{} is not a directory; create it", self.root.display());
        let mut tries = 0;
        loop {
            let path = self.new_path();
            // The reader may purge an empty subdirectory, and another writer may take the name.
            match write_whole(&path, message, &self.drafts()) {
                Err(error)
                    if tries < 10
                        && matches!(
                            error.kind(),
                            ErrorKind::AlreadyExists | ErrorKind::NotFound
                        ) =>
                {
                    tries += 1;
                }
                written => break written.cannot("write", &path)?,
            }
        }
        files::sync_directory(&self.root)
    }

    /// Where the reader does not look. In a plain directory it takes a file of any name.
    fn drafts(&self) -> PathBuf {
        let real = fs::canonicalize(&self.root).unwrap_or_else(|_| self.root.clone());
        if self.path_type == PathType::Directory { files::parent(&real).into() } else { real }
    }

    fn new_path(&self) -> PathBuf {
        let now = Timestamp::now();
        let (seconds, micros) = (now.as_second(), now.subsec_microsecond());
        let name = format!("{seconds:08x}{micros:05x}{:x}", std::process::id() % 16);
        self.root.join(match self.path_type {
            PathType::Dirq => format!("{:08x}/{name}", seconds - seconds % GRANULE_S),
            PathType::Directory => format!("{name}.{}", self.extension),
        })
    }
}

/// The umask decides who may read it, since the reader is often another user.
fn write_whole(path: &Path, message: &[u8], drafts: &Path) -> std::io::Result<()> {
    let parent = files::parent(path);
    if !parent.exists() {
        fs::create_dir(parent)?;
    }
    let directory = File::open(parent)?;
    let fill = |mut file: &File| file.write_all(message).and_then(|()| file.sync_data());
    // A file with no name is never seen half written, and a crash leaves nothing of it.
    match File::options().write(true).custom_flags(OFlag::O_TMPFILE.bits()).open(parent) {
        Ok(file) => {
            fill(&file)?;
            crate::sys::bulk::link(&file, path)?;
        }
        // NFS has no such files.
        Err(_) => {
            let create = |name: &Path| File::create_new(name);
            let draft =
                tempfile::Builder::new().prefix(".").suffix(".tmp").make_in(drafts, create)?;
            fill(draft.as_file())?;
            draft.persist_noclobber(path)?;
        }
    }
    directory.sync_all()
}
