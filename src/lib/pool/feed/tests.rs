//! The feeder, with real scripts.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use itertools::Itertools;
use nix::sys::signal::{SigSet, Signal};
use tempfile::TempDir;

use super::*;
use crate::config::{Period, Source};

const DEADLINE: Duration = Duration::from_secs(30);

struct Rig {
    feeder: Feeder,
    news: mpsc::Receiver<String>,
    sources: Sources,
    directory: TempDir,
}

fn quick() -> Resource {
    Resource { interval: Some(Period(1)), timeout: Some(Period(2)), ..Resource::default() }
}

fn spell(source: &str, news: News) -> String {
    match news {
        News::Values { values, reports } => {
            let values = values.iter().map(|(name, value)| format!("{name}={value}")).join(" ");
            format!("{source}: {reports} {values}")
        }
        News::Licences { features, .. } => {
            let features = features.iter().map(|(name, feature)| match feature {
                Ok(feature) => format!("{name}={}", feature.in_use),
                Err(why) => format!("{name}: {why}"),
            });
            format!("{source}: {}", features.format(" "))
        }
        News::Fault(why) => format!("{source}: fault: {why}"),
    }
}

impl Rig {
    /// With the resources `a` and `b`.
    fn new(resource: Resource) -> Rig {
        let directory = TempDir::new().unwrap();
        let (sender, news) = mpsc::channel();
        let feeder = Feeder::start(move |source, news| _ = sender.send(spell(source, news)));
        let resources = ["a", "b"].map(|name| (name.into(), resource.clone())).into();
        let sources = Sources { directory: directory.path().into(), resources, own: [].into() };
        Rig { feeder, news, sources, directory }
    }

    fn running(resource: Resource, name: &str, text: &str) -> Rig {
        let mut rig = Rig::new(resource);
        rig.write(name, text);
        rig.update();
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Written by another process, or a parallel test's fork could keep it busy for writing.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        let mut install = Command::new("install");
        assert!(install.arg(self.path("draft")).arg(self.path(name)).status().unwrap().success());
    }

    fn own(&mut self, name: &str, resource: Resource) {
        self.sources.resources.insert(name.into(), resource);
        self.sources.own.insert(name.into());
    }

    fn update(&mut self) {
        self.feeder.update(&self.sources);
    }

    #[track_caller]
    fn next(&self) -> String {
        self.news.recv_timeout(DEADLINE).unwrap()
    }

