//! Standard output and standard error, and how times and states are written on them.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use serde::Serialize;

use crate::job::{State, Time, printable};

pub struct Console {
    name: &'static str,
    out: BufWriter<Stdout>,
    /// The exit code, unless an error ends the command.
    pub status: u8,
}

impl Console {
    pub fn new(name: &'static str) -> Console {
        Console { name, out: BufWriter::with_capacity(64 << 10, io::stdout()), status: 0 }
    }

    /// A message for people, on standard error.
    pub fn say(&mut self, message: impl Display) {
        let text = message.to_string();
        let line = format!("{}: {}\n", self.name, text.split('\n').map(printable).join("\n"));
        // If there is nowhere to complain, the exit code still does.
        let _ = self.out.flush();
        let _ = io::stderr().write_all(line.as_bytes());
    }

    /// Reports one failure among several things, and lets the rest proceed.
    pub fn complain(&mut self, message: impl Display) {
        self.say(message);
        self.status = 1;
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        json_line(&mut self.out, value)
    }
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    // Whole, because a hundred tiny writes for each row would cost more than making it.
    let mut line = Vec::with_capacity(1024);
    serde_json::to_writer(&mut line, value)?;
    line.push(b'\n');
    out.write_all(&line)
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn wants_colour() -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    io::stdout().is_terminal()
        && set("NO_COLOR").is_none()
        && set("TERM").is_some_and(|term| term != "dumb")
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Running | State::Preparing | State::Finishing => AnsiColor::Cyan.on_default(),
        State::Finished => AnsiColor::Green.on_default(),
        State::Failed => AnsiColor::Red.on_default(),
        State::Held | State::Suspended => AnsiColor::Yellow.on_default(),
        State::Cancelled => Style::new().dimmed(),
        State::Accepted | State::Queued => Style::new(),
    }
}

/// In this host's time zone, to the second.
pub fn local_time(time: Time) -> impl Display {
    static ZONE: std::sync::LazyLock<jiff::tz::TimeZone> =
        std::sync::LazyLock::new(jiff::tz::TimeZone::system);
    ZONE.to_datetime(time.timestamp()).strftime("%Y-%m-%d %H:%M:%S")
}

/// As `squeue` writes it: `0:07`, `1:02:03`, `2-01:02:03`.
pub fn clock(seconds: u64) -> String {
    match (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (0, hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
        (days, hours, minutes, seconds) => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// "2 running, 8 queued".
pub fn tally<N: Display>(counts: impl IntoIterator<Item = (State, N)>) -> String {
    counts.into_iter().map(|(state, count)| format!("{count} {state}")).join(", ")
}
