//! How much of one shared resource a group of attempts held, moment by moment.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::HOUR_MS;
use super::tally::Waits;
use crate::control::UsageRecord;
use crate::job::{Amount, Time};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Held {
    pub hours: f64,
    /// The part of `hours` for which the holders still waited in a batch system.
    pub queued_hours: f64,
    pub peak: Amount,
    pub hours_at_peak: f64,
    /// Of the attempts that were granted it within the period.
    pub waits: Waits,
}

#[derive(Default)]
pub struct Holding {
    /// When each amount was taken, and when given back.
    taken: Vec<(Time, Amount)>,
    freed: Vec<(Time, Amount)>,
    unit_ms: f64,
    queued_unit_ms: f64,
    waits: Waits,
}

impl Holding {
    /// Counts only what lies within the period.
    pub fn add(&mut self, record: &UsageRecord, amount: Amount, period: Range<Time>) {
        let booked = record.booked();
        if period.contains(&booked) {
            self.waits.add(booked.since(record.eligible()).as_millis() as u64);
        }
        let (from, to) = (booked.max(period.start), record.ended.min(period.end));
        if from < to {
            let until = |end: Time| end.since(from).as_millis() as f64 * amount.units();
            self.unit_ms += until(to);
            self.queued_unit_ms += until(record.started.min(to));
            self.taken.push((from, amount));
            self.freed.push((to, amount));
        }
    }

    pub fn merge(&mut self, other: Holding) {
        self.taken.extend(other.taken);
        self.freed.extend(other.freed);
        self.unit_ms += other.unit_ms;
        self.queued_unit_ms += other.queued_unit_ms;
        self.waits.merge(other.waits);
    }

    pub fn conclude(mut self) -> Held {
        // They are nearly in order, which the stable sort is quick with.
        self.taken.sort_by_key(|(time, _)| *time);
        self.freed.sort_by_key(|(time, _)| *time);
        let (mut level, mut peak, mut at_peak_ms) = (Amount::ZERO, Amount::ZERO, 0);
        let (mut taken, mut rose) = (self.taken.into_iter().peekable(), Time::ZERO);
        for (time, amount) in self.freed {
            // A seat that passes from one job to the next in the same instant is one seat.
            while let Some((when, more)) = taken.next_if(|(when, _)| *when < time) {
                (level, rose) = (level + more, when);
            }
            if level > peak {
                (peak, at_peak_ms) = (level, 0);
            }
            if level == peak {
                at_peak_ms += time.since(rose).as_millis();
            }
            (level, rose) = (level - amount, time);
        }
        Held {
            hours: self.unit_ms / HOUR_MS,
            queued_hours: self.queued_unit_ms / HOUR_MS,
            peak,
            hours_at_peak: at_peak_ms as f64 / HOUR_MS,
            waits: self.waits,
        }
    }
}
