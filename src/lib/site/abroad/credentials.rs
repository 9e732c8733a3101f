//! Finding the user's grid credentials, where other grid clients look for them.

use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::geteuid;

use crate::net;

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|it| !it.is_empty()).map(Into::into)
}

/// Anyone can make a file of that name in /tmp, and would then own the user's jobs.
fn own(path: PathBuf) -> Option<PathBuf> {
    let owner = std::os::unix::fs::MetadataExt::uid(&path.metadata().ok()?);
    (owner == geteuid().as_raw()).then_some(path)
}

/// By WLCG's bearer token discovery. It is read for each request, as agents renew it in place.
pub fn token() -> Result<Option<String>> {
    let given = std::env::var("BEARER_TOKEN").map(|it| it.trim().to_owned());
    if let Some(token) = given.ok().filter(|it| !it.is_empty()) {
        return Ok(Some(token));
    }
    let name = format!("bt_u{}", geteuid());
    let usual = variable("XDG_RUNTIME_DIR").into_iter().chain(["/tmp".into()]);
    let usual = usual.filter_map(|it| own(it.join(&name)));
    for path in variable("BEARER_TOKEN_FILE").into_iter().chain(usual) {
        if let Some(token) = Some(net::read_secret(&path)?).filter(|it| !it.is_empty()) {
            return Ok(Some(token));
        }
    }
    Ok(None)
}

pub fn proxy() -> Option<PathBuf> {
    variable("X509_USER_PROXY").or_else(|| own(format!("/tmp/x509up_u{}", geteuid()).into()))
}
