//! The ledger.

mod news;

pub use news::{Checkout, Feature, News};
