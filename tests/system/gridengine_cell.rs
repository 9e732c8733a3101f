//! A real Grid Engine cell that lasts as long as a test: one host, the queue `all.q` with two slots,
//! and the parallel environment `smp`. Its daemons listen on every address and trust every caller,
//! so they get a network namespace of their own, which the clients enter.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use assert_cmd::assert::{Assert, OutputAssertExt};
use tempfile::TempDir;

use crate::CHECKOUT;
use crate::support::standin::kill_marked;
use crate::support::{eventually, is_alive, kill_together, wait_until};

pub struct Cell {
    root: TempDir,
    /// Keeps the namespace, until its input is closed.
    keeper: Child,
}

impl Cell {
    pub fn new() -> Cell {
        let root = tempfile::Builder::new().prefix("gridmill-cell-").tempdir().unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
        let mut keeper = Command::new("unshare");
        let keeper = keeper.args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
        let cell = Cell { root, keeper };
        let namespace = format!("/proc/{}/ns/net", cell.keeper.id());
        let ours = fs::read_link("/proc/self/ns/net").unwrap();
        wait_until("the namespace is made", || fs::read_link(&namespace).unwrap() != ours);

        let mut script = Command::new("nsenter");
        script.arg(format!("--net={namespace}"));
        script.arg(Path::new(CHECKOUT).join("tests/system/gridengine_cell.sh"));
        script.arg(cell.root.path()).arg(namespace).assert().success();
        wait_until("the queue is open", || {
            let queues = cell.output("qstat", &["-f", "-xml"]);
            queues.contains("all.q@") && !queues.contains("<state>")
        });
        cell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Shell code after which its commands work.
    pub fn setup(&self) -> String {
        format!("export PATH='{}':\"$PATH\"", self.path("clients").display())
    }

    /// The lines of a `[queue.NAME]` stanza.
    pub fn stanza(&self) -> String {
        format!("backend = \"gridengine\"\nsetup = {:?}\n", self.setup())
    }

    /// Runs one of qsub, qstat, qdel, qacct, qhost, qhold, qrls, qmod and qconf.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Assert {
        let mut command = Command::new(self.path("clients").join(program));
        command.args(arguments).current_dir(self.root.path()).assert()
    }

    /// What it prints, whether or not it succeeds.
    pub fn output(&self, program: &str, arguments: &[&str]) -> String {
        String::from_utf8_lossy(&self.run(program, arguments).get_output().stdout).into_owned()
    }

    #[track_caller]
    pub fn remove(&self, id: &str) {
        self.run("qdel", &[id]).success();
    }

    #[track_caller]
    pub fn hold(&self, id: &str) {
        self.run("qhold", &[id]).success();
    }

    /// Kills the qmaster, or starts it again. Running jobs go on.
    pub fn set_down(&self, is_down: bool) {
        let pid = fs::read_to_string(self.path("qmaster/qmaster.pid")).unwrap();
        let pid = pid.trim().parse().unwrap();
        if is_down {
            kill_together(&[pid]);
            wait_until("the qmaster has gone", || !is_alive(pid));
        } else {
            self.run("sge_qmaster", &[]).success();
            wait_until("the qmaster answers", || self.output("qconf", &["-sql"]) == "all.q\n");
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        kill_marked(&format!("SGE_ROOT={}", self.root.path().display()));
        // Waiting closes its input.
        let _ = self.keeper.wait();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_cell_runs_jobs_outlasts_its_qmaster_and_leaves_no_process() {
    let cell = Cell::new();
    let stanza: toml::Table = cell.stanza().parse().unwrap();
    let queues = format!("{}; qconf -sql", stanza["setup"].as_str().unwrap());
    Command::new("sh").args(["-c", &queues]).assert().stdout("all.q\n");

    let submit = |line| {
        cell.output("qsub", &["-terse", "-N", "job", "-cwd", "-pe", "smp", "2", "-b", "y", line])
    };
    let first = submit("exit 3");
    wait_until("it is accounted", || {
        cell.output("qacct", &["-j", first.trim()]).contains("exit_status  3")
    });

    submit("echo $$ >job.pid; exec env -i sleep 600");
    let pid = eventually("the job runs", || {
        fs::read_to_string(cell.path("job.pid")).ok()?.trim().parse().ok()
    });
    let waiting = submit("true");
    cell.hold(waiting.trim());
    cell.set_down(true);
    cell.run("qstat", &[]).failure();
    cell.set_down(false);
    assert!(cell.output("qstat", &[]).contains(" hqw "));
    cell.remove(waiting.trim());
    assert!(is_alive(pid) && !cell.output("qstat", &[]).contains(" hqw "));
    drop(cell);
    assert!(!is_alive(pid));
}
