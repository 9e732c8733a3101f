//! Bringing one file from a site, so that its name never stands for part of it.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use crate::job::{JobId, Time, check_name};
use crate::site::{FileKind, FileRow, Site};
use crate::sys::files::{self, PathContext};

/// Gives where in `directory` it now is.
pub fn fetch(
    site: &mut dyn Site,
    id: JobId,
    file: &FileRow,
    directory: &Path,
    replaces: bool,
    bar: &ProgressBar,
) -> Result<PathBuf> {
    // The site may be someone else's.
    check_name(&file.name, false)?;
    let path = directory.join(file.name.as_path());
    if file.kind == FileKind::Directory {
        fs::create_dir_all(&path).cannot("create", &path)?;
        return Ok(path);
    }
    let present = files::optional(fs::symlink_metadata(&path)).cannot("write", &path)?;
    if let Some(present) = present.filter(|_| !replaces) {
        let is_same = present.is_file()
            && present.len() == file.size
            && present.modified().is_ok_and(|time| Time::from(time) == file.modified);
        ensure!(is_same, "{} exists and differs; --force replaces it", path.display());
        return Ok(path);
    }

    let parent = files::parent(&path);
    fs::create_dir_all(parent).cannot("create", parent)?;
    let mut draft = tempfile::Builder::new()
        .prefix(".gm-get-")
        .permissions(Permissions::from_mode(file.mode & 0o777))
        .tempfile_in(parent)
        .cannot("write", &path)?;
    let mut offset = 0;
    while offset < file.size {
        let piece = site.read_file(id, file.name.clone(), offset)?;
        let length = piece.bytes.0.len() as u64;
        ensure!(
            (piece.size, piece.modified) == (file.size, file.modified) && length > 0,
            "{} changed while it was being fetched",
            file.name
        );
        draft.as_file_mut().write_all(&piece.bytes.0).cannot("write", &path)?;
        offset += length;
        bar.inc(length);
    }
    let modified = SystemTime::UNIX_EPOCH + file.modified.since(Time::ZERO);
    draft.as_file().set_modified(modified).cannot("write", &path)?;
    let named = if replaces { draft.persist(&path) } else { draft.persist_noclobber(&path) };
    named.cannot("write", &path)?;
    Ok(path)
}
