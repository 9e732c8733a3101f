//! The rules for who is let in: authorisation groups, lists of them, and token issuers.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use toml::{Table, Value};

use super::syntax::{Block, Entry, unsigned};
use super::{MAX_LIST, Step, absolute, number, period, stanza_name};
use crate::import::{Draft, Spot, check_value};

/// What WLCG's tokens have in `aud` to be good everywhere.
const ANY_AUDIENCE: &str = "https://wlcg.cern.ch/jwt/v1/any";
const TOKEN_FIELDS: [&str; 5] = ["subject", "issuer", "audience", "scope", "group"];

pub fn table<const N: usize>(pairs: [(&str, Value); N]) -> Table {
    Table::from_iter(pairs.map(|(key, value)| (key.to_owned(), value)))
}

/// Whether, without this option, someone could get in whom ARC keeps out, or get another account.
pub fn guards(block: &Block, key: &str) -> bool {
    match &*block.kind {
        "authgroup" | "mapping" => true,
        "arex/ws/jobs" | "queue" => matches!(key, "allowaccess" | "denyaccess"),
        _ => false,
    }
}

pub fn open_group(step: &mut Step, name: &str) -> Result<()> {
    let names = step.draft.names("authgroup");
    ensure!(names.len() < MAX_LIST, "only the first {MAX_LIST} are read; add the rest by hand");
    *step.stanza = stanza_name(name)?;
    ensure!(!names.contains(step.stanza), "another group has become {}", step.stanza);
    step.draft.set(&["authgroup", step.stanza, "rules"], Value::Array(Vec::new()))
}

/// Its name here.
pub fn group(step: &Step, name: &str) -> Result<String> {
    let is_defined = step.blocks.iter().any(|it| it.kind == "authgroup" && it.name == name);
    let own = stanza_name(name).ok().filter(|it| step.draft.get(&["authgroup", it]).is_some());
    own.filter(|_| is_defined).with_context(|| format!("no [authgroup:{name:.64}] comes before it"))
}

/// Words that stand for these keys, where a star is any value.
fn fields(keys: &[&str], least: usize, value: &str) -> Result<Table> {
    let words = shlex::split(value).context("a quote is not closed")?;
    ensure!((least..=keys.len()).contains(&words.len()), "it must give {}", keys.join(", "));
    let given = keys.iter().zip(words).filter(|it| it.1 != "*");
    Ok(given.map(|(key, word)| (key.to_string(), word.into())).collect())
}

/// A timeout, a program and its arguments.
pub fn plugin(value: &str) -> Result<Table> {
    let words = shlex::split(value).context("a quote is not closed")?;
    let [seconds, program, ..] = &words[..] else { bail!("it must give a timeout and a program") };
    ensure!(number(seconds)? > 0, "its timeout must be at least 1");
    absolute(program)?;
    Ok(table([("command", words[1..].to_vec().into()), ("timeout", period(seconds)?.into())]))
}

pub fn rule(step: &mut Step, value: &str) -> Result<()> {
    let one = |key, value: Value| vec![table([(key, value)])];
    let names = value.split_whitespace();
    let rules: Vec<Table> = match unsigned(step.key) {
        "subject" => one("subject", value.into()),
        "file" => one("file", absolute(value)?.into()),
        "voms" => one("voms", fields(&["vo", "group", "role", "capability"], 4, value)?.into()),
        "authtokens" => one("token", fields(&TOKEN_FIELDS, 4, value)?.into()),
        "authgroup" => names
            .map(|it| group(step, it).map(|it| table([("authgroup", it.into())])))
            .try_collect()?,
        "userlist" => {
            let file = |name| super::gateway::list_file(step.blocks, name);
            names.map(|it| file(it).map(|it| table([("file", it.into())]))).try_collect()?
        }
        "plugin" => {
            step.differs("it runs as the site's account, and if it hangs the caller is refused");
            vec![plugin(value)?]
        }
        "all" => match &*value.to_lowercase() {
            word @ ("yes" | "no") => one("all", (word == "yes").into()),
            _ => bail!("it must be yes or no"),
        },
        _ => bail!("a rule tests only a token's issuer, subject, audience, scope and group"),
    };
    let signs = [("invert", step.key.contains('!')), ("reject", step.key.contains('-'))];
    ensure!(!signs[0].1 || rules.len() == 1, "to invert several, make a group of them first");
    for mut rule in rules {
        rule.extend(signs.iter().filter(|it| it.1).map(|it| (it.0.to_owned(), true.into())));
        step.draft.add(&["authgroup", step.stanza, "rules"], rule)?;
    }
    Ok(())
}

