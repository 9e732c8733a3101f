//! A real slapd on loopback with the real schemas, set up and fed by the files in `share/ldap`.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::CHECKOUT;
use crate::info_formats::arc_client;
use crate::support::records::{awkward_records, ldif_values, record};
use crate::support::slurm::servers::{Port, Server};
use crate::support::{Site, TWO_CORES, rte, wait_until};

const GRID: &str = "mds-vo-name=local,o=grid";
const GLUE: &str = "o=glue";

struct Slapd<'a> {
    _server: Server,
    port: Port,
    site: &'a Site,
}

impl Slapd<'_> {
    /// As the unit starts it, but for the paths and the address.
    fn start(site: &Site) -> Slapd<'_> {
        let shipped = |name| fs::read_to_string(format!("{CHECKOUT}/share/ldap/{name}")).unwrap();
        let schemas = format!("{CHECKOUT}/target/nordugrid/usr/share/arc/ldap-schema/");
        fs::create_dir(site.path("ldap")).unwrap();
        site.write("ldap/slapd.conf", shipped("slapd.conf").replace("/etc/gridmill/", &schemas));
        let (unit, port) = (shipped("gridmill-ldap.service"), Port::free());
        let line = unit.lines().find_map(|it| it.strip_prefix("ExecStart=")).unwrap();
        let (before, after) = line.split_once("ldap://:2135").unwrap();
        let line = format!("{before}ldap://127.0.0.1:{}{after}", port.number);
        let line = line.replace("/etc/gridmill/", "");
        let mut server = Server::start(&site.path("ldap"), "slapd", &line);
        server.await_ready(|| TcpStream::connect(("127.0.0.1", port.number)).is_ok());
        Slapd { _server: server, port, site }
    }

    fn url(&self) -> String {
        format!("ldap://127.0.0.1:{}", self.port.number)
    }

    #[track_caller]
    fn update(&self, flags: &str) {
        assert_eq!(self.site.ok(&format!("{} 2>&1", update_line(flags))), "");
    }

    #[track_caller]
    fn search(&self, base: &str, filter: &str) -> String {
        let url = self.url();
        self.site.ok(&format!("ldapsearch -x -LLL -o ldif-wrap=no -H {url} -b {base} '{filter}'"))
    }

    /// Sorted, and joined by bars.
    #[track_caller]
    fn values(&self, base: &str, attribute: &str) -> String {
        let mut values = ldif_values(&self.search(base, &format!("({attribute}=*)")), attribute);
        values.sort();
        values.join("|")
    }

    /// Updates from the registry, and compares all that is then served with what was published.
    #[track_caller]
    fn mirrors(&self, records: &[Value]) {
        self.site.fill_registry(records);
        self.update("--registry registry");
        let facts = |ldif: String| {
            let lines = ldif.split("\n\n").flat_map(|entry| {
                let dn = entry.lines().next().unwrap_or_default();
                let own = entry.lines().filter(|it| !it.starts_with("objectClass:"));
                own.map(move |line| format!("{dn} | {line}"))
            });
            BTreeSet::from_iter(lines)
        };
        for (format, base) in [("ldif", GLUE), ("nordugrid", "o=grid")] {
            let sent =
                facts(self.site.ok(&format!("infoprovider --registry registry -f {format}")));
            let served = facts(self.search(base, "(objectClass=*)"));
            assert_eq!(sent.symmetric_difference(&served).next(), None);
        }
    }
}

fn update_line(flags: &str) -> String {
    format!("env GRIDMILL_LDAP_DIR=ldap '{CHECKOUT}/share/ldap/gridmill-ldap-update' {flags}")
}

#[test]
#[ignore = "needs root, slapd and the schemas"]
fn searches_give_the_true_counts_before_and_after_the_jobs_end() {
    let site = Site::new();
    let slapd = Slapd::start(&site);
    site.load_with_six_jobs();
    let counts = || {
        [
            slapd.values(GRID, "nordugrid-queue-running"),
            slapd.values(GRID, "nordugrid-queue-gridqueued"),
            slapd.values(GLUE, "GLUE2ComputingShareRunningJobs"),
            slapd.values(GLUE, "GLUE2ComputingShareWaitingJobs"),
            slapd.values(GLUE, "GLUE2ComputingShareFreeSlots"),
        ]
    };
    slapd.update("");
    assert_eq!(counts(), ["2", "4", "2", "4", "0"]);
    assert_eq!(slapd.values(GRID, "nordugrid-job-status"), "INLRMS:O|INLRMS:Q|INLRMS:R|INLRMS:R");

    site.open_gate("a", 0);
    site.ok("gm-wait 1 3 && submit --hold -J ' <б>, =x' true");
    slapd.update("");
    assert_eq!(counts(), ["1", "2", "1", "2", "1"]);
    assert_eq!(slapd.values(GRID, "nordugrid-job-jobname"), " <б>, =x|b|true");
}

