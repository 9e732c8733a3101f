//! The lease of a `gres run`, and what its keeper needs of whoever deals with the pool.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::job::{Needs, Time};
use crate::ledger::Role;
use crate::sys::{self, family, tree};

pub const TICK: Duration = Duration::from_millis(500);
/// Well within the time that members have for restating their bookings after damage.
pub const LOOK_WHILE_RUNNING: Duration = Duration::from_secs(3);

/// None of it waits for the pool, except to leave.
pub trait Broker {
    /// Takes in the answers that have come, and asks again if that is due.
    fn exchange(&mut self, lease: &mut Lease) -> Result<()>;
    fn reason(&self, lease: &Lease) -> Option<String>;
    fn is_in_line(&self) -> bool;
    /// Whether the pool has had its say.
    fn is_answered(&self) -> bool;
    /// How long the keeper may sleep when nothing happens.
    fn pace(&mut self, lease: &Lease) -> Duration;
    /// False if the pool could not be told.
    fn leave(self: Box<Self>) -> bool;
}

pub struct Lease {
    length_s: u64,
    /// The process that started the keeper.
    pub caller: i32,
    /// The one alternative.
    pub granted: Option<Needs>,
    /// The command, for want of a lease. To the pool it is a suspended job.
    pub is_stopped: bool,
    /// Why the last statement failed, and when.
    pub fault: Option<(String, Instant)>,
    /// When the last statement that was answered was made, and the last of all. They are by the
    /// clock on the wall, which goes on while this host sleeps.
    pub last_answer: Time,
    pub last_asked: Time,
}

impl Lease {
    pub fn new(length_s: u64, caller: i32) -> Lease {
        let (last_answer, last_asked) = (sys::now(), sys::now());
        Lease {
            length_s,
            caller,
            granted: None,
            is_stopped: false,
            fault: None,
            last_answer,
            last_asked,
        }
    }

    pub fn renewal(&self) -> Duration {
        let role = Role::Command { lease_s: self.length_s };
        role.renewal_s().map_or(Duration::MAX, Duration::from_secs)
    }

    pub fn may_run(&self) -> bool {
        self.granted.is_some() && !self.is_stopped
    }

    /// After Ctrl-Z it must not take what it would not use.
    pub fn is_paused(&self) -> bool {
        tree::is_stopped(self.caller)
    }

    pub fn stop_command(&mut self) {
        if self.may_run() {
            family::signal_descendants(Signal::SIGSTOP);
            self.is_stopped = true;
        }
    }

    /// A booking that has not been renewed for long may be given away, and must be won again.
    pub fn lose_trust(&mut self) {
        if sys::now().since(self.last_answer).as_secs() >= Role::trust_s(self.length_s) {
            self.stop_command();
        }
    }
}
