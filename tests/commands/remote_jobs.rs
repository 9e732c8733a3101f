//! What a job from elsewhere is given, and what it cannot reach.

use crate::support::Site;
use crate::support::visitor::{REST, Visitor, shell};
use crate::support::web::{Fault, Web};

fn failure(visitor: &Visitor, text: &str) -> String {
    visitor.await_state(&visitor.submit(text), "FAILED")["Error"].as_str().unwrap().into()
}

#[test]
fn a_job_waits_for_its_uploads_and_has_them_again_in_a_rerun() {
    let site = Site::with_gateway("", "");
    let ann = Visitor::new(&site, "ann");
    let id = ann.submit(r#"&(executable=run)(inputFiles=("d/a b" ""))(stdout=o)"#);
    let put = |name, content| ann.rest("PUT", &format!("jobs/{id}/session/{name}"), content).status;
    assert_eq!(put("run", "#!/bin/sh\ncat d/*; env; rm -r d; [ $GRIDMILL_ATTEMPT = 2 ]"), 200);
    site.await_reason(&id, "d/a b: waits for its submitter's upload");
    assert_eq!(
        [put("other", "x"), put("..%2F..%2Fx", "x"), put("d/a%20b", "given\n")],
        [404, 400, 200]
    );
    ann.await_state(&id, "FAILED");
    assert_eq!(ann.act("restart", &id)["status-code"], "202");
    site.await_state(&id, "finished");
    let output = ann.rest("GET", &format!("jobs/{id}/session/o"), "").text();
    assert!(output.starts_with("given\n") && output.contains("HOME=/"), "{output}");
    assert!(!output.contains("GRIDMILL_TEST_SITE"), "it has the gateway's environment");
}

#[test]
fn the_queue_that_nobody_asked_for_is_not_offered_to_visitors() {
    let site = Site::with_gateway("default_queue = \"main\"", "[queue.main]");
    let ann = Visitor::new(&site, "ann");
    assert!(ann.refusal(&shell("true", "(queue=local)")).contains("closed to remote jobs"));
    let service = &ann.rest("GET", "info", "").json()["Domains"]["AdminDomain"]["Services"];
    assert_eq!(service["ComputingService"]["ComputingShare"]["Name"], "main");
    site.ok("submit --wait -p local true");
}

#[test]
fn an_upload_that_never_comes_fails_its_job() {
    let site = Site::with_gateway("", "upload_timeout = \"1s\"");
    let why = failure(&Visitor::new(&site, "ann"), "&(executable=run)");
    assert!(why.contains("run: its upload did not come within"), "{why}");
}

#[test]
fn the_sites_files_can_be_neither_named_nor_linked_to() {
    let site = Site::with_gateway("", "allow_addresses = [\"127.0.0.1/32\"]");
    let (ann, web) = (Visitor::new(&site, "ann"), Web::start());
    site.write("secret", "hush");
    let (secret, planted) = (site.path("secret"), site.path("planted"));
    let (secret, planted, url) = (secret.display(), planted.display(), web.url("/got"));
    for more in [
        format!(r#"(inputFiles=(a "file://{secret}"))"#),
        format!(r#"(inputFiles=(a "{url}" "location={secret}"))"#),
        format!(r#"(outputFiles=(a "{planted}"))"#),
        format!(r#"(stdin="{secret}")"#),
    ] {
        assert!(ann.refusal(&shell("true", &more)).contains("allow_paths"), "{more}");
    }
    assert!(ann.refusal(&shell("true", r#"(stdout="../o")"#)).contains("own directory"));

    for (line, more) in [
        (format!("ln -s {secret} a"), format!(r#"(outputFiles=(a "{url}"))"#)),
        (format!("mkdir d; ln -s {secret} d/a"), format!(r#"(outputFiles=(d/ "{url}/"))"#)),
        (format!(": >a; echo a {planted} >l"), r#"(outputFiles=(@l ""))"#.into()),
        (format!("ln -s {secret} l"), r#"(outputFiles=(@l ""))"#.into()),
    ] {
        assert!(failure(&ann, &shell(&line, &more)).contains("allow_paths"), "{line}");
    }
    assert!(web.paths().is_empty() && !site.path("planted").exists());

    let id = ann.submit(&shell(
        &format!("ln -sf {secret} o; ln -s / up"),
        r#"(stdout=o)(outputFiles=(/ ""))"#,
    ));
    ann.await_state(&id, "FINISHED");
    for name in
        ["o", &format!("up{secret}"), "..%2F..%2F..%2F..%2F..%2Fsecret", "../../../../../secret"]
    {
        let answer = ann.rest("GET", &format!("jobs/{id}/session/{name}"), "");
        assert!(answer.status >= 400 && !answer.text().contains("hush"), "{name}");
    }
    site.fails(&format!("show --stdout {id}"), 1, "cannot read");

    let more = format!(
        r#"(inputFiles=(a "{}"))(environment=(BEARER_TOKEN_FILE "{secret}"))"#,
        web.offer("/in", "1")
    );
    ann.await_state(&ann.submit(&shell("true", &more)), "FINISHED");
    assert!(web.seen().iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn a_site_may_open_a_directory_but_not_what_its_links_lead_to() {
    let open = tempfile::tempdir().unwrap();
    let site = Site::with_gateway("", &format!("allow_paths = [{:?}]", open.path()));
    let (ann, open) = (Visitor::new(&site, "ann"), open.path().display());
    site.ok(&format!("echo data >{open}/in; echo hush >secret; ln -s $PWD/secret {open}/link"));
    let copy = |name| {
        shell(
            "cp a b",
            &format!(r#"(inputFiles=(a "{open}/{name}"))(outputFiles=(b "{open}/out"))"#),
        )
    };
    ann.await_state(&ann.submit(&copy("in")), "FINISHED");
    assert!(failure(&ann, &copy("link")).contains("allow_paths"));
    assert!(ann.refusal(&copy("../x")).contains("allow_paths"));
    assert_eq!(site.ok(&format!("cat {open}/out")), "data");
}

#[test]
fn internal_addresses_are_out_of_reach_however_they_are_come_to() {
    let scheme = "[staging.scheme.root]\nget = [\"cp\", \"{url}\", \"{file}\"]";
    let site = Site::with_gateway("", scheme);
    let (ann, web) = (Visitor::new(&site, "ann"), Web::start());
    let url = web.offer("/in", "1");
    let fetching = |url: &str| shell("true", &format!(r#"(inputFiles=(a "{url}"))"#));
    for named in [
        &url,
        &url.replace("127.0.0.1", "LocalHost"),
        &url.replace("127.0.0.1", "[::ffff:127.0.0.1]"),
    ] {
        assert!(ann.refusal(&fetching(named)).contains("allow_addresses"));
    }
    // Only the resolver knows these for loopback.
    for disguised in [
        &url.replace("127.0.0.1", "2130706433"),
        "root://127.1//a",
        &url.replace("http", "s3+http"),
    ] {
        let why = failure(&ann, &fetching(&format!("{disguised}/a")));
        assert!(why.contains("allow_addresses"), "{why}");
    }
    assert!(web.seen().is_empty());

    let site = Site::with_gateway("", "allow_addresses = [\"127.0.0.1/32\"]");
    let ann = Visitor::new(&site, "ann");
    ann.await_state(&ann.submit(&fetching(&url)), "FINISHED");
    web.misbehave("/away", [Fault::Redirect(url.replace("127.0.0.1", "127.0.0.2"))]);
    assert!(failure(&ann, &fetching(&web.url("/away"))).contains("127.0.0.2 is internal"));
}

#[test]
fn the_sites_credentials_and_its_batch_systems_options_are_not_for_remote_jobs() {
    let web = Web::start();
    let queues = "[queue.open]\nbackend = \"slurm\"\nmax_running = 0\nsetup = \"exit 1\"\n\
        [queue.closed]\nbackend = \"slurm\"\npartition = \"gold\"\nallow_users = [\"bob\"]";
    let tokens = format!("[staging.token_files]\n{:?} = \"token\"", web.url("/"));
    let site = Site::with_gateway(
        "",
        &format!("allow_addresses = [\"127.0.0.1/32\"]\n{queues}\n{tokens}"),
    );
    site.write("control/token", "ours");
    web.require_token("ours");
    let (ann, job) = (
        Visitor::new(&site, "ann"),
        shell("true", &format!(r#"(inputFiles=(a "{}"))"#, web.offer("/in", "1"))),
    );
    assert!(failure(&ann, &job).contains("403"));
    let address = site.token("ann");
    for (fields, cause) in [
        (r#""partition":"gold""#, "you may use"),
        (r#""batch_options":["--x"]"#, "allow_batch_options"),
    ] {
        site.write("job.json", format!(r#"{{"executable":"/bin/true","queue":"open",{fields}}}"#));
        site.fails(
            &format!("HOME=$PWD XDG_CONFIG_HOME=$PWD submit --site '{address}' -f job.json"),
            1,
            cause,
        );
    }

    site.ok("sed -i '/^listen/a allow_site_credentials = true' control/gridmill.toml && gridmill reload");
    ann.await_state(&ann.submit(&job), "FINISHED");
}

#[test]
fn a_delegated_token_serves_transfers_and_is_renewed_under_a_running_job() {
    let site = Site::with_gateway("", "allow_addresses = [\"127.0.0.1/32\"]");
    let ([ann, bob], web) = (["ann", "bob"].map(|name| Visitor::new(&site, name)), Web::start());
    let delegate = |path: &str, token| {
        ann.send("POST", &format!("{REST}/{path}"), &[("x-token-delegation", token)], b"")
    };
    let made = delegate("delegations?action=new&type=jwt", "Bearer first");
    let delegation = made.headers["location"].to_str().unwrap().rsplit('/').next().unwrap();
    web.require_token("first");
    let files = format!(
        r#"(inputFiles=(a "{}"))(outputFiles=(a "{}"))"#,
        web.offer("/in", "1"),
        web.url("/out")
    );
    let job = shell("until grep second $BEARER_TOKEN_FILE; do sleep 0.02; done", &files);
    let query = format!("&delegation_id={delegation}");
    assert_eq!(bob.post_jobs(&query, &job)[0]["status-code"], "500");
    assert_eq!(ann.post_jobs(&query, &job)[0]["id"], "1");
    ann.await_state("1", "RUNNING");
    web.require_token("second");
    assert_eq!(delegate(&format!("delegations/{delegation}?action=renew"), "second").status, 200);
    ann.await_state("1", "FINISHED");
    assert_eq!(web.file("/out").unwrap(), b"1");
    site.ok("gm-wait 1");
    assert_eq!(
        site.ok("cat control/jobs/0/1/proxy; stat -Lc ' %a' control/jobs/0/1/proxy"),
        "second 600"
    );
    assert_eq!(ann.act("delegations", "1")["delegation_id"][0], delegation);

    let delete = format!("delegations/{delegation}?action=delete");
    assert_eq!([&bob, &ann].map(|it| it.rest("POST", &delete, "").status), [404, 202]);
    assert_eq!(
        site.ok("grep -rlx second control/delegations control/work/delegations control/log; :"),
        ""
    );
}
