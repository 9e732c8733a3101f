//! The queues: which of those that a job names can take it, and the outlets of batch queues.
//!
//! An outlet is a node that stands for a batch system. Each job takes one of its cores, whatever
//! the job's size, and it has as many as the queue may hand over.

use std::sync::Arc;

use itertools::Either;

use super::line::Line;
use super::node::Node;
use super::{NodeIndex, Rank, Scheduler};
use crate::config;
use crate::job::Class;

/// A configured queue, or a list of them that some job names.
#[derive(Default)]
pub(super) struct Queue {
    /// None for a list, and for a queue that has left the configuration, whose jobs then wait.
    pub settings: Option<config::Queue>,
    members: Vec<Arc<str>>,
    bonus: i32,
    pub outlet: Option<NodeIndex>,
    pub running: u32,
    /// So many of those count against no limit.
    pub written_off: u32,
    pub line: Line,
}

impl Queue {
    pub fn configured(settings: &config::Queue) -> Queue {
        Queue { settings: Some(settings.clone()), bonus: settings.priority, ..Queue::default() }
    }

    pub fn free_slots(&self) -> u32 {
        let limit = self.settings.as_ref().map_or(0, |queue| queue.max_running.unwrap_or(u32::MAX));
        limit.saturating_sub(self.running.saturating_sub(self.written_off))
    }

    pub fn is_local(&self) -> bool {
        self.settings.as_ref().is_some_and(config::Queue::is_local)
    }

    pub fn is_pilot(&self) -> bool {
        self.settings.as_ref().is_some_and(config::Queue::is_pilot)
    }

    pub fn rank(&self, job: u64, priority: i32) -> Rank {
        Rank::in_queue(self.bonus, priority, job)
    }
}

impl Scheduler {
    /// The entry in whose line a class stands. A list has the priority of its first queue.
    pub(super) fn line_of(&mut self, class: &Class) -> &mut Queue {
        let first = class.queues().next().and_then(|name| self.queues.get(name));
        let bonus = first.map_or(0, |queue| queue.bonus);
        self.queues.entry(class.queue.clone()).or_insert_with(|| {
            let members = class.queues().filter(|name| **name != *class.queue).map(Arc::from);
            Queue { members: members.collect(), bonus, ..Queue::default() }
        })
    }

    /// The queues that an entry stands for, in the order of preference.
    pub(super) fn members<'a>(
        &'a self,
        (name, queue): (&'a Arc<str>, &'a Queue),
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Queue)> + Clone {
        match &queue.members[..] {
            [] => Either::Left(std::iter::once((name, queue))),
            names => Either::Right(names.iter().filter_map(|it| self.queues.get_key_value(it))),
        }
    }

    /// Whether a job should rather wait for this queue than go on to the next that it names.
    pub(super) fn is_worth_waiting_for(&self, queue: &Queue) -> bool {
        let mut local = self.nodes.iter().filter(|node| !node.is_outlet);
        queue.free_slots() > 0
            && match queue.outlet {
                Some(outlet) => self.nodes[outlet].is_worth_waiting_for(),
                None => !queue.is_pilot() && local.any(Node::is_worth_waiting_for),
            }
    }

    pub fn set_coming(&mut self, node: NodeIndex, is_coming: bool) {
        self.nodes[node].is_coming = is_coming;
    }

    /// The entries whose jobs could start on a node of this site's own, if one had room.
    pub(super) fn local_contenders(&self) -> impl Iterator<Item = &Queue> {
        let contends = |(_, it): (_, &Queue)| it.is_local() && it.free_slots() > 0;
        self.queues.iter().filter(move |entry| self.members(*entry).any(contends)).map(|it| it.1)
    }

    /// Whether jobs of this class go to one queue, on this site's own nodes.
    pub fn is_plainly_local(&self, class: &Class) -> bool {
        self.queues.get(&class.queue).is_some_and(Queue::is_local)
    }

    /// Makes one if need be. That of a queue which is not a batch queue any more never opens.
    pub fn outlet(&mut self, name: &str) -> NodeIndex {
        let known = self.nodes.iter().position(|node| node.is_outlet && node.spec.name == name);
        known.unwrap_or_else(|| {
            let batch =
                self.queues.get_mut(name).filter(|queue| !queue.is_local() && !queue.is_pilot());
            let cap = batch.as_ref().and_then(|it| it.settings.as_ref()).map(config::Queue::cap);
            batch.into_iter().for_each(|queue| queue.outlet = Some(self.nodes.len()));
            self.nodes.push(Node::outlet(name, cap.unwrap_or(0)));
            self.nodes.len() - 1
        })
    }

    pub fn is_outlet(&self, node: NodeIndex) -> bool {
        self.nodes.get(node).is_some_and(|it| it.is_outlet)
    }

    /// How many more jobs may be booked there before this is called again.
    pub fn set_intake(&mut self, outlet: NodeIndex, count: u32) {
        self.nodes[outlet].intake = count;
    }

    /// Whether any job waits that could go there.
    pub fn is_wanted(&self, outlet: NodeIndex) -> bool {
        let mut waiting = self.queues.iter().filter(|it| !it.1.line.is_empty());
        waiting.any(|entry| self.members(entry).any(|(_, queue)| queue.outlet == Some(outlet)))
    }
}
