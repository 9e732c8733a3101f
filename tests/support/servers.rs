//! Other people's daemons, run so that all their processes can be found and ended. Needs root.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// False if it did not come true within a minute.
fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}

/// A loopback port that no other test takes, even while its server is stopped.
pub struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn free() -> Port {
        // Below the range that the kernel gives to outgoing connections.
        let mut numbers = std::iter::repeat_with(|| fastrand::u16(20000..32000)).take(1000);
        let found = numbers.find_map(|number| {
            let name = SocketAddr::from_abstract_name(format!("gridmill-test-port-{number}"));
            let _claim = UnixDatagram::bind_addr(&name.ok()?).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Port { number, _claim })
        });
        found.expect("no port is free")
    }
}

/// A daemon in the foreground, with a host name namespace of its own. That marks descendants which
/// change their parent and environment, and the name `localhost` keeps Slurm on loopback.
pub struct Server {
    child: Child,
    /// Open, so that its number is not given to another.
    namespace: File,
    log: PathBuf,
}

impl Server {
    /// Runs a command line in `directory`, and appends all that it prints to `NAME.log` there.
    pub fn start(directory: &Path, name: &str, line: &str) -> Server {
        let log = directory.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log).unwrap();
        let script = format!("hostname localhost && read -r _ && exec env {line} </dev/null");
        let mut command = Command::new("unshare");
        command.args(["--uts", "sh", "-c", &script]).current_dir(directory);
        command.env_clear().env("PATH", PATH).stdin(Stdio::piped());
        let mut child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();

        let path = format!("/proc/{}/ns/uts", child.id());
        let ours = fs::read_link("/proc/self/ns/uts").unwrap();
        let has_left = comes_true(|| fs::read_link(&path).ok().is_none_or(|it| it != ours));
        let Some(namespace) = File::open(&path).ok().filter(|_| has_left) else {
            let _ = (child.kill(), child.wait());
            panic!("{name} got no namespace: {:?}", fs::read_to_string(log));
        };
        std::io::Write::write_all(&mut child.stdin.take().unwrap(), b"\n").unwrap();
        Server { child, namespace, log }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Fails the test, with the log, if the daemon ends first or takes too long.
    #[track_caller]
    pub fn await_ready(&mut self, mut is_ready: impl FnMut() -> bool) {
        let in_time = comes_true(|| self.has_ended() || is_ready());
        assert!(in_time && !self.has_ended(), "{}:\n{}", self.log.display(), self.log());
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Lets it save what it has to.
    pub fn terminate(mut self) {
        kill(Pid::from_raw(self.pid()), Signal::SIGTERM).unwrap();
        assert!(comes_true(|| self.has_ended()), "it ignored TERM:\n{}", self.log());
    }

    /// The daemon and all that it has started, however indirectly.
    pub fn processes(&self) -> Vec<i32> {
        let own = self.namespace.metadata().unwrap().ino();
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        pids.filter(|pid| {
            fs::metadata(format!("/proc/{pid}/ns/uts")).is_ok_and(|it| it.ino() == own)
        })
        .collect()
    }

    /// Kills those of its processes that are chosen, and waits until they have gone.
    pub fn kill_where(&self, is_chosen: impl Fn(i32) -> bool) {
        let chosen = || Vec::from_iter(self.processes().into_iter().filter(|pid| is_chosen(*pid)));
        let doomed = chosen();
        for pid in &doomed {
            // It may have ended already.
            let _ = kill(Pid::from_raw(*pid), Signal::SIGKILL);
        }
        comes_true(|| !chosen().iter().any(|pid| doomed.contains(pid)));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        comes_true(|| {
            self.kill_where(|_| true);
            self.processes().is_empty()
        });
        let _ = self.child.wait();
    }
}
