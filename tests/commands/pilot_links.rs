//! Whom the gateway takes as a pilot, what it lets one do, and relays.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::support::{Site, eventually, is_alive, signal, wait_until};

const OPEN: u8 = 0;
const RELAY: u8 = 1;
const CLOSE: u8 = 2;
const SAY: u8 = 4;
const MORE: u8 = 5;
const FILE: u8 = 6;

/// Speaks the link's frames itself.
struct Raw(StreamOwned<ClientConnection, TcpStream>);

fn token_in(address: &str) -> &str {
    address["https://".len()..].split_once('@').unwrap().0
}

fn opening(version: u32, address: &str) -> Vec<u8> {
    [&version.to_be_bytes(), token_in(address).as_bytes()].concat()
}

impl Raw {
    fn connect(site: &Site) -> Raw {
        #[allow(deprecated, reason = "it is the provider that gridmill is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots
            .add(
                CertificateDer::from_pem_file(site.control.join("gateway/certificate.pem"))
                    .unwrap(),
            )
            .unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"gridmill-pilot".into()];
        let socket = TcpStream::connect(&site.gateway_url()["https://".len()..]).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        Raw(StreamOwned::new(session.unwrap(), socket))
    }

    fn send(&mut self, stream: u32, kind: u8, body: &[u8]) {
        let frame = [&(body.len() as u32).to_be_bytes()[..], &stream.to_be_bytes(), &[kind], body];
        self.0.write_all(&frame.concat()).unwrap();
    }

    fn say(&mut self, stream: u32, message: Value) {
        self.send(stream, SAY, message.to_string().as_bytes());
    }

    /// The text of the next frame, which must be of this stream and kind.
    #[track_caller]
    fn expect(&mut self, stream: u32, kind: u8) -> String {
        let mut head = [0; 9];
        self.0.read_exact(&mut head).unwrap();
        let mut body = vec![0; u32::from_be_bytes(head[..4].try_into().unwrap()) as usize];
        self.0.read_exact(&mut body).unwrap();
        let text = String::from_utf8_lossy(&body).into_owned();
        assert_eq!((&head[4..8], head[8]), (&stream.to_be_bytes()[..], kind), "{text}");
        text
    }

    #[track_caller]
    fn greet(&mut self, stream: u32, address: &str) {
        self.hello(stream, address, &uuid::Uuid::new_v4().simple().to_string(), 1, None);
        assert!(self.expect(stream, SAY).contains("welcome"));
    }

    fn hello(&mut self, stream: u32, address: &str, worker: &str, call: u64, lease_s: Option<u64>) {
        self.send(stream, OPEN, &opening(1, address));
        let hello = json!({
            "worker": worker, "call": call, "lease_s": lease_s, "host": "raw", "cores": 1, "memory_mb": 1, "gpus": [], "is_apart": true, "ahead": 0,
            "clock": "2026-01-01T00:00:00Z", "is_leaving": true, "running": [], "results": [],
        });
        self.say(stream, json!({ "hello": hello }));
    }
}

#[test]
fn a_wrong_revoked_or_expired_credential_is_refused_and_its_jobs_end() {
    let site = Site::with_pilot_queue("");
    let (address, users) = (site.token("--pilot w"), site.token("ann"));
    let forged = |token: &str| address.replace(token_in(&address), token);
    for (wrong, why) in [
        (forged("gm_0"), "is unknown or was revoked"),
        (forged(&format!("gmp.1.{}", "0".repeat(64))), "its credential is not one of this site's"),
        (users, "is for a user"),
    ] {
        site.fails(&format!("gm-worker --connect {wrong}"), 1, why);
        site.fails(&format!("gm-gateway relay --listen 127.0.0.1:0 {wrong}"), 1, why);
        assert!(site.gateway_log().contains(why) && !site.gateway_log().contains(token_in(&wrong)));
    }
    site.fails(
        &format!("gm-worker --connect {}", site.token("--pilot --lifetime 2s brief")),
        1,
        "expired",
    );

    let mut pilot = site.spawn_pilot("w", &address, "");
    site.submit_gated("job", "");
    let pid = site.pid_of("job");
    site.ok("gm-gateway revoke w");
    assert_eq!(pilot.await_exit().code(), Some(1));
    assert!(site.read("w.log").lines().last().unwrap().contains("was revoked"));
    wait_until("its job has gone", || !is_alive(pid));
}

#[test]
fn a_late_hello_undoes_no_newer_one_and_no_pilot_chooses_a_longer_lease() {
    let site = Site::with_pilot_queue("");
    let address = site.token("--pilot w");
    let [mut newer, mut late, mut greedy] = [(); 3].map(|()| Raw::connect(&site));
    newer.hello(0, &address, "same", 2, None);
    assert!(newer.expect(0, SAY).contains("welcome"));
    late.hello(0, &address, "same", 1, None);
    late.expect(0, CLOSE);
    newer.say(0, json!({ "beat": 7 }));
    assert!(newer.expect(0, SAY).contains("beat"));
    greedy.hello(0, &address, "other", 1, Some(86400));
    assert!(greedy.expect(0, CLOSE).contains("its lease is longer"));
}

