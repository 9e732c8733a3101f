//! Supervising one ELIM script.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::outlet::Outlet;
use super::pace::{TICK, Throttle, Timing};
use super::program::{Program, with_remark};
use super::report::Reader;
use crate::config::{Reports, Resource, Source};
use crate::describe::script::{interpreter, is_text, needs_cleaning};
use crate::job::{Name, printable, units};
use crate::ledger::News;
use crate::sys::files::{self, PathContext};
use crate::sys::group::raw_terminal;
use crate::sys::process::is_executable;

/// The exit status that means "not here; do not restart".
const ABORT_VALUE: i32 = 97;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LAST_BACKOFF: Duration = Duration::from_secs(60);
/// A run that reports for this long has put earlier faults behind it.
const HEALTHY_RUN: Duration = Duration::from_secs(60);
/// The wait for a first report doubles up to this.
const LONGEST_START: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq)]
pub struct Script {
    pub path: PathBuf,
    /// None if the file is missing.
    pub stamp: Option<Stamp>,
    /// Every resource of the pool. Those that scripts feed have a timing.
    resources: BTreeMap<Name, Option<Timing>>,
}

/// Differs once a file has been edited, replaced or given other permissions.
#[derive(Clone, PartialEq)]
pub struct Stamp {
    pub length: u64,
    inode: u64,
    mode: u32,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Stamp> {
        let file = path.metadata().ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Stamp { length: file.len(), inode: file.ino(), mode: file.mode(), modified })
    }
}

/// How a run ends when it is not by a fault.
enum Ending {
    Stopped,
    Aborted,
    /// It reported and exited with 0.
    Done,
    /// It reported and fell silent, which is legal but cannot be told from a hang.
    Silent,
}

impl Script {
    pub fn new(path: &Path, resources: &BTreeMap<Name, Resource>) -> Script {
        let timing = |it: &Resource| (it.source() == Source::Elim).then(|| Timing::of(it));
        let resources = resources.iter().map(|(name, it)| (name.clone(), timing(it))).collect();
        Script { path: path.into(), stamp: Stamp::of(path), resources }
    }

    /// Runs it again and again, until the order to stop.
    pub fn supervise(&self, outlet: Outlet) {
        let timing = Timing::strictest(self.resources.values().flatten().copied());
        let mut supervisor = Supervisor {
            script: self,
            outlet,
            timing: timing.unwrap_or_else(Timing::usual),
            start_patience: Duration::ZERO,
            backoff: FIRST_BACKOFF,
            remark: None,
        };
        loop {
            let next_start = supervisor.run_once();
            if !supervisor.outlet.rest(next_start) {
                return;
            }
        }
    }

    fn timing_of(&self, reader: &Reader) -> Timing {
        let timings = reader.values.keys().filter_map(|name| *self.resources.get(name)?);
        Timing::strictest(timings).unwrap_or_else(Timing::usual)
    }

    fn meaning(&self) -> Reports {
        let name = self.path.file_name().unwrap_or_default();
        if name.as_encoded_bytes().starts_with(b"elim") { Reports::Free } else { Reports::Total }
    }

    fn start(&self) -> Result<Program> {
        // Opening a FIFO would never return.
        ensure!(self.path.metadata().cannot("run", &self.path)?.is_file(), "it is not a file");
        ensure!(is_executable(&self.path), "it is not executable");
        let head = files::read_head(&self.path, 4096)?;
        ensure!(
            !is_text(&head) || !needs_cleaning(&head),
            "it was saved with Windows line endings (CRLF) or a byte order mark; run dos2unix on it"
        );
        let needs_shell = is_text(&head) && interpreter(&head).is_none();
        let mut command = Command::new(if needs_shell { Path::new("/bin/sh") } else { &self.path });
        command.args(needs_shell.then_some(&self.path)).current_dir(files::parent(&self.path));
        let wanted = self.resources.iter().filter(|(_, timing)| timing.is_some());
        command
            .env("LSF_RESOURCES", String::from_iter(wanted.map(|(name, _)| format!("{name} "))))
            .env("LSF_MASTER", "Y")
            .env("ELIM_ABORT_VALUE", ABORT_VALUE.to_string())
            // Nobody is looking at the terminal.
            .envs([("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat")]);
        let terminal = raw_terminal().context("cannot open a terminal for its output")?;
        Program::start(command, terminal).with_context(|| match interpreter(&head) {
            Some((it, _)) => format!("cannot run it with {}", printable(&it.to_string_lossy())),
            None => "cannot run it".into(),
        })
    }
}

