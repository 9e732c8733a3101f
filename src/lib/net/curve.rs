//! P-521, which rustls lacks. It is the only key exchange of ARC 6.17's clients and servers.

use p521::ecdh::EphemeralSecret;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

/// It comes last, so only a peer that has no other is given it.
pub fn grid_provider() -> CryptoProvider {
    let mut provider = super::provider();
    provider.kx_groups.push(&P521);
    provider
}

#[derive(Debug)]
struct P521;

struct Exchange(EphemeralSecret, p521::Sec1Point);

impl SupportedKxGroup for P521 {
    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }

    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let share = secret.public_key().to_sec1_point(false);
        Ok(Box::new(Exchange(secret, share)))
    }
}

impl ActiveKeyExchange for Exchange {
    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }

    fn pub_key(&self) -> &[u8] {
        self.1.as_bytes()
    }

    fn complete(self: Box<Exchange>, share: &[u8]) -> Result<SharedSecret, Error> {
        // TLS allows only the uncompressed form.
        let point = p521::PublicKey::from_sec1_bytes(share).ok().filter(|_| share[0] == 4);
        let shared = self.0.diffie_hellman(&point.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(shared.raw_secret_bytes()[..].into())
    }
}
