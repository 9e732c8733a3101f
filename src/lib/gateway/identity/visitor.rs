//! A caller whose credentials have been checked, and what they say.
//!
//! The kinds of identity cannot collide: a DN begins with a slash, a JWT's has one further on, and
//! the name of an own token or a Unix account has none.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::access::Scope;
use crate::config::{TokenTest, VomsTest, check_name};
use crate::job::{Fqan, Origin, printable};
use crate::net::grid::respell;

const MAX_IDENTITY_BYTES: usize = 1024;
/// They are stored with each job and each record of its usage.
const MAX_KEPT_ATTRIBUTES: usize = 32;

#[derive(Clone)]
pub struct Visitor {
    pub identity: String,
    pub proof: Proof,
}

#[derive(Clone)]
pub enum Proof {
    OwnToken,
    /// With the FQANs that were verified, the primary one first, and the chain as PEM.
    Certificate {
        fqans: Vec<String>,
        chain: Arc<str>,
    },
    Jwt(Jwt),
}

#[derive(Clone, Default)]
pub struct Jwt {
    pub issuer: String,
    pub subject: String,
    pub audiences: Vec<String>,
    pub scopes: Vec<String>,
    pub groups: Vec<String>,
    /// The one that the site gives its issuer's users.
    pub vo: Option<String>,
}

impl Visitor {
    fn new(identity: String, proof: Proof) -> Result<Visitor> {
        ensure!(
            identity.len() <= MAX_IDENTITY_BYTES && printable(&identity) == identity,
            "the subject is over {MAX_IDENTITY_BYTES} bytes long or holds a control character"
        );
        Ok(Visitor { identity, proof })
    }

    pub fn with_own_token(name: &str) -> Result<Visitor> {
        check_name(name).and_then(|()| Visitor::new(name.into(), Proof::OwnToken))
    }

    pub fn with_certificate(subject: &str, fqans: Vec<String>, chain: &str) -> Result<Visitor> {
        ensure!(subject.starts_with('/') && subject.len() > 1, "the certificate has no subject");
        Visitor::new(subject.into(), Proof::Certificate { fqans, chain: chain.into() })
    }

    pub fn with_jwt(jwt: Jwt) -> Result<Visitor> {
        let is_named = jwt.issuer.starts_with(char::is_alphanumeric) && !jwt.subject.is_empty();
        ensure!(is_named, "the token names no issuer or no subject");
        // Or one issuer could speak for another whose URL begins with its own.
        let subject = jwt.subject.replace('%', "%25").replace('/', "%2F");
        Visitor::new(format!("{}/{subject}", jwt.issuer), Proof::Jwt(jwt))
    }

    /// Whoever would have this identity, with these FQANs or token's groups.
    pub fn supposed(identity: &str, attributes: Vec<String>) -> Result<Visitor> {
        if identity.starts_with('/') {
            return Visitor::with_certificate(&respell(identity), attributes, "");
        }
        let Some((issuer, subject)) = identity.rsplit_once('/') else {
            ensure!(attributes.is_empty(), "the holder of one of the site's tokens has no FQAN");
            return Visitor::with_own_token(identity).context("a DN is written /O=.../CN=...");
        };
        let subject = subject.replace("%2F", "/").replace("%25", "%");
        Visitor::with_jwt(Jwt {
            issuer: issuer.into(),
            subject,
            groups: attributes,
            ..Jwt::default()
        })
    }

    pub fn has_own_token(&self) -> bool {
        matches!(self.proof, Proof::OwnToken)
    }

    pub fn attributes(&self) -> &[String] {
        match &self.proof {
            Proof::OwnToken => &[],
            Proof::Certificate { fqans, .. } => fqans,
            Proof::Jwt(jwt) => &jwt.groups,
        }
    }

    pub fn jwt(&self) -> Option<&Jwt> {
        if let Proof::Jwt(jwt) = &self.proof { Some(jwt) } else { None }
    }

    /// `given` is the VO that the site gives them. Only VOMS, whose servers are trusted VO by VO,
    /// and the table of a token's issuer overrule it.
    pub fn origin(&self, given: Option<&str>) -> Origin {
        let own = self.attributes().first().and_then(|it| Some(Fqan::parse(it)?.vo));
        let vo = self.jwt().map_or(own.or(given), |it| it.vo.as_deref().or(given).or(own));
        Origin {
            issuer: self.jwt().map(|it| it.issuer.clone()),
            vo: vo.map(Into::into),
            attributes: self.attributes().iter().take(MAX_KEPT_ATTRIBUTES).cloned().collect(),
        }
    }

