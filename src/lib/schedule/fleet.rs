//! Pilots as nodes. There may be thousands, so a pass looks only at those of one queue and user
//! that have room, and no loop over the site's own nodes meets them.
//!
//! A pilot may be booked beyond its cores, with short jobs that wait there for a slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::caps::Leave;
use super::line::Group;
use super::node::{Node, Reservation};
use super::{Lot, NodeIndex, NodeLoad, NodeSpec, Scheduler, Spot};
use crate::config::PILOT_MARGIN_S;
use crate::job::{AttemptId, Shape, Time};

const FIRST_PILOT: NodeIndex = 1 << 30;
/// How many pilots are compared when room is to be kept on one.
const RESERVABLE: usize = 64;
/// How many groups of each line the factory is told of.
const COUNTED_GROUPS: usize = 1000;

pub struct PilotSpec {
    pub node: NodeSpec,
    pub queue: Arc<str>,
    pub user: Arc<str>,
    pub ends: Option<Time>,
    /// From then on it takes no job without a time limit.
    pub retires: Option<Time>,
    /// No other batch job is on its host.
    pub has_own_host: bool,
}

/// Those with idle cores go first, and of them the fullest, so that the others can leave.
type Vacancy = (bool, i64, NodeIndex);

struct Pilot {
    node: Node,
    queue: Arc<str>,
    user: Arc<str>,
    ends: Option<Time>,
    retires: Option<Time>,
    has_own_host: bool,
    /// How many times over its cores may be booked again.
    ahead: u32,
    vacancy: Option<Vacancy>,
}

#[derive(Default)]
pub(super) struct Fleet {
    pilots: BTreeMap<NodeIndex, Pilot>,
    made: usize,
    cores: usize,
    /// By queue and user. None is empty.
    vacancies: BTreeMap<Arc<str>, BTreeMap<Arc<str>, BTreeSet<Vacancy>>>,
}

/// Like jobs that wait for a pilot.
pub struct Unplaced {
    pub user: Arc<str>,
    pub shape: Shape,
    pub lot: Option<Lot>,
    /// The first of them.
    pub jobs: Vec<u64>,
    /// How many more their owner's limits allow.
    pub most: u32,
}

pub fn is_pilot(node: NodeIndex) -> bool {
    node >= FIRST_PILOT
}

impl Pilot {
    fn suits(&self, shape: &Shape, now: Time) -> bool {
        let has_time = match shape.wall_time_s {
            Some(limit) => self
                .ends
                .is_none_or(|it| now.plus_seconds(limit.saturating_add(PILOT_MARGIN_S)) <= it),
            None => self.retires.is_none_or(|it| now < it),
        };
        has_time && (self.has_own_host || !shape.needs_own_host())
    }

    /// In cores.
    fn room_ahead(&self) -> i64 {
        self.node.idle_cores() + i64::from(self.ahead) * i64::from(self.node.spec.cores)
    }

    fn takes_ahead(&self, shape: &Shape) -> bool {
        // With idle cores it lacks something else, and would hold up the jobs behind it.
        i64::from(shape.cores) > self.node.idle_cores()
            && i64::from(shape.cores) <= self.room_ahead()
            && self.node.admits(shape)
            && self.node.spec.too_small_for(shape).is_none()
    }
}

impl Fleet {
    pub fn node(&self, index: NodeIndex) -> Option<&Node> {
        self.pilots.get(&index).map(|it| &it.node)
    }

    pub fn change<T>(
        &mut self,
        index: NodeIndex,
        change: impl FnOnce(&mut Node) -> T,
    ) -> Option<T> {
        let outcome = change(&mut self.pilots.get_mut(&index)?.node);
        self.file(index);
        Some(outcome)
    }

    fn file(&mut self, index: NodeIndex) {
        let Some(pilot) = self.pilots.get_mut(&index) else { return };
        let (is_full, idle) = (!pilot.node.has_a_free_core(), pilot.node.idle_cores());
        let has_room = pilot.node.open && (!is_full || pilot.room_ahead() > 0);
        // Of the full ones, that with the shortest line for its size.
        let line = -idle * 1000 / i64::from(pilot.node.spec.cores.max(1));
        let vacancy = has_room.then_some((is_full, if is_full { line } else { idle }, index));
        let before = std::mem::replace(&mut pilot.vacancy, vacancy);
        if before == vacancy {
            return;
        }
        let users = self.vacancies.entry(pilot.queue.clone()).or_default();
        let own = users.entry(pilot.user.clone()).or_default();
        before.map(|it| own.remove(&it));
        own.extend(vacancy);
        if own.is_empty() {
            users.remove(&pilot.user);
        }
        if users.is_empty() {
            self.vacancies.remove(&pilot.queue);
        }
    }

