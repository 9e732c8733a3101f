//! A pool or a registry, which is a directory or lies behind a gateway, and asking such a gateway.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{Method, Request};

use super::Address;
use crate::access::Denied;
use crate::config::is_url;
use crate::job::printable;

const CONNECT_PATIENCE: Duration = Duration::from_secs(4);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

#[derive(Clone, PartialEq)]
pub enum Location {
    Directory(PathBuf),
    Gateway(Address),
}

impl Location {
    pub fn parse(text: impl AsRef<Path>) -> Result<Location> {
        let text = text.as_ref();
        Ok(match is_url(text) {
            true => Location::Gateway(text.to_string_lossy().parse()?),
            false => Location::Directory(text.into()),
        })
    }
}

impl Address {
    /// Takes the token and the pin that it lacks from a file with an address on each line.
    pub fn completed(mut self, file: Option<&Path>) -> Result<Address> {
        let Some(file) = file.filter(|_| self.token.is_none()) else { return Ok(self) };
        // The last counts, since a new token is added after the old.
        let text = super::read_secret(file)?;
        for (line, number) in Vec::from_iter(text.lines().map(str::trim).zip(1..)).into_iter().rev()
        {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let known: Address =
                line.parse().with_context(|| format!("{}, line {number}", file.display()))?;
            if known.url == self.url {
                (self.token, self.pin) = (known.token, self.pin.or(known.pin));
                return Ok(self);
            }
        }
        bail!(
            "{} has no line for {}; add the one that `gm-gateway token NAME --cluster --address` prints there",
            file.display(),
            self.url
        )
    }
}

/// Its clones share their connections, which are kept alive.
#[derive(Clone)]
pub struct Link {
    address: Address,
    agent: Agent,
}

impl Link {
    /// `proxy` is as for [`Address::agent`].
    pub fn open(address: Address, proxy: Option<&Path>) -> Result<Link> {
        Ok(Link { agent: address.agent(proxy)?, address })
    }

    /// JSON both ways. The error is [`Denied`] if it is about who asks.
    pub fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
        patience: Duration,
    ) -> Result<T> {
        let url = &self.address.url;
        let mut request = Request::builder().method(method).uri(format!("{url}{path}"));
        if let Some(token) = &self.address.token {
            request = request.header(AUTHORIZATION, super::bearer(token)?);
        }
        let answer = match body {
            [] => self.run(request.body(())?, patience),
            _ => self.run(request.header(CONTENT_TYPE, "application/json").body(body)?, patience),
        };
        let (status, text) = answer.map_err(|error| match error {
            ureq::Error::Timeout(_) => anyhow!("{url} does not answer"),
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                anyhow!("cannot reach {url}: it closed the connection")
            }
            ureq::Error::Io(error) => anyhow!("cannot reach {url}: {error}"),
            error => anyhow!("cannot reach {url}: {error}"),
        })?;
        if status == 200 {
            return serde_json::from_slice(&text).map_err(|error| {
                anyhow!("cannot understand {url} ({error:.200}); is it a gateway of this version?")
            });
        }
        let said = serde_json::from_slice::<serde_json::Value>(&text).unwrap_or_default();
        let why = match said["error"].as_str() {
            Some(why) => format!("{url}: {:.500}", printable(why)),
            None => format!("{url} answers with status {status}"),
        };
        Err(if matches!(status, 401 | 403) { Denied(why).into() } else { anyhow!(why) })
    }

    fn run(
        &self,
        request: Request<impl ureq::AsSendBody>,
        patience: Duration,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        let request = self.agent.configure_request(request).timeout_global(Some(patience));
        let mut answer = self.agent.run(request.timeout_connect(Some(CONNECT_PATIENCE)).build())?;
        let text = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
        Ok((answer.status().as_u16(), text))
    }
}
