//! ARC's own clients against the gateway: Debian's `arc*` commands, and PyPI's pyarcrest.

use std::path::PathBuf;

use crate::support::pki::Pki;
use crate::support::slurm::SlurmCluster;
use crate::support::web::{Web, content};
use crate::support::{Site, eventually, rte, wait_until};

const SCRIPT: &str = r#"#!/bin/sh
echo "$GREETING $1 in ${SLURM_JOB_ID:+Slurm}"
openssl x509 -in "$X509_USER_PROXY" -noout -subject -nameopt compat >&2
mkdir -p res/deep && cat 'sub/a b.txt' remote.txt empty >'res/deep/x y' && cp big res/big
echo sent >sent; echo dropped >dropped
"#;

struct Grid {
    site: Site,
    pki: Pki,
    web: Web,
    proxy: PathBuf,
    endpoint: String,
}

impl Grid {
    /// `queue` is the stanza of the default one.
    fn start(queue: &str) -> Grid {
        let (pki, web) = (Pki::new(), Web::start());
        let access =
            format!("allow = [{:?}]\nallow_addresses = [\"127.0.0.1/32\"]", pki.user("Ann"));
        let rest = format!("{}{access}\n[queue.main]\n{queue}", pki.gateway_keys());
        let site = Site::with_gateway("default_queue = \"main\"", &rest);
        rte::install(&site, "APPS/HELLO-1.2", "[ \"$1\" != 1 ] || export GREETING=hello\n");
        site.ok("mkdir sub; echo local >'sub/a b.txt'; : >empty");
        site.write("big", content(3_000_000));
        site.write("run.sh", SCRIPT);
        let xrsl = format!(
            r#"&(jobName=full)(executable=run.sh)(arguments="arg one")(stdout=o)(stderr=e)(gmlog=log)
            (inputFiles=("sub/a b.txt" "")(empty "")(big "")(remote.txt "{}"))
            (outputFiles=("res/" "")(sent "{}"))
            (runTimeEnvironment=APPS/HELLO-1.2)(wallTime=5)(memory=100)"#,
            web.offer("/remote.txt", "remote\n"),
            web.url("/sent")
        );
        site.write("job.xrsl", xrsl);
        let endpoint = site.gateway_url() + "/arex";
        Grid { proxy: pki.proxy("Ann", ""), site, pki, web, endpoint }
    }

    fn as_user(&self, line: &str) -> String {
        let (authorities, proxy, endpoint) = (self.pki.ca_dir(), &self.proxy, &self.endpoint);
        format!(
            "export HOME=$PWD X509_CERT_DIR={authorities:?} X509_USER_PROXY={proxy:?} CE={endpoint}; {line}"
        )
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.site.ok(&self.as_user(line))
    }

    /// Gives the job's URL.
    #[track_caller]
    fn arcsub(&self, arguments: &str) -> String {
        let said = self.ok(&format!("arcsub -C $CE -T arcrest {arguments}"));
        said.split_once("jobid: ").unwrap_or_else(|| panic!("{said}")).1.trim().into()
    }

    #[track_caller]
    fn await_state(&self, job: &str, state: &str) -> String {
        eventually(&format!("{job} is {state}"), || {
            let said = self.ok(&format!("arcstat -l {job}"));
            let is_there = said.contains(&format!("State: {state}"));
            assert!(is_there || !said.contains("State: Failed"), "{said}");
            is_there.then_some(said)
        })
    }

    /// `directory` is where a client has put the job's files.
    #[track_caller]
    fn check_outputs(&self, directory: &str, system: &str) {
        let read = |name| self.site.read(&format!("{directory}/{name}"));
        assert_eq!(read("o"), format!("hello arg one in {system}\n"));
        assert!(read("e").starts_with("subject=/DC=test/CN=Ann/CN="), "{}", read("e"));
        assert_eq!(read("res/deep/x y"), "local\nremote\n");
        self.site.ok(&format!("cmp big {directory}/res/big && [ ! -e {directory}/dropped ]"));
        assert_eq!(self.web.file("/sent").unwrap(), b"sent\n");
    }
}

fn number(job: &str) -> &str {
    job.rsplit('/').next().unwrap()
}

