//! The part of a shared site's configuration that its users are shown.

use anyhow::Result;
use serde_json::Value;

use super::Config;

/// What is not listed is left out, so that a new key is shown only once that has been thought of.
const SHOWN: &[&str] = &[
    "account",
    "default_queue",
    "default_rtes",
    "fair_share",
    "lifetime",
    "max_user_priority",
    "mcs",
    "name",
    "node",
    "nodes",
    "per_user",
    "private_data",
    "queue",
    "resource",
    "rte_timeout",
    "socket",
    "staging",
    "user",
];

/// Within those, by table: commands, the places of secrets, and lists of people.
const KEPT_BACK: &[(&str, &[&str])] = &[
    ("account", &["members"]),
    ("mcs", &["command"]),
    (
        "queue",
        &["allow_users", "deny_users", "directory", "options", "scripts", "setup", "ssh_options"],
    ),
    ("resource", &["command", "project_shares", "script", "server", "shares"]),
    ("staging", &["ca_file", "s3_credentials_file", "scheme", "token_files"]),
];

fn remove(table: &mut Value, keys: &[&str]) {
    if let Some(table) = table.as_object_mut() {
        table.retain(|key, value| !value.is_null() && !keys.contains(&key.as_str()));
    }
}

/// TOML has no null.
fn remove_nulls(value: &mut Value) {
    remove(value, &[]);
    value.as_object_mut().into_iter().flat_map(|it| it.values_mut()).for_each(remove_nulls);
}

impl Config {
    /// Of the tables about people, it has those of this user and of their accounts.
    pub fn public(mut self, user: &str, accounts: &[String]) -> Result<Value> {
        self.user.retain(|name, _| name == user);
        self.account.retain(|name, _| accounts.contains(name));
        let mut all = serde_json::to_value(self)?;
        for (name, keys) in KEPT_BACK {
            match (*name, all.get_mut(name)) {
                ("mcs" | "staging", Some(table)) => remove(table, keys),
                (_, Some(Value::Object(tables))) => {
                    tables.values_mut().for_each(|table| remove(table, keys))
                }
                _ => {}
            }
        }
        if let Some(all) = all.as_object_mut() {
            all.retain(|key, _| SHOWN.contains(&key.as_str()));
        }
        remove_nulls(&mut all);
        Ok(all)
    }
}
