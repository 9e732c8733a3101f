//! `infoprovider`'s model, its files and registries, and `gridmill status --probe`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::standin::StandIn;
use crate::support::{Site, TWO_CORES, eventually, signal};

fn record(site: &Site) -> Value {
    site.json("infoprovider").remove(0)
}

fn queue<'a>(record: &'a Value, name: &str) -> &'a Value {
    record["queues"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

fn reasons(record: &Value) -> Vec<(&str, u64)> {
    let groups = record["waiting"].as_array().unwrap().iter();
    groups.map(|it| (it["reason"].as_str().unwrap(), it["jobs"].as_u64().unwrap())).collect()
}

#[test]
fn the_record_has_the_true_figures_of_a_workload() {
    let site = Site::with_config(&format!(
        "name = 'north'\n{TWO_CORES}[info]\ngroups = ['atlas']\nvalidity = '1h'\njobs = 2\n\
         [queue.short]\nmax_time = '1h'\ngroups = ['lab']\n[resource.solver]\ntotal = 3"
    ));
    site.ok("submit --wait --array 1-3 true; submit --wait false; gm-ctl clean 1");
    let running = site.submit_gated("a", "-r solver=2");
    site.pid_of("a");
    site.ok(&format!(
        "submit -p short -c 2 --array 1-5 true; submit --after {running} --array 1-2 true"
    ));
    site.ok("submit --hold true");

    let record = record(&site);
    assert_eq!((&record["name"], &record["manager"]), (&json!("north"), &json!("running")));
    let counts = |it: &Value| {
        ["running", "queued", "held", "finished", "failed"]
            .map(|key| it["jobs"][key].as_u64().unwrap())
    };
    assert_eq!(counts(&record), [1, 7, 1, 0, 1]);
    let short = queue(&record, "short");
    assert_eq!(
        (counts(short), counts(queue(&record, "local"))),
        ([0, 5, 0, 0, 0], [1, 2, 1, 0, 1])
    );
    assert_eq!([&short["slots"], &short["free_slots"], &short["requested_slots"]], [2, 1, 10]);
    assert_eq!(short["limits"]["max_time_s"], 3600);
    assert_eq!(
        (&record["hardware"]["cores"], &record["groups"]),
        (&json!(2), &json!(["atlas", "lab"]))
    );
    let expected =
        [("waits for 2 cores; 1 of 2 free", 5), ("depends on other jobs", 2), ("held", 1)];
    assert_eq!(reasons(&record), expected);
    assert_eq!(record["listed_jobs"].as_array().unwrap().len(), 2);
    assert_eq!(record["listed_jobs"][0]["id"], running);
    let solver = &record["resources"][0];
    assert_eq!(
        [&solver["total"], &solver["available"], &solver["holders"][0]["amount"]],
        [3.0, 1.0, 2.0]
    );
    let time = |key| record[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time("valid_until") - time("generated"), 3600);

    // The cleaned array is still in the history.
    let hours = record["history"].as_array().unwrap();
    let sum = |key| hours.iter().map(|it| it[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!((hours.len(), sum("finished"), sum("failed")), (24, 3, 1));
    assert!(hours.iter().any(|it| it["median_wait_s"].is_number()));
}

#[test]
fn it_works_without_a_manager_says_so_and_starts_none() {
    let site = Site::unconfigured();
    site.fails("infoprovider", 1, "no control directory");
    assert!(
        site.ok("GRIDMILL_DIR= XDG_STATE_HOME=$PWD infoprovider").contains(r#""manager":"idle""#)
    );
    site.run("gridmill status --probe --bogus").code(3);
    assert!(site.ok("gridmill status --probe; test $? = 3").contains("no control directory"));
    assert!(!site.control.exists());

    let site = Site::new();
    assert!(site.ok("gridmill status --probe").starts_with("GRIDMILL OK"));
    site.submit_gated("a", "-c 2");
    site.pid_of("a");
    site.ok("submit true");
    let manager = site.manager_pid().unwrap();
    signal(manager, Signal::SIGSTOP);
    assert_eq!(record(&site)["manager"], "down");
    signal(manager, Signal::SIGKILL);
    let down =
        eventually("the manager has gone", || site.manager_pid().is_none().then(|| record(&site)));
    assert_eq!(
        [&down["manager"], &down["serving"], &down["health"]],
        ["down", "queueing", "critical"]
    );
    assert_eq!((&down["jobs"]["running"], &down["hardware"]["free_cores"]), (&json!(1), &json!(0)));
    assert_eq!(reasons(&down), [("the manager is down", 1)]);
    assert!(
        site.ok("gridmill status --probe; test $? = 2")
            .contains("CRITICAL - the manager is down | ")
    );
    assert_eq!(site.manager_pid(), None);

    site.ok("gridmill start; gridmill pause");
    assert!(
        site.ok("gridmill status --probe; test $? = 1").contains("WARNING - the site is paused")
    );
    site.ok("gridmill stop");
    assert_eq!(record(&site)["manager"], "stopped");
    site.configure("nonsense | = 1");
    let said = site.ok("gridmill status --probe; test $? = 3");
    assert!(said.starts_with("GRIDMILL UNKNOWN") && !said.contains(['\n', '|']), "{said}");
}

#[test]
fn a_batch_system_that_hangs_is_marked_and_the_others_are_published() {
    let system = StandIn::new("pbs");
    let site = Site::with_config(&format!(
        "{TWO_CORES}[info]\ntimeout = '5s'\n[queue.good]\n{}\n\
         [queue.hung]\nbackend = 'slurm'\nsetup = 'sleep 600'",
        system.stanza()
    ));
    let record = record(&site);
    assert_eq!(
        (&queue(&record, "good")["slots"], &record["hardware"]["cores"]),
        (&json!(2), &json!(4))
    );
    let hung = queue(&record, "hung");
    assert!(hung["error"].is_string() && hung["slots"].is_null() && hung["free_slots"].is_null());
    let errors =
        record["batch_systems"].as_array().unwrap().iter().map(|it| it["error"].is_string());
    assert_eq!(
        (Vec::from_iter(errors), &record["health"]),
        (vec![false, true], &json!("critical"))
    );
    eventually("the hung command is killed", || site.processes().is_empty().then_some(()));
}

#[test]
fn a_resource_without_a_value_is_a_warning() {
    let site = Site::with_config(&format!("{TWO_CORES}[resource.solver]\nscript = '/bin/false'"));
    site.ok("gridmill start");
    let said = site.ok("gridmill status --probe; test $? = 1");
    assert!(
        said.contains("resource solver is unknown") && said.contains("stale_resources=1"),
        "{said}"
    );
}

#[test]
fn files_are_replaced_whole_and_in_silence_however_many_runs_overlap() {
    let site = Site::new();
    site.ok("umask 022; mkdir out; infoprovider -o out/site.json");
    let mode = || site.path("out/site.json").metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o644);
    site.ok("chmod 640 out/site.json; ln -s out/site.json link");
    let line = "for n in 1 2 3 4 5 6 7 8; do infoprovider -f json -o link -f HTML -o out/page 2>&1 & done; wait";
    std::thread::scope(|scope| {
        let runs = scope.spawn(|| site.ok(line));
        while !runs.is_finished() {
            serde_json::from_str::<Value>(&site.read("out/site.json")).unwrap();
            std::thread::yield_now();
        }
        assert_eq!(runs.join().unwrap(), "");
    });
    assert_eq!((site.ok("ls -A out").as_str(), mode()), ("page\nsite.json", 0o640));
    assert!(site.path("link").is_symlink());
    site.fails("infoprovider -o absent/site.json", 1, "absent/site.json");
    site.fails("infoprovider -f json -f html -o one", 2, "one --output for each");
}

#[test]
fn a_registry_gives_its_sites_and_names_the_records_that_it_skips() {
    let north = Site::with_config("name = 'north'\n[info]\nregistries = ['../registry']");
    let (south, registry) = (Site::with_config("name = 'north'"), north.path("registry"));
    north.fails("infoprovider --register", 1, "there is no registry");
    south.ok("mkdir second");
    assert_eq!(north.ok("mkdir registry; infoprovider --register 2>&1"), "");
    south.fails("infoprovider --register", 2, "name a registry");
    south.fails(
        &format!("infoprovider --register /dev/null/a {registry:?} second"),
        1,
        "/dev/null/a",
    );
    assert_eq!(south.json("infoprovider --registry second").len(), 1);

    let changed = |key: &str, value: Value| {
        let mut record = record(&north);
        (record["id"], record[key]) = (json!(key), value);
        serde_json::to_string_pretty(&record).unwrap()
    };
    north.write(
        "registry/windows.JSON",
        format!("\u{feff}{}", changed("name", json!("west")).replace('\n', "\r\n")),
    );
    north.write("registry/old.json", changed("valid_until", json!("2020-01-01T00:00:00Z")));
    north.write("registry/new.json", changed("version", json!(99)));
    north.write("registry/cut.json", &changed("os", json!(1))[..100]);
    fs::File::create(registry.join("huge.json")).unwrap().set_len(1 << 32).unwrap();
    north.ok("mkfifo registry/pipe.json; touch registry/README");
    let sites = north.json("infoprovider --registry registry 2>said");
    assert_eq!(Vec::from_iter(sites.iter().map(|it| &it["name"])), ["north", "north", "west"]);
    let said = north.read("said");
    for why in ["old.json: it expired", "upgrade", "cut.json", "16 MiB", "pipe.json"] {
        assert!(said.contains(why) && said.lines().count() == 5, "{why}: {said}");
    }
    north.fails("infoprovider --registry absent", 1, "cannot read the registry absent");
}
