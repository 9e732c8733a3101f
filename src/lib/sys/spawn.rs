//! Starting a job's program.
//!
//! This is `posix_spawn` less what a shepherd need do only once. The C library maps a new stack
//! and resets every signal for each child, which is a tenth of the cost of a short task.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, geteuid, getuid};

use super::files;
use crate::describe::script;

pub const SHELL: &CStr = c"/bin/sh";

const STACK_WORDS: usize = 4096;

/// For a process with one thread, whose standard streams are open.
pub struct Spawner {
    /// In words, for the alignment that a stack needs.
    stack: Vec<u128>,
    /// Its children are killed when this process dies.
    pub is_fatal: bool,
    is_deputed: bool,
}

struct Child<'a> {
    path: &'a CStr,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    streams: [c_int; 3],
    no_signals: SigSet,
    is_mortal: bool,
    is_deputed: bool,
    /// Set by the child, in the memory that it shares, if it cannot exec.
    error: c_int,
}

impl Spawner {
    /// Puts every signal of this process back to its default, for the children to inherit.
    pub fn new() -> Spawner {
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: no handler is installed. The few that cannot be changed only fail.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Spawner { stack: vec![0; STACK_WORDS], is_fatal: false, is_deputed: getuid() != geteuid() }
    }

    /// Runs a program in a process group of its own, with no signal blocked. A file that the
    /// kernel cannot run is given to the shell, as `execvp` would do.
    pub fn spawn(
        &mut self,
        path: &CStr,
        arguments: &[CString],
        environment: &[CString],
        streams: [&File; 3],
    ) -> Result<Pid, Errno> {
        match self.spawn_exactly(path, arguments, environment, streams) {
            Err(Errno::ENOEXEC) if is_shell_script(path) => {
                let rest = arguments.iter().skip(1).cloned();
                let arguments = Vec::from_iter([SHELL.into(), path.into()].into_iter().chain(rest));
                self.spawn_exactly(SHELL, &arguments, environment, streams)
            }
            other => other,
        }
    }

    fn spawn_exactly(
        &mut self,
        path: &CStr,
        arguments: &[CString],
        environment: &[CString],
        streams: [&File; 3],
    ) -> Result<Pid, Errno> {
        let pointers = |strings: &[CString]| {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let mut child = Child {
            path,
            arguments: pointers(arguments),
            environment: pointers(environment),
            streams: streams.map(AsRawFd::as_raw_fd),
            no_signals: SigSet::empty(),
            is_mortal: self.is_fatal,
            is_deputed: self.is_deputed,
            error: 0,
        };
        let top = self.stack.as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this process sleeps until the child has exec'd or exited, so the stack, `child`
        // and the strings outlive their use, and nothing else touches them. No signal handler
        // can run in the shared memory, since `new` removed them all.
        let pid = unsafe { libc::clone(become_program, top, flags, (&raw mut child).cast()) };
        let pid = Pid::from_raw(Errno::result(pid)?);
        if child.error == 0 {
            return Ok(pid);
        }
        waitpid(pid, None)?;
        Err(Errno::from_raw(child.error))
    }
}

extern "C" fn become_program(child: *mut c_void) -> c_int {
    // SAFETY: the pointer is to the parent's `Child`, whose lists end in null. Only system calls
    // are made, and nothing allocates or unwinds.
    unsafe {
        let child = &mut *child.cast::<Child>();
        let [stdin, stdout, stderr] = child.streams;
        // A shepherd's real id may be the site's. The C library's call would signal its threads.
        let user = libc::geteuid();
        let ready = (!child.is_deputed
            || libc::syscall(libc::SYS_setresuid, user, user, user) == 0)
            && (!child.is_mortal || libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) == 0)
            && libc::setpgid(0, 0) == 0
            && libc::dup2(stdin, 0) >= 0
            && libc::dup2(stdout, 1) >= 0
            && libc::dup2(stderr, 2) >= 0
            && libc::sigprocmask(
                libc::SIG_SETMASK,
                child.no_signals.as_ref(),
                std::ptr::null_mut(),
            ) == 0;
        if ready {
            libc::execve(child.path.as_ptr(), child.arguments.as_ptr(), child.environment.as_ptr());
        }
        child.error = Errno::last_raw();
        libc::_exit(127)
    }
}

/// A program for another machine fails with the same error, and must keep it.
fn is_shell_script(path: &CStr) -> bool {
    let head = files::read_plain_head(OsStr::from_bytes(path.to_bytes()).as_ref(), 512);
    head.is_some_and(|head| script::is_text(&head))
}
