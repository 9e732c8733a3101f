//! The order of system calls, and their failure. Killing a process cannot reveal a missing sync.

use std::path::Path;

use crate::support::{Site, wait_until};

const WRITES_AND_SYNCS: &str = "trace=/^(write|pwrite64|fsync|fdatasync|rename.*|mkdir.*|execve)$";
/// How strace's `-y` shows a segment of the journal, whose name is a long number.
const SEGMENT: &str = "/journal/0000";

/// Only calls that succeed are logged, each as it returns, with the paths of its descriptors.
fn strace(arguments: &str) -> String {
    // With few variables, as the environment is logged too.
    let bare = r#"env -i PATH="$PATH" GRIDMILL_DIR="$GRIDMILL_DIR" GRIDMILL_TEST_SITE="$GRIDMILL_TEST_SITE""#;
    format!("{bare} strace -o trace -z -y -s 4000 -e '{WRITES_AND_SYNCS}' {arguments}")
}

/// The calls that were logged before some event.
struct Trace(Vec<String>);

fn has_all(call: &str, parts: &[&str]) -> bool {
    parts.iter().all(|part| call.contains(part))
}

impl Trace {
    #[track_caller]
    fn before(site: &Site, event: &[&str]) -> Trace {
        let mut trace = Trace(site.read("trace").lines().map(str::to_owned).collect());
        trace.0.truncate(trace.find(0, event));
        trace
    }

    #[track_caller]
    fn find(&self, from: usize, parts: &[&str]) -> usize {
        let Some(found) = self.0[from..].iter().position(|call| has_all(call, parts)) else {
            panic!("no call with {parts:?} from line {} of:\n{}", from + 1, self.0.join("\n"));
        };
        from + found
    }

    #[track_caller]
    fn assert_synced(&self, from: usize, path: &Path) {
        self.find(from, &["sync(", &format!("<{}>", path.display())]);
    }

