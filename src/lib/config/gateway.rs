//! `[gateway]`: where the site listens, whom it trusts, and what remote jobs may reach.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Issuer, Megabytes, People, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    /// Without it there is no gateway.
    pub listen: Option<SocketAddr>,
    /// By which others reach it.
    pub url: Option<String>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The authorities of clients' certificates, with their CRLs.
    pub ca_dir: Option<PathBuf>,
    /// A directory for each VO, with an `.lsc` file for each server that may speak for it.
    pub voms_dir: Option<PathBuf>,
    /// Of JWTs, by the site's name for each.
    pub issuer: BTreeMap<String, Issuer>,

    pub max_connections: NonZeroU32,
    pub max_connections_per_address: NonZeroU32,
    /// Of one file.
    pub max_upload: Megabytes,
    /// For a handshake, for a request's head, and for any pause in a body or an answer.
    pub timeout: Period,
    /// How long a job waits with no upload arriving.
    pub upload_timeout: Period,
    /// Directories of this host that remote jobs may name as sources and targets.
    pub allow_paths: Vec<PathBuf>,
    /// Internal networks that their transfers may reach.
    pub allow_addresses: Vec<IpNet>,
    /// Whether they may give a batch system options of its own, and name any of its partitions.
    pub allow_batch_options: bool,
    /// Whether their transfers may use the tokens and S3 keys of `[staging]`.
    pub allow_site_credentials: bool,

    /// Of those with a certificate or a JWT. Without it, whoever is mapped to an account.
    pub allow: Option<People>,
    pub deny: People,
    /// A mapping that comes before all others.
    pub grid_mapfile: Option<PathBuf>,
    /// What needs no credentials.
    pub public: Vec<Published>,
    /// The clusters that may declare, set and feed the pool's resources, and release others.
    pub pool_operators: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Published {
    Monitor,
    Metrics,
    Registry,
}

impl Default for Gateway {
    fn default() -> Gateway {
        Gateway {
            listen: None,
            url: None,
            certificate: None,
            key: None,
            ca_dir: None,
            voms_dir: None,
            issuer: BTreeMap::new(),

            max_connections: const { NonZeroU32::new(4096).unwrap() },
            max_connections_per_address: const { NonZeroU32::new(256).unwrap() },
            max_upload: Megabytes(10 << 10),
            timeout: Period(30),
            upload_timeout: Period(600),
            allow_paths: Vec::new(),
            allow_addresses: Vec::new(),
            allow_batch_options: false,
            allow_site_credentials: false,

            allow: None,
            deny: People::default(),
            grid_mapfile: None,
            public: Vec::new(),
            pool_operators: Vec::new(),
        }
    }
}

impl Gateway {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            self.certificate.is_some() == self.key.is_some(),
            "give both certificate and key, or neither to have them made"
        );
        ensure!(
            self.voms_dir.is_none() || self.ca_dir.is_some(),
            "voms_dir needs ca_dir, by which the VOMS servers' certificates are checked"
        );
        Issuer::validate_all(&self.issuer)?;
        for (key, period) in [("timeout", self.timeout), ("upload_timeout", self.upload_timeout)] {
            ensure!(period.0 > 0, "{key} must be at least 1s");
        }
        if let Some(url) = &self.url {
            let host = url.strip_prefix("https://").map(|it| it.trim_end_matches('/'));
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
            ensure!(
                host.is_some_and(|it| !it.is_empty() && it.chars().all(is_plain)),
                "url must be https://HOST or https://HOST:PORT"
            );
        }
        for name in &self.pool_operators {
            super::check_name(name).context("pool_operators")?;
        }
        for path in &self.allow_paths {
            ensure!(path.is_absolute(), "allow_paths: {} is not absolute", path.display());
        }
        Ok(())
    }

    /// With no slash at its end. `bound` is the address in use, and `host` this host's name.
    pub fn url_at(&self, bound: SocketAddr, host: &str) -> String {
        match &self.url {
            Some(url) => url.trim_end_matches('/').into(),
            None if bound.ip().is_unspecified() => format!("https://{host}:{}", bound.port()),
            None => format!("https://{bound}"),
        }
    }
}
