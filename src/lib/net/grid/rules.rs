//! What is asked of one certificate by itself.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use x509_parser::certificate::X509Certificate;

use super::{proxy, spell};
use crate::job::Time;
use crate::net::x509;

/// By how much another clock may be ahead. Nothing is taken after its end.
pub const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// Key usage, alternative names, basic and name constraints, policies and extended key usage.
const UNDERSTOOD: [&str; 7] =
    ["2.5.29.15", "2.5.29.17", "2.5.29.18", "2.5.29.19", "2.5.29.30", "2.5.29.32", "2.5.29.37"];

pub fn name_of(certificate: &X509Certificate) -> String {
    let kind = if proxy::is_proxy(certificate) { "proxy" } else { "certificate" };
    format!("the {kind} {:.200}", spell(certificate.subject()))
}

pub fn end_of(certificate: &X509Certificate) -> Time {
    x509::time(certificate.validity().not_after)
}

pub fn check_period(start: Time, end: Time, now: Time) -> Result<()> {
    ensure!(now <= end, "it expired at {}", end.timestamp());
    ensure!(
        start <= now.plus(CLOCK_SKEW),
        "it is not valid until {}; check the clocks",
        start.timestamp()
    );
    Ok(())
}

pub fn check_any(certificate: &X509Certificate, now: Time) -> Result<()> {
    check_period(x509::time(certificate.validity().not_before), end_of(certificate), now)?;
    let extensions = certificate.extensions();
    ensure!(
        extensions.iter().map(|it| it.oid.as_bytes()).all_unique(),
        "it has an extension twice"
    );
    for extension in extensions.iter().filter(|it| it.critical) {
        let id = extension.oid.to_id_string();
        if !UNDERSTOOD.contains(&&*id) && extension.oid.as_bytes() != proxy::CERT_INFO {
            bail!("it has the critical extension {id:.60}, which is not known here");
        }
    }
    let is_readable = certificate.basic_constraints().is_ok()
        && certificate.key_usage().is_ok()
        && certificate.extended_key_usage().is_ok()
        && certificate.name_constraints().is_ok();
    ensure!(is_readable, "one of its extensions is malformed");
    Ok(())
}

/// Of a certificate whose key signs a handshake, a proxy or attributes.
pub fn check_signer(certificate: &X509Certificate) -> Result<()> {
    ensure!(!certificate.is_ca(), "it is an authority's (CA:TRUE)");
    let usage = certificate.key_usage()?;
    ensure!(
        usage.is_none_or(|it| it.value.digital_signature()),
        "its key usage lacks digitalSignature"
    );
    Ok(())
}

pub fn check_client(certificate: &X509Certificate) -> Result<()> {
    let usage = certificate.extended_key_usage()?;
    let is_meant = usage.is_none_or(|it| it.value.client_auth || it.value.any);
    is_meant.then_some(()).context("its extended key usage lacks clientAuth")
}
