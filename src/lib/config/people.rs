//! Lists of people, `[account.NAME]` and `[user.NAME]`.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Config, McsPlugin, check_name};

/// Names, and groups as `@NAME`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct People(pub Vec<String>);

impl People {
    /// `groups` is called only if the list names some.
    pub fn has<'a>(&self, name: &str, groups: impl Fn() -> &'a [String]) -> bool {
        self.0.iter().any(|it| match it.strip_prefix('@') {
            Some(group) => groups().iter().any(|own| own == group),
            None => it == name,
        })
    }
}

/// What jobs are charged to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    pub members: People,
    pub shares: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    pub default_account: Option<String>,
    /// Within each of their accounts.
    pub shares: Option<NonZeroU32>,
    pub max_running: Option<u32>,
    pub max_running_cores: Option<u32>,
    pub max_waiting: Option<u32>,
}

impl Config {
    /// Whether anything depends on a user's groups, which take time to look up.
    pub fn names_groups(&self) -> bool {
        let lists = self.account.values().map(|it| &it.members).chain([&self.operators]);
        let of_queues = self.queue.values().flat_map(|it| [&it.allow_users, &it.deny_users]);
        let lists = lists.chain(of_queues.flatten());
        self.mcs.plugin == McsPlugin::Group
            || lists.flat_map(|it| &it.0).any(|it| it.starts_with('@'))
    }

    pub(super) fn validate_people(&self) -> Result<()> {
        self.account.keys().try_for_each(|name| check_name(name)).context("[account]")?;
        for (name, user) in &self.user {
            let is_known = user.default_account.iter().all(|it| self.account.contains_key(it));
            ensure!(is_known, "[user.{name:.80}]: default_account names no [account] table");
        }
        for (name, queue) in &self.queue {
            let lists = [queue.allow_users.as_ref().map(|it| &it.0), queue.allow_accounts.as_ref()];
            ensure!(
                lists.into_iter().flatten().all(|it| !it.is_empty()),
                "[queue.{name}]: allow_users or allow_accounts is empty; leave it out to allow all, or name somebody"
            );
            for account in queue.allow_accounts.iter().flatten() {
                ensure!(
                    self.account.contains_key(account),
                    "[queue.{name}]: allow_accounts has {account:.80?}, which has no [account] table"
                );
            }
        }
        Ok(())
    }

    /// What is wrong only where several users submit.
    pub fn validate_shared(&self) -> Result<()> {
        ensure!(
            self.mcs.plugin != McsPlugin::Account || !self.account.is_empty(),
            "[mcs]: the account plugin needs [account.NAME] tables, or anyone could take any label"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_a_queue_must_let_somebody_in() {
        for (keys, cause) in [
            ("allow_users = []", "is empty"),
            ("allow_accounts = []", "is empty"),
            ("allow_accounts = ['bio']", "no [account] table"),
        ] {
            let error =
                Config::parse(&format!("[account.art]\n[queue.a]\n{keys}"), "").unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
