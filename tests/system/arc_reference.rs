//! `gridmill import` accounts for every option in ARC's own reference to `arc.conf`.

use std::fs;

use crate::CHECKOUT;
use crate::support::Site;

/// The settings, and the notes that follow them.
fn import(site: &Site, lines: &[&str]) -> (toml::Table, String) {
    site.write("arc.conf", lines.join("\n"));
    let printed = site.ok("gridmill import arc.conf");
    (printed.parse().unwrap(), printed)
}

#[test]
#[ignore = "needs ARC's arc.conf.reference, which tests/system.sh unpacks"]
fn every_option_of_arcs_reference_is_known_and_either_carried_or_listed() {
    let reference = fs::read_to_string(format!(
        "{CHECKOUT}/target/arc-common/usr/share/doc/libarccommon3v5/arc.conf.reference"
    ))
    .unwrap();
    // Its examples have one #, and its prose has two.
    let examples = reference.lines().filter_map(|line| line.strip_prefix('#'));
    let examples = examples.skip_while(|line| !line.starts_with('['));
    let (site, mut header) = (Site::unconfigured(), "");
    let (mut carried, mut listed) = (0, 0);
    for example in examples.filter(|line| !line.starts_with('#') && !line.trim().is_empty()) {
        if example.starts_with('[') {
            header = example;
            continue;
        }
        let system =
            ["condor", "sge", "pbs", "lsf", "ll"].into_iter().find(|it| example.starts_with(it));
        let lrms = format!("lrms={}", system.unwrap_or("slurm"));
        let lrms = if example.starts_with("lrms=") { "" } else { &lrms };
        let target = ["[arex/jura/apel:t]", "gocdb_name=S"];
        let needed = match header {
            _ if header.contains("/apel") => "gocdb_name=S",
            _ if header.contains("/sgas") => "targeturl=https://example.org",
            _ => "",
        };
        let base = ["[lrms]", lrms, "[queue:q]", target[0], target[1], header, needed];
        let (without, _) = import(&site, &base);
        let (with, notes) = import(&site, &[&base[..], &[example]].concat());
        assert!(!notes.contains("unknown"), "{header} {example}:\n{notes}");
        let is_listed = notes.contains(&format!("line {}: ", base.len() + 1));
        assert!(with != without || is_listed, "{header} {example} was dropped silently");
        *(if with != without { &mut carried } else { &mut listed }) += 1;
    }
    println!("{carried} examples carried, {listed} only listed");
    assert!(carried >= 60 && listed >= 200);
}
