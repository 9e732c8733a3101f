//! Starting a job's program with `posix_spawn`, which copies no page tables.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::libc;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::files;
use crate::describe::script;

pub const SHELL: &CStr = c"/bin/sh";

/// Runs it in a session of its own, with every signal unblocked and at its default.
/// A file that the kernel cannot run is given to the shell, as `execvp` would do.
pub fn program(
    path: &CStr,
    arguments: &[CString],
    environment: &[&CStr],
    streams: [&File; 3],
) -> Result<Pid, Errno> {
    let mut actions = PosixSpawnFileActions::init()?;
    for (target, file) in (0..).zip(streams) {
        actions.add_dup2(file.as_raw_fd(), target)?;
    }
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&SigSet::all())?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF
            | PosixSpawnFlags::from_bits_retain(libc::POSIX_SPAWN_SETSID.into()),
    )?;
    match posix_spawn(path, &actions, &attributes, arguments, environment) {
        Err(Errno::ENOEXEC) if is_shell_script(path) => {
            let rest = arguments.iter().skip(1).map(CString::as_c_str);
            let arguments: Vec<&CStr> = [SHELL, path].into_iter().chain(rest).collect();
            posix_spawn(SHELL, &actions, &attributes, &arguments, environment)
        }
        other => other,
    }
}

/// A program for another machine fails with the same error, and must keep it.
fn is_shell_script(path: &CStr) -> bool {
    let head = files::read_head(OsStr::from_bytes(path.to_bytes()).as_ref(), 512);
    head.is_ok_and(|head| script::is_text(&head))
}
