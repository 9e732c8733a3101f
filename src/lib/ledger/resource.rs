//! One resource in the ledger: what has been declared about it, and what its source last said.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{News, State};
use crate::config::{self, Limit, Reports, Source};
use crate::job::units::show_seconds;
use crate::job::{Amount, Name, Time};

/// A value that has not changed is recorded again this many times within its timeout.
const REFRESHES: u32 = 5;
/// And often enough for its age to mean something.
const LONGEST_REFRESH: Duration = Duration::from_secs(5);
/// Under `even`, a cluster's part is kept for it for this long after it last asked.
pub(super) const EVEN_PATIENCE_S: u64 = 60;
const MAX_SKIPPED_NAMES: usize = 20;

/// A file that declares resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// It stays the same when the file or its cluster is renamed.
    pub id: String,
    pub file: String,
    /// None for the pool's own file.
    pub cluster: Option<Name>,
    /// A `gridmill.toml` goes over any policy file.
    pub overrides: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    pub origin: Origin,
    pub resources: BTreeMap<Name, config::Resource>,
    pub limits: Vec<Limit>,
}

/// Checkouts that belong to no job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Outsider {
    pub user: String,
    pub host: String,
    pub amount: Amount,
    pub ids: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Value {
    /// `peak` is the highest that it has been, and the best guess at a total that is not given.
    Script {
        number: Amount,
        reports: Reports,
        peak: Amount,
    },
    Server {
        total: Option<Amount>,
        outside: Amount,
        outsiders: Vec<Outsider>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub source: String,
    pub time: Time,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    /// What each origin says, the weakest first.
    pub layers: Vec<(Origin, config::Resource)>,
    /// The layers taken together.
    pub settings: config::Resource,
    /// By `gres set`.
    pub set: Option<Amount>,
    pub reading: Option<Reading>,
    /// Why its source has given nothing since the reading.
    pub fault: Option<String>,
    /// The checkouts of jobs that have ended since the reading, and when.
    pub returned: Vec<(u32, Time)>,
    /// Under `even`, when each cluster was last granted any.
    pub last_use: BTreeMap<Name, Time>,
}

/// What is amiss with a script or a licence server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SourceState {
    pub fault: Option<String>,
    /// Names that it reports, and that are undeclared or have another source.
    pub skipped: BTreeSet<Name>,
}

impl Resource {
    pub fn fixed_total(&self) -> Option<Amount> {
        self.set.or(self.settings.total.filter(|_| self.settings.source() == Source::Fixed))
    }

    pub fn is_fed(&self) -> bool {
        self.set.is_none() && self.settings.source() != Source::Fixed
    }

    /// Why the reading cannot be trusted.
    pub fn staleness(&self, now: Time) -> Option<String> {
        let reading = self.reading.as_ref()?;
        let limit = self.settings.timeout();
        let is_old = now.since(reading.time) > limit;
        let silent = || {
            format!("{} has been silent for over {}", reading.source, show_seconds(limit.as_secs()))
        };
        self.fault.clone().or_else(|| is_old.then(silent))
    }

    /// An unchanged value costs a record only now and then.
    pub fn take_reading(&mut self, source: &str, value: Value, now: Time) {
        let is_current = self.fault.take().is_none()
            && self.reading.as_ref().is_some_and(|last| {
                let is_recent = last.time <= now
                    && now.since(last.time)
                        < (self.settings.timeout() / REFRESHES).min(LONGEST_REFRESH);
                is_recent && last.source == source && last.value == value
            });
        if !is_current {
            self.reading = Some(Reading { source: source.into(), time: now, value });
        }
    }

    pub fn note_use(&mut self, cluster: &Name, now: Time) {
        self.last_use.retain(|_, time| now.since(*time).as_secs() < EVEN_PATIENCE_S);
        self.last_use.insert(cluster.clone(), now);
    }

    pub fn add_outside_use(&mut self, amount: Amount) {
        if let Some(Reading { value: Value::Server { outside, .. }, .. }) = &mut self.reading {
            *outside += amount;
        }
    }

