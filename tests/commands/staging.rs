//! Jobs whose files are on a web server that misbehaves, and the cache.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::web::{Fault, Web, content};
use crate::support::{Site, TWO_CORES, is_alive, signal, wait_until};

const SIZE: usize = 3 << 20;

fn site(more: &str) -> Site {
    let staging = "[staging]\nretry_delay = \"0s\"\n";
    Site::with_config(&format!("{TWO_CORES}[cache]\nkeep_free = 0\n{more}\n{staging}"))
}

#[test]
fn a_server_that_drops_stalls_corrupts_and_is_busy_is_survived() {
    let (web, site) = (Web::start(), Site::new());
    site.configure(&format!(
        "{TWO_CORES}[staging]\nretry_delay = \"0s\"\nstall_timeout = \"2s\"\n"
    ));
    let url = web.offer("/in", content(SIZE));
    site.write("original", content(SIZE));
    web.misbehave("/in", [Fault::Busy(1), Fault::Drop(1000), Fault::Stall(1000), Fault::Corrupt]);
    web.misbehave("/out", [Fault::Status(503)]);
    let checksum = format!("md5:{:.32}", site.ok("md5sum original"));
    let job = json!({
        "executable": "cp", "arguments": ["in", "out"],
        "inputs": [{"name": "in", "source": url, "checksum": checksum}],
        "outputs": [{"name": "out", "target": web.url("/out")}],
    });
    site.write("job.json", job.to_string());
    let id = site.ok("submit -f job.json");
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert!(web.file("/out") == Some(content(SIZE)));
    let errors = site.ok(&format!("show --errors {id}"));
    for part in ["429", "closed early", "stalled", "its checksum is", "503", "fetched", "delivered"]
    {
        assert!(errors.contains(part), "no {part:?} in {errors}");
    }
}

#[test]
fn a_download_goes_on_after_the_manager_is_killed() {
    let (web, site) = (Web::start(), site(""));
    let url = web.offer("/in", content(SIZE));
    site.write("original", content(SIZE));
    web.misbehave("/in", [Fault::Stall(1 << 20)]);
    let id = site.ok(&format!("submit --stage-in in={url} cmp in \"$PWD/original\""));
    site.await_reason(&id, "1.00 MiB of 3.00 MiB");
    let manager = site.manager_pid().unwrap();
    signal(manager, Signal::SIGKILL);
    wait_until("the manager has gone", || !is_alive(manager));
    site.ok("gridmill start");
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert_eq!(web.seen().last().unwrap().header("range"), Some("bytes=1048576-"));
}

#[test]
fn two_hundred_jobs_cause_one_download_and_cannot_spoil_it() {
    let (web, site) = (Web::start(), site(""));
    let url = web.offer("/in", "shared\n");
    let job = json!({
        "executable": "sh", "arguments": ["-c", "grep -qx shared in && echo mine >in"],
        "inputs": [{"name": "in", "source": url}],
    });
    site.write("jobs.jsonl", format!("{job}\n").repeat(200));
    site.ok("submit --wait -f jobs.jsonl");
    assert_eq!((web.downloads("/in"), web.seen().len() >= 200), (1, true));

    let listed = site.json("gridmill cache --json");
    assert_eq!((listed.len(), &listed[0]["url"], &listed[0]["bytes"]), (1, &json!(url), &json!(7)));
    assert!(site.ok("gridmill cache").contains(&url));
    assert_eq!(site.ok("gridmill cache --clean --json"), "");
}

#[test]
fn a_huge_file_is_cached_behind_its_job_which_cannot_spoil_it() {
    let (web, site) = (Web::start(), site(""));
    site.write("original", content(64 << 20));
    let [read, spoilt] = ["/read", "/spoilt"].map(|it| web.offer(it, content(64 << 20)));
    let check =
        |url| site.ok(&format!("submit --wait --stage-in in={url} cmp in \"$PWD/original\""));
    check(&read);
    let errors = site.ok(&format!("show --errors {}", check(&read)));
    assert!(errors.contains("(cached)"), "{errors}");
    assert_eq!(web.downloads("/read"), 1);

    // At the end, which the cache's copy reaches last.
    let spoil = "dd if=/dev/zero of=in bs=1M seek=63 count=1 conv=notrunc";
    site.ok(&format!("submit --wait --stage-in in={spoilt} {spoil}"));
    check(&spoilt);
}

#[test]
fn two_managers_share_one_download() {
    let (web, cache) = (Web::start(), tempfile::tempdir().unwrap());
    let sites = [(); 2].map(|()| site(&format!("directory = {:?}", cache.path())));
    let url = web.offer("/in", "shared\n");
    web.misbehave("/in", [Fault::Stall(3)]);
    let submit = format!("submit --stage-in in={url} grep -qx shared in");
    let first = sites[0].ok(&submit);
    sites[0].await_reason(&first, "3 B of 7 B");
    let second = sites[1].ok(&submit);
    sites[1].await_reason(&second, "another job is fetching");
    web.release();
    assert_eq!(sites[0].await_end(&first)["state"], "finished");
    assert_eq!(sites[1].await_end(&second)["state"], "finished");
    assert_eq!(web.downloads("/in"), 1);
}

#[test]
fn a_scheme_needs_a_copy_command() {
    let site = Site::new();
    site.fails("submit --stage-in in=root://host//in true", 1, "[staging.scheme.root]");
    site.configure(include_str!("../../share/examples/staging.toml"));
    // It stands in for the real one, which the system tests run.
    site.write_program("xrdcp", "#!/bin/sh\necho \"$*\" >>\"$CALLS\"\nfor last; do :; done\ncase $last in /*) echo 1 >\"$last\"; esac\n");
    let files = "--stage-in in=root://host//in --stage-out in=root://host//out";
    site.ok(&format!("CALLS=$PWD/calls PATH=$PWD:$PATH submit --wait {files} grep -q 1 in"));
    let calls = site.read("calls");
    assert!(
        calls.contains(" root://host//in /") && calls.ends_with("/in root://host//out\n"),
        "{calls}"
    );
}