#[test]
fn a_pilot_can_neither_read_nor_end_the_job_of_another() {
    let site = Site::with_pilot_queue("");
    let _pilot = site.start_pilot("w", "");
    site.write("private", "secret");
    let id = site.submit_gated("job", "-i private -o out");
    site.pid_of("job");
    let mut raw = Raw::connect(&site);
    raw.greet(0, &site.token("--pilot w"));
    let attempt = json!({ "id": id, "attempt": 1 });
    for act in [
        json!({ "read": { "source": "stdin", "offset": 0, "length": 9 } }),
        json!({ "print": { "stream": "stdout", "offset": 0 } }),
    ] {
        raw.send(
            0,
            FILE,
            format!("{}\nforged", json!({ "id": 1, "attempt": attempt, "act": act })).as_bytes(),
        );
        assert!(raw.expect(0, FILE).contains("has not given that job to this pilot"));
    }
    let time = "2026-01-01T00:00:00Z";
    raw.say(0, json!({ "returned": attempt }));
    raw.say(
        0,
        json!({ "ended": { "attempt": attempt, "started": time, "ended": time, "outcome": {} } }),
    );
    assert!(raw.expect(0, SAY).contains("acknowledge"));
    site.open_gate("job", 7);
    let job = site.await_end(&id);
    assert_eq!(json!([job["exit_code"], job["attempt"], site.read("out")]), json!([7, 1, ""]));
}

#[test]
fn nonsense_closes_only_its_own_link_or_stream() {
    let site =
        Site::with_gateway("", "max_connections_per_address = 2\n[queue.p]\nbackend = 'pilot'");
    let address = site.token("--pilot w");
    let greeted = || {
        let mut raw = Raw::connect(&site);
        raw.greet(0, &address);
        raw
    };
    let mut bystanders = [(); 4].map(|()| greeted());
    for (version, side) in [(0, "upgrade gm-worker"), (2, "upgrade the site")] {
        let mut raw = Raw::connect(&site);
        raw.send(0, OPEN, &opening(version, &address));
        let said = raw.expect(0, CLOSE);
        assert!(said.starts_with('\u{1}') && said.ends_with(side), "{said}");
        drop(raw);
        wait_until("it is logged", || site.gateway_log().contains(side));
    }
    let mut raw = greeted();
    raw.0.write_all(&[255, 255, 255, 255, 0, 0, 0, 0, SAY]).unwrap();
    assert!(raw.expect(0, CLOSE).contains("past the limit"));

    let mut relay = Raw::connect(&site);
    relay.send(0, RELAY, &opening(1, &address));
    relay.greet(1, &address);
    let long = vec![b' '; 256 << 10];
    for (stream, (kind, body, times, why)) in (2..).zip([
        (SAY, &b"{\"beat\":"[..], 1, "malformed"),
        (FILE, b"nothing", 1, "has no head"),
        (OPEN, b"again", 1, "out of place"),
        (MORE, &long, 65, "past the limit"),
    ]) {
        for (raw, stream) in [(&mut greeted(), 0), (&mut relay, stream)] {
            if stream > 0 {
                raw.greet(stream, &address);
            }
            (0..times).for_each(|_| raw.send(stream, kind, body));
            assert!(raw.expect(stream, CLOSE).contains(why), "{why}");
        }
    }
    for (raw, stream) in bystanders.iter_mut().map(|it| (it, 0)).chain([(&mut relay, 1)]) {
        raw.say(stream, json!({ "beat": 5 }));
        assert_eq!(raw.expect(stream, SAY), r#"{"beat":5}"#);
    }
}

#[test]
fn a_relay_carries_each_pilot_under_its_own_token_and_may_be_restarted() {
    let site = Site::with_pilot_queue("");
    let upstream = site.token("--pilot relay");
    let (relay, address) = site.start_relay("127.0.0.1:0", &upstream);
    let through = format!("--cores 1 --relay '{address}'");
    let [_first, mut second] = ["first", "second"].map(|it| site.start_pilot(it, &through));
    let sockets =
        |pid: i32| site.ok(&format!("ls -l /proc/{pid}/fd | sed -n 's/.*socket:.\\(.*\\)./\\1/p'"));
    let tcp = site.ok("cat /proc/net/tcp");
    let states = |pid| {
        let own = sockets(pid);
        let rows = tcp.lines().map(|it| Vec::from_iter(it.split_whitespace()));
        Vec::from_iter(rows.filter(|it| own.lines().any(|inode| inode == it[9])).map(|it| it[3]))
    };
    // One that is established, and at the gateway also the one that listens.
    assert_eq!((states(second.pid()), states(site.gateway_pid()).len()), (vec!["01"], 2));

    site.ok("gm-gateway revoke second");
    assert_eq!(second.await_exit().code(), Some(1));
    site.ok("head -c 3000000 /dev/urandom >in");
    let gate = crate::support::gated(site.path("job").to_str().unwrap());
    let id = site
        .ok(&format!("submit --stage-in in --stage-out out sh -c 'cp in out; \"$@\"' - {gate}"));
    site.pid_of("job");
    signal(relay.pid(), Signal::SIGKILL);
    drop(relay);
    site.open_gate("job", 0);
    let listen = address["https://".len()..].split('#').next().unwrap();
    let (mut relay, again) = site.start_relay(listen, &upstream);
    assert_eq!(again, address);
    site.ok(&format!("gm-wait {id}; cmp in out"));
    assert_eq!(site.job(&id)["attempt"], 1);

    let gateway = site.gateway_pid();
    signal(gateway, Signal::SIGKILL);
    eventually("there is another", || (site.gateway_pid() != gateway).then_some(()));
    assert_eq!(site.ok("submit --attach echo back"), "back");
    site.ok("gm-gateway revoke relay");
    assert_eq!(relay.await_exit().code(), Some(1));
}
