//! Certificates, proxies and JWTs at a running gateway, and files that change under it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use serde_json::json;

use crate::support::mint::{self, Certificate, HOUR, TokenKey, new_key, pem};
use crate::support::web::Web;
use crate::support::{Site, TWO_CORES, wait_until};

const EVERYONE: &str = "allow = [\"@all\"]\n[authgroup]\nall.rules = [{ all = true }]\n";

/// The gateway runs once `prepare` has written the files that `keys` name.
fn open(keys: &str, tables: &str, prepare: impl FnOnce(&Site)) -> Site {
    let gateway = format!("[gateway]\nlisten = \"127.0.0.1:0\"\n{keys}\n{EVERYONE}{tables}");
    let site = Site::with_config(&format!("{TWO_CORES}{gateway}"));
    prepare(&site);
    site.ok("gridmill start");
    site
}

struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Connection {
    /// `trusted` is a file of the site's. `chain` is shown if there is a `key`, be it the wrong one.
    fn open(
        site: &Site,
        trusted: &str,
        version: &'static SupportedProtocolVersion,
        chain: &[&Certificate],
        key: Option<&rcgen::KeyPair>,
    ) -> Connection {
        #[allow(deprecated, reason = "it is the provider that gridmill is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(site.path(trusted)).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.clone());
        let builder = builder.with_protocol_versions(&[version]).unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        if let Some(key) = key {
            let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
            let key = provider.key_provider.load_private_key(key).unwrap();
            let pair = CertifiedKey::new(chain.iter().map(|it| it.der().into()).collect(), key);
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        }
        let socket = TcpStream::connect(&site.gateway_url()["https://".len()..]).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let session =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        Connection(BufReader::new(StreamOwned::new(session, socket)))
    }

    /// The status of a request for the caller's jobs.
    fn ask(&mut self, token: Option<&str>) -> io::Result<u16> {
        let header = token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
        let request = format!("GET /arex/rest/1.1/jobs HTTP/1.1\r\nHost: a\r\n{header}\r\n");
        self.0.get_mut().write_all(request.as_bytes())?;
        let lines = (&mut self.0).lines().take_while(|it| !it.as_ref().is_ok_and(String::is_empty));
        let head: Vec<_> = lines.collect::<io::Result<_>>()?;
        let length = head.iter().find_map(|it| it.strip_prefix("Content-Length: ")?.parse().ok());
        self.0.read_exact(&mut vec![0; length.unwrap_or(0)])?;
        Ok(head[0][9..12].parse().unwrap())
    }
}

const OWN: &str = "control/gateway/certificate.pem";

fn show(site: &Site, chain: &[&Certificate]) -> u16 {
    Connection::open(site, OWN, &TLS13, chain, Some(&chain[0].key)).ask(None).unwrap()
}

fn bear(site: &Site, token: &str) -> u16 {
    Connection::open(site, OWN, &TLS13, &[], None).ask(Some(token)).unwrap()
}

#[track_caller]
fn await_log(site: &Site, words: &str) {
    wait_until(&format!("the log says {words:?}"), || site.gateway_log().contains(words));
}

fn trusting(ca: &Certificate) -> Site {
    open("ca_dir = \"../ca\"", "", |site| {
        site.ok("mkdir ca");
        site.write("ca/1.0", ca.pem());
    })
}

#[test]
fn a_proxy_counts_only_with_its_key_and_a_bad_one_is_told_why() {
    let ca = Certificate::root("/CN=CA");
    let (site, ann) = (trusting(&ca), ca.issue("/CN=Ann"));
    let proxy = ann.proxy();
    for version in [&TLS12, &TLS13] {
        let ask = |key| Connection::open(&site, OWN, version, &[&proxy, &ann], key).ask(None).ok();
        assert_eq!([ask(Some(&proxy.key)), ask(None)], [Some(200), Some(401)]);
        assert_eq!(ask(Some(&ca.key)), None);
    }
    await_log(&site, "the handshake failed");
    assert_eq!(show(&site, &[&ann]), 200);
    let stranger = Certificate::root("/CN=Other").issue("/CN=Ann");
    for (chain, words) in [
        ([&Certificate { period: [-HOUR, -5], ..proxy.clone() }, &ann], "/CN=1: it expired at"),
        (
            [&Certificate { signer: new_key(), ..proxy.clone() }, &ann],
            "/CN=1: its signature is wrong",
        ),
        (
            [&proxy, &Certificate { signer: new_key(), ..ann.clone() }],
            "Ann: its signature is wrong",
        ),
        ([&stranger.proxy(), &stranger], "its issuer /CN=Other is not in ca_dir"),
    ] {
        assert_eq!(show(&site, &chain), 401);
        await_log(&site, words);
    }
}

#[test]
fn a_crl_reaches_an_open_connection_and_a_new_authority_needs_no_restart() {
    let [ca, other] = ["/CN=CA", "/CN=Other"].map(Certificate::root);
    let (site, ann, bob) = (trusting(&ca), ca.issue("/CN=Ann"), other.issue("/CN=Bob"));
    let (pid, proxy) = (site.gateway_pid(), ann.proxy());
    let mut open = Connection::open(&site, OWN, &TLS13, &[&proxy, &ann], Some(&proxy.key));
    assert_eq!([open.ask(None).unwrap(), show(&site, &[&bob])], [200, 401]);
    site.replace("ca/1.r0", pem("X509 CRL", &ca.crl(&[&ann], [-HOUR, HOUR])));
    site.replace("ca/2.0", other.pem());
    wait_until("Ann is revoked", || open.ask(None).unwrap() == 401);
    await_log(&site, "401: the certificate /CN=Ann: it has been revoked");
    wait_until("Bob is known", || show(&site, &[&bob]) == 200);
    site.replace("ca/2.r0", other.crl(&[], [-HOUR, -5]));
    wait_until("the CRL is stale", || show(&site, &[&bob.proxy(), &bob]) == 401);
    await_log(&site, "2.r0 cannot be used, as it expired");
    assert_eq!(site.gateway_pid(), pid);
}

