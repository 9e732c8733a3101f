//! `gridmill connect`, `sites` and `disconnect`.

use std::io::{self, Read};

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::Usage;
use crate::cli::output::Console;
use crate::cli::table::Table;
use crate::cli::venues::pass_over;
use crate::config::check_name;
use crate::site::abroad::{Link, saved};

pub fn connect(mut address: String, name: Option<String>, console: &mut Console) -> Result<()> {
    if address == "-" {
        address.clear();
        io::stdin()
            .take(1 << 20)
            .read_to_string(&mut address)
            .context("cannot read the address")?;
    }
    let link = Link::new(address.parse().map_err(|why| Usage(format!("{why:#}")))?);
    name.as_deref().map(check_name).transpose().map_err(|why| Usage(why.to_string()))?;
    let welcome = link.welcome()?;
    let name = name.as_ref().unwrap_or(&welcome.name);
    saved::connect(&link, name)?;
    let identity = &welcome.identity;
    console.say(format_args!("connected to {name} as {identity}; try `queue --site {name}`"));
    Ok(())
}

pub fn list(as_json: bool, console: &mut Console) -> Result<()> {
    let mut table = Table::new(&["NAME", "URL", "CREDENTIALS", "IDENTITY"], !as_json);
    for site in saved::all()? {
        let listed = site.and_then(|saved::Saved { name, address, identity }| {
            let (url, has_token) = (address.url, address.token.is_some());
            if as_json {
                let pin = address.pin.map(|it| it.to_string());
                let row = json!({ "name": name, "url": url, "pin": pin, "token": has_token, "identity": identity });
                return Ok(console.json(&row)?);
            }
            table.cell(name).cell(url).cell(if has_token { "token" } else { "grid" }).cell(identity);
            Ok(())
        });
        pass_over(listed, console)?;
    }
    Ok(table.write(console)?)
}

pub fn disconnect(names: &[String], console: &mut Console) -> Result<()> {
    names.iter().try_for_each(|name| pass_over(saved::forget(name), console))
}
