//! When to try again, and how fast to hand jobs over.

use std::time::{Duration, Instant};

use crate::config::Rate;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// Submissions go in groups that take about this long, so that a slow link is paid for once.
const GROUP_TIME: Duration = Duration::from_millis(500);
const LARGEST_GROUP: u32 = 32;

/// Something that has failed, and is tried at growing intervals.
#[derive(Default)]
pub struct Trouble {
    pub words: Option<String>,
    delay: Duration,
    until: Option<Instant>,
}

impl Trouble {
    pub fn note(&mut self, words: String) {
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        (self.words, self.until) = (Some(words), Some(Instant::now() + self.delay));
    }

    /// A time by which so many more tries will have been made if each fails, and no further one.
    pub fn time_for(&self, tries: usize) -> Duration {
        let mut delays =
            std::iter::successors(Some(self.delay), |it| Some((*it * 2).min(LONGEST_DELAY)));
        delays.by_ref().take(tries).sum::<Duration>() + delays.next().unwrap_or_default() / 2
    }

    pub fn hasten(&mut self) {
        self.until = None;
    }

    pub fn may_try(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}

pub struct Pace {
    rate: Option<Rate>,
    /// It starts at one and doubles, so that a system which takes none costs little.
    group: u32,
    next: Instant,
}

impl Pace {
    pub fn new(rate: Option<Rate>) -> Pace {
        Pace { rate, group: 1, next: Instant::now() }
    }

    /// For one that only keeps the rate, and so has nothing to learn.
    pub fn steady(rate: Option<Rate>) -> Pace {
        Pace { group: LARGEST_GROUP, ..Pace::new(rate) }
    }

    fn group(&self) -> u32 {
        let by_rate = |rate: Rate| (rate.per_second() * GROUP_TIME.as_secs_f64() / 4.0) as u32;
        self.group.min(self.rate.map_or(u32::MAX, by_rate)).max(1)
    }

    /// How many may be submitted now.
    pub fn allowance(&self) -> u32 {
        if Instant::now() >= self.next { self.group() } else { 0 }
    }

    /// How many to have in hand: a group to send, and one to follow it without delay.
    pub fn window(&self) -> u32 {
        match self.next.saturating_duration_since(Instant::now()) {
            wait if wait > GROUP_TIME => 0,
            _ if self.group == 1 || self.rate.is_some() => self.group(),
            _ => self.group() * 2,
        }
    }

    /// When the allowance is next due, if that is still to come.
    pub fn due(&self) -> Option<Instant> {
        Some(self.next).filter(|next| *next > Instant::now())
    }

    pub fn spend(&mut self, count: usize) {
        let seconds = self.rate.map_or(0.0, |rate| count as f64 / rate.per_second());
        self.next = Instant::now() + Duration::from_secs_f64(seconds);
    }

    pub fn learn(&mut self, accepted: u32, took: Duration) {
        let fitting = (GROUP_TIME.as_secs_f64() * f64::from(accepted) / took.as_secs_f64()) as u32;
        self.group = fitting.min(self.group * 2).clamp(1, LARGEST_GROUP);
    }
}
