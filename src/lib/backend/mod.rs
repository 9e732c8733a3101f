//! Running jobs on batch systems.
#![allow(dead_code)]

mod shell;
mod systems;
