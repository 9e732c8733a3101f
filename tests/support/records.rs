//! Records of other sites, ordinary and awkward, and registries of them.

use std::fs;
use std::time::Duration;

use base64::Engine;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Site;

/// Names that mean something in some format, or that a directory takes for one another.
pub fn awkward_texts() -> Vec<String> {
    let short = [
        "<b>&amp;]]>\"'",
        "two\nlines\r\n\ndn: o=other",
        "=sum",
        ":colon",
        "< file:///nowhere",
        " padded ",
        "a,b+c=d;#\\",
        "очередь",
        "計算",
        "nul\0 bell\u{7} \u{fffe}\u{ffff}",
        "",
        " ",
        "Twin",
        "twin",
        "ｔwin",
        "caf\u{e9}",
        "cafe\u{301}",
        "İ",
        "i",
        "a b",
        "a  b",
    ];
    let long = ["x".repeat(128), "long".repeat(500), "\u{fdfa}".repeat(40), ",".repeat(100)];
    short.into_iter().map(String::from).chain(long).collect()
}

/// It has a Slurm queue, and everything else that can be published. All its names are `text`.
pub fn record(text: &str) -> Value {
    let now = Timestamp::now();
    let jobs = json!({
        "preparing": 1, "queued": 2, "batch_queued": 4, "held": 8, "running": 16, "suspended": 32,
        "finishing": 64, "finished": 128, "failed": 256, "cancelled": 512,
    });
    let limits = json!({
        "max_running": 100, "max_cores": 32, "max_memory_mb": 4000, "max_gpus": 2,
        "max_time_s": 7200, "default_memory_mb": 1000, "default_time_s": 600,
    });
    let queue = json!({
        "name": text, "default": true, "backend": "slurm", "description": text,
        "serving": "production", "groups": [text], "benchmarks": {text: 12.5}, "nodes": 10,
        "slots": 320, "free_slots": 20, "used_slots": 48, "requested_slots": 14, "limits": limits,
        "jobs": jobs, "mean_wait_s": 41.6,
    });
    let node = json!({
        "name": text, "state": text, "cores": 4, "cores_used": 0, "memory_mb": 1000,
        "memory_used_mb": 0, "gpus": 0, "gpus_used": 0,
    });
    let hardware = json!({
        "architecture": text, "os": text, "cpu_model": text, "benchmarks": {text: 12.5},
        "cores": 320, "free_cores": 20, "nodes": [node],
    });
    let job = json!({
        "id": "7", "name": text, "owner": text, "queue": text, "state": "running", "handed": true,
        "tasks": 16, "cores": 3, "submitted": now, "started": now,
    });
    let resource = json!({
        "name": text, "pool": text, "state": "ok", "total": 5, "reserved": 2, "outside": 0,
        "available": 3, "waiting": 0, "waiting_jobs": 0, "holders": [],
    });
    let rte = json!({"name": text, "software": text, "version": text, "description": text});
    let waiting = json!({"queue": text, "reason": text, "jobs": 2, "since": now, "owners": {}});
    let endpoint = json!({"url": format!("gridmill://h/{text}"), "interface": text});
    let system = json!({"backend": "slurm", "host": text, "queues": [text]});
    json!({
        "version": 1, "id": format!("{:016x}", fastrand::u64(..)), "name": text, "host": text,
        "generated": now, "valid_until": now + Duration::from_secs(900), "software": text,
        "description": text, "admin_domain": text, "location": text, "owner": text, "contact": text,
        "manager": "running", "serving": "production", "health": "warning",
        "problems": [{"severity": "warning", "message": text}], "endpoints": [endpoint],
        "groups": [text], "hardware": hardware, "batch_systems": [system], "queues": [queue],
        "jobs": jobs, "waiting": [waiting], "listed_jobs": [job], "runtime_environments": [rte],
        "resources": [resource], "work_area": {"total_mb": 102400, "free_mb": 40960},
        "lifetime_s": 86400, "cache": {"files": 3, "used_mb": 2048, "total_mb": 10240},
        "history": [],
    })
}

/// A site for each awkward text, one that has all of them twice, one whose numbers are all the
/// largest, one whose lists are empty, and two with the same name and host.
pub fn awkward_records() -> Vec<Value> {
    let mut records = Vec::from_iter(awkward_texts().iter().map(|it| record(it)));
    let [mut all, mut huge, mut bare] = ["all", "huge", "bare"].map(record);
    let lists = [
        "/endpoints",
        "/groups",
        "/hardware/nodes",
        "/batch_systems",
        "/queues",
        "/listed_jobs",
        "/runtime_environments",
        "/resources",
    ];
    for path in lists {
        let items = records.iter().chain(&records).map(|it| it.pointer(path).unwrap()[0].clone());
        *all.pointer_mut(path).unwrap() = items.collect();
        *bare.pointer_mut(path).unwrap() = json!([]);
    }
    for job in all["listed_jobs"].as_array_mut().unwrap() {
        job["id"] = job["name"].clone();
    }
    huge["queues"] = json!([huge["queues"][0], huge["queues"][0]]);
    enlarge(&mut huge);
    (huge["version"], huge["valid_until"]) = (json!(1), json!("9999-01-01T00:00:00Z"));
    records.extend([all, huge, bare, record("same"), record("same")]);
    records
}

fn enlarge(value: &mut Value) {
    match value {
        Value::Number(_) => *value = u64::MAX.into(),
        Value::Array(items) => items.iter_mut().for_each(enlarge),
        Value::Object(fields) => fields.values_mut().for_each(enlarge),
        _ => {}
    }
}

impl Site {
    /// Makes the directory `registry` hold these and no others.
    pub fn fill_registry(&self, records: &[Value]) {
        let _ = fs::remove_dir_all(self.path("registry"));
        fs::create_dir(self.path("registry")).unwrap();
        for (index, record) in records.iter().enumerate() {
            self.write(&format!("registry/{index}.json"), serde_json::to_vec(record).unwrap());
        }
    }

    /// Leaves two jobs running as `a` and `b`, three queued and one held, on two cores.
    pub fn load_with_six_jobs(&self) {
        for name in ["a", "b"] {
            self.await_state(&self.submit_gated(name, ""), "running");
        }
        self.ok("submit --array 1-3 true && submit --hold true");
    }
}

/// The values of an attribute in LDIF that is not folded.
pub fn ldif_values(ldif: &str, attribute: &str) -> Vec<String> {
    let values = ldif.lines().filter_map(|line| line.strip_prefix(attribute)?.strip_prefix(':'));
    let decode = |it| base64::engine::general_purpose::STANDARD.decode(it).unwrap();
    let texts = values.map(|value| match value.strip_prefix(": ") {
        Some(encoded) => String::from_utf8(decode(encoded)).unwrap(),
        None => value.trim_start().to_owned(),
    });
    texts.collect()
}
