//! What the gateway has found out about a caller from elsewhere.

use anyhow::{Result, ensure};

use super::Denied;
use crate::job::Origin;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Visit {
    /// The authorisation groups that they are in. Lists of people name them as `@NAME`.
    pub groups: Vec<String>,
    /// It is kept with their jobs.
    pub origin: Origin,
    /// None if their credentials set no bounds.
    pub scopes: Option<Vec<Scope>>,
}

/// WLCG's `compute.*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Create,
    Read,
    Modify,
    Cancel,
}

impl Visit {
    pub fn must_have(&self, scope: Scope) -> Result<()> {
        let name = format!("{scope:?}").to_lowercase();
        ensure!(
            self.scopes.as_ref().is_none_or(|it| it.contains(&scope)),
            Denied(format!("your token lacks the scope compute.{name}"))
        );
        Ok(())
    }
}
