//! The rules for where the gateway listens, its credentials, and the lists of users that it reads.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use toml::{Table, Value};

use super::syntax::Block;
use super::{Step, absolute, quoted};
use crate::import::check_value;

const USUAL_LIST: &str = "/etc/grid-security/grid-mapfile";
/// ARC's option, our key, and ARC's default in `/etc/grid-security`.
const CREDENTIALS: [(&str, &str, &str); 4] = [
    ("x509_host_cert", "certificate", "hostcert.pem"),
    ("x509_host_key", "key", "hostkey.pem"),
    ("x509_cert_dir", "ca_dir", "certificates"),
    ("x509_voms_dir", "voms_dir", "vomsdir"),
];

/// Changes the table in one step, as some of its keys need each other.
fn change(step: &mut Step, change: impl FnOnce(&mut Table)) -> Result<()> {
    let mut table =
        step.draft.get(&["gateway"]).and_then(Value::as_table).cloned().unwrap_or_default();
    change(&mut table);
    // ARC's transfers trust the same authorities.
    if let Some(authorities) = table.get("ca_dir") {
        step.draft.set(&["staging", "ca_file"], authorities.clone())?;
    }
    step.draft.set(&["gateway"], table)
}

fn add_usual(table: &mut Table, credentials: &[(&str, &str, &str)]) {
    for (_, key, name) in credentials {
        table.entry(*key).or_insert(format!("/etc/grid-security/{name}").into());
    }
}

pub fn open(step: &mut Step, _: &str) -> Result<()> {
    step.differs(
        "the gateway never runs as root, so the site's account must be able to read the host's key",
    );
    change(step, |table| {
        table.insert("listen".into(), "0.0.0.0:443".into());
        add_usual(table, &CREDENTIALS);
    })?;
    let host = step.draft.get(&["info", "host"]).and_then(Value::as_str);
    // A name that cannot be in a URL leaves the host's own.
    let _ = host
        .map(|it| format!("https://{it}:443"))
        .map(|it| step.draft.set(&["gateway", "url"], it));
    Ok(())
}

pub fn url(step: &mut Step, url: &str) -> Result<()> {
    let rest = url.strip_prefix("https://").context("the gateway speaks only https")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let port =
        authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).map_or("443", |it| it.1);
    if path.trim_matches('/') != "arex" {
        step.differs("ARC's clients are served at /arex");
    }
    change(step, |table| {
        table.insert("listen".into(), format!("0.0.0.0:{port}").into());
        table.insert("url".into(), format!("https://{authority}").into());
    })
}

pub fn credential(step: &mut Step, path: &str) -> Result<()> {
    let place = CREDENTIALS.iter().position(|it| it.0 == step.key).unwrap_or_default();
    let path = absolute(path)?;
    change(step, |table| {
        table.insert(CREDENTIALS[place].1.into(), path.into());
        add_usual(table, if place < 2 { &CREDENTIALS[..2] } else { &CREDENTIALS[2..place] });
    })
}

fn outfile<'a>(list: &Block<'a>) -> &'a str {
    list.value("outfile").unwrap_or(USUAL_LIST)
}

/// The file that a `[userlist:NAME]` is written to.
pub fn list_file<'a>(blocks: &[Block<'a>], name: &str) -> Result<&'a str> {
    let list = blocks.iter().find(|it| it.kind == "userlist" && it.name == name);
    let path = outfile(list.with_context(|| format!("there is no [userlist:{name:.64}]"))?);
    check_value(path).and_then(|()| absolute(path))
}

/// Says which command keeps its file current, with the other lists that are written there.
pub fn open_list(step: &mut Step, name: &str) -> Result<()> {
    let path = list_file(step.blocks, name)?;
    let lists =
        step.blocks.iter().filter(|it| it.kind == "userlist" && outfile(it) == path).collect_vec();
    if lists[0].name != name {
        step.differs(format!("the command that is given for {} covers it", lists[0].title()));
        return Ok(());
    }
    let mut words = vec![quoted(path)?];
    for list in lists {
        let account = list.value("mapped_unixid").filter(|it| !it.is_empty());
        ensure!(
            list.options.iter().all(|it| it.key != "filter"),
            "`gm-gateway mapfile` has no filters; nordugridmap can go on writing the file"
        );
        for source in list.options.iter().filter(|it| it.key == "source") {
            let word = account.into_iter().chain([source.value]).join("=");
            check_value(&word)?;
            let is_plain = ["https://", "file://"].iter().any(|it| source.value.starts_with(it));
            ensure!(
                is_plain && !source.value.contains('<'),
                "`gm-gateway mapfile` reads only files and https URLs; use voms rules, or let \
                 nordugridmap go on writing the file"
            );
            words.push(quoted(&word)?);
        }
    }
    ensure!(words.len() > 1, "it has no source");
    step.differs(format!("run from cron: gm-gateway mapfile -o {}", words.join(" ")));
    Ok(())
}
