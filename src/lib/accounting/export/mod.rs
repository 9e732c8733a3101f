//! Sending usage records to a target. A message is delivered durably before the note that it was,
//! so a crash or an outage repeats at most one, and loses none.

mod apel;
mod completed;
mod directory;
mod endpoint;
mod xml;

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, bail};

use crate::config::{Config, Export, RecordFormat};
use crate::control::{Control, Exported, Month, Scribe, Sent};
use crate::job::Time;
use completed::{Completed, Origin};

const BATCH_SIZE: usize = 500;

#[derive(Default)]
pub struct Order<'a> {
    /// What ended then is sent even if it has been before.
    pub again: Option<Range<Time>>,
    /// Takes the messages in the target's place, and nothing is noted.
    pub rehearsal: Option<&'a mut dyn Write>,
}

/// What a run has done, whether or not it came to its end.
#[derive(Default)]
pub struct Done {
    /// Another run is at work on this target.
    pub was_busy: bool,
    pub records: u64,
    pub messages: u64,
    pub complaints: Vec<String>,
}

type Deliver<'a> = Box<dyn FnMut(&[u8]) -> Result<()> + 'a>;

struct Run<'a> {
    control: &'a Control,
    name: &'a str,
    export: &'a Export,
    origin: &'a Origin<'a>,
    again: Option<Range<Time>>,
    deliver: Deliver<'a>,
    is_rehearsal: bool,
    exported: Exported,
    done: &'a mut Done,
}

/// Sends what is due to one target.
pub fn send(
    control: &Control,
    config: &Config,
    (name, export): (&str, &Export),
    order: Order,
    done: &mut Done,
) -> Result<()> {
    if let Some(home) = control.home().filter(|_| control.is_guest()) {
        bail!("only {home}, the home of {}, may export; run it there", control.root().display());
    }
    let origin = Origin::new(config, export, control.site_id())?;
    let is_rehearsal = order.rehearsal.is_some();
    let deliver: Deliver = match order.rehearsal {
        Some(out) => Box::new(move |message| Ok(out.write_all(message)?)),
        None if export.scheme().is_some() => {
            let endpoint = endpoint::Endpoint::new(export, control.root())?;
            Box::new(move |message| endpoint.post(message))
        }
        None => {
            let directory = directory::Directory::new(export, control.root());
            Box::new(move |message| directory.put(message))
        }
    };
    if !control.exists() {
        return Ok(());
    }
    let lock =
        (!is_rehearsal).then(|| control.lock_export(name, order.again.is_some())).transpose()?;
    if matches!(lock, Some(None)) {
        done.was_busy = true;
        return Ok(());
    }
    // This also restores what a loss of power took from the files, which are then the whole truth.
    Scribe::new(control).catch_up()?;
    let exported = control.exported(name)?.unwrap_or_else(|| {
        done.complaints.push("the note of what was sent is damaged; all is sent again".into());
        Exported::default()
    });
    let (origin, again) = (&origin, order.again);
    let mut run =
        Run { control, name, export, origin, again, deliver, is_rehearsal, exported, done };
    control.months()?.into_iter().try_for_each(|month| run.send_month(month))
}

impl Run<'_> {
    fn send_month(&mut self, month: Month) -> Result<()> {
        let before = self.exported.months.get(&month).copied().unwrap_or_default();
        let again = self.again.clone().filter(|period| month.overlaps(period));
        let Some(file) = self.control.open_month(month)? else { return Ok(()) };
        if file.length == before.bytes && again.is_none() {
            return Ok(());
        }
        let (format, origin) = (self.export.format, self.origin);
        let batch_size = self.export.batch_size.map_or(BATCH_SIZE, usize::from);
        let (mut summaries, mut batch, mut sent) = (apel::Summaries::default(), Vec::new(), before);
        let damage = file.visit(0..file.length, |record| {
            sent.seq = sent.seq.max(record.seq);
            let is_due = record.seq > before.seq
                || again.as_ref().is_some_and(|period| period.contains(&record.ended));
            let is_wanted = is_due || format.is_apel();
            let Some(job) = is_wanted.then(|| origin.complete(record)).flatten() else {
                return Ok(());
            };
            summaries.add(&job);
            if is_due && format != RecordFormat::ApelSummary {
                batch.push(job);
            }
            if batch.len() == batch_size {
                self.send_jobs(&mut batch)?;
                self.note(month, sent)?;
            }
            Ok(())
        })?;
        if !batch.is_empty() {
            self.send_jobs(&mut batch)?;
            self.note(month, sent)?;
        }
        if format == RecordFormat::ApelSummary {
            for (message, records) in summaries.messages(origin, month, batch_size) {
                self.send(message.as_bytes(), records)?;
            }
        }
        if let Some(message) = summaries.sync(origin, month).filter(|_| format.is_apel()) {
            self.send(message.as_bytes(), 0)?;
        }
        let damaged = damage.as_ref().map_or(0, |damage| damage.lines);
        // Once, or cron would mail it every time.
        let news = damage.filter(|_| damaged > before.damaged || again.is_some());
        self.done.complaints.extend(news.map(|damage| damage.to_string()));
        self.note(month, Sent { bytes: file.length, damaged, ..sent })
    }

    fn send_jobs(&mut self, jobs: &mut Vec<Completed>) -> Result<()> {
        let message = match self.export.format {
            RecordFormat::Car => xml::car(self.origin, jobs)?,
            RecordFormat::Ogf => xml::ogf(self.origin, jobs)?,
            _ => apel::individual(self.origin, jobs).into(),
        };
        self.send(&message, jobs.drain(..).len())
    }

    fn send(&mut self, message: &[u8], records: usize) -> Result<()> {
        (self.deliver)(message)?;
        self.done.messages += 1;
        self.done.records += records as u64;
        Ok(())
    }

    fn note(&mut self, month: Month, sent: Sent) -> Result<()> {
        self.exported.months.insert(month, sent);
        if self.is_rehearsal {
            Ok(())
        } else {
            self.control.note_exported(self.name, &self.exported)
        }
    }
}
