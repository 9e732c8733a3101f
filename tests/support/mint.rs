//! Certificates, CRLs, VOMS attributes and JWTs in which any one thing can be wrong. The keys are
//! rcgen's, but not the encoding, since its names cannot have two CNs. The unit tests use it too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

pub const HOUR: i64 = 3600;
pub const KEY_USAGE: &str = "2.5.29.15";
pub const BASIC_CONSTRAINTS: &str = "2.5.29.19";
pub const PROXY_INFO: &str = "1.3.6.1.5.5.7.1.14";
pub const INHERIT_ALL: &str = "1.3.6.1.5.5.7.21.1";
const VOMS: &str = "1.3.6.1.4.1.8005.100.100";
const ECDSA_SHA256: &str = "1.2.840.10045.4.3.2";

pub fn tlv(tag: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let length = match (body.len() as u32).to_be_bytes() {
        [0, 0, 0, short @ ..0x80] => vec![short],
        [0, 0, 0, a] => vec![0x81, a],
        [0, 0, a, b] => vec![0x82, a, b],
        [_, a, b, c] => vec![0x83, a, b, c],
    };
    [&[tag], &length[..], body].concat()
}

pub fn sequence(parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    tlv(0x30, Vec::from_iter(parts).concat())
}

pub fn oid(dotted: &str) -> Vec<u8> {
    tlv(6, dotted.parse::<x509_parser::asn1_rs::Oid>().unwrap().as_bytes())
}

/// From `/DC=test/CN=Ann`, where `|` stands for a slash within a value.
pub fn name(text: &str) -> Vec<u8> {
    sequence(text.split('/').skip(1).map(|part| {
        let (kind, value) = part.split_once('=').unwrap();
        let id = match kind {
            "CN" => "2.5.4.3",
            "O" => "2.5.4.10",
            "DC" => "0.9.2342.19200300.100.1.25",
            other => other,
        };
        tlv(0x31, sequence([oid(id), tlv(0x0c, value.replace('|', "/"))]))
    }))
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn time(from_now: i64) -> Vec<u8> {
    let time = jiff::Timestamp::from_second(now() + from_now).unwrap();
    tlv(0x18, time.to_string().replace(['-', 'T', ':'], ""))
}

pub fn extension(id: &str, is_critical: bool, value: &[u8]) -> Vec<u8> {
    let flag = if is_critical { tlv(1, [0xff]) } else { Vec::new() };
    sequence([oid(id), flag, tlv(4, value)])
}

pub fn proxy_info(limit: Option<u8>, language: &str) -> Vec<u8> {
    sequence([limit.map(|it| tlv(2, [it])).unwrap_or_default(), sequence([oid(language)])])
}

pub fn authority_constraints(limit: Option<u8>) -> Vec<u8> {
    sequence([tlv(1, [0xff]), limit.map(|it| tlv(2, [it])).unwrap_or_default()])
}

pub fn new_key() -> Arc<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().into()
}

