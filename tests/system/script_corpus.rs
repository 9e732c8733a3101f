//! `submit --dry-run` on job scripts with the directives that people wrote.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::support::Site;

#[test]
#[ignore = "needs the corpus in $GRIDMILL_SHARED"]
fn every_script_gives_its_expected_values() {
    let shared = std::env::var_os("GRIDMILL_SHARED").expect("GRIDMILL_SHARED is not set");
    let corpus = fs::canonicalize(Path::new(&shared).join("corpus/scripts")).unwrap();
    let paths = fs::read_dir(corpus).unwrap().map(|entry| entry.unwrap().path());
    let scripts = Vec::from_iter(paths.filter(|path| path.extension().unwrap() == "sh"));
    assert!(!scripts.is_empty());

    let site = Site::unconfigured();
    for path in scripts {
        let expected = fs::read(path.with_added_extension("expected.json")).unwrap();
        let expected: Map<String, Value> = serde_json::from_slice(&expected).unwrap();
        let job = site.json(&format!("submit --dry-run --json '{}'", path.display())).remove(0);
        assert_eq!(in_corpus_terms(&job, &path), expected, "{}", path.display());
    }
}

/// The corpus has only what a script sets, and memory as the directive states it.
fn in_corpus_terms(job: &Value, path: &Path) -> Map<String, Value> {
    let text = fs::read_to_string(path).unwrap();
    let is_per_core = text.contains("--mem-per-cpu") || text.contains("h_vmem");
    let parts = job[if is_per_core { "cores" } else { "nodes" }].as_u64().unwrap_or(1);
    let memory = job["memory_mb"].as_f64().map(|whole| whole / parts as f64);
    assert!(memory.is_none_or(|each| each.fract() == 0.0));
    let is_named = job["name"] != path.file_name().unwrap().to_str().unwrap();
    let values = [
        ("name", json!(is_named.then_some(&job["name"]))),
        ("count", job["cores"].clone()),
        ("memory_mb", json!(memory.map(|each| each as u64))),
    ];
    let same =
        ["stdin", "stdout", "stderr", "queue", "wall_time_s"].map(|key| (key, job[key].clone()));
    let set = values.into_iter().chain(same).filter(|(_, value)| !value.is_null());
    set.map(|(key, value)| (key.into(), value)).collect()
}