fn use_arcs_commands(mut grid: Grid, system: &str) {
    let info = grid.ok("arcinfo -l -c $CE");
    for part in ["Name: main", "APPS/HELLO-1.2", "org.nordugrid.arcrest", "Health state: ok"] {
        assert!(info.contains(part), "{part} is not in {info}");
    }
    let job = grid.arcsub("job.xrsl");
    let status = grid.await_state(&job, "Finished");
    for part in ["Name: full", "Exit Code: 0", "Owner: /DC=test/CN=Ann", "Proxy valid until"] {
        assert!(status.contains(part), "{part} is not in {status}");
    }
    assert_eq!(grid.site.job(number(&job))["wall_time_s"], 300);
    assert!(grid.ok(&format!("arccat {job}")).starts_with("hello arg one"));
    assert!(grid.ok(&format!("arccat -l {job}")).contains("fetched remote.txt"));
    assert_eq!(grid.ok(&format!("arcls {job}/session/res | sort")), "big\ndeep/");
    assert!(grid.ok("rm .arc/jobs.dat; arcsync -f -c $CE; arcstat -a").contains(&job));
    grid.ok(&format!("arcget {job}"));
    grid.check_outputs(number(&job), system);
    grid.site.fails(&format!("show {}", number(&job)), 1, "cleaned");

    // It fails for want of its input, and then runs until its proxy is renewed.
    let line = "echo waiting; until openssl x509 -in $X509_USER_PROXY -noout -checkend 86400 >/dev/null; do sleep 0.1; done";
    let input = format!(r#"(inputFiles=(late "{}"))"#, grid.web.url("/late"));
    grid.site.write("late.xrsl", format!(r#"&(executable="/bin/sh")(arguments="-c" "{line}")(stdout=o)(runTimeEnvironment=ENV/PROXY){input}"#));
    let job = grid.arcsub("-Q NONE late.xrsl");
    assert!(grid.await_state(&job, "Failed").contains("404"));
    grid.web.offer("/late", "here");
    grid.ok(&format!("arcresume {job}"));
    grid.await_state(&job, "Running");
    wait_until("its output shows", || grid.ok(&format!("arccat {job}; :")) == "waiting");
    grid.proxy = grid.pki.proxy("Ann", "-c validityPeriod=48h");
    grid.ok(&format!("arcrenew {job}"));
    grid.await_state(&job, "Finished");
    grid.ok(&format!("arcclean {job}"));
    grid.site.fails(&format!("show {}", number(&job)), 1, "cleaned");

    let jobs =
        [(); 2].map(|()| grid.arcsub(r#"-Q NONE -e '&(executable="/bin/sleep")(arguments=100)'"#));
    jobs.iter().for_each(|job| drop(grid.await_state(job, "Running")));
    grid.ok(&format!("arckill -k {} && arckill {}", jobs[0], jobs[1]));
    jobs.iter().for_each(|job| drop(grid.await_state(job, "Killed")));
    assert_eq!(grid.ok("arcclean -a >/dev/null && queue --all --json"), "");
}

fn use_pyarcrest(grid: &Grid, system: &str) {
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pyarcrest/bin/python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/pyarcrest_session.py");
    for version in ["1.0", "1.1"] {
        let id = grid.ok(&format!("{python} {script} $CE {version} job.xrsl got"));
        grid.check_outputs(&format!("got/{id}"), system);
        assert!(grid.site.read(&format!("got/{id}/gmlog/errors")).contains("fetched remote.txt"));
    }
}

#[test]
#[ignore = "needs ARC's clients"]
fn arcs_commands_run_jobs_on_the_local_node() {
    use_arcs_commands(Grid::start(""), "");
}

#[test]
#[ignore = "needs root, Slurm and ARC's clients"]
fn arcs_commands_run_jobs_on_slurm() {
    let slurm = SlurmCluster::start("arc", 2);
    use_arcs_commands(Grid::start(&(slurm.stanza() + "scan_interval = \"1s\"")), "Slurm");
}

#[test]
#[ignore = "needs root, Slurm and pyarcrest"]
fn pyarcrest_runs_jobs_on_the_local_node_and_on_slurm() {
    use_pyarcrest(&Grid::start(""), "");
    let slurm = SlurmCluster::start("pyarc", 2);
    use_pyarcrest(&Grid::start(&(slurm.stanza() + "scan_interval = \"1s\"")), "Slurm");
}

#[test]
#[ignore = "needs ARC's clients"]
fn arcsub_is_told_of_a_site_that_will_not_have_it_and_may_bring_a_token() {
    let mut grid = Grid::start("");
    grid.proxy = grid.pki.proxy("Bob", "");
    let submit = r#"arcsub -C $CE -T arcrest -Q NONE -e '&(executable="/bin/true")'"#;
    grid.site.run(&grid.as_user(submit)).failure();
    assert!(grid.site.gateway_log().contains("/DC=test/CN=Bob"));
    let address = grid.site.token("bob");
    let token = address["https://".len()..].split_once('@').unwrap().0;
    grid.ok(&format!("BEARER_TOKEN={token} {submit}"));
    assert_eq!(grid.site.await_end("1")["owner"], "bob");
}

#[test]
#[ignore = "needs ARC's clients"]
fn arcsub_finds_its_own_among_the_endpoints_and_is_refused_by_a_closed_site() {
    let grid = Grid::start("");
    let submit = r#"arcsub -C $CE -e '&(executable="/bin/true")(memory=100)(count=2)'"#;
    assert!(grid.ok(submit).contains("/arex/"));
    grid.site.ok("gridmill close");
    assert!(grid.ok("arcinfo -l -c $CE").contains("Serving state: draining"));
    grid.site.run(&grid.as_user(submit)).failure();
    assert_eq!(grid.site.json("queue --all --json").len(), 1);
}
