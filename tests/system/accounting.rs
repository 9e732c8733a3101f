//! Accounting against other people's programs.

use crate::support::{Site, TWO_CORES};

#[test]
#[ignore = "needs GNU time"]
fn cpu_time_agrees_with_gnu_time() {
    let site = Site::new();
    site.ok("submit --wait /usr/bin/time -o times -f '%e %U %S' \
         awk 'BEGIN { for (i = 0; i < 4e7; i++) sum += i }'");
    let times = site.read("times");
    let times = Vec::from_iter(times.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
    let row = site.json("gm-acct all --json").remove(0);
    for (key, expected) in [("core_hours", times[0]), ("cpu_hours", times[1] + times[2])] {
        let seconds = row[key].as_f64().unwrap() * 3600.0;
        assert!((seconds / expected - 1.0).abs() < 0.05, "{key}: {seconds} s, not {expected}");
    }
}

#[test]
#[ignore = "needs python3-dirq and xmllint"]
fn dirq_and_xmllint_read_what_is_exported() {
    let targets = ["apel-individual", "car", "ogf"]
        .map(|it| format!("[export.{it}]\nformat = '{it}'\nto = '../{it}'\nsite = 'S'\n"));
    let site = Site::with_config(&(TWO_CORES.to_owned() + &targets.concat()));
    site.ok("mkdir apel-individual car ogf; submit --wait -J '<a&\u{ffff}' true; gm-acct export");
    site.ok("xmllint --noout car/*.xml ogf/*.xml");
    site.write(
        "read.py",
        "from dirq.QueueSimple import QueueSimple\nq = QueueSimple('apel-individual')\n\
         for name in q:\n assert q.lock(name)\n print(open(q.get_path(name)).readline(), end='')\n",
    );
    let headers = site.ok("/usr/bin/python3 read.py");
    assert_eq!(headers, "APEL-individual-job-message: v0.3\nAPEL-sync-message: v0.1");
}
