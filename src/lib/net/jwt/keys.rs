//! An issuer's public keys, and signatures by them.

use anyhow::{Context, Result, bail, ensure};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

use super::decode;

#[derive(Clone, Copy)]
enum Method {
    Rsa(&'static signature::RsaParameters),
    /// With the name of its curve.
    Ecdsa(&'static signature::EcdsaVerificationAlgorithm, &'static str),
}

pub struct Signed<'a> {
    algorithm: &'a str,
    method: Method,
    key_id: Option<&'a str>,
    content: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    pub fn new(
        algorithm: Option<&'a str>,
        key_id: Option<&'a str>,
        content: &'a str,
        signature: &'a [u8],
    ) -> Result<Signed<'a>> {
        let algorithm = algorithm.unwrap_or_default();
        let method = match algorithm {
            "RS256" => Method::Rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            "RS384" => Method::Rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            "RS512" => Method::Rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            "PS256" => Method::Rsa(&signature::RSA_PSS_2048_8192_SHA256),
            "PS384" => Method::Rsa(&signature::RSA_PSS_2048_8192_SHA384),
            "PS512" => Method::Rsa(&signature::RSA_PSS_2048_8192_SHA512),
            "ES256" => Method::Ecdsa(&signature::ECDSA_P256_SHA256_FIXED, "P-256"),
            "ES384" => Method::Ecdsa(&signature::ECDSA_P384_SHA384_FIXED, "P-384"),
            _ => bail!(
                "the token's algorithm (alg) is none of RS256, RS384, RS512, PS256, PS384, PS512, \
                 ES256 and ES384"
            ),
        };
        Ok(Signed { algorithm, method, key_id, content: content.as_bytes(), signature })
    }
}

/// The members of a JWKS. One that is not understood fits no signature, and spoils no other.
#[derive(Default, PartialEq)]
pub struct Keys(Vec<Value>);

impl Keys {
    pub fn parse(text: &str) -> Result<Keys> {
        let set = serde_json::from_str::<Value>(text).ok();
        let keys = set.and_then(|it| it["keys"].as_array().cloned());
        keys.map(Keys).context(r#"it is not a JWKS, which has the form {"keys": [...]}"#)
    }

    pub fn check(&self, signed: &Signed) -> Result<()> {
        let is_named = |key: &&Value| {
            signed.key_id.zip(key["kid"].as_str()).is_none_or(|(wanted, own)| wanted == own)
        };
        let mut named = self.0.iter().filter(is_named).peekable();
        ensure!(named.peek().is_some(), "the token's key (kid) is not among its issuer's");
        ensure!(named.any(|it| verify(it, signed).is_some()), "the token's signature is wrong");
        Ok(())
    }
}

fn verify(key: &Value, signed: &Signed) -> Option<()> {
    let allows = |name: &str, value: &str| key[name].is_null() || key[name] == value;
    (allows("use", "sig") && allows("alg", signed.algorithm)).then_some(())?;
    // Some issuers write a zero before a number, and some drop those that belong there.
    let number = |name: &str| {
        Some(Vec::from_iter(decode(key[name].as_str()?)?.into_iter().skip_while(|it| *it == 0)))
    };
    match signed.method {
        Method::Rsa(method) if key["kty"] == "RSA" => {
            let key = RsaPublicKeyComponents { n: number("n")?, e: number("e")? };
            key.verify(method, signed.content, signed.signature).ok()
        }
        Method::Ecdsa(method, curve) if key["kty"] == "EC" && key["crv"] == curve => {
            let mut point = vec![4];
            for coordinate in [number("x")?, number("y")?] {
                let padding = (signed.signature.len() / 2).checked_sub(coordinate.len())?;
                point.extend(std::iter::repeat_n(0, padding).chain(coordinate));
            }
            UnparsedPublicKey::new(method, point).verify(signed.content, signed.signature).ok()
        }
        _ => None,
    }
}
