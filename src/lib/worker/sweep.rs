//! Killing what is left of attempts whose shepherd is gone, before they are reported lost.
//! Otherwise a job that is requeued could run in two places at once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::attempt::UNKILLABLE_AFTER;
use crate::job::{Cause, Outcome};
use crate::sys::cgroup::Cgroup;
use crate::sys::channel::Channel;
use crate::sys::deputy::{self, Duty};
use crate::sys::{self, tree};
use crate::wire::worker::{self, Begun, Report};

const INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Sweeper {
    lost: Vec<Begun>,
    cgroups: Vec<Cgroup>,
    /// Each leaves when it has killed its user's part.
    deputies: Vec<Channel>,
    /// When the latest was added, and when to look next.
    schedule: Option<(Instant, Instant)>,
    /// One clean look is not enough: a process can be caught between fork and exec.
    was_clean: bool,
}

pub fn serve_sweep(mut worker: Channel) {
    let Some((site, lost)) = worker.receive::<(String, _)>(None) else { return };
    let mut sweeper = Sweeper::default();
    sweeper.add(lost, Vec::new());
    while sweeper.sweep(&site, &[]).is_empty() && sweeper.deadline().is_some() {
        std::thread::sleep(INTERVAL);
    }
}

impl Sweeper {
    pub fn add(&mut self, lost: Vec<Begun>, cgroups: Vec<Cgroup>) {
        if !lost.is_empty() || !cgroups.is_empty() {
            self.lost.extend(lost);
            self.cgroups.extend(cgroups);
            (self.schedule, self.was_clean) = (Some((Instant::now(), Instant::now())), false);
        }
    }

    /// The processes of another user can be found and killed only by that user.
    pub fn add_as(
        &mut self,
        user: Option<&str>,
        site: &str,
        lost: Vec<Begun>,
        cgroups: Vec<Cgroup>,
    ) {
        match user.filter(|_| !lost.is_empty()).map(|it| deputy::start(it, Duty::Sweep)) {
            Some(Ok(mut deputy)) => {
                deputy.send(&(site, &lost));
                self.deputies.push(deputy);
            }
            Some(Err(error)) => eprintln!("gm-worker: a lost job's processes stay: {error:#}"),
            None => {}
        }
        self.add(lost, cgroups);
    }

    pub fn pending(&self) -> impl Iterator<Item = Begun> {
        self.lost.iter().copied()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.map(|(_, next)| next)
    }

    /// Gives the reports once nothing is left. `shepherds` are the worker's living ones.
    pub fn sweep(&mut self, site: &str, shepherds: &[i32]) -> Vec<Report> {
        let Some((since, _)) = self.schedule.filter(|(_, next)| *next <= Instant::now()) else {
            return Vec::new();
        };
        let markers: HashSet<_> = self
            .lost
            .iter()
            .map(|begun| worker::marker(site, begun.attempt).into_bytes())
            .collect();
        let mut left = tree::orphans(shepherds);
        left.extend(tree::marked(&markers));
        left.iter().for_each(|process| process.signal(Signal::SIGKILL));
        self.cgroups.retain(|cgroup| !cgroup.destroy());

        self.deputies.retain_mut(|deputy| {
            deputy.flush();
            deputy.fill();
            !deputy.is_closed()
        });

        let clean = left.is_empty() && self.cgroups.is_empty() && self.deputies.is_empty();
        if !(clean && self.was_clean) && since.elapsed() < UNKILLABLE_AFTER {
            (self.schedule, self.was_clean) = (Some((since, Instant::now() + INTERVAL)), clean);
            return Vec::new();
        }
        let Sweeper { lost, .. } = std::mem::take(self);
        let reports = lost.into_iter().map(|Begun { attempt, started }| {
            let why = "its worker was killed or its host went down, so its result is not known";
            Report {
                attempt,
                started,
                ended: sys::now(),
                outcome: Outcome::failure(Cause::NodeLost, why),
            }
        });
        reports.collect()
    }
}
