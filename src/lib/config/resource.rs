//! A `[resource.NAME]` stanza: where a shared resource's capacity comes from, and how it is shared.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Period;
use crate::job::{Amount, Denial, Name, Per, serde_as_text};

const INTERVAL_S: u64 = 30;
const LEAST_TIMEOUT_S: u64 = 10;
const DENIED_REQUEUES: u32 = 5;

/// An enum that is written as one of a few words, in any case.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<$name> {
                match text.to_lowercase().as_str() {
                    $($word => Ok($name::$variant),)*
                    _ => bail!("{text:?} is not one of {}", [$($word),*].join(", ")),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self { $($name::$variant => $word,)* })
            }
        }
        serde_as_text!($name);
    };
}

words! {
    Source {
        Fixed "fixed",
        Elim "elim",
        Flexlm "flexlm",
        Rlm "rlm",
    }
}

words! {
    /// What the number that a script prints stands for.
    Reports {
        Total "total",
        Free "free",
        Used "used",
    }
}

words! {
    Policy {
        Fair "fair",
        Even "even",
        Compete "compete",
    }
}

/// Every key is optional, so that a stanza can be laid over what a policy file says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The capacity. Where a script reports the total, the lower of the two counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<Amount>,
    /// An ELIM script to run, besides those that are found by their names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<Reports>,
    /// Of licences: `port@host`, or a licence file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The server's name for it, if that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// A line of shell that prints the server's status, in place of the usual command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<Per>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_exit_codes: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_requeues: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_delay: Option<Period>,
    /// Of clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shares: Option<BTreeMap<String, Amount>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project_shares: Option<BTreeMap<String, Amount>>,
}

impl Resource {
    /// Refuses keys that contradict each other, or that could have no effect.
    pub fn validate(&self) -> Result<()> {
        let from_server = matches!(self.source, Some(Source::Flexlm | Source::Rlm));
        let server_keys = [&self.server, &self.feature, &self.command];
        ensure!(
            from_server || server_keys.iter().all(|key| key.is_none()),
            "server, feature and command need source = \"flexlm\" or \"rlm\""
        );
        ensure!(
            !from_server || self.server.is_some() != self.command.is_some(),
            "give either server = \"PORT@HOST\" or a command that prints the server's status"
        );
        ensure!(!from_server || self.total.is_none(), "the licence server gives the total");
        ensure!(
            self.source.is_none_or(|source| source == Source::Elim)
                || (self.script.is_none() && self.reports.is_none()),
            "script and reports need source = \"elim\""
        );
        ensure!(
            self.source != Some(Source::Fixed) || self.interval.or(self.timeout).is_none(),
            "a fixed capacity has no interval or timeout"
        );
        ensure!(
            self.interval.is_none_or(|it| it.0 > 0) && self.timeout.is_none_or(|it| it.0 > 0),
            "interval and timeout must be at least 1s"
        );
        ensure!(
            self.interval.zip(self.timeout).is_none_or(|(every, limit)| limit.0 > every.0),
            "timeout must be longer than interval"
        );
        ensure!(
            self.headroom.zip(self.total).is_none_or(|(headroom, total)| headroom <= total),
            "headroom is more than the total"
        );
        let shares = [&self.shares, &self.project_shares].into_iter().flatten().flatten();
        if let Some((name, _)) = shares.clone().find(|(_, share)| share.is_zero()) {
            bail!("the share of {name:?} must be more than 0");
        }
        ensure!(
            shares.count() == 0 || self.policy.is_none_or(|policy| policy == Policy::Fair),
            "shares and project_shares need policy = \"fair\""
        );
        let codes = self.denied_exit_codes.as_deref().unwrap_or_default();
        ensure!(!codes.contains(&0), "denied_exit_codes: 0 is success");
        ensure!(
            !codes.is_empty() || (self.denied_requeues.is_none() && self.denied_delay.is_none()),
            "denied_requeues and denied_delay need denied_exit_codes"
        );
        Ok(())
    }

    /// This, with what it leaves out taken from `below`.
    pub fn over(&self, below: &Resource) -> Resource {
        macro_rules! merged {
            ($($key:ident)*) => {
                Resource { $($key: self.$key.clone().or_else(|| below.$key.clone())),* }
            };
        }
        let merged = merged!(
            description source total script reports server feature command interval timeout
            headroom per release policy denied_exit_codes denied_requeues denied_delay shares
            project_shares
        );
        let is_fixed = below.source == Some(Source::Fixed);
        let scripted = self.script.is_some()
            || self.reports.is_some()
            || (is_fixed && self.interval.is_some());
        let scripted = scripted.then_some(Source::Elim);
        Resource { source: self.source.or(scripted).or(merged.source), ..merged }
    }

    pub fn source(&self) -> Source {
        let scripted = self.script.is_some() || self.reports.is_some() || self.interval.is_some();
        let fixed = self.total.is_some() && !scripted;
        self.source.unwrap_or(if fixed { Source::Fixed } else { Source::Elim })
    }

    /// Whether it has a program to run or a server to ask.
    pub fn names_a_source(&self) -> bool {
        self.script.is_some() || self.server.is_some() || self.command.is_some()
    }

    /// How often a new value is expected.
    pub fn interval(&self) -> Duration {
        let fitting = self.timeout.map_or(INTERVAL_S, |limit| (limit.0 / 3).clamp(1, INTERVAL_S));
        Duration::from_secs(self.interval.map_or(fitting, |it| it.0))
    }

    /// The age at which a value is stale.
    pub fn timeout(&self) -> Duration {
        let usual = (self.interval() * 3).max(Duration::from_secs(LEAST_TIMEOUT_S));
        self.timeout.map_or(usual, |it| Duration::from_secs(it.0))
    }

    pub fn policy(&self) -> Policy {
        self.policy.unwrap_or(Policy::Fair)
    }

    /// Whether a suspended job gives it back.
    pub fn is_released(&self) -> bool {
        self.release.unwrap_or(true)
    }

    pub fn denial(&self, name: &Name) -> Option<Denial> {
        Some(Denial {
            resource: name.clone(),
            exit_codes: self.denied_exit_codes.clone().filter(|codes| !codes.is_empty())?,
            requeues: self.denied_requeues.unwrap_or(DENIED_REQUEUES),
            // By then the server has been asked again, and shows who took the seat.
            delay_s: self.denied_delay.map_or(self.interval().as_secs(), |it| it.0),
        })
    }
}
