//! Errands against local files and a web server that misbehaves.

#[allow(dead_code)]
#[path = "../../../tests/support/web.rs"]
mod web;

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use web::{Fault, Web, content};

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);
const SIZE: usize = 300_000;

struct Rig {
    mover: Mover,
    config: Config,
    root: TempDir,
    web: Web,
    log: Arc<Mutex<String>>,
    jobs: AtomicU64,
}

fn fetch(inputs: Value) -> Work {
    Work::Fetch(serde_json::from_value(inputs).unwrap())
}

fn one(source: &str) -> Work {
    fetch(json!([{"name": "in", "source": source}]))
}

fn deliver(outputs: &Value, succeeded: bool) -> Work {
    Work::Deliver { outputs: serde_json::from_value(outputs.clone()).unwrap(), succeeded }
}

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let met = crate::sys::wait::until(PATIENCE, || Ok::<_, ()>(condition().then_some(())));
    assert_eq!(met, Ok(Some(())));
}

impl Rig {
    fn new(staging: &str, cache: &str) -> Rig {
        let text =
            format!("[cache]\nkeep_free = 0\n{cache}\n[staging]\nretry_delay = 0\n{staging}");
        let (config, root) = (Config::parse(&text, "").unwrap(), TempDir::new().unwrap());
        let mover = Mover::start(&config, root.path()).unwrap();
        Rig { mover, config, root, web: Web::start(), log: Arc::default(), jobs: 100.into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|_| "absent".into())
    }

    fn logged(&self, part: &str) -> bool {
        self.log.lock().unwrap().contains(part)
    }

    fn cache(&self) -> Cache {
        Cache::new(&self.config.cache, self.root.path())
    }

    fn errand(&self, job: u64, work: Work) -> Errand {
        let log = self.log.clone();
        Errand {
            confinement: None,
            id: JobId::whole(job),
            owner: "ann".into(),
            priority: 0,
            directory: self.path(&job.to_string()),
            environment: Vec::new(),
            umask: 0o027,
            work,
            log: Arc::new(move |line| *log.lock().unwrap() += &format!("{line}\n")),
        }
    }

    fn begin(&self, errand: Errand) -> Receiver<Result<(), Failure>> {
        let (tell, result) = mpsc::channel();
        self.mover.begin(errand, Box::new(move |it| drop(tell.send(it))));
        result
    }

    fn run(&self, job: u64, work: Work) -> Result<(), Failure> {
        self.begin(self.errand(job, work)).recv_timeout(PATIENCE).unwrap()
    }

    /// What a new job gets as `in`, or why it does not.
    fn get_as(&self, environment: &[&str], work: Work) -> Result<Vec<u8>, String> {
        let mut errand = self.errand(self.jobs.fetch_add(1, Ordering::Relaxed), work);
        errand.environment = environment.iter().map(|it| (*it).into()).collect();
        let path = errand.directory.join("in");
        let result = self.begin(errand).recv_timeout(PATIENCE).unwrap();
        assert_eq!(path.exists(), result.is_ok(), "{result:?}");
        result.map(|()| fs::read(path).unwrap()).map_err(|it| it.message)
    }

    fn get(&self, work: Work) -> Result<Vec<u8>, String> {
        self.get_as(&[], work)
    }

    /// Begins a download that stops after 100,000 bytes.
    fn stalled(&self, job: u64, path: &str) -> Receiver<Result<(), Failure>> {
        self.web.misbehave(path, [Fault::Stall(100_000)]);
        let result = self.begin(self.errand(job, one(&self.web.offer(path, content(SIZE)))));
        let is_there = |it: &(JobId, Progress)| it.0.job == job && it.1.bytes_done == 100_000;
        until(|| self.mover.progress().iter().any(is_there));
        result
    }
}

