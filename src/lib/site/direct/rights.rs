//! Finding out who the caller is, for `access` to decide by.

use anyhow::Result;

use super::Direct;
use crate::access::{Person, Rights};
use crate::config::Config;
use crate::sys::account::Account;
use crate::sys::host;

impl Direct {
    /// Under the configuration in force. The owner of a directory needs none to have every right.
    pub(super) fn rights(&self) -> Result<Rights> {
        match self.control.estate() {
            Some(_) => self.rights_under(&self.settings()?.config),
            None => self.rights_under(&Config::default()),
        }
    }

    pub(super) fn rights_under(&self, config: &Config) -> Result<Rights> {
        let (name, account) = (self.caller.identity.clone(), &self.caller.account);
        let is_administrator =
            self.control.estate().is_none() || account == "root" || account == host::user();
        let groups =
            if config.names_groups() { Account::named(account)?.groups()? } else { Vec::new() };
        let scripted_labels =
            if is_administrator { Vec::new() } else { super::labels::for_privacy(config, &name) };
        Ok(Rights::of(Person { name, groups, is_administrator, scripted_labels }, config))
    }
}
