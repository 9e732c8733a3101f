//! LSF's `lsb.globalpolicies`, read into the same settings as `gridmill.toml` gives.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Limit, Resource};
use crate::job::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub resources: BTreeMap<Name, Resource>,
    pub limits: Vec<Limit>,
    /// What the file says that has no effect here, each with its line.
    pub warnings: Vec<String>,
}

impl Policies {
    /// `origin` names the file in errors and warnings.
    pub fn parse(text: &str, origin: &str) -> Result<Policies> {
        todo!("{text} {origin}")
    }
}
