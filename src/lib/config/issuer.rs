//! `[gateway.issuer.NAME]`: whose JWTs the gateway accepts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// As its tokens have it in `iss`.
    pub url: String,
    /// A token must be meant for one of these.
    #[serde(deserialize_with = "one_or_more")]
    pub audience: Vec<String>,
    /// Its keys. Without it they are fetched from where its metadata says.
    pub jwks_file: Option<PathBuf>,
    /// The VO that its users belong to.
    pub vo: Option<String>,
}

fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a string or a list of strings")]
    enum Given {
        One(String),
        More(Vec<String>),
    }
    Ok(match Given::deserialize(input)? {
        Given::One(one) => vec![one],
        Given::More(more) => more,
    })
}

impl Issuer {
    /// Issuers differ on whether their URL ends in a slash, and people copy it either way.
    pub fn is_at(&self, url: &str) -> bool {
        self.url.trim_end_matches('/') == url.trim_end_matches('/')
    }

    pub(super) fn validate_all(issuers: &BTreeMap<String, Issuer>) -> Result<()> {
        for (name, issuer) in issuers {
            issuer.validate().with_context(|| format!("issuer.{name}"))?;
            if let Some((twin, _)) =
                issuers.iter().find(|it| it.0 > name && it.1.is_at(&issuer.url))
            {
                bail!("issuer.{name} and issuer.{twin} have the same url; keep one");
            }
        }
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        let is_word = |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_graphic());
        let rest = self.url.strip_prefix("https://").or_else(|| self.url.strip_prefix("http://"));
        ensure!(
            rest.is_some_and(|it| is_word(it)
                && !it.starts_with('/')
                && !it.contains(['@', '?', '#'])),
            "url must be https://HOST or https://HOST/PATH, as its tokens have it in iss"
        );
        ensure!(
            !self.audience.is_empty() && self.audience.iter().all(|it| !it.trim().is_empty()),
            "audience must name what tokens for this site have in aud, usually the gateway's url"
        );
        ensure!(
            self.vo.as_ref().is_none_or(|it| is_word(it) && !it.contains('/')),
            "vo must be one word with no slash"
        );
        Ok(())
    }
}
