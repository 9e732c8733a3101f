//! An HTTP endpoint that takes each message as a POST, as SGAS does.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ureq::Agent;
use ureq::http::Uri;

use crate::config::Export;
use crate::net;

const TIMEOUT_S: u64 = 60;

pub struct Endpoint {
    agent: Agent,
    uri: Uri,
    /// Without the query, which may be secret.
    shown: String,
    authorization: Option<String>,
}

impl Endpoint {
    pub fn new(export: &Export, base: &Path) -> Result<Endpoint> {
        let shown = export.to.split('?').next().unwrap_or_default().to_owned();
        let uri: Uri = export.to.parse().with_context(|| format!("{shown} is not a URL"))?;
        let is_secure = export.scheme().as_deref() == Some("https");
        let [certificate, key, ca, token_file] =
            [&export.certificate, &export.key, &export.ca, &export.token_file]
                .map(|path| path.as_ref().map(|path| base.join(path)));
        ensure!(
            token_file.is_none() || is_secure || uri.host().is_some_and(net::is_loopback),
            "a token is not sent without TLS; use an https URL"
        );
        let token = token_file.map(|path| {
            net::bearer(&net::read_secret(&path)?).with_context(|| path.display().to_string())
        });
        let timeout = Duration::from_secs(export.timeout.map_or(TIMEOUT_S, |it| it.0));
        let mut config = net::client().timeout_global(Some(timeout));
        if is_secure {
            let own = certificate.as_deref().map(|it| (it, key.as_deref().unwrap_or(it)));
            config = config.tls_config(net::tls(net::authorities(ca.as_deref())?, own)?);
        }
        Ok(Endpoint { agent: config.build().into(), uri, shown, authorization: token.transpose()? })
    }

    pub fn post(&self, message: &[u8]) -> Result<()> {
        let mut request = self.agent.post(&self.uri).content_type("application/xml");
        if let Some(value) = &self.authorization {
            request = request.header("authorization", value);
        }
        // As text, or a broken connection would pass for a closed standard output.
        let failure = |error: ureq::Error| anyhow!("cannot send to {}: {error}", self.shown);
        let mut response = request.send(message).map_err(failure)?;
        let status = response.status();
        let is_plain = response.body().mime_type() == Some("text/plain");
        let body =
            response.body_mut().with_config().limit(1 << 20).lossy_utf8(true).read_to_string();
        if status.is_success() {
            // A server that breaks off its answer may not have kept the records.
            return body.map(drop).map_err(failure);
        }
        let body = body.ok().filter(|_| is_plain).unwrap_or_default();
        let words = body.lines().next().map(|line| format!(": {line:.200}")).unwrap_or_default();
        let hint = match status.as_u16() {
            300..=399 => " (redirects are not followed; correct the URL)",
            401 | 403 => " (check certificate and token_file)",
            413 => " (lower batch_size)",
            _ => "",
        };
        Err(anyhow!("{} answered {status}{words}{hint}", self.shown))
    }
}
