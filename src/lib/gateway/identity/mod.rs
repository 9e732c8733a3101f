//! Who is calling: from credentials to an identity, its groups and its account.

mod groups;
mod judge;
mod mapping;
mod memory;
mod pools;
mod program;
mod proofs;
mod visitor;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustls::pki_types::CertificateDer;

pub use judge::Judge;
pub use proofs::Proofs;
pub use visitor::Visitor;

use super::exchange::refusal;
use crate::config::Config;
use crate::control::{Control, TOKEN_PREFIX, TokenHash, TokenKind};
use crate::job::Name;
use crate::site::Caller;
use crate::sys;
use judge::{Admission, Case, Trace, show_groups};
use memory::Memory;

/// The same decision for the same caller is logged once in so long.
const QUIET: Duration = Duration::from_secs(600);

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

pub struct Identities {
    proofs: Proofs,
    judge: Judge,
    logged: Memory<()>,
}

impl Identities {
    pub fn load(control: &Control, config: &Config) -> Result<Identities> {
        let (proofs, judge) = (Proofs::load(control, config)?, Judge::new(control, config)?);
        if control.estate().is_none() && nix::unistd::geteuid().is_root() {
            log::warn!("this is root's own site, so whoever is admitted runs jobs as root");
        }
        Ok(Identities { proofs, judge, logged: Memory::new(QUIET) })
    }

    /// The error is a refusal with 401 or 403, which the server logs. A token counts before a
    /// certificate.
    pub fn identify(&self, credentials: &Credentials) -> Result<Principal> {
        let unproven = |error| refusal(401, error);
        let (visitor, means) = match credentials.bearer {
            Some(secret) if secret.starts_with(TOKEN_PREFIX) => {
                let hash = TokenHash::of(secret);
                let (kind, name) = self.holder_of(&hash).map_err(unproven)?;
                let means = format!("token {}", hash.id());
                if kind != TokenKind::User {
                    self.note(credentials, format!("{kind} {name} is admitted with {means}"));
                }
                match kind {
                    TokenKind::Cluster => return Ok(Principal::Cluster(name.into())),
                    TokenKind::Pilot => return Ok(Principal::Pilot(name)),
                    TokenKind::User => (Visitor::with_own_token(&name).map_err(unproven)?, means),
                }
            }
            Some(jwt) => (self.proofs.of_jwt(jwt).map_err(unproven)?, "a JWT".into()),
            None if credentials.chain.is_empty() => {
                return Err(refusal(401, "no credentials: show a token, a certificate or a proxy"));
            }
            None => {
                let (visitor, ignored) =
                    self.proofs.of_chain(credentials.chain).map_err(unproven)?;
                for why in ignored {
                    let who = &visitor.identity;
                    self.note(
                        credentials,
                        format!("{who} has VOMS attributes that are ignored: {why}"),
                    );
                }
                (visitor, "a certificate".into())
            }
        };
        let Admission { caller, rule } =
            self.judge.admit(&visitor).map_err(|it| refusal(403, it))?;
        let Caller { identity, account, visit } = &caller;
        let groups = show_groups(visit.as_ref().map_or(&[], |it| &it.groups));
        let first =
            visitor.attributes().first().map(|it| format!(" for {it:.200}")).unwrap_or_default();
        let line = format!(
            "{identity}, in {groups}, is admitted with {means}{first} as {account}, by {rule}"
        );
        self.note(credentials, line);
        Ok(Principal::User(caller))
    }

    /// It is read each time, so that a revocation holds at once.
    pub fn holder_of(&self, hash: &TokenHash) -> Result<(TokenKind, String)> {
        let (id, token) = (hash.id(), self.judge.control.token(hash)?);
        let token = token.with_context(|| format!("token {id} is unknown or was revoked"))?;
        if let Some(end) = token.expires.filter(|it| *it <= sys::now()) {
            bail!("token {id} of {} expired at {end}", token.name);
        }
        Ok((token.kind, token.name))
    }

    fn note(&self, credentials: &Credentials, line: String) {
        let _ = self.logged.recall(&[&credentials.peer.ip().to_string(), &line], || {
            log::info!("{} {line}", credentials.peer);
            Ok(())
        });
    }
}
