//! An amount of a node: cores, memory, and a share of each GPU.

use serde::{Deserialize, Serialize};

use crate::job::{Gpus, Shape};

/// A core in slices. A job that shares it among N takes an Nth, rounded down so that N fit.
const SLICES: i64 = 1 << 30;

/// Signed, because a node can be made smaller while jobs run on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// Those that no job has. Below zero by as many as are given out twice.
    pub cores: i64,
    /// Those that no job has to itself.
    pub sharable: i64,
    /// What is left of the sharable ones.
    pub slices: i64,
    pub memory_mb: i64,
    /// Thousandths, in the order of the node's GPUs.
    pub gpus: Vec<i64>,
}

impl Room {
    /// So many cores, whole.
    pub fn of_cores(cores: u32) -> Room {
        let cores = i64::from(cores);
        Room { cores, sharable: cores, slices: cores * SLICES, ..Room::default() }
    }

    /// What a shape takes on a node of `node_cores`, given the GPUs chosen for it.
    pub fn taken_by(shape: &Shape, node_cores: u32, chosen: impl Iterator<Item = bool>) -> Room {
        let cores = if shape.exclusive { shape.cores.max(node_cores) } else { shape.cores };
        let whole = Room::of_cores(cores);
        Room {
            cores: whole.cores,
            sharable: if shape.tenant.shares_cores() { 0 } else { whole.cores },
            slices: whole.slices / (i64::from(shape.tenant.tenancy.core_mates) + 1),
            memory_mb: shape.memory_mb.unwrap_or(0).cast_signed(),
            gpus: chosen.map(|used| i64::from(shape.gpus.share()) * i64::from(used)).collect(),
        }
    }

    /// The part of this room that a shape would take, if all of it fits.
    pub fn claim(&self, shape: &Shape, node_cores: u32) -> Option<Room> {
        // The fullest device that has room, so that shares leave other devices whole.
        let share = i64::from(shape.gpus.share());
        let mut usable: Vec<usize> =
            (0..self.gpus.len()).filter(|gpu| share > 0 && self.gpus[*gpu] >= share).collect();
        usable.sort_by_key(|gpu| self.gpus[*gpu]);
        let chosen = usable.get(..shape.gpus.devices() as usize)?;
        let chosen = (0..self.gpus.len()).map(|gpu| chosen.contains(&gpu));
        let claim = Room::taken_by(shape, node_cores, chosen);
        let has_cores = match shape.tenant.shares_cores() {
            true => claim.cores <= self.sharable && claim.slices <= self.slices,
            false => claim.cores <= self.cores,
        };
        (has_cores && claim.memory_mb <= self.memory_mb.max(0)).then_some(claim)
    }

    /// Whether the smallest job that shares its core would find one.
    pub fn has_a_slice(&self) -> bool {
        self.slices >= SLICES / (i64::from(u8::MAX) + 1)
    }

    /// Moves the cores to a room of their own.
    pub fn take_cores(&mut self) -> Room {
        let [cores, sharable, slices] =
            [&mut self.cores, &mut self.sharable, &mut self.slices].map(std::mem::take);
        Room { cores, sharable, slices, ..Room::default() }
    }

    fn combine(&mut self, other: &Room, merge: impl Fn(i64, i64) -> i64) {
        self.cores = merge(self.cores, other.cores);
        self.sharable = merge(self.sharable, other.sharable);
        self.slices = merge(self.slices, other.slices);
        self.memory_mb = merge(self.memory_mb, other.memory_mb);
        for (mine, theirs) in self.gpus.iter_mut().zip(&other.gpus) {
            *mine = merge(*mine, *theirs);
        }
    }

    pub fn add(&mut self, other: &Room) {
        self.combine(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Room) {
        self.combine(other, i64::saturating_sub);
    }

    pub fn limit_to(&mut self, other: &Room) {
        self.combine(other, i64::min);
    }

    pub fn gpu_count(&self) -> f64 {
        self.gpus.iter().sum::<i64>() as f64 / f64::from(Gpus::WHOLE)
    }
}
