//! `[export.NAME]`: where usage records are sent, and in what form.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordFormat {
    ApelIndividual,
    ApelSummary,
    Car,
    Ogf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub format: RecordFormat,
    /// A directory or a URL.
    pub to: String,
    /// The site's name at the receiver.
    pub site: Option<String>,
    /// For jobs that have none.
    pub vo: Option<String>,
    /// Only the jobs of these are sent.
    pub vos: Option<Vec<String>>,
    /// Records in one message.
    pub batch_size: Option<std::num::NonZeroUsize>,
}
