//! The tables `hook` and `mail`: the programs through which a site hears how its jobs are doing.

use anyhow::{Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;

use super::Period;
use crate::job::{State, check_address};

const TIMEOUT: Period = Period(30);

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Vec<String>")]
pub struct Program {
    pub path: String,
    pub arguments: Vec<String>,
}

impl TryFrom<Value> for Program {
    type Error = Error;

    fn try_from(value: Value) -> Result<Program> {
        const FORM: &str = r#"write a program, or a list such as ["/bin/program", "argument"]"#;
        let words = match value {
            Value::String(path) if !path.contains(char::is_whitespace) => vec![path],
            Value::Array(words) => {
                words.into_iter().map(super::values::scalar).collect::<Result<_>>()?
            }
            _ => bail!(FORM),
        };
        ensure!(words.iter().all(|word| !word.contains('\0')), "the command holds a NUL byte");
        match words.split_first() {
            Some((path, _)) if path.starts_with('~') => {
                bail!("write the home directory out, not as ~")
            }
            Some((path, arguments)) if !path.is_empty() => {
                Ok(Program { path: path.clone(), arguments: arguments.to_vec() })
            }
            _ => bail!(FORM),
        }
    }
}

impl From<Program> for Vec<String> {
    fn from(program: Program) -> Vec<String> {
        [vec![program.path], program.arguments].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hook {
    pub command: Option<Program>,
    pub states: Vec<State>,
    pub timeout: Period,
}

impl Default for Hook {
    fn default() -> Hook {
        Hook { command: None, states: State::ALL.into(), timeout: TIMEOUT }
    }
}

impl Hook {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.command.is_some() || *self == Hook::default(), "it lacks a command");
        ensure!(!self.states.is_empty(), "states is empty; leave it out to mean all");
        ensure!(self.timeout.0 > 0, "timeout must be more than 0");
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mail {
    pub command: Option<Program>,
    pub from: Option<String>,
    pub timeout: Period,
}

impl Default for Mail {
    fn default() -> Mail {
        Mail { command: None, from: None, timeout: TIMEOUT }
    }
}

impl Mail {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.command.is_some() || *self == Mail::default(), "it lacks a command");
        ensure!(self.timeout.0 > 0, "timeout must be more than 0");
        self.from.iter().try_for_each(|address| check_address(address))
    }
}
