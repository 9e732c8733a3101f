//! An `[rte."NAME"]` stanza: what the site adds to a runtime environment's script.

use std::collections::BTreeMap;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RteSettings {
    /// Besides those that the script's header names.
    pub programs: Vec<String>,
    pub parameters: BTreeMap<String, Setting>,
}

/// The value of a shell variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Setting(pub String);

impl TryFrom<Value> for Setting {
    type Error = Error;

    fn try_from(value: Value) -> Result<Setting> {
        let text = super::values::scalar(value)?;
        ensure!(!text.contains('\0'), "a parameter cannot hold a NUL byte");
        Ok(Setting(text))
    }
}
