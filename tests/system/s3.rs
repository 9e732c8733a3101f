//! Interrupted uploads, long listings and profiles, against a real S3 server.

use nix::sys::signal::Signal;

use crate::staging::{BARE_SUBMIT, fails, run};
use crate::support::relay::Relay;
use crate::support::seaweed::{BUCKET, KEY, SECRET, Seaweed};
use crate::support::web::content;
use crate::support::{Site, TWO_CORES, is_alive, signal, wait_until};

/// Four parts.
const SIZE: usize = 16 << 20;

fn profile(name: &str, secret: &str) -> String {
    format!("[{name}]\naws_access_key_id = {KEY}\naws_secret_access_key = {secret}\n")
}

fn start() -> (Seaweed, Relay, Site) {
    let weed = Seaweed::start();
    let relay = Relay::to(&weed.endpoint);
    let site = Site::with_config(&format!(
        "{TWO_CORES}[staging]\ns3_endpoint = {:?}\ns3_part_size = 5\ns3_credentials_file = \"keys\"",
        relay.endpoint()
    ));
    site.write("control/keys", profile("default", SECRET));
    (weed, relay, site)
}

/// Gives a job whose upload hangs in its third part.
fn stalled_upload(weed: &Seaweed, relay: &Relay, site: &Site) -> String {
    site.write("large", content(SIZE));
    relay.stall_after(12 << 20);
    let files = format!("--stage-in large --stage-out large=s3://{BUCKET}/large");
    let id = site.ok(&format!("{BARE_SUBMIT} {files} true"));
    wait_until("the upload has stalled", || relay.has_stalled());
    assert_eq!(weed.unfinished_uploads(), 1);
    id
}

fn kill_manager(site: &Site) {
    let manager = site.manager_pid().unwrap();
    signal(manager, Signal::SIGKILL);
    wait_until("the manager has gone", || !is_alive(manager));
}

#[test]
#[ignore = "needs root, curl and SeaweedFS"]
fn an_upload_goes_on_at_its_last_whole_part_after_the_manager_is_killed() {
    let (weed, relay, site) = start();
    let id = stalled_upload(&weed, &relay, &site);
    kill_manager(&site);
    site.ok("gridmill start");
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert!(weed.get("/large") == Some(content(SIZE)));
    assert_eq!([1, 2, 3, 4].map(|it| relay.count(&format!("?partNumber={it}&"))), [1, 1, 2, 1]);
    assert_eq!(weed.unfinished_uploads(), 0);
}

#[test]
#[ignore = "needs root, curl and SeaweedFS"]
fn a_cancelled_upload_leaves_no_parts() {
    let (weed, relay, site) = start();
    let id = stalled_upload(&weed, &relay, &site);
    site.ok(&format!("cancel {id}"));
    site.await_state(&id, "cancelled");
    wait_until("the upload is aborted", || weed.unfinished_uploads() == 0);
    assert!(weed.get("/large").is_none());
}

#[test]
#[ignore = "needs root, curl and SeaweedFS"]
fn a_prefix_with_more_keys_than_one_page_comes_whole() {
    let (weed, relay, site) = start();
    // The token for the next page may be such a key, which must be encoded and signed.
    weed.put("/many/a%20b%2B[0001-1005]", "x");
    weed.put("/many-more", "x");
    let files = format!("--stage-in many=s3://{BUCKET}/many/");
    run(&site, &format!("{BARE_SUBMIT} {files} sh -c \"grep -rx x many >$PWD/found\""));
    let expected = site.ok("seq -f 'many/a b+%04g:x' 1005");
    assert_eq!(site.ok("LC_ALL=C sort found"), expected);
    assert_eq!(relay.count("&continuation-token="), 1);
}

#[test]
#[ignore = "needs root, curl and SeaweedFS"]
fn a_job_chooses_its_keys_by_profile() {
    let (weed, _relay, site) = start();
    weed.put("/in", "x");
    site.write("control/keys", profile("default", "wrong"));
    site.ok("mkdir .aws");
    let profiles = [profile("default", "wrong"), profile("lab", SECRET), profile("old", "wrong")];
    site.write(".aws/credentials", profiles.join("\n"));
    site.write("elsewhere", profile("default", SECRET) + &profile("other", SECRET));
    let with = |variables: &str| {
        let files = format!("--stage-in in=s3://{BUCKET}/in --stage-out in=s3://{BUCKET}/out");
        format!("{BARE_SUBMIT} --export \"ALL,HOME=$PWD,{variables}\" {files} true")
    };
    run(&site, &with("AWS_PROFILE=lab"));
    assert_eq!(weed.get("/out").unwrap(), b"x");
    run(&site, &with("AWS_SHARED_CREDENTIALS_FILE=$PWD/elsewhere"));
    run(&site, &with("AWS_SHARED_CREDENTIALS_FILE=$PWD/elsewhere,AWS_PROFILE=other"));
    fails(&site, &with("AWS_PROFILE=old"), "SignatureDoesNotMatch");
    fails(&site, &with("AWS_PROFILE=other"), "credentials has no aws_access_key_id in [other]");
}
