//! Sources and targets as ARC writes them, `scheme://host;option=value/path:key=value`, taken
//! apart into a plain URL or path and the fields of an input or output.

use anyhow::{Context, Result, bail, ensure};

use super::values::truth;
use super::vocabulary::did_you_mean;
use crate::job::{Bytes, Caching, Input, Output, When, is_url};

pub type Setting = (String, String);

const METADATA: [&str; 3] = ["checksumtype", "checksumvalue", "guid"];
/// Those with an effect, on inputs or on outputs, come first.
const OPTIONS: &str = "cache readonly exec size location checksum checksumtype checksumvalue \
    failureallowed mandatory overwrite preserve guid delegationid threads blocksize secure autodir \
    spacetoken transferprotocol httpgetpartial httpputpartial tcpnodelay rucioaccount";

pub fn setting(text: &str) -> Result<Setting> {
    let wrong = || format!("the option {text:.100?} is not NAME=VALUE");
    let (name, value) = text.split_once('=').with_context(wrong)?;
    Ok((name.trim().to_lowercase(), value.trim().into()))
}

/// Undoes a URL's `%XX`.
pub fn unescape(text: &str) -> Bytes {
    let (mut plain, mut rest) = (Vec::new(), text.as_bytes());
    while let Some((&first, after)) = rest.split_first() {
        let code = after.get(..2).filter(|_| first == b'%').and_then(|it| hex::decode(it).ok());
        rest = if code.is_some() { &after[2..] } else { after };
        plain.push(code.map_or(first, |code| code[0]));
    }
    Bytes(plain)
}

/// The path that a `file:` URL names.
pub fn local_path(url: &str) -> Option<Bytes> {
    let (_, path) = url.split_once(':').filter(|it| it.0.eq_ignore_ascii_case("file"))?;
    let path = path.strip_prefix("//localhost").filter(|it| it.starts_with('/')).unwrap_or(path);
    path.starts_with('/').then(|| unescape(path.strip_prefix("//").unwrap_or(path)))
}

fn take_apart(text: &str) -> Result<(Bytes, Vec<Setting>)> {
    let Some((scheme, rest)) =
        text.trim().split_once("://").filter(|_| is_url(&text.trim().into()))
    else {
        return Ok((local_path(text).unwrap_or_else(|| text.into()), Vec::new()));
    };
    let (authority, mut path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (host, options) = host.split_once(';').unwrap_or((host, ""));
    let options = options.split(';').filter(|it| !it.is_empty());
    let mut settings = options.map(setting).collect::<Result<Vec<_>>>()?;
    while let Some((before, last)) = path.rsplit_once(':')
        && let Some(found) = setting(last).ok().filter(|it| METADATA.contains(&it.0.as_str()))
    {
        settings.push(found);
        path = before;
    }
    if let Some((before, fragment)) = path.rsplit_once('#')
        && let Some((algorithm, digits)) = fragment.split_once(['=', ':'])
    {
        settings.push(("checksum".into(), format!("{algorithm}:{digits}")));
        path = before;
    }
    let url = format!("{}://{user}{host}{path}", scheme.to_lowercase());
    Ok((local_path(&url).unwrap_or_else(|| url.as_str().into()), settings))
}

pub fn caching(text: &str) -> Result<Caching> {
    Ok(match text.trim().to_lowercase().as_str() {
        "yes" | "check" => Caching::Yes,
        "no" => Caching::No,
        "renew" => Caching::Renew,
        "copy" => Caching::Copy,
        "invariant" => Caching::Invariant,
        _ => {
            bail!("the cache option is yes, no, renew, copy, check or invariant, not {text:.100?}")
        }
    })
}

fn known(name: String) -> Result<String> {
    let is_known = OPTIONS.split(' ').any(|it| it == name);
    ensure!(is_known, "unknown URL option {name:.100?}{}", did_you_mean(&name, OPTIONS.split(' ')));
    Ok(name)
}

/// Gives the file its source or, if it has one, a replica. Returns the options without effect.
pub fn add_source(file: &mut Input, text: &str, more: Vec<Setting>) -> Result<Vec<String>> {
    let (mut ignored, mut algorithm, mut digits) = (Vec::new(), None, None);
    let mut add = |text: &str| {
        let (place, settings) = take_apart(text)?;
        if file.source.0.is_empty() {
            file.source = place
        } else {
            file.replicas.push(place)
        }
        anyhow::Ok(settings)
    };
    let mut settings = add(text)?;
    for (name, value) in more {
        if name == "location" {
            settings.extend(add(&value)?)
        } else {
            settings.push((name, value))
        }
    }
    for (name, value) in settings {
        match name.as_str() {
            "cache" => file.cache = caching(&value)?,
            "readonly" if !truth(&value)? && file.cache == Caching::Yes => {
                file.cache = Caching::Copy
            }
            "readonly" => {}
            "exec" => file.executable = truth(&value)?,
            "failureallowed" => file.optional = truth(&value)?,
            "size" => file.size = Some(value.parse().context("the size is not a number of bytes")?),
            "checksum" if value.contains(':') => file.checksum = Some(value.parse()?),
            "checksumtype" => algorithm = Some(value),
            "checksumvalue" => digits = Some(value),
            _ => ignored.push(known(name)?),
        }
    }
    match (algorithm, digits) {
        (Some(algorithm), Some(digits)) => {
            file.checksum = Some(format!("{algorithm}:{digits}").parse()?);
        }
        (None, Some(_)) => bail!("checksumvalue needs a checksumtype"),
        (Some(_), None) => ignored.push("checksumtype".into()),
        (None, None) => {}
    }
    Ok(ignored)
}

/// Gives the file its target. Returns the options without effect.
pub fn set_target(file: &mut Output, text: &str, more: Vec<Setting>) -> Result<Vec<String>> {
    let (target, settings) = take_apart(text)?;
    file.target = Some(target);
    let mut ignored = Vec::new();
    for (name, value) in settings.into_iter().chain(more) {
        match name.as_str() {
            "overwrite" => file.keep_existing = !truth(&value)?,
            "preserve" => file.when = if truth(&value)? { When::Always } else { When::Success },
            "failureallowed" => file.optional = truth(&value)?,
            "mandatory" => file.optional = !truth(&value)?,
            "location" => bail!("a target has no locations; list the file once for each"),
            _ => ignored.push(known(name)?),
        }
    }
    Ok(ignored)
}

/// The last part of a URL's or a local path.
pub fn base_name(place: &Bytes) -> Option<Bytes> {
    let Some(url) = str::from_utf8(&place.0).ok().filter(|_| is_url(place)) else {
        return Some(place.as_path().file_name()?.to_owned().into());
    };
    let (_, path) = url.split_once("://")?.1.split(['?', '#']).next()?.split_once('/')?;
    Some(unescape(path).as_path().file_name()?.to_owned().into())
}
