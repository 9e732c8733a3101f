//! `[fair_share]` and `[per_user]`: how a site is divided, and how much of it one user may have.

use serde::{Deserialize, Serialize};

use super::{Config, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FairShare {
    pub half_life: Period,
}

impl Default for FairShare {
    fn default() -> FairShare {
        FairShare { half_life: Period(7 * 24 * 3600) }
    }
}

/// Each task of an array counts as a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserLimits {
    pub max_running: Option<u32>,
    pub max_running_cores: Option<u32>,
    pub max_waiting: Option<u32>,
}

impl Config {
    pub fn limits_of(&self, user: &str) -> UserLimits {
        let Some(own) = self.user.get(user) else { return self.per_user };
        UserLimits {
            max_running: own.max_running.or(self.per_user.max_running),
            max_running_cores: own.max_running_cores.or(self.per_user.max_running_cores),
            max_waiting: own.max_waiting.or(self.per_user.max_waiting),
        }
    }

    /// Whether usage is kept. A personal site is spared that unless it asks for it.
    pub fn keeps_shares(&self, is_shared: bool) -> bool {
        is_shared
            || !self.account.is_empty()
            || !self.user.is_empty()
            || self.per_user != UserLimits::default()
            || self.fair_share != FairShare::default()
    }
}
