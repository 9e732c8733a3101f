//! The manager's end of its pilots: `hub` deals with those that have called, and `factory` sees to
//! it that there are enough.

mod commission;
mod factory;
mod hub;
mod quarantine;
mod relays;
mod roster;

pub use factory::Factory;
pub use hub::Hub;
