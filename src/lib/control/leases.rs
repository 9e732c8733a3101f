//! `gateway/leases`: which identity has which pool account. All pools share it, so an account that
//! is in two of them still has one holder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Control;
use crate::job::Time;
use crate::sys::files;
use crate::sys::lock::Lock;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub user: String,
    pub identity: String,
    /// It is brought up to date only now and then.
    pub used: Time,
}

impl Lease {
    /// One that was taken over from ARC has `_` for each slash, until its holder comes back. No
    /// token's name is like that, as none has `=` or `:`.
    pub fn is_of(&self, identity: &str) -> bool {
        let flat = || identity.replace("\\/", "_").replace('/', "_");
        self.identity == identity || self.identity.contains(['=', ':']) && self.identity == flat()
    }
}

/// By account.
pub type Leases = BTreeMap<String, Lease>;

impl Control {
    fn leases_path(&self) -> PathBuf {
        self.root.join("gateway/leases")
    }

    /// Damage is an error, since a lease that is overlooked gives one's account to another.
    pub fn leases(&self) -> Result<Leases> {
        let path = self.leases_path();
        let text = files::read_optional(&path)?.unwrap_or_default();
        let lines = (1..).zip(text.split(|it| *it == b'\n'));
        let read = |(number, line): (u64, &[u8])| {
            let damaged =
                || format!("{}, line {number}, is damaged; mend or remove it", path.display());
            let lease: Lease = serde_json::from_slice(line).ok().with_context(damaged)?;
            Ok((lease.user.clone(), lease))
        };
        lines.filter(|it| !it.1.trim_ascii().is_empty()).map(read).collect()
    }

    /// One at a time, among threads and processes. What it changes is durable when it returns.
    pub fn change_leases<T>(&self, change: impl FnOnce(&mut Leases) -> Result<T>) -> Result<T> {
        let path = self.leases_path();
        files::make_private_dirs(files::parent(&path))?;
        let _held = Lock::wait(&path.with_extension("lock"))?;
        let before = self.leases()?;
        let mut leases = before.clone();
        let outcome = change(&mut leases)?;
        if leases != before {
            let lines = leases.values().map(|it| serde_json::to_string(it).map(|it| it + "\n"));
            files::replace_durably(&path, lines.collect::<Result<String, _>>()?.as_bytes())?;
            if before.is_empty() {
                files::sync_directory(&self.root)?;
            }
        }
        Ok(outcome)
    }
}
