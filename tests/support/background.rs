//! A command that runs while its test goes on.

use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};

use super::{Site, eventually};

pub struct Background(Child);

impl Site {
    /// Starts one command, which leads a process group of its own.
    pub fn spawn(&self, command: &str) -> Background {
        let mut shell = self.command("sh");
        Background(shell.args(["-c", &format!("exec {command}")]).process_group(0).spawn().unwrap())
    }
}

impl Background {
    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the command has ended", || self.0.try_wait().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