#[test]
fn local_trees_are_copied_and_only_what_changed_is_copied_again() {
    let rig = Rig::new("", "");
    rig.write("tree/a/b", "1");
    rig.write("tree/c d", "2");
    fs::create_dir(rig.path("tree/hollow")).unwrap();
    symlink("nowhere", rig.path("tree/broken")).unwrap();
    let url = format!("file://{}/c%20d", rig.path("tree").display());
    let inputs = json!([
        {"name": "t", "source": rig.path("tree")},
        {"name": "bin/x", "source": url, "executable": true, "checksum": "adler32:330033"},
        {"name": "spare", "source": rig.path("absent"), "optional": true},
    ]);
    rig.run(1, fetch(inputs.clone())).unwrap();
    assert_eq!(["1/t/a/b", "1/t/c d", "1/bin/x"].map(|it| rig.read(it)), ["1", "2", "2"]);
    let stat = |name| rig.path(name).metadata().unwrap();
    assert!(stat("1/t/hollow").is_dir() && stat("1/bin/x").mode() & 0o111 == 0o110);
    rig.write("tree/a/b", "33");
    rig.log.lock().unwrap().clear();
    rig.run(1, fetch(inputs)).unwrap();
    assert_eq!((rig.read("1/t/a/b"), rig.logged("fetched t/c d")), ("33".into(), false));
    assert!(rig.get(one("/dev/zero")).unwrap_err().contains("not a regular file"));
}

#[test]
fn small_files_are_fetched_again_after_a_loss_of_power_but_not_after_a_crash() {
    let rig = Rig::new("", "enabled = false");
    let url = rig.web.offer("/a", "whole");
    rig.run(1, one(&url)).unwrap();
    for (note, downloads) in [("synced", 1), (crate::sys::host::boot_id(), 1), ("another boot", 2)]
    {
        rig.write("1.fetched", note);
        rig.run(1, one(&url)).unwrap();
        assert_eq!((rig.web.downloads("/a"), rig.read("1.fetched")), (downloads, "synced".into()));
    }
}

#[test]
fn a_download_that_gains_ground_outlasts_the_retries() {
    let rig = Rig::new("retries = 1", "");
    rig.web.misbehave("/a", vec![Fault::Drop(50_000); 4]);
    assert!(rig.get(one(&rig.web.offer("/a", content(SIZE)))) == Ok(content(SIZE)));
    let last = rig.web.seen().pop().unwrap();
    assert_eq!(
        (last.header("range"), last.header("if-range").is_some()),
        (Some("bytes=200000-"), true)
    );
}

