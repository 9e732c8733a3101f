//! What a job asks of its site besides room and files: software, and word of how it is doing.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Bytes, State};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RteRequest {
    /// With any operator but `=` in front, as in `>=APPS/X-1.2`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
}

/// The name and the arguments, quoted as in a shell.
impl FromStr for RteRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<RteRequest> {
        let mut words = shlex::split(text).context("a quotation is not closed")?.into_iter();
        let mut name = words.next().unwrap_or_default();
        if name.chars().all(|c| "<>!=".contains(c)) {
            name += &words.next().context("it names no runtime environment")?;
        }
        Ok(RteRequest { name, arguments: words.collect() })
    }
}

/// A job's runtime environments as they were at its submission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RteSetup {
    pub scripts: Vec<RteScript>,
    /// A line of shell to run in the place of the job's command, which is its `"$@"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RteScript {
    pub name: String,
    pub arguments: Vec<String>,
    pub parameters: BTreeMap<String, String>,
    pub text: Bytes,
}

impl RteScript {
    pub fn request(&self) -> RteRequest {
        RteRequest { name: self.name.clone(), arguments: self.arguments.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub address: String,
    /// Mail is sent as the job enters each of these.
    pub states: Vec<State>,
}
