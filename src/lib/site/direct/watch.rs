//! Waiting for jobs: on the manager's socket, and by polling the files when there is none.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Direct;
use crate::job::JobId;
use crate::site::presence::{self, Presence};
use crate::sys::channel::Channel;
use crate::wire::manager::{Answer, Ask, Progress};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A client that has gone is noticed only when it is answered.
const MAX_PATIENCE: Duration = Duration::from_secs(60);

type News = Vec<Result<Progress, (JobId, String)>>;

#[derive(Default)]
pub struct Watch {
    pending: BTreeSet<JobId>,
    /// The pending jobs that the manager has not been asked about.
    unasked: BTreeSet<JobId>,
    /// Absent or hidden, and not told of yet.
    unknown: BTreeSet<JobId>,
    /// The pending jobs that the caller may only see.
    foreign: BTreeSet<JobId>,
    manager: Option<Channel>,
    /// When the files were last read; they are not read again at once.
    polled: Option<Instant>,
}

impl Watch {
    pub fn len(&self) -> usize {
        self.pending.len() + self.unknown.len()
    }
}

impl Direct {
    /// Gives those that the caller sees. One that does not exist yet may come to be hidden.
    fn sift(&mut self, ids: Vec<JobId>) -> Result<Vec<JobId>> {
        let (mut seen, new): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| self.watch.pending.contains(id));
        let Some((first, last)) = new.iter().min().zip(new.iter().max()) else { return Ok(seen) };
        let mut view = self.control.sound_view(first.job..=last.job)?;
        for id in new {
            match view.get_even_if_cleaned(id.job)?.filter(|job| self.rights.sees(&job.class)) {
                Some(job) => {
                    self.watch.foreign.extend((!self.rights.owns(&job.class)).then_some(id));
                    seen.push(id);
                }
                None => drop(self.watch.unknown.insert(id)),
            }
        }
        Ok(seen)
    }

    pub(in crate::site) fn watch(&mut self, ids: Vec<JobId>) -> Result<()> {
        let ids = if self.rights.is_operator { ids } else { self.sift(ids)? };
        self.watch.pending.extend(&ids);
        self.watch.unasked.extend(ids);
        self.watch.polled = None;
        Ok(())
    }

    pub(in crate::site) fn progress(&mut self, patience_ms: u64) -> Result<News> {
        let deadline = Instant::now() + Duration::from_millis(patience_ms).min(MAX_PATIENCE);
        let unknown = std::mem::take(&mut self.watch.unknown).into_iter();
        let mut news = News::from_iter(unknown.map(|id| Err((id, self.unknown(id)))));
        while news.is_empty() && !self.watch.pending.is_empty() {
            if let Some(due) = self.watch.polled.take().map(|polled| polled + POLL_INTERVAL) {
                std::thread::sleep(due.min(deadline).saturating_duration_since(Instant::now()));
            }
            if self.watch.manager.is_none() {
                self.reconnect(&mut news)?;
            }
            self.listen(deadline, &mut news)?;
            if Instant::now() >= deadline {
                break;
            }
        }
        let Watch { foreign, pending, .. } = &mut self.watch;
        for progress in news.iter_mut().flatten().filter(|it| foreign.contains(&it.id)) {
            progress.failure = None;
        }
        foreign.retain(|id| pending.contains(id));
        Ok(news)
    }

    fn reconnect(&mut self, news: &mut News) -> Result<()> {
        self.watch.unasked = self.watch.pending.clone();
        if !self.control.is_guest() {
            self.watch.manager = Channel::connect(&self.control.manager_socket())?;
        }
        if self.watch.manager.is_some() {
            return Ok(());
        }
        self.poll(Vec::from_iter(self.watch.pending.iter().copied()), news)?;
        if !self.watch.pending.is_empty()
            && !self.control.is_guest()
            && presence::wake(&self.control)? != Presence::Stopped
        {
            self.watch.manager = presence::connect(&self.control, POLL_INTERVAL)?;
            self.watch.polled = None;
        }
        Ok(())
    }

    fn listen(&mut self, deadline: Instant, news: &mut News) -> Result<()> {
        let Watch { manager: Some(manager), pending, unasked, .. } = &mut self.watch else {
            return Ok(());
        };
        if !unasked.is_empty() {
            manager.send(&Ask::Watch(Vec::from_iter(std::mem::take(unasked))));
        }
        let mut elsewhere = Vec::new();
        let mut next = if news.is_empty() { manager.receive(Some(deadline)) } else { None };
        while let Some(answer) = next {
            match answer {
                Answer::Progress(progress) if pending.contains(&progress.id) => {
                    if progress.has_ended() {
                        pending.remove(&progress.id);
                    }
                    news.push(Ok(progress));
                }
                Answer::NotHeld(ids) => elsewhere.extend(ids),
                _ => {}
            }
            next = manager.take();
        }
        if manager.is_closed() {
            (self.watch.manager, self.watch.polled) = (None, Some(Instant::now()));
        }
        self.poll(elsewhere, news)
    }

    /// Reads jobs, given in order, from the index.
    fn poll(&mut self, mut ids: Vec<JobId>, news: &mut News) -> Result<()> {
        ids.retain(|id| self.watch.pending.contains(id));
        ids.sort();
        let Some((first, last)) = ids.first().zip(ids.last()) else { return Ok(()) };
        let jobs = first.job..=last.job;
        self.record_spooled_results()?;
        let mut view = self.control.sound_view(jobs)?;
        for id in ids {
            let progress =
                view.get_even_if_cleaned(id.job)?.and_then(|job| Progress::of(job, id.task));
            if progress.as_ref().is_none_or(Progress::has_ended) {
                self.watch.pending.remove(&id);
                self.watch.unasked.remove(&id);
            } else {
                self.watch.unasked.insert(id);
                self.watch.polled = Some(Instant::now());
            }
            news.push(progress.ok_or_else(|| (id, self.unknown(id))));
        }
        Ok(())
    }
}
