//! A site's program in a process group that cannot outlive this process, and a terminal for it.

use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::libc;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{Pid, setpgid};

use super::wait::{self, Interest};

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_millis(300);

/// Its input ends when this process does, however that happens.
const WATCHDOG: &str = "read -r _; kill -s KILL 0";

/// What the group may be sent, by this process or by a script's `kill 0`.
const WATCHDOG_IGNORES: &[Signal] =
    &[Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP];

/// Dropping it ends every process in it.
pub struct Group {
    id: Pid,
    /// As a member that is collected last, it also keeps the id from being used again.
    watchdog: Child,
    waiter: Option<JoinHandle<io::Result<ExitStatus>>>,
    ended: PipeReader,
}

impl Group {
    /// The program leads the group, so that one which calls `setpgid` for itself stays in it.
    pub fn start(mut command: Command) -> io::Result<Group> {
        let (ended, running) = io::pipe()?;
        let mut leader = spawn(command.stdin(Stdio::null()), Pid::from_raw(0), &[])?;
        let id = Pid::from_raw(leader.id().cast_signed());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG, "gridmill-watchdog"]).current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = spawn(&mut shell, id, WATCHDOG_IGNORES).inspect_err(|_| {
            let _ = killpg(id, Signal::SIGKILL);
            let _ = leader.wait();
        })?;
        let mut group = Group { id, watchdog, waiter: None, ended };
        group.waiter = Some(thread::Builder::new().spawn(move || {
            let _running = running;
            leader.wait()
        })?);
        Ok(group)
    }

    /// Ready once the program has ended, whatever its children do.
    pub fn ended(&self) -> Interest<'_> {
        (self.ended.as_fd(), false)
    }

    /// Waits for the program, and ends what it has left behind.
    pub fn finish(mut self) -> io::Result<ExitStatus> {
        let status = self.waiter.take().and_then(|waiter| waiter.join().ok());
        status.unwrap_or_else(|| Err(io::Error::other("its exit status was lost")))
    }

    /// Keeps the group off the processors during `rest`. STOP would stop the watchdog too.
    pub fn pause(&self, rest: impl FnOnce()) {
        self.signal(Signal::SIGTSTP);
        rest();
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        // It fails only if nobody is left to hear it.
        let _ = killpg(self.id, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGTERM);
        let _ = wait::ready([self.ended()], Some(Instant::now() + GRACE));
        self.signal(Signal::SIGKILL);
        let _ = self.watchdog.wait();
        // One that is stuck in the kernel holds up its successor, so that they do not pile up.
        let _ = self.waiter.take().map(JoinHandle::join);
    }
}

/// Starts a program in `group`, with no signal blocked and only the given ones ignored.
fn spawn(command: &mut Command, group: Pid, ignored: &'static [Signal]) -> io::Result<Child> {
    let last_signal = libc::SIGRTMAX();
    let prepare = move || {
        for signal in 1..=last_signal {
            let is_ignored = ignored.iter().any(|it| *it as libc::c_int == signal);
            // SAFETY: no handler is installed. The few that cannot be changed only fail.
            unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
        }
        setpgid(Pid::from_raw(0), group)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only async-signal-safe calls and does not allocate.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// The reading and the writing end of a terminal that passes bytes unchanged. Programs that hold
/// back their output to a pipe send it to a terminal line by line.
pub fn raw_terminal() -> io::Result<(File, File)> {
    // `openpty` would leave both ends open in whatever another thread starts meanwhile.
    let reader = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    grantpt(&reader)?;
    unlockpt(&reader)?;
    let writer =
        OpenOptions::new().write(true).custom_flags(libc::O_NOCTTY).open(ptsname_r(&reader)?)?;
    let mut modes = tcgetattr(&writer)?;
    cfmakeraw(&mut modes);
    tcsetattr(&writer, SetArg::TCSANOW, &modes)?;
    Ok((OwnedFd::from(reader).into(), writer))
}
