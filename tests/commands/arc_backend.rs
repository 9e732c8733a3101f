//! `backend = "arc"`, with a second site's gateway as the CE.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::conformance::{self, batch_id, config_with, ending, site_with, submit_gated};
use crate::support::mint::{Certificate, HOUR};
use crate::support::slurm::servers::Port;
use crate::support::{Site, TWO_CORES, eventually, rte, signal, wait_until};

/// On a port that it keeps across a restart.
fn far_site(top: &str, keys: &str) -> (Site, Port) {
    let port = Port::free();
    let gateway = format!("[gateway]\nlisten = \"127.0.0.1:{}\"\n{keys}\n", port.number);
    (Site::with_config(&format!("{top}\n{TWO_CORES}{gateway}")), port)
}

/// `change` is given the far site's address without its token, which goes in the file `token`.
fn near_site(far: &Site, change: impl Fn(&str) -> String, more: &str) -> Site {
    far.ok("gridmill start");
    let line = far.token("ann");
    let url = change(&format!("https://{}", line.split_once('@').unwrap().1));
    let site =
        site_with(&format!("backend = \"arc\"\nurl = {url:?}\ntoken_file = \"../token\"\n{more}"));
    site.write("token", format!("{line}\r\n"));
    site
}

fn pair(keys: &str, more: &str) -> (Site, Site, Port) {
    let (far, port) = far_site("", keys);
    (near_site(&far, str::to_owned, more), far, port)
}

fn await_tidiness(far: &Site) {
    wait_until("all is cleaned there", || far.ok("queue --all --no-header").is_empty());
}

fn counted(site: &Site) -> String {
    format!("sh -c 'echo $GRIDMILL_JOB_ID >>{}'", site.path("runs").display())
}

#[track_caller]
fn assert_each_ran_once(site: &Site, count: usize) {
    site.ok("gm-wait --all --timeout 100s");
    let mut runs = Vec::from_iter(site.read("runs").lines().map(|it| it.parse::<usize>().unwrap()));
    runs.sort();
    assert_eq!(runs, Vec::from_iter(1..=count));
    assert!(site.json("queue --all --json").iter().all(|it| it["state"] == "finished"));
}

#[test]
fn another_site_conforms_and_is_left_clean() {
    let (site, far, _port) = pair("", "");
    conformance::check(&site, Some(&|id| drop(far.ok(&format!("cancel {id}")))));
    await_tidiness(&far);
}

#[test]
fn a_job_takes_along_its_shape_and_only_what_it_exports() {
    let (site, far, _port) = pair("[queue.long]", "partition = \"long\"");
    rte::install(&site, "APPS/HELLO", "[ \"$1\" != 1 ] || export GREETING=hello\n");
    let gate = site.path("gate");
    site.write(
        "job.sh",
        format!("echo $GREETING $SENT $KEPT; until [ -e {gate:?} ]; do sleep 0.02; done"),
    );
    let id = site
        .ok("SENT=a KEPT=b submit -c 2 --mem 100 -t 5 --rte APPS/HELLO --export ALL,SENT job.sh");
    wait_until("its output is here while it runs", || {
        site.ok(&format!("show -o {id}; :")) == "hello a"
    });
    let there = far.job(&batch_id(&site, &id));
    assert_eq!(
        json!([there["queue"], there["cores"], there["memory_mb"], there["wall_time_s"]]),
        json!(["long", 2, 100, 300])
    );
    let size =
        site.json("gridmill queues --json").into_iter().find(|it| it["name"] == "q").unwrap();
    assert_eq!(
        json!([size["nodes"], size["cores"], size["free_cores"]]),
        json!([1, 2, 0]),
        "{size}"
    );

    let waiting = site.ok("submit true");
    site.await_reason(&waiting, "QUEUING");
    site.ok(&format!("gm-ctl hold {waiting}"));
    site.await_reason(&waiting, "cannot be held there");
    site.write("gate", "");
    for id in [&id, &waiting] {
        assert_eq!(site.await_end(id)["state"], "finished");
    }
    assert_eq!(site.ok(&format!("show -o {id}")), "hello a");
    site.write("log", "of an earlier job\n");
    assert_eq!(site.ok("submit --wait -o log echo new >/dev/null; cat log"), "new");
    assert_eq!(ending(&site, &site.ok("submit -t 1s sleep 60"))[1], "time");
}

