//! Replacing a published file, which runs that overlap may do at once.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::job::Time;
use crate::sys::files::{self, PathContext};
use crate::sys::{self, host};

/// The file is dated by its data, so that a slow run does not undo a later one. It keeps its mode.
pub fn replace_unless_newer(path: &Path, content: &[u8], generated: Time) -> Result<()> {
    let path =
        &fs::canonicalize(path).or_else(|_| std::path::absolute(path)).cannot("find", path)?;
    let old = files::optional(fs::metadata(path)).cannot("write", path)?;
    if old.as_ref().is_some_and(|it| !it.is_file()) {
        return fs::write(path, content).cannot("write", path);
    }
    let mode = old.map_or(Permissions::from_mode(0o666 & !host::umask()), |it| it.permissions());
    let draft = files::draft(path, b"")?;
    let mut file = draft.as_file();
    file.write_all(content).and_then(|()| file.set_permissions(mode)).cannot("write", path)?;
    let date = SystemTime::UNIX_EPOCH + generated.since(Time::ZERO);
    file.set_modified(date).and_then(|()| file.sync_all()).cannot("write", path)?;

    // Only the order of the runs depends on the lock, which some file systems cannot give.
    let _turn = File::open(files::parent(path)).ok().filter(|directory| {
        let take = || {
            directory.try_lock().map(Some).or_else(|error| match error {
                fs::TryLockError::WouldBlock => Ok(None),
                fs::TryLockError::Error(error) => Err(error),
            })
        };
        sys::wait::until(Duration::from_secs(1), take).is_ok()
    });
    let theirs = fs::metadata(path).and_then(|it| it.modified()).map(Time::from);
    if theirs.is_ok_and(|it| it > generated && it <= sys::now()) {
        return Ok(());
    }
    draft.persist(path).map(drop).cannot("write", path)
}
