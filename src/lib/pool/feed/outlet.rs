//! What a source's thread has of the outside: the sink, the log, and the order to stop.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::ledger::News;
use crate::sys::wait::{self, Interest};

/// So many lines of a script's standard error are logged in each period.
const REMARKS: usize = 10;
const REMARK_PERIOD: Duration = Duration::from_secs(600);

pub type Sink = Arc<dyn Fn(&str, News) + Send + Sync>;

pub struct Outlet {
    pub name: String,
    sink: Sink,
    leash: PipeReader,
    logged_fault: Option<String>,
    logged_remarks: Vec<(Instant, String)>,
}

impl Outlet {
    /// Closing the pipe is the order to stop.
    pub fn new(name: &str, sink: Sink) -> io::Result<(Outlet, PipeWriter)> {
        let (leash, holder) = io::pipe()?;
        let name = name.into();
        Ok((Outlet { name, sink, leash, logged_fault: None, logged_remarks: Vec::new() }, holder))
    }

    /// Ready once the source is to stop.
    pub fn stop(&self) -> Interest<'_> {
        (self.leash.as_fd(), false)
    }

    /// False if the source is to stop.
    pub fn rest(&self, until: Option<Instant>) -> bool {
        while wait::ready([self.stop()], until).is_ok_and(|ready| !ready[0]) {
            if until.is_some_and(|until| Instant::now() >= until) {
                return true;
            }
        }
        false
    }

    pub fn is_stopped(&self) -> bool {
        !self.rest(Some(Instant::now()))
    }

    pub fn tell(&self, news: News) {
        if !self.is_stopped() {
            (self.sink)(&self.name, news);
        }
    }

    pub fn fault(&mut self, why: String) {
        if self.logged_fault.as_ref() != Some(&why) && !self.is_stopped() {
            log::warn!("{}: {why}", self.name);
            self.logged_fault = Some(why.clone());
        }
        self.tell(News::Fault(why));
    }

    pub fn recovered(&mut self) {
        if self.logged_fault.take().is_some() {
            log::info!("{} works again", self.name);
        }
    }

    /// Logs a line of standard error, unless it is a repeat or one of too many.
    pub fn remark(&mut self, line: String) {
        let logged = &mut self.logged_remarks;
        logged.retain(|(when, _)| when.elapsed() < REMARK_PERIOD);
        if logged.len() < REMARKS && logged.iter().all(|(_, earlier)| *earlier != line) {
            log::warn!("{} says: {line}", self.name);
            logged.push((Instant::now(), line));
        }
    }
}
