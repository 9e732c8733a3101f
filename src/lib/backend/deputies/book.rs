//! The attempts that one user's deputy has: all that it may speak of, and what its successor is told.
//!
//! What a deputy says comes from files that its user can write, so nothing in it is taken on trust.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Instruction, Parcel};
use crate::job::units::{MAX_MEGABYTES, MAX_SECONDS};
use crate::job::{AttemptId, Handover, Outcome, Time, Usage, printable};
use crate::wire::courier::{News, Window};
use crate::wire::worker::{Control, Report};

const MAX_NAME_CHARS: usize = 255;
const MAX_WORDS_CHARS: usize = 2000;
const MAX_WINDOW: u32 = 128;
const MAX_REST: Duration = Duration::from_secs(3600);

struct Entry {
    handover: Handover,
    started: Option<Time>,
    /// Only if its files travel.
    parcel: Option<Arc<Parcel>>,
    wish: Option<Control>,
}

#[derive(Default)]
pub struct Book(BTreeMap<AttemptId, Entry>);

fn clip(text: &str, limit: usize) -> String {
    text.chars().take(limit).collect()
}

fn name(text: &str) -> String {
    clip(&printable(text), MAX_NAME_CHARS)
}

pub fn words(text: String) -> String {
    clip(&text, MAX_WORDS_CHARS)
}

/// So that no sum of them overflows.
fn bounded(usage: Usage) -> Usage {
    let [wall_ms, user_ms, system_ms] =
        [usage.wall_ms, usage.user_ms, usage.system_ms].map(|it| it.min(MAX_SECONDS * 1000));
    Usage { wall_ms, user_ms, system_ms, peak_memory_kb: usage.peak_memory_kb.min(MAX_MEGABYTES) }
}

impl Book {
    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn note(&mut self, instruction: &Instruction) {
        let (attempt, handover, started, parcel) = match instruction {
            Instruction::Submit(parcel, handover) => {
                (parcel.start.attempt, handover, None, Some(parcel))
            }
            Instruction::Track { attempt, handover, started, parcel } => {
                (*attempt, handover, *started, parcel.as_ref())
            }
            Instruction::Control(attempt, control) => {
                return self.0.get_mut(attempt).into_iter().for_each(|it| it.wish = Some(*control));
            }
            Instruction::Acknowledge(_) | Instruction::Wanted(_) => return,
        };
        let parcel = parcel.filter(|it| it.unseen.is_some()).cloned();
        self.0.insert(attempt, Entry { handover: handover.clone(), started, parcel, wish: None });
    }

    /// For a new deputy. It submits none of them, since the last may have.
    pub fn briefing(&self) -> impl Iterator<Item = Instruction> {
        self.0.iter().flat_map(|(&attempt, Entry { handover, started, parcel, wish })| {
            let (handover, started, parcel) = (handover.clone(), *started, parcel.clone());
            let track = Instruction::Track { attempt, handover, started, parcel };
            std::iter::once(track).chain(wish.map(|it| Instruction::Control(attempt, it)))
        })
    }

    /// None for what is not about this user's attempts, or has been said before.
    pub fn vet(&mut self, news: News, now: Time) -> Option<News> {
        Some(match news {
            News::Window(it) => News::Window(Window { size: it.size.min(MAX_WINDOW), ..it }),
            News::Handed { attempt, id } => {
                let entry = self.0.get_mut(&attempt).filter(|it| it.handover.id.is_none())?;
                News::Handed { attempt, id: entry.handover.id.insert(name(&id)).clone() }
            }
            News::Started { attempt, node, at } => {
                let entry = self.0.get_mut(&attempt).filter(|it| it.started.is_none())?;
                News::Started { attempt, node: name(&node), at: *entry.started.insert(at.min(now)) }
            }
            News::Ended(Report { attempt, ended, outcome, .. }) => {
                let started = self.0.remove(&attempt)?.started.unwrap_or(now);
                let (message, usage) = (outcome.message.map(words), outcome.usage.map(bounded));
                let outcome = Outcome { message, usage, ..outcome };
                News::Ended(Report {
                    attempt,
                    started,
                    ended: ended.min(now).max(started),
                    outcome,
                })
            }
            News::Returned { attempt, why, rest } => {
                self.0.remove(&attempt)?;
                News::Returned { attempt, why: why.map(words), rest: rest.min(MAX_REST) }
            }
        })
    }

    pub fn vet_remarks(&self, remarks: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let tokens: HashSet<_> = self.0.values().map(|it| &it.handover.token).collect();
        let own = remarks.into_iter().filter(|(token, _)| tokens.contains(token));
        own.map(|(token, remark)| (token, clip(&remark, MAX_NAME_CHARS))).collect()
    }

    /// Ends them all.
    pub fn give_up(&mut self, outcome: &Outcome, now: Time) -> impl Iterator<Item = News> {
        std::mem::take(&mut self.0).into_iter().map(move |(attempt, entry)| {
            let started = entry.started.unwrap_or(now);
            News::Ended(Report { attempt, started, ended: now, outcome: outcome.clone() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::JobId;

    #[test]
    fn a_deputy_is_heard_once_about_its_own_attempts_and_within_bounds() {
        let [own, other] =
            [1, 2].map(|job| AttemptId { id: JobId { job, task: None }, attempt: 1 });
        let (mut book, now) = (Book::default(), Time::from_millis(5000));
        let handover = Handover::new("g", "", "");
        book.note(&Instruction::Track { attempt: own, handover, started: None, parcel: None });
        book.note(&Instruction::Control(own, Control::Cancel));
        let long = || "x".repeat(100_000);
        let story = |attempt| {
            let outcome = Outcome { message: Some(long()), ..Outcome::default() };
            [
                News::Handed { attempt, id: long() },
                News::Started { attempt, node: long(), at: Time::NEVER },
                News::Ended(Report { attempt, started: Time::ZERO, ended: Time::NEVER, outcome }),
                News::Returned { attempt, why: None, rest: Duration::MAX },
            ]
        };
        assert!(story(other).into_iter().all(|it| book.vet(it, now).is_none()));

        let [handed, started, ended, _] = story(own);
        let node = "x".repeat(MAX_NAME_CHARS);
        assert_eq!(book.vet(handed, now), Some(News::Handed { attempt: own, id: node.clone() }));
        assert_eq!(book.vet(started, now), Some(News::Started { attempt: own, node, at: now }));
        assert!(story(own).into_iter().take(2).all(|it| book.vet(it, now).is_none()));
        assert!(matches!(
            &Vec::from_iter(book.briefing())[..],
            [Instruction::Track { started: Some(_), .. }, Instruction::Control(_, Control::Cancel)]
        ));
        let Some(News::Ended(report)) = book.vet(ended, now) else { panic!("its end was refused") };
        assert_eq!((report.started, report.ended), (now, now));
        assert_eq!(report.outcome.message.map(|it| it.len()), Some(MAX_WORDS_CHARS));
        assert!(story(own).into_iter().all(|it| book.vet(it, now).is_none()));
    }
}
