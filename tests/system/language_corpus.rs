//! `submit --dry-run -f` on the xRSL, ADL, JSDL and JDL that people wrote.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::support::Site;

const REFUSED: [(&str, &str); 5] = [
    ("guide-stray-operator.xrsl", "line 13, column 18"),
    ("gamess-unfilled-template.xrsl", "count: \"CORES\" is not a whole number"),
    ("manual-server-side.xrsl", "action cannot be honoured"),
    ("arctest-url-options.xrsl", "cpuTime: \"%d\" is not a period"),
    ("application-name-only.jsdl", "give an Executable"),
];

/// The corpus has no expectation for these, since their meaning depends on the dialect.
fn our_reading(name: &str) -> Option<Value> {
    let parametric = json!({"name": "Parametric", "executable": "/bin/hostname", "count": 1,
        "arguments": ["-f"], "stdout": "StdOut_%j", "stderr": "StdErr_%j",
        "outputs": [{"name": "StdOut_%j"}, {"name": "StdErr_%j"}]});
    let relative = json!({"name": "TEST", "executable": "/bin/true",
        "stdout": "out.txt", "stderr": "err.txt",
        "inputs": [{"name": "inputfile1", "source": "inputfile1"},
            {"name": "inputdir1/inputfile2", "source": "inputfile2"}],
        "outputs": [{"name": "out.txt"}, {"name": "err.txt"}]});
    match name {
        "dirac-parametric.jdl" => Some(json!([parametric, parametric, parametric])),
        "arc-relative-sources.jsdl" => Some(relative),
        _ => None,
    }
}

fn files_in(language: &str) -> Vec<PathBuf> {
    let shared =
        PathBuf::from(std::env::var_os("GRIDMILL_SHARED").expect("GRIDMILL_SHARED is unset"));
    let entries = shared.join("corpus").join(language).canonicalize().unwrap().read_dir().unwrap();
    let mut files = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    files.retain(|path| path.extension().unwrap() == language);
    assert!(!files.is_empty(), "{language}");
    files
}

#[test]
#[ignore = "needs the corpus in $GRIDMILL_SHARED"]
fn every_description_gives_its_expected_values_or_its_refusal() {
    let site = Site::unconfigured();
    for path in ["xrsl", "adl", "jsdl", "jdl"].into_iter().flat_map(files_in) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let line = format!("submit --dry-run --json -f '{}'", path.display());
        match REFUSED.iter().find(|it| it.0 == name) {
            Some((_, message)) => site.fails(&line, 1, message),
            None => compare(&site, &line, our_reading(name).unwrap_or_else(|| expectation(&path))),
        }
        // With its template filled in, the rest of it is as ARC reads it.
        if name == "arctest-url-options.xrsl" {
            site.write(name, fs::read_to_string(&path).unwrap().replace("Time=%d", "Time=0"));
            compare(&site, &format!("submit --dry-run --json -f {name}"), expectation(&path));
        }
    }
}

fn expectation(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path.with_added_extension("expected.json")).unwrap()).unwrap()
}

fn compare(site: &Site, line: &str, expected: Value) {
    let here = site.ok("pwd") + "/";
    let mut expected = expected.as_array().cloned().unwrap_or_else(|| vec![expected]);
    for job in &mut expected {
        for (list, key) in [("inputs", "source"), ("outputs", "target")] {
            let files = job.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for place in files.filter_map(|file| file.get_mut(key)) {
                *place = plain_url(place.as_str().unwrap()).into();
            }
        }
    }
    let jobs = site.json(line);
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|it| in_corpus_terms(it, &here))),
        expected,
        "{line}"
    );
}

/// Without the default port and the options of ARC's normal form.
fn plain_url(place: &str) -> String {
    let mut parts = Vec::from_iter(place.splitn(4, '/'));
    if place.contains("://") {
        let host = parts[2].split(';').next().unwrap();
        parts[2] =
            [":80", ":443", ":2811"].iter().find_map(|it| host.strip_suffix(it)).unwrap_or(host);
    }
    parts.join("/")
}

/// The corpus has only what a file sets, memory for each slot, and one place for each file.
fn in_corpus_terms(job: &Value, here: &str) -> Value {
    let files = |list: &str, key: &str| {
        let mut files: Vec<Value> = Vec::new();
        for file in job[list].as_array()? {
            let name = file["name"].as_str().filter(|name| *name != ".").unwrap_or("/");
            let mut short = json!({ "name": name });
            if let Some(place) = file[key].as_str() {
                short[key] = place.trim_start_matches(here).into();
            }
            files.push(short);
        }
        files.dedup_by_key(|file| file["name"].clone());
        Some(files)
    };
    let program = job["executable"].as_str().unwrap().rsplit('/').next().unwrap();
    let software = job["runtime_environments"].as_array();
    let slots = job["cores"].as_u64().unwrap_or(1);
    let mut terms = Map::from_iter([
        ("name".into(), json!(Some(&job["name"]).filter(|name| *name != program))),
        ("count".into(), job["cores"].clone()),
        ("memory_mb".into(), json!(job["memory_mb"].as_u64().map(|whole| whole / slots))),
        (
            "runtime_environments".into(),
            json!(software.map(|all| Vec::from_iter(all.iter().map(|it| &it["name"])))),
        ),
        ("inputs".into(), json!(files("inputs", "source"))),
        ("outputs".into(), json!(files("outputs", "target"))),
    ]);
    let same = "executable arguments stdin stdout stderr queue wall_time_s cpu_time_s environment";
    terms.extend(same.split(' ').map(|key| (key.into(), job[key].clone())));
    terms.retain(|_, value| !value.is_null() && *value != json!([]));
    terms.into()
}
