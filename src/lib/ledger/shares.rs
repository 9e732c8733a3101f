//! Who is furthest from its share of a resource: clusters, and projects within them.
//!
//! Those that hold the least for their weight go first. Between those that are within one request
//! of each other, the lead decides: how much more one has had while others waited. So shares are
//! met at once as far as whole units allow, and over time exactly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::limits::Usage;
use super::{Ask, State};
use crate::config::{self, Policy};
use crate::job::{Amount, Name, Time};

/// A resource, a group that shares it, and one level down a part of that group.
pub(super) type Party<'a> = (&'a Name, &'a Name, Option<&'a Name>);

/// The parties that a job belongs to for one resource, the outer first, each with its weight.
pub(super) fn parties<'a>(
    name: &'a Name,
    settings: &config::Resource,
    cluster: &'a Name,
    ask: &'a Ask,
) -> impl Iterator<Item = (Party<'a>, f64)> + use<'a> {
    let weighed = |shares: &Option<BTreeMap<String, Amount>>, who: &'a Name| {
        (who, shares.as_ref().and_then(|shares| shares.get(&**who)).map_or(1.0, |it| it.units()))
    };
    let mut levels =
        [weighed(&settings.shares, cluster), weighed(&settings.project_shares, &ask.project)];
    // Shares of projects alone are meant to hold across clusters.
    if settings.shares.is_none() && settings.project_shares.is_some() {
        levels.reverse();
    }
    let [(outer, outer_weight), (inner, inner_weight)] = levels;
    let parties = match settings.policy() {
        Policy::Fair => [
            Some(((name, outer, None), outer_weight)),
            Some(((name, outer, Some(inner)), inner_weight)),
        ],
        Policy::Even => [Some(((name, cluster, None), 1.0)), None],
        Policy::Compete => [None, None],
    };
    parties.into_iter().flatten()
}

/// The same for all parties that share one thing between them.
pub(super) fn siblings<'a>((name, outer, inner): Party<'a>) -> (&'a Name, Option<&'a Name>) {
    (name, inner.map(|_| outer))
}

impl State {
    pub(super) fn holdings(&self) -> BTreeMap<Party<'_>, Amount> {
        let mut holdings = BTreeMap::new();
        for member in self.members.values() {
            for booking in &member.bookings {
                for need in booking.needs() {
                    let Some(resource) = self.resources.get(&need.name) else { continue };
                    let cluster = &member.who.cluster;
                    for (party, _) in parties(&need.name, &resource.settings, cluster, &booking.ask)
                    {
                        *holdings.entry(party).or_default() += booking.held(need, resource);
                    }
                }
            }
        }
        holdings
    }

    /// Each party that has waiting jobs, with its weight and whether one of them could start.
    fn contenders(&self, now: Time) -> BTreeMap<Party<'_>, (f64, bool)> {
        let mut contenders = BTreeMap::new();
        let (stocks, usage) = (self.stocks(now), Usage::of(self, now));
        for member in self.members.values().filter(|member| !member.is_absent(now)) {
            for waiter in &member.waiters {
                for choice in waiter.ask.needs.choices() {
                    let is_ready = waiter.ready > 0
                        && usage.draws(&waiter.ask, choice, None).iter().all(|it| usage.allows(it))
                        && choice.iter().all(|need| {
                            stocks.get(&need.name).is_some_and(|it| need.amount <= it.attainable())
                        });
                    for need in choice {
                        let Some(stock) = stocks.get(&need.name) else { continue };
                        let (settings, cluster) = (&stock.resource.settings, &member.who.cluster);
                        for (party, weight) in parties(&need.name, settings, cluster, &waiter.ask) {
                            contenders.entry(party).or_insert((weight, false)).1 |= is_ready;
                        }
                    }
                }
            }
        }
        contenders
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lead {
    resource: Name,
    group: Name,
    part: Option<Name>,
    /// In unit-seconds for each unit of weight.
    ahead: f64,
}

impl Lead {
    fn party(&self) -> Party<'_> {
        (&self.resource, &self.group, self.part.as_ref())
    }
}

/// In the order of their parties. A party that is not listed, such as a newcomer, has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Leads(Vec<Lead>);

impl Leads {
    pub fn of(&self, party: Party) -> f64 {
        self.0.binary_search_by(|lead| lead.party().cmp(&party)).map_or(0.0, |at| self.0[at].ahead)
    }

    /// After the state has lasted from one time to another.
    pub fn advanced(&self, state: &State, from: Time, to: Time) -> Leads {
        if state.members.values().all(|member| member.waiters.is_empty()) {
            return Leads::default();
        }
        let (contenders, holdings) = (state.contenders(from), state.holdings());
        let rate = |party, weight: f64| holdings.get(party).map_or(0.0, |it| it.units()) / weight;
        let mut slowest: BTreeMap<_, f64> = BTreeMap::new();
        for (party, (weight, _)) in contenders.iter().filter(|(_, (_, is_ready))| *is_ready) {
            let least = slowest.entry(siblings(*party)).or_insert(f64::MAX);
            *least = least.min(rate(party, *weight));
        }
        // Nobody gains a lead while nobody waits, or saves up while it could not use more.
        let seconds = to.since(from).as_secs_f64();
        let leads = Vec::from_iter(contenders.iter().map(|(party, (weight, _))| {
            let pace =
                slowest.get(&siblings(*party)).map_or(0.0, |it| it.max(rate(party, *weight)));
            (*party, self.of(*party) + pace * seconds)
        }));
        let mut last: BTreeMap<_, f64> = BTreeMap::new();
        for (party, ahead) in &leads {
            let least = last.entry(siblings(*party)).or_insert(f64::MAX);
            *least = least.min(*ahead);
        }
        let leads = leads.into_iter().map(|(party @ (resource, group, part), ahead)| Lead {
            resource: resource.clone(),
            group: group.clone(),
            part: part.cloned(),
            ahead: ahead - last[&siblings(party)],
        });
        Leads(leads.filter(|lead| lead.ahead > 0.0).collect())
    }
}
