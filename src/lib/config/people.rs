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
        self.mcs.plugin == McsPlugin::Group
            || lists.flat_map(|it| &it.0).any(|it| it.starts_with('@'))
    }

    pub(super) fn validate_people(&self) -> Result<()> {
        self.account.keys().try_for_each(|name| check_name(name)).context("[account]")?;
        for (name, user) in &self.user {
            let is_known = user.default_account.iter().all(|it| self.account.contains_key(it));
            ensure!(is_known, "[user.{name:.80}]: default_account names no [account] table");
        }
        Ok(())
    }
}