struct Supervisor<'a> {
    script: &'a Script,
    outlet: Outlet,
    /// Of the resources that the script last reported; before that, of all that it might.
    timing: Timing,
    /// For the first report of a script that has shown itself slow to start.
    start_patience: Duration,
    backoff: Duration,
    /// This run's last line of standard error.
    remark: Option<String>,
}

impl Supervisor<'_> {
    /// Says when to run it next, if ever.
    fn run_once(&mut self) -> Option<Instant> {
        let began = Instant::now();
        let mut reader = Reader::new(self.script.resources.keys().cloned().collect());
        let mut told = 0;
        self.remark = None;
        let mut program = None;
        let ending = self.script.start().and_then(|started| {
            program = Some(started);
            self.follow(&mut program, &mut reader, &mut told)
        });
        if reader.reports > told {
            self.timing = self.script.timing_of(&reader);
            self.tell(&reader);
        }
        // The program is killed only after a fault is told, since that can take a while.
        match ending {
            Ok(Ending::Stopped) => None,
            Ok(Ending::Aborted) => {
                log::info!("{} supplies nothing here, and is not restarted", self.outlet.name);
                None
            }
            Ok(Ending::Done) => {
                self.note_health();
                Some(began + self.timing.interval.min(self.timing.patience))
            }
            Ok(Ending::Silent) => {
                self.note_health();
                Some(Instant::now())
            }
            Err(error) => {
                self.outlet.fault(with_remark(format!("{error:#}"), self.remark.take()));
                let delay = self.backoff;
                self.backoff = (delay * 2).min(LAST_BACKOFF);
                Some(Instant::now() + delay)
            }
        }
    }

    /// Passes on reports until the run is over, and counts in `told` those that it has.
    fn follow(
        &mut self,
        running: &mut Option<Program>,
        reader: &mut Reader,
        told: &mut u64,
    ) -> Result<Ending> {
        let began = Instant::now();
        let first_patience = self.timing.patience.max(self.start_patience);
        let mut give_up = began + first_patience;
        let mut next_news = began;
        let mut throttle = Throttle::new(began);
        while let Some(program) = running {
            let news_due = (reader.reports > *told).then_some(next_news);
            let wake = reader.deadline().into_iter().chain(news_due).fold(give_up, Instant::min);
            let heard = program.listen(Some(self.outlet.stop()), wake)?;
            if heard.stopped {
                break;
            }
            let (now, before) = (Instant::now(), reader.reports);
            self.remark = heard.remarks.last().cloned().or(self.remark.take());
            heard.remarks.into_iter().for_each(|line| self.outlet.remark(line));
            reader.read(&heard.output, now).context("garbled")?;
            if let Some(program) = running.take_if(|_| heard.ended) {
                return judge_exit(program, reader);
            }
            if reader.reports > *told && now >= next_news {
                self.tell(reader);
                (*told, next_news) = (reader.reports, now + TICK);
            }
            if reader.reports > before {
                self.timing = self.script.timing_of(reader);
                give_up = now + self.timing.patience;
                if before == 0 {
                    self.start_patience = ((now - began) * 2).min(LONGEST_START);
                } else if now - began >= HEALTHY_RUN {
                    self.note_health();
                }
            } else if now >= give_up {
                // A report that has begun has a deadline of its own, and a better complaint.
                match reader.deadline() {
                    Some(deadline) => give_up = deadline,
                    None if reader.reports > 0 => return Ok(Ending::Silent),
                    None => {
                        self.start_patience = (first_patience * 2).min(LONGEST_START);
                        let seconds = first_patience.as_secs_f64().round() as u64;
                        bail!("hung: no report within {}", units::show_seconds(seconds));
                    }
                }
            }
            if let Some(program) = running
                && throttle.is_exceeded_by(heard.bytes, now)
            {
                program.group.pause(|| _ = self.outlet.rest(Some(now + TICK)));
            }
        }
        Ok(Ending::Stopped)
    }

    fn tell(&self, reader: &Reader) {
        let reports = self.script.meaning();
        self.outlet.tell(News::Values { values: reader.values.clone(), reports });
    }

    fn note_health(&mut self) {
        self.backoff = FIRST_BACKOFF;
        self.outlet.recovered();
    }
}

fn judge_exit(program: Program, reader: &mut Reader) -> Result<Ending> {
    let status = program.group.finish()?;
    match status.code() {
        Some(ABORT_VALUE) => return Ok(Ending::Aborted),
        Some(0) => reader.finish(Instant::now()).context("garbled")?,
        Some(code) => bail!("exited with status {code}"),
        None => bail!("was killed by {status}"),
    }
    ensure!(reader.reports > 0, "exited without a report");
    Ok(Ending::Done)
}
