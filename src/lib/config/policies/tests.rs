//! Whole policy files, and the settings, warnings and errors that come of them.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::*;
use crate::config::{Period, Policy, Reports, Source};
use crate::job::{Amount, Per};

const EXAMPLE: &str = include_str!("../../../../share/examples/lsb.globalpolicies");

/// Five lines, which declare the static `seat` and the dynamic `live`.
const DECLARED: &str =
    "Begin Resource\nRESOURCENAME TYPE INTERVAL\nseat Numeric ()\nlive Numeric 30\nEnd Resource\n";

fn parse(text: &str) -> Policies {
    Policies::parse(text, "f").unwrap()
}

fn error(text: &str) -> String {
    format!("{:#}", Policies::parse(text, "f").unwrap_err())
}

/// Semicolons in the body stand for line ends.
fn section(name: &str, body: &str) -> String {
    format!("Begin {name}\n{}\nEnd {name}\n", body.replace("; ", "\n"))
}

/// The first of the rows is on line 8.
fn mapped(rows: &str) -> String {
    DECLARED.to_owned() + &section("ResourceMap", &format!("RESOURCENAME LOCATION; {rows}"))
}

fn limits(policies: &Policies) -> Vec<String> {
    policies.limits.iter().map(|limit| format!("{}: {limit}", limit.name)).collect()
}

#[track_caller]
fn assert_warnings(policies: &Policies, starts: &[&str]) {
    let warnings = &policies.warnings;
    assert_eq!(warnings.len(), starts.len(), "{warnings:#?}");
    for (warning, start) in warnings.iter().zip(starts) {
        assert!(warning.starts_with(&format!("f, line {start}")), "{warning}");
    }
}

#[test]
fn the_example_is_read_without_a_warning() {
    let policies = parse(EXAMPLE);
    let solver = Resource {
        description: Some("Seats of the solver".into()),
        source: Some(Source::Elim),
        interval: Some(Period(30)),
        release: Some(false),
        ..Resource::default()
    };
    let db_conn = Resource {
        description: Some("Connections to the results database".into()),
        source: Some(Source::Fixed),
        total: Some(Amount::whole(20)),
        per: Some(Per::Core),
        release: Some(true),
        ..Resource::default()
    };
    assert_eq!(policies.resources, [("solver".into(), solver), ("db_conn".into(), db_conn)].into());
    let expected = [
        "seats_each: 8 db_conn, 2 solver for each user but nightly",
        "teaching: 64 cores, 262144 MiB for projects intro seminar together",
        "backlog: 500 jobs for each project",
    ];
    assert_eq!(limits(&policies), expected);
    assert_warnings(&policies, &[]);
}

#[test]
fn an_untidy_file_reads_as_a_clean_one() {
    let untidy = "\u{feff}BEGIN\treservationusage # first (of all
        method=per_task\nresource = db_conn\nend ReservationUsage

        begin resourcemap
        location\tresourcename
        ( 20 @ [ ALL ] ) db_conn#twenty
        [ all ] solver
        END RESOURCEMAP
        #if you need more, ask
        Begin Resource
        description release Interval consumable type resourcename increasing
        ( Seats of \\ # not (this
        # nor this
          the\tsolver ) no (30) YES NUMERIC solver -
        End Resource
        Begin Resource
        ResourceName = db_conn\nTYPE = numeric\nINTERVAL =\nRELEASE = y
        DESCRIPTION = Connections to the results database # a comment
        End Resource
        Begin Limit
        resource name per_user users
        ([ db_conn , 8 ][solver 2]) seats_each (~nightly)()
        End Limit
        Begin Limit
        name=teaching\nprojects = intro \\\n seminar\nslots=64\nmem=262144\nhosts=All
        End Limit
        Begin Limit\nEnd Limit
        Begin Limit\nNAME JOBS PER_PROJECT\nbacklog 500 ALL\nEnd Limit";
    for line_end in ["\n", " \r\n", "\r"] {
        assert_eq!(parse(&untidy.replace('\n', line_end)), parse(EXAMPLE));
    }
}

