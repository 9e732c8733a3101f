//! What a job asks of its site besides room and files: software, and word of how it is doing.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Bytes, State};

const MAX_ADDRESSES: usize = 16;
const MAX_ADDRESS_BYTES: usize = 254;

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
        let mut words =
            shlex::split(text).context("a quotation is not closed")?.into_iter().peekable();
        let mut name = words.next().unwrap_or_default();
        name.extend(words.next_if(|it| ["<", "<=", ">", ">=", "!="].contains(&it.as_str())));
        if name.is_empty() || name.ends_with(['<', '>', '!', '=']) {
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
    /// Empty is the submitter's account.
    #[serde(default)]
    pub address: String,
    /// Mail is sent as the job enters each of these.
    pub states: Vec<State>,
}

/// Only what can stand in a header and among a mailer's arguments, and mean a mailbox there: no
/// option, file, pipe or second address.
pub fn check_address(address: &str) -> Result<()> {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._+-='".contains(c))
    };
    ensure!(
        address.len() <= MAX_ADDRESS_BYTES && address.splitn(2, '@').all(is_plain),
        "{address:.100?} is not a mail address; write NAME or NAME@DOMAIN"
    );
    Ok(())
}

impl Notify {
    pub(super) fn validate_all(list: &[Notify]) -> Result<()> {
        ensure!(
            list.len() <= MAX_ADDRESSES,
            "notify is past the limit of {MAX_ADDRESSES} addresses"
        );
        list.iter()
            .filter(|it| !it.address.is_empty())
            .try_for_each(|it| check_address(&it.address))
    }
}
