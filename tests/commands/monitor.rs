//! The monitor page, as text. `tests/system` has it in a browser.

use serde_json::{Value, json};

use crate::support::example_site::{ODD_NAME, alter, example, minutes_ago, named_throughout};
use crate::support::{Site, eventually};

fn page(records: &[Value]) -> String {
    Site::unconfigured().page_of(records)
}

/// The words of the page's `main`, with one space for each run of tags.
fn words(page: &str) -> String {
    let main = page.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0;
    let pieces = main.split('<').filter_map(|it| Some(it.split_once('>')?.1));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
}

#[track_caller]
fn assert_says(page: &str, phrases: &[&str]) {
    let words = words(page);
    for phrase in phrases {
        assert!(words.contains(phrase), "{phrase:?} is not in {words:?}");
    }
}

#[test]
fn one_record_is_shown_as_a_site() {
    let page = page(&[example("north")]);
    assert!(!page.contains("All sites"));
    assert_says(
        &page,
        &[
            "north Healthy",
            "Cores busy 82% 1,160 of 1,408",
            "Waiting 289 12 held",
            "91% 928 of 1,024 180 248 6m 20s 2d",
            "waits for solver 41 jobs",
            "solver 32 of 32 in use",
            "41 wanted by 41 jobs user1 at north 16 user2 at north 10 user4 outside 6",
            "Finished 540 Failed 14 Cancelled 5",
        ],
    );
}

#[test]
fn a_fresh_workstation_says_what_will_appear() {
    let page = Site::new().ok("infoprovider -f html");
    let phrases = ["0% 0 of 2", "Nothing waits.", "None is declared.", "No job ended"];
    assert_says(&page, &phrases);
}

#[test]
fn names_stay_text() {
    let escaped = r"&lt;/bdi&gt;&lt;img src=x onerror=alert(1)&gt;&quot;&amp;\nשלום\u{202e}計算";
    let odd = named_throughout(ODD_NAME);
    for page in [page(std::slice::from_ref(&odd)), page(&[odd, example("south")])] {
        assert!(page.contains(&format!("{escaped}</bdi>")));
        for raw in ["<img", "\u{202e}", "\nשלום", "\"&\\n"] {
            assert!(!page.contains(raw), "{raw:?} is in the page");
        }
    }
}

#[test]
fn a_long_name_is_cut() {
    let page = page(&[named_throughout(&"ж".repeat(50_000))]);
    assert!(page.contains(&format!(">{}…<", "ж".repeat(300))));
    assert!(!page.contains(&"ж".repeat(301)));
}

#[test]
fn what_does_not_answer_is_a_problem_and_not_zero() {
    let mut record = example("north");
    record["manager"] = "down".into();
    record["queues"] = json!([record["queues"][0]]);
    record["queues"][0]["error"] = "sinfo timed out".into();
    record["hardware"]["cores"] = 0.into();
    record["problems"] = json!([{"severity": "critical", "message": "the manager is down"}]);
    record["resources"][1]["state"] = "unknown".into();
    record["resources"][1]["total"] = Value::Null;
    let top = "example.org Critical the manager is down Critical queue batch: sinfo timed out \
               Cores busy unknown";
    let phrases =
        ["north Critical", top, "batch No answer", "mesher Unknown 7 booked, total unknown"];
    assert_says(&page(&[record]), &phrases);
}

#[test]
fn a_drained_node_is_not_a_busy_one() {
    let site = Site::new();
    site.ok("submit --wait true && gm-nodes drain n1");
    let page = eventually("the node is published as drained", || {
        Some(site.ok("infoprovider -f html")).filter(|it| it.contains(">drained<"))
    });
    assert_eq!(words(&page).matches("0% 0 of 2, 2 offline").count(), 2, "{}", words(&page));
}

#[test]
fn broken_and_expired_records_are_reported() {
    let site = Site::unconfigured();
    site.ok("mkdir registry && echo '{' >'registry/<b>.json'");
    let mut old = example("south");
    old["valid_until"] = minutes_ago(1).into();
    let reports = ["Left out &lt;b&gt;.json: it is no site's record", "0.json: it expired at"];
    let none = site.page_of(&[old.clone()]);
    assert_says(&none, &["No site has a current record."]);
    assert_says(&none, &reports);
    assert_says(&site.page_of(&[old, example("north")]), &reports);
}

#[test]
fn a_registry_adds_sites_up_and_shows_a_shared_resource_once() {
    let [mut north, south, mut west] = ["north", "south", "west"].map(example);
    north["generated"] = minutes_ago(5).into();
    north["resources"][0]["total"] = 99.into();
    west["resources"][0]["pool"] = "its own".into();
    let page = page(&[north, south, west]);
    assert_says(&page, &["3 sites", "3,480 of 4,224", "Running 900", "north , south · 0 free"]);
    assert_eq!(words(&page).matches("solver 32 of 32 in use").count(), 2);
    assert_eq!(words(&page).matches("mesher").count(), 1);
    assert!(!page.contains("of 99 in use"), "the older record's figure is shown");
}

#[test]
fn fifty_sites_of_one_name_each_have_their_link() {
    let mut records = Vec::from_iter((0..50).map(|it| example(&format!("s{it}"))));
    records.iter_mut().for_each(|it| it["name"] = "same".into());
    let page = page(&records);
    for number in 1..=50 {
        assert_eq!(page.matches(&format!("href=\"#site-{number}\"")).count(), 1);
        assert_eq!(page.matches(&format!("id=\"site-{number}\"")).count(), 1);
    }
    assert_says(&page, &["same Healthy Out of date s49.example.org"]);
    assert!(page.len() < 3 << 20, "it has {} bytes", page.len());
}

#[test]
fn absurd_numbers_draw_nothing_out_of_bounds() {
    let fractional = "total reserved outside available waiting amount";
    for (whole, fraction) in [(u64::MAX, 1e308), (u64::MAX, 1e19), (0, -5.0), (0, 0.0), (1, 1e-320)]
    {
        let mut records = ["north", "south"].map(example);
        for record in &mut records {
            alter(record, &|key, value| match key {
                _ if key == "version" || !value.is_number() => {}
                _ if key.ends_with("wait_s") || fractional.split(' ').any(|it| it == key) => {
                    *value = fraction.into();
                }
                _ => *value = whole.into(),
            });
        }
        let page = page(&records);
        assert_says(&page, &["2 sites"]);
        let main = page.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0;
        for nonsense in ["NaN", "inf%", "\"inf", "=\"-", ">-", " -", "0000000"] {
            assert!(!main.contains(nonsense), "{nonsense:?} for {whole} and {fraction}");
        }
        for width in main.split(" width=\"").skip(1) {
            let width: f64 = width.split(['%', '"']).next().unwrap().parse().unwrap();
            assert!(width <= 100.0);
        }
    }
}
