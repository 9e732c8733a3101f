//! The copy commands of `share/examples/staging.toml`, against a real XRootD server.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::staging::{fails, run};
use crate::support::web::content;
use crate::support::xrootd::Xrootd;
use crate::support::{Site, TWO_CORES};

const EXAMPLE: &str = include_str!("../../share/examples/staging.toml");
/// Debian's gfal is only in Debian's Python, which need not be the first on `PATH`.
const SUBMIT: &str = "GFAL_PYTHONBIN=/usr/bin/python3 submit";

fn start(stanzas: &str) -> (Xrootd, Site) {
    let config = format!("{TWO_CORES}[cache]\nkeep_free = 0\n[staging]\nretries = 1\n{stanzas}");
    let (xrootd, site) = (Xrootd::start(), Site::with_config(&config));
    xrootd.admit(&site);
    (xrootd, site)
}

fn copies_both_ways(xrootd: &Xrootd, site: &Site) {
    let url = xrootd.url("new/deep/a b");
    // The second round replaces the file.
    for size in [3 << 20, 1000] {
        site.write("data", content(size));
        run(site, &format!("{SUBMIT} --stage-in data --stage-out 'data={url}' true"));
        assert!(fs::read(xrootd.path("new/deep/a b")).unwrap() == content(size));
        run(site, &format!("{SUBMIT} --stage-in 'back={url}' cmp back \"$PWD/data\""));
    }
}

fn is_refused_for_good(xrootd: &Xrootd, site: &Site, missing: &str) {
    fails(site, &format!("{SUBMIT} --stage-in x={} true", xrootd.url("absent")), missing);
    fs::create_dir(xrootd.path("closed")).unwrap();
    fs::write(xrootd.path("closed/file"), "1").unwrap();
    fs::set_permissions(xrootd.path("closed/file"), Permissions::from_mode(0o600)).unwrap();
    let url = xrootd.url("closed/file");
    fails(site, &format!("{SUBMIT} --stage-in x={url} true"), "permission denied");
    fails(site, &format!("{SUBMIT} --stage-out x={url}2 touch x"), "permission denied");
}

#[test]
#[ignore = "needs root and XRootD"]
fn xrdcp_copies_both_ways_and_a_refusal_is_final() {
    let (xrootd, site) = start(EXAMPLE);
    copies_both_ways(&xrootd, &site);
    is_refused_for_good(&xrootd, &site, "/absent; no such file or directory (source)");
}

#[test]
#[ignore = "needs root, XRootD and gfal2"]
fn gfal_copies_both_ways_through_the_cache_and_a_refusal_is_final() {
    // gfal's commands are the same for every protocol.
    let (_, commands) = EXAMPLE.split_once("[staging.scheme.gsiftp]").unwrap();
    let (xrootd, site) = start(&format!("[staging.scheme.root]{commands}"));
    copies_both_ways(&xrootd, &site);
    let url = xrootd.url("new/deep/a b");
    let errors = run(&site, &format!("{SUBMIT} --stage-in 'back={url}' cmp back \"$PWD/data\""));
    assert!(errors.contains("(cached)"), "{errors}");
    is_refused_for_good(&xrootd, &site, "No such file or directory");
}
