//! The monitor page in headless Chromium.

use serde_json::Value;

use crate::support::Site;
use crate::support::example_site::{ODD_NAME, example, minutes_ago, named_throughout};
use crate::support::web::Web;

/// Chromium's window cannot be as narrow as a phone, but a frame can. This unfolds the page in
/// one, and replaces itself with what it sees.
const PHONE: &str = r#"<!DOCTYPE html><meta charset="utf-8"><body><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  page.querySelectorAll("details").forEach((fold) => (fold.open = true));
  const text = page.body.innerText.replace(/\s+/g, " ");
  document.body.textContent = `${root.scrollWidth - root.clientWidth} ${text}`;
};
</script><iframe src="page.html" width="390" height="800"></iframe>"#;

struct Visit {
    /// What a reader can see, with `<`, `>` and `&` escaped.
    text: String,
    /// How many pixels wider than the screen the page is.
    overflow: u32,
    console: Vec<String>,
    requests: Vec<String>,
}

/// No name resolves, so not even a faulty page reaches another host.
fn chromium(flags: &str) -> String {
    let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
    format!(
        "HOME=$PWD TZ=Asia/Tokyo chromium --headless {sandbox} --disable-gpu --disable-quic \
         --no-first-run --disable-background-networking --disable-component-update --disable-sync \
         --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
         --user-data-dir=\"$(mktemp -d -p \"$PWD\")\" {flags}"
    )
}

/// Loads `page.html`.
fn visit(site: &Site) -> Visit {
    site.write("phone.html", PHONE);
    let dom = site.ok(&chromium(
        "--allow-file-access-from-files --enable-logging=stderr --log-net-log=net.json \
         --dump-dom \"file://$PWD/phone.html\" 2>log",
    ));
    let (overflow, text) = dom.split_once("<body>").unwrap().1.split_once(' ').unwrap();
    // The log has an event a line, and its end may be missing.
    let net = site.read("net.json");
    assert!(net.contains("\"events\""), "Chromium kept no log of the network");
    let events = net.lines().map(|it| it.trim_end_matches([',', ']']));
    let requests = events.filter_map(|line| {
        let request = &serde_json::from_str::<Value>(line).ok()?["params"];
        // The browser's own requests come from no origin.
        let is_the_pages = request["initiator"].as_str()? != "not an origin";
        request["url"].as_str().filter(|_| is_the_pages).map(str::to_owned)
    });
    Visit {
        text: text.into(),
        overflow: overflow.parse().unwrap(),
        console: site
            .read("log")
            .lines()
            .filter(|it| it.contains(":CONSOLE"))
            .map(str::to_owned)
            .collect(),
        requests: requests.collect(),
    }
}

impl Visit {
    fn faults(&self) -> Vec<String> {
        let console = self.console.iter().map(|it| format!("logged {it}"));
        let requests = self.requests.iter().map(|it| format!("requested {it}"));
        let overflow = (self.overflow > 0).then(|| format!("too wide by {}", self.overflow));
        console.chain(requests).chain(overflow).collect()
    }

    #[track_caller]
    fn assert_sound(&self, phrases: &[&str]) {
        assert_eq!(self.faults(), [""; 0]);
        for phrase in phrases {
            assert!(self.text.contains(phrase), "{phrase:?} is not in {:?}", self.text);
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_a_real_workload() {
    let site = Site::new();
    site.ok("gres set solver 3");
    let holder = site.submit_gated("holder", "-r solver=2");
    site.await_state(&holder, "running");
    site.ok("submit --array 1-5 -r solver=2 true");
    let waiter = site.ok("submit -J '<img src=x onerror=alert(1)>' -r solver=2 true");
    site.await_reason(&waiter, "solver");
    let other = site.submit_gated("other", "");
    site.await_state(&other, "running");
    site.ok("submit --hold true");
    site.ok("infoprovider -f html -o page.html -f json -o record.json");

    let record: Value = serde_json::from_str(&site.read("record.json")).unwrap();
    let [cluster, reason] =
        [&record["name"], &record["waiting"][0]["reason"]].map(|it| it.as_str().unwrap());
    let visit = visit(&site);
    visit.assert_sound(&[
        "Cores busy 100% 2 of 2",
        "Running 2 on 2 cores",
        "Waiting 7 1 held",
        &format!("{reason} 6 jobs"),
        "solver 2 of 3 in use",
        &format!("{} at {cluster} 2", site.ok("id -un")),
        "&lt;img src=x onerror=alert(1)&gt;",
        "Times are in Asia/Tokyo",
    ]);
    assert!(!visit.text.contains("out of date"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_faulty_page_is_found_out() {
    let (site, web) = (Site::unconfigured(), Web::start());
    let page = site.page_of(&[example("north")]);
    let url = web.offer("/picture", "");
    let added = format!("<main><img src='{url}' width=900><script>missing()</script>");
    let faulty = page.replace("<main>", &added);

    site.write("page.html", faulty.replace("Content-Security-Policy", "none"));
    let faults = visit(&site).faults().join("\n");
    for fault in ["missing is not defined", &format!("requested {url}"), "too wide"] {
        assert!(faults.contains(fault), "{fault:?} is not in {faults:?}");
    }

    // With its policy, the page neither runs nor fetches what was slipped into it.
    site.write("page.html", faulty);
    let faults = visit(&site).faults().join("\n");
    assert!(faults.contains("Content Security Policy"), "{faults}");
    assert!(!faults.contains("requested") && !faults.contains("not defined"), "{faults}");
}

#[test]
#[ignore = "needs Chromium"]
fn odd_and_long_names_fit_a_phone() {
    let site = Site::unconfigured();
    let odd = named_throughout(&format!("{ODD_NAME}{}", "W".repeat(5000)));
    for records in [vec![odd.clone()], vec![odd, example("south")]] {
        site.page_of(&records);
        visit(&site).assert_sound(&[r#"onerror=alert(1)&gt;"&amp;\nשלום"#]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_that_is_not_replaced_says_so() {
    let (site, record) = (Site::unconfigured(), example("north"));
    // As far as the second, since the page drops the smallest digits.
    let expiry = record["valid_until"].as_str().unwrap()[..19].to_owned();
    site.write("page.html", site.page_of(&[record]).replace(&expiry, &minutes_ago(1)[..19]));
    visit(&site).assert_sound(&["This page is out of date."]);
}

/// Leaves the README's picture in `target/tmp/monitor.png`.
#[test]
#[ignore = "needs Chromium"]
fn the_example_makes_a_small_picture() {
    let site = Site::unconfigured();
    site.page_of(&[example("north")]);
    let flags = "--hide-scrollbars --window-size=1216,1146 --screenshot=monitor.png page.html";
    site.ok(&chromium(flags).replace("Asia/Tokyo", "UTC"));
    let kept = concat!(env!("CARGO_TARGET_TMPDIR"), "/monitor.png");
    let bytes = std::fs::copy(site.path("monitor.png"), kept).unwrap();
    assert!((30_000..200_000).contains(&bytes), "it has {bytes} bytes");
}