#[test]
fn what_cannot_be_had_is_refused() {
    let (site, far, _port) = pair(
        "max_upload = 1",
        "[mcs]\nplugin = \"user\"\nparameters = \"ondemand,ondemandselect\"",
    );
    for (flags, words) in [
        ("--gpus 1", "cannot be asked for GPUs"),
        ("--exclusive=user", "ARC cannot"),
        ("--exclusive=mcs", "ARC cannot"),
    ] {
        site.fails(&format!("submit {flags} true"), 1, words);
    }
    site.write("big", vec![0; 2 << 20]);
    for (flags, words) in [("-c 3", "can never run"), ("--stage-in big", "max_upload")] {
        let job = site.await_end(&site.ok(&format!("submit {flags} true")));
        assert!(
            job["cause"] == "batch" && job["reason"].as_str().unwrap().contains(words),
            "{job}"
        );
    }
    await_tidiness(&far);
    site.ok("gridmill stop");
    for (keys, words) in [
        ("", "url must name the site"),
        ("url = \"https://secret@a\"", "token_file"),
        ("url = \"https://a\"\nproxy = \"p\"\ntoken_file = \"t\"", "not both"),
        ("url = \"https://a\"\nssh = \"a\"", "ssh has no meaning"),
        ("url = \"https://a\"\nhold_limit = \"1s\"", "hold_limit has no meaning"),
    ] {
        site.configure(&config_with(&format!("backend = \"arc\"\n{keys}")));
        site.fails("gridmill check", 1, words);
    }
}

#[test]
fn an_outage_or_a_bad_token_is_the_reason_and_fails_nothing() {
    let (site, far, _port) = pair("", "command_timeout = \"2s\"");
    let running = submit_gated(&site, "one", "");
    site.await_state(&running, "running");
    far.ok("gridmill stop");
    site.await_reason(&running, "ARC cannot be reached");
    let waiting = site.ok("submit true");
    site.await_reason(&waiting, "Connection refused");
    site.open_gate("one", 7);
    let token = site.read("token");
    site.replace("token", "wrong");
    far.ok("gridmill start");
    site.await_reason(&waiting, "it answered 401");
    site.replace("token", token);
    assert_eq!(ending(&site, &running), json!(["failed", "exit", 7, null]));
    assert_eq!(site.await_end(&waiting)["state"], "finished");

    let lost = submit_gated(&site, "two", "");
    site.await_state(&lost, "running");
    let id = batch_id(&site, &lost);
    site.ok("gridmill stop");
    far.ok(&format!("cancel {id}; gm-wait {id}; gm-ctl clean {id}"));
    site.ok("gridmill start");
    assert_eq!(ending(&site, &lost)[1], "node-lost");
}

#[test]
fn each_job_runs_once_although_the_manager_is_killed_around_submissions() {
    let (site, far, _port) = pair("", "");
    let mut seen = 0;
    for round in 0..8 {
        site.ok(&format!("for n in 1 2 3; do submit {}; done", counted(&site)));
        let pid = eventually("a manager runs", || site.manager_pid());
        // Job numbers there only grow, so this is as soon as the site has one more.
        let count =
            || std::fs::read_dir(far.control.join("jobs/0")).into_iter().flatten().flatten();
        seen = eventually("a job is on its way", || {
            count()
                .filter_map(|it| it.file_name().to_str()?.parse().ok())
                .max()
                .filter(|it| *it > seen + round % 2)
        });
        signal(pid, Signal::SIGKILL);
        wait_until("it has gone", || !crate::support::is_alive(pid));
    }
    site.ok("gridmill start");
    assert_each_ran_once(&site, 24);
    await_tidiness(&far);
}

