//! Feeding.