#[test]
fn a_cancelled_download_is_silent_and_is_not_joined_to_a_changed_file() {
    let rig = Rig::new("", "");
    let result = rig.stalled(1, "/a");
    assert_eq!(rig.mover.progress()[0].1.bytes, Some(SIZE as u64));
    assert_eq!(fs::read_dir(rig.path("1")).unwrap().count(), 0);
    rig.run(1, one(&rig.web.offer("/a", content(SIZE + 1)))).unwrap();
    assert_eq!(result.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    assert!(fs::read(rig.path("1/in")).unwrap() == content(SIZE + 1));

    let (result, began) = (rig.stalled(2, "/b"), Instant::now());
    drop(rig.mover);
    assert!(began.elapsed() < PATIENCE && result.try_recv().is_err());
}

#[test]
fn only_what_is_temporary_is_retried_and_secrets_stay_out_of_messages() {
    let rig = Rig::new("retries = 2", "");
    let url = rig.web.offer("/a", "1");
    rig.web.misbehave("/a", [403, 503, 503, 503].map(Fault::Status));
    let secret = url.replace("//", "//me:secret@") + "?authz=secret";
    let expected = format!("cannot fetch in: {url}: the server answered 403 Forbidden: as ordered");
    assert_eq!(rig.get(one(&secret)), Err(expected));
    assert!(rig.get(one(&secret)).unwrap_err().ends_with("as ordered (after 3 attempts)"));
    assert_eq!((rig.web.downloads("/a"), rig.logged("secret")), (4, false));
    assert_eq!(rig.web.seen()[0].header("authorization"), Some("Basic bWU6c2VjcmV0"));

    rig.web.misbehave("/a", [Fault::Busy(1)]);
    let (began, result) = (Instant::now(), rig.begin(rig.errand(1, one(&url))));
    assert_eq!(result.recv_timeout(PATIENCE), Ok(Ok(())));
    assert!(began.elapsed() >= Duration::from_secs(1) && rig.logged("trying again in 1s"));
}

#[test]
fn sizes_and_checksums_are_verified_and_replicas_tried() {
    let rig = Rig::new("", "enabled = false");
    let (good, bad) = (rig.web.offer("/good", "abc"), rig.web.offer("/bad", "abd"));
    for checksum in [
        "adler32:24d0127",
        "md5:900150983cd24fb0d6963f7d28e17f72",
        "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    ] {
        let replicas = [&bad, &good];
        let input = json!({"name": "in", "source": rig.web.url("/gone"), "replicas": replicas, "checksum": checksum});
        assert_eq!(rig.get(fetch(json!([input]))), Ok(b"abc".into()));
    }
    let wrong = rig.get(fetch(json!([{"name": "in", "source": bad, "checksum": "adler32:1"}])));
    assert!(wrong.unwrap_err().ends_with("not adler32:00000001 (after 2 attempts)"));
    let wrong = rig.get(fetch(json!([{"name": "in", "source": good, "size": 4}])));
    assert!(wrong.unwrap_err().ends_with("it has 3 bytes, not 4"));
}

#[test]
fn a_token_follows_a_redirect_only_on_its_own_server() {
    let (mut rig, other) = (Rig::new("", "enabled = false"), Web::start());
    rig.config.staging.token_files.insert(rig.web.url("/"), "token".into());
    rig.mover = Mover::start(&rig.config, rig.root.path()).unwrap();
    rig.write("token", "site\n");
    rig.write("own", "file\n");
    let own = format!("BEARER_TOKEN_FILE={}", rig.path("own").display());
    for (variable, token) in [("BEARER_TOKEN=job", "job"), (&own, "file"), ("A=b", "site")] {
        rig.web.require_token(token);
        rig.web.misbehave("/a", [Fault::Redirect("b".into())]);
        rig.web.misbehave("/b", [Fault::Redirect(other.offer("/c", "far"))]);
        assert_eq!(rig.get_as(&[variable], one(&rig.web.url("/a"))), Ok(b"far".into()));
    }
    assert!(other.seen().iter().all(|it| it.header("authorization").is_none()));
    rig.web.misbehave("/a", vec![Fault::Redirect("a".into()); 20]);
    assert!(rig.get(one(&rig.web.url("/a"))).unwrap_err().contains("redirected more than"));
}

#[test]
fn an_owner_is_not_held_up_by_another_and_priority_orders_the_rest() {
    let rig = Rig::new("transfers = 1", "enabled = false");
    let _first = rig.stalled(1, "/slow");
    let [low, high] = [(2, 0, "/low"), (3, 9, "/high")].map(|(job, priority, path)| {
        rig.begin(Errand { priority, ..rig.errand(job, one(&rig.web.offer(path, "1"))) })
    });
    let other = Errand { owner: "bob".into(), ..rig.errand(4, one(&rig.web.offer("/bob", "1"))) };
    assert_eq!(rig.begin(other).recv_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(rig.mover.progress()[1].1.remark.as_deref(), Some("waits for other transfers"));
    rig.web.release();
    assert_eq!([low, high].map(|it| it.recv_timeout(PATIENCE)), [Ok(Ok(())), Ok(Ok(()))]);
    let order = Vec::from_iter(rig.web.seen().into_iter().map(|it| it.path));
    assert_eq!(order, ["/slow", "/bob", "/high", "/low"]);
}

#[test]
fn a_hit_needs_the_consent_of_the_source_and_an_unchanged_file() {
    let rig = Rig::new("", "");
    let url = rig.web.offer("/a", "old");
    rig.web.require_token("t");
    let get = |mode| {
        let input = json!([{"name": "in", "source": url, "cache": mode}]);
        let text = String::from_utf8(rig.get_as(&["BEARER_TOKEN=t"], fetch(input)).unwrap());
        format!("{} {}", text.unwrap(), rig.web.downloads("/a"))
    };
    assert_eq!(
        ["yes", "yes", "copy", "no", "renew"].map(get),
        ["old 1", "old 1", "old 1", "old 2", "old 3"]
    );
    rig.web.offer("/a", "new");
    assert_eq!(["invariant", "yes", "yes"].map(get), ["old 3", "new 4", "new 4"]);
    let entry = rig.cache().list().unwrap().remove(0).path;
    let altered = [b"N", &fs::read(&entry).unwrap()[1..]].concat();
    fs::write(entry, altered).unwrap();
    assert_eq!(["yes", "yes"].map(get), ["new 5", "new 5"]);
    for mode in ["yes", "invariant"] {
        let refused = rig.get(fetch(json!([{"name": "in", "source": url, "cache": mode}])));
        assert!(refused.unwrap_err().contains("403"));
    }
}

#[test]
fn a_huge_file_that_is_altered_before_the_cache_has_copied_it_is_fetched_again() {
    let (rig, huge) = (Rig::new("", ""), content(64 << 20));
    let url = rig.web.offer("/in", huge.clone());
    rig.web.misbehave("/in", [Fault::Stall(100_000)]);
    let result = rig.begin(rig.errand(1, one(&url)));
    until(|| rig.mover.progress().iter().any(|it| it.1.bytes_done == 100_000));
    // A job's write races with the cache's copy. This one, to the same file, is sure to win.
    let mut partials = fs::read_dir(rig.path("1.partial")).unwrap().map(|it| it.unwrap().path());
    let partial = partials.find(|it| it.extension().is_none()).unwrap();
    fs::File::options().write(true).open(partial).unwrap().write_all_at(b"mine", 0).unwrap();
    rig.web.release();
    result.recv_timeout(PATIENCE).unwrap().unwrap();

    for _ in 0..2 {
        assert!(rig.get(one(&url)).unwrap() == huge);
        assert_eq!(rig.web.downloads("/in"), 2);
    }
    assert!(rig.logged("it has been altered") && rig.logged("(cached)"));
}

#[test]
fn what_cannot_be_validated_is_not_kept_and_a_broken_cache_fails_nothing() {
    let rig = Rig::new("", "");
    rig.web.misbehave("/a", [Fault::Untagged]);
    let url = rig.web.offer("/a", "1");
    assert_eq!((rig.get(one(&url)), rig.cache().list().unwrap().len()), (Ok(b"1".into()), 0));
    fs::remove_dir_all(rig.path("cache")).unwrap();
    rig.write("cache", "in the way");
    assert_eq!((rig.get(one(&url)), rig.logged("without the cache")), (Ok(b"1".into()), true));

    let rig = Rig::new("", "max_wait = \"1s\"");
    let _stuck = rig.stalled(1, "/a");
    assert!(rig.get(one(&rig.web.url("/a"))) == Ok(content(SIZE)));
}

#[test]
fn cleaning_takes_the_least_recently_used_and_spares_what_is_in_use() {
    let rig = Rig::new("", "high_watermark = 1\nlifetime = \"1h\"");
    let get = |path| rig.get(one(&rig.web.offer(path, content(SIZE)))).map(drop).unwrap();
    let held = || {
        let urls = rig.cache().list().unwrap().into_iter().flat_map(|it| it.url);
        String::from_iter(urls.flat_map(|it| it.chars().last()))
    };
    ["/a", "/b", "/c", "/a", "/d"].into_iter().for_each(get);
    assert!(["ad", "da"].contains(&&*held()), "{}", held());

    rig.web.misbehave("/a", [Fault::Stall(0)]);
    let asked = rig.web.seen().len();
    let result = rig.begin(rig.errand(1, one(&rig.web.url("/a"))));
    until(|| rig.web.seen().len() > asked);
    rig.write("cache/notes", "not ours");
    assert_eq!((rig.cache().clean().unwrap().len(), held()), (1, "a".into()));
    assert!(rig.cache().list().unwrap()[0].in_use && rig.path("cache/notes").exists());
    rig.web.release();
    assert_eq!(result.recv_timeout(PATIENCE), Ok(Ok(())));

    let entry = fs::File::open(rig.cache().list().unwrap().remove(0).path).unwrap();
    entry.set_modified(std::time::SystemTime::now() - Duration::from_secs(4000)).unwrap();
    let rig = Rig { mover: Mover::start(&rig.config, rig.root.path()).unwrap(), ..rig };
    rig.get(one(&rig.web.offer("/e", "1"))).unwrap();
    assert_eq!(Vec::from_iter(rig.cache().list().unwrap().iter().map(|it| it.bytes)), [1]);
}

#[test]
fn outputs_go_where_and_when_they_are_due_and_only_once() {
    let rig = Rig::new("", "");
    for name in ["a", "d/e f", "stays", "listed", "two words", "own", "core"] {
        rig.write(&format!("1/{name}"), name);
    }
    rig.write("1/list", &format!("listed {}\r\n\ntwo\\ words\n", rig.web.url("/listed")));
    let outputs = json!([
        {"name": "a", "target": format!("{}/", rig.path("out").display())},
        {"name": "d", "target": rig.web.url("/d").replace("http", "dav")},
        {"name": ".", "target": rig.path("all")},
        {"name": "./stays"},
        {"name": "list", "list": true},
        {"name": "own", "target": rig.path("1/own")},
        {"name": "absent", "optional": true},
        {"name": "a", "target": rig.path("1/a/cannot"), "optional": true},
        {"name": "core", "target": rig.path("core"), "when": "failure"},
    ]);
    rig.run(1, deliver(&outputs, true)).unwrap();
    assert_eq!(
        ["out/a", "all/d/e f", "1/own", "core"].map(|it| rig.read(it)),
        ["a", "d/e f", "own", "absent"]
    );
    assert_eq!(rig.web.paths(), ["/d/e%20f", "/listed"]);
    assert!(rig.web.seen().iter().all(|it| it.path != "/d/e%20f"), "it was not renamed into place");
    let names =
        deliver::kept(&rig.path("1"), &serde_json::from_value::<Vec<_>>(outputs.clone()).unwrap());
    assert_eq!(names, ["a", "stays", "two words", "own"].map(PathBuf::from));

    let requests = rig.web.seen().len();
    rig.run(1, deliver(&outputs, true)).unwrap();
    rig.run(1, deliver(&outputs, false)).unwrap();
    assert_eq!((rig.web.seen().len(), rig.read("core")), (requests, "core".into()));
}

#[test]
fn a_wrong_output_fails_the_errand_but_not_the_others() {
    let rig = Rig::new("", "");
    rig.write("1/a", "new");
    rig.write("1/list", "../outside\n");
    rig.write("taken", "old");
    let absent = json!({"name": "absent", "when": "always"});
    let failure =
        rig.run(1, deliver(&json!([absent, {"name": "a", "target": rig.path("b")}]), true));
    assert_eq!(
        failure,
        Err(Failure { message: "it did not make absent".into(), is_missing: true })
    );
    assert_eq!(
        (rig.run(1, deliver(&json!([absent]), false)), rig.read("b")),
        (Ok(()), "new".into())
    );
    for (output, part) in [
        (json!({"name": "list", "list": true}), "list, line 1: \"../outside\" cannot name"),
        (json!({"name": "a", "target": rig.path("taken"), "keep_existing": true}), "it exists"),
        (
            json!({"name": "a", "target": rig.web.offer("/a", "old"), "keep_existing": true}),
            "it exists",
        ),
    ] {
        let failure = rig.run(1, deliver(&json!([absent, output]), true)).unwrap_err();
        assert!(failure.message.contains(part) && !failure.is_missing, "{failure:?}");
    }
    assert_eq!((rig.read("taken"), rig.web.file("/a")), ("old".into(), Some(b"old".into())));
}

#[test]
fn an_upload_is_redirected_or_refused_before_its_body() {
    let (rig, other) = (Rig::new("retries = 0", ""), Web::start());
    rig.write("1/a", &"x".repeat(SIZE));
    let outputs = json!([{"name": "a", "target": rig.web.url("/a")}]);
    rig.web.misbehave("/a", [Fault::Status(403), Fault::Redirect(other.url("/b"))]);
    assert!(rig.run(1, deliver(&outputs, true)).unwrap_err().message.contains("403 Forbidden"));
    rig.run(1, deliver(&outputs, true)).unwrap();
    assert_eq!(other.file("/b").map(|it| it.len()), Some(SIZE));
}

#[test]
fn copy_commands_are_retried_cached_and_stopped() {
    let rig = Rig::new(
        r#"stall_timeout = "2s"
        retries = 1
        [staging.scheme.x]
        get = ["sh", "-c", 'eval "$GET"', "{url}", "{file}"]
        stat = ["sh", "-c", 'echo "$VERSION"', "{url}"]
        permanent_exit_codes = [2]"#,
        "",
    );
    let get = |version, script: &str| {
        rig.get_as(&[version, &format!("GET={script}")], one("x://h/a?secret"))
    };
    assert_eq!(get("VERSION=1", "printf %s \"$0\" >\"$1\""), Ok(b"x://h/a?secret".into()));
    assert_eq!(get("VERSION=1", "exit 2"), Ok(b"x://h/a?secret".into()));
    let refused = get("VERSION=2", "echo 1 >\"$1\"; echo \"no $0\" >&2; exit 2");
    assert_eq!(refused, Err("cannot fetch in: x://h/a: sh exited with 2: no x://h/a".into()));
    let stalled = get("VERSION=2", "[ -e tried ] && exec sleep 60; : >tried; exit 1");
    assert!(stalled.unwrap_err().ends_with("sh stalled (after 2 attempts)"));

    let refusal = |files: Value| {
        let description = Description {
            outputs: serde_json::from_value(files).unwrap(),
            ..Description::default()
        };
        check(&rig.config, &description).unwrap_err().to_string()
    };
    assert!(refusal(json!([{"name": "a", "target": "x://h/a"}])).contains("has no put command"));
    assert!(refusal(json!([{"name": "a", "target": "y://h/a"}])).contains("nothing handles y://"));
}

#[test]
fn small_entries_share_files_and_are_each_found_renewed_and_cleaned() {
    let rig = Rig::new("", "");
    let input = |it| {
        let source = rig.web.offer(&format!("/{it}"), format!("text {it}"));
        json!({"name": format!("d/{it}"), "source": source})
    };
    let inputs = Value::from_iter((0..100).map(input));
    rig.run(1, fetch(inputs.clone())).unwrap();
    let listed = rig.cache().list().unwrap();
    assert!(listed.len() == 100 && listed.iter().all(|it| it.url.is_some()));
    let files = listed.iter().map(|it| it.path.metadata().unwrap().ino());
    assert_eq!(std::collections::HashSet::<u64>::from_iter(files).len(), 4);

    rig.web.offer("/7", "another text");
    for job in [2, 3] {
        rig.run(job, fetch(inputs.clone())).unwrap();
        for it in 0..100 {
            let expected =
                if it == 7 { ("another text".into(), 2) } else { (format!("text {it}"), 1) };
            assert_eq!(
                (rig.read(&format!("{job}/d/{it}")), rig.web.downloads(&format!("/{it}"))),
                expected
            );
        }
    }
    assert_eq!(rig.cache().clean().unwrap().len(), 100);
}
