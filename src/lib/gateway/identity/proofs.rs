//! Checking certificates and JWTs, and remembering the outcome for a few seconds.

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;

use super::Visitor;
use super::memory::{BRIEFLY, Memory};
use super::visitor::Jwt;
use crate::config::Config;
use crate::control::Control;
use crate::job::Time;
use crate::net::grid::Trust;
use crate::net::jwt::{Claims, Issuers};
use crate::net::x509;
use crate::sys;

/// With the reasons why VOMS attributes were dropped.
type Proven = (Visitor, Vec<String>);

pub struct Proofs {
    trust: Option<Trust>,
    issuers: Issuers,
    /// With when they end.
    checked: Memory<(Proven, Time)>,
}

impl Proofs {
    pub fn load(control: &Control, config: &Config) -> Result<Proofs> {
        let (gateway, root) = (&config.gateway, control.root());
        let voms_dir = gateway.voms_dir.as_ref().map(|it| root.join(it));
        let trust =
            gateway.ca_dir.as_ref().map(|it| Trust::load(&root.join(it), voms_dir.as_deref()));
        let issuers = Issuers::load(&gateway.issuer, root)?;
        Ok(Proofs { trust: trust.transpose()?, issuers, checked: Memory::new(BRIEFLY) })
    }

    pub fn of_jwt(&self, token: &str) -> Result<Visitor> {
        let check = || {
            let Claims { issuer, subject, audiences, scopes, groups, expires, vo } =
                self.issuers.verify(token, sys::now())?;
            let visitor =
                Visitor::with_jwt(Jwt { issuer, subject, audiences, scopes, groups, vo })?;
            Ok(((visitor, Vec::new()), expires))
        };
        self.recall(&["jwt", token], check).map(|it| it.0)
    }

    pub fn of_chain(&self, chain: &[CertificateDer]) -> Result<Proven> {
        let trust = self.trust.as_ref().context("this site takes no certificates (ca_dir)")?;
        self.recall(chain, || {
            let holder = trust.verify(chain, sys::now())?;
            let fqans = holder.attributes.into_iter().flat_map(|it| it.fqans).collect();
            let visitor =
                Visitor::with_certificate(&holder.subject, fqans, &x509::chain_pem(chain))?;
            Ok(((visitor, holder.ignored), holder.expires))
        })
    }

    fn recall(
        &self,
        shown: &[impl AsRef<[u8]>],
        check: impl Fn() -> Result<(Proven, Time)>,
    ) -> Result<Proven> {
        match self.checked.recall(shown, &check)? {
            (proven, end) if sys::now() < end => Ok(proven),
            _ => check().map(|it| it.0),
        }
    }
}
