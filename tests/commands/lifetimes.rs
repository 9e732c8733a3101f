//! Jobs that are cleaned when their lifetime is over.

use crate::support::{Site, TWO_CORES, wait_until};

fn site_with(keys: &str) -> Site {
    Site::with_config(&format!("{keys}\n{TWO_CORES}"))
}

fn await_cleaning(site: &Site, job: u64) {
    wait_until(&format!("job {job} is cleaned"), || {
        let is_gone = |part| !site.path(format!("control/{part}/{}/{job}", job / 1000)).exists();
        is_gone("jobs")
            && is_gone("work")
            && !site.run(&format!("show {job}")).get_output().status.success()
    });
}

/// A job that is submitted now and has expired shows that the earlier ones have been judged.
fn await_a_look(site: &Site) {
    await_cleaning(site, site.ok("submit --lifetime 1s true").parse().unwrap());
}

#[test]
fn only_a_job_that_asks_expires_and_its_usage_stays() {
    let site = Site::new();
    site.ok(
        "submit --wait true && submit --wait --lifetime 1h true && submit --wait --lifetime 0 true",
    );
    site.submit_gated("long", "--lifetime 1s");
    site.pid_of("long");
    await_a_look(&site);
    assert_eq!(site.json("queue --all --json").len(), 4);
    site.open_gate("long", 3);
    await_cleaning(&site, 4);
    assert_eq!(site.json("queue --all --json").len(), 3);
    assert_eq!(site.json("cat control/accounting/*").len(), 5);
}

#[test]
fn a_request_cannot_lengthen_the_lifetime_of_the_site() {
    let site = site_with("lifetime = \"1s\"");
    site.ok("submit -a 1-3 false");
    site.fails("submit --lifetime 7d true", 0, "this site keeps an ended job for only 1s");
    await_cleaning(&site, 1);
    await_cleaning(&site, 2);
}

#[test]
fn a_new_lifetime_covers_old_jobs_in_every_group() {
    let site = Site::new();
    site.ok("yes '{\"executable\": \"true\", \"hold\": true}' | head -1500 | submit -f - && cancel 2-1500");
    site.configure(&format!("lifetime = \"1s\"\n{TWO_CORES}"));
    site.ok("gridmill start && gridmill reload");
    wait_until("only the held job is left", || site.ok("queue --all --json | wc -l") == "1");
}

#[test]
fn what_expired_with_no_manager_goes_when_one_starts() {
    let site = Site::new();
    site.ok("gridmill stop; submit --lifetime 1s true && cancel 1");
    assert_eq!(site.job("1")["state"], "cancelled");
    site.ok("gridmill start");
    await_cleaning(&site, 1);
}

#[test]
fn a_result_that_a_waiting_job_needs_is_spared_until_it_does_not() {
    let site = Site::new();
    site.ok("submit --hold -a 1-2 --lifetime 1s true && submit --hold true");
    site.ok("submit -a 1-2 -d aftercorr:1,afterok:2 true && gm-ctl release 1 && gm-wait 1");
    await_a_look(&site);
    assert_eq!(site.job("1")["state"], "finished");
    site.ok("gm-ctl release 2 && gm-wait 3");
    await_cleaning(&site, 1);
}

#[test]
fn a_lifetime_without_a_unit_is_not_taken_for_minutes() {
    site_with("lifetime = 7").fails("submit true", 1, "7 needs a unit");
}

#[test]
fn show_says_when_an_ended_job_expires() {
    let site = site_with("lifetime = \"2h\"");
    site.ok("submit --wait true && submit --wait --lifetime 1h true && submit --hold -a 1-2 true");
    let kept_s = |id: &str, last: &str| {
        let time = |id, key| site.job(id)[key].as_str()?.parse::<jiff::Timestamp>().ok();
        Some(time(id, "expires")?.duration_since(time(last, "ended")?).as_secs())
    };
    assert_eq!([kept_s("1", "1"), kept_s("2", "2")], [Some(7200), Some(3600)]);
    assert!(site.ok("show 1").contains("\nexpires "));
    site.ok("gm-ctl release 3.1 && gm-wait 3.1");
    assert!(!site.ok("show 3 3.1").contains("expires"));
    site.ok("gm-ctl release 3.2 && gm-wait 3");
    assert_eq!(kept_s("3.1", "3"), Some(7200));
}
