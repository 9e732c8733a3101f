//! What a user of a shared site needs to open their own connection to a queue's front end.

use anyhow::{Context, Result};

use super::Direct;
use crate::backend::Ssh;
use crate::sys::deputy::{self, Duty};

impl Direct {
    pub(in crate::site) fn connection(&mut self, queue: String) -> Result<Ssh> {
        let (config, user) = (self.settings()?.config, &self.caller.account);
        let mut home = self.control.batch_home(&queue, config.queue(&queue)?);
        if let Some(estate) = self.control.estate() {
            // Starting any deputy checks that the site serves the user, and makes their directory.
            deputy::start(user, Duty::Courier)?;
            home = home.for_user(estate, user);
        }
        Ssh::of(&home)
            .with_context(|| format!("queue {queue} is not reached over ssh, so it needs no login"))
    }
}
