//! `[socket]`: how much of a shared site's attention each user may take.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::Megabytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Socket {
    pub max_connections: NonZeroU32,
    /// Of `gres run`, waiting or running.
    pub max_runs: u32,
    pub max_request: Megabytes,
    /// In a second. Those past it are delayed, not refused.
    pub max_rate: NonZeroU32,
}

impl Default for Socket {
    fn default() -> Socket {
        Socket {
            max_connections: const { NonZeroU32::new(256).unwrap() },
            max_runs: 128,
            max_request: Megabytes(64),
            max_rate: const { NonZeroU32::new(2000).unwrap() },
        }
    }
}