    fn take_layer(&mut self, origin: &Origin, declared: Option<&config::Resource>) {
        let place = self.layers.iter().position(|(known, _)| known.id == origin.id);
        if let Some(place) = place.filter(|place| Some(&self.layers[*place].1) == declared) {
            return self.layers[place].0.clone_from(origin);
        }
        place.into_iter().for_each(|place| drop(self.layers.remove(place)));
        // The latest change counts among equals, so members that disagree do not take turns.
        self.layers.extend(declared.map(|settings| (origin.clone(), settings.clone())));
        self.layers.sort_by_key(|(origin, _)| origin.overrides);
        let layers = self.layers.iter().map(|(_, layer)| layer);
        let settings = layers.fold(config::Resource::default(), |below, layer| layer.over(&below));
        let old = std::mem::replace(&mut self.settings, settings);
        if self.settings.total.is_some() && self.settings.total != old.total {
            self.set = None;
        }
        let feed = |it: &config::Resource| (it.source(), it.server.clone(), it.feature.clone());
        if feed(&old) != feed(&self.settings) {
            (self.reading, self.fault) = (None, None);
        }
    }

    /// Whether a script's word counts. Of two that report one name, the first stays while it works.
    fn listens_to(&self, script: &str, now: Time) -> bool {
        let named = self.settings.script.as_ref().and_then(|path| path.file_name());
        let is_free = self.reading.as_ref().is_none_or(|last| last.source == script)
            || self.staleness(now).is_some();
        self.settings.source() == Source::Elim
            && named.map_or(is_free, |named| Some(named) == Path::new(script).file_name())
    }
}

impl State {
    /// A resource that nobody declares or sets is removed.
    pub(super) fn edit_resource(&mut self, name: &Name, edit: impl FnOnce(&mut Resource)) {
        let resource = Arc::make_mut(self.resources.entry(name.clone()).or_default());
        edit(resource);
        if resource.layers.is_empty() && resource.set.is_none() {
            self.resources.remove(name);
        }
    }

    pub(super) fn declare(&mut self, Declaration { origin, resources, limits }: &Declaration) {
        let names = BTreeSet::from_iter(self.resources.keys().chain(resources.keys()).cloned());
        for name in names {
            self.edit_resource(&name, |resource| resource.take_layer(origin, resources.get(&name)));
        }
        self.limits.remove(&origin.id);
        if !limits.is_empty() {
            self.limits.insert(origin.id.clone(), (origin.clone(), limits.as_slice().into()));
        }
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = &Origin> {
        let layers = self.resources.values().flat_map(|resource| &resource.layers);
        layers.map(|(origin, _)| origin).chain(self.limits.values().map(|(origin, _)| origin))
    }

    pub(super) fn forget_declarations_of(&mut self, cluster: &str) {
        let origins = self.origins().filter(|origin| origin.cluster.as_deref() == Some(cluster));
        for origin in Vec::from_iter(origins.cloned()) {
            self.declare(&Declaration { origin, resources: BTreeMap::new(), limits: Vec::new() });
        }
    }

    pub(super) fn feed(&mut self, source: &str, news: &News, now: Time) {
        let mut state = SourceState::default();
        match news {
            News::Values { values, reports } => {
                for (name, &number) in values {
                    if self.resources.get(name).is_some_and(|it| it.listens_to(source, now)) {
                        self.edit_resource(name, |resource| {
                            let peak = match resource.reading.as_ref().map(|last| &last.value) {
                                Some(Value::Script { peak, .. }) => number.max(*peak),
                                _ => number,
                            };
                            let value = Value::Script { number, reports: *reports, peak };
                            resource.take_reading(source, value, now);
                        });
                    } else if state.skipped.len() < MAX_SKIPPED_NAMES {
                        state.skipped.insert(name.clone());
                    }
                }
            }
            News::Licences { asked, features } => {
                let is_served = |it: &Arc<Resource>| {
                    matches!(it.settings.source(), Source::Flexlm | Source::Rlm)
                };
                for (name, feature) in features {
                    match feature {
                        _ if !self.resources.get(name).is_some_and(is_served) => {}
                        Ok(feature) => self.take_checkouts(name, source, feature, *asked, now),
                        Err(why) => self
                            .edit_resource(name, |it| it.fault = Some(format!("{source}: {why}"))),
                    }
                }
            }
            News::Fault(why) => {
                let is_fed =
                    |it: &Resource| it.reading.as_ref().is_some_and(|it| it.source == source);
                for resource in self.resources.values_mut().filter(|it| is_fed(it)) {
                    Arc::make_mut(resource).fault = Some(format!("{source}: {why}"));
                }
                state.fault = Some(why.clone());
            }
        }
        self.sources.remove(source);
        if state != SourceState::default() {
            self.sources.insert(source.into(), state);
        }
    }
}
