//! A running script or status command, and what it prints.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::job::{printable, units};
use crate::sys::group::Group;
use crate::sys::wait::{self, Interest};

const READ_BYTES: usize = 16 << 10;
/// More than a pipe or a terminal holds. Any more comes from a child that was left behind.
const LEFTOVER_BYTES: usize = 128 << 10;
const LINE_BYTES: usize = 300;

pub struct Program {
    pub group: Group,
    /// Standard output and standard error, while they are open.
    streams: [Option<File>; 2],
    unfinished_remark: Vec<u8>,
}

#[derive(Default)]
pub struct Heard {
    pub output: Vec<u8>,
    /// Lines of standard error.
    pub remarks: Vec<String>,
    /// Read from both streams.
    pub bytes: usize,
    /// The program has ended, and this is the last of what it printed.
    pub ended: bool,
    pub stopped: bool,
}

impl Program {
    pub fn start(
        mut command: Command,
        (output, printer): (impl Into<OwnedFd>, impl Into<OwnedFd>),
    ) -> io::Result<Program> {
        let (remarks, complainer) = io::pipe()?;
        command.stdout(printer.into()).stderr(complainer);
        let streams = [output.into(), remarks.into()].map(|it: OwnedFd| Some(it.into()));
        Ok(Program { group: Group::start(command)?, streams, unfinished_remark: Vec::new() })
    }

    /// Waits for output, the program's end, `stop` or the deadline.
    pub fn listen(&mut self, stop: Option<Interest>, deadline: Instant) -> io::Result<Heard> {
        let streams = self.streams.iter().flatten().map(|stream| (stream.as_fd(), false));
        let interests = [self.group.ended()].into_iter().chain(stop).chain(streams);
        let ready = wait::ready(interests, Some(deadline))?;
        let (ended, stopped) = (ready[0], stop.is_some() && ready[1]);
        let limit = if ended { LEFTOVER_BYTES } else { READ_BYTES };
        let output = read_waiting(&mut self.streams[0], limit)?;
        let errors = read_waiting(&mut self.streams[1], limit)?;
        let mut remarks = Vec::new();
        for byte in errors.iter().copied().chain(ended.then_some(b'\n')) {
            if byte == b'\n' {
                let line = excerpt(&String::from_utf8_lossy(&self.unfinished_remark));
                remarks.extend((!line.is_empty()).then_some(line));
                self.unfinished_remark.clear();
            } else if self.unfinished_remark.len() < LINE_BYTES {
                self.unfinished_remark.push(byte);
            }
        }
        Ok(Heard { bytes: output.len() + errors.len(), output, remarks, ended, stopped })
    }
}

pub struct Ran {
    pub output: Vec<u8>,
    /// The last line of standard error.
    pub remark: Option<String>,
    /// None if it was ended for printing too much.
    pub exit: Option<ExitStatus>,
}

/// Runs a command to its end, and gives up when `patience` runs out or `stop` is ready.
pub fn run(
    command: Command,
    patience: Duration,
    stop: Option<Interest>,
    max_bytes: usize,
) -> Result<Ran> {
    let deadline = Instant::now() + patience;
    let failure = format!("cannot run {}", command.get_program().display());
    let mut program = Program::start(command, io::pipe()?).context(failure)?;
    let (mut output, mut remark) = (Vec::new(), None);
    loop {
        let mut heard = program.listen(stop, deadline)?;
        output.append(&mut heard.output);
        remark = heard.remarks.pop().or(remark);
        if output.len() > max_bytes {
            return Ok(Ran { output, remark, exit: None });
        } else if heard.ended {
            return Ok(Ran { output, remark, exit: Some(program.group.finish()?) });
        } else if heard.stopped || Instant::now() >= deadline {
            let waited = units::show_seconds(patience.as_secs_f64().round() as u64);
            bail!(with_remark(format!("no answer within {waited}"), remark));
        }
    }
}

/// What can be read without waiting. The stream is closed at its end.
fn read_waiting(stream: &mut Option<File>, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut buffer = [0; 4096];
    while let Some(file) = stream
        && bytes.len() < limit
        && wait::ready([(file.as_fd(), false)], Some(Instant::now()))?[0]
    {
        match file.read(&mut buffer) {
            // A terminal ends with an error.
            Ok(0) | Err(_) => *stream = None,
            Ok(length) => bytes.extend(&buffer[..length]),
        }
    }
    Ok(bytes)
}

/// A program's words, made fit for a message.
pub fn excerpt(line: &str) -> String {
    printable(line[..line.floor_char_boundary(LINE_BYTES)].trim()).into()
}

/// A fault, with the last line of standard error, which often has the cause.
pub fn with_remark(fault: String, remark: Option<String>) -> String {
    match remark {
        Some(remark) => format!("{fault}; it said: {remark}"),
        None => fault,
    }
}
