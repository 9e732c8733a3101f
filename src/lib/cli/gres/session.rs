//! Finding the pool that a `gres` command is about, and bringing it up to date.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};

use crate::cli::Place;
use crate::cli::output::Console;
use crate::job::{Amount, Name};
use crate::ledger::{ResourceRow, Sight};
use crate::pool::{Listing, Membership, Session, Tables};
use crate::site::{self, Direct, Noted, Site};
use crate::sys::estate::Estate;

#[derive(Args)]
pub struct Whereabouts {
    /// Use the pool in this directory or at this address, with no control directory and no
    /// gridmill.toml [default: $GRIDMILL_POOL, unless --dir is given]
    #[arg(long, global = true, value_name = "DIR|URL", value_hint = ValueHint::DirPath, display_order = 901)]
    pool: Option<std::ffi::OsString>,
    #[command(flatten)]
    pub place: Place,
}

impl Whereabouts {
    pub fn named_pool(&self) -> Option<PathBuf> {
        let usual = || std::env::var_os("GRIDMILL_POOL").filter(|_| !self.place.is_named_by_flag());
        // With --site it comes to the control directory, which refuses that.
        let named = self.pool.clone().or_else(usual).filter(|_| !self.place.has_site_flag());
        named.filter(|path| !path.is_empty()).map(PathBuf::from)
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

    /// The shared site, if the pool is to be reached through one.
    pub fn estate(&self) -> Result<Option<Estate>> {
        Ok(if self.named_pool().is_some() { None } else { Estate::at(&self.place.path()?) })
    }

    pub fn session(&self, will_write: bool, console: &mut Console) -> Result<Session> {
        let mut notes = Vec::new();
        let value = match self.named_pool() {
            Some(directory) => {
                let membership = Membership::foreign(&directory, will_write)?;
                Session::open(membership, will_write, &mut notes, |_, _| Ok(None))?
            }
            None => site::open_direct(&self.place.path()?)?.pool_session(will_write, &mut notes)?,
        };
        Ok(told(Noted { value, notes }, console))
    }
}

pub fn told<T>(answer: Noted<T>, console: &mut Console) -> T {
    answer.notes.iter().for_each(|note| console.say(note));
    answer.value
}

/// The pool itself, or a shared site that deals with it for the caller.
pub enum Desk {
    Own(Box<Session>),
    Site(Box<dyn Site>),
}

impl Desk {
    pub fn open(
        whereabouts: &Whereabouts,
        will_write: bool,
        console: &mut Console,
    ) -> Result<Desk> {
        Ok(match whereabouts.estate()? {
            Some(estate) => Desk::Site(site::open(estate.root())?),
            None => Desk::Own(whereabouts.session(will_write, console)?.into()),
        })
    }

    pub fn list(&mut self, tables: Tables, console: &mut Console) -> Result<Listing> {
        Ok(match self {
            Desk::Own(session) => session.list(&tables, &Sight::Full),
            Desk::Site(site) => told(site.list_pool(tables)?, console),
        })
    }

    pub fn set(
        &mut self,
        name: &str,
        total: Option<Amount>,
        console: &mut Console,
    ) -> Result<Option<ResourceRow>> {
        let answer = match self {
            Desk::Own(session) => Noted::by(|notes| session.set(name, total, notes)),
            Desk::Site(site) => site.set_total(name.into(), total),
        };
        Ok(told(answer?, console))
    }

    pub fn release(
        &mut self,
        cluster: Name,
        job: Option<Name>,
        forget: bool,
        console: &mut Console,
    ) -> Result<Vec<Name>> {
        match self {
            Desk::Own(session) => session.release(cluster, job, forget),
            Desk::Site(site) => Ok(told(site.release_holder(cluster, job, forget)?, console)),
        }
    }
}
