//! What is made of usage records: reports for people, and messages for accounting services.

pub mod export;
mod holding;
mod report;
mod tally;

pub use report::{Facet, Figures, Question, Report, Row, report};

const HOUR_MS: f64 = 3_600_000.0;
