//! Which Unix account a visitor's jobs run as.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Case, Judge, Trace};
use crate::config::{Mapping, is_account};
use crate::sys::account::Account;
use crate::sys::host;

/// An account, and what gave it.
type Mapped = (String, String);

impl Judge {
    pub(super) fn map(&self, case: &Case, trace: Trace) -> Result<Mapped> {
        let short = self.config.gateway.grid_mapfile.clone();
        let short = short.map(|it| Mapping { file: Some(it), ..Mapping::default() });
        for (number, rule) in short.iter().map(|it| (0, it)).chain((1..).zip(&self.config.mapping))
        {
            let name =
                if number == 0 { "grid_mapfile".into() } else { format!("[[mapping]] {number}") };
            if !rule.people.iter().all(|it| case.is_among(it)) {
                trace(format_args!("{name}: it is for others"));
                continue;
            }
            if let Some((account, detail)) = self.apply(rule, case).with_context(|| name.clone())? {
                return Ok((account, name + &detail));
            }
            let end = if rule.last { ", and no later rule is tried" } else { "" };
            trace(format_args!("{name}: it has no account for them{end}"));
            if rule.last {
                break;
            }
        }
        let (visitor, is_shared) = (case.visitor, self.control.estate().is_some());
        match (visitor.has_own_token(), is_shared) {
            (true, true) => Ok((self.usable(&visitor.identity)?, "the token's name".into())),
            (true, false) => Ok((host::user().into(), "the token".into())),
            (false, false) if self.config.gateway.allow.is_some() => {
                Ok((host::user().into(), "allow in [gateway]".into()))
            }
            (false, false) => bail!("neither allow in [gateway] nor a mapping admits them"),
            (false, true) => bail!("no mapping gives them an account (grid_mapfile, [[mapping]])"),
        }
    }

    fn apply(&self, rule: &Mapping, case: &Case) -> Result<Option<Mapped>> {
        let account = match rule {
            Mapping { file: Some(path), .. } => return self.look_up(path, case),
            Mapping { pool: Some(pool), .. } => self.lease(pool, case)?,
            Mapping { command: Some(program), .. } => {
                match self.ask(program, rule.timeout, case.visitor, &case.groups)? {
                    // ARC's plugins may print a group after a colon.
                    (0, said) => self.take(said.split(':').next().unwrap_or_default(), case)?,
                    (1, _) => return Ok(None),
                    (status, _) => bail!("the site's program refused them, with status {status}"),
                }
            }
            Mapping { user, .. } => self.usable(user.as_deref().unwrap_or_default())?,
        };
        Ok(Some((account, rule.pool.iter().map(|it| format!(", pool {it}")).collect())))
    }

    /// Of several accounts on a line, the first that can be had.
    fn look_up(&self, path: &Path, case: &Case) -> Result<Option<Mapped>> {
        let file = self.mapfile(path)?;
        let Some((line, accounts)) = file.get(&case.visitor.identity) else { return Ok(None) };
        let found = accounts.iter().map(|it| self.take(it, case)).find_or_first(Result::is_ok);
        let found = found.transpose().with_context(|| format!("line {line}"))?;
        Ok(found.map(|account| (account, format!(", line {line}"))))
    }

    fn take(&self, word: &str, case: &Case) -> Result<String> {
        word.strip_prefix('.').map_or_else(|| self.usable(word), |pool| self.lease(pool, case))
    }

    /// Gives the name back if visitors' jobs may run as it.
    pub(super) fn usable(&self, name: &str) -> Result<String> {
        // A program that has gone wrong may have printed anything.
        ensure!(is_account(name), "it gave no account's name");
        let Some(estate) = self.control.estate() else {
            ensure!(
                name == host::user(),
                "this is {}'s own site, whose jobs cannot run as {name:.80?}; other accounts need \
                 a shared site (`gridmill init --shared`)",
                host::user()
            );
            return Ok(name.into());
        };
        self.accounts.recall(&[name], || {
            let account = Account::named(name)?;
            ensure!(!account.uid.is_root(), "nobody from elsewhere may be root");
            let charter = estate.charter()?;
            let is_site = account.uid == Account::named(&charter.user)?.uid;
            ensure!(!is_site, "nobody from elsewhere may be {name}, the site's own account");
            estate.admit(&charter, &account).map(|()| account.name)
        })
    }
}
