//! What moving much data needs: early write-back, small files made in one step, and many locks
//! without a file for each.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, fcntl};
use nix::libc;
use nix::unistd::linkat;

/// Sends a file's changed pages to the disk without waiting, so that the final sync is short and
/// does not hold up the journal's.
pub fn start_writing_back(file: &File) {
    // SAFETY: the call takes no pointers. If it fails, the sync that follows does the work.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Gives a file its name only when it is whole, without the lock on the whole file system that a
/// rename between directories takes. Fails if the name is taken, and on NFS.
pub fn create_whole(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut options = File::options();
    options.write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
    let mut file = options.open(super::files::parent(path))?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    link(&file, path)
}

/// Gives an open file a name, or one more.
pub fn link(file: &File, path: &Path) -> io::Result<()> {
    // Before Linux 6.10 only root may name a descriptor directly.
    Ok(linkat(file, "", AT_FDCWD, path, AtFlags::AT_EMPTY_PATH).or_else(|_| {
        let nameless = format!("/proc/self/fd/{}", file.as_raw_fd());
        linkat(AT_FDCWD, nameless.as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)
    })?)
}

#[derive(Clone, Copy)]
pub enum Hold {
    Shared,
    Exclusive,
}

fn bytes(place: u64, count: u8, hold: Hold) -> libc::flock {
    // SAFETY: the structure is plain numbers, and some platforms give it private padding.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = match hold {
        Hold::Shared => libc::F_RDLCK,
        Hold::Exclusive => libc::F_WRLCK,
    } as _;
    range.l_start = (place % libc::off_t::MAX as u64) as _;
    range.l_len = count.into();
    range
}

/// Locks one byte until this opening of the file is closed. False if another is in the way.
pub fn hold_byte(file: &File, place: u64, hold: Hold) -> io::Result<bool> {
    hold_bytes(file, place, 1, hold)
}

pub fn hold_bytes(file: &File, place: u64, count: u8, hold: Hold) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&bytes(place, count, hold))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Whether another opening of the file has any lock on the byte.
pub fn is_byte_held(file: &File, place: u64) -> io::Result<bool> {
    let mut range = bytes(place, 1, Hold::Exclusive);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut range))?;
    Ok(i32::from(range.l_type) != libc::F_UNLCK)
}
