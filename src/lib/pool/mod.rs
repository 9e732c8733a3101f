//! The pool.

pub mod feed;
