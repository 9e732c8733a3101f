//! Whether a visitor is let in, and as whom.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::Visitor;
use super::memory::{BRIEFLY, Mapfiles, Memory};
use crate::access::Visit;
use crate::config::{Config, People};
use crate::control::Control;
use crate::net::mapfile::{Mapfile, canonical};
use crate::site::Caller;
use crate::sys::host;

/// It is told of each step.
pub type Trace<'a> = &'a mut dyn FnMut(fmt::Arguments);

pub struct Judge {
    pub(super) control: Control,
    pub(super) config: Config,
    /// Of the groups.
    pub(super) order: Vec<String>,
    files: Mapfiles,
    pub(super) answers: Memory<(i32, String)>,
    pub(super) accounts: Memory<String>,
    pub(super) leased: Memory<String>,
}

pub(super) struct Case<'a> {
    pub visitor: &'a Visitor,
    pub groups: Vec<String>,
    /// Nobody has called, so no lease is taken.
    pub is_supposed: bool,
}

impl Case<'_> {
    pub fn is_among(&self, people: &People) -> bool {
        let identity = &self.visitor.identity;
        people.has(identity, || &self.groups)
            || people.0.iter().any(|it| canonical(it) == *identity)
    }
}

pub struct Admission {
    pub caller: Caller,
    /// What gave them their account.
    pub rule: String,
}

/// "@a, @b" or "no group".
pub(super) fn show_groups(groups: &[String]) -> String {
    if groups.is_empty() {
        "no group".into()
    } else {
        groups.iter().map(|it| format!("@{it}")).join(", ")
    }
}

impl Judge {
    pub fn new(control: &Control, config: &Config) -> Result<Judge> {
        Ok(Judge {
            control: control.clone(),
            config: config.clone(),
            order: config.authgroups_in_order()?.into_iter().map(Into::into).collect(),
            files: Mapfiles::default(),
            answers: Memory::new(BRIEFLY),
            accounts: Memory::new(BRIEFLY),
            leased: Memory::new(BRIEFLY),
        })
    }

    pub(super) fn mapfile(&self, path: &Path) -> Result<Arc<Mapfile>> {
        self.files.read(&self.control.root().join(path))
    }

    pub(super) fn admit(&self, visitor: &Visitor) -> Result<Admission> {
        self.decide(visitor, false, &mut |_| {})
    }

    /// What would come of a request. It runs the site's programs, and changes nothing.
    pub fn suppose(&self, visitor: &Visitor, trace: Trace) -> Result<Admission> {
        self.decide(visitor, true, trace)
    }

    fn decide(&self, visitor: &Visitor, is_supposed: bool, trace: Trace) -> Result<Admission> {
        let identity = visitor.identity.clone();
        let groups =
            self.groups(visitor, trace).with_context(|| format!("{identity} is refused"))?;
        let case = Case { visitor, groups, is_supposed };
        let (account, rule) = self
            .pass_door(&case)
            .and_then(|()| self.map(&case, trace))
            .with_context(|| format!("{identity}, in {}, is refused", show_groups(&case.groups)))?;
        let vo = case.groups.iter().sorted().find_map(|it| self.config.authgroup[it].vo.as_deref());
        let visit =
            Visit { origin: visitor.origin(vo), scopes: visitor.scopes(), groups: case.groups };
        Ok(Admission { caller: Caller { identity, account, visit: Some(visit) }, rule })
    }

    fn pass_door(&self, case: &Case) -> Result<()> {
        let (door, name) = (&self.config.gateway, case.visitor.identity.as_str());
        ensure!(!case.is_among(&door.deny), "they are in deny of [gateway]");
        if case.visitor.has_own_token() {
            // Whatever account they were mapped to, they would own that one's jobs.
            let is_taken =
                self.control.estate().is_some() && [host::user(), "root"].contains(&name);
            ensure!(!is_taken, "nobody from elsewhere may be root or the site's own account");
        } else {
            ensure!(
                door.allow.iter().all(|it| case.is_among(it)),
                "they are not in allow of [gateway]"
            );
        }
        Ok(())
    }
}
