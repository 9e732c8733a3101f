//! `[authgroup.NAME]`: sets of visitors, told by their credentials.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Config, People, Period, Program, Queue, check_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthGroup {
    /// The first that matches decides.
    pub rules: Vec<AuthRule>,
    /// What members' jobs are accounted to, unless they show VOMS attributes.
    pub vo: Option<String>,
}

/// It has exactly one test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthRule {
    pub subject: Option<String>,
    pub file: Option<PathBuf>,
    pub voms: Option<VomsTest>,
    pub token: Option<TokenTest>,
    pub authgroup: Option<String>,
    pub command: Option<Program>,
    pub all: Option<bool>,

    pub timeout: Option<Period>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub invert: bool,
    /// Whoever it matches is not a member.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reject: bool,
}

/// What is left out matches anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VomsTest {
    pub vo: Option<String>,
    pub group: Option<String>,
    pub role: Option<String>,
    pub capability: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenTest {
    pub issuer: Option<String>,
    pub subject: Option<String>,
    pub audience: Option<String>,
    pub scope: Option<String>,
    pub group: Option<String>,
}

impl AuthRule {
    fn validate(&self, config: &Config) -> Result<()> {
        let tests = [
            self.subject.is_some(),
            self.file.is_some(),
            self.voms.is_some(),
            self.token.is_some(),
            self.authgroup.is_some(),
            self.command.is_some(),
            self.all.is_some(),
        ];
        ensure!(
            tests.into_iter().filter(|it| *it).count() == 1,
            "give exactly one of subject, file, voms, token, authgroup, command and all"
        );
        check_timeout(self.timeout, &self.command)?;
        let voms = self.voms.iter().flat_map(|it| [&it.vo, &it.group, &it.role, &it.capability]);
        let token = self.token.iter();
        let token =
            token.flat_map(|it| [&it.issuer, &it.subject, &it.audience, &it.scope, &it.group]);
        ensure!(
            voms.chain(token)
                .chain([&self.subject])
                .flatten()
                .all(|it| !it.is_empty() && it != "*"),
            "a value is compared as it is written; leave its key out to match anything"
        );
        self.authgroup.iter().try_for_each(|name| config.check_authgroup(name))
    }
}

pub(super) fn check_timeout(timeout: Option<Period>, command: &Option<Program>) -> Result<()> {
    ensure!(timeout.is_none() || command.is_some(), "timeout has no meaning without command");
    ensure!(timeout != Some(Period(0)), "timeout must be at least 1s");
    Ok(())
}

impl People {
    fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|it| it.strip_prefix('@'))
    }
}

impl Config {
    fn check_authgroup(&self, name: &str) -> Result<()> {
        ensure!(self.authgroup.contains_key(name), "there is no [authgroup.{name:.80}]");
        Ok(())
    }

    /// For a list that is read before a visitor has an account, and so any Unix groups.
    pub(super) fn check_visitors(&self, people: &People) -> Result<()> {
        people.groups().try_for_each(|name| self.check_authgroup(name))?;
        match people.0.iter().find(|it| self.authgroup.contains_key(*it)) {
            Some(name) => bail!("write the group {name} as \"@{name}\""),
            None => Ok(()),
        }
    }

    pub(super) fn validate_authgroups(&self) -> Result<()> {
        for (name, group) in &self.authgroup {
            let check = || {
                [name].into_iter().chain(&group.vo).try_for_each(|it| check_name(it))?;
                let check = |(number, rule): (u32, &AuthRule)| {
                    rule.validate(self).with_context(|| format!("rule {number}"))
                };
                (1..).zip(&group.rules).try_for_each(check)
            };
            check().with_context(|| format!("[authgroup.{name:.80}]"))?;
        }
        self.authgroups_in_order().map(drop)
    }

    /// Each after those that it names.
    pub fn authgroups_in_order(&self) -> Result<Vec<&str>> {
        let mut left = BTreeSet::from_iter(self.authgroup.keys().map(String::as_str));
        let mut order = Vec::new();
        while !left.is_empty() {
            let named = |name| self.authgroup[name].rules.iter().flat_map(|it| &it.authgroup);
            let is_ready = |name| !named(name).any(|it| left.contains(it.as_str()));
            let ready = left.iter().copied().filter(|it| is_ready(*it)).collect_vec();
            ensure!(
                !ready.is_empty(),
                "[authgroup]: these name each other in a circle: {}",
                left.iter().join(", ")
            );
            left.retain(|it| !ready.contains(it));
            order.extend(ready);
        }
        Ok(order)
    }

    /// The VOs of the groups that are let into the site and that queue.
    pub fn admitted_vos(&self, queue: &Queue) -> Vec<String> {
        let mapped = self.mapping.iter().flat_map(|it| &it.people);
        let lists = match queue.allow_users.as_ref().or(self.gateway.allow.as_ref()) {
            Some(allowed) => vec![allowed],
            None => mapped.collect(),
        };
        let denied = queue.deny_users.iter().chain([&self.gateway.deny]);
        let mut met = BTreeSet::from_iter(denied.flat_map(People::groups));
        let mut names = lists.into_iter().flat_map(People::groups).collect_vec();
        let mut vos = BTreeSet::new();
        while let Some(name) = names.pop() {
            let Some(group) = self.authgroup.get(name).filter(|_| met.insert(name)) else {
                continue;
            };
            vos.extend(&group.vo);
            for rule in group.rules.iter().filter(|it| !it.reject && !it.invert) {
                vos.extend(rule.voms.iter().flat_map(|it| &it.vo));
                names.extend(rule.authgroup.as_deref());
            }
        }
        vos.into_iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_that_would_silently_match_nobody_is_refused() {
        for (text, cause) in [
            ("rules = [{ reject = true }]", "rule 1: give exactly one"),
            ("rules = [{ all = true }, { all = true, subject = 'x' }]", "rule 2: give exactly one"),
            ("rules = [{ voms = { vo = '*' } }]", "leave its key out"),
            ("rules = [{ voms = { rol = 'x' } }]", "did you mean \"role\""),
            ("rules = [{ all = true, timeout = '1s' }]", "without command"),
            ("rules = [{ authgroup = 'b' }]", "no [authgroup.b]"),
            ("rules = [{ authgroup = 'a' }]", "in a circle: a"),
            ("rules = []\n[gateway]\ndeny = ['@typo']", "deny: there is no [authgroup.typo]"),
            ("rules = []\n[gateway]\ndeny = ['a']", "as \"@a\""),
        ] {
            let error = Config::parse(&format!("[authgroup.a]\n{text}"), "").unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{text}: {error:#}");
        }
    }
}
