//! `[[mapping]]` and `[user_pool.NAME]`: the Unix account that a visitor's jobs run as.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::authgroup::check_timeout;
use super::{Config, People, Period, Program, check_name};

const MAX_POOL: usize = 100_000;
const LEAST_LEASE: Period = Period(60);

/// It has exactly one of `user`, `file`, `pool` and `command`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mapping {
    #[serde(rename = "for")]
    pub people: Option<People>,
    pub user: Option<String>,
    pub file: Option<PathBuf>,
    pub pool: Option<String>,
    pub command: Option<Program>,
    pub timeout: Option<Period>,
    /// If the file or the command has no account for them, no later rule is tried.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserPool {
    /// Names, and ranges such as `atlas[001-200]`.
    pub users: Vec<String>,
    /// How long an account is kept for one who stays away; zero is for ever.
    pub lease: Period,
}

impl Default for UserPool {
    fn default() -> UserPool {
        UserPool { users: Vec::new(), lease: Period(10 * 86400) }
    }
}

/// Whether it can be a Unix account's name.
pub fn is_account(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.@$".contains(c);
    (1..=64).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with(['.', '-'])
}

impl UserPool {
    pub fn accounts(&self) -> Result<Vec<String>> {
        let mut accounts = Vec::new();
        for entry in &self.users {
            let unfit =
                || format!("{entry:.80?} is neither an account nor a range such as a[01-50]");
            let range = || {
                let (head, rest) = entry.split_once('[')?;
                let (numbers, tail) = rest.split_once(']')?;
                let (first, last) = numbers.split_once('-')?;
                let numbers = first.parse::<u32>().ok()?..=last.parse().ok()?;
                let width = first.len().min(64);
                Some(numbers.map(move |it| format!("{head}{it:0width$}{tail}")))
            };
            let before = accounts.len();
            match range() {
                Some(names) => accounts.extend(names.take(MAX_POOL + 1)),
                None => accounts.push(entry.clone()),
            }
            let new = &accounts[before..];
            ensure!(!new.is_empty() && new.iter().all(|it| is_account(it)), unfit());
            ensure!(accounts.len() <= MAX_POOL, "it has more than {MAX_POOL} accounts");
        }
        Ok(accounts)
    }

    fn validate(&self) -> Result<()> {
        ensure!(!self.accounts()?.is_empty(), "users names no account");
        let is_long = self.lease.0 == 0 || self.lease.0 >= LEAST_LEASE.0;
        ensure!(is_long, "lease must be at least 1m, or 0 for leases that never end");
        Ok(())
    }
}

impl Mapping {
    fn validate(&self, config: &Config) -> Result<()> {
        let looks_up = [self.file.is_some(), self.command.is_some()];
        let kinds = looks_up.into_iter().chain([self.user.is_some(), self.pool.is_some()]);
        ensure!(
            kinds.filter(|it| *it).count() == 1,
            "give exactly one of user, file, pool and command"
        );
        if !looks_up.contains(&true) {
            ensure!(self.people.is_some(), "say whom it is for, as in for = [\"@GROUP\"]");
            ensure!(!self.last, "last has no meaning: no rule is tried after a user or a pool");
        }
        self.people.iter().try_for_each(|it| config.check_visitors(it)).context("for")?;
        if let Some(user) = &self.user {
            ensure!(is_account(user), "{user:.80?} cannot be an account's name");
        }
        if let Some(pool) = &self.pool {
            ensure!(config.user_pool.contains_key(pool), "there is no [user_pool.{pool:.80}]");
        }
        check_timeout(self.timeout, &self.command)
    }
}

impl Config {
    pub(super) fn validate_visitors(&self) -> Result<()> {
        self.validate_authgroups()?;
        for (name, pool) in &self.user_pool {
            let checked = check_name(name).and_then(|()| pool.validate());
            checked.with_context(|| format!("[user_pool.{name:.80}]"))?;
        }
        for (number, rule) in (1..).zip(&self.mapping) {
            rule.validate(self).with_context(|| format!("[[mapping]] {number}"))?;
        }
        let allowed = self.gateway.allow.iter().try_for_each(|it| self.check_visitors(it));
        allowed.context("[gateway]: allow")?;
        self.check_visitors(&self.gateway.deny).context("[gateway]: deny")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros() {
        let pool = UserPool { users: vec!["a[08-10]x".into(), "b".into()], ..UserPool::default() };
        assert_eq!(pool.accounts().unwrap(), ["a08x", "a09x", "a10x", "b"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("[[mapping]]\nuser = 'a'", "[[mapping]] 1: say whom it is for"),
            ("[[mapping]]\nfor = ['x']", "exactly one"),
            ("[[mapping]]\nfor = ['x']\npool = 'p'", "no [user_pool.p]"),
            ("[[mapping]]\nfor = ['@g']\nuser = 'a'", "no [authgroup.g]"),
            ("[[mapping]]\nfor = ['x']\nuser = 'a'\nlast = true", "last has no meaning"),
            ("[user_pool.p]", "names no account"),
            ("[user_pool.p]\nusers = ['a[5-1]']", "neither an account nor a range"),
            ("[user_pool.p]\nusers = ['a[1-4000000000]']", "more than 100000"),
            ("[user_pool.p]\nusers = ['a']\nlease = '5s'", "at least 1m"),
        ] {
            let error = Config::parse(text, "").unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{text}: {error:#}");
        }
    }
}
