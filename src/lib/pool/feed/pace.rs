//! How slow and how fast a source may be.

use std::time::{Duration, Instant};

use crate::config::Resource;

/// The least time between news, and the length of a pause.
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub struct Timing {
    pub interval: Duration,
    /// How long an answer may take. The rest of the timeout is for trying again.
    pub patience: Duration,
}

impl Timing {
    pub fn of(resource: &Resource) -> Timing {
        Timing { interval: resource.interval(), patience: resource.timeout() * 2 / 3 }
    }

    pub fn strictest(timings: impl Iterator<Item = Timing>) -> Option<Timing> {
        timings.reduce(|a, b| Timing {
            interval: a.interval.min(b.interval),
            patience: a.patience.min(b.patience),
        })
    }

    pub fn usual() -> Timing {
        Timing::of(&Resource::default())
    }
}

/// Finds out a script that loops without sleeping. Output is paid for in time, of which a script
/// can save up a second.
pub struct Throttle {
    paid_until: Instant,
}

impl Throttle {
    const SAVINGS: Duration = Duration::from_secs(1);
    const PER_READ: Duration = Duration::from_millis(20);
    const PER_BYTE: Duration = Duration::from_micros(10);

    pub fn new(now: Instant) -> Throttle {
        Throttle { paid_until: now }
    }

    pub fn is_exceeded_by(&mut self, bytes: usize, now: Instant) -> bool {
        if bytes == 0 {
            return false;
        }
        let cost = Self::PER_READ + Self::PER_BYTE * bytes as u32;
        self.paid_until = (self.paid_until.max(now) + cost).min(now + Self::SAVINGS + TICK);
        self.paid_until > now + Self::SAVINGS
    }
}