#[test]
#[ignore = "needs root, slapd and the schemas"]
fn a_registry_of_two_sites_on_one_host_is_served() {
    let sites =
        ["north", "south"].map(|it| Site::with_config(&format!("name = '{it}'\n{TWO_CORES}")));
    let [north, south] = &sites;
    let slapd = Slapd::start(north);
    north.load_with_six_jobs();
    south.await_state(&south.submit_gated("a", ""), "running");
    for site in &sites {
        site.ok(&format!(
            "mkdir -p {0} && infoprovider --register {0}",
            north.path("registry").display()
        ));
    }
    slapd.update("--registry registry");
    assert_eq!(slapd.values(GRID, "nordugrid-cluster-aliasname"), "north|south");
    assert_eq!(slapd.values(GRID, "nordugrid-queue-running"), "1|2");
    assert_eq!(slapd.values(GLUE, "GLUE2ComputingShareTotalJobs"), "1|6");
}

#[test]
#[ignore = "needs root, slapd and the schemas"]
fn awkward_records_come_and_change_and_go() {
    let site = Site::unconfigured();
    let slapd = Slapd::start(&site);
    let mut records = awkward_records();
    slapd.mirrors(&records);
    assert!(slapd.search(GRID, "(nordugrid-queue-name=очередь)").contains("gridrunning: 16"));
    for record in &mut records {
        record["host"] = json!(record["host"].as_str().unwrap().to_uppercase());
        (record["cache"], record["description"]) = (Value::Null, Value::Null);
        for list in ["listed_jobs", "groups"] {
            record[list].as_array_mut().unwrap().pop();
        }
    }
    slapd.mirrors(&records);
    slapd.mirrors(&[]);
}

#[test]
#[ignore = "needs root, slapd and the schemas"]
fn overlapping_and_failed_updates_never_empty_the_directory() {
    let site = Site::unconfigured();
    let slapd = Slapd::start(&site);
    let mut records = [record("north"), record("south")];
    slapd.mirrors(&records);
    records[0]["listed_jobs"][0]["id"] = json!("8");
    site.fill_registry(&records);
    let line = update_line("--registry registry");
    site.write(
        "updates",
        format!("for _ in 1 2 3 4 5 6; do {line} || echo failed & done; wait; touch over"),
    );
    let mut updates = site.spawn("sh updates >said 2>&1");
    wait_until("the updates are over", || {
        assert_eq!(slapd.values(GRID, "nordugrid-queue-running"), "16|16");
        assert_eq!(slapd.values(GLUE, "GLUE2ComputingShareRunningJobs"), "16|16");
        site.path("over").exists()
    });
    assert!(updates.await_exit().success());
    assert_eq!(site.read("said"), "");
    let jobs = "gridmill://north/8|gridmill://south/7";
    assert_eq!(slapd.values(GRID, "nordugrid-job-globalid"), jobs);

    site.fails(&update_line("--registry nowhere"), 1, "nowhere");
    assert_eq!(slapd.values(GRID, "nordugrid-job-globalid"), jobs);
}

#[test]
#[ignore = "needs root, slapd and the schemas"]
fn only_the_socket_may_write() {
    let site = Site::unconfigured();
    site.fails(&update_line(""), 1, "no slapd runs in ldap");
    let slapd = Slapd::start(&site);
    slapd.mirrors(&[]);
    let removal = format!("ldapdelete -x -H {} {GRID}", slapd.url());
    site.fails(&removal, 8, "modifications require authentication");
}

#[test]
#[ignore = "needs root, slapd, the schemas and ARC's client"]
fn arcinfo_reads_both_trees() {
    let site = Site::with_config(&format!("{TWO_CORES}[info]\nhost = 'localhost'\n"));
    rte::install(&site, "APPS/HELLO-1.2", "");
    let slapd = Slapd::start(&site);
    site.load_with_six_jobs();
    slapd.update("");
    let client = arc_client(&site);
    for (interface, base) in [("ldapglue2", GLUE), ("ldapng", "Mds-Vo-name=local,o=grid")] {
        let url = slapd.url();
        let said = site
            .ok(&format!("{client} arcinfo -l -I org.nordugrid.{interface} -c {url}/{base} 2>&1"));
        for part in ["Name: local\n", "Running jobs: 2\n", "Waiting jobs: 4\n", "APPS/HELLO-1.2"] {
            assert!(said.contains(part), "{interface} has no {part:?}:\n{said}");
        }
    }
}

#[test]
#[ignore = "needs systemd-analyze and slapd"]
fn systemd_accepts_the_unit() {
    let unit = format!("'{CHECKOUT}/share/ldap/gridmill-ldap.service'");
    let said = Site::unconfigured().ok(&format!("systemd-analyze --man=no verify {unit} 2>&1"));
    assert!(!said.contains("gridmill-ldap"), "{said}");
}
