//! Running jobs on batch systems; gridmill-batch(7) says how that looks from outside.
//!
//! Each batch queue has a [`Courier`]. All that it does on the front end, here or over ssh, is one
//! short shell script at a time, and all that it learns comes from the system's listing and from
//! the record that each job's wrapper keeps.

mod courier;
mod errands;
mod frontend;
mod pace;
mod parcel;
mod record;
mod session;
mod ssh;
mod survey;
mod systems;
mod tracked;
mod travel;
mod wrapper;

use std::path::PathBuf;

pub use courier::{Courier, Instruction};
pub use parcel::{Away, NODE, Parcel, check};
pub use ssh::Ssh;
pub use survey::{capacity, detect, detect_here, setup_here};
pub use systems::Capacity;

use crate::config::Queue;
use crate::job::Digest;
use crate::sys::shell;

/// A batch queue, and its place in a control directory.
#[derive(Clone)]
pub struct Home {
    pub name: String,
    pub queue: Queue,
    pub site: String,
    /// Unlike `site`, it differs in a copy of the control directory.
    pub member: String,
    /// What relative names in the configuration start from.
    pub root: PathBuf,
    /// For sockets and temporary files.
    pub run: PathBuf,
    /// The queue's own directory on this host.
    pub own: PathBuf,
}

impl Home {
    /// What its tokens begin with, and those of no other queue or site.
    pub fn prefix(&self) -> String {
        format!("g{}", Digest::of(format!("{} {}", self.member, self.name).as_bytes()).letters(6))
    }

    fn title(&self) -> &'static str {
        self.queue.backend.title()
    }
}
