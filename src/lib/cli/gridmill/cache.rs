//! `gridmill cache`: listing and emptying the cache of inputs.

use std::path::Path;

use anyhow::Result;
use indicatif::HumanBytes;
use nix::unistd::geteuid;

use crate::cli::output::{Console, local_time};
use crate::cli::table::Table;
use crate::config::Config;
use crate::control::Control;
use crate::job::counted;
use crate::staging::Cache;
use crate::sys::account::Account;
use crate::sys::estate::Estate;

/// In a shared site it is the caller's own, which the site cannot read.
fn find(place: &Path) -> Result<(Config, Cache)> {
    let Some(estate) = Estate::at(place) else {
        let control = Control::open(place)?;
        if let Some(estate) = control.estate() {
            return find(estate.root());
        }
        let config = control.parse_config(&control.config_text()?)?;
        let cache = Cache::new(&config.cache, control.root());
        return Ok((config, cache));
    };
    let config = estate.config()?;
    let cache = Cache::of_user(&config.cache, &estate, &Account::numbered(geteuid())?.name);
    Ok((config, cache))
}

pub fn cache(place: &Path, clean: bool, json: bool, console: &mut Console) -> Result<()> {
    let (config, cache) = find(place)?;
    if clean {
        let sizes = cache.clean()?;
        let (files, bytes) = (counted(sizes.len(), "file"), HumanBytes(sizes.iter().sum()));
        console.say(format_args!("removed {files}, {bytes}"));
    }
    let entries = cache.list()?;
    if json {
        return Ok(entries.iter().try_for_each(|entry| console.json(entry))?);
    }
    let mut table = Table::new(&["BYTES", "USED", "STATE", "URL"], !entries.is_empty());
    for entry in &entries {
        let state = if entry.in_use { "in-use" } else { "idle" };
        table
            .cell(entry.bytes)
            .cell(local_time(entry.used))
            .cell(state)
            .optional(entry.url.as_ref());
    }
    table.write(console)?;
    console.say(format_args!(
        "{} holds {}, {} of {}{}",
        cache.directory().display(),
        counted(entries.len(), "file"),
        HumanBytes(entries.iter().map(|it| it.bytes).sum()),
        HumanBytes(cache.high_watermark()),
        if config.cache.enabled { "" } else { ", and is switched off" },
    ));
    Ok(())
}
