//! `gridmill shares`.

use anyhow::Result;

use crate::cli::output::Console;
use crate::cli::table::Table;
use crate::site::Site;

const HEADINGS: [&str; 9] =
    ["ACCOUNT", "USER", "SHARES", "DUE", "USED", "CORE-HOURS", "RUNNING", "CORES", "WAITING"];

pub fn shares(site: &mut dyn Site, json: bool, console: &mut Console) -> Result<()> {
    let rows = site.shares()?;
    if json {
        rows.iter().try_for_each(|row| console.json(row))?;
        return Ok(());
    }
    let mut table = Table::new(&HEADINGS, true);
    let percent = |part: f64| format!("{:.1}%", part * 100.0);
    for row in rows {
        table.optional(row.account).optional(row.user).cell(row.shares);
        table.cell(percent(row.due)).cell(percent(row.used));
        table.cell(format_args!("{:.2}", row.core_seconds / 3600.0));
        let limits = row.limits.unwrap_or_default();
        for (count, limit) in [
            (row.running, limits.max_running),
            (row.cores, limits.max_running_cores),
            (row.waiting, limits.max_waiting),
        ] {
            table.cell(limit.map_or(count.to_string(), |limit| format!("{count}/{limit}")));
        }
    }
    Ok(table.write(console)?)
}
