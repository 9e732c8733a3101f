//! Whom a chain of certificates stands for: RFC 3820 proxies, above them a certificate from an
//! authority in a directory as the IGTF ships it, and in them VOMS attributes.

mod crl;
mod directory;
mod names;
mod path;
mod policy;
pub mod proxy;
mod rules;
#[cfg(test)]
mod tests;
mod voms;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;

pub use names::{respell, spell};
pub(super) use rules::CLOCK_SKEW;

use super::Fresh;
use crate::job::Time;
use directory::Directory;
use voms::Servers;

pub struct Trust {
    ca_dir: PathBuf,
    authorities: Fresh<Directory>,
    voms: Option<(PathBuf, Fresh<Servers>)>,
}

#[derive(Debug)]
pub struct Holder {
    /// Of the user's own certificate, as [`spell`] gives it.
    pub subject: String,
    /// When the first of the certificates does.
    pub expires: Time,
    /// The primary VO comes first.
    pub attributes: Vec<Voms>,
    /// Why attributes were dropped.
    pub ignored: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Voms {
    pub vo: String,
    /// As they were signed, the primary one first.
    pub fqans: Vec<String>,
}

impl Trust {
    pub fn load(ca_dir: &Path, voms_dir: Option<&Path>) -> Result<Trust> {
        let authorities = Fresh::new(Directory::read(ca_dir).context("ca_dir")?);
        let read = |path: &Path| Servers::read(path).map(|it| (path.into(), Fresh::new(it)));
        let voms = voms_dir.map(read).transpose().context("voms_dir")?;
        Ok(Trust { ca_dir: ca_dir.into(), authorities, voms })
    }

    /// The caller knows that the peer has the key of the first certificate.
    pub fn verify(&self, chain: &[CertificateDer], now: Time) -> Result<Holder> {
        let chain = proxy::Chain::check(chain, now)?;
        let (user, authorities) = (chain.user(), self.authorities.get(|it| it.renew(&self.ca_dir)));
        let path = path::find(&authorities, user, chain.rest(), now)?;
        let about = || rules::name_of(user);
        ensure!(spell(user.subject()).starts_with('/'), "the certificate has no subject");
        rules::check_client(user).with_context(about)?;
        let servers = self.voms.as_ref().map(|(path, known)| known.get(|it| it.renew(path)));
        let (attributes, ignored) = voms::attributes(&chain, servers.as_deref(), &authorities, now);
        Ok(Holder {
            subject: spell(user.subject()),
            expires: path.iter().map(rules::end_of).fold(chain.expires(), Time::min),
            attributes,
            ignored,
        })
    }
}
