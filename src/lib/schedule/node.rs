//! One node's bookings, and the room that is kept on it for a job that waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::company::Company;
use super::room::Room;
use super::{NodeLoad, Spot};
use crate::job::units::show_megabytes;
use crate::job::{AttemptId, Class, Gpus, Shape, Tenant, Time, counted};

/// While a blocked job waits on jobs with no time limit, others that promise to end within
/// this long may use the idle room. It is also the most that they can delay it.
const UNKNOWN_END_HORIZON_S: u64 = 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: String,
    pub cores: u32,
    pub memory_mb: u64,
    pub gpus: Vec<String>,
}

impl NodeSpec {
    pub(super) fn room(&self) -> Room {
        Room {
            memory_mb: self.memory_mb.cast_signed(),
            gpus: vec![Gpus::WHOLE.into(); self.gpus.len()],
            ..Room::of_cores(self.cores)
        }
    }

    /// Why a shape would not fit even on the empty node.
    pub fn too_small_for(&self, shape: &Shape) -> Option<String> {
        let memory = shape.memory_mb.unwrap_or(0);
        let (needs, has) = if shape.cores > self.cores {
            (counted(shape.cores, "core"), self.cores.to_string())
        } else if memory > self.memory_mb {
            let exact = |size| format!("{} ({size} MiB)", show_megabytes(size));
            (format!("{} of memory", exact(memory)), exact(self.memory_mb))
        } else if shape.gpus.devices() as usize > self.gpus.len() {
            (shape.gpus.to_string(), self.gpus.len().to_string())
        } else {
            return None;
        };
        Some(format!("needs {needs}, but node {} has {has}", self.name))
    }
}

struct Booking {
    queue: Arc<str>,
    claim: Room,
    /// The cores that a suspended attempt has given up, which `claim` then lacks.
    lent: Room,
    tenant: Tenant,
    ends: Option<Time>,
    /// Among bookings with no known end, the oldest is expected to end first.
    order: u64,
}

/// Room that later jobs must leave alone, unless they end by `at`.
#[derive(Clone)]
pub(super) struct Reservation {
    at: Time,
    /// The booking whose end it waits for.
    after: u64,
    /// What is left for others.
    spare: Room,
    /// The job that it is for, which no other may keep out by its label or its user.
    tenant: Tenant,
}

impl Reservation {
    /// The tie-break keeps a job waiting on the same node from one pass to the next.
    pub fn soonness(&self) -> (Time, u64) {
        (self.at, self.after)
    }
}

pub(super) struct Node {
    pub spec: NodeSpec,
    pub open: bool,
    /// If it takes no job just now, it will in a moment, and is worth waiting for.
    pub is_coming: bool,
    pub is_outlet: bool,
    /// How many more jobs an outlet takes for now.
    pub intake: u32,
    free: Room,
    bookings: BTreeMap<AttemptId, Booking>,
    company: Company,
}

impl Node {
    pub fn new(spec: NodeSpec) -> Node {
        let (free, bookings, company) = (spec.room(), BTreeMap::new(), Company::default());
        Node {
            free,
            spec,
            open: false,
            is_coming: false,
            is_outlet: false,
            intake: 0,
            bookings,
            company,
        }
    }

    pub fn outlet(queue: &str, cap: u32) -> Node {
        let spec = NodeSpec { name: queue.into(), cores: cap, memory_mb: 0, gpus: Vec::new() };
        Node { open: cap > 0, is_outlet: true, ..Node::new(spec) }
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        self.is_coming && self.free.cores > 0
    }

    /// Gives an outlet more places, or fewer.
    pub fn widen(&mut self, places: i64) {
        self.free.cores += places;
    }

    pub fn free_places(&self) -> u32 {
        self.free.cores.clamp(0, u32::MAX.into()) as u32
    }

    /// How many jobs an outlet takes now.
    pub fn openings(&self) -> u32 {
        self.free.cores.clamp(0, self.intake.into()) as u32
    }

    /// Below zero by as many as are booked twice.
    pub fn idle_cores(&self) -> i64 {
        self.free.cores
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.bookings.keys().copied()
    }

    pub fn is_overbooked(&self) -> bool {
        self.free.slices < 0 || self.free.memory_mb < 0
    }

    pub fn has_a_free_core(&self) -> bool {
        self.open && self.free.has_a_slice()
    }

    pub fn admits(&self, shape: &Shape) -> bool {
        self.company.admits(&shape.tenant)
    }

    /// Whether a shape would have cores that no other job has.
    pub fn has_idle_cores_for(&self, shape: &Shape) -> bool {
        Room::taken_by(shape, self.spec.cores, std::iter::empty()).cores <= self.free.cores
    }

    /// How many jobs of a shape fit now, going by cores and memory.
    pub fn room_for(&self, shape: &Shape) -> u32 {
        let Some(claim) = self.free.claim(shape, self.spec.cores) else { return 0 };
        let by_memory = self.free.memory_mb.checked_div(claim.memory_mb).unwrap_or(i64::MAX);
        let by_cores = match shape.tenant.shares_cores() {
            true => self.free.slices / claim.slices.max(1),
            false => self.free.cores / claim.cores.max(1),
        };
        by_cores.min(by_memory).try_into().unwrap_or(u32::MAX)
    }

