//! ARC's interface, in what its real clients never send or never look at.

use serde_json::{Value, json};

use crate::support::visitor::{REST, Visitor, shell};
use crate::support::{Site, wait_until};

fn statuses(entries: &[Value]) -> Vec<&str> {
    entries.iter().map(|it| it["status-code"].as_str().unwrap()).collect()
}

#[test]
fn each_posted_job_is_answered_for_itself_and_in_order() {
    let site = Site::with_gateway("", "[queue.other]");
    let ann = Visitor::new(&site, "ann");
    let job = |more| format!("({})", shell("true", more));
    let text = [
        "(wallTime=90)(disk=1)",
        "(queue=nowhere)",
        "(queue=local)",
        "(colour=red)",
        "(action=request)",
    ];
    let entries = ann.post_jobs("&queue=other", &format!("+{}", text.map(job).concat()));
    assert_eq!(statuses(&entries), ["201", "500", "201", "500", "201"]);
    assert!(entries[1]["reason"].as_str().unwrap().contains("nowhere"));
    assert!(entries[3]["reason"].as_str().unwrap().contains("colour"));
    let [first, second] = ["1", "2"].map(|id| site.job(id));
    // Clients post seconds.
    assert_eq!(
        [&first["wall_time_s"], &first["queue"], &second["queue"]],
        [&json!(90), &json!("other"), &json!("local")]
    );
    assert!(ann.rest("GET", "jobs/1/diagnose/errors", "").text().contains("disk is ignored"));

    assert_eq!(statuses(&ann.post_jobs("&instances=3", &shell("true", ""))), ["201"; 3]);
    for nonsense in ["", "</ActivityDescriptions>", "{}", "&(executable="] {
        assert_eq!(statuses(&ann.post_jobs("", nonsense)), ["500"]);
    }
    let asked = json!({ "job": [{ "id": "2" }, { "id": "../1" }, { "id": "99" }, { "id": "1" }] });
    let answer = ann.rest("POST", "jobs?action=status", asked.to_string());
    assert_eq!(statuses(answer.json()["job"].as_array().unwrap()), ["200", "404", "404", "200"]);
    assert_eq!(ann.rest("POST", "jobs?action=explode", "").status, 501);
    assert_eq!(ann.send("GET", "/arex/rest/2.0/jobs", &[], b"").status, 404);
}

#[test]
fn an_action_touches_only_the_jobs_that_it_names_and_their_owner_has() {
    let site = Site::with_gateway("", "");
    let [ann, bob] = ["ann", "bob"].map(|name| Visitor::new(&site, name));
    let done = ann.submit(&shell("echo secret", "(stdout=o)"));
    let failed = ann.submit(&shell("exit 3", ""));
    let running = ann.submit(&shell("sleep 100", ""));
    ann.await_state(&done, "FINISHED");
    assert_eq!(ann.await_state(&failed, "FAILED")["ExitCode"], "3");
    ann.await_state(&running, "RUNNING");

    for action in ["kill", "clean", "restart"] {
        for body in [r#"{"job": []}"#, r#"{"job": {"id": "x"}}"#, "<jobs/>"] {
            assert_eq!(ann.rest("POST", &format!("jobs?action={action}"), body).status, 201);
        }
        for id in [&failed, &running] {
            assert_eq!(bob.act(action, id)["status-code"], "505");
        }
    }
    assert_eq!(bob.act("info", &done)["status-code"], "403");
    for (method, path) in [
        ("GET", "session/o"),
        ("PROPFIND", "session"),
        ("DELETE", "session/o"),
        ("PUT", "session/o"),
        ("GET", "diagnose/errors"),
    ] {
        assert_eq!(bob.rest(method, &format!("jobs/{done}/{path}"), "").status, 403, "{method}");
    }
    assert_eq!(bob.rest("GET", "jobs", "").json(), json!({ "job": [] }));
    assert_eq!(ann.act("restart", &done)["status-code"], "505");
    assert_eq!(ann.act("clean", &running)["status-code"], "505");
    let listed = ann.rest("GET", "jobs?state=RUNNING,failed", "").json();
    assert_eq!(
        listed["job"],
        json!([{ "id": failed, "state": "FAILED" }, { "id": running, "state": "RUNNING" }])
    );
    assert_eq!(site.job(&failed)["attempt"], 1);
}

#[test]
fn a_job_that_is_killed_and_cleaned_at_once_goes_when_it_has_ended() {
    let site = Site::with_gateway("", "");
    let ann = Visitor::new(&site, "ann");
    let id = ann.submit(&shell("trap '' TERM; : >ready; sleep 100", ""));
    wait_until("it ignores TERM", || {
        ann.rest("GET", &format!("jobs/{id}/session/ready"), "").status == 200
    });
    for action in ["kill", "clean"] {
        assert_eq!(ann.act(action, &id)["status-code"], "202");
    }
    wait_until("it is cleaned", || ann.act("status", &id)["status-code"] == "404");
}

#[test]
fn a_hidden_job_looks_absent() {
    let site = Site::with_gateway("private_data = [\"jobs\"]", "");
    let [ann, bob] = ["ann", "bob"].map(|name| Visitor::new(&site, name));
    let id = ann.submit(&shell("true", ""));
    for action in ["status", "info", "kill", "clean", "restart", "delegations"] {
        assert_eq!(bob.act(action, &id)["status-code"], "404");
    }
    assert_eq!(bob.rest("GET", &format!("jobs/{id}/session"), "").status, 404);
}

#[test]
fn files_come_in_ranges_and_names_stay_text() {
    let site = Site::with_gateway("", "");
    let ann = Visitor::new(&site, "ann");
    let line = "mkdir d; seq 400000 >d/n; : >'<a>&b'";
    let id = ann.submit(&shell(line, "(outputFiles=(/ \"\"))(jobName=\"</Name>\u{7}\")"));
    ann.await_state(&id, "FINISHED");
    let path = format!("{REST}/jobs/{id}/session//d//n");
    let all = String::from_iter((1..=400_000).map(|it| format!("{it}\n")));
    assert!(ann.send("GET", &path, &[], b"").text() == all);
    assert_eq!(ann.send("HEAD", &path, &[], b"").headers["content-length"], all.len().to_string());
    for (range, status, part) in
        [("2-3", 206, "2\n"), ("-7", 206, "400000\n"), ("9999999-", 416, "")]
    {
        let answer = ann.send("GET", &path, &[("range", &format!("bytes={range}"))], b"");
        assert_eq!((answer.status, &*answer.text()), (status, part));
    }

    let in_xml = |method, path: &str, body: &str| {
        let text = ann
            .send(method, &format!("{REST}/{path}"), &[("accept", "text/xml")], body.as_bytes())
            .text();
        let document = roxmltree::Document::parse(&text).unwrap();
        Vec::from_iter(
            document
                .descendants()
                .filter(|it| it.is_text())
                .map(|it| it.text().unwrap().to_owned()),
        )
    };
    assert_eq!(in_xml("GET", &format!("jobs/{id}/session"), ""), ["d", "<a>&b"]);
    let href = format!("{REST}/jobs/{id}/session/<a>&b");
    assert!(in_xml("PROPFIND", &format!("jobs/{id}/session"), "").contains(&href));
    let asked = format!("<jobs><job><id>{id}</id></job></jobs>");
    assert!(in_xml("POST", "jobs?action=info", &asked).contains(&r"</Name>\u{7}".into()));
    assert_eq!(ann.send("DELETE", &path, &[], b"").status, 202);
    assert_eq!(ann.send("GET", &path, &[], b"").status, 404);
}
