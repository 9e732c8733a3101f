//! Usage records: one for each attempt that has ended, in a file for each month.

mod decayed;
mod month;
mod read;
mod record;

pub use month::{Damage, Month};
pub(super) use record::Identity;
pub use record::UsageRecord;
