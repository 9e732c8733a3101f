//! An amount of a node: cores, memory, and a share of each GPU.

use serde::{Deserialize, Serialize};

use crate::job::{Gpus, Shape};

/// Signed, because a node can be made smaller while jobs run on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub cores: i64,
    pub memory_mb: i64,
    /// Thousandths, in the order of the node's GPUs.
    pub gpus: Vec<i64>,
}

impl Room {
    /// What a shape takes on a node of `node_cores`, given the GPUs chosen for it.
    pub fn taken_by(shape: &Shape, node_cores: u32, chosen: impl Iterator<Item = bool>) -> Room {
        Room {
            cores: if shape.exclusive { shape.cores.max(node_cores) } else { shape.cores }.into(),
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
        (claim.cores <= self.cores && claim.memory_mb <= self.memory_mb.max(0)).then_some(claim)
    }

    fn combine(&mut self, other: &Room, merge: impl Fn(i64, i64) -> i64) {
        self.cores = merge(self.cores, other.cores);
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
