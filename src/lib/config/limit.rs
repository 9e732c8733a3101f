//! A limit on what users, projects or queues may hold, counted over all clusters of a pool.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::job::{Amount, Name};

/// Whom a limit covers. The default is everyone, under one cap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Consumers {
    /// Each has a cap of its own.
    pub each: bool,
    /// None is all.
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
}

impl Consumers {
    pub fn covers(&self, name: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|it| it == name);
        self.only.as_deref().is_none_or(has) && !has(&self.except)
    }

    /// "each user but root"; None if it is everyone together.
    fn describe(&self, noun: &str) -> Option<String> {
        let whom = match (&self.only, self.each) {
            (None, false) if self.except.is_empty() => return None,
            (None, false) => format!("all {noun}s"),
            (None, true) => format!("each {noun}"),
            (Some(names), false) => format!("{noun}s {} together", names.join(" ")),
            (Some(names), true) => format!("each of {noun}s {}", names.join(" ")),
        };
        Some(if self.except.is_empty() {
            whom
        } else {
            format!("{whom} but {}", self.except.join(" "))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    pub name: String,
    pub users: Consumers,
    pub projects: Consumers,
    pub queues: Consumers,
    /// These bind only the jobs that ask for them.
    pub resources: BTreeMap<Name, Amount>,
    /// These three bind every job that the limit covers.
    pub jobs: Option<Amount>,
    pub slots: Option<Amount>,
    pub memory_mb: Option<Amount>,
}

impl Limit {
    pub fn covers(&self, user: &str, project: &str, queue: &str) -> bool {
        self.users.covers(user) && self.projects.covers(project) && self.queues.covers(queue)
    }

    pub fn binds_every_job(&self) -> bool {
        self.jobs.or(self.slots).or(self.memory_mb).is_some()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = [("jobs", self.jobs), ("cores", self.slots), ("MiB", self.memory_mb)];
        let sizes = sizes.into_iter().filter_map(|(unit, amount)| Some((unit, amount?)));
        let caps = self.resources.iter().map(|(name, amount)| (&**name, *amount)).chain(sizes);
        let whom = [(&self.users, "user"), (&self.projects, "project"), (&self.queues, "queue")];
        let whom = whom.iter().filter_map(|(consumers, noun)| consumers.describe(noun)).join(", ");
        let whom = if whom.is_empty() { "everyone together" } else { &whom };
        write!(out, "{} for {whom}", caps.map(|(name, cap)| format!("{cap} {name}")).join(", "))
    }
}
