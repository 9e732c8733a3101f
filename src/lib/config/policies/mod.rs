//! LSF's `lsb.globalpolicies`, read into the same settings as `gridmill.toml` gives.

mod cells;
mod distribution;
mod limits;
mod lines;
mod resources;
mod sections;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Limit, Resource};
use crate::job::Name;
use lines::Warnings;
use resources::Declared;
use sections::Kind;
use table::Table;

const MAX_TEXT_BYTES: usize = 1 << 20;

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
        ensure!(
            text.len() <= MAX_TEXT_BYTES,
            "{origin} is past the limit of 1 MiB for a policy file; check that it is the right file"
        );
        let warnings = &mut Warnings::default();
        let lines = lines::read(text, origin, warnings);
        let mut sections = sections::split(&lines, warnings)?;
        sections.sort_by_key(|section| section.kind);

        let mut declared = Declared::default();
        let mut limits = Vec::new();
        for section in sections {
            let table = Table::read(section.body, warnings)?;
            match section.kind {
                Kind::Resource => declared.read_resources(&table, warnings)?,
                Kind::ResourceMap => declared.read_map(&table, warnings)?,
                Kind::ReservationUsage => declared.read_usage(&table, warnings)?,
                Kind::Distribution => distribution::read(&table, &mut declared, warnings)?,
                Kind::Limit => limits.extend(limits::read(&table, warnings)?),
            }
        }
        let resources = declared.into_resources(warnings);
        Ok(Policies { resources, limits, warnings: warnings.take_in_file_order() })
    }
}
