//! Who is calling: from credentials to an identity, its groups and its account.

use std::net::SocketAddr;

use anyhow::Result;
use rustls::pki_types::CertificateDer;

use super::exchange::refusal;
use crate::config::Config;
use crate::control::Control;
use crate::job::Name;
use crate::site::Caller;

/// What a request shows. None of it has been checked, but for the key of the first certificate.
pub struct Credentials<'a> {
    pub peer: SocketAddr,
    pub chain: &'a [CertificateDer<'static>],
    pub bearer: Option<&'a str>,
}

pub enum Principal {
    User(Caller),
    Cluster(Name),
    Pilot(String),
}

pub struct Identities;

impl Identities {
    pub fn load(_: &Control, _: &Config) -> Result<Identities> {
        Ok(Identities)
    }

    /// The error is a refusal with 401 or 403.
    pub fn identify(&self, _: &Credentials) -> Result<Principal> {
        Err(refusal(401, "no credentials"))
    }
}
