//! What runtime environments must do on every back-end.

use std::fs;

use serde_json::json;

use super::conformance::ending;
use super::{Site, gated};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/share/examples/word-count");

pub fn install(site: &Site, name: &str, text: &str) {
    let path = site.control.join("rte").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn check(site: &Site) {
    stages(site);
    failures(site);
    cancelling(site);
    proxy(site);
    example(site);
}

fn stages(site: &Site) {
    fs::create_dir(site.path("opt")).unwrap();
    site.write_program("opt/tool", "#!/bin/sh\necho \"$EARLY|$LATE|$1|$(cat)\"; exit 3\n");
    let text = format!(
        "words=(\"$@\")\nif [[ $1 == 0 ]]; then joboption_env_0=EARLY=$joboption_count\n\
         elif [[ $1 == 1 ]]; then export LATE=${{words[1]}} PATH={}:$PATH; cd /; cat\nfi\n\
         echo \"A $1 $RESULT\"\n",
        site.path("opt").display()
    );
    install(site, "APPS/A-1.0", &text);
    install(site, "B", "[ \"$1\" != 2 ] || echo B 2");
    site.write("fed", "in");
    let id = site.ok(r#"submit --hold -i fed --rte '>=APPS/A "$(id) x"' --rte B tool 'a b'"#);
    fs::remove_dir_all(site.control.join("rte")).unwrap();
    site.ok(&format!("gm-ctl release {id}"));
    assert_eq!(ending(site, &id), json!(["failed", "exit", 3, null]), "{}", site.job(&id));
    assert_eq!(site.ok(&format!("show -o {id}")), "1|$(id) x|a b|in");
    assert_eq!(site.ok(&format!("show -e {id}")), "A 1 1\nA 2 3\nB 2");

    install(site, "TAG", "");
    install(site, "WRAP", "[ \"$1\" != 0 ] || joboption_args=\"env W=w $joboption_args\"");
    site.write("lines", "one\n");
    let line = "submit --attach --rte TAG --rte WRAP --each-line lines --wrap 'echo $W $1'";
    assert_eq!(site.ok(line), "w one");
    for (name, number) in [("SEGV", 11), ("INT", 2)] {
        let id = site.ok(&format!("submit --rte TAG sh -c 'kill -s {name} $$'"));
        assert_eq!(ending(site, &id), json!(["failed", "signal", null, number]));
    }
}

fn failures(site: &Site) {
    install(site, "FAILS", "[ \"$1\" != \"$2\" ] || { echo no licence >&2; $3 7; }");
    let ran = site.path("ran");
    for (stage, how) in [(1, "return"), (1, "exit"), (2, "return"), (2, "exit")] {
        let id = site.ok(&format!("submit --rte 'FAILS {stage} {how}' touch {}", ran.display()));
        assert_eq!(ending(site, &id), json!(["failed", "rte", null, null]), "{stage} {how}");
        let reason = format!("runtime environment FAILS: stage {stage} failed: no licence");
        assert_eq!(site.job(&id)["reason"], reason);
        assert_eq!(ran.exists(), stage == 2);
    }
    let id = site.ok("submit --rte 'FAILS 2 return' false");
    assert_eq!(ending(site, &id), json!(["failed", "exit", 1, null]));
    let job = site.await_end(&site.ok("submit --rte TAG no-such-program"));
    assert_eq!([&job["cause"], &job["reason"]], ["start", "program not found: no-such-program"]);
}

fn cancelling(site: &Site) {
    install(site, "TIDY", "[ \"$1\" != 2 ] || echo \"$RESULT\" >\"$2\"");
    let command = gated(site.path("long").to_str().unwrap());
    let id = site.ok(&format!("submit --rte \"TIDY $PWD/tidied\" {command}"));
    site.pid_of("long");
    site.await_state(&id, "running");
    site.ok(&format!("cancel {id}"));
    assert_eq!(site.await_end(&id)["state"], "cancelled");
    assert_eq!(site.read("tidied"), "143\n");
}

fn proxy(site: &Site) {
    site.write("x509", "first\nsecond\n");
    site.write("token", "bearer\n");
    let job = r#"sh -c 'cat $X509_USER_PROXY $BEARER_TOKEN_FILE; stat -c "%a%n" $X509_USER_PROXY'"#;
    let printed = site.ok(&format!(
        "X509_USER_PROXY=x509 BEARER_TOKEN_FILE=token submit --attach --rte ENV/PROXY {job}"
    ));
    let copy = printed.strip_prefix("first\nsecond\nbearer\n600").expect(&printed);
    assert!(copy.starts_with('/') && !fs::exists(copy).unwrap(), "{copy}");
}

fn example(site: &Site) {
    site.ok(&format!("cp -R '{EXAMPLE}' example && cd example && cp -R rte \"$GRIDMILL_DIR\""));
    let id = site.ok("cd example && submit --wait -f job.json");
    assert_eq!(site.read("example/commonest.txt"), "the 5\njob 3\na 2\n");
    assert_eq!(site.job(&id)["wall_time_s"], 300);
}
