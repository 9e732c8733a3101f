//! Made-up records of sites, for the monitor page.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Site;

/// Markup, a newline, right-to-left text with an override, and another script.
pub const ODD_NAME: &str = "</title></bdi><img src=x onerror=alert(1)>\"&\nשלום\u{202e}計算";

pub fn minutes_ago(minutes: i64) -> String {
    (Timestamp::now() - SignedDuration::from_mins(minutes)).to_string()
}

fn counts(running: u64, queued: u64, held: u64) -> Value {
    json!({
        "preparing": 0, "queued": queued, "batch_queued": 0, "held": held, "running": running,
        "suspended": 0, "finishing": 0, "finished": 0, "failed": 0, "cancelled": 0,
    })
}

/// A busy site, which the README's picture shows.
pub fn example(name: &str) -> Value {
    let queue = |name, backend, [slots, free, used, wait, hours]: [u64; 5], jobs| {
        json!({
            "name": name, "default": name == "batch", "backend": backend, "serving": "production",
            "groups": [], "benchmarks": {}, "slots": slots, "free_slots": free, "used_slots": used,
            "requested_slots": 0, "limits": {"max_time_s": hours * 3600}, "jobs": jobs,
            "mean_wait_s": wait,
        })
    };
    let waiting = |queue, reason, jobs: u64, minutes, owners| {
        let since = minutes_ago(minutes);
        json!({"queue": queue, "reason": reason, "jobs": jobs, "since": since, "owners": owners})
    };
    let resource = |name, [total, reserved, outside, waiting]: [u64; 4], holders| {
        json!({
            "name": name, "pool": "shared", "state": "ok", "total": total, "reserved": reserved,
            "outside": outside, "available": total - reserved - outside, "waiting": waiting,
            "waiting_jobs": waiting, "holders": holders,
        })
    };
    let holder =
        |user, at: Option<&str>, n| json!({"user": user, "cluster": at, "amount": n, "jobs": n});
    let finished = [
        310, 365, 420, 455, 430, 390, 340, 280, 220, 170, 140, 120, 110, 125, 160, 230, 320, 410,
        490, 540, 515, 470, 495, 260,
    ];
    let history = finished.into_iter().zip(0..).map(|(finished, hour): (i64, i64)| {
        let wait = finished * finished / 700 + hour * 37 % 50;
        json!({
            "start": minutes_ago((23 - hour) * 60), "finished": finished,
            "failed": finished / 40 + hour * 7 % 11, "cancelled": hour * 5 % 9,
            "median_wait_s": wait, "p90_wait_s": wait * 2 + hour * 53 % 170,
        })
    });
    json!({
        "version": 1, "id": name, "name": name, "host": format!("{name}.example.org"),
        "generated": minutes_ago(0), "valid_until": minutes_ago(-15), "software": "0.1.0",
        "description": "Example site", "admin_domain": "example.org", "manager": "running",
        "serving": "production", "health": "ok", "problems": [], "endpoints": [], "groups": [],
        "hardware": {
            "architecture": "x86_64", "os": "Linux", "benchmarks": {}, "cores": 1408,
            "free_cores": 248, "nodes": [],
        },
        "batch_systems": [],
        "queues": [
            queue("batch", "slurm", [1024, 96, 720, 380, 48], counts(180, 236, 12)),
            queue("gpu", "slurm", [128, 0, 128, 1500, 24], counts(16, 0, 0)),
            queue("short", "slurm", [256, 152, 104, 12, 1], counts(104, 41, 0)),
        ],
        "jobs": counts(300, 277, 12),
        "waiting": [
            waiting("batch", "waits in the batch system", 236, 52, json!({"user1": 236})),
            waiting("short", "waits for solver", 41, 18, json!({"user2": 41})),
            waiting("batch", "held", 12, 310, json!({"user4": 12})),
        ],
        "listed_jobs": [{
            "id": "7", "name": "fit", "owner": "user1", "queue": "batch", "state": "running",
            "handed": true, "cores": 4, "submitted": minutes_ago(40), "started": minutes_ago(31),
        }],
        "runtime_environments": [],
        "resources": [
            resource("solver", [32, 26, 6, 41], vec![
                holder("user1", Some(name), 16), holder("user2", Some(name), 10),
                holder("user4", None, 6),
            ]),
            resource("mesher", [20, 7, 0, 0], vec![holder("user3", Some(name), 7)]),
            resource("database", [50, 12, 0, 0], vec![holder("user1", Some(name), 12)]),
        ],
        "work_area": {"total_mb": 4_194_304, "free_mb": 2_621_440},
        "history": Vec::from_iter(history),
    })
}

/// Changes each value in `record` that is neither an array nor an object, given its key.
pub fn alter(record: &mut Value, change: &impl Fn(&str, &mut Value)) {
    match record {
        Value::Array(all) => all.iter_mut().for_each(|it| alter(it, change)),
        Value::Object(all) => all.iter_mut().for_each(|(key, value)| match value {
            Value::Array(_) | Value::Object(_) => alter(value, change),
            _ => change(key, value),
        }),
        _ => {}
    }
}

/// The example, with `text` wherever a site or its users may write what they like.
pub fn named_throughout(text: &str) -> Value {
    let mut record = example("north");
    record["problems"] = json!([{"severity": "warning", "message": ""}]);
    record["waiting"][0]["owners"] = json!({text: 1});
    let keys = "name host description software os backend queue reason owner user cluster message";
    alter(&mut record, &|key, value| {
        if keys.split(' ').any(|it| it == key) {
            *value = text.into();
        }
    });
    record
}

impl Site {
    /// Adds the records to `registry`, and gives its page, which is also left in `page.html`.
    #[track_caller]
    pub fn page_of(&self, records: &[Value]) -> String {
        std::fs::create_dir_all(self.path("registry")).unwrap();
        for (index, record) in records.iter().enumerate() {
            self.write(&format!("registry/{index}.json"), record.to_string());
        }
        self.ok("infoprovider --registry registry -f html -o page.html");
        self.read("page.html")
    }
}
