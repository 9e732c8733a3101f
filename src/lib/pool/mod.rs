//! The pool: where the ledger is kept, and what its members do to keep it current.

mod agent;
mod directory;
pub mod feed;
mod lookout;
mod membership;
mod outline;
mod remote;
mod run;
mod session;
pub mod slurm;
mod terms;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use agent::{Agent, Attention, Update};
pub use lookout::Lookout;
pub use membership::{Home, Membership};
pub use remote::{Hub, Request, Welcome};
pub use run::{LEAST_LEASE_S, Order, rest_in_line};
pub use session::{Listing, Session, Tables};
pub use terms::settle;

use crate::ledger::{Effect, Ledger, Operation};

pub type Bell = Box<dyn Fn() + Send>;

pub struct Answer {
    /// As the operation left it.
    pub ledger: Arc<Ledger>,
    pub effect: Effect,
}

/// All that a member needs of a pool, wherever it is. A scheduling cycle takes one call.
pub trait Pool: Send {
    /// Applies an operation as one durable step. After an error it may have been applied or not.
    /// A look may be answered from a copy, and gives the same `Arc` until the ledger changes.
    fn call(&mut self, operation: &Operation) -> Result<Answer>;

    /// Rings the bell when the ledger changes, and says how often to look nonetheless.
    /// With no bell, stops watching.
    fn watch(&mut self, bell: Option<Bell>) -> Duration;

    /// Of a pool behind a gateway, once that has answered. In a directory, members are who they say.
    fn welcome(&self) -> Option<Welcome> {
        None
    }
}
