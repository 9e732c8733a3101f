//! GLUE2's XML and the metrics, judged by `xmllint`, ARC's clients and `promtool`.

use serde_json::json;

use crate::support::records::awkward_records;
use crate::support::web::Web;
use crate::support::{Site, TWO_CORES, rte};

/// It comes with ARC's client.
const XSD: &str = "/usr/share/arc/schema/GLUE2.xsd";
/// GLUE2 calls these enumerations open, but this copy of its schema has closed them.
const OPEN: [&str; 6] =
    ["Capability", "InterfaceName", "OSName", "Platform", "ProductName", "Type"];

/// With a workload, and the flags that publish it and two registries.
fn sources() -> (Site, [&'static str; 3]) {
    let site = Site::new();
    site.load_with_six_jobs();
    site.fill_registry(&awkward_records());
    site.ok("mkdir empty");
    (site, ["", "--registry registry", "--registry empty"])
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (site, sources) = sources();
    for flags in sources {
        site.ok(&format!("infoprovider {flags} -f prometheus -o metrics"));
        assert_eq!(site.ok("test -s metrics && promtool check metrics <metrics 2>&1"), "");
    }
}

#[test]
#[ignore = "needs xmllint and GLUE2's XML schema"]
fn the_xml_fits_the_schema_but_for_open_enumerations() {
    let (site, sources) = sources();
    for flags in sources {
        site.ok(&format!("infoprovider {flags} -f glue2 -o all.xml"));
        // ARC's clients want these two wrappers, which the schema does not have.
        site.ok(
            "xmllint --noout all.xml && grep -vE '</?(InfoRoot|Services)>' all.xml >domains.xml",
        );
        let said =
            site.ok(&format!("xmllint --nonet --noout --schema {XSD} domains.xml 2>&1 || :"));
        let is_open = |line: &&str| {
            OPEN.iter().any(|name| line.contains(&format!("}}{name}': [facet 'enumeration']")))
        };
        let rest = Vec::from_iter(said.lines().filter(|it| !is_open(it)));
        let is_only_verdict =
            matches!(rest[..], ["domains.xml validates" | "domains.xml fails to validate"]);
        assert!(is_only_verdict, "{flags}: {rest:#?}");
    }
}

/// Gives the site a credential, without which ARC's clients do not start, and the words that make
/// one of them use it.
pub fn arc_client(site: &Site) -> &'static str {
    site.ok("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=user -keyout key -out cert");
    site.ok("cat cert key >proxy && chmod 600 proxy && mkdir authorities");
    "HOME=$PWD X509_USER_PROXY=$PWD/proxy X509_CERT_DIR=$PWD/authorities"
}

#[test]
#[ignore = "needs ARC's client"]
fn arcsub_matches_jobs_against_the_xml() {
    let site = Site::with_config(&format!("{TWO_CORES}[queue.local]\nmax_time = '1h'\n"));
    rte::install(&site, "APPS/HELLO-1.2", "");
    let web = Web::start();
    let url = web.url("/arex");
    let mut record = site.json("infoprovider").remove(0);
    record["endpoints"] = json!([{"url": url, "interface": "org.nordugrid.arcrest"}]);
    site.fill_registry(&[record]);
    // ARC puts the whole URL in its request line.
    web.offer(
        &format!("{url}/rest/1.0/info"),
        site.ok("infoprovider --registry registry -f glue2"),
    );

    let (client, target) = (arc_client(&site), format!("-I org.nordugrid.arcrest -c {url}"));
    let said = site.ok(&format!("{client} arcinfo -l {target}"));
    assert!(said.contains("Name: local\n") && said.contains("Free slots: 2\n"), "{said}");
    let matches = |asked: &str| {
        let job = format!("&(executable=/bin/true){asked}");
        let line = format!("{client} arcsub --dumpdescription {target} -e '{job}'");
        site.run(&line).get_output().status.success()
    };
    let platform = format!("(architecture={})", std::env::consts::ARCH);
    for (fits, does_not) in [
        ("(memory=2048)", "(memory=2049)"),
        ("(count=2)", "(count=3)"),
        ("(walltime=60)", "(walltime=61)"),
        ("(disk=1)(lifetime=60)", "(disk=2000000000)"),
        ("(runtimeenvironment=APPS/HELLO-1.2)", "(runtimeenvironment=APPS/HELLO-1.3)"),
        (&platform, "(architecture=vax)"),
    ] {
        assert_eq!((matches(fits), matches(does_not)), (true, false), "{fits} {does_not}");
    }
}