    /// One FQAN must have all that is asked for.
    pub fn passes_voms(&self, test: &VomsTest) -> bool {
        let Proof::Certificate { fqans, .. } = &self.proof else { return false };
        let is =
            |wanted: &Option<String>, it: &str| wanted.as_ref().is_none_or(|wanted| wanted == it);
        fqans.iter().filter_map(|it| Fqan::parse(it)).any(|it| {
            let below_vo = it.group.get(it.vo.len() + 2..).unwrap_or_default();
            is(&test.vo, it.vo)
                && (is(&test.group, it.group) || is(&test.group, below_vo))
                && is(&test.role, it.role)
                && is(&test.capability, it.capability)
        })
    }

    pub fn passes_token(&self, test: &TokenTest) -> bool {
        let Some(jwt) = self.jwt() else { return false };
        let has =
            |wanted: &Option<String>, all: &[String]| wanted.iter().all(|it| all.contains(it));
        let bare = |issuer: &str| issuer.trim_end_matches('/').to_owned();
        test.issuer.iter().all(|it| bare(it) == bare(&jwt.issuer))
            && test.subject.iter().all(|it| *it == jwt.subject)
            && has(&test.audience, &jwt.audiences)
            && has(&test.scope, &jwt.scopes)
            && has(&test.group, &jwt.groups)
    }

    /// In WLCG's profile a token speaks by its capabilities if it has any, and else by its groups.
    pub fn scopes(&self) -> Option<Vec<Scope>> {
        use Scope::*;
        let jwt = self.jwt()?;
        let is_capability = |scope: &String| {
            ["compute.", "storage.", "condor:", "read:", "write:"]
                .iter()
                .any(|it| scope.starts_with(it))
        };
        let grants = |scope: &String| match scope.as_str() {
            "compute.create" => Some(Create),
            "compute.read" => Some(Read),
            "compute.modify" => Some(Modify),
            "compute.cancel" => Some(Cancel),
            _ => None,
        };
        let is_bounded = jwt.groups.is_empty() || jwt.scopes.iter().any(is_capability);
        is_bounded.then(|| jwt.scopes.iter().filter_map(grants).collect_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    fn bearer(issuer: &str, subject: &str, scopes: &str, groups: &str) -> Result<Visitor> {
        let (issuer, subject) = (issuer.into(), subject.into());
        let (scopes, groups, audiences) = (words(scopes), words(groups), words("ce"));
        Visitor::with_jwt(Jwt { issuer, subject, scopes, groups, audiences, vo: None })
    }

    #[test]
    fn no_credential_can_take_another_s_identity() {
        let identity = |issuer, subject| bearer(issuer, subject, "", "").map(|it| it.identity).ok();
        let near = [("https://a/vo", "x"), ("https://a", "vo/x"), ("https://a", "vo%2Fx")];
        assert!(near.map(|it| identity(it.0, it.1).unwrap()).iter().all_unique());
        assert_eq!(identity("/O=x", "CN=ann"), None);
        assert_eq!(identity("https://a", "x\ny"), None);
        assert!(Visitor::with_certificate("ann", Vec::new(), "").is_err());
        assert!(Visitor::with_own_token("/CN=ann").is_err());
    }

    #[test]
    fn a_token_may_do_what_its_capabilities_or_else_its_groups_say() {
        use Scope::*;
        let scopes = |scopes, groups| bearer("https://a", "x", scopes, groups).unwrap().scopes();
        assert_eq!(scopes("openid compute.read compute.cancel", "/vo"), Some(vec![Read, Cancel]));
        assert_eq!(scopes("storage.read:/", "/vo"), Some(vec![]));
        assert_eq!(scopes("openid", ""), Some(vec![]));
        assert_eq!(scopes("openid", "/vo"), None);
    }

    #[test]
    fn every_part_of_a_token_test_must_hold() {
        let visitor = bearer("https://a/", "x", "compute.read", "/vo").unwrap();
        let passes = |text: &str| visitor.passes_token(&toml::from_str(text).unwrap());
        let all =
            "issuer='https://a'\nsubject='x'\naudience='ce'\nscope='compute.read'\ngroup='/vo'";
        assert!(passes(all) && passes(""));
        for line in all.lines() {
            assert!(!passes(&all.replace(line, &line.replace("='", "='z"))), "{line}");
        }
        assert!(!visitor.passes_voms(&VomsTest::default()), "a token's groups are no FQANs");
    }
}
