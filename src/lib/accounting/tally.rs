//! What a group of attempts used of the nodes.

use serde::{Deserialize, Serialize};

use super::HOUR_MS;
use crate::control::UsageRecord;

/// The times for which attempts waited.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Waits {
    pub attempts: u64,
    total_ms: u64,
    longest_ms: u64,
}

impl Waits {
    pub(super) fn add(&mut self, wait_ms: u64) {
        self.merge(Waits { attempts: 1, total_ms: wait_ms, longest_ms: wait_ms });
    }

    pub(super) fn merge(&mut self, other: Waits) {
        self.attempts += other.attempts;
        self.total_ms = self.total_ms.saturating_add(other.total_ms);
        self.longest_ms = self.longest_ms.max(other.longest_ms);
    }

    pub fn mean_s(&self) -> Option<f64> {
        ratio(self.total_ms as f64 / 1000.0, self.attempts as f64)
    }

    pub fn longest_s(&self) -> Option<f64> {
        (self.attempts > 0).then(|| self.longest_ms as f64 / 1000.0)
    }

    pub fn hours(&self) -> f64 {
        self.total_ms as f64 / HOUR_MS
    }
}

/// Its sums are floats so that no record can overflow them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Attempts that no retry followed.
    pub jobs: u64,
    /// Attempts that did not succeed.
    pub failed: u64,
    pub waits: Waits,
    core_ms: f64,
    gpu_ms: f64,
    cpu_ms: f64,
    /// The part of `core_ms` whose CPU time is known.
    measured_cpu_ms: f64,
    measured_core_ms: f64,
    /// In KiB times milliseconds, of attempts that asked for memory and were measured.
    memory_asked: f64,
    memory_peak: f64,
}

impl Tally {
    pub(super) fn add(&mut self, record: &UsageRecord) {
        let wall_ms = record.wall_ms() as f64;
        let core_ms = wall_ms * f64::from(record.cores);
        self.jobs += u64::from(!record.retried);
        self.failed += u64::from(record.cause.is_some());
        self.waits.add(record.wait_ms());
        self.core_ms += core_ms;
        self.gpu_ms += wall_ms * record.gpus.count();
        if let Some(cpu_ms) = record.cpu_ms() {
            self.cpu_ms += cpu_ms as f64;
            // Only the first of several nodes is measured.
            if record.nodes > Some(1) {
                return;
            }
            self.measured_cpu_ms += cpu_ms as f64;
            self.measured_core_ms += core_ms;
        }
        // No process has a peak of zero: that is a batch node which could not measure it.
        if let (Some(asked_mb @ 1..), Some(peak_kb @ 1..)) =
            (record.memory_mb, record.peak_memory_kb)
        {
            self.memory_asked += asked_mb as f64 * 1024.0 * wall_ms;
            self.memory_peak += peak_kb as f64 * wall_ms;
        }
    }

    pub(super) fn merge(&mut self, other: Tally) {
        self.jobs += other.jobs;
        self.failed += other.failed;
        self.waits.merge(other.waits);
        self.core_ms += other.core_ms;
        self.gpu_ms += other.gpu_ms;
        self.cpu_ms += other.cpu_ms;
        self.measured_cpu_ms += other.measured_cpu_ms;
        self.measured_core_ms += other.measured_core_ms;
        self.memory_asked += other.memory_asked;
        self.memory_peak += other.memory_peak;
    }

    pub fn core_hours(&self) -> f64 {
        self.core_ms / HOUR_MS
    }

    pub fn gpu_hours(&self) -> f64 {
        self.gpu_ms / HOUR_MS
    }

    pub fn cpu_hours(&self) -> f64 {
        self.cpu_ms / HOUR_MS
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        ratio(self.measured_cpu_ms, self.measured_core_ms)
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        ratio(self.memory_peak, self.memory_asked)
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
