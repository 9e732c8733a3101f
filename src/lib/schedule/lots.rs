//! How a pass treats the jobs that need the pool, which it knows only by their lots.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::node::Node;
use super::{Pass, Scheduler};
use crate::job::Shape;

/// Stands for all waiting jobs that ask the pool for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lot(NonZeroU64);

impl Lot {
    pub fn nth(number: u64) -> Lot {
        Lot(NonZeroU64::MIN.saturating_add(number))
    }
}

/// A lot that has none is passed over, and no room is kept for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowance {
    /// So many of its jobs may start.
    Offered(u32),
    /// The pool has enough for it but the nodes have not, so room is kept for it.
    Roomless,
}

/// What a job that was passed over would have been given.
pub(super) enum Fit {
    Start(Arc<str>, Shape),
    Resume,
}

impl Pass {
    /// The lots that have been passed over so far, and whether a job of each would have fitted.
    pub fn withheld(&self) -> impl Iterator<Item = (Lot, bool)> {
        self.withheld.iter().map(|(lot, fit)| (*lot, fit.is_some()))
    }

    pub fn has_unused_offer(&self, lot: Lot) -> bool {
        self.allowances.contains_key(&lot)
    }

    pub(super) fn use_offer(&mut self, lot: Lot) {
        match self.allowances.get_mut(&lot) {
            Some(Allowance::Offered(count @ 2..)) => *count -= 1,
            _ => drop(self.allowances.remove(&lot)),
        }
    }
}

impl Scheduler {
    /// How many jobs of a lot that was passed over could still start, now that the pass has ended.
    pub fn room_for(&self, pass: &Pass, lot: Lot) -> u32 {
        match pass.withheld.get(&lot).and_then(Option::as_ref) {
            Some(Fit::Start(queue, shape)) => {
                let entry = self.queues.get_key_value(queue);
                let (mut local_slots, mut elsewhere) = (0u32, 0u32);
                for (name, queue) in entry.into_iter().flat_map(|entry| self.members(entry)) {
                    let in_pilots =
                        queue.is_pilot().then(|| self.fleet.room_for(Some(name), shape));
                    match queue.outlet.map(|outlet| self.nodes[outlet].openings()).or(in_pilots) {
                        Some(openings) => elsewhere += openings.min(queue.free_slots()),
                        None => local_slots = local_slots.saturating_add(queue.free_slots()),
                    }
                }
                self.local_room(shape).min(local_slots).saturating_add(elsewhere)
            }
            Some(Fit::Resume) => {
                let mut waiting = self.continuing.iter().filter(|(_, own)| **own == Some(lot));
                waiting
                    .any(|((attempt, node), _)| {
                        self.find(*node).is_some_and(|it| it.can_resume(*attempt))
                    })
                    .into()
            }
            None => 0,
        }
    }

    fn local_room(&self, shape: &Shape) -> u32 {
        let nodes = self.open_nodes().filter(|(_, node)| node.admits(shape));
        nodes.map(|(_, node)| node.room_for(shape)).fold(0, u32::saturating_add)
    }

    /// How many of the smallest jobs could start or be handed over.
    pub fn free_cores(&self) -> u32 {
        let policies = self.queues.values().filter_map(|it| it.settings.as_ref()?.oversubscribe);
        let mut least = Shape { cores: 1, ..Shape::default() };
        least.tenant.tenancy.core_mates = policies.map(|it| it.core_mates(true)).max().unwrap_or(0);
        // Whatever their labels, since this is an upper bound.
        let here = self.open_nodes().map(|it| it.1.room_for(&least)).fold(0, u32::saturating_add);
        let here = here.saturating_add(self.fleet.room_for(None, &least));
        self.nodes.iter().map(Node::openings).fold(here, u32::saturating_add)
    }

    pub fn has_an_open_node(&self) -> bool {
        self.nodes.iter().any(|node| node.open) || self.fleet.has_an_open_node()
    }
}
