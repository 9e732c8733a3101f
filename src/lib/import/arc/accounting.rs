//! The rules that turn the targets of ARC's accounting into `[export.NAME]`.

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};

use super::{Step, number, stanza_name};
use crate::import::check_value;

const APEL_QUEUE: &str = "/var/spool/apel/outgoing";
const MAX_TARGETS: usize = 64;

fn open(step: &mut Step, name: String, format: &str, to: &str) -> Result<()> {
    let taken = step.draft.names("export");
    ensure!(!taken.contains(&name), "another target is called {name:?}; rename one");
    ensure!(taken.len() < MAX_TARGETS, "only the first {MAX_TARGETS} targets are read");
    let stanza = [("format".into(), format.into()), ("to".into(), to.into())];
    step.draft.set(&["export", &name], Table::from_iter(stanza))?;
    *step.stanza = name;
    Ok(())
}

fn set(step: &mut Step, key: &str, value: impl Into<Value>) -> Result<()> {
    step.draft.set(&["export", step.stanza, key], value)
}

pub fn open_apel(step: &mut Step, name: &str) -> Result<()> {
    let name = stanza_name(name)?;
    let site = step.block.value("gocdb_name");
    check_value(site.unwrap_or_default()).ok().context("it needs the site's gocdb_name")?;
    // A sender empties its directory towards one target.
    let is_first = step.draft.names("export").is_empty();
    let to = if is_first { APEL_QUEUE.into() } else { format!("{APEL_QUEUE}-{name}") };
    open(step, name, "apel-summary", &to)
}

pub fn open_sgas(step: &mut Step, name: &str) -> Result<()> {
    let url = step.block.value("targeturl").unwrap_or_default();
    check_value(url).context("targeturl")?;
    let is_web = url.starts_with("https://") || url.starts_with("http://");
    ensure!(is_web, "targeturl must begin with https://");
    open(step, stanza_name(name)?, "ogf", url)
}

pub fn apel_target(step: &mut Step, url: &str) -> Result<()> {
    let to = step.draft.get(&["export", step.stanza, "to"]).and_then(Value::as_str);
    let to = to.unwrap_or(APEL_QUEUE);
    step.differs(format!(
        "records are put in {to}; set up ssmsend to send them from there to {url}"
    ));
    Ok(())
}

pub fn sgas_target(step: &mut Step, url: &str) -> Result<()> {
    set(step, "to", url)
}

pub fn site(step: &mut Step, name: &str) -> Result<()> {
    set(step, "site", name)
}

pub fn apel_messages(step: &mut Step, kind: &str) -> Result<()> {
    match &*kind.to_lowercase() {
        "summaries" => {}
        "summaries-v04" => step.differs("apel-summary does not choose a version of the message"),
        "urs" => return set(step, "format", "apel-individual"),
        _ => bail!("it must be urs or summaries; summaries are sent"),
    }
    set(step, "format", "apel-summary")
}

pub fn vo_filter(step: &mut Step, vo: &str) -> Result<()> {
    let name = step.stanza.clone();
    step.push(&["export", &name, "vos"], vo)
}

pub fn batch_size(step: &mut Step, count: &str) -> Result<()> {
    ensure!(number(count)? > 0, "a message cannot be unlimited; give a large batch_size");
    set(step, "batch_size", number(count)?)
}

pub fn default_vo(step: &mut Step, value: &str) -> Result<()> {
    let (vo, issuer) = value.split_once('#').unwrap_or((value, ""));
    let names = step.draft.names("export");
    ensure!(!vo.is_empty(), "it names no VO");
    ensure!(
        !vo.trim().contains([' ', '\t']),
        "vo is for all jobs without one, not for one authgroup"
    );
    ensure!(!names.is_empty(), "there is no APEL or SGAS target for it to apply to");
    if !issuer.is_empty() {
        step.differs("records do not name the VO's issuer");
    }
    names.iter().try_for_each(|name| step.draft.set(&["export", name, "vo"], vo.trim()))
}
