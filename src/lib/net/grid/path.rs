//! From a certificate up to a root in the directory, and what each authority on the way allows.

use anyhow::{Context, Result, anyhow, ensure};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree};
use x509_parser::x509::X509Version;

use super::directory::Directory;
use super::names::{canonical, is_same};
use super::{crl, proxy, rules, spell};
use crate::job::Time;
use crate::net::x509;

/// A peer chooses some of the candidates, and could make the search endless.
const MAX_SIGNATURES: u32 = 24;

struct Search<'a, 'b> {
    directory: &'a Directory,
    offered: &'b [X509Certificate<'a>],
    now: Time,
    signatures: u32,
}

/// From `certificate` to the root. Those `offered` may serve between the two.
pub fn find<'a>(
    directory: &'a Directory,
    certificate: &X509Certificate<'a>,
    offered: &[X509Certificate<'a>],
    now: Time,
) -> Result<Vec<X509Certificate<'a>>> {
    Search { directory, offered, now, signatures: 0 }.climb(&[], certificate, false)
}

fn is_root(certificate: &X509Certificate) -> bool {
    is_same(certificate.subject(), certificate.issuer())
}

impl<'a> Search<'a, '_> {
    /// `is_installed` says whether `last` is from the directory.
    fn climb(
        &mut self,
        below: &[X509Certificate<'a>],
        last: &X509Certificate<'a>,
        is_installed: bool,
    ) -> Result<Vec<X509Certificate<'a>>> {
        let path = [below, std::slice::from_ref(last)].concat();
        if is_installed && is_root(last) {
            return check(self.directory, &path, self.now).map(|()| path);
        }
        let installed = self.directory.authorities(last.issuer()).map(|it| (it, true));
        let offered = self.offered.iter().filter(|it| is_same(it.subject(), last.issuer()));
        let offered = offered.filter(|it| !is_root(it)).map(|it| (it.clone(), false));
        let (mut fault, mut mismatch) = (None, None);
        // An authority that has been renewed has several certificates, of which one is enough.
        for (signer, is_signer_installed) in installed.chain(offered) {
            if path.iter().any(|it| it.as_raw() == signer.as_raw()) {
                continue;
            }
            self.signatures += 1;
            ensure!(self.signatures <= MAX_SIGNATURES, "the chain has too many candidate issuers");
            match x509::check_signature(last.as_raw(), signer.public_key(), is_installed) {
                Ok(()) => match self.climb(&path, &signer, is_signer_installed) {
                    Ok(path) => return Ok(path),
                    Err(error) => fault = fault.or(Some(error)),
                },
                Err(error) => mismatch = Some(error),
            }
        }
        let unknown = || anyhow!("its issuer {:.200} is not in ca_dir", spell(last.issuer()));
        Err(fault.unwrap_or_else(|| mismatch.unwrap_or_else(unknown).context(rules::name_of(last))))
    }
}

fn check(directory: &Directory, path: &[X509Certificate], now: Time) -> Result<()> {
    for (place, certificate) in path.iter().enumerate().rev() {
        let (below, above) = (&path[..place], &path[place + 1..]);
        let check = || {
            rules::check_any(certificate, now)?;
            match below {
                [] => rules::check_signer(certificate)?,
                [_, between @ ..] => check_authority(certificate, between, above.is_empty())?,
            }
            above.iter().try_for_each(|it| check_name(certificate, it))?;
            let Some(issuer) = above.first() else { return Ok(()) };
            directory.policies.check(certificate, issuer)?;
            crl::check(directory, certificate, issuer, now)
        };
        check().with_context(|| rules::name_of(certificate))?;
    }
    Ok(())
}

fn check_authority(own: &X509Certificate, below: &[X509Certificate], is_top: bool) -> Result<()> {
    // The oldest roots have no extensions to say so.
    let is_authority = own.is_ca() || is_top && own.version() == X509Version::V1;
    ensure!(is_authority && !proxy::is_proxy(own), "it signs a certificate, but is no authority's");
    let usage = own.key_usage()?;
    ensure!(usage.is_none_or(|it| it.value.key_cert_sign()), "its key usage lacks keyCertSign");
    let limit = own.basic_constraints()?.and_then(|it| it.value.path_len_constraint);
    let limit = limit.map_or(usize::MAX, |it| it as usize);
    ensure!(below.len() <= limit, "its path length allows {limit} authorities below it");
    Ok(())
}

/// Only constraints on subjects matter, since no other name of a client is believed.
fn check_name(certificate: &X509Certificate, authority: &X509Certificate) -> Result<()> {
    let Some(constraints) = authority.name_constraints()? else { return Ok(()) };
    let subject = canonical(certificate.subject().as_raw());
    let matches = |trees: &Option<Vec<GeneralSubtree>>| {
        Vec::from_iter(trees.iter().flatten().filter_map(|it| match &it.base {
            GeneralName::DirectoryName(base) => {
                Some(subject.starts_with(&canonical(base.as_raw())))
            }
            _ => None,
        }))
    };
    let permitted = matches(&constraints.value.permitted_subtrees);
    ensure!(
        (permitted.is_empty() || permitted.contains(&true))
            && !matches(&constraints.value.excluded_subtrees).contains(&true),
        "its subject is outside the name constraints of {}",
        spell(authority.subject())
    );
    Ok(())
}
