//! Asking one licence server at intervals, for all the resources that it serves.

use std::collections::BTreeMap;
use std::time::Instant;

use super::licences::{Format, Query};
use super::outlet::Outlet;
use super::pace::{TICK, Timing};
use crate::config::Resource;
use crate::job::Name;
use crate::ledger::News;
use crate::sys;

#[derive(Clone, PartialEq)]
pub struct Server {
    format: Format,
    query: Query,
    /// The server's name for each resource.
    features: BTreeMap<Name, String>,
    timing: Timing,
}

impl Server {
    pub fn new(format: Format, query: Query, resources: &[(&Name, &Resource)]) -> Server {
        let features = resources.iter().map(|(name, resource)| {
            (Name::clone(name), resource.feature.as_deref().unwrap_or(name).to_owned())
        });
        let timing = Timing::strictest(resources.iter().map(|(_, it)| Timing::of(it)));
        let timing = timing.unwrap_or_else(Timing::usual);
        Server { format, query, features: features.collect(), timing }
    }

    /// Until the order to stop.
    pub fn watch(&self, mut outlet: Outlet) {
        loop {
            let (began, asked) = (Instant::now(), sys::now());
            match self.query.ask(self.format, self.timing.patience, Some(outlet.stop())) {
                Ok(status) => {
                    let features =
                        self.features.iter().map(|(name, it)| (name.clone(), status.feature(it)));
                    outlet.recovered();
                    outlet.tell(News::Licences { asked, features: features.collect() });
                }
                Err(error) => outlet.fault(format!("{error:#}")),
            }
            if !outlet.rest(Some((began + self.timing.interval).max(Instant::now() + TICK))) {
                return;
            }
        }
    }
}
