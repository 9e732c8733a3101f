//! Each rule has a test that changes one thing in a token which otherwise passes.

use ring::rand::SystemRandom;
use ring::signature::{
    self, EcdsaKeyPair, KeyPair, RsaEncoding, RsaKeyPair, RsaPublicKeyComponents,
};
use rustls::pki_types::PrivatePkcs1KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use super::*;
use crate::net::mint::{self, TokenKey, base64, jwt};
use crate::sys::now;
use web::{Fault, Web};

#[allow(dead_code, clippy::duplicate_mod, reason = "staging's tests use it too")]
#[path = "../../../../tests/support/web.rs"]
mod web;

const URL: &str = "https://issuer.test/vo";
const METADATA: &str = "/.well-known/openid-configuration";

fn load(url: &str, file: Option<&Path>) -> Result<Issuers> {
    let (audience, vo) = (vec!["ce".into(), "other".into()], Some("atlas".into()));
    let issuer = Issuer { url: url.into(), audience, jwks_file: file.map(Into::into), vo };
    Issuers::load(&[("one".into(), issuer)].into(), Path::new("/"))
}

fn verify_by(jwk: &Value, token: &str) -> Result<Claims> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let strange = [json!({"kty": "oct", "k": "AA", "kid": "secret"}), json!({"kid": "new"})];
    std::fs::write(&file, json!({"keys": [strange[0], strange[1], jwk]}).to_string()).unwrap();
    load(URL, Some(file.path())).unwrap().verify(token, now())
}

struct Token {
    header: Value,
    claims: Value,
    key: TokenKey,
    published: Value,
}

impl Token {
    fn new() -> Token {
        let (key, header) = (TokenKey::new("1"), json!({"alg": "ES256", "kid": "1"}));
        Token { header, claims: mint::claims(URL), published: key.jwk(), key }
    }

    fn text(&self) -> String {
        jwt(&self.header, &self.claims, |it| self.key.sign(it))
    }

    fn verify(&self) -> Result<Claims> {
        verify_by(&self.published, &self.text())
    }
}

#[track_caller]
fn assert_refused(result: Result<Claims>, words: &str) {
    let why = format!("{:#}", result.unwrap_err());
    assert!(why.contains(words) && !why.contains("eyJ"), "{why}");
}

macro_rules! rules {
    ($($name:ident: |$it:ident| $change:expr => $words:expr;)*) => {$(
        #[test]
        fn $name() {
            let mut $it = Token::new();
            $it.verify().expect("it passes before the change");
            $change;
            assert_refused($it.verify(), $words);
        }
    )*};
}

rules! {
    it_names_an_issuer: |it| it.claims["iss"].take() => "names no issuer";
    its_issuer_is_the_site_s: |it|
        it.claims["iss"] = json!("https://issuer.test/vo2") => "not among the site's";
    it_is_signed_by_its_issuer: |it| it.key = TokenKey::new("1") => "signature is wrong";
    it_brings_no_key_of_its_own: |it|
        { it.key = TokenKey::new("1"); it.header["jwk"] = it.key.jwk() } => "signature is wrong";
    its_key_is_known: |it| it.header["kid"] = json!("2") => "key (kid) is not among";
    its_key_is_for_signing: |it| it.published["use"] = json!("enc") => "signature is wrong";
    its_key_is_for_its_algorithm: |it| it.published["alg"] = json!("ES384") => "signature is wrong";
    its_algorithm_fits_its_key: |it| it.header["alg"] = json!("RS256") => "signature is wrong";
    it_has_an_algorithm: |it| it.header["alg"] = json!("none") => "algorithm (alg)";
    its_algorithm_has_a_public_key: |it|
        it.header = json!({"alg": "HS256", "kid": "secret"}) => "algorithm (alg)";
    it_has_no_critical_header: |it| it.header["crit"] = json!(["b64"]) => "critical";
    it_has_an_end: |it| it.claims["exp"].take() => "no end";
    its_end_is_a_number: |it| it.claims["exp"] = json!("never") => "exp is malformed";
    it_has_not_expired: |it| it.claims["exp"] = json!(mint::now() - 1) => "expired at";
    it_has_begun: |it| it.claims["nbf"] = json!(mint::now() + 120) => "not valid until";
    it_is_not_from_the_future: |it| it.claims["iat"] = json!(1e300) => "not valid until";
    it_has_an_audience: |it| it.claims["aud"].take() => "audience (aud) is ce or other";
    its_audience_is_this_site: |it|
        it.claims["aud"] = json!(["ce2", "any"]) => "not meant for this site";
    it_has_a_subject: |it| it.claims["sub"] = json!("") => "no subject";
    its_wlcg_version_is_known: |it| it.claims["wlcg.ver"] = json!("2.0") => "wlcg.ver";
    its_scitokens_version_is_known: |it|
        it.claims["ver"] = json!("scitoken:3.0") => "SciTokens 1 or 2";
    its_groups_are_text: |it| it.claims["wlcg.groups"] = json!([1]) => "wlcg.groups is malformed";
    it_is_short: |it| it.claims["x"] = json!("x".repeat(MAX_TOKEN_BYTES)) => "not a JWT";
}

