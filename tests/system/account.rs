//! Unix accounts and groups that last as long as a test.

use std::process::Command;

use assert_cmd::assert::OutputAssertExt;

fn fresh_name() -> String {
    format!("gridmill-test-{:x}", fastrand::u32(..))
}

/// Make it before the site, so that its processes are killed before it is removed.
pub struct Account(pub String);

impl Account {
    pub fn new() -> Account {
        let name = fresh_name();
        let flags = ["--no-create-home", "--home-dir", "/", "--no-log-init", "--shell", "/bin/sh"];
        Command::new("useradd").args(flags).arg(&name).assert().success();
        Account(name)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // Forced, since a killed process may not have been reaped yet.
        let _ = Command::new("userdel").args(["--force", &self.0]).output();
    }
}

pub struct Group(pub String);

impl Group {
    pub fn new() -> Group {
        let name = fresh_name();
        Command::new("groupadd").arg(&name).assert().success();
        Group(name)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = Command::new("groupdel").arg(&self.0).output();
    }
}
