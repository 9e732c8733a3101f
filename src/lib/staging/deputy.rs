//! The deputy that moves one user's files in a shared site, and what it and the manager say.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::context::{Mandate, Setting};
use super::{Assignment, Cache, Mover, Progress, Setback};
use crate::config::{self, Staging};
use crate::job::{Bytes, JobId};
use crate::sys::channel::Channel;
use crate::sys::estate::Estate;
use crate::sys::{process, tether, wait};

/// How often a deputy says how it stands.
pub const PULSE: Duration = Duration::from_millis(250);
const MAX_TEXT_BYTES: usize = 4096;

/// The manager's first message.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub estate: Bytes,
    pub staging: Staging,
    pub cache: config::Cache,
    pub mandate: Mandate,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Its number tells what is said of it from what is said of an earlier one for that task.
    Begin(u64, Arc<Assignment>),
    Stop(JobId),
    /// This user's share of `transfers`.
    Limit(usize),
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Line(JobId, u64, String),
    Ended(JobId, u64, Option<Setback>),
    Rests(JobId, bool),
    Progress(JobId, Progress),
    Pulse {
        /// How many transfers it could run now.
        demand: usize,
        /// It is not even clearing up.
        is_idle: bool,
    },
}

impl News {
    /// A job chooses much of what is said about it, and the site has to store that.
    pub fn clipped(mut self) -> News {
        if let News::Line(_, _, text)
        | News::Ended(_, _, Some(Setback { message: text, .. }))
        | News::Progress(_, Progress { remark: Some(text), .. }) = &mut self
            && text.len() > MAX_TEXT_BYTES
        {
            *text = format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES - 3)]);
        }
        self
    }
}

/// It never returns, since nothing that is under way may be finished without the manager.
pub fn serve_staging(manager: Channel) -> ! {
    std::process::exit(serve(manager).is_err().into())
}

fn serve(mut manager: Channel) -> Result<()> {
    let _tether = tether::take_up()?;
    std::env::set_current_dir("/")?;
    process::raise_file_limit()?;
    process::survive_file_size_limit();
    let Briefing { estate, staging, cache, mandate } =
        manager.receive(None).context("the manager has gone")?;
    let estate = Estate::planned(estate.as_path())?;
    // A predecessor has been killed, but may still be in a call that writes. Where directories
    // cannot be locked, the killing has to do.
    let _turn = File::open(estate.work(&mandate.user)).and_then(|it| it.lock().map(|()| it));
    let cache = cache.enabled.then(|| Cache::of_user(&cache, &estate, &mandate.user));
    let mover = Mover::new(Setting::new(staging, estate.control(), cache, Some(mandate)));

    let ((sender, news), bell) = (mpsc::channel(), wait::waker()?);
    let ring = bell.clone();
    let tell = move |it: News| drop(sender.send(it.clipped()).map(|()| ring.write(1)));
    let tell_rest = tell.clone();
    mover.watch_rests(Box::new(move |id, rests| tell_rest(News::Rests(id, rests))));
    // Whatever still works for an errand holds its log, and so a copy of this.
    let tell = Arc::new(tell);
    let (mut told, mut next_pulse) = (HashMap::new(), Instant::now());
    loop {
        while let Some(order) = manager.take() {
            match order {
                Order::Begin(serial, assignment) => {
                    let (id, log, report) = (assignment.id, tell.clone(), tell.clone());
                    told.remove(&id);
                    mover.carry_out(
                        Arc::unwrap_or_clone(assignment),
                        Arc::new(move |line| log(News::Line(id, serial, line.into()))),
                        Box::new(move |setback| report(News::Ended(id, serial, setback))),
                    );
                }
                Order::Stop(id) => mover.cancel(id),
                Order::Limit(transfers) => mover.set_limit(transfers),
            }
        }
        let _ = bell.read();
        news.try_iter().for_each(|it| manager.post(&it));
        manager.flush();
        if Instant::now() >= next_pulse {
            next_pulse = Instant::now() + PULSE;
            if !manager.has_unsent() {
                let latest = HashMap::from_iter(mover.progress());
                for (id, it) in latest.iter().filter(|(id, it)| told.get(*id) != Some(*it)) {
                    manager.post(&News::Progress(*id, it.clone()).clipped());
                }
                told = latest;
                let is_idle = Arc::strong_count(&tell) == 1;
                manager.send(&News::Pulse { demand: mover.demand(), is_idle });
            }
        }
        wait::ready([manager.interest(), (bell.as_fd(), false)], Some(next_pulse))?;
        manager.fill();
        if manager.is_closed() {
            // Dropping the mover would wait for its threads.
            std::process::exit(0);
        }
    }
}
