//! The ledger as it is passed to a member on another host, and as that member keeps it.

use std::sync::Arc;

use super::{Ledger, Resource, State};
use crate::config;
use crate::job::Time;

/// Stands for a line of shell, which may hold a secret and is only for its own cluster to run.
const WITHHELD: &str = "(withheld)";

/// Leaves enough to tell which source feeds the resource, and nothing that could be run.
pub fn withhold_programs(settings: &mut config::Resource) {
    settings.command.iter_mut().for_each(|command| *command = WITHHELD.into());
    settings.script.iter_mut().for_each(|it| *it = it.file_name().unwrap_or_default().into());
}

impl Ledger {
    /// Tells it from every other, even from one of that version in a ledger that was begun again.
    pub fn tag(&self) -> String {
        format!("{}-{}", self.version, self.time.timestamp().as_millisecond())
    }

    pub fn without_programs(&self) -> Ledger {
        let mut copy = self.clone();
        for resource in copy.state.resources.values_mut().map(Arc::make_mut) {
            let layers = resource.layers.iter_mut().map(|(_, layer)| layer);
            layers.chain([&mut resource.settings]).for_each(withhold_programs);
        }
        copy
    }

    /// With its times on a clock that shows `to` when the pool's shows `from`.
    pub fn rebased(&self, from: Time, to: Time) -> Ledger {
        let mut copy = self.clone();
        let mut times = vec![&mut copy.time, &mut copy.state.settling_until];
        for resource in copy.state.resources.values_mut().map(Arc::make_mut) {
            times.extend(resource.reading.iter_mut().map(|it| &mut it.time));
            times.extend(resource.returned.iter_mut().map(|it| &mut it.1));
            times.extend(resource.last_use.values_mut());
        }
        for member in copy.state.members.values_mut().map(Arc::make_mut) {
            times.extend([&mut member.joined, &mut member.seen]);
            times.extend(member.called.iter_mut().chain(&mut member.left));
            for booking in &mut member.bookings {
                times.extend(booking.resumed.iter_mut().chain([&mut booking.since]));
            }
            for waiter in &mut member.waiters {
                times.extend(waiter.turn.iter_mut().chain([&mut waiter.since]));
            }
        }
        times.into_iter().for_each(|time| *time = time.rebased(from, to));
        copy
    }

    /// Only what has been declared and set, which is enough to settle a request.
    pub fn outline(&self) -> Ledger {
        let resources = self.state.resources.iter().map(|(name, it)| {
            let (settings, set) = (it.settings.clone(), it.set);
            (name.clone(), Arc::new(Resource { settings, set, ..Resource::default() }))
        });
        let (resources, limits) = (resources.collect(), self.state.limits.clone());
        Ledger { state: State { resources, limits, ..State::default() }, ..Ledger::default() }
    }
}
