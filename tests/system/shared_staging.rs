//! Staging in a shared site, where a deputy of each user moves that user's files.

use nix::sys::signal::Signal;

use crate::estate::{Estate, Person};
use crate::support::nginx::{Nginx, TOKEN};
use crate::support::web::{Fault, Web, content};
use crate::support::{TWO_CORES, eventually, is_alive, process_state, signal, wait_until};

const SIZE: usize = 3 << 20;

fn estate(staging: &str, cache: &str) -> Estate {
    Estate::start(&format!("{TWO_CORES}[staging]\n{staging}\n[cache]\nkeep_free = 0\n{cache}\n"))
}

fn deputies(user: Person) -> Vec<i32> {
    let pids = user.ok(&format!("pgrep -u {} -x gm-deputy || true", user.name));
    pids.lines().map(|it| it.parse().unwrap()).filter(|it| is_alive(*it)).collect()
}

fn deputy(user: Person) -> i32 {
    eventually("one deputy runs", || Some(<[i32; 1]>::try_from(deputies(user)).ok()?[0]))
}

/// Gives the job's id and its `errors`.
#[track_caller]
fn ends(site: &Estate, user: Person, line: &str, cause: Option<&str>) -> (String, String) {
    let id = user.ok(line);
    let (job, errors) = (site.await_end(&id), user.ok(&format!("show --errors {id}")));
    assert_eq!(job["cause"].as_str(), cause, "{line}: {errors}");
    (id, errors)
}

#[track_caller]
fn runs(site: &Estate, user: Person, line: &str) -> String {
    ends(site, user, line, None).1
}

#[track_caller]
fn fails(site: &Estate, user: Person, line: &str, part: &str) -> String {
    let (id, errors) = ends(site, user, line, Some("staging"));
    assert!(errors.contains(part), "{line}: no {part:?} in {errors}");
    id
}

/// Submits a job whose download stops after a mebibyte, until the server is released.
fn stalled(site: &Estate, user: Person, web: &Web, path: &str) -> String {
    let (url, original) = (web.offer(path, content(SIZE)), site.path("original"));
    site.write("original", content(SIZE));
    site.ok("chmod 644 original");
    web.misbehave(path, [Fault::Stall(1 << 20)]);
    let id = user.ok(&format!("submit --stage-in in={url} cmp in {}", original.display()));
    site.await_reason(&id, "1.00 MiB of 3.00 MiB");
    id
}

#[test]
#[ignore = "needs root, to make accounts"]
fn files_are_moved_as_their_user_with_their_groups() {
    let copy = "[staging.scheme.who]\nget = ['sh', '-c', 'id -un >$1', '{url}', '{file}']";
    let (site, web) = (estate(copy, ""), Web::start());
    let [_, user, outsider] = site.people();
    site.ok(&site.named("install -d -m 770 -g BLUE blue; echo ours >blue/in; chmod 644 blue/in"));
    let (url, back) = (web.offer("/in", "remote\n"), web.url("/out"));
    let line = format!(
        "submit --stage-in a=../blue/in --stage-in b={url} --stage-in c=who://x \
         --stage-out out=../blue/new/out --stage-out copy={back} --stage-out kept= \
         sh -c 'cat a b c >out; stat -c %U . a b c | uniq >kept; cp out copy'"
    );
    let (id, errors) = ends(&site, user, &line, None);
    assert!(errors.contains("fetched b from") && errors.contains("delivered out to"), "{errors}");
    let expected = format!("ours\nremote\n{}\n", user.name);
    assert_eq!(site.read("blue/new/out"), expected);
    assert_eq!(web.file("/out"), Some(expected.into()));
    assert_eq!(site.ok("stat -c %U blue/new blue/new/out | uniq"), user.name);
    let own = format!("$GRIDMILL_DIR/work/{}/0/{id}", user.name);
    assert_eq!(user.ok(&format!("find {own} -name kept -o -name out | wc -l")), "1");
    let got = user.ok(&format!("gm-get -o got {id} >&2; cat $(find got -name kept)"));
    assert_eq!(got, user.name);
    fails(&site, outsider, "submit --stage-out o=../blue/o touch o", "Permission denied");

    // After a failed delivery a rerun only delivers, and after a success it starts afresh.
    let line = "mkdir -m 500 shut; submit --stage-out o=shut/o sh -c \"echo >>$PWD/runs; mkdir o\"";
    let id = fails(&site, user, line, "Permission denied");
    let rerun = format!("gm-ctl rerun {id} && gm-wait {id} && test -d shut/o && wc -l <runs");
    assert_eq!(user.ok(&format!("chmod 700 shut; {rerun}")), "1");
    assert_eq!(user.ok(&rerun), "2");
    let own = format!("$GRIDMILL_DIR/work/{}/0/{id}", user.name);
    user.ok(&format!("test -d {own} && gm-ctl clean {id} && test ! -e {own}"));
    wait_until("the idle deputy has left", || deputies(user).is_empty());
}

