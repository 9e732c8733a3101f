//! A site that is closed, and what its gateway publishes: the monitor, metrics and the registry.

use std::sync::Arc;

use serde_json::{Value, json};
use ureq::tls::TlsConfig;

use crate::support::{Site, eventually, wait_until};

/// The status, the headers and the body. The token is the address's, if it has one.
pub fn http(address: &str, method: &str, path: &str, body: &str) -> (u16, String, String) {
    let rest = address.trim_start_matches("https://").split('#').next().unwrap();
    let (token, host) = rest.split_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
    #[allow(deprecated, reason = "it is the provider that gridmill is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = config.tls_config(tls.disable_verification(true).build()).build().new_agent();
    let mut request =
        ureq::http::Request::builder().method(method).uri(format!("https://{host}{path}"));
    if let Some(token) = token {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut answer = agent.run(request.body(body).unwrap()).unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    (answer.status().as_u16(), format!("{:?}", answer.headers()), text)
}

pub fn token_of(address: &str) -> &str {
    address.trim_start_matches("https://").split_once('@').unwrap().0
}

fn get(address: &str, path: &str) -> (u16, String) {
    let (status, _, text) = http(address, "GET", path, "");
    (status, text)
}

#[test]
fn a_closed_site_refuses_new_work_finishes_the_rest_and_says_so_in_every_format() {
    let site = Site::new();
    site.run("submit --wait false").code(1);
    site.submit_gated("first", "-c 2");
    site.ok("submit true; gridmill close --reason 'new disks <soon>'; gridmill stop");
    let serving = || site.json("infoprovider").remove(0)["serving"].take();
    assert_eq!(serving(), "closed");
    site.ok("gridmill start");
    let refusal = "takes no new jobs until `gridmill open`: new disks <soon>";
    site.fails("submit true", 1, refusal);
    site.fails("gm-ctl rerun 1", 1, refusal);
    assert!(site.ok("gridmill status").contains(refusal));
    let status = site.json("gridmill status --json").remove(0);
    assert_eq!(
        [&status["closed"], &status["closed_reason"]],
        [&json!(true), &json!("new disks <soon>")]
    );
    for (format, words) in [
        ("json", r#""serving":"draining""#),
        ("glue2", "<ServingState>draining<"),
        ("ldif", "GLUE2EndpointServingState: draining"),
        ("nordugrid", "nordugrid-queue-status: inactive, the site is draining"),
        ("prometheus", "\ngridmill_draining{"),
        ("html", "new disks &lt;soon&gt;"),
    ] {
        let text = site.ok(&format!("infoprovider -f {format}"));
        assert!(text.contains(words), "{format}: {text}");
    }
    let draining = "infoprovider -f prometheus | grep ^gridmill_draining";
    assert!(site.ok(draining).ends_with(" 1"));
    site.run("gridmill status --probe").code(1);
    site.open_gate("first", 0);
    site.await_state("3", "finished");
    assert_eq!(site.ok("gridmill open; gm-ctl rerun 1 >&2; submit true"), "4");
    assert!(serving() == "production" && site.ok(draining).ends_with(" 0"));
}

#[test]
fn the_record_names_the_gateway_and_its_key() {
    let site = Site::with_gateway("", "");
    let (url, address) = (site.gateway_url(), site.token("ann"));
    let pin = address.split_once('#').unwrap().1;
    let expected = json!([
        { "url": format!("{url}/arex"), "interface": "org.nordugrid.arcrest", "pin": pin },
        { "url": url, "interface": "org.gridmill.api", "pin": pin },
    ]);
    assert_eq!(site.json("infoprovider")[0]["endpoints"], expected);
    site.kill_everything();
    assert_eq!(site.json("infoprovider")[0]["problems"][0]["message"], "the gateway is down");
}

#[test]
fn strangers_read_only_what_is_public_and_nothing_that_is_private() {
    let top = "private_data = ['jobs']\noperators = ['boss']";
    let site = Site::with_gateway(top, "public = ['monitor']");
    let (url, ann, boss) = (site.gateway_url(), site.token("ann"), site.token("boss"));
    site.submit_gated("hushed", "");
    site.pid_of("hushed");
    let (status, page) = get(&boss, "/");
    assert!(status == 200 && page.contains("hushed"), "{page}");
    for reader in [&url, &ann] {
        let (status, headers, page) = http(reader, "GET", "/", "");
        assert!(status == 200 && page.contains("<html") && !page.contains("hushed"), "{page}");
        assert!(headers.contains("default-src 'none'") && headers.contains("frame-ancestors"));
    }
    for path in ["/metrics", "/registry", "/api/v1/registry"] {
        let (status, why) = get(&url, path);
        assert!(status == 401 && why.contains("public = ["), "{path}: {why}");
        assert_eq!(get(&site.token("--pilot p"), path).0, 403);
        assert_eq!(get(&ann, path).0, 200);
    }
    assert_eq!(get(&url.replace("://", "://forged@"), "/").0, 401);
    assert_eq!(http(&ann, "POST", "/metrics", "").0, 405);

    // The page has the time at which it was made.
    wait_until("a page is given twice", || get(&url, "/") == get(&url, "/"));
    site.ok("gridmill close");
    assert_eq!(http(&boss, "POST", "/api/v1/jobs", r#"{"executable": "true"}"#).0, 503);
    wait_until("the page is made anew", || get(&url, "/").1.contains("Draining"));
}

#[test]
fn a_gateway_keeps_one_record_for_each_cluster_until_it_expires() {
    let hub = Site::with_gateway("", "public = ['registry']");
    let [for_north, for_south] = ["north", "south"].map(|it| hub.token(&format!("--cluster {it}")));
    let open = for_north.replace(&format!("{}@", token_of(&for_north)), "");
    let north = Site::with_config(&format!("name = 'north'\n[info]\nregistries = ['{for_north}']"));
    let south = Site::with_config(&format!(
        "name = 'south'\ncluster_token_file = '../tokens'\n[info]\nregistries = ['{}']",
        hub.gateway_url()
    ));
    south.write("tokens", "# none yet\n");
    south.fails("infoprovider --register", 1, "tokens has no line for https://127.0.0.1");
    south.write("tokens", format!("\u{feff}https://other@127.0.0.1:1\r\n\r\n{for_south}\r\n"));
    let names = || {
        let sites = hub.json(&format!("infoprovider --registry '{open}'"));
        Vec::from_iter(sites.iter().map(|it| it["name"].as_str().unwrap().to_owned()))
    };
    assert!(names().is_empty());
    for site in [&north, &south] {
        assert_eq!(site.ok("infoprovider --register 2>&1"), "");
    }
    assert_eq!(names(), ["north", "south"]);
    assert!(get(&open, "/registry").1.contains("south"));

    north.fails(&format!("infoprovider --register '{for_south}'"), 1, "token is of cluster south");
    north.fails(&format!("infoprovider --register '{open}'"), 1, "credentials");
    north.fails(&format!("infoprovider --register '{}'", hub.token("north")), 1, "cluster's token");
    let put = |record: &Value| http(&for_south, "PUT", "/api/v1/registry", &record.to_string());
    let mut copy = north.json("infoprovider").remove(0);
    (copy["name"], copy["valid_until"]) = (json!("south"), json!("2999-01-01T00:00:00Z"));
    let (status, _, answer) = put(&copy);
    assert!(status == 200 && !answer.contains("2999"), "{answer}");
    assert_eq!(names(), ["north", "south"]);
    assert_eq!(put(&json!({ "version": 1 })).0, 400);
    copy["description"] = json!("x".repeat(2 << 20));
    assert_eq!(put(&copy).0, 413);

    south.configure("name = 'south'\n[info]\nvalidity = '3s'");
    south.ok(&format!("infoprovider --register '{open}' --token-file tokens"));
    eventually("it has expired", || (names() == ["north"]).then_some(()));
    assert!(get(&open, "/registry").1.contains("it expired"));

    let mut said = north.ok("gridmill config; gridmill config --json");
    for faulty in [format!("['{for_north}]"), format!("'{for_north}'"), format!("['{for_north}0']")]
    {
        north.configure(&format!("[info]\nregistries = {faulty}"));
        said += &north.ok("! infoprovider --register 2>&1");
    }
    assert!(said.contains(&open) && !said.contains(token_of(&for_north)), "{said}");
}
