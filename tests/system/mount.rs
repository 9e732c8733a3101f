//! A mount that lasts as long as a test.

use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;

use crate::support::Site;

pub struct Mount(PathBuf);

impl Mount {
    /// Runs `command` with the mount point as its last argument.
    #[track_caller]
    pub fn new(site: &Site, command: &[&str], point: &Path) -> Mount {
        std::fs::create_dir_all(point).unwrap();
        site.command(command[0]).args(&command[1..]).arg(point).assert().success();
        Mount(point.to_owned())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Lazily, since the site's processes are killed only after this.
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
