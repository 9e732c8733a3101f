//! The gateway's side of TLS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};

use crate::config;
use crate::control::Control;
use crate::net::{self, Fresh, Stamp, site_certificate, x509};
use crate::pilot::frames::ALPN;

pub struct Tls {
    files: Files,
    loaded: Fresh<([Stamp; 2], Arc<ServerConfig>)>,
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    /// A browser that is asked for a certificate asks its user, so only a site that can check one asks.
    asks_clients: bool,
}

impl Tls {
    pub fn load(control: &Control, gateway: &config::Gateway, url: &str) -> Result<Tls> {
        let (certificate, key) = control.gateway_certificate(gateway);
        if gateway.certificate.is_none() {
            site_certificate::ensure(&certificate, &key, &[site_certificate::host_of(url)])?;
        }
        let files = Files { certificate, key, asks_clients: gateway.ca_dir.is_some() };
        let loaded = (files.stamps(), files.read().context("its certificate cannot be used")?);
        Ok(Tls { files, loaded: Fresh::new(loaded) })
    }

    /// For a new connection. It is called on the runtime, so it must be quick.
    pub fn current(&self) -> Arc<ServerConfig> {
        let loaded = self.loaded.get(|(seen, old)| {
            let stamps = Some(self.files.stamps()).filter(|it| it != seen)?;
            let new = self.files.read();
            match &new {
                Ok(_) => log::info!("{} was read again", self.files.certificate.display()),
                Err(error) => log::warn!("it keeps its old certificate: {error:#}"),
            }
            Some((stamps, new.unwrap_or_else(|_| old.clone())))
        });
        loaded.1.clone()
    }
}

impl Files {
    fn stamps(&self) -> [Stamp; 2] {
        [Stamp::of(&self.certificate), Stamp::of(&self.key)]
    }

    fn read(&self) -> Result<Arc<ServerConfig>> {
        let pair = x509::read_pair(&self.certificate, &self.key)?;
        let end = x509::time(x509::parse(&pair.cert[0])?.validity().not_after);
        if end < SystemTime::now().into() {
            log::warn!("{} expired at {end}; renew it", self.certificate.display());
        }
        let provider = net::grid_provider();
        let possession = Arc::new(Possession(provider.signature_verification_algorithms));
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let builder = match self.asks_clients {
            true => builder.with_client_cert_verifier(possession),
            false => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into(), ALPN.into()];
        Ok(config.into())
    }
}

/// Checks only that a client has the key of its first certificate. Each request checks the chain,
/// so a refusal can say why, and a revocation also reaches connections that are open.
#[derive(Debug)]
struct Possession(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for Possession {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = x509::parse(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let key = &leaf.public_key().subject_public_key.data;
        // Here a scheme does not fix the curve, so there may be several to try.
        let schemes = self.0.mapping.iter().filter(|it| it.0 == signed.scheme);
        let mut algorithms = schemes.flat_map(|it| it.1);
        match algorithms.any(|it| it.verify_signature(key, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = x509::parse(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let key = leaf.public_key().raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