#[test]
fn a_description_keeps_its_punctuation() {
    let start = "RESOURCENAME = a; TYPE = Numeric; INTERVAL = 5; INCREASING = Y; DESCRIPTION =";
    for (written, read) in [
        ("(order #12 (of [0,1) # c", None),
        ("(order #12 (new) [x) # c", Some("order #12 (new) [x")),
        ("(a) and (b)", Some("(a) and (b)")),
        ("1) a = b", Some("1) a = b")),
    ] {
        let policies = Policies::parse(&section("Resource", &format!("{start} {written}")), "f");
        let resource = policies.ok().map(|it| it.resources["a"].clone());
        assert_eq!(resource.as_ref().and_then(|it| it.description.as_deref()), read);
        assert!(resource.is_none_or(|it| it.reports == Some(Reports::Used)));
    }
}

#[test]
fn an_error_shows_its_line_short_and_harmless() {
    assert_eq!(
        error(&mapped("saet (2@[all]) # \x1b[2J")),
        "f, line 8: \"saet\" is not declared; did you mean \"seat\"?\n    saet (2@[all]) # \\u{1b}[2J"
    );
    assert!(error(&"é".repeat(300)).ends_with(&format!("\n    {}", "é".repeat(200))));
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let resource = |body| section("Resource", body);
    let limit = |body| section("Limit", body);
    let usage = |body| DECLARED.to_owned() + &section("ReservationUsage", body);
    let cases = [
        ("\nSLOTS = 1".into(), "2: this is outside any section"),
        ("End Limit".into(), "1: this is outside any section"),
        ("\nBegin Limit\nJOBS = 1".into(), "2: this is never closed; add \"End Limit\""),
        ("Begin A\nBegin B\nEnd B".into(), "1: this is never closed; add \"End A\" before line 2"),
        ("Begin Limit\nEnd Resource".into(), "2: the section of line 1 must close with"),
        (resource("RESOURCENAME TYPE; a"), "3: this row has 1 cell, but line 2 names 2 columns"),
        (resource("a Numeric 30"), "2: \"30\" cannot name a column"),
        (resource("a Numeric"), "2: RESOURCENAME is missing"),
        (resource("RESOURCENAME TYPE type"), "2: there are two"),
        (resource("RESOURCENAME; a; a"), "4: a is already declared on line 3"),
        (resource("RESOURCENAME; 2a"), "3: \"2a\" cannot be the name of a resource"),
        (resource("RESOURCENAME = a; TYPE = Number"), "3: TYPE: write Numeric"),
        (resource("RESOURCENAME = a; INTERVAL = 0"), "3: INTERVAL: write whole seconds"),
        (resource("RESOURCENAME = a; release = maybe"), "3: RELEASE: write Y or N"),
        (mapped("seat (2@[all]"), "8: a \"(\" is never closed"),
        (mapped("seat (2@[all)"), "8: LOCATION: a \"[\" is never closed"),
        (mapped("seat 2@[all])"), "8: a \")\" closes nothing"),
        (mapped("seat (2[all])"), "8: LOCATION: write (20@[all])"),
        (mapped("seat (x@[all])"), "8: LOCATION: \"x\" is not an amount"),
        (mapped("seat ()"), "8: LOCATION is missing"),
        (mapped("seat [all]"), "8: seat has no INTERVAL, so it needs a total"),
        (mapped("live 2@[all]"), "8: live has an INTERVAL"),
        (mapped("live [all]; live [all]"), "9: live is already mapped on line 8"),
        (usage("RESOURCE = seat; METHOD = PER_RACK"), "8: METHOD: write PER_JOB"),
        (usage("RESOURCE METHOD; seat PER_JOB; seat PER_HOST"), "9: seat already has a METHOD"),
        (section("Distribute", "POLICY; even; fair"), "4: the policy of all resources is already"),
        (limit("USERS = all"), "2: limit \"line 2\" has no amount"),
        (limit("NAME USERS JOBS; a - 1"), "3: limit \"a\" has no consumer"),
        (limit("USERS = a; PER_USER = b; JOBS = 1"), "3: give either USERS"),
        (limit("JOBS = 1; PER_USR = a"), "3: unknown key \"PER_USR\"; did you mean \"PER_USER\"?"),
        (limit("JOBS = 1; jobs = 2"), "3: jobs is already given on line 2"),
        (limit("USERS = a; b"), "3: write KEY = value"),
        (limit("USERS = all ~ a; JOBS = 1"), "2: USERS: \"~\" is not a name"),
        (limit("USERS = a; JOBS = 1.5"), "3: JOBS: write a whole number"),
        (limit("USERS = a; MEM = lots"), "3: MEM: write MiB"),
        (limit("USERS = a; RESOURCE = [a] [b]"), "3: RESOURCE: write [NAME,AMOUNT]"),
        (limit("USERS = a; RESOURCE = a=1 a=2"), "3: RESOURCE: a is capped twice"),
    ];
    for (text, start) in cases {
        assert!(error(&text).starts_with(&format!("f, line {start}")), "{}", error(&text));
    }
}

