//! A directory of authorities: `HASH.0` and `NAME.pem`, `HASH.r0`, and `NAME.signing_policy`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Name;

use super::crl::Crl;
use super::names::{canonical, hash};
use super::policy::Policies;
use crate::net::{Stamp, read_secret, x509};
use crate::sys::files::PathContext;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Certificates,
    Crl,
    Policy,
}

enum Content {
    /// Each with its subject's canonical form.
    Certificates(Vec<(Vec<u8>, CertificateDer<'static>)>),
    Crls(Vec<Arc<Crl>>),
    Policy(String),
    Damaged(Kind),
}

#[derive(Default)]
pub struct Directory {
    files: BTreeMap<PathBuf, (Stamp, Arc<Content>)>,
    /// By the canonical form of their name.
    entries: HashMap<Vec<u8>, Entry>,
    pub policies: Policies,
}

#[derive(Default)]
pub struct Entry {
    certificates: Vec<CertificateDer<'static>>,
    pub crls: Vec<Arc<Crl>>,
    /// A CRL or a signing policy of its that cannot be read.
    pub damaged: Option<PathBuf>,
}

fn kind_of(path: &Path) -> Option<Kind> {
    let is_number = |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit());
    path.file_name().filter(|it| !it.as_encoded_bytes().starts_with(b"."))?;
    match path.extension()?.to_str()? {
        "signing_policy" => Some(Kind::Policy),
        end if end == "pem" || is_number(end) => Some(Kind::Certificates),
        end if end.strip_prefix('r').is_some_and(is_number) => Some(Kind::Crl),
        _ => None,
    }
}

/// In order.
pub fn paths_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(|it| it.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<_> = entries.cannot("list", directory)?;
    paths.sort();
    Ok(paths)
}

fn list(directory: &Path) -> Result<Vec<(PathBuf, Kind, Stamp)>> {
    let describe = |path: PathBuf| kind_of(&path).map(|it| (path.clone(), it, Stamp::of(&path)));
    Ok(paths_in(directory)?.into_iter().filter_map(describe).collect())
}

fn read_file(path: &Path, kind: Kind) -> Result<Content> {
    Ok(match kind {
        Kind::Certificates => {
            let name = |it: CertificateDer<'static>| {
                let subject = x509::parse(&it).map(|it| canonical(it.subject().as_raw()));
                Ok((subject.with_context(|| path.display().to_string())?, it))
            };
            let named = x509::read_chain(path)?.into_iter().map(name);
            Content::Certificates(named.collect::<Result<_>>()?)
        }
        Kind::Crl => Content::Crls(Crl::read(path)?),
        Kind::Policy => Content::Policy(read_secret(path)?),
    })
}

impl Directory {
    pub fn read(path: &Path) -> Result<Directory> {
        Ok(Directory::default().with(path, list(path)?))
    }

    /// None if nothing has changed. A directory that has gone trusts nobody.
    pub fn renew(&self, path: &Path) -> Option<Directory> {
        let listed = list(path).unwrap_or_default();
        let known = self.files.iter().map(|(path, file)| (path, file.0));
        if listed.iter().map(|it| (&it.0, it.2)).eq(known) {
            return None;
        }
        log::info!("{} has changed, and is read again", path.display());
        Some(self.with(path, listed))
    }

    /// Reads only the files that have changed.
    fn with(&self, directory: &Path, listed: Vec<(PathBuf, Kind, Stamp)>) -> Directory {
        let mut new = Directory::default();
        for (path, kind, stamp) in listed {
            let kept = self.files.get(&path).filter(|it| it.0 == stamp).map(|it| it.1.clone());
            let content = kept.unwrap_or_else(|| {
                let read = read_file(&path, kind).inspect_err(|it| log::warn!("ca_dir: {it:#}"));
                read.unwrap_or(Content::Damaged(kind)).into()
            });
            new.files.insert(path, (stamp, content));
        }
        new.index();
        if new.entries.values().all(|it| it.certificates.is_empty()) {
            log::warn!(
                "no authority is found in {}, so no certificate passes",
                directory.display()
            );
        }
        new
    }

    fn index(&mut self) {
        // Only its file's name tells whose a damaged file is.
        let (mut owners, mut damaged) = (Vec::new(), HashMap::new());
        for (path, (_, content)) in &self.files {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            match &**content {
                Content::Certificates(all) => {
                    for (name, certificate) in all {
                        let known = &mut self.entries.entry(name.clone()).or_default().certificates;
                        if !known.contains(certificate) {
                            known.push(certificate.clone());
                        }
                        owners.extend([(stem.clone(), name), (hash(name), name)]);
                    }
                }
                Content::Crls(all) => {
                    for crl in all {
                        self.entries.entry(crl.issuer.clone()).or_default().crls.push(crl.clone());
                    }
                }
                Content::Policy(text) => self.policies.add(text),
                Content::Damaged(Kind::Certificates) => {}
                Content::Damaged(_) => drop(damaged.insert(stem, path)),
            }
        }
        for (stem, name) in owners {
            if let Some((path, entry)) = damaged.get(&stem).zip(self.entries.get_mut(name)) {
                entry.damaged = Some(path.into());
            }
        }
    }

    pub fn entry(&self, name: &X509Name) -> Option<&Entry> {
        self.entries.get(&canonical(name.as_raw()))
    }

    pub fn authorities<'a>(
        &'a self,
        name: &X509Name,
    ) -> impl Iterator<Item = X509Certificate<'a>> + use<'a> {
        self.entry(name).into_iter().flat_map(|it| &it.certificates).flat_map(|it| x509::parse(it))
    }
}
