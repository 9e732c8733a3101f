//! Running the command that prints a licence server's status.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Format, MAX_STATUS_BYTES, Status};
use crate::job::units;
use crate::pool::feed::program::{Program, with_remark};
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
        let deadline = Instant::now() + patience;
        let command = self.command(format);
        let failure = format!("cannot run {}", command.get_program().display());
        let mut program = Program::start(command, io::pipe()?).context(failure)?;
        let (mut output, mut remark) = (Vec::new(), None);
        let status = loop {
            let mut heard = program.listen(stop, deadline)?;
            output.append(&mut heard.output);
            remark = heard.remarks.pop().or(remark);
            if output.len() > MAX_STATUS_BYTES {
                break Status::read(format, &output);
            } else if heard.ended {
                // The tools' exit codes mean little, but a signal leaves the status cut short.
                let exit = program.group.finish()?;
                ensure!(exit.code().is_some(), "the status command was killed by {exit}");
                break Status::read(format, &output);
            } else if heard.stopped || Instant::now() >= deadline {
                let seconds = patience.as_secs_f64().round() as u64;
                break Err(anyhow!("no answer within {}", units::show_seconds(seconds)));
            }
        };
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