#[test]
#[ignore = "needs root, to make accounts"]
fn names_links_and_pipes_gain_nothing_and_block_nothing() {
    let site = estate("transfers = 1", "");
    let [other, user, _] = site.people();
    other.ok("umask 077; echo secret >private");
    let private = site.path(other.name).join("private");
    // `submit` refuses what it can see to be wrong, so the link comes after it.
    let late = |make: &str, job: &str, target: &str| {
        format!(
            "rm -rf link; {make} link; id=$(submit --hold {job}) && rm -r link && \
             ln -s {target} link && gm-ctl release $id >&2 && echo $id"
        )
    };
    let input = |source: &str| late("touch", "--stage-in link true", source);
    for path in [private, site.control.join("control/format")] {
        let (parent, name) = (path.parent().unwrap(), path.file_name().unwrap());
        let job = format!("--stage-out o=link/{} touch o", name.display());
        let (before, path) = (std::fs::read(&path).unwrap(), path.to_str().unwrap());
        fails(&site, user, &input(path), "Permission denied");
        fails(&site, user, &late("mkdir", &job, parent.to_str().unwrap()), "Permission denied");
        ends(&site, user, &format!("submit --stage-out o=loot ln -s {path} o"), Some("staging"));
        assert_eq!(std::fs::read(path).unwrap(), before);
    }
    // The site's log, which a deputy inherits, is guarded by its directory and not by its mode.
    site.ok("find control/control -name '*.log' -exec chmod 666 {} +");
    for number in 0..8 {
        fails(&site, user, &input(&format!("/proc/self/fd/{number}")), "cannot fetch link");
        let line = format!("submit --stage-out o=loot ln -s /proc/self/fd/{number} o");
        ends(&site, user, &line, Some("staging"));
    }
    user.ok("test ! -e loot; mkfifo pipe");

    fails(&site, user, &input("pipe"), "not a regular file");
    let line = late("touch", "--stage-out o=link touch o", "pipe");
    fails(&site, user, &line, "not a regular file");
    fails(&site, user, "submit --stage-out o=loot mkfifo o", "not a regular file");
    let plant = "for it in attempt fetched delivered; do rm -f $PWD.$it; mkfifo $PWD.$it; done";
    let line = format!("echo 1 >in; submit --stage-in in --stage-out in=back sh -c '{plant}'");
    let (id, _) = ends(&site, user, &line, None);
    user.ok(&format!("rm back; gm-ctl rerun {id} && gm-wait --timeout 60s {id} && cmp in back"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_stopped_deputy_delays_only_its_user_and_goes_with_the_manager() {
    let (site, web) = (estate("transfers = 1", ""), Web::start());
    let [user, other, _] = site.people();
    let (id, pid) = (stalled(&site, user, &web, "/in"), deputy(user));
    user.ok(&format!("kill -STOP {pid}"));
    // More than its connection holds.
    let array =
        user.ok("touch in; BULK=$(printf %0100000d 0) submit --array 1-20 --stage-in in true");
    site.await_reason(&id, "does not answer");
    runs(&site, other, "touch in; submit --stage-in in --stage-out in=out true");
    user.ok(&format!("cancel {array}"));
    user.run(&format!("gm-wait --timeout 60s {array}"));
    assert_eq!(site.job(&format!("{array}.1"))["cause"], "cancelled");

    assert_eq!(process_state(pid), Some('T'));
    let manager = site.manager_pid().unwrap();
    signal(manager, Signal::SIGKILL);
    wait_until("both have gone", || !is_alive(manager) && !is_alive(pid));
    site.start_manager();
    assert_eq!(site.await_end(&id)["state"], "finished");
    assert_eq!(web.seen().last().unwrap().header("range"), Some("bytes=1048576-"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_killed_deputy_is_replaced_a_few_times() {
    let (site, web) = (estate("", ""), Web::start());
    let [user, ..] = site.people();
    let id = stalled(&site, user, &web, "/once");
    user.ok(&format!("kill -KILL {}", deputy(user)));
    assert_eq!(site.await_end(&id)["state"], "finished");

    let url = web.offer("/often", "content");
    web.misbehave("/often", vec![Fault::Stall(0); 4]);
    let id = user.ok(&format!("submit --stage-in in={url} true"));
    for count in 1..=4 {
        wait_until("it asks again", || web.downloads("/often") == count);
        user.ok(&format!("kill -KILL {}", deputy(user)));
    }
    assert_eq!(site.await_end(&id)["cause"], "staging");
    let errors = user.ok(&format!("show --errors {id}"));
    assert!(errors.contains("was killed or failed, 4 times"), "{errors}");
    user.ok(&format!("gm-ctl rerun {id} && gm-wait {id}"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_user_who_is_no_longer_allowed_gets_failed_jobs() {
    let (site, web) = (estate("", ""), Web::start());
    let [_, idle, busy] = site.people();
    let held = [idle, busy].map(|it| it.ok("touch in; submit --hold --stage-in in true"));
    stalled(&site, busy, &web, "/in");
    site.ok(&site.named("echo 'allow = [\"USER0\"]' >>control/shared.toml"));
    for id in held {
        site.ok(&format!("gm-ctl release {id}"));
        assert_eq!(site.await_end(&id)["cause"], "staging");
        assert!(site.ok(&format!("show --errors {id}")).contains("not in allow"));
    }
    wait_until("its deputy has gone", || deputies(busy).is_empty());
}

#[test]
#[ignore = "needs root, to make accounts"]
fn users_share_the_site_s_transfers() {
    let (site, web) = (estate("transfers = 4", ""), Web::start());
    let [first, second, _] = site.people();
    let submit = |user: Person, count: usize| {
        let inputs = (0..count).map(|number| {
            let path = format!("/{}/{number}", user.name);
            web.misbehave(&path, [Fault::Stall(1)]);
            format!("--stage-in {number}={} ", web.offer(&path, "12"))
        });
        user.ok(&format!("submit {} true", String::from_iter(inputs)))
    };
    let ids = [(first, 2), (second, 6)].map(|(user, count)| {
        let id = submit(user, count);
        site.await_reason(&id, &format!("0 of {count} files, 2 B"));
        id
    });
    // A whole further job gives any transfer beyond the share the time to begin.
    first.ok("submit --wait true");
    assert_eq!(web.seen().len(), 4);
    web.release();
    ids.iter().for_each(|id| assert_eq!(site.await_end(id)["state"], "finished"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn each_user_has_a_cache_that_no_other_can_alter() {
    let (site, web) = (estate("", ""), Web::start());
    let [first, second, third] = site.people();
    let line = format!("submit --stage-in in={} grep -q real in", web.offer("/in", "real"));
    for (user, downloads) in [(first, 1), (first, 1), (second, 2)] {
        runs(&site, user, &line);
        assert_eq!(web.downloads("/in"), downloads);
    }
    let counts = || site.people().map(|it| it.json("gridmill cache --json").len());
    assert_eq!(counts(), [1, 1, 0]);
    first.ok("gridmill cache --clean");
    assert_eq!(counts(), [0, 1, 0]);
    assert!(!first.ok("infoprovider --format prometheus").contains("cache_"));

    site.ok("mkdir -m 1777 caches");
    let place = site.path("caches");
    site.configure(&format!("{TWO_CORES}[cache]\nkeep_free = 0\ndirectory = {place:?}\n"));
    site.ok("gridmill reload");
    runs(&site, first, &line);
    assert!(runs(&site, first, &line).contains("(cached)"));
    first.ok(&format!(
        "cp -r ../caches/{0} ../caches/{1}; chmod -R 777 ../caches/{1}",
        first.name, third.name
    ));
    assert!(runs(&site, third, &line).contains("without the cache"));
    third.fails("gridmill cache", "with mode 700");
    site.ok("chmod -t caches");
    assert!(runs(&site, first, &line).contains("be sticky"));
}

#[test]
#[ignore = "needs root and nginx"]
fn the_site_s_authority_serves_all_and_its_token_those_who_can_read_it() {
    let (nginx, site) = (Nginx::start(), estate("", ""));
    let [member, _, outsider] = site.people();
    std::fs::write(nginx.path("in"), "guarded").unwrap();
    site.ok(&site.named(&format!(
        "install -m 644 {} control/control/ca.pem; echo {TOKEN} >token; chgrp BLUE token; chmod 640 token",
        nginx.authority().display()
    )));
    let (url, token) = (nginx.url("https", "in"), site.path("token"));
    site.configure(&format!(
        "{TWO_CORES}[staging]\nca_file = 'ca.pem'\ntoken_files = {{ {:?} = {token:?} }}\n",
        nginx.url("https", "")
    ));
    site.ok("gridmill reload");
    let line = format!("submit --stage-in in={url} grep -q guarded in");
    runs(&site, member, &line);
    let id = fails(&site, outsider, &line, "401");
    let errors = outsider.ok(&format!("show --errors {id}"));
    assert!(errors.contains("going without the site's token"), "{errors}");
    runs(&site, outsider, &format!("BEARER_TOKEN={TOKEN} {line}"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_job_cannot_fill_the_site_s_disk_with_lines() {
    let site = estate("", "");
    let [user, ..] = site.people();
    let job = serde_json::json!({
        "executable": "sh",
        "arguments": ["-c", "yes $(printf %06000d 0 | sed 's,00,a/,g')x | head -n 5000 >list"],
        "outputs": [{"name": "list", "list": true, "optional": true}],
    });
    site.write("job.json", job.to_string());
    site.ok("chmod 644 job.json");
    let id = user.ok("submit -f ../job.json");
    site.await_end(&id);
    let errors = site.read(&format!("control/control/jobs/0/{id}/errors"));
    assert!(errors.contains("are left out"), "{} bytes: {errors:.500}", errors.len());
    assert!(errors.len() < 17 << 20 && errors.lines().all(|it| it.len() < 4200));
}
