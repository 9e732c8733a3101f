//! Jobs that wait for the same things, and why such jobs may not fetch their inputs yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::{Class, Job, Shape, Terms};

/// All that decides whether a job can start. If one of them cannot, neither can a later one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peers {
    pub owner: Arc<str>,
    queue: Arc<str>,
    pub account: Option<Arc<str>>,
    shape: Shape,
    terms: Option<Arc<Terms>>,
    /// Each array has a bound of its own.
    are_arrays: bool,
}

impl Peers {
    pub fn of(class: &Class, are_arrays: bool) -> Peers {
        Peers {
            owner: class.owner.clone(),
            queue: class.queue.clone(),
            account: class.account.clone(),
            shape: class.shape,
            terms: class.terms.clone(),
            are_arrays,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FetchWaits {
    /// Those of which enough are staged ahead.
    pub by_peers: Vec<(Peers, String)>,
    /// Those who have no place to fetch in.
    pub by_owner: BTreeMap<String, String>,
}

impl FetchWaits {
    pub fn explain(&self, job: &Job) -> Option<&String> {
        let peers = Peers::of(&job.class, job.array().is_some());
        let ahead = self.by_peers.iter().find(|(it, _)| *it == peers).map(|(_, reason)| reason);
        ahead.or_else(|| self.by_owner.get(&*peers.owner))
    }
}
