//! Checking certificates and JWTs.

use anyhow::{Result, bail};
use rustls::pki_types::CertificateDer;

use super::Visitor;
use crate::config::Config;
use crate::control::Control;

pub struct Proofs;

impl Proofs {
    pub fn load(_: &Control, _: &Config) -> Result<Proofs> {
        Ok(Proofs)
    }

    pub fn of_jwt(&self, _: &str) -> Result<Visitor> {
        bail!("the token is not one of this site's")
    }

    pub fn of_chain(&self, _: &[CertificateDer<'static>]) -> Result<(Visitor, Vec<String>)> {
        bail!("this site takes no certificates")
    }
}
