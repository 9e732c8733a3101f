//! What moving much data needs: early write-back, and many locks without a file for each.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// Sends a file's changed pages to the disk without waiting, so that the final sync is short and
/// does not hold up the journal's.
pub fn start_writing_back(file: &File) {
    // SAFETY: the call takes no pointers. If it fails, the sync that follows does the work.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[derive(Clone, Copy)]
pub enum Hold {
    Shared,
    Exclusive,
    Released,
}

fn byte(place: u64, hold: Hold) -> libc::flock {
    // SAFETY: the structure is plain numbers, and some platforms give it private padding.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = match hold {
        Hold::Shared => libc::F_RDLCK,
        Hold::Exclusive => libc::F_WRLCK,
        Hold::Released => libc::F_UNLCK,
    } as _;
    range.l_start = (place % libc::off_t::MAX as u64) as _;
    range.l_len = 1;
    range
}

/// Locks one byte until this opening of the file is closed. False if another is in the way.
pub fn hold_byte(file: &File, place: u64, hold: Hold) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&byte(place, hold))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Whether another opening of the file has any lock on the byte.
pub fn is_byte_held(file: &File, place: u64) -> io::Result<bool> {
    let mut range = byte(place, Hold::Exclusive);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut range))?;
    Ok(i32::from(range.l_type) != libc::F_UNLCK)
}