#[test]
fn its_claims_are_those_that_were_signed() {
    let (it, mut other) = (Token::new(), Token::new());
    other.claims["sub"] = json!("root");
    let (own, other) = (it.text(), other.text());
    let spliced = [other.rsplit_once('.').unwrap().0, own.rsplit_once('.').unwrap().1].join(".");
    assert_refused(verify_by(&it.published, &spliced), "signature is wrong");
    for text in ["", "..", "a.b.c", &format!("{own}.x"), &own[1..]] {
        assert_refused(verify_by(&it.published, text), "not a JWT");
    }
}

#[test]
fn both_profiles_are_read() {
    let mut it = Token::new();
    it.claims["aud"] = json!(["elsewhere", ANY_AUDIENCE[0]]);
    it.claims["wlcg.groups"] = json!(["/atlas", "/atlas/de"]);
    it.claims["scope"] = json!("openid  compute.cancel:/");
    it.claims["nbf"] = json!(mint::now() as f64 + 30.5);
    let claims = it.verify().unwrap();
    assert_eq!([claims.issuer, claims.subject, claims.vo.unwrap()], [URL, "ann", "atlas"]);
    assert_eq!(claims.groups, ["/atlas", "/atlas/de"]);
    assert_eq!(claims.scopes, ["openid", "compute.cancel:/", "compute.cancel"]);
    assert_eq!(json!(claims.expires.timestamp().as_second()), it.claims["exp"]);

    it.header["kid"].take();
    it.claims = json!({
        "iss": format!("{URL}/"), "sub": "ann", "aud": "ANY", "ver": "scitoken:2.0",
        "exp": mint::now() + 60, "scope": "condor:/READ", "scp": ["condor:/WRITE"],
    });
    let all = ["compute.read", "compute.create", "compute.modify", "compute.cancel"];
    assert_eq!(it.verify().unwrap().scopes[2..], all);
}

