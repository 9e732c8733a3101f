//! The gateway beside real ARC, through ARC's own clients. Needs root, Debian's
//! `nordugrid-arc-arex`, and what `tests/system.sh` installs.
//!
//! `cargo bench --bench gateway [arc] [gridmill]`

#[allow(dead_code, reason = "each benchmark uses its own part")]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use common::median;
use support::Site;
use support::arex::Arex;
use support::pki::Pki;

const SOONER: f64 = 20.0;
const RATE: f64 = 200.0;
const JOB: &str = r#"&(executable="/bin/echo")(arguments=hello)(stdout=o)"#;
const INSIDE: &str = "GRIDMILL_BENCH_SCRATCH";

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
    arex: Option<Arex>,
}

impl Peer<'_> {
    fn gridmill(pki: &Pki) -> Peer<'_> {
        let keys = format!("{}allow = [{:?}]", pki.gateway_keys(), pki.user("Ann"));
        let site = Site::with_gateway("", &keys);
        let endpoint = site.gateway_url() + "/arex";
        Peer { endpoint, proxy: pki.proxy("Ann", ""), site, pki, arex: None }
    }

    fn arc(pki: &Pki) -> Peer<'_> {
        let (site, arex) = (Site::unconfigured(), Some(Arex::start(pki)));
        Peer { endpoint: Arex::URL.into(), proxy: pki.proxy("Ann", ""), site, pki, arex }
    }

    fn ok(&self, line: &str) -> String {
        let mut shell = self.site.command("sh");
        let line = format!("{} {line}", self.arex.as_ref().map(Arex::enter).unwrap_or_default());
        shell.args(["-c", &line]).env("HOME", self.site.path("")).env("CE", &self.endpoint);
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
    // Sites are made in TMPDIR, which only a new process can safely be given.
    if std::env::var_os(INSIDE).is_none() {
        let scratch = common::scratch();
        let mut inside = Command::new(std::env::current_exe().unwrap());
        inside.args(std::env::args().skip(1));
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
