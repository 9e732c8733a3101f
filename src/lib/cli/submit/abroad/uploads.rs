//! Sending a submission's files, several at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::SigSet;

use crate::cli::submit::INTERRUPTIONS;
use crate::cli::submit::packing::Parcel;
use crate::job::JobId;
use crate::site::abroad::Link;
use crate::sys::wait::Signals;

const AT_ONCE: usize = 4;
const LOOK: Duration = Duration::from_millis(100);

/// It ends at the first failure or Ctrl-C, and leaves the jobs for the caller to cancel.
pub fn send(
    link: &Link,
    ids: &[JobId],
    parcels: &[Parcel],
    caught: Option<&Signals>,
) -> Result<()> {
    match caught {
        _ if parcels.is_empty() => Ok(()),
        Some(signals) => send_all(link, ids, parcels, signals),
        None => {
            let before = SigSet::thread_get_mask()?;
            let sent = send_all(link, ids, parcels, &Signals::catch(&INTERRUPTIONS)?);
            before.thread_set_mask()?;
            sent
        }
    }
}

fn send_all(link: &Link, ids: &[JobId], parcels: &[Parcel], signals: &Signals) -> Result<()> {
    let work = Vec::from_iter(parcels.iter().map(|it| (ids[it.place].job, it.clone())));
    let (work, (tell, outcomes)) = (Arc::new((work, AtomicUsize::new(0))), mpsc::channel());
    for _ in 0..AT_ONCE.min(parcels.len()) {
        let (link, work, tell) = (link.clone(), work.clone(), tell.clone());
        std::thread::Builder::new().spawn(move || {
            while let Some((job, it)) = work.0.get(work.1.fetch_add(1, Relaxed)) {
                let sent = link.upload(*job, &it.name, &it.path, it.size);
                if tell.send(sent.with_context(|| format!("cannot send {}", it.name))).is_err() {
                    break;
                }
            }
        })?;
    }
    let mut left = parcels.len();
    while left > 0 {
        ensure!(signals.received().next().is_none(), "the sending was interrupted");
        if let Ok(sent) = outcomes.recv_timeout(LOOK) {
            sent?;
            left -= 1;
        }
    }
    Ok(())
}