    pub fn has_room(&self, queue: &str) -> bool {
        self.vacancies.contains_key(queue)
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    pub fn has_an_open_node(&self) -> bool {
        self.pilots.values().any(|it| it.node.open)
    }

    /// How many jobs of a shape would begin at once, whoever's they are.
    pub fn room_for(&self, queue: Option<&str>, shape: &Shape) -> u32 {
        let queues = self.vacancies.iter().filter(|it| queue.is_none_or(|name| **it.0 == *name));
        let idle =
            queues.flat_map(|it| it.1.values()).flat_map(|all| all.iter().take_while(|it| !it.0));
        let nodes =
            idle.filter_map(|it| self.node(it.2)).filter(|it| queue.is_none() || it.admits(shape));
        nodes.map(|it| it.room_for(shape)).fold(0, u32::saturating_add)
    }

    pub fn place(
        &self,
        queue: &Arc<str>,
        group: &Group,
        now: Time,
        reservations: &mut [(NodeIndex, Reservation)],
    ) -> Option<Spot> {
        let shape = &group.shape;
        let ends = shape.wall_time_s.map(|limit| now.plus_seconds(limit));
        // What waits at a pilot would waste a licence, or be lost with it without having run.
        let may_wait =
            group.is_repeatable && group.lot.is_none() && shape.gpus.is_none() && !shape.exclusive;
        let vacant = self.vacancies.get(queue)?.get(&group.user)?.iter();
        let vacant = vacant
            .take_while(|it| may_wait || !it.0)
            .filter_map(|it| Some((it.2, self.pilots.get(&it.2)?)));
        let mut suited = vacant.filter(|it| it.1.suits(shape, now));
        let spot = |node, gpus, is_ahead| Spot { node, gpus, queue: queue.clone(), is_ahead };
        let at_once = suited.clone().take_while(|it| it.1.node.has_a_free_core()).find_map(
            |(index, pilot)| {
                let reserved =
                    reservations.iter_mut().filter(|it| it.0 == index).map(|it| &mut it.1);
                Some(spot(index, pilot.node.fit(shape, ends, reserved)?, false))
            },
        );
        at_once.or_else(|| {
            let is_open = |index| may_wait && reservations.iter().all(|it| it.0 != index);
            suited
                .find(|it| is_open(it.0) && it.1.takes_ahead(shape))
                .map(|it| spot(it.0, Vec::new(), true))
        })
    }

    pub fn reserve(
        &self,
        queue: &str,
        group: &Group,
        now: Time,
    ) -> Option<(NodeIndex, Reservation)> {
        self.vacancies.get(queue)?.get(&group.user)?;
        let own = self
            .pilots
            .iter()
            .filter(|(_, it)| it.node.open && *it.queue == *queue && it.user == group.user);
        let suited = own.filter(|(_, it)| it.suits(&group.shape, now));
        let possible =
            suited.filter_map(|(index, it)| Some((*index, it.node.reserve(&group.shape, now)?)));
        possible.take(RESERVABLE).min_by_key(|it| it.1.soonness())
    }
}

impl Scheduler {
    /// It takes no job until it is opened. One that takes another's place has nothing booked.
    pub fn put_pilot(&mut self, place: Option<NodeIndex>, spec: PilotSpec) -> NodeIndex {
        place.into_iter().for_each(|old| self.remove_pilot(old));
        let fleet = &mut self.fleet;
        fleet.made += 1;
        fleet.cores += spec.node.cores as usize;
        let PilotSpec { node, queue, user, ends, retires, has_own_host } = spec;
        let (index, node) = (place.unwrap_or(FIRST_PILOT + fleet.made), Node::new(node));
        fleet.pilots.insert(
            index,
            Pilot { node, queue, user, ends, retires, has_own_host, ahead: 0, vacancy: None },
        );
        index
    }

    pub fn remove_pilot(&mut self, index: NodeIndex) {
        self.booked_on(index).into_iter().for_each(|attempt| _ = self.release(attempt, index));
        self.set_open(index, false);
        self.fleet.cores -=
            self.fleet.pilots.remove(&index).map_or(0, |it| it.node.spec.cores as usize);
    }

    pub fn set_ahead(&mut self, index: NodeIndex, ahead: u32) {
        self.fleet.pilots.entry(index).and_modify(|it| it.ahead = ahead);
        self.fleet.file(index);
    }

    pub fn booked_on(&self, pilot: NodeIndex) -> Vec<AttemptId> {
        self.fleet.node(pilot).into_iter().flat_map(Node::attempts).collect()
    }

    pub fn pilot_load(&self, pilot: NodeIndex) -> Option<NodeLoad> {
        self.fleet.node(pilot).map(Node::load)
    }

    /// Those in line for a queue whose owners' limits allow more, with up to `each` jobs of a kind.
    pub fn unplaced(&self, name: &str, each: usize) -> Vec<Unplaced> {
        let lines =
            self.queues.iter().filter(|entry| self.members(*entry).any(|it| **it.0 == *name));
        let groups = lines.flat_map(|(_, queue)| {
            queue.line.groups().take(COUNTED_GROUPS).map(move |it| (it, queue))
        });
        let allowed = groups.filter(|((group, _), queue)| {
            let user = self.shares.as_ref().map(|it| it.user_of(group.party));
            user.is_none_or(|user| self.leave(user, &group.shape, queue) == Leave::Now)
        });
        let unplaced = allowed.map(|((group, jobs), _)| Unplaced {
            user: group.user.clone(),
            shape: group.shape,
            lot: group.lot,
            jobs: jobs.take(each).collect(),
            most: self
                .shares
                .as_ref()
                .map_or(u32::MAX, |it| it.user_of(group.party).room_for(&group.shape)),
        });
        unplaced.collect()
    }

    /// How many more jobs a queue's `max_running` allows.
    pub fn free_slots(&self, name: &str) -> u32 {
        self.queues.get(name).map_or(0, super::queue::Queue::free_slots)
    }
}