#[test]
fn the_site_s_certificate_is_renewed_in_place_and_half_a_pair_changes_nothing() {
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let site = open("certificate = \"../host.pem\"\nkey = \"../host.key\"", "", |site| {
        ["host.pem", "old.pem"].iter().for_each(|it| site.write(it, old.cert.pem()));
        site.write("host.key", old.signing_key.serialize_pem());
    });
    let pid = site.gateway_pid();
    let shows = |name| Connection::open(&site, name, &TLS13, &[], None).ask(None).is_ok();
    site.write("new.pem", new.cert.pem());
    site.write("host.pem", format!("\u{feff}{}", new.cert.pem().replace('\n', "\r\n")));
    wait_until("the half is noticed", || {
        assert!(shows("old.pem"));
        site.gateway_log().contains("it keeps its old certificate: the key in")
    });
    site.write("host.key", new.signing_key.serialize_pem());
    wait_until("the new one is shown", || shows("new.pem"));
    assert!(!shows("old.pem") && site.gateway_pid() == pid && !site.path(OWN).exists());

    site.ok("gridmill stop && rm host.key");
    site.fails("gridmill start", 1, "host.key");
}

#[test]
fn a_site_that_has_no_authorities_makes_its_certificate_and_asks_for_none() {
    let (site, ann) = (open("", "", |_| {}), Certificate::root("/CN=CA").issue("/CN=Ann"));
    // A client that was asked would fail, as this is not its key.
    let mut connection = Connection::open(&site, OWN, &TLS13, &[&ann], Some(&new_key()));
    assert_eq!(connection.ask(None).unwrap(), 401);
    assert_eq!(connection.0.get_ref().conn.alpn_protocol(), Some(&b"http/1.1"[..]));
    let key = site.control.join("gateway/key.pem").metadata().unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    let made = site.read(OWN);
    site.ok("gridmill stop && gridmill start");
    assert_eq!(site.read(OWN), made);
}

#[test]
fn an_issuer_s_keys_change_without_a_restart_and_a_bad_token_is_told_why() {
    let ([old, new], web) = (["1", "2"].map(TokenKey::new), Web::start());
    let (served, filed) = (web.url(""), "https://filed.test");
    let metadata = json!({"issuer": served, "jwks_uri": web.offer("/keys", old.jwks())});
    web.offer("/.well-known/openid-configuration", metadata.to_string());
    let issuers = format!(
        "[gateway.issuer.served]\nurl = {served:?}\naudience = \"ce\"\n\
         [gateway.issuer.filed]\nurl = {filed:?}\naudience = [\"ce\"]\njwks_file = \"../keys\"\n"
    );
    let site = open("", &issuers, |site| site.write("keys", old.jwks()));
    let pid = site.gateway_pid();
    let status = |key: &TokenKey, issuer| bear(&site, &key.token(&mint::claims(issuer)));
    assert_eq!([status(&old, &served), status(&old, filed), status(&new, filed)], [200, 200, 401]);
    web.offer("/keys", new.jwks());
    site.replace("keys", new.jwks());
    for issuer in [&served, filed] {
        wait_until("the new key counts", || status(&new, issuer) == 200);
        assert_eq!(status(&old, issuer), 401);
    }
    assert_eq!((web.downloads("/keys"), site.gateway_pid()), (2, pid));

    let with = |name: &str, value| {
        let mut claims = mint::claims(filed);
        claims[name] = value;
        new.token(&claims)
    };
    for (token, status, words) in [
        (with("exp", json!(1)), 401, "the token expired at"),
        (with("aud", json!("other")), 401, "not meant for this site"),
        (with("iss", json!("https://other.test")), 401, "is not among the site's"),
        (TokenKey::new("2").token(&mint::claims(filed)), 401, "the token's signature is wrong"),
        (with("scope", json!("compute.cancel")), 403, "compute.read"),
    ] {
        assert_eq!(bear(&site, &token), status);
        await_log(&site, words);
    }
    assert_eq!(bear(&site, &with("scope", json!("condor:/READ"))), 200);
    assert!(!site.gateway_log().contains("eyJ"));
}

#[test]
fn a_faulty_setting_is_named() {
    let issuer = "[gateway.issuer.a]\nurl = \"https://a.test\"\naudience = \"ce\"\n";
    for (keys, words) in [
        ("voms_dir = \"v\"".into(), "voms_dir needs ca_dir"),
        ("ca_dir = \"absent\"".into(), "ca_dir: cannot list"),
        (issuer.replace("https://", ""), "issuer.a: url must be"),
        (issuer.replace("\"ce\"", "[]"), "issuer.a: audience must name"),
        (issuer.replace("https", "http"), "only over https"),
        (format!("{issuer}jwks_file = \"gridmill.toml\""), "it is not a JWKS"),
        (format!("{issuer}{}", issuer.replace(".a]", ".b]")), "have the same url"),
    ] {
        let site = Site::with_config(&format!("[gateway]\nlisten = \"127.0.0.1:0\"\n{keys}\n"));
        let said = site.ok("! gridmill start 2>&1");
        assert!(said.contains(words), "{keys}: {said}");
    }
}
