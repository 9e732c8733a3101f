//! The gateway's side of TLS.

use std::sync::Arc;

use anyhow::Result;
use rustls::ServerConfig;

use crate::config;
use crate::control::Control;

pub struct Tls(Arc<ServerConfig>);

impl Tls {
    pub fn load(_: &Control, _: &config::Gateway, _url: &str) -> Result<Tls> {
        let made = rcgen::generate_simple_self_signed(["localhost".into()])?;
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let config = ServerConfig::builder().with_no_client_auth();
        Ok(Tls(Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key)?)))
    }

    /// For a new connection. It is called on the runtime, so it must be quick.
    pub fn current(&self) -> Arc<ServerConfig> {
        self.0.clone()
    }
}
