//! VOMS: the attribute certificates in a proxy, and the `.lsc` files that say who may sign them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use x509_parser::certificate::X509Certificate;

use super::directory::{Directory, paths_in};
use super::names::canonical;
use super::proxy::{self, Chain};
use super::{Voms, path, respell, rules, spell};
use crate::job::Time;
use crate::net::der::{self, Element};
use crate::net::{Stamp, read_secret, x509};

/// 1.3.6.1.4.1.8005.100.100.N
const fn id(last: u8) -> [u8; 10] {
    [0x2b, 6, 1, 4, 1, 0xbe, 0x45, 100, 100, last]
}
const FQANS: [u8; 10] = id(4);
const ATTRIBUTE_CERTIFICATES: [u8; 10] = id(5);
const SIGNERS: [u8; 10] = id(10);
/// 2.5.29.55
const TARGETS: &[u8] = &[0x55, 29, 55];
const MAX_VOS: usize = 16;

pub struct Servers {
    files: Vec<(PathBuf, Stamp)>,
    /// For each VO, each server's subject and those of the authorities above it.
    chains: HashMap<String, Vec<Vec<String>>>,
}

fn list(directory: &Path) -> Result<Vec<(PathBuf, Stamp)>> {
    let paths = paths_in(directory)?.into_iter().flat_map(|it| paths_in(&it).unwrap_or_default());
    let paths = paths.filter(|it| it.extension().is_some_and(|it| it.eq_ignore_ascii_case("lsc")));
    Ok(paths.map(|it| (it.clone(), Stamp::of(&it))).collect())
}

impl Servers {
    pub fn read(directory: &Path) -> Result<Servers> {
        list(directory).map(Servers::of)
    }

    /// None if nothing has changed.
    pub fn renew(&self, directory: &Path) -> Option<Servers> {
        let files = Some(list(directory).unwrap_or_default()).filter(|it| *it != self.files)?;
        log::info!("{} has changed, and is read again", directory.display());
        Some(Servers::of(files))
    }

    fn of(files: Vec<(PathBuf, Stamp)>) -> Servers {
        let mut chains = HashMap::<_, Vec<_>>::new();
        for (path, _) in &files {
            let vo = path.parent().and_then(Path::file_name).unwrap_or_default();
            match read_lsc(path) {
                Ok(read) => chains.entry(vo.to_string_lossy().into()).or_default().extend(read),
                Err(error) => log::warn!("voms_dir: {error:#}"),
            }
        }
        Servers { files, chains }
    }
}

fn read_lsc(path: &Path) -> Result<Vec<Vec<String>>> {
    let text = read_secret(path)?;
    let lines = text.lines().map(|it| it.trim().trim_matches('"'));
    let lines = lines.filter(|it| !it.is_empty() && !it.starts_with('#')).collect_vec();
    // Some list a subject and an issuer for each certificate, and so most names twice.
    let chain = |lines: &[&str]| lines.iter().map(|it| respell(it)).dedup().collect_vec();
    let chains = lines.split(|it| it.starts_with('-')).filter(|it| !it.is_empty());
    let chains = chains.map(chain).collect_vec();
    ensure!(
        !chains.is_empty() && chains.iter().all(|it| it.len() > 1),
        "{} must have a server's subject on one line and its issuer on the next",
        path.display()
    );
    Ok(chains)
}

/// An attribute certificate, unchecked.
struct Assertion<'a> {
    whole: &'a [u8],
    /// A name in canonical form, and a serial number.
    holder: (Vec<u8>, &'a [u8]),
    issuer: Vec<u8>,
    period: (Time, Time),
    claimed: Voms,
    /// Its signer's certificate comes first.
    signers: Vec<X509Certificate<'a>>,
    is_restricted: bool,
}

