//! What a `gres run` asks of the pool, and how closely it follows the line.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::job::{Name, Needs};
use crate::ledger::{Ask, DEFAULT_PROJECT, Ledger, Size};

/// What limits on queues take the command's queue to be.
const QUEUE: &str = "gres-run";
pub const LEAST_LEASE_S: u64 = 10;
/// Behind this many like requests, a waiter looks now and then instead of at every change.
const NEAR_THE_FRONT: usize = 8;
const REST_PER_ROW: Duration = Duration::from_millis(500);

/// As its user wrote it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub needs: Needs,
    pub account: Option<String>,
    pub cores: NonZeroU32,
    pub memory_mb: Option<u64>,
    pub cluster: Option<Name>,
    pub lease_s: u64,
}

impl Order {
    pub fn settle(&self, ledger: &Ledger, user: &str, notes: &mut Vec<String>) -> Result<Ask> {
        let (cores, mut warnings) = (self.cores.get(), Vec::new());
        let ask = Ask {
            user: user.into(),
            project: self.account.as_deref().unwrap_or(DEFAULT_PROJECT).into(),
            queue: QUEUE.into(),
            needs: self.needs.clone(),
            size: Some(Size { cores, memory_mb: self.memory_mb.unwrap_or(0) }),
        };
        let needs = super::settle(ledger, ask.clone(), cores, 1, &mut warnings)?.needs;
        notes.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
        Ok(Ask { needs, ..ask })
    }
}

/// How long a member that waits may look away. Zero near the front of the line.
pub fn rest_in_line(ledger: &Ledger, member: &str) -> Duration {
    REST_PER_ROW * (ledger.waiters_ahead(member) / NEAR_THE_FRONT).min(8) as u32
}
