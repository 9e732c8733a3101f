//! What a job asks of its site besides room and files: software, and word of how it is doing.

use serde::{Deserialize, Serialize};

use super::State;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RteRequest {
    /// With any operator but `=` in front, as in `>=APPS/X-1.2`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub address: String,
    /// Mail is sent as the job enters each of these.
    pub states: Vec<State>,
}
