//! Finding the pool that a `gres` command is about, and bringing it up to date.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, ValueHint};

use crate::cli::Place;
use crate::cli::output::Console;
use crate::ledger::{Effect, Ledger, Operation};
use crate::pool::{Membership, Pool};
use crate::site::{self, Direct};

#[derive(Args)]
pub struct Whereabouts {
    /// Use the pool in this directory, with no control directory and no gridmill.toml [default:
    /// $GRIDMILL_POOL, unless --dir is given]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath, display_order = 901)]
    pool: Option<std::ffi::OsString>,
    #[command(flatten)]
    pub place: Place,
}

impl Whereabouts {
    pub fn named_pool(&self) -> Option<PathBuf> {
        let usual = || std::env::var_os("GRIDMILL_POOL").filter(|_| !self.place.is_named_by_flag());
        self.pool.clone().or_else(usual).filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// With the site, if there is one, and how its configuration differs from what is in force.
    pub fn find(&self, will_write: bool) -> Result<(Membership, Option<Direct>, Option<String>)> {
        if let Some(directory) = self.named_pool() {
            return Ok((Membership::foreign(&directory, will_write)?, None, None));
        }
        let mut site = site::open_direct(&self.place.path()?)?;
        let (membership, warning) = site.membership(will_write)?;
        Ok((membership, Some(site), warning))
    }
}

pub struct Session {
    pub membership: Membership,
    pub pool: Box<dyn Pool>,
    pub ledger: Arc<Ledger>,
}

impl Session {
    /// One who may only read the pool still gets it, as it is.
    pub fn open(
        whereabouts: &Whereabouts,
        will_write: bool,
        console: &mut Console,
    ) -> Result<Session> {
        let (membership, site, warning) = whereabouts.find(will_write)?;
        let mut pool = membership.open();
        let ledger = pool.call(&Operation::Look)?.ledger;
        if will_write && !membership.is_private() && !membership.directory.exists() {
            console.say(format_args!("making a new pool at {}", membership.directory.display()));
        }
        let declared = membership.declared();
        let errors =
            declared.errors.iter().map(|error| format!("keeping the old policies: {error}"));
        let mut warnings = Vec::from_iter(warning.into_iter().chain(errors));
        let tidy = || -> Result<_> {
            pool.call(&Operation::Declare(declared.declarations))?;
            pool.bury(ledger, false)?;
            site.map_or(Ok(None), |mut site| site.rouse_for_pool(&membership, &mut *pool))
        };
        warnings.extend(tidy().unwrap_or_else(|error| Some(format!("{error:#}"))));
        warnings.iter().for_each(|warning| console.say(format_args!("warning: {warning}")));
        let ledger = pool.call(&Operation::Look)?.ledger;
        Ok(Session { membership, pool, ledger })
    }

    /// Reads the ledger again, and tells it of holders on this host that have died.
    pub fn refresh(&mut self) -> Result<()> {
        self.call(&Operation::Look)?;
        self.ledger = self.pool.bury(self.ledger.clone(), true)?;
        Ok(())
    }

    pub fn call(&mut self, operation: &Operation) -> Result<Effect> {
        let answer = self.pool.call(operation)?;
        self.ledger = answer.ledger;
        Ok(answer.effect)
    }
}
