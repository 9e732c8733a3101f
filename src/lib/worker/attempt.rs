//! One running attempt: its limits, its usage, and bringing all its processes to an end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::job::units::{show_megabytes, show_seconds};
use crate::job::{Cause, Outcome, Usage};
use crate::sys::cgroup::Cgroup;
use crate::sys::process::{self, Reaped};
use crate::sys::tree::{self, Descendants, Process};
use crate::wire::worker::Program;

/// A process that outlasts SIGKILL this long is stuck in the kernel or belongs to another user.
pub const UNKILLABLE_AFTER: Duration = Duration::from_secs(60);
/// Lets a filter such as `> >(gzip)` drain after the program has ended.
const LINGER: Duration = Duration::from_millis(500);
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// Memory is sampled often at first, and then at these intervals with and without a limit.
const FIRST_SAMPLE: Duration = Duration::from_millis(20);
const LIMITED_SAMPLE: Duration = Duration::from_millis(200);
const UNLIMITED_SAMPLE: Duration = Duration::from_secs(5);

enum Phase {
    Running,
    Suspended {
        since: Instant,
    },
    /// The program has ended and left processes behind.
    Lingering {
        until: Instant,
    },
    Terminating {
        until: Instant,
    },
    Killing {
        since: Instant,
    },
}

pub struct Attempt {
    pid: Pid,
    phase: Phase,
    /// Moved on by the time spent suspended.
    began: Instant,
    next_sample: Instant,
    memory_mb: Option<u64>,
    wall_time_s: Option<u64>,
    grace: Duration,
    /// The count before this attempt, if the kernel enforces the memory limit.
    memory_kills: Option<u64>,
    descendants: Descendants,
    status: Option<ExitStatus>,
    /// Why the program was made to end.
    stopped: Option<(Cause, Option<String>)>,
    cpu: [Duration; 2],
    peak_kb: u64,
    survivors: bool,
}

impl Attempt {
    pub fn new(pid: Pid, program: &Program, memory_kills: Option<u64>) -> Attempt {
        let now = Instant::now();
        Attempt {
            pid,
            phase: Phase::Running,
            began: now,
            next_sample: now + FIRST_SAMPLE,
            memory_mb: program.memory_mb,
            wall_time_s: program.wall_time_s,
            grace: Duration::from_secs(program.kill_grace_s),
            memory_kills,
            descendants: Descendants::default(),
            status: None,
            stopped: None,
            cpu: [Duration::ZERO; 2],
            peak_kb: 0,
            survivors: false,
        }
    }

    pub fn is_past_its_first_moments(&self) -> bool {
        !matches!(self.phase, Phase::Running) || self.began.elapsed() >= FIRST_SAMPLE
    }

    pub fn has_survivors(&self) -> bool {
        self.survivors
    }

    fn time_is_up_at(&self) -> Option<Instant> {
        self.began.checked_add(Duration::from_secs(self.wall_time_s?))
    }

    pub fn next_check(&self) -> Instant {
        match self.phase {
            Phase::Running => {
                self.time_is_up_at().map_or(self.next_sample, |up| up.min(self.next_sample))
            }
            Phase::Suspended { .. } => Instant::now() + Duration::from_secs(3600),
            Phase::Lingering { until } => until,
            Phase::Terminating { until } => until.min(self.next_sample),
            Phase::Killing { .. } => Instant::now() + KILL_INTERVAL,
        }
    }

    fn signal_all(&mut self, signals: &[Signal]) {
        for process in self.descendants.find() {
            signals.iter().for_each(|signal| process.signal(*signal));
        }
    }

    /// Sends TERM now and KILL after the grace. A program that has ended keeps its own result.
    pub fn stop(&mut self, cause: Cause, message: Option<String>) {
        if matches!(self.phase, Phase::Terminating { .. } | Phase::Killing { .. }) {
            return;
        }
        self.reap();
        // At shutdown the job and its shepherd are sent TERM together.
        let fell_with_us =
            cause == Cause::NodeLost && self.status.is_some_and(|status| !status.success());
        if self.status.is_none() || (fell_with_us && matches!(self.phase, Phase::Running)) {
            self.stopped = Some((cause, message));
        }
        self.terminate();
    }

    fn terminate(&mut self) {
        self.resume();
        self.signal_all(&[Signal::SIGTERM, Signal::SIGCONT]);
        self.phase = Phase::Terminating { until: Instant::now() + self.grace };
    }

    pub fn kill_now(&mut self) {
        if !matches!(self.phase, Phase::Killing { .. }) {
            self.phase = Phase::Killing { since: Instant::now() };
        }
    }

    pub fn suspend(&mut self) {
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        self.phase = Phase::Suspended { since: Instant::now() };
        // A process may fork before its signal lands, so look until all have stopped.
        for _ in 0..1000 {
            let (stopped, moving): (Vec<_>, Vec<_>) =
                self.descendants.find().into_iter().partition(|process| process.stopped);
            // A job's own `submit`, stopped with the journal locked, would stop the whole site.
            let in_the_way =
                if moving.is_empty() { tree::holding_journal_locks(stopped) } else { Vec::new() };
            if moving.is_empty() && in_the_way.is_empty() {
                break;
            }
            moving.iter().for_each(|process| process.signal(Signal::SIGSTOP));
            in_the_way.iter().for_each(|process| process.signal(Signal::SIGCONT));
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.phase, Phase::Suspended { .. })
    }

