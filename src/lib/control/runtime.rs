//! `run/`: the locks, sockets and notices by which the running processes find each other.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Control;
use crate::sys::files::{self, PathContext};
use crate::sys::lock::Lock;
use crate::sys::wait;
use crate::wire::manager::Notice;
use crate::wire::worker::Spool;

const LOOK_PATIENCE: Duration = Duration::from_secs(1);

impl Control {
    fn manager_lock_path(&self) -> PathBuf {
        self.root.join("run/manager.lock")
    }

    /// None while a manager runs. Whoever gets the lock may hand it to one that it starts.
    pub fn take_manager_lock(&self) -> Result<Option<Lock>> {
        let path = self.manager_lock_path();
        if !files::parent(&path).exists() {
            self.make_directories()?;
        }
        // One who is only looking must not pass for a manager, or nobody would start one.
        let taken = wait::until(LOOK_PATIENCE, || -> Result<_> {
            let lock = Lock::take(&path)?;
            Ok((lock.is_some() || Lock::is_held(&path)?).then_some(lock))
        });
        Ok(taken?.flatten())
    }

    /// Whether a manager runs, or is being started.
    pub fn has_manager(&self) -> Result<bool> {
        Lock::is_held(&self.manager_lock_path())
    }

    pub fn manager_socket(&self) -> PathBuf {
        self.root.join("run/manager.sock")
    }

    pub fn worker_socket(&self) -> PathBuf {
        self.root.join("run/worker.sock")
    }

    fn notice_path(&self) -> PathBuf {
        self.root.join("run/manager.json")
    }

    /// What the latest manager published. It may have died since.
    pub fn notice(&self) -> Option<Notice> {
        serde_json::from_slice(&fs::read(self.notice_path()).ok()?).ok()
    }

    pub fn publish_notice(&self, notice: &Notice) -> Result<()> {
        let text = serde_json::to_string(notice)? + "\n";
        files::replace(&self.notice_path(), text.as_bytes()).inspect_err(|_| self.withdraw_notice())
    }

    pub fn withdraw_notice(&self) {
        // One that stays is harmless: readers look at the lock first.
        let _ = fs::remove_file(self.notice_path());
    }

    fn spool_path(&self) -> PathBuf {
        self.root.join("run/worker.spool")
    }

    /// The results that the local worker had when it had no manager to tell.
    pub fn read_spool(&self) -> Result<Spool> {
        Ok(Spool::parse(&files::read_optional(&self.spool_path())?.unwrap_or_default()))
    }

    /// The spool, for a new worker to inherit.
    pub fn open_spool(&self) -> Result<File> {
        let path = self.spool_path();
        let is_new = !path.exists();
        let spool = files::private().write(true).open(&path).cannot("open", &path)?;
        if is_new {
            files::sync_directory(files::parent(&path))?;
        }
        Ok(spool)
    }

    /// Where a daemon's standard error goes; only a crash should write there.
    pub fn crash_log_path(&self) -> PathBuf {
        self.log_directory().join("stderr")
    }

    pub fn open_crash_log(&self) -> Result<File> {
        let path = self.crash_log_path();
        files::make_private_dirs(files::parent(&path))?;
        files::private().append(true).open(&path).cannot("open", &path)
    }
}
