//! A stand-in for a batch system, made of the scripts in `tests/standins`. It runs two jobs at a
//! time, and its one partition is `main`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::{Assert, OutputAssertExt};
use tempfile::TempDir;

use super::{is_alive, kill_together, wait_until};

/// Each script, and its commands. The first removes a job and the second holds one.
const SYSTEMS: [(&str, &str); 5] = [
    ("pbs", "qdel qhold qsub qstat qselect pbsnodes"),
    ("lsf", "bkill bstop bsub bjobs bhist bhosts"),
    ("loadleveler", "llcancel llhold llsubmit llq llstatus"),
    ("htcondor", "condor_rm condor_hold condor_submit condor_q condor_history condor_status"),
    ("script", "cancel hold submit scan capacity"),
];

pub struct StandIn {
    backend: String,
    commands: Vec<&'static str>,
    state: TempDir,
}

impl StandIn {
    /// For "pbs", "torque", "lsf", "loadleveler", "htcondor" or "script".
    pub fn new(backend: &str) -> StandIn {
        let file = if backend == "torque" { "pbs" } else { backend };
        let (_, commands) = SYSTEMS.iter().find(|(it, _)| *it == file).expect("no such stand-in");
        let state = tempfile::Builder::new().prefix("gridmill-standin-").tempdir().unwrap();
        let commands = commands.split(' ').collect();
        let stand_in = StandIn { backend: backend.into(), commands, state };
        fs::create_dir(stand_in.path("bin")).unwrap();
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standins").join(file);
        for command in &stand_in.commands {
            symlink(&script, stand_in.path("bin").join(command)).unwrap();
        }
        stand_in
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }

    /// Shell code after which its commands work.
    pub fn setup(&self) -> String {
        let (state, backend) = (self.state.path().display(), &self.backend);
        // The script back-end's commands have the names of gridmill's own.
        let path = if backend == "script" { "" } else { " PATH=\"$TINY_QUEUE/bin:$PATH\"" };
        format!("TINY_QUEUE='{state}'; export TINY_QUEUE STAND_IN={backend}{path}")
    }

    /// The lines of a `[queue.NAME]` stanza.
    pub fn stanza(&self) -> String {
        let mut lines = format!("backend = {:?}\nsetup = {:?}\n", self.backend, self.setup());
        if self.backend == "script" {
            lines += &format!("scripts = {:?}\n", self.path("bin"));
        }
        lines
    }

    /// Runs one of its commands.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Assert {
        let mut command = Command::new(self.path("bin").join(program));
        command.env("TINY_QUEUE", self.state.path()).env("STAND_IN", &self.backend);
        command.args(arguments).assert()
    }

    #[track_caller]
    pub fn remove(&self, id: &str) {
        self.run(self.commands[0], &[id]).success();
    }

    /// The job must be waiting.
    #[track_caller]
    pub fn hold(&self, id: &str) {
        self.run(self.commands[1], &[id]).success();
    }

    fn switch(&self, name: &str, is_on: bool) {
        match self.path(name) {
            path if is_on => fs::write(path, "").unwrap(),
            path if path.exists() => fs::remove_file(path).unwrap(),
            _ => {}
        }
    }

    /// Its commands reach no server, while its jobs go on.
    pub fn set_down(&self, is_down: bool) {
        self.switch("down", is_down);
    }

    /// It answers submissions that it has too many jobs.
    pub fn set_full(&self, is_full: bool) {
        self.switch("full", is_full);
    }

    /// Each command that was run, with its arguments after spaces.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("calls")).unwrap_or_default();
        log.lines().map(|line| line.trim_end().to_owned()).collect()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        kill_marked(&format!("TINY_QUEUE={}", self.state.path().display()));
    }
}

/// Kills the processes that have this `NAME=VALUE` in their environment, and their descendants,
/// which may have replaced theirs.
pub fn kill_marked(mark: &str) {
    let read = |pid: i32, file: &str| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let is_marked =
        |pid: &i32| read(*pid, "environ").split(|byte| *byte == 0).any(|it| it == mark.as_bytes());
    let parent = |pid: &i32| {
        let stat = String::from_utf8_lossy(&read(*pid, "stat")).into_owned();
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok().filter(|parent| *parent > 1)
    };
    wait_until("a batch system's processes have gone", || {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_ours =
            |pid: &i32| std::iter::successors(Some(*pid), parent).any(|it| is_marked(&it));
        let ours: Vec<i32> = pids.filter(|pid| is_alive(*pid)).filter(is_ours).collect();
        kill_together(&ours);
        ours.is_empty()
    });
}
