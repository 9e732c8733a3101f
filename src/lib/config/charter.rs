//! `shared.toml`: the account that runs a shared site, and the accounts that its jobs may run as.
//! It is apart from `gridmill.toml` because the process that has root reads nothing else.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

const FIRST_ORDINARY_UID: u32 = 1000;
/// `nobody`, and the ids that systemd gives to services.
const RESERVED_UIDS: RangeInclusive<u32> = 60_001..=65_535;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charter {
    pub user: String,
    /// Names, and groups as `@NAME`. With none, every account that is not the system's.
    pub allow: Option<Vec<String>>,
    #[serde(default)]
    pub deny: Vec<String>,
    #[serde(default)]
    pub allow_root: bool,
}

impl Charter {
    pub fn parse(text: &str, origin: &str) -> Result<Charter> {
        super::parse_toml(text, origin)
    }

    pub fn allows(&self, name: &str, uid: u32, groups: &[String]) -> Result<()> {
        ensure!(name != self.user, "it is the site's own account");
        let is_in = |list: &[String]| {
            list.iter().any(|it| {
                it.strip_prefix('@').map_or(it == name, |it| groups.iter().any(|own| own == it))
            })
        };
        match &self.allow {
            _ if is_in(&self.deny) => bail!("it is in deny"),
            _ if uid == 0 => ensure!(self.allow_root, "that needs allow_root = true"),
            Some(allowed) => ensure!(is_in(allowed), "it is not in allow"),
            None => ensure!(
                uid >= FIRST_ORDINARY_UID && !RESERVED_UIDS.contains(&uid),
                "it is a system account, and not in allow"
            ),
        }
        Ok(())
    }

    pub fn names_groups(&self) -> bool {
        self.allow.iter().flatten().chain(&self.deny).any(|it| it.starts_with('@'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_and_the_system_need_naming_and_the_site_s_account_is_never_allowed() {
        let allowed = |lines: &str| {
            let charter = Charter::parse(&format!("user = 'site'\n{lines}"), "").unwrap();
            let accounts = [
                ("root", 0),
                ("www", 33),
                ("a", 1000),
                ("site", 1001),
                ("nobody", 65534),
                ("b", 99999),
            ];
            let groups = |name| Vec::from_iter((name != "b").then(|| "lab".to_owned()));
            let allowed =
                accounts.into_iter().filter(|it| charter.allows(it.0, it.1, &groups(it.0)).is_ok());
            Vec::from_iter(allowed.map(|it| it.0)).join(" ")
        };
        assert_eq!(allowed(""), "a b");
        assert_eq!(allowed("allow = ['@lab', 'root', 'site']\ndeny = ['nobody']"), "www a");
        assert_eq!(allowed("allow_root = true\ndeny = ['b']"), "root a");
    }
}
