//! Which authorisation groups a visitor is in.

use anyhow::{Context, Result};

use super::{Judge, Trace, Visitor};
use crate::config::AuthRule;
use crate::net::mapfile::canonical;

impl Judge {
    /// A rule that cannot be tested is an error, since it may be the one that keeps them out.
    pub(super) fn groups(&self, visitor: &Visitor, trace: Trace) -> Result<Vec<String>> {
        let mut groups = Vec::new();
        for name in &self.order {
            let mut deciding = None;
            for (number, rule) in (1..).zip(&self.config.authgroup[name].rules) {
                let passes = self.passes(visitor, rule, &groups);
                if passes.with_context(|| format!("[authgroup.{name}] rule {number}"))?
                    != rule.invert
                {
                    deciding = Some((number, rule.reject));
                    break;
                }
            }
            match deciding {
                None => trace(format_args!("@{name}: no rule matches")),
                Some((number, true)) => trace(format_args!("@{name}: rejected by rule {number}")),
                Some((number, false)) => {
                    trace(format_args!("@{name}: a member by rule {number}"));
                    groups.push(name.clone());
                }
            }
        }
        Ok(groups)
    }

    fn passes(&self, visitor: &Visitor, rule: &AuthRule, groups: &[String]) -> Result<bool> {
        Ok(match rule {
            AuthRule { subject: Some(it), .. } => canonical(it) == visitor.identity,
            AuthRule { file: Some(it), .. } => self.mapfile(it)?.get(&visitor.identity).is_some(),
            AuthRule { voms: Some(test), .. } => visitor.passes_voms(test),
            AuthRule { token: Some(test), .. } => visitor.passes_token(test),
            AuthRule { authgroup: Some(name), .. } => groups.contains(name),
            AuthRule { command: Some(it), .. } => self.ask(it, rule.timeout, visitor, &[])?.0 == 0,
            AuthRule { all, .. } => *all == Some(true),
        })
    }
}
