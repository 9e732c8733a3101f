//! Staging to and from real servers.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::support::nginx::{Nginx, TOKEN};
use crate::support::seaweed::{BUCKET, KEY, SECRET, Seaweed};
use crate::support::web::content;
use crate::support::{Site, TWO_CORES};

/// Whoever runs the tests may have an S3 account elsewhere.
pub const BARE_SUBMIT: &str = "env -i PATH=\"$PATH\" GRIDMILL_DIR=\"$GRIDMILL_DIR\" GRIDMILL_TEST_SITE=\"$GRIDMILL_TEST_SITE\" submit";

/// Makes `tree`, with awkward names and a file of three S3 parts.
fn plant(site: &Site) -> Vec<u8> {
    let large = content(11 << 20);
    site.ok("mkdir -p 'tree/a b/c' && echo 1 >'tree/a b/c/ü+%41&#?.txt' && : >tree/empty");
    site.write("tree/large", &large);
    large
}

/// Gives the lines about its transfers.
#[track_caller]
pub fn run(site: &Site, line: &str) -> String {
    let id = site.ok(line);
    let job = site.await_end(&id);
    let errors = site.ok(&format!("show --errors {id}"));
    assert_eq!(job["state"], "finished", "{job}\n{errors}");
    errors
}

#[track_caller]
pub fn fails(site: &Site, line: &str, part: &str) {
    let id = site.ok(line);
    assert_eq!(site.await_end(&id)["cause"], "staging");
    let errors = site.ok(&format!("show --errors {id}"));
    assert!(errors.contains(part) && !errors.contains("trying again"), "{errors}");
}

fn keeping(site: &Site, target: &str) -> &'static str {
    let outputs = serde_json::json!([{"name": "out", "target": target, "keep_existing": true}]);
    let job = serde_json::json!({"executable": "touch", "arguments": ["out"], "outputs": outputs});
    site.write("keeping.json", job.to_string());
    "submit -f keeping.json"
}

#[test]
#[ignore = "needs root and nginx"]
fn a_tree_goes_to_webdav_and_back_over_tls_with_a_token() {
    let nginx = Nginx::start();
    let site =
        Site::with_config(&format!("{TWO_CORES}[staging]\nca_file = {:?}\n", nginx.authority()));
    plant(&site);
    site.ok("mkdir tree/hollow");
    let (url, token) = (nginx.url("davs", "new/deep/tree"), format!("BEARER_TOKEN={TOKEN}"));
    run(&site, &format!("{token} submit --stage-in tree --stage-out tree={url} true"));
    site.ok(&format!("diff -r tree {}", nginx.path("new/deep/tree").display()));
    run(&site, &format!("{token} submit --stage-in back={url}/ diff -r back \"$PWD/tree\""));

    fails(&site, &format!("submit --stage-in x={url}/large true"), "401 Unauthorized");
    fails(&site, &format!("submit --stage-in tree --stage-out tree/large={url}/x true"), "401");
    fails(&site, &format!("{token} submit --stage-in x={url} true"), "end its URL with a slash");
    fails(&site, &format!("{token} {}", keeping(&site, &format!("{url}/large"))), "it exists");
    run(&site, &format!("{token} {}", keeping(&site, &format!("{url}/fresh"))));
    fails(&Site::new(), &format!("{token} submit --stage-in x={url}/large true"), "certificate");
}

#[test]
#[ignore = "needs root and nginx"]
fn the_cache_follows_a_file_on_a_web_server() {
    let (nginx, site) = (Nginx::start(), Site::new());
    let url = nginx.url("http", "data");
    for (text, age) in [("first", 100), ("other", 200)] {
        fs::write(nginx.path("data"), text).unwrap();
        let time = SystemTime::now() - Duration::from_secs(age);
        File::open(nginx.path("data")).unwrap().set_modified(time).unwrap();
        for _ in 0..2 {
            run(&site, &format!("submit --stage-in data={url} grep -q {text} data"));
        }
    }
    assert_eq!(nginx.access_log().matches("\" 200 ").count(), 2, "{}", nginx.access_log());
    run(
        &site,
        &format!("submit --stage-out out={} sh -c 'echo 1 >out'", nginx.url("http", "a/b/out")),
    );
    assert_eq!(fs::read(nginx.path("a/b/out")).unwrap(), b"1\n");
}

#[test]
#[ignore = "needs root, curl and SeaweedFS"]
fn a_tree_goes_to_s3_and_back() {
    let weed = Seaweed::start();
    let staging = format!(
        "s3_endpoint = {:?}\ns3_part_size = 5\ns3_credentials_file = \"keys\"",
        weed.endpoint
    );
    let site = Site::with_config(&format!("{TWO_CORES}[staging]\n{staging}\n"));
    let keys = format!("[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n");
    site.write("control/keys", keys);
    let large = plant(&site);
    let submit = BARE_SUBMIT;
    run(&site, &format!("{submit} --stage-in tree --stage-out tree=s3://{BUCKET}/run/tree true"));
    assert!(weed.get("/run/tree/large") == Some(large));
    let listing = String::from_utf8(weed.get("?list-type=2").unwrap()).unwrap();
    assert!(listing.contains("-3&"), "no object has three parts: {listing}");

    let url = format!("s3+{}/{BUCKET}/run/tree", weed.endpoint);
    let own = |secret| {
        format!("{submit} --export ALL,AWS_ACCESS_KEY_ID={KEY},AWS_SECRET_ACCESS_KEY={secret}")
    };
    run(&site, &format!("{} --stage-in back={url}/ diff -r back \"$PWD/tree\"", own(SECRET)));
    fails(
        &site,
        &format!("{} --stage-in x={url}/large true", own("wrong")),
        "SignatureDoesNotMatch",
    );
    fails(&site, &format!("{submit} --stage-in x={url}/absent true"), "NoSuchKey");
    fails(&site, &keeping(&site, &format!("{url}/large")).replace("submit", submit), "it exists");
}
