//! The formats for programs, each for any number of sites.
//!
//! A record may come from another site's hand, so nothing here relies on a name being short, plain
//! or unique, or on a number being small.

mod figures;
pub mod glue2;
mod ldif;
mod names;
mod nordugrid;
mod prometheus;

use anyhow::Result;

use super::Record;

pub fn glue2(sites: &[Record]) -> Result<String> {
    glue2::xml::document(&glue2::domains(sites))
}

/// GLUE2, under `o=glue`.
pub fn ldif(sites: &[Record]) -> Result<String> {
    Ok(glue2::ldap::entries(&glue2::domains(sites)))
}

/// Under `Mds-Vo-name=local,o=grid`.
pub fn nordugrid(sites: &[Record]) -> Result<String> {
    Ok(nordugrid::entries(sites))
}

pub fn prometheus(sites: &[Record]) -> Result<String> {
    Ok(prometheus::metrics(sites))
}