#[test]
fn what_cannot_be_booked_is_left_out_with_one_warning() {
    let rows = "RESOURCENAME TYPE CONSUMABLE; a Boolean -; b String -; c Numeric N; d - Y";
    let map = section("ResourceMap", "RESOURCENAME LOCATION; a [h1]; b (linux@[all])");
    let policies = parse(&(section("Resource", rows) + &map));
    assert!(policies.resources.is_empty());
    let expected = ["3: a is ignored", "4: b is ignored", "5: c is ignored", "6: d is ignored"];
    assert_warnings(&policies, &expected);
}

#[test]
fn one_pool_is_kept_and_several_are_not() {
    let kept = Some(Amount::whole(4));
    for (location, total, warning) in [
        ("(4@[h1 h2])", kept, "8: the host list of seat is ignored"),
        ("4@[all ~h1]", kept, "8: the host list of seat is ignored"),
        ("(4@[Default])", None, "8: seat is ignored"),
        ("(4@[h1] 2@[others])", None, "8: seat is ignored"),
    ] {
        let policies = parse(&mapped(&format!("seat {location}")));
        assert_eq!(policies.resources.get("seat").map(|it| it.total), total.map(Some));
        assert_warnings(&policies, &[warning]);
    }
    let unmapped = parse(DECLARED);
    assert_eq!(unmapped.resources.keys().join(" "), "live seat");
    assert_warnings(&unmapped, &["3: seat has no total; give it one with `gres set`"]);
}

#[test]
fn a_policy_for_one_resource_wins_over_the_general_one() {
    let general = section("DistributePolicy", "NAME = all; DISTRIBUTE_POLICY = Competitive");
    let specific = section("resource_distribution", "RESOURCES RESOURCE_POLICY; (seat x) EVENLY");
    for text in [general.clone() + &specific, specific + &general] {
        let policies = parse(&(mapped("seat 1@[all]") + &text));
        assert_eq!(policies.resources["seat"].policy, Some(Policy::Even));
        assert_eq!(policies.resources["live"].policy, Some(Policy::Compete));
        let warning = policies.warnings.iter().exactly_one().unwrap();
        assert!(warning.contains("the policy of \"x\" is ignored"), "{warning}");
    }
}

#[test]
fn resource_caps_have_several_spellings() {
    for caps in ["[a,2] [b,0.5]", "([a, 2], [b 0.5])", "a=2 b = 0.5", "a:2,b:0.5", "[a=2] b:0.5"] {
        let policies = parse(&section("Limit", &format!("QUEUES = q r ~r; RESOURCE = {caps}")));
        assert_eq!(limits(&policies), ["line 2: 2 a, 0.5 b for queues q r together but r"]);
    }
}

