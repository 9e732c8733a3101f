//! The configuration as it grows, which is valid at every step, and the notes on what it lacks.

use std::fmt::Display;

use anyhow::{Context, Result, anyhow};
use toml::{Table, Value};

use super::{Imported, Spot};
use crate::config::Config;
use crate::job::printable;

/// Their entries do not depend on each other.
const TABLES_OF_STANZAS: [&str; 2] = ["queue", "export"];

#[derive(Default)]
pub struct Draft<'a> {
    settings: Table,
    notes: Vec<(Spot<'a>, String)>,
}

impl<'a> Draft<'a> {
    pub fn get(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.settings.get(*first)?, |value, key| value.get(key))
    }

    /// The names of the stanzas in `queue` or `export`.
    pub fn names(&self, table: &str) -> Vec<String> {
        let table = self.get(&[table]).and_then(Value::as_table);
        table.into_iter().flat_map(Table::keys).cloned().collect()
    }

    /// Changes nothing if gridmill would refuse the result.
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        // Only what the key can affect is checked, or many queues would take quadratic time.
        let depth =
            if path.first().is_some_and(|it| TABLES_OF_STANZAS.contains(it)) { 2 } else { 1 };
        let mut scope = vec![path.iter().copied().take(depth).collect(), vec!["private_data"]];
        if let (["default_queue"], Some(name)) = (path, value.as_str()) {
            scope.push(vec!["queue", name]);
        }
        let mut trial = Table::new();
        for part in &scope {
            if let Some(present) = self.get(part) {
                insert(&mut trial, part, present.clone());
            }
        }
        insert(&mut trial, path, value.clone());
        Config::parse(&toml::to_string(&trial)?, "").map_err(|error| {
            // Its line is one of the trial, which the user never sees.
            let cause = error.root_cause().to_string();
            let cause = cause.lines().next().unwrap_or_default();
            let placed = cause.strip_prefix(", line ").and_then(|rest| rest.split_once(": "));
            anyhow!("gridmill would refuse it: {}", placed.map_or(cause, |it| it.1))
        })?;
        insert(&mut self.settings, path, value);
        Ok(())
    }

    pub fn left_out(&mut self, spot: Spot<'a>, subject: &str, reason: impl Display) {
        self.notes.push((spot, format!("{subject}: not carried over: {reason:#}")));
    }

    pub fn in_part(&mut self, spot: Spot<'a>, subject: &str, difference: impl Display) {
        self.notes.push((spot, format!("{subject}: carried over in part: {difference:#}")));
    }

    pub fn finish(mut self) -> Result<Imported> {
        self.notes.sort_by_key(|(spot, _)| *spot);
        let show = |(Spot { file, line }, note): &(Spot, String)| {
            printable(&format!("{file}, line {line}: {note}")).into_owned()
        };
        let notes: Vec<String> = self.notes.iter().map(show).collect();
        let mut toml = String::from("# Made by `gridmill import`; see gridmill.toml(5).\n\n");
        toml += &toml::to_string(&self.settings)?;
        if !notes.is_empty() {
            toml += "\n# Left to do or to decide:\n";
            toml.extend(notes.iter().map(|note| format!("# {note}\n")));
        }
        Config::parse(&toml, "the result").context("these files do not fit together")?;
        Ok(Imported { toml, notes })
    }
}

fn insert(table: &mut Table, path: &[&str], value: Value) {
    match path {
        [] => {}
        [key] => drop(table.insert((*key).into(), value)),
        [key, rest @ ..] => {
            if let Value::Table(inner) = table.entry(*key).or_insert(Table::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}
