//! RFC 3820: the part of a chain from its first certificate up to the user's own.

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::X509Extension;
use x509_parser::oid_registry::{
    OID_X509_COMMON_NAME, OID_X509_EXT_ISSUER_ALT_NAME, OID_X509_EXT_SUBJECT_ALT_NAME,
};

use super::names::{canonical, is_same};
use super::rules;
use crate::job::Time;
use crate::net::{der, x509};

/// 1.3.6.1.5.5.7.1.14
pub const CERT_INFO: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 1, 14];
/// 1.3.6.1.5.5.7.21.1
pub const INHERIT_ALL: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 21, 1];
const INDEPENDENT: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 21, 2];
/// Globus's 1.3.6.1.4.1.3536.1.1.1.9
const LIMITED: &[u8] = &[0x2b, 6, 1, 4, 1, 0x9b, 0x50, 1, 1, 1, 9];
const MAX_CERTIFICATES: usize = 20;

/// Its proxies are in order. Whether anyone vouches for the user is not known.
pub struct Chain<'a> {
    certificates: Vec<X509Certificate<'a>>,
    proxies: usize,
}

impl<'a> Chain<'a> {
    pub fn check(chain: &'a [CertificateDer], now: Time) -> Result<Chain<'a>> {
        ensure!(
            chain.len() <= MAX_CERTIFICATES,
            "the chain has over {MAX_CERTIFICATES} certificates"
        );
        let certificates = chain.iter().map(|it| x509::parse(it)).collect::<Result<Vec<_>>>()?;
        let proxies = certificates.iter().position(|it| !is_proxy(it));
        let proxies = proxies.context("the chain lacks the user's own certificate")?;
        for (place, certificate) in certificates[..=proxies].iter().enumerate().rev() {
            let check = || {
                rules::check_any(certificate, now)?;
                rules::check_signer(certificate)?;
                match certificates.get(place + 1) {
                    Some(signer) if place < proxies => check_proxy(certificate, signer, place),
                    Some(signer) if !signer.is_ca() && extends(certificate, signer) => bail!(
                        "it is a proxy of a kind older than RFC 3820; make one with arcproxy or \
                         voms-proxy-init -rfc"
                    ),
                    _ => Ok(()),
                }
            };
            check().with_context(|| rules::name_of(certificate))?;
        }
        Ok(Chain { certificates, proxies })
    }

    pub fn leaf(&self) -> &X509Certificate<'a> {
        &self.certificates[0]
    }

    /// The newest first.
    pub fn proxies(&self) -> &[X509Certificate<'a>] {
        &self.certificates[..self.proxies]
    }

    pub fn user(&self) -> &X509Certificate<'a> {
        &self.certificates[self.proxies]
    }

    /// What came after the user's certificate, unchecked.
    pub fn rest(&self) -> &[X509Certificate<'a>] {
        &self.certificates[self.proxies + 1..]
    }

    pub fn expires(&self) -> Time {
        self.proxies().iter().map(rules::end_of).fold(rules::end_of(self.user()), Time::min)
    }
}

pub fn extension<'a, 'b>(
    certificate: &'b X509Certificate<'a>,
    id: &[u8],
) -> Option<&'b X509Extension<'a>> {
    certificate.extensions().iter().find(|it| it.oid.as_bytes() == id)
}

pub fn is_proxy(certificate: &X509Certificate) -> bool {
    extension(certificate, CERT_INFO).is_some()
}

/// Whether its subject is the signer's and one more common name.
fn extends(proxy: &X509Certificate, signer: &X509Certificate) -> bool {
    let [own, signers] = [proxy, signer].map(|it| canonical(it.subject().as_raw()));
    let added = || der::read(own.strip_prefix(&signers[..])?)?.inner()?.exactly();
    added().is_some_and(|[id, _]| id.body == OID_X509_COMMON_NAME.as_bytes())
}

/// `below` is how many proxies descend from it.
fn check_proxy(proxy: &X509Certificate, signer: &X509Certificate, below: usize) -> Result<()> {
    ensure!(is_same(proxy.issuer(), signer.subject()), "its issuer is not the next in the chain");
    x509::check_signature(proxy.as_raw(), signer.public_key(), false)?;
    ensure!(extends(proxy, signer), "its subject is not its issuer's with one more CN");
    let names = [OID_X509_EXT_SUBJECT_ALT_NAME, OID_X509_EXT_ISSUER_ALT_NAME];
    let is_named = names.iter().any(|it| extension(proxy, it.as_bytes()).is_some());
    ensure!(!is_named, "it has an alternative name");
    let info = extension(proxy, CERT_INFO).filter(|it| it.critical);
    let info = info.context("its proxyCertInfo is not critical")?;
    let (limit, language) = read_info(info.value).context("its proxyCertInfo is malformed")?;
    ensure!(below <= limit, "its path length allows {limit} proxies below it, not {below}");
    let kind = match language {
        INHERIT_ALL => return Ok(()),
        INDEPENDENT => "independent",
        LIMITED => "limited",
        _ => "not known here",
    };
    bail!("its policy is {kind}; only inheritAll carries the user's rights")
}

/// The path length and the policy's language.
fn read_info(value: &[u8]) -> Option<(usize, &[u8])> {
    let (limit, policy) = match der::read(value)?.parts()?[..] {
        [policy] => (usize::MAX, policy),
        [limit, policy] => {
            let digits = limit.tagged(der::INTEGER)?.body;
            digits.first().filter(|it| **it < 0x80)?;
            let add = |sum: usize, it: &u8| sum.saturating_mul(256).saturating_add((*it).into());
            (digits.iter().fold(0, add), policy)
        }
        _ => return None,
    };
    Some((limit, policy.parts()?.first()?.tagged(der::OID)?.body))
}
