//! What a pilot makes of its round trips: how many bytes and jobs to have on their way.

use std::time::Duration;

use crate::wire::transfer::{MAX_PIECE_BYTES, MAX_WINDOW};

/// The most that files should add to the way of a control message.
const TOLERATED_DELAY: Duration = Duration::from_millis(100);
const LEAST_WINDOW: u64 = 32 << 10;
/// For the manager to record an end and a start.
const MANAGER_TURN: Duration = Duration::from_millis(20);
/// Of a slot's time, what may be lost rather than bind jobs early.
const TOLERATED_LOSS: f64 = 0.02;
const MAX_AHEAD: f64 = 32.0;

/// It doubles with each round trip, until answers show that something queues on the way.
pub struct Window {
    pub bytes: u64,
    quickest: Duration,
}

impl Default for Window {
    fn default() -> Window {
        Window { bytes: 2 * LEAST_WINDOW, quickest: Duration::MAX }
    }
}

impl Window {
    pub fn piece(&self) -> u64 {
        (self.bytes / 8).clamp(LEAST_WINDOW / 4, MAX_PIECE_BYTES)
    }

    pub fn note_round_trip(&mut self, took: Duration) {
        self.quickest = self.quickest.min(took);
    }

    /// `flying` includes the `cost` of the request that has been answered.
    pub fn note_answer(&mut self, cost: u64, took: Duration, flying: u64) {
        self.note_round_trip(took);
        if took - self.quickest > TOLERATED_DELAY {
            self.bytes = self.bytes.saturating_sub(cost / 2).max(LEAST_WINDOW);
        } else if flying >= self.bytes / 2 {
            let is_close = took - self.quickest > TOLERATED_DELAY / 4;
            self.bytes = (self.bytes + if is_close { cost / 8 } else { cost }).min(MAX_WINDOW);
        }
    }
}

#[derive(Default)]
pub struct Pace {
    round_trip: Duration,
    /// None until a job has ended, and after one has outlasted all expectation.
    usual_job: Option<Duration>,
}

impl Pace {
    pub fn note_round_trip(&mut self, took: Duration) {
        self.round_trip =
            if self.round_trip.is_zero() { took } else { (self.round_trip + took) / 2 };
    }

    pub fn note_job(&mut self, took: Duration) {
        // One long job must not hide for long that the next ones are short.
        let recent = self.usual_job.map_or(took, |usual| (usual * 3 + took) / 4);
        self.usual_job = Some(recent.min(took * 4 + self.turnaround()));
    }

    pub fn forget_jobs(&mut self) {
        self.usual_job = None;
    }

    /// From a job's end until the one that the manager sends in its place is ready. Its output goes
    /// home, its end is answered, and the new one's inputs are listed and read.
    fn turnaround(&self) -> Duration {
        4 * self.round_trip + MANAGER_TURN
    }

    /// For each core.
    pub fn ahead(&self) -> u32 {
        let gap = self.usual_job.map_or(0.0, |it| self.turnaround().div_duration_f64(it));
        if gap < TOLERATED_LOSS { 0 } else { (gap + 0.25).ceil().min(MAX_AHEAD) as u32 }
    }

    /// How long a job may wait here before another pilot is likely to be quicker.
    pub fn patience(&self) -> Duration {
        let line = self.usual_job.unwrap_or_default() * (self.ahead() + 1);
        Duration::from_secs(1) + self.turnaround() + 2 * line
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Gives the share of the line that the last ten seconds used, and their longest queue.
    fn transfer(bytes_per_s: f64, round_trip_s: f64) -> (f64, f64) {
        let (mut window, mut flying) = (Window::default(), VecDeque::new());
        let (mut now, mut line_free, mut moved, mut worst) = (0.0, 0.0, 0, 0.0);
        window.note_round_trip(Duration::from_secs_f64(round_trip_s));
        while now < 15.0 {
            let mut load: u64 = flying.iter().map(|(_, _, cost)| cost).sum();
            while load < window.bytes {
                line_free = f64::max(line_free, now) + window.piece() as f64 / bytes_per_s;
                flying.push_back((now, line_free + round_trip_s, window.piece()));
                load += window.piece();
            }
            let (sent, answered, cost) = flying.pop_front().unwrap();
            now = answered;
            window.note_answer(cost, Duration::from_secs_f64(now - sent), load);
            if now > 5.0 {
                (moved, worst) = (moved + cost, f64::max(worst, now - sent - round_trip_s));
            }
        }
        (moved as f64 / 10.0 / bytes_per_s, worst)
    }

    #[test]
    fn the_window_fills_any_line_and_bloats_none() {
        for (bytes_per_s, round_trip_s) in
            [(125e3, 0.02), (125e3, 0.3), (2e6, 0.3), (40e6, 0.3), (100e6, 0.001)]
        {
            let (used, queue_s) = transfer(bytes_per_s, round_trip_s);
            assert!(
                used > 0.85 && queue_s < 0.35,
                "{bytes_per_s} {round_trip_s}: {used} {queue_s}"
            );
        }
    }

    #[test]
    fn only_short_jobs_are_asked_for_ahead() {
        let mut pace = Pace::default();
        pace.note_round_trip(Duration::from_millis(300));
        let aheads = [1, 3600, 1, 1].map(|seconds| {
            pace.note_job(Duration::from_secs(seconds));
            pace.ahead()
        });
        assert_eq!(aheads, [2, 0, 1, 1]);
    }
}
