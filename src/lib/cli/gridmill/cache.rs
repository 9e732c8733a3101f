//! `gridmill cache`: listing and emptying the cache of inputs.

use anyhow::Result;
use indicatif::HumanBytes;

use crate::cli::output::{Console, local_time};
use crate::cli::table::Table;
use crate::control::Control;
use crate::job::counted;
use crate::staging::Cache;

pub fn cache(control: &Control, clean: bool, json: bool, console: &mut Console) -> Result<()> {
    let config = control.parse_config(&control.config_text()?)?;
    let cache = Cache::new(&config.cache, control.root());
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
