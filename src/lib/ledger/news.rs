//! What scripts and licence servers tell the ledger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Reports;
use crate::job::{Amount, Name, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum News {
    /// The latest value of every name that this run of a script has reported.
    Values {
        values: BTreeMap<Name, Amount>,
        /// What they stand for, going by the script's name. A resource may say otherwise.
        reports: Reports,
    },
    /// One answer of a licence server, by resource. An error says why the answer has no count.
    Licences {
        /// When the server was asked.
        asked: Time,
        features: BTreeMap<Name, Result<Feature, String>>,
    },
    /// The source is dead, hung or garbled, and so its values are stale.
    Fault(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    /// None if the server sets no limit.
    pub total: Option<Amount>,
    /// As the server counts it, which need not be the sum of the checkouts.
    pub in_use: Amount,
    pub checkouts: Vec<Checkout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// The same in every answer for as long as the checkout lasts.
    pub id: u32,
    pub user: String,
    pub host: String,
    pub amount: Amount,
}
