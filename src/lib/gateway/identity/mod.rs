//! Who is calling: from credentials to an identity, its groups and its account.

use std::net::SocketAddr;

use anyhow::Result;
use rustls::pki_types::CertificateDer;

use super::exchange::refusal;
use crate::config::Config;
use crate::control::{Control, TokenHash, TokenKind};
use crate::job::Name;
use crate::site::Caller;
use crate::sys::account::Account;
use crate::sys::{self, host};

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

pub struct Identities(Control, Config);

pub fn account_of_token(control: &Control, _: &Config, name: &str) -> Result<String> {
    let Some(estate) = control.estate() else { return Ok(host::user().into()) };
    let account = Account::named(name)?;
    anyhow::ensure!(!account.uid.is_root(), "nobody is mapped to root");
    estate.admit(&estate.charter()?, &account).map(|()| account.name)
}

impl Identities {
    pub fn load(control: &Control, config: &Config) -> Result<Identities> {
        Ok(Identities(control.clone(), config.clone()))
    }

    /// The error is a refusal with 401 or 403.
    pub fn identify(&self, credentials: &Credentials) -> Result<Principal> {
        let secret = credentials.bearer.ok_or_else(|| refusal(401, "no credentials"))?;
        let token = self.0.token(&TokenHash::of(secret)).map_err(|it| refusal(401, it))?;
        let token = token.ok_or_else(|| refusal(401, "the token is unknown, or was revoked"))?;
        if let Some(end) = token.expires.filter(|it| *it <= sys::now()) {
            return Err(refusal(401, format!("the token expired at {end}")));
        }
        Ok(match token.kind {
            TokenKind::Cluster => Principal::Cluster(token.name.into()),
            TokenKind::Pilot => Principal::Pilot(token.name),
            TokenKind::User => {
                let account = account_of_token(&self.0, &self.1, &token.name);
                let account = account.map_err(|it| refusal(403, it))?;
                let visit = Some(Default::default());
                Principal::User(Caller { identity: token.name, account, visit })
            }
        })
    }
}
