//! A client of a site's gateway that is not gridmill: plain requests, and bare TLS connections.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{DEADLINE, Site, eventually};

pub const REST: &str = "/arex/rest/1.1";

/// With a user's token, at a site that has made its own certificate.
pub struct Visitor {
    agent: Agent,
    certificate: CertificateDer<'static>,
    pub url: String,
    pub token: String,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

#[allow(deprecated, reason = "it is the provider that gridmill is built with")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Visitor {
    pub fn new(site: &Site, name: &str) -> Visitor {
        let address = site.token(name);
        let token = address["https://".len()..].split_once('@').unwrap().0.into();
        let certificate =
            CertificateDer::from_pem_file(site.control.join("gateway/certificate.pem")).unwrap();
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(&certificate).to_owned()]);
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(provider()).root_certs(roots);
        let config =
            Agent::config_builder().http_status_as_error(false).proxy(None).tls_config(tls.build());
        let agent =
            config.allow_non_standard_methods(true).timeout_global(Some(DEADLINE)).build().into();
        Visitor { agent, certificate, url: site.gateway_url(), token }
    }

    /// It asks for JSON unless `headers` say otherwise.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let own = request.headers_mut().unwrap();
        let bearer = format!("Bearer {}", self.token);
        let usual = [("authorization", &*bearer), ("accept", "application/json")];
        for (name, value) in usual.iter().chain(headers) {
            own.insert(name.parse::<ureq::http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        let response = match body {
            [] if method != "PUT" && method != "POST" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        let ((head, rest), mut body) = (response.unwrap().into_parts(), Vec::new());
        rest.into_reader().read_to_end(&mut body).unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// To ARC's interface.
    #[track_caller]
    pub fn rest(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.send(method, &format!("{REST}/{path}"), &[], body.as_ref())
    }

    /// Gives an entry for each job. `query` goes on from the action.
    #[track_caller]
    pub fn post_jobs(&self, query: &str, text: &str) -> Vec<Value> {
        let answer = self.rest("POST", &format!("jobs?action=new{query}"), text);
        assert_eq!(answer.status, 201, "{}", answer.text());
        answer.json()["job"].as_array().unwrap().clone()
    }

    /// Of one job in xRSL, which is taken.
    #[track_caller]
    pub fn submit(&self, text: &str) -> String {
        let entry = self.post_jobs("", text).remove(0);
        entry["id"].as_str().unwrap_or_else(|| panic!("it is refused: {entry}")).into()
    }

    /// Of one that is not.
    #[track_caller]
    pub fn refusal(&self, text: &str) -> String {
        let entry = self.post_jobs("", text).remove(0);
        assert_eq!(entry["status-code"], "500", "{text} was taken");
        entry["reason"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn act(&self, action: &str, id: &str) -> Value {
        let body = json!({ "job": { "id": id } }).to_string();
        self.rest("POST", &format!("jobs?action={action}"), body).json()["job"][0].take()
    }

    /// Gives its ComputingActivity.
    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) -> Value {
        eventually(&format!("job {id} is {state}"), || {
            let activity = self.act("info", id)["info_document"]["ComputingActivity"].take();
            let is_there = activity["State"][0] == format!("arcrest:{state}");
            assert!(
                is_there || activity["EndTime"].is_null(),
                "it has ended otherwise: {activity}"
            );
            is_there.then_some(activity)
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.url["https://".len()..].parse().unwrap()
    }

    /// From one of loopback's addresses. Nothing is sent until it is used.
    pub fn connect(&self, from: &str) -> StreamOwned<ClientConnection, TcpStream> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let socket = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(SocketAddr::new(from.parse().unwrap(), 0))?;
            socket.connect(self.address()).await?.into_std()
        });
        let socket = socket.unwrap();
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone()).unwrap();
        let config =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        let connection = ClientConnection::new(config.into(), self.address().ip().into());
        StreamOwned::new(connection.unwrap(), socket)
    }
}

/// An xRSL job that runs a line of shell, with further attributes.
pub fn shell(line: &str, more: &str) -> String {
    format!(r#"&(executable="/bin/sh")(arguments="-c" "{}"){more}"#, line.replace('"', "\"\""))
}
