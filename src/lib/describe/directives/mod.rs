//! Job scripts that were written for a batch system.

mod variables;

pub use variables::{variable_names, variables};
