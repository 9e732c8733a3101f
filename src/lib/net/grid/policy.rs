//! Signing policies: which subjects each authority may sign. A user is known by subject alone, so
//! without them any authority in the directory could speak for the users of another.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use glob::Pattern;
use itertools::Itertools;
use x509_parser::certificate::X509Certificate;

use super::{respell, spell};

/// By the authority's subject. All is in lower case.
#[derive(Default)]
pub struct Policies(HashMap<String, Vec<Pattern>>);

fn pattern(written: &str) -> Option<Pattern> {
    // Only `*` and `?` are wild.
    let text = respell(written).to_lowercase().replace('[', "[[]");
    Pattern::new(&String::from_iter(text.chars().dedup_by(|a, b| (*a, *b) == ('*', '*')))).ok()
}

impl Policies {
    /// Lines such as `access_id_CA X509 '/CN=A'` and `cond_subjects globus '"/O=B/*" "/O=C/*"'`.
    pub fn add(&mut self, text: &str) {
        let mut patterns = None;
        for line in text.lines() {
            let Some((key, rest)) = line.trim().split_once(char::is_whitespace) else { continue };
            let value = rest.trim_start().split_once(char::is_whitespace).unwrap_or_default().1;
            let quoted = value.trim().strip_prefix('\'').and_then(|it| it.rsplit_once('\''));
            let value = quoted.map_or(value.trim(), |it| it.0);
            match (&*key.to_lowercase(), &mut patterns) {
                ("access_id_ca", _) => {
                    let name = respell(value.trim_matches('"')).to_lowercase();
                    patterns = Some(self.0.entry(name).or_default());
                }
                ("cond_subjects", Some(patterns)) => {
                    patterns.extend(
                        value.split('"').filter(|it| !it.trim().is_empty()).flat_map(pattern),
                    );
                }
                _ => {}
            }
        }
    }

    /// An authority with no policy may sign any.
    pub fn check(&self, certificate: &X509Certificate, issuer: &X509Certificate) -> Result<()> {
        let (subject, issuer) = (spell(certificate.subject()), spell(issuer.subject()));
        let allows = |all: &Vec<Pattern>| all.iter().any(|it| it.matches(&subject.to_lowercase()));
        ensure!(
            self.0.get(&issuer.to_lowercase()).is_none_or(allows),
            "its subject is outside the signing policy of {issuer}"
        );
        Ok(())
    }
}
