//! Mistakes get a message that names the cause, and leave nothing half made.

use crate::support::Site;

#[test]
fn a_refused_job_names_the_cause_and_leaves_nothing() {
    let site = Site::unconfigured();
    site.write("binary", b"\x7fELF\0\0");
    site.write("job.xrsl", "&(executable=/bin/true)");
    site.write_program("orphan", "#!/no/such/shell\n");
    let cases = [
        ("nonesuch", 1, "not found: nonesuch"),
        ("./nonesuch", 1, "No such file"),
        ("'echo a | wc'", 1, "--wrap"),
        ("./binary", 1, "not executable"),
        ("/etc", 1, "a directory"),
        ("./orphan", 1, "/no/such/shell"),
        ("job.xrsl", 1, "with -f"),
        ("-f orphan", 1, "submit it without -f"),
        ("", 2, "no command"),
        ("-p locl true", 1, "unknown queue \"locl\"; did you mean \"local\""),
        ("-t soon true", 2, "not a time"),
        ("--mem 8X true", 2, "not a size"),
        ("--array 9-1 true", 2, "backwards"),
        ("--array 1-10000001 true", 2, "limit of 10000000"),
        ("--begin 1/2/27 true", 2, "YYYY-MM-DD"),
        ("--gpus 1.5 true", 2, "whole number"),
        ("-c 0 true", 2, "zero"),
        ("-c 100000 true", 1, "needs 100000 cores, but node"),
        ("--mem 900T true", 1, "of memory, but node"),
        ("-N 2 true", 1, "2 nodes"),
        ("--after 5 true", 1, "no job 5"),
        ("-o /no/such/directory/out true", 1, "No such file"),
        ("-o binary/out true", 1, "Not a directory"),
        ("-o . true", 1, "Is a directory"),
        ("-i nonesuch true", 1, "nonesuch"),
        ("-D nonesuch true", 1, "nonesuch"),
        ("--each-line /dev/null true", 1, "no lines"),
        ("--script /dev/zero", 1, "limit of 16 MiB"),
    ];
    for (arguments, code, message) in cases {
        site.fails(&format!("submit {arguments}"), code, message);
        assert!(!site.control.exists(), "{arguments}");
    }
}

#[test]
fn a_typo_in_the_configuration_is_named_with_its_line() {
    let site = Site::with_config("[node]\n\ncoers = 2\n");
    for line in [
        "submit true",
        "gridmill start",
        "gridmill run",
        "gridmill reload",
        "gridmill check",
        "gm-nodes",
    ] {
        site.fails(line, 1, "line 3: unknown key \"coers\"; did you mean \"cores\"?");
    }
    assert_eq!(site.ok("ls control"), "gridmill.toml");
}

#[test]
fn one_bad_id_is_reported_and_the_rest_proceed() {
    let site = Site::new();
    site.ok("submit -H true; submit -H true; submit -H -a 1-3 true");
    site.fails("cancel 1 99 2", 1, "no job 99");
    site.fails("cancel x 3.1", 1, "\"x\" is not a job id");
    site.fails("cancel 3.9", 1, "no such task");
    site.fails("cancel 3@elsewhere", 1, "this site is");
    site.fails("cancel", 2, "--all");
    for command in ["show", "show --status", "show --stdout", "gm-wait", "queue", "gm-ctl hold"] {
        site.fails(&format!("{command} 99"), 1, "no job 99");
    }
    // No usable id must never come to mean every job.
    site.ok("cancel - </dev/null");
    site.fails("cancel --state held x", 1, "not a job id");
    assert_eq!(site.ok("queue --tasks --quiet"), "3.2\n3.3");
}

#[test]
fn what_goes_wrong_only_at_the_start_fails_the_job_with_the_cause() {
    let site = Site::new();
    site.write_program("gone", "true");
    site.ok("submit -H ./gone; submit -H -o out/log true; rm gone; touch out; gm-ctl release 1 2");
    for (id, why) in [("1", "gone: No such file"), ("2", "out/log: Not a directory")] {
        assert_eq!(site.await_end(id)["cause"], "start");
        assert!(site.ok(&format!("show --errors {id}")).contains(why));
    }
}

#[test]
fn a_write_that_fails_half_way_submits_nothing() {
    let site = Site::new();
    site.ok("gridmill stop; submit true");
    site.write("big", "#".repeat(2 << 20));
    site.fails("ulimit -f 1024; submit big", 1, "nothing was submitted");
    assert_eq!(site.ok("submit true; gridmill check; queue --quiet"), "2\n1\n2");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let site = Site::new();
    site.write("control/format", r#"{"version":2}"#);
    for line in ["queue", "submit true", "gridmill check"] {
        site.fails(line, 1, "has format 2");
    }
}
