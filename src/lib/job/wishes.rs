//! What a job asks of its site besides room and files: software, and word of how it is doing.

use serde::{Deserialize, Deserializer, Serialize};

use super::State;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RteRequest {
    /// With any operator but `=` in front, as in `>=APPS/X-1.2`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
}

/// A list in which a request without arguments may be just its name.
pub(super) fn requests<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<RteRequest>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = r#"expected a name, or {"name": "...", "arguments": [...]}"#)]
    enum Written {
        Name(String),
        Whole(RteRequest),
    }

    let requests = Vec::deserialize(input)?.into_iter().map(|written| match written {
        Written::Name(name) => RteRequest { name, arguments: Vec::new() },
        Written::Whole(request) => request,
    });
    Ok(requests.collect())
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub address: String,
    /// Mail is sent as the job enters each of these.
    pub states: Vec<State>,
}