impl<'a> Assertion<'a> {
    fn read(whole: Element<'a>) -> Option<Assertion<'a>> {
        let [content, _, _] = whole.exactly()?;
        let [_, holder, issuer, _, _, period, attributes, .., extensions] = content.parts()?[..]
        else {
            return None;
        };
        let name = |names: Element| Some(canonical(names.inner()?.tagged(der::FIELD + 4)?.body));
        let [holder, serial, ..] = holder.inner()?.tagged(der::FIELD)?.parts()?[..] else {
            return None;
        };
        let [start, end] = period.exactly()?.map(x509::time_in);
        let mut attributes = attributes.parts()?.into_iter().filter_map(Element::exactly);
        let [_, values] = attributes.find(|it| it[0].body == FQANS)?;
        let [authority, fqans] = values.inner()?.exactly()?;
        let text = |it: Element| {
            let is_plain = it.body.iter().all(|it| matches!(it, b' '..=b'~'));
            is_plain.then(|| String::from_utf8_lossy(it.body).into_owned())
        };
        let vo = text(authority.inner()?)?.split_once("://")?.0.into();
        let fqans = fqans.parts()?.into_iter().map(text).collect::<Option<_>>()?;
        let extensions = extensions.extensions()?;
        let signers = match extensions.iter().find(|it| it.0 == SIGNERS) {
            Some(found) => der::read(found.2)?.inner()?.parts()?,
            None => Vec::new(),
        };
        Some(Assertion {
            whole: whole.whole,
            holder: (name(holder)?, serial.body),
            issuer: name(issuer.inner()?)?,
            period: (start?, end?),
            claimed: Voms { vo, fqans },
            signers: signers.iter().map(|it| x509::parse(it.whole).ok()).collect::<Option<_>>()?,
            is_restricted: extensions.iter().any(|it| it.0 == TARGETS || it.1 && it.0 != SIGNERS),
        })
    }

    fn check(
        &self,
        user: &X509Certificate,
        servers: Option<&Servers>,
        authorities: &Directory,
        now: Time,
    ) -> Result<()> {
        let Voms { vo, fqans } = &self.claimed;
        let trusted = servers.context("the site has no voms_dir")?.chains.get(vo);
        let trusted = trusted.context("voms_dir has no .lsc file for that VO")?;
        // RFC 5755 asks for the issuer's name here, and most servers put the user's.
        let names = [user.subject(), user.issuer()].map(|it| canonical(it.as_raw()));
        ensure!(
            names.contains(&self.holder.0) && self.holder.1 == user.raw_serial(),
            "it was issued for another certificate"
        );
        rules::check_period(self.period.0, self.period.1, now)?;
        ensure!(!self.is_restricted, "it is meant for certain hosts, or has a critical extension");
        let [signer, rest @ ..] = &self.signers[..] else {
            bail!("it lacks its signer's certificate")
        };
        ensure!(
            self.issuer == canonical(signer.subject().as_raw()),
            "its issuer is not the subject of its signer's certificate"
        );
        x509::check_signature(self.whole, signer.public_key(), false)?;
        let path = path::find(authorities, signer, rest, now)?;
        let subjects = path.iter().map(|it| spell(it.subject())).collect_vec();
        ensure!(
            trusted.iter().any(|it| subjects.starts_with(it)),
            "its signer {:.200} is in no .lsc file of that VO",
            subjects.join(", under ")
        );
        let is_own = |it: &&String| it.split('/').take(2).eq(["", vo]);
        match fqans.iter().find(|it| !is_own(it)) {
            Some(foreign) => bail!("the FQAN {foreign:.100} is not of that VO"),
            None => Ok(()),
        }
    }
}

/// Those of the newest proxy that has any, and why some do not count.
pub fn attributes(
    chain: &Chain,
    servers: Option<&Servers>,
    authorities: &Directory,
    now: Time,
) -> (Vec<Voms>, Vec<String>) {
    let found = chain.proxies().iter().find_map(|it| proxy::extension(it, &ATTRIBUTE_CERTIFICATES));
    let Some(found) = found else { return Default::default() };
    let malformed = || anyhow!("an attribute certificate is malformed");
    let lists = der::read(found.value).and_then(Element::parts);
    let all = lists.and_then(|it| it.into_iter().map(Element::parts).collect::<Option<Vec<_>>>());
    let Some(all) = all else { return (Vec::new(), vec![malformed().to_string()]) };
    let check = |(place, element)| {
        ensure!(place < MAX_VOS, "only the first {MAX_VOS} attribute certificates are read");
        let assertion = Assertion::read(element).ok_or_else(malformed)?;
        let about = || format!("the attribute certificate of the VO {:.100}", assertion.claimed.vo);
        assertion.check(chain.user(), servers, authorities, now).with_context(about)?;
        Ok(assertion.claimed)
    };
    let checked = all.into_iter().flatten().take(MAX_VOS + 1).enumerate().map(check);
    checked.map(|it| it.map_err(|why| format!("{why:#}"))).partition_result()
}
