//! The deputy's side: a courier that runs as its user, and what passes between it and its envoy.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::backend::{Courier, Home, Instruction};
use crate::schedule::BatchLoad;
use crate::sys::channel::Channel;
use crate::sys::files;
use crate::sys::lock;
use crate::sys::wait;
use crate::wire::courier::News;

/// It says something this often, so that silence means that it has been stopped.
const PULSE: Duration = Duration::from_secs(1);
const SUCCESSION_PATIENCE: Duration = Duration::from_secs(5);

/// These follow its [`Home`].
#[derive(Serialize, Deserialize)]
pub enum ToDeputy {
    Post(Instruction),
    Flush { is_wanted: bool },
}

#[derive(Serialize, Deserialize)]
pub enum FromDeputy {
    /// With its load, if that has changed.
    Pulse(Vec<News>, Option<BatchLoad>),
    Failed(String),
}

/// Until the manager has gone. Errands that are under way then go on.
pub fn serve_courier(mut manager: Channel) {
    let Some(home) = manager.receive(None) else { return };
    if let Err(error) = serve(home, &mut manager) {
        manager.send(&FromDeputy::Failed(format!("{error:#}")));
    }
}

fn serve(home: Home, manager: &mut Channel) -> Result<()> {
    let alone = succeed(&home)?;
    let waker = wait::waker()?;
    let mut courier = Courier::start(home, waker.clone())?;
    let (mut shown, mut due) = (None, Instant::now());
    while !manager.is_closed() {
        while let Some(message) = manager.take() {
            match message {
                ToDeputy::Post(instruction) => courier.post(instruction),
                ToDeputy::Flush { is_wanted } => courier.flush(is_wanted),
            }
        }
        let _ = waker.read();
        let news = Vec::from_iter(courier.news());
        if !news.is_empty() || Instant::now() >= due {
            let load = Some(courier.load()).filter(|it| shown.as_ref() != Some(it));
            shown = load.clone().or(shown);
            manager.post(&FromDeputy::Pulse(news, load));
            due = Instant::now() + PULSE;
        }
        manager.flush();
        wait::ready([manager.interest(), (waker.as_fd(), false)], Some(due))?;
        manager.fill();
    }
    // Both end with the process, which must not wait for a courier that hangs.
    std::mem::forget((courier, alone));
    Ok(())
}

/// Kills the deputy that this one replaces, which only their user can. If that one were continued,
/// it would cancel the jobs that it does not know.
fn succeed(home: &Home) -> Result<File> {
    files::make_private_dirs(&home.run)?;
    let path = home.run.join(format!("courier-{}.lock", home.name));
    let taken = lock::usurp(&path, SUCCESSION_PATIENCE)?;
    taken.with_context(|| format!("another process holds {}; end it", path.display()))
}