    #[track_caller]
    fn assert_record_is_durable(&self, event: &str) {
        let written = self.find(0, &["write", SEGMENT, &format!(r#"\"event\":\"{event}\""#)]);
        let segment = self.0[written].split(['<', '>']).nth(1).unwrap();
        self.assert_synced(written, Path::new(segment));
    }

    /// Checks that a file is synced before it gets its name, and its directory after anything
    /// does. Gives those names.
    #[track_caller]
    fn durable_names(&self) -> Vec<&Path> {
        let mut names = Vec::new();
        for (place, call) in self.0.iter().enumerate() {
            let paths: Vec<_> = call.split('"').skip(1).step_by(2).map(Path::new).collect();
            let name = match paths[..] {
                [directory] if call.starts_with("mkdir") => directory,
                [draft, name] if call.starts_with("rename") => {
                    let draft = format!("<{}>", draft.display());
                    let last_use = self.0[..place].iter().rfind(|call| call.contains(&draft));
                    let synced = last_use.is_some_and(|call| call.contains("sync("));
                    assert!(synced, "{} was named before it was synced", name.display());
                    name
                }
                _ => continue,
            };
            self.assert_synced(place, name.parent().unwrap());
            names.push(name);
        }
        names
    }
}

fn trace_submit(site: &Site, arguments: &str, id: &str) -> Trace {
    assert_eq!(site.ok(&strace(arguments)), id);
    Trace::before(site, &["write(1<"])
}

#[test]
#[ignore = "needs strace"]
fn the_first_id_is_printed_after_the_new_directory_and_the_job_are_synced() {
    let mut site = Site::unconfigured();
    site.control = site.path("state/of/control");
    let trace = trace_submit(&site, "submit true", "1");
    trace.assert_record_is_durable("submitted");
    let names = trace.durable_names();
    for name in ["state", "state/of/control/format", "state/of/control/journal/0000000000000001"] {
        assert!(names.contains(&&*site.path(name)), "{name} is not among {names:?}");
    }
    trace.assert_record_is_durable("stored");
}

#[test]
#[ignore = "needs strace"]
fn a_later_id_is_printed_after_one_sync_even_if_its_environment_is_new() {
    let site = Site::new();
    site.ok("gridmill start");
    site.ok(&strace("submit --wait true"));
    for (id, is_new) in [("2", false), ("3", true)] {
        let trace = trace_submit(
            &site,
            if is_new { "-E NOVELTY=1 submit true" } else { "submit true" },
            id,
        );
        trace.assert_record_is_durable("submitted");
        let count = |part| trace.0.iter().filter(|call| call.contains(part)).count();
        assert_eq!([count("sync("), count("stored")], [1, is_new.into()], "{:#?}", trace.0);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_task_that_was_handed_over_ahead_is_synced_to_the_spool_before_it_is_executed() {
    let site = Site::with_config("[node]\ncores = 1\n");
    site.ok("gridmill stop && submit --array 1-40 /bin/true");
    site.ok(&format!("{} & until gridmill status | grep -q pid; do sleep 0.05; done; gm-wait 1; gridmill stop; wait", strace("-f -v gridmill run 2>manager.log")));
    let events = site.json("cat control/jobs/0/1/tasks/0");
    let starts = events.iter().filter(|event| event["event"] == "assigned");
    let task = starts.filter_map(|event| event["tasks"].as_str()).find(|task| {
        !events.iter().any(|event| event["event"] == "returned" && event["tasks"] == *task)
    });
    let task = task.expect("no task was handed over ahead");
    let trace = Trace::before(&site, &["execve(", &format!("\"GRIDMILL_TASK_ID={task}\"")]);
    let successor = format!(r#"successor\":{{\"attempt\":{{\"id\":\"1.{task}\""#);
    trace.assert_synced(
        trace.find(0, &["write", "worker.spool", &successor]),
        &site.control.join("run/worker.spool"),
    );
}

#[test]
#[ignore = "needs strace"]
fn a_start_is_synced_before_the_job_is_executed() {
    let site = Site::new();
    site.ok("gridmill stop");
    site.write_program("payload", "#!/bin/sh\n");
    let id = site.ok("submit ./payload");
    // A slow sync would lose the race to any exec that did not wait for it.
    let line = strace("-f -e inject=fdatasync:delay_enter=300ms gridmill run 2>manager.log");
    let mut manager = site.command("sh").args(["-c", &line]).spawn().unwrap();
    wait_until("the job has finished", || {
        assert_eq!(manager.try_wait().unwrap(), None, "{}", site.read("manager.log"));
        site.job(&id)["state"] == "finished"
    });
    site.ok("gridmill stop");
    wait_until("strace has ended", || manager.try_wait().unwrap().is_some());
    assert!(manager.wait().unwrap().success());
    Trace::before(&site, &["execve(", "payload"]).assert_record_is_durable("started");
}

/// A site with one job and no manager, so that only the traced command touches the journal.
fn quiet_site() -> Site {
    let site = Site::new();
    site.ok("gridmill stop && submit -J first true");
    site
}

/// Confined to the journal's segment.
fn with_fault(fault: &str, command: &str) -> String {
    format!(r#"strace -o trace -P "$GRIDMILL_DIR"{SEGMENT}* -e inject={fault} {command}"#)
}

fn names(site: &Site) -> Vec<String> {
    let jobs = site.json("queue --all --json");
    jobs.iter().map(|job| job["name"].as_str().unwrap().to_owned()).collect()
}

/// Runs what waits, and one more job.
#[track_caller]
fn assert_goes_on(site: &Site) {
    site.ok("submit -J next true && gridmill start && gm-wait --all");
    assert_eq!(site.ok("gridmill check --dry-run"), "");
}

#[test]
#[ignore = "needs strace"]
fn a_failed_sync_gives_no_id_and_no_job() {
    // Once, and from then on, so that the clearing up fails too.
    for when in ["1", "1+"] {
        let site = quiet_site();
        let journal =
            with_fault(&format!("fdatasync:error=EIO:when={when}"), "submit -J lost true");
        let anywhere = format!(
            "strace -o trace -e inject=fdatasync:error=EIO:when={when} submit -J lost true"
        );
        for line in [journal, anywhere] {
            site.fails(&format!("{line} >id"), 1, "Input/output error");
            assert_eq!(site.read("id"), "");
            assert_eq!(names(&site), ["first"]);
        }
        assert_goes_on(&site);
        assert_eq!(names(&site), ["first", "next"]);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_submission_of_many_jobs_that_is_killed_leaves_all_or_none() {
    for call in ["pwrite64", "fdatasync"] {
        let site = quiet_site();
        site.write("jobs.json", "{\"executable\":\"true\",\"name\":\"many\"}\n".repeat(5));
        let line = with_fault(&format!("{call}:signal=KILL"), "submit -f jobs.json");
        site.run(&line).failure().stdout("");
        assert!(site.read("trace").contains("killed by SIGKILL"), "{}", site.read("trace"));

        let count = || names(&site).iter().filter(|name| *name == "many").count();
        let before = count();
        assert_goes_on(&site);
        let after = count();
        // The next writer may complete what was written whole, but may take nothing back.
        let allowed = [(0, 0), (0, 5), (5, 5)];
        assert!(allowed.contains(&(before, after)), "killed at {call}: {before}, then {after}");
    }
}