#[test]
fn every_algorithm_that_is_named_works() {
    let (random, claims) = (SystemRandom::new(), mint::claims(URL));
    let key = crate::net::delegation::request().unwrap().0;
    let key = PrivatePkcs1KeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let key = RsaKeyPair::from_der(key.secret_pkcs1_der()).unwrap();
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = key.public().into();
    let jwk = json!({"kty": "RSA", "n": base64([vec![0], n].concat()), "e": base64(e)});
    let paddings: [(_, &dyn RsaEncoding); _] = [
        ("RS256", &signature::RSA_PKCS1_SHA256),
        ("RS384", &signature::RSA_PKCS1_SHA384),
        ("RS512", &signature::RSA_PKCS1_SHA512),
        ("PS256", &signature::RSA_PSS_SHA256),
        ("PS384", &signature::RSA_PSS_SHA384),
        ("PS512", &signature::RSA_PSS_SHA512),
    ];
    for (name, padding) in paddings {
        let token = jwt(&json!({"alg": name}), &claims, |content| {
            let mut signed = vec![0; 256];
            key.sign(padding, &random, content, &mut signed).map(|()| signed).unwrap()
        });
        verify_by(&jwk, &token).expect(name);
    }
    let method = &signature::ECDSA_P384_SHA384_FIXED_SIGNING;
    let key = EcdsaKeyPair::generate_pkcs8(method, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(method, key.as_ref(), &random).unwrap();
    let (x, y) = key.public_key().as_ref()[1..].split_at(48);
    let sign = |content: &[u8]| key.sign(&random, content).unwrap().as_ref().into();
    let jwk = json!({"kty": "EC", "crv": "P-384", "x": base64(x), "y": base64(y)});
    verify_by(&jwk, &jwt(&json!({"alg": "ES384"}), &claims, sign)).unwrap();
}

#[test]
fn a_file_of_keys_is_followed_while_it_is_good() {
    let (directory, [old, new]) = (tempfile::tempdir().unwrap(), ["1", "2"].map(TokenKey::new));
    let path = directory.path().join("keys.json");
    let write = |text: &str| crate::sys::files::replace(&path, text.as_bytes()).unwrap();
    assert!(load(URL, Some(&path)).is_err());
    write(&format!("\u{feff}{}\r\n", old.jwks()));
    let issuers = load(URL, Some(&path)).unwrap();
    let passing =
        || [&old, &new].map(|it| issuers.verify(&it.token(&mint::claims(URL)), now()).is_ok());
    write(&new.jwks()[..20]);
    assert_eq!(passing(), [true, false]);
    write(&new.jwks());
    assert_eq!(passing(), [false, true]);
}

fn issuer(path: &str, key: &TokenKey) -> (Web, String) {
    let web = Web::start();
    let metadata = json!({"issuer": web.url(path), "jwks_uri": web.offer("/keys", key.jwks())});
    web.offer(&format!("{path}{METADATA}"), metadata.to_string());
    let url = web.url(path);
    (web, url)
}

#[test]
fn keys_are_fetched_seldom_and_kept_while_their_issuer_is_down() {
    let [old, new, unknown] = ["1", "2", "3"].map(TokenKey::new);
    let (web, url) = issuer("/seldom", &old);
    let issuers = load(&url, None).unwrap();
    assert!(web.seen().is_empty());
    let verify = |key: &TokenKey| issuers.verify(&key.token(&mint::claims(&url)), now());
    let wait = |seconds| issuers.0[0].1.age(Duration::from_secs(seconds));
    std::thread::scope(|threads| [(); 4].map(|()| drop(threads.spawn(|| verify(&old).unwrap()))));
    web.offer("/keys", new.jwks());
    assert_refused(verify(&new), "not among its issuer's");
    wait(6);
    verify(&old).unwrap();
    assert_eq!(web.downloads("/keys"), 1);
    verify(&new).unwrap();
    assert_refused(verify(&old), "not among its issuer's");
    assert_eq!(web.downloads("/keys"), 2);

    web.misbehave("/keys", [Fault::Status(503)]);
    wait(6);
    assert_refused(verify(&unknown), "cannot be fetched now");
    load(&url, None).unwrap().verify(&new.token(&mint::claims(&url)), now()).unwrap();
    web.offer("/keys", "<html>");
    wait(61);
    verify(&new).unwrap();
    assert_eq!(web.downloads("/keys"), 4);

    web.offer("/keys", old.jwks());
    wait(61);
    assert_refused(verify(&new), "not among its issuer's");
    web.offer("/keys", new.jwks());
    wait(15 * 60);
    assert_refused(verify(&old), "not among its issuer's");
}

#[test]
fn keys_come_only_from_the_issuer_and_only_in_private() {
    let key = TokenKey::new("1");
    for (path, field, value, words) in [
        ("/other", "issuer", "https://other.test", "that of another issuer"),
        ("/plain", "jwks_uri", "ftp://127.0.0.1/keys", "no jwks_uri with https"),
    ] {
        let (web, url) = issuer(path, &key);
        let mut metadata = json!({"issuer": url, "jwks_uri": web.url("/keys")});
        metadata[field] = json!(value);
        web.offer(&format!("{path}{METADATA}"), metadata.to_string());
        assert_refused(
            load(&url, None).unwrap().verify(&key.token(&mint::claims(&url)), now()),
            words,
        );
    }
    assert!(load("http://issuer.test", None).is_err());
}