    #[track_caller]
    fn expect(&self, part: &str) {
        let news = self.next();
        assert!(news.contains(part), "{news:?} lacks {part:?}");
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}

#[track_caller]
fn await_death(pids: &str) {
    let is_dead = |pid| {
        let stat = fs::read_to_string(Path::new("/proc").join(pid).join("stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    };
    assert!(!pids.trim().is_empty());
    let all_dead = || Ok::<_, ()>(pids.split_whitespace().all(is_dead).then_some(()));
    assert_eq!(wait::until(DEADLINE, all_dead), Ok(Some(())), "{pids} live on");
}

/// Counts its runs in `$run`.
const COUNT: &str = "echo >>runs; run=$(wc -l <runs)\n";

#[test]
fn a_script_with_no_interpreter_line_gets_what_lsf_would_give_it() {
    SigSet::from(Signal::SIGTERM).thread_block().unwrap();
    let mut rig = Rig::new(Resource::default());
    rig.own("fixed", Resource { source: Some(Source::Fixed), ..Resource::default() });
    let text = r#"echo "$LSF_RESOURCES|$LSF_MASTER|$ELIM_ABORT_VALUE" >seen
        sh -c 'kill -s TERM $$'; echo $? >>seen
        [ -t 1 ] && echo 1 a 5; until [ -e go ]; do sleep 0.02; done; echo 1 other 6; sleep 99"#;
    rig.write("elim.x", text);
    rig.update();
    assert_eq!(rig.next(), "elim.x: free a=5");
    assert_eq!(rig.read("seen"), "a b |Y|97\n143\n");
    rig.write("go", "");
    assert_eq!(rig.next(), "elim.x: free a=5 other=6");
}

#[test]
fn a_dead_script_is_restarted_ever_more_slowly() {
    let text = format!("#!/bin/sh\n{COUNT}echo 1 a $run; echo no route >&2; exit 3");
    let began = Instant::now();
    let rig = Rig::running(Resource::default(), "gres", &text);
    for run in 1..=3 {
        assert_eq!(rig.next(), format!("gres: total a={run}"));
        assert_eq!(rig.next(), "gres: fault: exited with status 3; it said: no route");
    }
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_hung_script_is_killed_and_its_successor_given_longer() {
    let text = format!("{COUNT}echo $$ >pid.$run; sleep 1.8; echo 1 a $run; sleep 99");
    let rig = Rig::running(quick(), "elim", &text);
    rig.expect("fault: hung");
    await_death(&rig.read("pid.1"));
    rig.expect("free a=");
}

#[test]
fn an_empty_variable_is_garbled_and_not_a_value() {
    let text = format!("{COUNT}[ $run = 1 ] || n=7; while :; do echo \"1 a $n\"; sleep 0.1; done");
    let rig = Rig::running(Resource::default(), "elim", &text);
    rig.expect("fault: garbled: \"a\" has no value");
    rig.expect("free a=7");
}

#[test]
fn one_shot_and_print_on_change_scripts_are_run_again_with_no_fault() {
    let rigs = ["printf '1 a %s' $run", "echo 1 a $run; sleep 99"]
        .map(|body| Rig::running(quick(), "gres.x", &format!("{COUNT}{body}")));
    for rig in rigs {
        (1..=3).for_each(|run| assert_eq!(rig.next(), format!("gres.x: total a={run}")));
    }
}

#[test]
fn the_abort_value_holds_until_the_resources_change() {
    let text =
        "echo >>runs; case $LSF_RESOURCES in *c*) echo 1 c 4 ;; *) exit $ELIM_ABORT_VALUE ;; esac";
    let mut rig = Rig::running(quick(), "elim.c", text);
    rig.write("elim.clock", "echo 1 a 1");
    for _ in 0..3 {
        rig.update();
        rig.expect("elim.clock");
    }
    assert_eq!(rig.read("runs"), "\n");
    rig.own("c", quick());
    rig.update();
    while rig.next() != "elim.c: free c=4" {}
}

#[test]
fn a_script_that_never_sleeps_is_held_back() {
    let began = Instant::now();
    let text = "echo $$ >pid; n=0; while :; do n=$((n + 1)); echo 1 a $n; done";
    let rig = Rig::running(Resource::default(), "elim", text);
    assert!((0..16).map(|_| rig.next()).all_unique());
    assert!(began.elapsed() >= Duration::from_millis(1500));
    let stat = fs::read_to_string(format!("/proc/{}/stat", rig.read("pid").trim())).unwrap();
    let hundredths: u64 = stat.split(' ').skip(13).take(2).flat_map(str::parse::<u64>).sum();
    assert!(Duration::from_millis(hundredths * 10) < began.elapsed() / 3, "{stat}");
}

#[test]
fn dropping_the_feeder_ends_even_stubborn_children_and_tells_nothing() {
    let text = "trap '' TERM; sleep 99 & echo $$ $! >pids; echo 1 a 1; wait";
    let rig = Rig::running(Resource::default(), "elim", text);
    rig.expect("a=1");
    let pids = rig.read("pids");
    drop(rig.feeder);
    await_death(&pids);
    assert_eq!(rig.news.try_iter().next(), None);
}

#[test]
fn edits_and_removals_are_followed() {
    let mut rig = Rig::running(Resource::default(), "gres.x", "echo 1 a 1; sleep 99");
    rig.expect("a=1");
    for (text, news) in [
        ("echo 1 a 22; sleep 99", "a=22"),
        ("#!/bin/sh\r\necho 1 a 3\r\n", "CRLF"),
        ("#!/no/such/shell\n", "cannot run it with /no/such/shell"),
    ] {
        rig.write("gres.x", text);
        rig.update();
        while !rig.next().contains(news) {}
    }
    fs::remove_file(rig.path("gres.x")).unwrap();
    rig.update();
    while !rig.next().contains("fault: it was removed") {}
}

#[test]
fn a_survey_names_what_would_run_and_what_cannot() {
    let mut rig = Rig::new(quick());
    fs::create_dir(rig.path("gres.d")).unwrap();
    for name in ["elim", "elim.user", "elim.x~", "elim.x.swp", "eliminate", "gres.y", "gres.d/elim"]
    {
        rig.write(name, "echo 0");
    }
    fs::write(rig.path("gres.plain"), "").unwrap();
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), rig.path("gres")).unwrap();
    for (name, script) in [("c", "gres.y"), ("d", "gres.d/elim"), ("e", "lost"), ("f", "eliminate")]
    {
        rig.own(name, Resource { script: Some(rig.path(script)), ..quick() });
    }
    rig.sources.own.remove("f");
    let served = Resource { source: Some(Source::Rlm), server: Some("1@east".into()), ..quick() };
    ["g", "h"].into_iter().for_each(|name| rig.own(name, served.clone()));

    let Survey { sources, warnings } = rig.sources.survey();
    let namesake = rig.path("gres.d/elim").display().to_string();
    assert_eq!(sources, [&namesake, "elim", "gres.y", "rlm 1@east"]);
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].contains("gres.plain is not executable"));
    assert!(warnings[1].contains("lost (the script of e) is missing"));
}

#[test]
fn one_query_serves_every_feature_and_a_failure_is_a_fault() {
    let mut rig = Rig::new(quick());
    let text = format!(
        r#"cd "${{0%/*}}"; {COUNT}case $run in
        1) echo 'Users of mesh: (Total of 9 licenses issued; Total of 2 licenses in use)'; exit 1 ;;
        2) echo 'Error getting status: Cannot connect' ;;
        *) echo $$ >>pids; sleep 99 ;;
        esac"#
    );
    rig.write("status", &text);
    let command = Some(format!("sh '{}'", rig.path("status").display()));
    let served = Resource { source: Some(Source::Flexlm), command, ..quick() };
    rig.own("a", Resource { feature: Some("mesh".into()), ..served.clone() });
    rig.own("mash", served);
    rig.update();
    rig.expect("flexlm a: a=2 mash: the server has no feature \"mash\"; did you mean \"mesh\"?");
    rig.expect("flexlm a: fault: Error getting status: Cannot connect");
    rig.expect("flexlm a: fault: no answer within 1s");
    await_death(&rig.read("pids"));
}
