//! Tying a deputy's life to a descriptor of the process that started it.
//!
//! The kernel kills the deputy when that closes. So it also goes if it is stuck, or if its user has
//! stopped it and could otherwise let it go on beside its successor.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::{libc, unistd};

use super::channel::Channel;
use super::deputy::Duty;
use super::usher::{self, Part};
use super::wait;

/// The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// One end of a connection on which nothing is ever sent. Dropping the starter's kills the deputy.
pub struct Tether {
    _end: OwnedFd,
}

/// Like `deputy::start`, for a duty that calls [`take_up`].
pub fn start(user: &str, duty: Duty) -> Result<(Channel, Tether)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut channel = Channel::new(usher::start(user, Part::Deputy, Some(theirs.as_fd()))?.1)?;
    channel.send(&duty);
    Ok((channel, Tether { _end: ours.into() }))
}

/// The deputy's side. It also lets go of the site's log, which `/proc/self/fd` would lead to.
pub fn take_up() -> Result<Tether> {
    let end = io::stdout().as_fd().try_clone_to_owned()?;
    let nowhere = File::options().write(true).open("/dev/null")?;
    unistd::dup2_stdout(&nowhere)?;
    unistd::dup2_stderr(&nowhere)?;
    let own = unistd::getpid().as_raw();
    for (command, value) in
        [(libc::F_SETOWN, own), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: the descriptor is open, and each of these commands takes a number.
        Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), command, value) })?;
    }
    let is_cut = wait::ready([(end.as_fd(), false)], Some(Instant::now()))? == [true];
    ensure!(!is_cut, "the manager has gone");
    Ok(Tether { _end: end })
}
