//! In a shared site each user has a door to an outlet, so that one whose jobs cannot be handed over
//! just now stands in nobody's way.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::queue::Queue;
use super::{NodeIndex, Scheduler};
use crate::job::Class;

#[derive(Clone, Copy)]
pub struct Door {
    /// How many more of the user's jobs it takes for now.
    pub intake: u32,
    /// If it takes none, it will in a moment, and is worth waiting for.
    pub is_coming: bool,
}

/// That of a user whose deputy has yet to answer.
const UNOPENED: Door = Door { intake: 0, is_coming: true };

#[derive(Default)]
struct Hall {
    doors: BTreeMap<Arc<str>, Door>,
    /// How many jobs each user has in line for it.
    waiting: BTreeMap<Arc<str>, u32>,
}

#[derive(Default)]
pub(super) struct Doors {
    halls: BTreeMap<NodeIndex, Hall>,
    /// Of the jobs that wait for one of those outlets.
    users: HashMap<u64, Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Sifted<'a, I> {
    doors: &'a Doors,
    queues: I,
    job: u64,
}

impl<'a, I: Iterator<Item = (&'a Arc<str>, &'a Queue)>> Iterator for Sifted<'a, I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        loop {
            let entry = self.queues.next()?;
            match self.doors.of(entry.1, self.job) {
                Some(Door { intake: 0, is_coming: true }) => return None,
                Some(Door { intake: 0, .. }) => {}
                _ => return Some(entry),
            }
        }
    }
}

impl Doors {
    /// None where all users are alike.
    fn of(&self, queue: &Queue, job: u64) -> Option<Door> {
        let doors = &self.halls.get(&queue.outlet?)?.doors;
        Some(doors.get(self.users.get(&job)?).copied().unwrap_or(UNOPENED))
    }

    /// Those of a job's queues that its user can enter, up to one that is worth waiting for.
    pub fn sift<I>(&self, queues: I, job: u64) -> Sifted<'_, I> {
        Sifted { doors: self, queues, job }
    }

    pub fn pass_through(&mut self, outlet: NodeIndex, job: u64) {
        let hall = self.halls.get_mut(&outlet);
        if let Some(door) = hall.and_then(|it| it.doors.get_mut(self.users.get(&job)?)) {
            door.intake = door.intake.saturating_sub(1);
        }
    }
}

impl Scheduler {
    /// It must first be called before any job is in line.
    pub fn set_doors(&mut self, outlet: NodeIndex, doors: BTreeMap<Arc<str>, Door>) {
        self.doors.halls.entry(outlet).or_default().doors = doors;
    }

    /// Those who have a job in line that could go there, in order.
    pub fn waiting_users(&self, outlet: NodeIndex) -> Vec<&Arc<str>> {
        self.doors.halls.get(&outlet).iter().flat_map(|it| it.waiting.keys()).collect()
    }

    /// How many more jobs its queue's limits allow, however slowly it takes them.
    pub fn free_places(&self, outlet: NodeIndex) -> u32 {
        let node = &self.nodes[outlet];
        let slots = self.queues.get(node.spec.name.as_str()).map_or(0, Queue::free_slots);
        node.free_places().min(slots)
    }

    /// So many of an outlet's attempts count against none of its queue's limits.
    pub fn write_off(&mut self, outlet: NodeIndex, count: u32) {
        let node = &mut self.nodes[outlet];
        if let Some(queue) = self.queues.get_mut(node.spec.name.as_str()) {
            let before = std::mem::replace(&mut queue.written_off, count);
            node.widen(i64::from(count) - i64::from(before));
        }
    }

    /// As a job enters the line, or leaves it.
    pub(super) fn note_at_doors(&mut self, job: u64, class: &Class, waits: bool) {
        let Doors { halls, users } = &mut self.doors;
        if halls.is_empty() || users.contains_key(&job) == waits {
            return;
        }
        users.remove(&job);
        for outlet in class.queues().filter_map(|name| self.queues.get(name)?.outlet) {
            let Some(Hall { waiting, .. }) = halls.get_mut(&outlet) else { continue };
            let count = waiting.entry(class.user.clone()).or_default();
            *count = if waits { *count + 1 } else { count.saturating_sub(1) };
            if *count == 0 {
                waiting.remove(&class.user);
            }
            users.extend(waits.then(|| (job, class.user.clone())));
        }
    }
}
