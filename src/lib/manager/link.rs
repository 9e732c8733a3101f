//! The manager's end of one node's link, however the connection came about.

use std::sync::Arc;

use crate::sys::channel::Channel;
use crate::wire::worker::{FromWorker, Program, Start, ToWorker, VERSION};

#[derive(Default)]
pub struct Link {
    pub channel: Option<Channel>,
    last_program: Option<Arc<Program>>,
    /// The worker's process id and cgroup, once it has said hello.
    pub greeted: Option<(u32, Option<String>)>,
    /// Why there is no worker.
    pub fault: Option<String>,
}

impl Link {
    pub fn attach(&mut self, mut channel: Channel, site: &str) {
        channel.send(&ToWorker::Attach { version: VERSION, site: site.into() });
        (self.channel, self.last_program, self.greeted) = (Some(channel), None, None);
    }

    pub fn next_message(&mut self) -> Option<FromWorker> {
        let message = self.channel.as_mut()?.take();
        match &message {
            Some(FromWorker::Hello(hello)) if hello.version > VERSION => {
                let theirs = hello.version;
                self.fault = Some(format!(
                    "its worker speaks version {theirs} and this manager {VERSION}; upgrade gridmill"
                ));
                self.channel = None;
                return None;
            }
            Some(FromWorker::Hello(hello)) => {
                log::info!(
                    "worker {} (pid {}) has {} running",
                    hello.worker,
                    hello.pid,
                    hello.running.len()
                );
                (self.greeted, self.fault) = (Some((hello.pid, hello.cgroup.clone())), None);
            }
            Some(FromWorker::Warning(warning)) => log::warn!("worker: {warning}"),
            None if self.channel.take_if(|channel| channel.is_closed()).is_some() => {
                self.greeted.take().inspect(|(pid, _)| log::warn!("worker {pid} has gone"));
            }
            _ => {}
        }
        message
    }

    /// What is posted before the hello or after a loss is dropped; the next hello makes up for it.
    pub fn post(&mut self, message: &ToWorker) {
        if let Some(channel) = self.channel.as_mut().filter(|_| self.greeted.is_some()) {
            channel.post(message);
        }
    }

    pub fn post_start(&mut self, mut start: Start) {
        start.abridge(&mut self.last_program);
        self.post(&ToWorker::Start(Box::new(start)));
    }
}
