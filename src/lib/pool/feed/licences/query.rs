//! Running the command that prints a licence server's status.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::{Format, MAX_STATUS_BYTES, Status};
use crate::pool::feed::program::{self, Ran, with_remark};
use crate::sys::process::is_executable;
use crate::sys::wait::Interest;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// The vendor's tool. Given no server, it finds one by its own variables.
    Server(Option<String>),
    /// A line of shell.
    Command(String),
}

impl Query {
    /// Gives up when `patience` runs out or `stop` is ready.
    pub fn ask(
        &self,
        format: Format,
        patience: Duration,
        stop: Option<Interest>,
    ) -> Result<Status> {
        let Ran { output, remark, exit } =
            program::run(self.command(format), patience, stop, MAX_STATUS_BYTES)?;
        // The tools' exit codes mean little, but a signal leaves the status cut short.
        if let Some(exit) = exit.filter(|exit| exit.code().is_none()) {
            bail!("the status command was killed by {exit}");
        }
        let status = Status::read(format, &output);
        status.map_err(|error| anyhow!(with_remark(error.to_string(), remark)))
    }

    fn command(&self, format: Format) -> Command {
        let (program, mut arguments) = match (self, format) {
            (Query::Command(line), _) => ("/bin/sh", vec!["-c", line]),
            (_, Format::Rlm) => ("rlmutil", vec!["rlmstat", "-a"]),
            _ if !is_on_path("lmutil") && is_on_path("lmstat") => ("lmstat", vec!["-a"]),
            _ => ("lmutil", vec!["lmstat", "-a"]),
        };
        if let Query::Server(Some(server)) = self {
            arguments.extend(["-c", server]);
        }
        let mut command = Command::new(program);
        command.args(arguments);
        command
    }
}

fn is_on_path(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| is_executable(&directory.join(name)))
}
