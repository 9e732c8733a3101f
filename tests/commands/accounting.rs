//! `gm-acct`: reports, and export through outages and crashes.

use std::collections::{BTreeMap, BTreeSet};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::web::{Fault, Web};
use crate::support::{Site, TWO_CORES, signal, wait_until};

/// Appends a record to its month: the fields, over those of two hours on 1 November 2020.
fn record(site: &Site, seq: u64, fields: Value) {
    let mut record = json!({
        "seq": seq, "job": seq, "attempt": 1, "name": "n", "owner": "ann", "user": "ann",
        "queue": "local", "node": "n1", "cores": 1, "gpus": 0,
        "started": "2020-11-01T10:00:00Z", "ended": "2020-11-01T12:00:00Z",
    });
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record.as_object_mut().unwrap().remove("seq");
    let rest = record.to_string();
    let body = format!("{{\"seq\":{seq},{}", &rest[1..rest.len() - 1]);
    let line = format!("{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()));
    append(site, &record["ended"].as_str().unwrap()[..7], &line);
}

fn append(site: &Site, month: &str, text: &str) {
    let path = site.control.join("accounting").join(month);
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
}

fn site_with(config: &str) -> Site {
    let site = Site::with_config(&format!("name = 'north'\n{TWO_CORES}{config}"));
    // Reports leave out records that are newer than the journal, so it needs some length.
    site.ok("submit --hold true; submit --hold true; submit --hold true; cancel 1 2 3");
    site
}

fn apel(text: &str) -> Vec<BTreeMap<&str, &str>> {
    let records = text.split("%%").filter(|it| !it.trim().is_empty());
    records.map(|it| it.trim().lines().map(|it| it.split_once(": ").unwrap()).collect()).collect()
}

#[test]
fn tasks_and_failed_attempts_count_at_once_and_after_cleaning() {
    let site = Site::new();
    site.ok("submit --wait -A a --array 1-3 true");
    site.run("submit --wait -A b --retries 1 --retry-delay 1s --exclusive false").code(1);
    let counts = || {
        let rows = site.json("gm-acct all --by account --json");
        json!(Vec::from_iter(rows.iter().map(|it| [&it["jobs"], &it["attempts"], &it["failed"]])))
    };
    assert_eq!(counts(), json!([[3, 3, 0], [1, 2, 2]]));
    site.ok("gm-ctl clean --all");
    assert_eq!(counts(), json!([[3, 3, 0], [1, 2, 2]]));

    let id = site.submit_gated("late", "-A c");
    site.pid_of("late");
    site.ok("gridmill stop");
    site.open_gate("late", 0);
    wait_until("the spooled end counts", || counts()[2] == json!([1, 1, 0]));
    site.await_state(&id, "finished");
    assert_eq!(counts()[2], json!([1, 1, 0]));
    let retry = &site.json("cat control/accounting/*")[4];
    assert!(retry["cores"] == 2 && retry["eligible"].is_string(), "{retry}");
}

#[test]
fn licences_are_counted_from_their_booking_and_cut_at_midnight() {
    let site = site_with("");
    let (evening, night) = ("2020-11-01T22:00:00Z", "2020-11-02T02:00:00Z");
    let first = json!({"resources": {"seat": 2}, "submitted": "2020-11-01T09:00:00Z", "cores": 4,
        "wall_ms": 7_200_000, "user_ms": 7_200_000, "system_ms": 0, "ended": "2020-11-01T12:00:00Z",
        "memory_mb": 2, "peak_memory_kb": 1024});
    record(&site, 1, first);
    let batch = json!({"resources": {"seat": 3}, "submitted": "2020-11-01T12:00:00Z",
        "booked": "2020-11-01T12:00:00Z", "started": evening, "ended": night});
    record(&site, 2, batch);
    let held = site.ok("gm-acct 2020-11 --utc --by day,resource --csv --no-header");
    assert_eq!(held, "2020-11-01,seat,2,40,30,3,12,1,1800,3600\n2020-11-02,seat,0,6,0,3,2,0,,");
    let used = site.ok("gm-acct 2020-11-01 --utc --csv --no-header");
    assert_eq!(used, "ann,1,1,0,8,2,0,0.25,0.5,3600,3600");
}

#[test]
fn a_day_is_found_among_late_records_and_damage_costs_one() {
    let site = site_with("");
    for place in 0..12_000 {
        let at = |day| format!("2020-11-{day:02}T12:00:00Z");
        let (day, is_late) = (1 + place / 600, (5000..7000).contains(&place));
        let late = json!({"ended": at(1), "recorded": at(day)});
        record(&site, 1, if is_late { late } else { json!({"ended": at(day)}) });
    }
    let jobs = |period| site.json(&format!("gm-acct {period} --utc --json"))[0]["jobs"].clone();
    assert_eq!(["2020-11-01", "2020-11-08", "2020"].map(jobs), [2600, 600, 12_000]);
    append(&site, "2020-11", r#"{"seq":1,"job":"#);
    record(&site, 1, json!({}));
    site.fails("gm-acct 2020 --csv >out", 1, "2020-11 has 1 damaged line");
    assert!(site.read("out").contains("ann,12001,"));
}

#[test]
fn summaries_are_the_sum_of_the_records_and_names_stay_text() {
    let site = site_with(
        "[export.each]\nformat = 'apel-individual'\nto = '../each'\nbatch_size = 2\n\
         [export.sum]\nformat = 'apel-summary'\nto = '../sum'\n\
         [export.car]\nformat = 'CAR'\nto = '../car'\n[info.benchmarks]\nhepspec = 12.5\n",
    );
    site.ok("mkdir each car");
    let name = "=<b>&\"%%\nSite: x\u{1}\u{ffff} 名前";
    for (seq, owner) in (1..).zip(["ann", name, name, "ann", "ann"]) {
        let fields = json!({"owner": owner, "name": owner, "account": owner,
            "wall_ms": 1400 * seq, "user_ms": 700 * seq, "system_ms": 0});
        record(&site, seq, fields);
    }
    assert!(site.ok("gm-acct export -n sum").starts_with("APEL-summary-job-message"));
    site.fails("gm-acct export", 1, "sum is not a directory");
    assert_eq!(site.ok("mkdir sum; gm-acct export 2>&1; gm-acct export 2>&1"), "");
    let (each, sum) = (site.ok("cat each/*/*"), site.ok("cat sum/*/*"));
    let (each, sum) = (apel(&each), apel(&sum));
    assert_eq!((each.len(), sum.len()), (6, 3));
    assert!(each.iter().all(|it| it["Site"] == "north"));
    assert_eq!([each[5]["NumberOfJobs"], sum[2]["NumberOfJobs"]], ["5", "5"]);
    for summary in &sum[..2] {
        for key in ["WallDuration", "CpuDuration"] {
            let own = each[..5].iter().filter(|it| it["VO"] == summary["VO"]);
            let total: u64 = own.map(|it| it[key].parse::<u64>().unwrap()).sum();
            assert_eq!([summary[key], summary["ServiceLevel"]], [&total.to_string(), "12.5"]);
        }
    }
    let car = site.ok("cat car/*");
    let car = roxmltree::Document::parse(&car).unwrap();
    let shown = "=<b>&\"%%\\nSite: x\\u{1}\u{fffd} 名前";
    assert!(car.descendants().any(|it| it.has_tag_name("JobName") && it.text() == Some(shown)));
    assert!(site.ok("gm-acct --since 2020 --csv").contains("\n\"'=<b>&\"\"%%\\nSite"));
    assert_eq!(site.ok("gm-acct all").lines().count(), 3);
}

#[test]
fn outages_and_crashes_lose_no_record() {
    let web = Web::start();
    let url = web.url("/ur");
    let site = site_with(&format!("[export.a]\nformat = 'ogf'\nto = '{url}'\nbatch_size = 2\n"));
    (1..=6).for_each(|seq| record(&site, seq, json!({})));
    let ids = || -> Vec<String> {
        let texts = web.paths().into_iter().map(|it| String::from_utf8(web.file(&it).unwrap()));
        let text: String = texts.map(Result::unwrap).collect();
        text.split("recordId=\"").skip(1).map(|it| it.split('"').next().unwrap().into()).collect()
    };
    web.misbehave("/ur", [Fault::Status(503), Fault::Untagged, Fault::Stall(1)]);
    site.fails("gm-acct export", 1, "answered 503");
    let mut exporter = site.spawn("gm-acct export");
    wait_until("the second message is taken", || ids().len() == 4);
    site.fails("gm-acct export -v", 0, "another run is sending");
    signal(exporter.pid(), Signal::SIGKILL);
    exporter.await_exit();
    site.ok("gm-acct export");
    assert_eq!((ids().len(), BTreeSet::from_iter(ids()).len()), (8, 6));

    record(&site, 7, json!({"ended": "2020-10-31T23:00:00Z"}));
    site.fails("gm-acct export -v", 0, "1 record in 1 message");
    site.fails("gm-acct export -v --again 2020-11", 0, "6 records in 3 messages");
    assert_eq!(BTreeSet::from_iter(ids()).len(), 7);
    append(&site, "2020-11", "rubbish\n");
    site.fails("gm-acct export", 1, "1 damaged line");
    site.ok("gm-acct export");
}

#[test]
fn a_record_that_is_restored_after_damage_is_sent() {
    let site = site_with("[export.out]\nformat = 'ogf'\nto = '../out'\n");
    (1..=3).for_each(|seq| record(&site, seq, json!({"name": format!("job{seq}")})));
    let month = "control/accounting/2020-11";
    site.fails(
        &format!("mkdir out; cp {month} backup; sed -i s/job2/jobX/ {month}; gm-acct export"),
        1,
        "damaged",
    );
    site.ok("gm-acct export; test $(ls out | wc -l) = 1 && ! grep -r job2 out");
    site.ok(&format!("cp backup {month}; gm-acct export; grep -r job2 out"));
}

#[test]
fn records_wait_in_the_journal_while_their_month_cannot_be_written() {
    let site = site_with("");
    let month = "control/accounting/$(date -u +%Y-%m)";
    site.ok(&format!(
        "mkdir {month}; submit --wait true; gridmill stop; rmdir {month}; gridmill start"
    ));
    site.ok("gm-ctl clean 4");
    assert_eq!(site.json("gm-acct all --json")[0]["jobs"], 1);
}

#[test]
fn a_period_that_is_sent_again_goes_on_after_a_failure() {
    let web = Web::start();
    let target = web.url("/in");
    let site =
        site_with(&format!("[export.web]\nformat = 'ogf'\nto = '{target}'\nbatch_size = 1\n"));
    (1..=3).for_each(|seq| record(&site, seq, json!({})));
    site.ok("gm-acct export");
    web.misbehave("/in", [Fault::Status(200), Fault::Status(503)]);
    site.fails("gm-acct export --again 2020-11", 1, "503");
    let rest = site.ok("gm-acct export -v 2>&1; gm-acct export -v 2>&1");
    assert!(rest.contains("2 records") && rest.contains("0 records"), "{rest}");
}

#[test]
fn a_visitor_is_accounted_to_their_dn_vo_and_role() {
    let formats = ["apel-individual", "apel-summary", "car", "ogf"];
    let targets =
        formats.map(|it| format!("[export.{it}]\nformat = '{it}'\nto = '..'\nsite = 'S'\n"));
    let (site, dn) = (site_with(&targets.concat()), "/O=Lab, Inc./CN=Ann");
    for (seq, fqan) in [(1, "/atlas/de/Role=prod/Capability=NULL"), (2, "/atlas")] {
        let fields = json!({"owner": dn, "account": "lab", "vo": "atlas", "fqans": [fqan, "/cms"]});
        record(&site, seq, fields);
    }
    record(&site, 3, json!({}));
    let rows = site.json(&format!("gm-acct all --by vo --user '{dn}' --json"));
    assert_eq!((rows.len(), &rows[0]["vo"], &rows[0]["jobs"]), (1, &json!("atlas"), &json!(2)));

    let [each, sum, car, ogf] =
        formats.map(|it| site.ok(&format!("gm-acct export -n {it}")) + "\n");
    let first = &apel(&each)[0];
    assert_eq!(
        ["GlobalUserName", "FQAN", "VO", "VOGroup", "VORole"].map(|it| first[it]),
        [dn, "/atlas/de/Role=prod/Capability=NULL", "atlas", "/atlas/de", "Role=prod"]
    );
    assert_eq!(
        Vec::from_iter(apel(&sum).iter().flat_map(|it| it.get("VORole").copied())),
        ["Role=NULL", "Role=prod"]
    );
    assert!(
        car.contains(r#"type="vo-role">Role=prod<"#) && car.contains(r#"type="FQAN">/atlas/de/"#)
    );
    assert!(ogf.contains("<vo:Role>prod<") && !ogf.contains("cms"));
}
