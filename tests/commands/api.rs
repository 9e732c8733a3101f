//! `/api/v1`, as a client that is not gridmill uses it.

use serde_json::{Value, json};

use crate::support::Site;
use crate::support::visitor::{Answer, Visitor};

fn ask(visitor: &Visitor, method: &str, path: &str, body: &str) -> Answer {
    visitor.send(method, &format!("/api/v1/{path}"), &[], body.as_bytes())
}

fn lines(answer: Answer) -> Vec<Value> {
    answer.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_job_is_submitted_given_its_input_awaited_and_fetched() {
    let site = Site::with_gateway("name = \"north\"", "");
    let ann = Visitor::new(&site, "ann");
    let versions = ann.send("GET", "/api", &[("authorization", "")], b"");
    assert_eq!(versions.json()["versions"], json!(["v1"]));
    let welcome = ask(&ann, "GET", "site", "").json();
    assert_eq!([&welcome["name"], &welcome["identity"]], ["north", "ann"]);

    let job = r#"{"executable": "sh", "arguments": ["-c", "cat 'd/a b'; cp 'd/a b' out; exit 3"],
        "Wall_Time_S": "2h", "inputs": [{"name": "d/a b", "source": "-", "upload": true}]}"#;
    for _ in 0..2 {
        let taken = ask(&ann, "POST", "jobs?key=k", job);
        assert_eq!((taken.status, &taken.json()["ids"]), (201, &json!(["1"])));
    }
    assert_eq!(ask(&ann, "PUT", "jobs/1/inputs/d/a%20b", "0123456789").status, 204);
    let news = lines(ask(&ann, "GET", "jobs/wait?ids=1,9", ""));
    let [.., last, end] = &news[..] else { panic!() };
    assert_eq!((&last["state"], &last["status"]), (&json!("failed"), &json!(3)));
    assert_eq!(*end, json!({"end": "complete", "errors": []}));
    assert!(news.iter().any(|it| it["id"] == "9" && it["error"].is_string()));

    assert_eq!(ask(&ann, "GET", "jobs/1", "").json()["wall_time_s"], 7200);
    let part = ask(&ann, "GET", "jobs/1/stdout?offset=2&length=3", "");
    assert_eq!(part.text(), "234");
    assert_eq!([&part.headers["gridmill-size"], &part.headers["gridmill-ended"]], ["10", "true"]);
    assert!(lines(ask(&ann, "GET", "jobs/1/files", "")).iter().any(|it| it["name"] == "out"));
    let tail = ann.send("GET", "/api/v1/jobs/1/files/out", &[("range", "bytes=7-")], b"");
    assert_eq!((tail.status, &*tail.text()), (206, "789"));
    assert_eq!(lines(ask(&ann, "GET", "jobs", "")).len(), 1);
    let listed = lines(ask(&ann, "GET", "jobs?states=failed&ids=1,5", ""));
    assert_eq!((&listed[0]["id"], listed[1]["errors"].as_array().unwrap().len()), (&json!("1"), 1));
    assert_eq!(ask(&ann, "POST", "jobs/1/clean", "").json()["jobs"], json!([1]));
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let site = Site::with_gateway("", "");
    let (ann, bob) = (Visitor::new(&site, "ann"), Visitor::new(&site, "bob"));
    ask(&ann, "POST", "jobs", r#"[{"executable": "true", "hold": true}]"#);
    let cases = [
        (&ann, "POST", "jobs/cancel", "", 400, "name the jobs"),
        (&ann, "POST", "jobs/cancel?all&name=x", "", 400, "unknown key \"name\""),
        (&ann, "POST", "jobs/cancel", r#"{"all": true, "state": []}"#, 400, "\"states\""),
        (&ann, "POST", "jobs/1/priority", "", 400, "give priority"),
        (&ann, "POST", "jobs/1/rerun", "", 409, "job 1"),
        (&ann, "POST", "jobs", r#"{"executabel": "a"}"#, 400, "did you mean"),
        (&ann, "POST", "jobs", r#"{"executable": "true", "dependency": "1@x"}"#, 400, "own site"),
        (&ann, "GET", "jobs/7", "", 404, "no job 7"),
        (&ann, "GET", "jobs/x", "", 400, "not a job id"),
        (&ann, "GET", "jobs/wait?ids=1-9", "", 400, "not one job"),
        (&ann, "GET", "jobs/1/files/%2E%2E/x", "", 400, "cannot name"),
        (&ann, "PUT", "jobs/1/inputs/x", "x", 404, "no input"),
        (&ann, "POST", "pause", "", 403, "operator"),
        (&ann, "DELETE", "jobs/1", "", 501, "has no DELETE"),
        (&bob, "POST", "jobs/1/cancel", "", 409, "ann"),
        (&bob, "GET", "jobs/1/stdout", "", 403, "ann"),
        (&bob, "GET", "jobs/1/description", "", 403, "ann"),
    ];
    for (visitor, method, path, body, status, why) in cases {
        let answer = ask(visitor, method, path, body);
        let said = answer.json()["error"].as_str().unwrap_or_default().to_owned();
        assert!(answer.status == status && said.contains(why), "{path}: {} {said}", answer.status);
    }
    assert_eq!(ann.send("GET", "/api/v1/jobs", &[("authorization", "")], b"").status, 401);
    assert_eq!(ann.send("GET", "/api/v9/jobs", &[], b"").status, 501);
    assert_eq!(site.ok("queue --all --no-header -O id,state"), "1  held");
}
