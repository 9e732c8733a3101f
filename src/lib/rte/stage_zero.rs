//! Running the shell of one stage 0, here or in a deputy of the submitter.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::job::units::show_seconds;
use crate::job::{Bytes, printable};
use crate::sys::channel::Channel;
use crate::sys::deputy::{self, Duty};
use crate::sys::errand::{self, Limit};
use crate::sys::shell::Reply;

/// Sites' scripts are often written for bash, whatever they claim.
const SHELLS: [&str; 2] = ["/bin/bash", "/usr/bin/bash"];
/// For a deputy to start, and to kill a script that is late.
const GRACE_S: u64 = 10;
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct StageZero {
    pub code: Bytes,
    pub limit_s: u64,
    /// Besides those of the process that runs it.
    pub variables: Vec<(Bytes, Bytes)>,
}

impl StageZero {
    /// Gives what the code printed.
    pub fn run(self) -> Result<Bytes> {
        let shell = SHELLS.into_iter().find(|it| Path::new(it).exists());
        let (mut shell, scratch) = (Command::new(shell.unwrap_or("/bin/sh")), std::env::temp_dir());
        shell
            .envs(self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())));
        let directory = self.variables.iter().find(|it| it.0.0 == b"PWD").map(|it| it.1.as_path());
        directory.filter(|it| it.read_dir().is_ok()).map(|it| shell.current_dir(it));
        let input = errand::scratch_file(&scratch, &self.code.0)?;
        let limit = Limit::InAll(Duration::from_secs(self.limit_s));
        let mut ran = errand::run(shell, Some(input), limit, &scratch)?;
        let Some(status) = ran.status else {
            bail!("stage 0 did not end within {} (rte_timeout)", show_seconds(self.limit_s))
        };
        if status != 0 {
            let words = Reply::of(status, b"", &errand::read(&mut ran.stderr)?).words();
            bail!("stage 0 failed: {}", printable(&words));
        }
        let fits = ran.stdout.metadata()?.len() <= MAX_OUTPUT_BYTES;
        ensure!(fits, "stage 0 left more than {} MiB of options", MAX_OUTPUT_BYTES >> 20);
        errand::read(&mut ran.stdout).map(Bytes)
    }

    pub fn run_as(self, user: &str) -> Result<Bytes> {
        let patience = Duration::from_secs(self.limit_s.saturating_add(GRACE_S));
        deputy::ask(&mut deputy::start(user, Duty::StageZero)?, &self, patience)
    }
}

pub fn serve_stage_zero(asker: Channel) {
    deputy::answer(asker, StageZero::run);
}
