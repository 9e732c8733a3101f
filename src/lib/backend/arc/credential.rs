//! The proxy or token with which a queue's user proves who they are.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use crate::backend::Home;
use crate::job::Digest;
use crate::net::grid::proxy::Chain;
use crate::net::{self, Address, x509};
use crate::sys::account::Account;
use crate::sys::{self, files::PathContext};

/// Where `arcproxy` and `voms-proxy-init` put theirs.
const USUAL_PROXY: &str = "/tmp/x509up_u$UID";

pub enum Credential {
    /// The value of an `Authorization` header.
    Bearer(String),
    /// `user` stands for whose it is.
    Proxy { path: PathBuf, pem: String, user: String },
}

/// For the user whom this process runs as.
pub fn locate(home: &Home, pattern: &Path) -> Result<PathBuf> {
    let (uid, account) = (geteuid(), || Account::numbered(geteuid()));
    let mut text = pattern.to_string_lossy().replace("$UID", &uid.to_string());
    if text.contains("$USER") {
        text = text.replace("$USER", &account()?.name);
    }
    Ok(match text.strip_prefix("~/") {
        Some(rest) => account()?.home.join(rest),
        None => home.root.join(OsString::from(text)),
    })
}

impl Credential {
    pub fn read(home: &Home) -> Result<Credential> {
        let queue = &home.queue;
        let pattern = queue.token_file.as_deref().or(queue.proxy.as_deref());
        let path = locate(home, pattern.unwrap_or(USUAL_PROXY.as_ref()))?;
        if queue.token_file.is_some() {
            let read = || {
                let text = read_own(&path)?;
                // The line that `gm-gateway token` prints will do.
                let within = text.parse::<Address>().ok().and_then(|it| it.token);
                net::bearer(&within.unwrap_or(text)).with_context(|| path.display().to_string())
            };
            return read().map(Credential::Bearer).context("the queue's token_file cannot be used");
        }
        let read = || {
            let pem = read_own(&path)?;
            let user = user_of(&pem).with_context(|| path.display().to_string())?;
            anyhow::Ok(Credential::Proxy { path: path.clone(), pem, user })
        };
        read().map_err(|why| anyhow::anyhow!("no valid proxy: {why:#}; make one, as with arcproxy"))
    }

    /// It differs for another person's proxy. A token does not say whose it is.
    pub fn user(&self) -> &str {
        match self {
            Credential::Bearer(_) => "",
            Credential::Proxy { user, .. } => user,
        }
    }
}

/// Whoever could plant it would be given the user's jobs and files.
fn read_own(path: &Path) -> Result<String> {
    let owner = path.metadata().cannot("read", path)?.uid();
    ensure!([0, geteuid().as_raw()].contains(&owner), "{} belongs to another user", path.display());
    net::read_secret(path)
}

fn user_of(pem: &str) -> Result<String> {
    let certificates = x509::chain_in(pem)?;
    let chain = Chain::check(&certificates, sys::now())?;
    Ok(Digest::of(chain.user().subject().as_raw()).letters(12))
}
