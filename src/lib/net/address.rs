//! How a client finds a gateway, recognises it and proves itself, in one line.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::unversioned::resolver::DefaultResolver;

use super::{Secured, secured, x509};

const FORM: &str = "https://[TOKEN@]HOST[:PORT][#sha256:HEX]";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq)]
pub struct Address {
    /// With no token, fragment or last slash.
    pub url: String,
    pub token: Option<String>,
    pub pin: Option<Pin>,
}

/// The digest of a public key, which outlives the certificates made for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pin([u8; 32]);

impl Pin {
    pub fn of(certificate: &[u8]) -> Result<Pin> {
        Ok(Pin(Sha256::digest(x509::parse(certificate)?.public_key().raw).into()))
    }
}

/// Of the first certificate in a file.
pub fn pin_of(certificate: &Path) -> Result<Pin> {
    Pin::of(&x509::read_chain(certificate)?[0]).with_context(|| certificate.display().to_string())
}

impl fmt::Display for Pin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sha256:{}", hex::encode(self.0))
    }
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Pin> {
        let digits = without_prefix(text, "sha256:");
        let digest = digits.and_then(|it| hex::decode(it).ok()?.try_into().ok());
        digest.map(Pin).context(
            "after its # an address has sha256: and 64 hexadecimal digits; copy the whole line",
        )
    }
}

fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len())
        .filter(|it| it.0.eq_ignore_ascii_case(prefix))
        .map(|it| it.1)
}

/// Without the brackets of an IPv6 address, and the port if there is one.
pub(super) fn split_host(authority: &str) -> (&str, Option<&str>) {
    let with_port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    let (host, port) = with_port.map_or((authority, None), |it| (it.0, Some(it.1)));
    (host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host), port)
}

impl FromStr for Address {
    type Err = Error;

    /// No error quotes the text, any part of which may be a misplaced token.
    fn from_str(text: &str) -> Result<Address> {
        let Some(rest) = without_prefix(text.trim_start_matches('\u{feff}').trim(), "https://")
        else {
            bail!("an address begins with https://, as in {FORM}");
        };
        let (rest, pin) = rest.split_once('#').map_or((rest, None), |it| (it.0, Some(it.1)));
        let (token, rest) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        if let Some(token) = token {
            super::bearer(token)?;
        }
        let authority = rest.trim_end_matches('/').to_ascii_lowercase();
        ensure!(!authority.contains(['/', '?']), "an address has no path; its form is {FORM}");
        let (host, port) = split_host(&authority);
        ensure!(
            ServerName::try_from(host).is_ok() && host.contains(':') == authority.starts_with('['),
            "the address names no valid host; its form is {FORM}"
        );
        ensure!(
            port.is_none_or(|it| !it.starts_with('+') && it.parse().is_ok_and(|it: u16| it > 0)),
            "the address's port is not a number from 1 to 65535"
        );
        let (token, pin) = (token.map(String::from), pin.map(str::parse).transpose()?);
        Ok(Address { url: format!("https://{authority}"), token, pin })
    }
}

/// Without the token.
impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url)?;
        self.pin.iter().try_for_each(|pin| write!(out, "#{pin}"))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Address {
    /// With the token.
    pub fn line(&self) -> String {
        let token = self.token.as_ref().map(|it| format!("{it}@")).unwrap_or_default();
        self.to_string().replacen("://", &format!("://{token}"), 1)
    }

    /// `proxy` is a file with a certificate, its key and its chain. Callers add the token, and
    /// timeouts for all but connecting.
    pub fn agent(&self, proxy: Option<&Path>) -> Result<Agent> {
        self.agent_trusting(None, proxy)
    }

    /// `authorities` take the place of the grid's, and of a pin.
    pub fn agent_trusting(
        &self,
        authorities: Option<&Path>,
        proxy: Option<&Path>,
    ) -> Result<Agent> {
        let verifier = match authorities {
            Some(_) => secured::trusting(&super::tls(super::authorities(authorities)?, None)?)?,
            None => self.verifier()?,
        };
        let config = super::client().timeout_connect(Some(CONNECT_TIMEOUT)).build();
        let connector = Secured::connector(verifier, proxy)?;
        Ok(Agent::with_parts(config, connector, DefaultResolver::default()))
    }

    pub fn verifier(&self) -> Result<Arc<dyn ServerCertVerifier>> {
        Ok(match self.pin {
            Some(pin) => Arc::new(Pinned(pin, super::provider().signature_verification_algorithms)),
            None => secured::trusting(&super::tls(grid_authorities()?, None)?)?,
        })
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        let (host, port) = split_host(self.url.trim_start_matches("https://"));
        (host, port.and_then(|it| it.parse().ok()).unwrap_or(443))
    }
}

/// Those in `X509_CERT_DIR`, or where grid software looks without it.
pub fn grid_authorities() -> Result<Vec<ureq::tls::Certificate<'static>>> {
    match std::env::var_os("X509_CERT_DIR").filter(|it| !it.is_empty()).map(PathBuf::from) {
        Some(named) => super::authorities(Some(&named)).context("X509_CERT_DIR"),
        None => Ok(super::authorities(Some(super::GRID_AUTHORITIES.as_ref())).unwrap_or_default()),
    }
}

/// Trusts whoever holds one key, whatever names and dates its certificate has.
#[derive(Debug)]
struct Pinned(Pin, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let shown = Pin::of(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if shown == self.0 {
            return Ok(ServerCertVerified::assertion());
        }
        let why = Box::<dyn std::error::Error + Send + Sync>::from(format!(
            "the server's certificate has the key {shown}, not the one that the address pins; if \
             the site has changed its key, ask its administrator for the new address"
        ));
        Err(CertificateError::Other(OtherError(why.into())).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_token_out_of_sight() {
        let pin = format!("sha256:{}", "0a".repeat(32));
        let typed =
            format!("\u{feff} HTTPS://Se.cret@North.example:8443/#{}\r\n", pin.to_uppercase());
        let address: Address = typed.parse().unwrap();
        assert_eq!(address.url, "https://north.example:8443");
        assert_eq!(
            format!("{address} {address:?}"),
            [format!("{}#{pin}", address.url).as_str(); 2].join(" ")
        );
        assert_eq!(address.line(), format!("https://Se.cret@north.example:8443#{pin}"));
        for plain in ["https://north", "https://[::1]", "https://[::1]:1", "https://127.0.0.1:443"]
        {
            assert_eq!(plain.parse::<Address>().unwrap().line(), plain);
        }
    }

    #[test]
    fn a_faulty_address_is_explained_without_being_quoted() {
        for (text, fault) in [
            ("http://secret@north", "begins with https://"),
            ("secret", "begins with https://"),
            ("https://secret@", "no valid host"),
            ("https://secret@::1", "no valid host"),
            ("https://secret@[north]", "no valid host"),
            ("https://secret north", "no valid host"),
            ("https://north:secret", "port"),
            ("https://secret@north:0", "port"),
            ("https://north/secret", "no path"),
            ("https://@north", "token is empty"),
            ("https://secret@north#sha256:0a", "64 hexadecimal digits"),
        ] {
            let error = format!("{:#}", text.parse::<Address>().unwrap_err());
            assert!(error.contains(fault) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
