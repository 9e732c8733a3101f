//! The gateway beside real ARC, through ARC's own clients. Needs root, Debian's
//! `nordugrid-arc-arex`, and what `tests/system.sh` installs.
//!
//! `cargo bench --bench gateway [arc] [gridmill]`

#[allow(dead_code)]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use common::median;
use support::pki::Pki;
use support::{Site, wait_until};

const SOONER: f64 = 20.0;
const RATE: f64 = 200.0;
const JOB: &str = r#"&(executable="/bin/echo")(arguments=hello)(stdout=o)"#;
const INSIDE: &str = "GRIDMILL_BENCH_NAMESPACE";

/// Posts jobs in calls of a given size, and waits until all have finished.
const BATCH: &str = r#"
import os, sys, time
from pyarcrest.arc import ARCRest
url, job, count, each = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
client = ARCRest.getClient(url=url, proxypath=os.environ["X509_USER_PROXY"])
began, left = time.monotonic(), []
for _ in range(count // each):
    left += [it.value[0] for it in client.createJobs("+" + f"({job})" * each, isADL=False)]
assert len(left) == count
while left:
    time.sleep(0.1)
    states = [it.value for it in client.getJobsStatus(left)]
    assert "FAILED" not in states
    left = [job for job, state in zip(left, states) if state != "FINISHED"]
print(count / (time.monotonic() - began))
"#;

struct Peer<'a> {
    site: Site,
    pki: &'a Pki,
    proxy: PathBuf,
    endpoint: String,
}

impl Peer<'_> {
    fn gridmill(pki: &Pki) -> Peer<'_> {
        let keys = format!("{}allow = [{:?}]", pki.gateway_keys(), pki.user("Ann"));
        let site = Site::with_gateway("", &keys);
        Peer { endpoint: site.gateway_url() + "/arex", proxy: pki.proxy("Ann", ""), site, pki }
    }

    /// It looks for work every second, where its default is three minutes.
    fn arc(pki: &Pki) -> Peer<'_> {
        let (site, endpoint) = (Site::unconfigured(), "https://localhost:18443/arex".to_owned());
        let (here, keys) = (site.path(""), pki.path(""));
        let (here, keys) = (here.display(), keys.display());
        site.write(
            "arc.conf",
            format!(
                "[common]\nhostname = localhost\nx509_host_key = {keys}host.key\n\
                 x509_host_cert = {keys}host.pem\nx509_cert_dir = {keys}certificates\n\
                 [authgroup:all]\nall = yes\n[mapping]\nmap_to_user = all nobody:nogroup\n\
                 [lrms]\nlrms = fork\n\
                 [arex]\nwakeupperiod = 1\ncontroldir = {here}jobs\nsessiondir = {here}sessions\n\
                 logfile = {here}arex.log\njoblog = {here}jobs.log\nhelperlog = {here}helper.log\n\
                 pidfile = {here}arex.pid\n\
                 [arex/ws]\nwsurl = {endpoint}\nlogfile = {here}ws.log\npidfile = {here}ws.pid\n\
                 [arex/ws/jobs]\n[infosys]\nlogfile = {here}info.log\n[infosys/glue2]\n\
                 [infosys/cluster]\n[queue:fork]\n"
            ),
        );
        site.ok("chmod 755 . && mkdir jobs sessions && export ARC_CONFIG=$PWD/arc.conf &&
            /usr/share/arc/arc-arex-start && /usr/share/arc/arc-arex-ws-start");
        let peer = Peer { proxy: pki.proxy("Ann", ""), site, pki, endpoint };
        wait_until("ARC answers", || peer.ok("arcinfo -c $CE; :").contains("Submission endpoint"));
        peer
    }

    fn ok(&self, line: &str) -> String {
        let mut shell = self.site.command("sh");
        shell.args(["-c", line]).env("HOME", self.site.path("")).env("CE", &self.endpoint);
        shell.env("X509_CERT_DIR", self.pki.ca_dir()).env("X509_USER_PROXY", &self.proxy);
        let output = shell.env("JOB", JOB).env("BATCH", BATCH).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    /// In seconds, until `arcstat` says that all are Finished.
    fn through_arcsub(&self, count: usize) -> f64 {
        let _ = std::fs::remove_file(self.site.path(".arc/jobs.dat"));
        self.site.write("jobs.xrsl", format!("+{}", format!("({JOB})").repeat(count)));
        let began = Instant::now();
        self.ok("arcsub -C $CE -T arcrest jobs.xrsl");
        while self.ok("arcstat -a; :").matches("State: Finished").count() < count {
            assert!(began.elapsed().as_secs() < 900, "{}", self.ok("arcstat -a; :"));
            std::thread::sleep(began.elapsed().min(Duration::from_secs(5)) / 20);
        }
        began.elapsed().as_secs_f64()
    }

    /// In jobs a second.
    fn through_pyarcrest(&self, count: usize, each: usize) -> f64 {
        let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pyarcrest/bin/python");
        self.ok(&format!(r#"{python} -c "$BATCH" $CE "$JOB" {count} {each}"#)).parse().unwrap()
    }
}

/// The median of so many.
fn sample(count: usize, mut measure: impl FnMut() -> f64) -> f64 {
    median((0..count).map(|_| measure()).collect())
}

fn main() -> ExitCode {
    // ARC listens on every address, so it gets a network that has only loopback.
    if std::env::var_os(INSIDE).is_none() {
        let scratch = common::scratch();
        let mut inside = Command::new("unshare");
        inside
            .args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
            .args(std::env::args());
        let is_met =
            inside.env(INSIDE, "1").env("TMPDIR", scratch.path()).status().unwrap().success();
        return u8::from(!is_met).into();
    }
    let (pki, words) = (Pki::new(), common::words());
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|it| it == name);
    let theirs = is_wanted("arc").then(|| {
        let arc = Peer::arc(&pki);
        let latency = sample(3, || arc.through_arcsub(1));
        println!("ARC: arcsub to Finished {latency:.2} s");
        println!("ARC: 50 jobs in one arcsub {:.2} jobs/s", 50.0 / arc.through_arcsub(50));
        println!("ARC: 50 jobs in one request {:.2} jobs/s", arc.through_pyarcrest(50, 50));
        latency
    });
    if !is_wanted("gridmill") {
        return ExitCode::SUCCESS;
    }
    let own = Peer::gridmill(&pki);
    let latency = sample(11, || own.through_arcsub(1));
    let sooner = theirs.map(|it| it / latency);
    println!(
        "gridmill: arcsub to Finished {latency:.3} s, {sooner:.1?} times sooner (target {SOONER})"
    );
    println!("gridmill: 50 jobs in one arcsub {:.1} jobs/s", 50.0 / own.through_arcsub(50));
    let rate = sample(5, || own.through_pyarcrest(1000, 1000));
    println!("gridmill: 1,000 jobs in one request {rate:.0} jobs/s (target {RATE})");
    println!(
        "gridmill: 1,000 jobs in a request each {:.0} jobs/s",
        sample(3, || own.through_pyarcrest(1000, 1))
    );
    u8::from(rate < RATE || sooner.is_some_and(|it| it < SOONER)).into()
}