fn seal(content: Vec<u8>, algorithm: &str, key: &KeyPair) -> Vec<u8> {
    let signature = [vec![0], key.sign(&content).unwrap()].concat();
    sequence([content, sequence([oid(algorithm)]), tlv(3, signature)])
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let lines = String::from_iter(der.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n"));
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

#[derive(Clone)]
pub struct Certificate {
    pub subject: String,
    pub key: Arc<KeyPair>,
    pub issuer: String,
    pub signer: Arc<KeyPair>,
    pub algorithm: &'static str,
    pub serial: u32,
    /// In seconds from now.
    pub period: [i64; 2],
    pub extensions: Vec<Vec<u8>>,
}

impl Certificate {
    pub fn root(subject: &str) -> Certificate {
        static SERIAL: AtomicU32 = AtomicU32::new(1 << 24);
        let key = new_key();
        Certificate {
            subject: subject.into(),
            issuer: subject.into(),
            signer: key.clone(),
            key,
            algorithm: ECDSA_SHA256,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            period: [-HOUR, 24 * HOUR],
            extensions: vec![extension(BASIC_CONSTRAINTS, true, &authority_constraints(None))],
        }
    }

    pub fn authority(&self, subject: &str) -> Certificate {
        let (issuer, signer) = (self.subject.clone(), self.key.clone());
        Certificate { issuer, signer, ..Certificate::root(subject) }
    }

    pub fn issue(&self, subject: &str) -> Certificate {
        let extensions = vec![extension(BASIC_CONSTRAINTS, true, &sequence([]))];
        Certificate { extensions, ..self.authority(subject) }
    }

    pub fn proxy(&self) -> Certificate {
        let extensions = vec![extension(PROXY_INFO, true, &proxy_info(None, INHERIT_ALL))];
        Certificate { extensions, ..self.authority(&format!("{}/CN=1", self.subject)) }
    }

    /// In place of any that it has with this identifier.
    pub fn set(&mut self, id: &str, is_critical: bool, value: Vec<u8>) {
        let encoded = oid(id);
        self.extensions.retain(|it| !it[2..].starts_with(&encoded));
        self.extensions.push(extension(id, is_critical, &value));
    }

    pub fn set_attributes(&mut self, all: &[Attributes]) {
        let value = sequence([sequence(all.iter().map(Attributes::der))]);
        self.set(&format!("{VOMS}.5"), false, value);
    }

    fn serial(&self) -> Vec<u8> {
        tlv(2, self.serial.to_be_bytes())
    }

    pub fn der(&self) -> Vec<u8> {
        let content = sequence([
            tlv(0xa0, tlv(2, [2])),
            self.serial(),
            sequence([oid(self.algorithm)]),
            name(&self.issuer),
            sequence(self.period.map(time)),
            name(&self.subject),
            self.key.subject_public_key_info(),
            tlv(0xa3, sequence(self.extensions.clone())),
        ]);
        seal(content, self.algorithm, &self.signer)
    }

    pub fn pem(&self) -> String {
        pem("CERTIFICATE", &self.der())
    }

    /// As `X509_USER_PROXY` has it.
    pub fn file(&self, above: &[&Certificate]) -> String {
        let above = String::from_iter(above.iter().map(|it| it.pem()));
        format!("{}{}{above}", self.pem(), self.key.serialize_pem())
    }

    /// Of version 1, as many authorities' are.
    pub fn crl(&self, revoked: &[&Certificate], period: [i64; 2]) -> Vec<u8> {
        let day = time(-HOUR);
        let entries = sequence(revoked.iter().map(|it| sequence([it.serial(), day.clone()])));
        let entries = if revoked.is_empty() { Vec::new() } else { entries };
        let head = [sequence([oid(ECDSA_SHA256)]), name(&self.subject)];
        seal(sequence([head.concat(), period.map(time).concat(), entries]), ECDSA_SHA256, &self.key)
    }
}

/// What a VOMS server says of a user.
#[derive(Clone)]
pub struct Attributes {
    pub holder: Certificate,
    pub vo: String,
    pub fqans: Vec<String>,
    pub period: [i64; 2],
    pub issuer: String,
    pub signer: Arc<KeyPair>,
    /// The signer's comes first.
    pub certificates: Vec<Certificate>,
    pub extensions: Vec<Vec<u8>>,
}

impl Attributes {
    pub fn new(server: &Certificate, holder: &Certificate, fqans: &[&str]) -> Attributes {
        Attributes {
            holder: holder.clone(),
            vo: fqans[0].split('/').nth(1).unwrap().into(),
            fqans: fqans.iter().map(|it| it.to_string()).collect(),
            period: [-HOUR, HOUR],
            issuer: server.subject.clone(),
            signer: server.key.clone(),
            certificates: vec![server.clone()],
            extensions: Vec::new(),
        }
    }

    fn der(&self) -> Vec<u8> {
        let names = |text| sequence([tlv(0xa4, name(text))]);
        let authority = tlv(0xa0, tlv(0x86, format!("{}://voms.test:15000", self.vo)));
        let fqans = sequence([authority, sequence(self.fqans.iter().map(|it| tlv(4, it)))]);
        let signers = sequence([sequence(self.certificates.iter().map(Certificate::der))]);
        let content = sequence([
            tlv(2, [1]),
            sequence([tlv(0xa0, [names(&self.holder.subject), self.holder.serial()].concat())]),
            tlv(0xa0, names(&self.issuer)),
            sequence([oid(ECDSA_SHA256)]),
            tlv(2, [1]),
            sequence(self.period.map(time)),
            sequence([sequence([oid(&format!("{VOMS}.4")), tlv(0x31, fqans)])]),
            sequence([extension(&format!("{VOMS}.10"), false, &signers), self.extensions.concat()]),
        ]);
        seal(content, ECDSA_SHA256, &self.signer)
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn jwt(header: &Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let content = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
    format!("{content}.{}", base64(sign(content.as_bytes())))
}

/// Of a good WLCG token for the audience `ce`.
pub fn claims(issuer: &str) -> Value {
    json!({
        "iss": issuer, "sub": "ann", "aud": "ce", "wlcg.ver": "1.0", "scope": "compute.read",
        "iat": now(), "nbf": now(), "exp": now() + HOUR,
    })
}

/// An issuer's key for ES256.
#[derive(Clone)]
pub struct TokenKey {
    pub id: &'static str,
    key: Arc<KeyPair>,
}

impl TokenKey {
    pub fn new(id: &'static str) -> TokenKey {
        TokenKey { id, key: new_key() }
    }

    pub fn jwk(&self) -> Value {
        let (x, y) = self.key.public_key_raw()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": base64(x), "y": base64(y)})
    }

    pub fn jwks(&self) -> String {
        json!({"keys": [self.jwk()]}).to_string()
    }

    pub fn sign(&self, content: &[u8]) -> Vec<u8> {
        let (random, key) = (SystemRandom::new(), self.key.serialized_der());
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key, &random).unwrap();
        key.sign(&random, content).unwrap().as_ref().into()
    }

    pub fn token(&self, claims: &Value) -> String {
        jwt(&json!({"alg": "ES256", "kid": self.id}), claims, |it| self.sign(it))
    }
}
