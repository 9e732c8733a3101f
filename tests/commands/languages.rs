//! Grid descriptions through `submit -f`, and URLs in the staging flags.

use serde_json::{Value, json};

use crate::support::{Site, eventually};

/// The job as the site keeps it, less the directory that it was submitted from.
fn accepted(site: &Site, description: &str) -> Value {
    site.write("job", description);
    let id = site.ok("submit --hold -f job");
    let path = site.control.join(format!("jobs/0/{id}/description"));
    let text = eventually("the job is stored", || {
        std::fs::read_to_string(&path).ok().filter(|text| text.ends_with('\n'))
    });
    let text = text.replace(&(site.ok("pwd") + "/"), "");
    serde_json::from_str::<Value>(&text).unwrap()["description"].take()
}

#[test]
fn a_grid_job_brings_its_program_and_input_and_keeps_its_output() {
    let site = Site::new();
    let job = accepted(&site, "&(executable=./run)(stdin=in)(stdout=out)(join=yes)(cpuTime=2)");
    let inputs = json!([{"name": "run", "source": "run", "executable": true},
        {"name": "in", "source": "in"}]);
    assert_eq!(job["inputs"], inputs);
    assert_eq!(job["outputs"], json!([{"name": "out", "optional": true, "when": "always"}]));
    assert_eq!(job["wall_time_s"], 120);

    let job = accepted(&site, "&(executable=./run)(inputFiles=(run other))");
    assert_eq!(job["inputs"], json!([{"name": "run", "source": "other", "executable": true}]));
    site.fails("echo '&(executable=absent)' | submit -f -", 1, "cannot read the job's input from");
    site.write("twice", "&(inputFiles=(a job)(./a job))");
    site.fails("submit -f twice", 1, "two inputs have the name");
}

#[test]
fn a_variable_in_the_program_is_expanded_where_the_job_runs() {
    let site = Site::new();
    site.write(
        "job",
        r#"&(executable="$TOOLS/sh")(arguments=-c "exit 7")(environment=(TOOLS /bin))"#,
    );
    site.run("submit --wait -f job").code(7);
}

#[test]
fn wildcards_in_an_input_sandbox_match_local_files() {
    let site = Site::unconfigured();
    site.ok("mkdir '[d]' && cd '[d]' && touch a.dat b.dat .c.dat e.txt");
    site.write("job", r#"Executable = "/bin/true"; InputSandbox = {"*.dat"};"#);
    let job = site.json("cd '[d]' && submit --dry-run --json -f ../job").remove(0);
    let names = Vec::from_iter(job["inputs"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(names, ["a.dat", "b.dat"]);
    site.fails("submit --dry-run -f job", 1, "no file matches");
}

#[test]
fn errors_and_warnings_name_the_file() {
    let site = Site::unconfigured();
    site.write("a.xrsl", "&(disk=1)\n");
    site.fails("submit --dry-run -f a.xrsl", 0, "warning: a.xrsl: line 1: disk is ignored");
    site.write("b.xrsl", "&(disk=1)\n(count 2)\n");
    let said = "b.xrsl: line 2, column 8: expected \"=\", not '2'\n  (count 2)\n         ^";
    site.fails("submit --dry-run -f b.xrsl", 1, said);
}

#[test]
fn the_staging_flags_take_urls() {
    let site = Site::unconfigured();
    let line = "submit --dry-run --json --stage-in 'https://h/a%20b?c=d#adler32=1f' \
        --stage-in 'e=s3://k;cache=no/f' --stage-in file:///g --stage-out kept= \
        --stage-out 'd/h i=https://h;overwrite=no/to/' true";
    let job = site.json(line).remove(0);
    let inputs = json!([
        {"name": "a b", "source": "https://h/a%20b?c=d", "checksum": "adler32:0000001f"},
        {"name": "e", "source": "s3://k/f", "cache": "no"}, {"name": "g", "source": "/g"}]);
    let outputs = json!([{"name": "kept", "when": "always"},
        {"name": "d/h i", "target": "https://h/to/h%20i", "keep_existing": true}]);
    assert_eq!([&job["inputs"], &job["outputs"]], [&inputs, &outputs]);
    for (flag, message) in [
        ("--stage-in https://h", "write NAME="),
        ("--stage-in https://h/a#md5=0", "not a checksum"),
        ("--stage-in 'https://h;threads=2/a'", "have no effect"),
        ("--stage-out https://h/a", "write NAME=URL"),
    ] {
        site.fails(&format!("submit --dry-run {flag} true"), 2, message);
    }
}

#[test]
fn a_program_that_was_saved_on_windows_runs() {
    let site = Site::new();
    site.write("run.sh", "#!/bin/sh\r\nexit 7\r\n");
    site.run("echo '&(executable=run.sh)' | submit --wait -f -").code(7);
}

#[test]
fn errors_keep_the_secrets_of_a_url_and_a_replaced_value_is_named() {
    let site = Site::unconfigured();
    let url = "http://u:SECRET@localhost;nonsense=1/p?t=SECRET";
    site.write("job", format!("&(inputFiles=(a \"{url}\"))"));
    for flags in [
        format!("--stage-in 'a={url}' true"),
        format!("--stage-out 'a={url}' true"),
        "-f job".into(),
    ] {
        let said = site.ok(&format!("! submit {flags} 2>&1"));
        assert!(said.contains("***@localhost") && !said.contains("SECRET"), "{said}");
    }
    for job in ["&(count=2)(Count=3)", r#"Executable="/a";executable="/b";"#] {
        let said = site.ok(&format!("echo '{job}' | submit --dry-run -f - 2>&1"));
        assert!(said.contains("the last counts"), "{said}");
    }
}
