//! Certificates and keys, from files and from peers. webpki is not asked, as it refuses proxies.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::asn1_rs::{BitString, FromDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::error::X509Error;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::public_key::PublicKey;
use x509_parser::time::ASN1Time;
use x509_parser::verify::verify_signature;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::{der, read_secret};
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

pub fn time_in(element: der::Element) -> Option<Time> {
    ASN1Time::from_der(element.whole).ok().map(|it| time(it.1))
}

/// Of a certificate, a CRL or a request. SHA-1 passes only where nobody else chose what is signed.
pub fn check_signature(signed: &[u8], key: &SubjectPublicKeyInfo, allows_sha1: bool) -> Result<()> {
    let read = || {
        let [content, algorithm, signature] = der::read(signed)?.exactly()?;
        let algorithm = AlgorithmIdentifier::from_der(algorithm.whole).ok()?.1;
        Some((content.whole, algorithm, BitString::from_der(signature.whole).ok()?.1))
    };
    let (content, algorithm, signature) = read().context("it is malformed")?;
    let is_sha1 = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&algorithm.algorithm);
    ensure!(allows_sha1 || !is_sha1, "it is signed with SHA-1, which can be forged");
    match (verify_signature(key, &algorithm, &signature, content), key.parsed()) {
        (Ok(()), _) => Ok(()),
        (Err(X509Error::SignatureUnsupportedAlgorithm), _) => {
            bail!(
                "its signature's algorithm, {:.60}, is not supported",
                algorithm.algorithm.to_id_string()
            )
        }
        (_, Ok(PublicKey::RSA(key))) if key.modulus.len() < 2048 / 8 => {
            bail!("its signer's RSA key is shorter than 2048 bits")
        }
        _ => bail!("its signature is wrong"),
    }
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let lines = String::from_iter(der.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n"));
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

pub fn chain_pem(chain: &[CertificateDer]) -> String {
    chain.iter().map(|it| pem("CERTIFICATE", it)).collect()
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
