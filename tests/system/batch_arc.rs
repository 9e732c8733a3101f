//! `backend = "arc"` against a real ARC CE.

use serde_json::json;

use crate::estate::Estate;
use crate::support::arex::Arex;
use crate::support::conformance::{ending, site_with};
use crate::support::pki::Pki;
use crate::support::web::content;
use crate::support::{Site, wait_until};

fn site_of(arex: &Arex, pki: &Pki, more: &str) -> Site {
    let (url, authorities) = (Arex::URL, pki.ca_dir());
    let site = site_with(&format!(
        "backend = \"arc\"\nurl = {url:?}\nproxy = \"../proxy\"\nca_dir = {authorities:?}\n\
         partition = \"fork\"\n{more}"
    ));
    site.ok(&format!("cp {:?} proxy", pki.proxy("Ann", "")));
    arex.admit(&site);
    site
}

fn await_tidiness(arex: &Arex) {
    wait_until("ARC has no job left", || arex.path("sessions").read_dir().unwrap().count() == 0);
}

#[test]
#[ignore = "needs root and ARC's server"]
fn jobs_run_through_real_arc() {
    let pki = Pki::new();
    let arex = Arex::start(&pki);
    let site = site_of(&arex, &pki, "");
    let sizes = site.json(&format!("{} gridmill queues --json", arex.enter()));
    assert!(
        sizes.iter().any(|it| it["backend"] == "arc" && it["cores"].as_u64() > Some(0)),
        "{sizes:?}"
    );

    site.write("two words", content(5_000_000));
    site.write("fed", "fed\n");
    site.write("job.sh", "mkdir made; cp 'two words' made/big; cat; echo \"$1 $(id -un)\" >&2");
    let files = site.ok(
        "submit -c 2 --mem 200 -t 5 --stage-in 'two words' --stage-out made -i fed job.sh '<&\"$x'",
    );
    let long = site.ok("submit head -c 5000000 /dev/zero");
    let failed = site.ok("submit sh -c 'echo before; exit 3'");
    let killed = site.ok("submit sh -c 'kill -s SEGV $$'");
    let cancelled = site.ok("X509_USER_PROXY=proxy submit --export ALL,X509_USER_PROXY sh -c \
        'openssl x509 -in $X509_USER_PROXY -noout -subject -nameopt compat; sleep 100'");

    let printed = || site.ok(&format!("show -o {cancelled}; :"));
    wait_until("a running job's output is here", || !printed().is_empty());
    assert_eq!(
        printed().strip_prefix("subject=/DC=test/CN=Ann").map(|it| it.matches("/CN=").count()),
        Some(2)
    );
    let delegated = || {
        site.ok(&format!(
            "find {:?} -type f ! -name 'list*' -exec cat {{}} +; :",
            arex.path("jobs/delegations")
        ))
    };
    let renewed = pki.proxy("Ann", "");
    site.ok(&format!("cp {renewed:?} new && mv new proxy"));
    let part = site.ok("head -n 3 proxy");
    wait_until("the delegation is renewed", || delegated().contains(&part));

    site.ok("gridmill stop");
    arex.admit(&site);
    site.ok(&format!("cancel {cancelled}"));
    assert_eq!(ending(&site, &files), json!(["finished", null, 0, null]), "{}", site.job(&files));
    site.ok("cmp 'two words' made/big");
    assert_eq!(site.ok(&format!("show -o {files}; show -e {files}")), "fed\n<&\"$x nobody");
    assert_eq!(site.await_end(&long)["state"], "finished");
    assert_eq!(site.ok(&format!("show -o {long} | wc -c")), "5000000");
    assert_eq!(ending(&site, &failed), json!(["failed", "exit", 3, null]));
    assert_eq!(site.ok(&format!("show -o {failed}")), "before");
    assert_eq!(ending(&site, &killed), json!(["failed", "signal", null, 11]));
    assert_eq!(site.await_end(&cancelled)["state"], "cancelled");
    await_tidiness(&arex);
}

#[test]
#[ignore = "needs root and ARC's server"]
fn a_pilot_runs_through_real_arc_and_takes_jobs() {
    let pki = Pki::new();
    let arex = Arex::start(&pki);
    let pool = "[gateway]\nlisten = \"127.0.0.1:0\"\n\
        [queue.fast]\nbackend = \"pilot\"\nvia = \"q\"\nmax_pilots = 1\npilot_idle = \"3s\"";
    let site = site_of(&arex, &pki, pool);
    site.write("in", "carried\n");
    let files = site.ok("submit -p fast --stage-in in --stage-out out cp in out");
    let ids = [(); 5].map(|()| site.ok("submit -p fast id -un"));
    for id in ids.iter().chain([&files]) {
        assert_eq!(site.await_end(id)["state"], "finished", "{}", site.job(id));
    }
    assert_eq!(
        [site.read("out"), site.ok(&format!("show -o {}", ids[0]))],
        ["carried\n", "nobody"]
    );
    await_tidiness(&arex);
    let log = std::fs::read_to_string(arex.path("jobs.log")).unwrap();
    assert_eq!(log.matches(" Started - ").count(), 1, "{log}");
}

#[test]
#[ignore = "needs root"]
fn each_user_of_a_shared_site_has_their_own_credential() {
    let far = Site::with_gateway("", "");
    let [ann, bob] = ["ann", "bob"].map(|name| far.token(name));
    let site = Estate::start(&format!(
        "default_queue = 'q'\n[queue.q]\nbackend = 'arc'\nurl = 'https://{}'\ntoken_file = '../$USER/token'",
        ann.split_once('@').unwrap().1
    ));
    let [first, second, _] = site.people();
    let waiting = second.ok("submit -o out echo second");
    site.await_reason(&waiting, "token_file cannot be used");
    let done = first.ok(&format!("echo '{ann}' >token; submit -o out echo first"));
    assert_eq!(site.await_end(&done)["state"], "finished");
    second.ok(&format!("echo '{bob}' >token"));
    assert_eq!(site.await_end(&waiting)["state"], "finished");
    for (user, said) in [(first, "first"), (second, "second")] {
        assert_eq!(user.ok("cat out; stat -c %U out"), format!("{said}\n{}", user.name));
    }
    let id = second.ok("submit sleep 100");
    site.await_state(&id, "running");
    let owner = far.json("queue --json").remove(0)["owner"].take();
    assert!(owner.as_str().unwrap().ends_with("bob"), "{owner}");
}
