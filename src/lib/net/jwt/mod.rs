//! JWTs from the issuers that the site names, in the WLCG and SciTokens profiles.

mod keys;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::config::Issuer;
use crate::job::Time;
use keys::Signed;
use source::Source;

/// By how much an issuer's clock may be ahead. Nothing is taken after its end.
const CLOCK_SKEW: Duration = Duration::from_mins(1);
const MAX_TOKEN_BYTES: usize = 32 << 10;
/// Of tokens that are meant for every service, in each profile.
const ANY_AUDIENCE: [&str; 2] = ["https://wlcg.cern.ch/jwt/v1/any", "ANY"];

pub struct Issuers(Vec<(Issuer, Source)>);

#[derive(Clone, Debug)]
pub struct Claims {
    pub issuer: String,
    pub subject: String,
    pub audiences: Vec<String>,
    /// Those that it has, and the `compute.*` that any of them is another spelling of.
    pub scopes: Vec<String>,
    pub groups: Vec<String>,
    pub expires: Time,
    /// The one that the site gives this issuer's users.
    pub vo: Option<String>,
}

impl Issuers {
    /// It asks no server. Relative paths start at `root`.
    pub fn load(issuers: &BTreeMap<String, Issuer>, root: &Path) -> Result<Issuers> {
        let open = |(name, issuer): (&String, &Issuer)| {
            let source = Source::open(issuer, root);
            Ok((issuer.clone(), source.with_context(|| format!("[gateway.issuer.{name}]"))?))
        };
        issuers.iter().map(open).collect::<Result<_>>().map(Issuers)
    }

    /// It may wait some seconds for an issuer's keys. No error quotes the token.
    pub fn verify(&self, token: &str, now: Time) -> Result<Claims> {
        let (header, payload, signature) = split(token).context("the token is not a JWT")?;
        let named = payload.text("iss")?.context("the token names no issuer (iss)")?;
        let Some((issuer, source)) = self.0.iter().find(|it| it.0.is_at(named)) else {
            bail!(
                "the token's issuer {:.200} is not among the site's",
                named.escape_debug().to_string()
            );
        };
        ensure!(!header.0.contains_key("crit"), "the token has critical headers (crit)");
        let content = token.rsplit_once('.').unwrap_or_default().0;
        let signed = Signed::new(header.text("alg")?, header.text("kid")?, content, &signature)?;
        source.check(&signed)?;

        check_profile(&payload)?;
        let expires = payload.time("exp")?.context("the token has no end (exp)")?;
        ensure!(now < expires, "the token expired at {}", expires.timestamp());
        if let Some(start) = payload.time("nbf")?.max(payload.time("iat")?) {
            ensure!(
                start <= now.plus(CLOCK_SKEW),
                "the token is not valid until {}; check the clocks",
                start.timestamp()
            );
        }
        let audiences = payload.list("aud")?;
        let is_ours = |it: &String| issuer.audience.contains(it) || ANY_AUDIENCE.contains(&&**it);
        ensure!(
            audiences.iter().any(is_ours),
            "the token is not meant for this site; get one whose audience (aud) is {}",
            issuer.audience.join(" or ")
        );
        let subject = payload.text("sub")?.filter(|it| !it.is_empty());
        Ok(Claims {
            issuer: named.into(),
            subject: subject.context("the token names no subject (sub)")?.into(),
            audiences,
            scopes: scopes(&[payload.list("scope")?, payload.list("scp")?].concat()),
            groups: payload.list("wlcg.groups")?,
            expires,
            vo: issuer.vo.clone(),
        })
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn split(token: &str) -> Option<(Object, Object, Vec<u8>)> {
    let token = Some(token).filter(|it| it.len() <= MAX_TOKEN_BYTES)?;
    let (header, payload, signature) = token.split('.').collect_tuple()?;
    let object = |text| serde_json::from_slice(&decode(text)?).ok().map(Object);
    Some((object(header)?, object(payload)?, decode(signature)?))
}

struct Object(Map<String, Value>);

impl Object {
    fn get<'a, T>(
        &'a self,
        name: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.0.get(name).filter(|it| !it.is_null());
        value
            .map(|it| read(it).with_context(|| format!("the token's {name} is malformed")))
            .transpose()
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        self.get(name, Value::as_str)
    }

    fn time(&self, name: &str) -> Result<Option<Time>> {
        self.get(name, |it| Some(Time::from_millis((it.as_f64()? * 1000.0) as i64)))
    }

    /// One string stands for a list of one.
    fn list(&self, name: &str) -> Result<Vec<String>> {
        let read = |value: &Value| {
            let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            all.iter().map(|it| it.as_str().map(String::from)).collect()
        };
        Ok(self.get(name, read)?.unwrap_or_default())
    }
}

/// A later version may restrict a token in a way that would go unnoticed here.
fn check_profile(payload: &Object) -> Result<()> {
    let major = |version: &str| version.split('.').next().and_then(|it| it.parse::<u32>().ok());
    ensure!(
        payload.text("wlcg.ver")?.is_none_or(|it| major(it) == Some(1)),
        "the token's wlcg.ver is not 1.x, the version that is known here"
    );
    // Other issuers use `ver` for purposes of their own.
    let version = payload.text("ver").ok().flatten().and_then(|it| it.split_once(':'));
    let version = version.filter(|it| matches!(it.0, "scitoken" | "scitokens"));
    ensure!(
        version.is_none_or(|it| matches!(major(it.1), Some(1 | 2))),
        "the token's ver is not SciTokens 1 or 2, the versions that are known here"
    );
    Ok(())
}

fn scopes(given: &[String]) -> Vec<String> {
    let given = given.iter().flat_map(|it| it.split_ascii_whitespace());
    let meant = given.clone().flat_map(|scope| match scope {
        "condor:/READ" => vec!["compute.read"],
        "condor:/WRITE" => vec!["compute.create", "compute.modify", "compute.cancel"],
        _ => Vec::from_iter(scope.strip_suffix(":/").filter(|it| it.starts_with("compute."))),
    });
    given.chain(meant).unique().map(String::from).collect()
}