    /// The GPUs for a shape that fits now and delays no reservation, whose spare room it then uses.
    pub fn fit<'a>(
        &self,
        shape: &Shape,
        ends: Option<Time>,
        reservations: impl Iterator<Item = &'a mut Reservation>,
    ) -> Option<Vec<String>> {
        if !self.admits(shape) {
            return None;
        }
        let mut room = self.free.clone();
        let outlasted: Vec<_> =
            reservations.filter(|kept| ends.is_none_or(|ends| ends > kept.at)).collect();
        outlasted.iter().for_each(|kept| room.limit_to(&kept.spare));
        let claim = room.claim(shape, self.spec.cores)?;
        // Even a core that it would share is lost to a job that shares none.
        let delays = |kept: &&mut Reservation| {
            !kept.tenant.tolerates(&shape.tenant) || claim.cores > kept.spare.cores
        };
        if outlasted.iter().any(delays) {
            return None;
        }
        outlasted.into_iter().for_each(|kept| kept.spare.subtract(&claim));
        let gpus = self.spec.gpus.iter().zip(claim.gpus).filter(|(_, share)| *share > 0);
        Some(gpus.map(|(id, _)| id.clone()).collect())
    }

    /// None if it can never fit, or if it fits now and so waits only on another's reservation.
    pub fn reserve(&self, shape: &Shape, now: Time) -> Option<Reservation> {
        let mut in_the_way = self.company.in_the_way_of(&shape.tenant);
        if in_the_way == 0 && self.free.claim(shape, self.spec.cores).is_some() {
            return None;
        }
        // What a suspended job keeps may never come free, so nothing idles in wait for it.
        let mut bookings: Vec<&Booking> =
            self.bookings.values().filter(|it| it.lent.cores == 0).collect();
        bookings.sort_by_key(|booking| (booking.ends.is_none(), booking.ends, booking.order));
        let mut room = self.free.clone();
        let (last, claim) = bookings.into_iter().find_map(|booking| {
            room.add(&booking.claim);
            in_the_way =
                in_the_way.saturating_sub((!booking.tenant.tolerates(&shape.tenant)).into());
            Some((booking, room.claim(shape, self.spec.cores).filter(|_| in_the_way == 0)?))
        })?;
        // With no known end, others get only what it does not need of the room free now.
        let (at, mut spare) = match last.ends {
            Some(ends) => (ends, room),
            None => (now.plus_seconds(UNKNOWN_END_HORIZON_S), self.free.clone()),
        };
        spare.subtract(&claim);
        Some(Reservation { at, after: last.order, spare, tenant: shape.tenant })
    }

    pub fn reserve_to_resume(&self, attempt: AttemptId, now: Time) -> Option<Reservation> {
        self.reserve(&self.lent_by(attempt)?, now)
    }

    /// What a suspended attempt needs back. On a node that has shrunk, all the cores will do.
    fn lent_by(&self, attempt: AttemptId) -> Option<Shape> {
        let Booking { lent, tenant, .. } = self.bookings.get(&attempt)?;
        let cores = u32::try_from(lent.cores).ok()?.min(self.spec.cores);
        Some(Shape { cores, tenant: *tenant, ..Shape::default() })
    }

    pub fn book(
        &mut self,
        attempt: AttemptId,
        class: &Class,
        spot: &Spot,
        ends: Option<Time>,
        order: u64,
    ) {
        let chosen = self.spec.gpus.iter().map(|id| spot.gpus.contains(id));
        let claim = match self.is_outlet {
            true => Room::of_cores(1),
            false => Room::taken_by(&class.shape, self.spec.cores, chosen),
        };
        self.free.subtract(&claim);
        self.company.join(class);
        let (queue, tenant) = (spot.queue.clone(), class.shape.tenant);
        let booking = Booking { queue, claim, lent: Room::default(), tenant, ends, order };
        self.bookings.insert(attempt, booking);
    }

    /// Gives the queue that the attempt counted against.
    pub fn release(&mut self, attempt: AttemptId) -> Option<Arc<str>> {
        let booking = self.bookings.remove(&attempt)?;
        self.free.add(&booking.claim);
        self.company.leave(&booking.tenant);
        Some(booking.queue)
    }

    pub fn suspend(&mut self, attempt: AttemptId) {
        if let Some(booking) = self.bookings.get_mut(&attempt) {
            let cores = booking.claim.take_cores();
            booking.lent.add(&cores);
            booking.ends = None;
            self.free.add(&cores);
        }
    }

    pub fn can_resume(&self, attempt: AttemptId) -> bool {
        self.lent_by(attempt).is_some_and(|it| self.free.claim(&it, self.spec.cores).is_some())
    }

    /// Takes a suspended attempt's cores again.
    pub fn resume(&mut self, attempt: AttemptId) {
        if let Some(booking) = self.bookings.get_mut(&attempt) {
            let cores = booking.lent.take_cores();
            booking.claim.add(&cores);
            self.free.subtract(&cores);
        }
    }

    pub fn load(&self) -> NodeLoad {
        let jobs = self.bookings.keys().map(|attempt| attempt.id).collect();
        NodeLoad {
            free: self.free.clone(),
            jobs,
            tenants: self.company.tenants(),
            label: self.company.label(),
            owner: self.company.owner(),
            ..NodeLoad::idle(self.spec.clone())
        }
    }
}