#[test]
fn an_unsupported_amount_is_skipped_and_an_unsupported_consumer_drops_the_limit() {
    let rows = "NAME HOSTS PER_HOST APPS JOBS MEM SWP; a all - - 1 50% -; b all - - - - 10; \
                c (all ~h) - - 1 - -; d - all - 1 - -; e all - x 1 - -";
    let policies = parse(&section("Limit", rows));
    assert_eq!(limits(&policies), ["a: 1 jobs for everyone together"]);
    let expected = [
        "3: gridmill has no MEM as a percentage, so that part of limit \"a\" is ignored",
        "4: gridmill has no SWP, so all of limit \"b\" is ignored",
        "5: limit \"c\" is ignored",
        "6: limit \"d\" is ignored",
        "7: limit \"e\" is ignored",
    ];
    assert_warnings(&policies, &expected);
}

#[test]
fn nothing_is_ignored_in_silence() {
    let text = [
        section("GlobalFairshare", "PARTICIPANTS = q@a q@b"),
        section("Limits", "anything ( at all"),
        section("ReservationUsage", "RESOURCE = other; METHOD = PER_HOST"),
        section("Resource", "RESOURCENAME TYPE INTERVAL RELAESE; a Numeric 5 N"),
        section("Distribution", "POLICY = random; WEIGHT = 2"),
        "#INCLUDE \"more\"\n".into(),
        section("Limit", "USERS = a; #if time(8:00-18:00); JOBS = 1; #else; JOBS = 9; #endif"),
    ];
    let policies = parse(&text.concat());
    let expected = [
        "1: GlobalFairshare is ignored",
        "4: unknown section \"Limits\" is ignored; did you mean \"Limit\"?",
        "8: the METHOD of \"other\" is ignored",
        "12: unknown key \"RELAESE\" is ignored; did you mean \"RELEASE\"?",
        "16: POLICY = \"random\" is ignored",
        "17: unknown key \"WEIGHT\" is ignored",
        "19: #include is ignored",
        "22: the time condition is ignored",
        "23: JOBS is ignored in favour of line 25",
    ];
    assert_warnings(&policies, &expected);
    assert_eq!(policies.resources.keys().join(" "), "a");
    assert_eq!(limits(&policies), ["line 21: 9 jobs for users a together"]);
}

#[test]
fn large_files_are_read_or_refused_quickly() {
    let started = Instant::now();
    assert!(error(&"\n".repeat(MAX_TEXT_BYTES + 1)).contains("limit of 1 MiB"));
    let rows = (0..40_000).map(|n| format!("r{n} Numeric 5\n")).join("");
    let many = section("Resource", &format!("RESOURCENAME TYPE INTERVAL; {rows}"));
    assert_eq!(parse(&many).resources.len(), 40_000);
    let deep = section("Limit", &format!("USERS = {}", "(# \\\n".repeat(200_000)));
    assert!(error(&deep).starts_with("f, line 2: a \"(\" is never closed"));
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_damaged_file_gives_valid_settings_or_names_a_line() {
    let lines = EXAMPLE.lines().filter(|line| !line.starts_with('#')).join("\n");
    let valid = lines + "\n" + &section("Distribute", "RESOURCE = solver; POLICY = even");
    let strays = "()[]@#\\=~,-%: \n\r\té\u{a0}\u{feff}\x1b09".chars().collect_vec();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut chars = valid.chars().collect_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..chars.len() - 3);
            let stray = random.bool().then(|| strays[random.usize(..strays.len())]);
            chars.splice(at..at + random.usize(..4), stray);
        }
        let text: String = chars.into_iter().collect();
        match Policies::parse(&text, "f") {
            Ok(policies) => policies.resources.values().for_each(|it| it.validate().unwrap()),
            Err(error) => {
                let message = format!("{error:#}");
                assert!(message.starts_with("f, line ") && !message.contains('\x1b'), "{message}");
                assert_eq!(message.lines().count(), 2, "{message}");
            }
        }
    }
}
