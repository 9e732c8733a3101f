//! Certificates and keys, from files and from peers. webpki is not asked, as it refuses proxies.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;

use super::read_secret;
use crate::job::Time;

pub fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(anyhow!("a certificate is malformed")),
    }
}

pub fn time(time: ASN1Time) -> Time {
    Time::from_millis(time.timestamp().saturating_mul(1000))
}

/// At least one. Keys and text between them are passed over.
pub fn chain_in(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
    let chain: Vec<_> =
        chain.collect::<Result<_, _>>().ok().context("it is cut short or damaged")?;
    ensure!(!chain.is_empty(), "it holds no certificate in PEM form");
    Ok(chain)
}

pub fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    chain_in(&read_secret(path)?).with_context(|| path.display().to_string())
}

pub fn key_in(pem: &str) -> Result<Arc<dyn SigningKey>> {
    let key = PrivateKeyDer::from_pem_slice(pem.trim_start_matches('\u{feff}').as_bytes());
    let key = key.ok().context("it holds no private key without a passphrase")?;
    let key = super::provider().key_provider.load_private_key(key).ok();
    key.context("its key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
}

pub fn is_key_of(key: &dyn SigningKey, certificate: &X509Certificate) -> bool {
    key.public_key().is_some_and(|it| *it == *certificate.public_key().raw)
}

/// The two may be one file, as a proxy's are.
pub fn read_pair(certificate: &Path, key: &Path) -> Result<CertifiedKey> {
    let (chain, [shown, shown_key]) =
        (read_chain(certificate)?, [certificate, key].map(Path::display));
    let secret = key_in(&read_secret(key)?).with_context(|| shown_key.to_string())?;
    ensure!(
        is_key_of(&*secret, &parse(&chain[0]).with_context(|| shown.to_string())?),
        "the key in {shown_key} is not that of the first certificate in {shown}"
    );
    Ok(CertifiedKey::new(chain, secret))
}
