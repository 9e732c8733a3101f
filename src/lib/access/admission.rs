//! What a person's job may be given: its account, its queues and its priority.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{Person, Rights};
use crate::config::{Config, Queue};

impl Person {
    /// Their own choice in the configuration, or else the first by name.
    pub fn default_account<'a>(&self, config: &'a Config) -> Option<&'a str> {
        let set = config.user.get(&self.name).and_then(|it| it.default_account.as_deref());
        set.or_else(|| self.accounts(config).next())
    }

    /// A site that lists no accounts takes any name.
    pub fn may_charge(&self, account: Option<&str>, config: &Config) -> Result<()> {
        let Some(name) = account.filter(|_| !config.account.is_empty()) else { return Ok(()) };
        if config.account.get(name).is_some_and(|it| self.is_among(&it.members)) {
            return Ok(());
        }
        let user = &self.name;
        match self.accounts(config).join(", ").as_str() {
            "" => bail!("{user} is not in account {name:.80?}, nor in any other; ask an operator"),
            own => bail!("{user} is not in account {name:.80?}; give --account with one of {own}"),
        }
    }

    /// The error names the queue.
    pub fn may_use(&self, name: &str, queue: &Queue, account: Option<&str>) -> Result<()> {
        let user = &self.name;
        ensure!(
            !(self.is_visitor && queue.is_unasked),
            "queue {name} is closed to remote jobs, as gridmill.toml does not have it"
        );
        ensure!(
            !queue.deny_users.as_ref().is_some_and(|it| self.is_among(it)),
            "queue {name} is closed to {user} (deny_users)"
        );
        ensure!(
            queue.allow_users.as_ref().is_none_or(|it| self.is_among(it)),
            "queue {name} is closed to {user} (allow_users)"
        );
        if let Some(allowed) = &queue.allow_accounts {
            ensure!(
                allowed.iter().any(|it| Some(it.as_str()) == account),
                "queue {name} is only for --account {} (allow_accounts)",
                allowed.join(" or ")
            );
        }
        Ok(())
    }
}

impl Rights {
    pub fn may_set_priority(&self, priority: i32) -> Result<()> {
        let limit = self.max_priority;
        ensure!(
            priority <= limit,
            "a priority above {limit} needs an operator (max_user_priority)"
        );
        Ok(())
    }

    /// Grid descriptions carry priorities as a matter of course, so one is no reason to refuse.
    pub fn cap_priority(&self, priority: &mut i32) -> Option<String> {
        let why = self.may_set_priority(*priority).err()?;
        *priority = self.max_priority;
        Some(format!("the priority is lowered: {why}"))
    }
}
