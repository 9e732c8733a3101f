//! `gres elim`.

use anyhow::Result;
use clap::Args;

use crate::cli::output::Console;

#[derive(Args)]
pub struct Arguments {}

pub fn run(_: Arguments, _json: bool, _: &mut Console) -> Result<()> {
    todo!()
}