/// `allowaccess` and `denyaccess`, of the site or of a queue.
pub fn list(step: &mut Step, names: &str) -> Result<()> {
    let (is_allowed, queue) = (step.key == "allowaccess", step.stanza.clone());
    let path = match (step.block.kind == "queue", is_allowed) {
        (true, true) => vec!["queue", &queue, "allow_users"],
        (true, false) => vec!["queue", &queue, "deny_users"],
        (false, true) => vec!["gateway", "allow"],
        (false, false) => vec!["gateway", "deny"],
    };
    for name in names.split_whitespace() {
        step.push(&path, &format!("@{}", group(step, name)?))?;
    }
    match step.block.options.iter().find(|it| it.key == "allowaccess") {
        _ if is_allowed => {}
        Some(first) if first.spot < step.spot => {
            step.differs("a denial counts first, also for those whom an earlier line allows");
        }
        Some(_) => {}
        None => step.differs("with no allowaccess, nobody else is kept out"),
    }
    Ok(())
}

/// Once all else is there.
pub fn finish<'a>(blocks: &[Block<'a>], lost_guard: Option<Spot<'a>>, draft: &mut Draft<'a>) {
    let of_kind = |kind| blocks.iter().filter(move |it| it.kind == kind);
    let rules = of_kind("authgroup").flat_map(|it| &it.options);
    for entry in
        rules.filter(|it| unsigned(&it.key) == "authtokens" && !it.key.contains(['-', '!']))
    {
        match trust_issuer(entry, draft) {
            Ok(None) => {}
            Ok(Some(difference)) => draft.in_part(entry.spot, "authtokens", difference),
            Err(error) => draft.left_out(entry.spot, "the issuer in authtokens", error),
        }
    }
    let no_jobs = of_kind("arex/ws").next().filter(|_| of_kind("arex/ws/jobs").next().is_none());
    let (spot, cause) = match (lost_guard, no_jobs) {
        (Some(spot), _) => (spot, "this line is missing from the rules"),
        (_, Some(block)) => (block.spot, "there is no [arex/ws/jobs]"),
        _ => return,
    };
    let then =
        draft.get(&["gateway", "allow"]).map_or("remove it".into(), |it| format!("make it {it}"));
    if draft.set(&["gateway", "allow"], Value::Array(Vec::new())).is_ok() {
        let why =
            format!("{cause}, so allow in [gateway] admits nobody; when you are ready, {then}");
        draft.left_out(spot, "access to the site", why);
    }
}

/// ARC believes any issuer and lets the rules choose, where gridmill must be told of each.
fn trust_issuer(entry: &Entry, draft: &mut Draft) -> Result<Option<String>> {
    let Ok(test) = check_value(entry.value).and_then(|()| fields(&TOKEN_FIELDS, 4, entry.value))
    else {
        return Ok(None);
    };
    let url = test.get("issuer").and_then(Value::as_str);
    let url = url.context("only issuers with a [gateway.issuer.NAME] table are believed")?;
    let bare = url.split_once("://").map_or(url, |it| it.1).trim_end_matches('/');
    let name = stanza_name(&bare.replace('.', "-")).context("write its table by hand")?;
    let path = ["gateway", "issuer", &name];
    let count = draft.get(&path[..2]).and_then(Value::as_table).map_or(0, Table::len);
    let known = draft
        .get(&path)
        .and_then(|it| Some((it.get("url")?.as_str()?, it.get("audience")?.as_array()?)));
    ensure!(
        count < MAX_LIST
            && known.is_none_or(
                |it| it.0.trim_end_matches('/').ends_with(bare) && it.1.len() < MAX_LIST
            ),
        "write its table by hand"
    );
    let own = draft.get(&["gateway", "url"]).and_then(Value::as_str);
    let own = own.into_iter().flat_map(|it| [it, it.trim_end_matches(":443")]);
    let named = test.get("audience").and_then(Value::as_str);
    let new = named.map_or_else(|| own.chain([ANY_AUDIENCE]).collect(), |it| vec![it]);
    let old = known.into_iter().flat_map(|it| it.1).filter_map(Value::as_str);
    let audience = old.chain(new.iter().copied()).unique().collect_vec();
    let difference = format!(
        "a token must be meant for {}; see audience in [gateway.issuer.{name}]",
        new.join(" or ")
    );
    let issuer = table([("url", url.into()), ("audience", audience.into())]);
    draft.set(&path, issuer)?;
    Ok(named.is_none().then_some(difference))
}
