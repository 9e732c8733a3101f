//! Commands at a remote site, when connections are cut and the site restarts.

use nix::sys::signal::Signal;

use crate::support::cutter::Cutter;
use crate::support::{Site, signal, wait_until};

/// A user, and the site `north`, which they reach through a cutter.
fn cut_off(rest: &str) -> (Site, Site, Cutter) {
    let (home, north) = (Site::new(), Site::with_gateway("name = \"north\"", rest));
    let cutter = Cutter::before(&north);
    home.ok(&format!("gridmill connect '{}'", cutter.token(&north, "ann")));
    (home, north, cutter)
}

/// It prints a line before and after it waits for the file `go` of that site.
fn gated(site: &Site) -> String {
    format!("--wrap 'echo 1; until [ -e {:?} ]; do sleep 0.02; done; echo 2'", site.path("go"))
}

#[test]
fn a_submission_whose_answer_is_lost_makes_one_job() {
    let (home, north, cutter) = cut_off("");
    cutter.lose_answer(&north, || {});
    assert_eq!(home.ok("echo in >a; submit --site north --attach --stage-in a cat a"), "in");
    assert!(cutter.has_cut());
    assert_eq!(north.ok("queue -aq"), "1");
}

#[test]
fn a_job_that_one_site_may_have_goes_to_no_other() {
    let (home, north, cutter) = cut_off("");
    let south = home.connected_to("south", "");
    let mut revoke = north.command("gm-gateway");
    cutter.lose_answer(&north, move || drop(revoke.args(["revoke", "ann"]).output()));
    let said = home.ok("submit --site north,south -H true 2>&1; test $? = 1");
    assert!(said.contains("north may have taken the job"), "{said}");
    home.ok(&format!("gridmill connect '{}'", cutter.token(&north, "ann")));
    let flags = said.split('`').nth(1).unwrap();
    assert_eq!(home.ok(&format!("submit {flags} -H true")), "1@north");
    assert_eq!([north.ok("queue -aq"), south.ok("queue -aq")], ["1", ""]);
}

#[test]
fn what_must_not_be_done_twice_is_not_repeated() {
    let (home, north, cutter) = cut_off("");
    home.ok("submit --site north -H true");
    cutter.lose_answer(&north, || {});
    home.fails("gm-ctl release 1@north", 1, "may have been done");
}

#[test]
fn files_and_listings_that_are_cut_off_arrive_whole() {
    let (home, _north, cutter) = cut_off("");
    let cut_after = |bytes: usize, way: bool| {
        assert!(cutter.has_cut());
        cutter.cut(move |total, is_answer| is_answer == way && total > bytes);
    };
    cut_after(2 << 20, false);
    home.ok(
        "seq 600000 >big; submit --site north -W --stage-in big --stage-out b --wrap 'tee b <big'",
    );
    cut_after(2 << 20, true);
    home.ok("gm-get 1@north && cmp big 1@north/b && cmp big 1@north/stdout");
    cut_after(2 << 20, true);
    home.ok("show -o 1@north | cmp big -");
    cut_after(100_000, true);
    assert_eq!(
        home.ok("submit --site north -H -a 1-1500 true >&2; queue -rq 2@north | wc -l"),
        "1500"
    );
    assert!(cutter.has_cut());
}

#[test]
fn a_job_whose_input_cannot_be_sent_is_cancelled() {
    let (home, north, cutter) = cut_off("max_upload = \"3M\"");
    home.ok("seq 600000 >big; seq 300000 >small");
    let said = home.ok("submit --site north --stage-in big true 2>&1; test $? = 1");
    assert!(said.contains("job 1@north is cancelled") && said.contains("max_upload"), "{said}");
    north.await_state("1", "cancelled");

    let path = home.path("small");
    cutter.cut(move |total, _| total > 1 << 20 && std::fs::write(&path, "other").is_ok());
    home.fails("submit --site north --stage-in small true", 1, "small has changed");
    north.await_state("2", "cancelled");
}

#[test]
fn waiting_and_following_outlast_restarts() {
    let (home, north, cutter) = cut_off("");
    let mut attached =
        home.spawn(&format!("submit --site north --attach {} >attached", gated(&north)));
    wait_until("it is followed", || home.read("attached") == "1\n");
    home.ok("submit --site north true");
    let mut waiting = home.spawn("gm-wait -v 1@north 2@north 2>waited");
    wait_until("it is waited for", || home.read("waited").contains("2@north"));

    let first = north.gateway_pid();
    signal(first, Signal::SIGKILL);
    wait_until("there is a new gateway", || north.gateway_pid() != first);
    cutter.lead_to(None);
    north.ok("gridmill stop; touch go; gridmill start");
    cutter.lead_to(Some(&north));
    assert!(attached.await_exit().success() && waiting.await_exit().success());
    assert_eq!(home.read("attached"), "1\n2\n");
}

#[test]
fn ctrl_c_cancels_an_attached_job() {
    let (home, north, _cutter) = cut_off("");
    let mut attached =
        home.spawn(&format!("submit --site north --attach {} >attached", gated(&north)));
    wait_until("it is followed", || home.read("attached") == "1\n");
    signal(attached.pid(), Signal::SIGINT);
    assert!(!attached.await_exit().success());
    assert_eq!(north.job("1")["state"], "cancelled");
}
