//! `gridmill rte`. It starts no manager.

use std::io::Write;

use anyhow::Result;

use crate::cli::output::Console;
use crate::cli::table::Table;
use crate::job::printable;
use crate::site::{RteRow, Site};

pub fn rte(
    site: &mut dyn Site,
    name: Option<String>,
    json: bool,
    console: &mut Console,
) -> Result<()> {
    let list = site.rtes(name.clone())?;
    match &list.rows[..] {
        rows if json => rows.iter().try_for_each(|row| console.json(row))?,
        [row] if name.is_some() => show(row, console)?,
        rows => {
            let mut table = Table::new(&["NAME", "DEFAULT", "DESCRIPTION"], true);
            for row in rows {
                table.cell(&row.name).optional(row.default.then_some("yes"));
                table.optional(
                    row.error.as_ref().map(|_| "(unusable)").or(row.description.as_deref()),
                );
            }
            table.write(console)?;
        }
    }
    list.warnings.iter().for_each(|warning| console.say(format_args!("warning: {warning}")));
    for error in list.rows.iter().flat_map(|row| &row.error) {
        console.complain(format_args!("{error}"));
    }
    Ok(())
}

fn show(row: &RteRow, console: &mut Console) -> Result<()> {
    let mut table = Table::new(&["", ""], false);
    table.cell("name").cell(&row.name);
    table.cell("description").optional(row.description.as_ref());
    table.cell("file").cell(row.path.clone().unwrap_or("built in".into()));
    table.cell("default").cell(if row.default { "yes" } else { "no" });
    if !row.programs.is_empty() {
        table.cell("programs").cell(row.programs.join(" "));
    }
    for it in &row.parameters {
        let value = it.value.as_ref().unwrap_or(&it.default);
        table.cell("parameter").cell(format!("{} = {value:?} ({}) {}", it.name, it.kind, it.help));
    }
    table.write(console)?;
    if let Some(script) = &row.script {
        writeln!(console)?;
        for line in String::from_utf8_lossy(&script.0).lines() {
            writeln!(console, "{}", printable(&line.replace('\t', "    ")))?;
        }
    }
    Ok(())
}