    pub fn resume(&mut self) {
        if let Phase::Suspended { since } = self.phase {
            self.began += since.elapsed();
            self.phase = Phase::Running;
            self.signal_all(&[Signal::SIGCONT]);
        }
    }

    /// Whether any process is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::reap() {
                Reaped::Child { pid, status, user, system, peak_kb } => {
                    self.cpu = [self.cpu[0] + user, self.cpu[1] + system];
                    self.peak_kb = self.peak_kb.max(peak_kb);
                    if pid == self.pid {
                        self.status.get_or_insert(status);
                    }
                }
                Reaped::NoneEnded => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    /// Does what is due, and gives the outcome once every process has gone.
    pub fn check(&mut self, cgroup: Option<&Cgroup>) -> Option<Outcome> {
        let any_left = self.reap();
        let now = Instant::now();
        let sample_due = now >= self.next_sample;
        if (sample_due || !any_left)
            && self.stopped.is_none()
            && self.memory_kills.zip(cgroup).is_some_and(|(before, it)| it.memory_kills() > before)
        {
            let limit = self.memory_mb.map_or("the node's memory".into(), |limit| {
                format!("its limit of {}", show_megabytes(limit))
            });
            self.stopped =
                Some((Cause::Memory, Some(format!("ran out of memory: it reached {limit}"))));
            self.terminate();
        }
        if !any_left {
            return Some(self.outcome());
        }
        match self.phase {
            Phase::Running | Phase::Suspended { .. } if self.status.is_some() => {
                self.resume();
                self.phase = Phase::Lingering { until: now + LINGER };
            }
            Phase::Running if self.time_is_up_at().is_some_and(|up| now >= up) => {
                let limit = show_seconds(self.wall_time_s.unwrap_or(0));
                self.stop(Cause::Time, Some(format!("ran out of time: its limit was {limit}")));
            }
            Phase::Lingering { until } if now >= until => self.terminate(),
            Phase::Terminating { until } if now >= until => self.kill_now(),
            Phase::Running | Phase::Terminating { .. } if sample_due => self.sample_memory(),
            _ => {}
        }
        if let Phase::Killing { since } = self.phase {
            self.signal_all(&[Signal::SIGKILL]);
            self.survivors = since.elapsed() >= UNKILLABLE_AFTER;
        }
        self.survivors.then(|| self.outcome())
    }

    fn sample_memory(&mut self) {
        let longest = if self.memory_mb.is_some() { LIMITED_SAMPLE } else { UNLIMITED_SAMPLE };
        self.next_sample = Instant::now() + (self.began.elapsed() / 4).clamp(FIRST_SAMPLE, longest);
        let processes = self.descendants.find();
        let limit_kb =
            self.memory_mb.filter(|_| self.memory_kills.is_none()).map(|limit| limit << 10);
        let mut used: u64 = processes.iter().map(Process::resident_kb).sum();
        if processes.len() > 1 && used > self.peak_kb.min(limit_kb.unwrap_or(u64::MAX)) {
            used = processes.iter().map(Process::proportional_kb).sum();
        }
        self.peak_kb = self.peak_kb.max(used);
        match limit_kb.filter(|limit| used > *limit) {
            // A job that goes on growing through its grace would take the host down.
            Some(limit) if self.stopped.is_some() && used > limit * 2 => self.kill_now(),
            Some(limit) => {
                let [used, limit] = [used, limit].map(|size| show_megabytes(size.div_ceil(1024)));
                let message =
                    format!("ran out of memory: it used {used}, and its limit was {limit}");
                self.stop(Cause::Memory, Some(message));
            }
            None => {}
        }
    }

    fn outcome(&mut self) -> Outcome {
        let exit_code = self.status.and_then(|status| status.code()).map(|code| code as u8);
        let signal = self.status.and_then(|status| status.signal()).map(|signal| signal as u8);
        let (cause, mut message) = match (self.stopped.take(), exit_code) {
            (Some((cause, message)), _) => (Some(cause), message),
            (None, Some(0)) => (None, None),
            (None, Some(_)) => (Some(Cause::Exit), None),
            (None, None) => (Some(Cause::Signal), None),
        };
        if self.survivors {
            let before = message.map(|text| text + "; ").unwrap_or_default();
            message = Some(before + "some of its processes could not be killed");
        }
        let [user_ms, system_ms] = self.cpu.map(|time| time.as_millis() as u64);
        let wall_ms = self.began.elapsed().as_millis() as u64;
        let usage = Some(Usage { wall_ms, user_ms, system_ms, peak_memory_kb: self.peak_kb });
        Outcome { cause, exit_code, signal, message, usage }
    }
}
