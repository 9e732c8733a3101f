//! A shared site, as its users reach it: through its socket.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail};

use super::{Reply, Request, Site};
use crate::job::JobId;
use crate::sys::channel::Channel;
use crate::sys::estate::Estate;
use crate::sys::wait;

/// For a manager that is being restarted.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Remote {
    estate: Estate,
    channel: Option<Channel>,
    /// To be asked for again on a new connection.
    watched: BTreeSet<JobId>,
    /// It has reached the site before, and so follows a job through a restart of any length.
    is_established: bool,
}

impl Remote {
    pub fn new(estate: Estate) -> Result<Remote> {
        let channel = Channel::connect(&estate.socket())?;
        Ok(Remote { estate, channel, watched: BTreeSet::new(), is_established: false })
    }

    pub fn is_connected(&self) -> bool {
        self.channel.is_some()
    }

    /// None if the connection is lost before the answer.
    fn exchange(&mut self, request: &Request) -> Option<Result<Reply>> {
        let channel = self.channel.as_mut()?;
        channel.send(request);
        let answer: Option<Result<Reply, String>> = channel.receive(None);
        self.channel.take_if(|_| answer.is_none());
        self.is_established |= answer.is_some();
        answer.map(|it| it.map_err(Error::msg))
    }

    fn reconnect(&mut self, patience: Duration) -> Result<bool> {
        self.channel = wait::until(patience, || Channel::connect(&self.estate.socket()))?;
        if !self.watched.is_empty() {
            let ids = self.watched.iter().copied().collect();
            self.exchange(&Request::Watch { ids }).transpose()?;
        }
        Ok(self.is_connected())
    }

    fn note(&mut self, request: &Request, reply: &Reply) {
        match (request, reply) {
            (Request::Watch { ids }, _) => self.watched.extend(ids),
            (_, Reply::Progress(news)) => {
                for item in news {
                    match item {
                        Ok(progress) if !progress.has_ended() => {}
                        Ok(progress) => drop(self.watched.remove(&progress.id)),
                        Err((id, _)) => drop(self.watched.remove(id)),
                    }
                }
            }
            _ => {}
        }
    }
}

impl Site for Remote {
    fn call(&mut self, request: Request) -> Result<Reply> {
        use Request::*;
        let follows = self.is_established && matches!(request, Watch { .. } | Read { .. });
        let give_up = Instant::now() + PATIENCE;
        loop {
            if let Progress { patience_ms } = request
                && !self.is_connected()
                && !self.reconnect(Duration::from_millis(patience_ms))?
            {
                return Ok(Reply::Progress(Vec::new()));
            }
            if self.is_connected() || self.reconnect(PATIENCE)? {
                match self.exchange(&request) {
                    Some(reply) => return reply.inspect(|it| self.note(&request, it)),
                    None if matches!(request, Submit { .. }) => {
                        bail!(
                            "the site went away before it answered; `queue` will show whether it took the job"
                        )
                    }
                    None if matches!(request, Progress { .. }) => {
                        return Ok(Reply::Progress(Vec::new()));
                    }
                    // These go on from the lost connection, or might be done twice.
                    None if matches!(request, NextPage {} | NextFiles {} | Act { .. }) => {
                        bail!("the site went away before it answered; try again")
                    }
                    None => {}
                }
            }
            (follows || Instant::now() < give_up).then_some(()).with_context(|| {
                let root = self.estate.root().display();
                format!("the shared site at {root} is not running; ask its administrator, or set GRIDMILL_DIR for a queue of your own")
            })?;
        }
    }
}