/// Passes requests on, but drops the connection in place of some answers.
struct Lossy(u16, Arc<AtomicBool>);

impl Lossy {
    fn start(server: u16, losses: Arc<AtomicUsize>) -> Lossy {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, is_closed) =
            (socket.local_addr().unwrap().port(), Arc::new(AtomicBool::new(false)));
        let ours = is_closed.clone();
        let answer = move |mut from: &TcpStream, mut to: &TcpStream| -> io::Result<()> {
            let mut buffer = [0; 1 << 14];
            // The first two are of the handshake.
            for place in 0.. {
                let count = from.read(&mut buffer)?;
                let is_lost = place > 1
                    && fastrand::u8(..4) == 0
                    && losses.try_update(SeqCst, SeqCst, |it| it.checked_sub(1)).is_ok();
                if count == 0 || is_lost {
                    break;
                }
                to.write_all(&buffer[..count])?;
            }
            Ok(())
        };
        std::thread::spawn(move || {
            for client in socket.incoming().flatten().take_while(|_| !ours.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                let answer = answer.clone();
                std::thread::spawn(move || {
                    std::thread::scope(|scope| {
                        scope.spawn(|| {
                            (io::copy(&mut &client, &mut &server), server.shutdown(Shutdown::Both))
                        });
                        let _ = (answer(&server, &client), client.shutdown(Shutdown::Both));
                    })
                });
            }
        });
        Lossy(port, is_closed)
    }
}

impl Drop for Lossy {
    fn drop(&mut self) {
        self.1.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.0));
    }
}

#[test]
fn each_job_runs_once_although_answers_are_lost() {
    let ((far, port), losses) = (far_site("", ""), Arc::new(AtomicUsize::new(12)));
    let lossy = Lossy::start(port.number, losses.clone());
    let through = |url: &str| url.replace(&format!(":{}#", port.number), &format!(":{}#", lossy.0));
    let site = near_site(&far, through, "");
    site.ok(&format!("for n in $(seq 20); do submit {}; done", counted(&site)));
    assert_each_ran_once(&site, 20);
    assert_eq!(losses.load(SeqCst), 0);
    await_tidiness(&far);
}

#[test]
fn a_proxy_is_read_afresh_and_is_delegated_and_renewed_for_a_site_that_needs_it() {
    let keys = "ca_dir = \"../ca\"\nallow = [\"/CN=Ann\"]";
    let ((far, _port), ca) =
        (far_site("default_rtes = [\"NEEDY\"]", keys), Certificate::root("/CN=CA"));
    far.ok("mkdir ca");
    far.write("ca/1.0", ca.pem());
    rte::install(
        &far,
        "NEEDY",
        "[ -f \"$X509_USER_PROXY\" ] || { echo no proxy >&2; return 1; }\n",
    );
    far.ok("gridmill start");
    let (url, trusted) = (far.gateway_url(), far.control.join("gateway/certificate.pem"));
    let site = site_with(&format!(
        "backend = \"arc\"\nurl = {url:?}\nproxy = \"../proxy$UID\"\nca_dir = {trusted:?}"
    ));
    let (ann, file) = (ca.issue("/CN=Ann"), format!("proxy{}", nix::unistd::geteuid()));
    let renew = |period| {
        let proxy = Certificate { period, ..ann.proxy() };
        site.replace(&file, proxy.file(&[&ann]));
        site.read(&file).lines().take(5).skip(3).collect::<Vec<_>>().join("\n")
    };
    renew([-HOUR, -5]);
    let (copy, gate) = (site.path("copy"), site.path("gate"));
    site.write(
        "job.sh",
        format!("until [ -e {gate:?} ]; do cp $X509_USER_PROXY {copy:?}; sleep 0.05; done"),
    );
    let id = site.ok("submit job.sh");
    site.await_reason(&id, "it expired at");
    for hours in [1, 2] {
        let part = renew([-HOUR, hours * HOUR]);
        wait_until("the job has that proxy", || site.read("copy").contains(&part));
    }
    site.write("gate", "");
    assert_eq!(site.await_end(&id)["state"], "finished");
}
