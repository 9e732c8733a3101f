//! Runtime environments, locally and on stand-ins for batch systems.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::conformance::site_with;
use crate::support::rte::{check, install};
use crate::support::standin::StandIn;
use crate::support::web::Web;
use crate::support::{Site, TWO_CORES, is_alive, parent_of, signal, wait_until};

fn site(top: &str, tables: &str) -> Site {
    Site::with_config(&format!("{top}\n{TWO_CORES}{tables}\n"))
}

#[test]
fn they_work_on_the_local_queue() {
    check(&Site::new());
}

#[test]
fn they_work_on_a_stand_in_for_pbs() {
    let system = StandIn::new("pbs");
    check(&site_with(&system.stanza()));
}

#[test]
fn they_work_on_a_stand_in_for_htcondor_with_file_transfer() {
    let system = StandIn::new("htcondor");
    check(&site_with(&(system.stanza() + "file_transfer = true")));
}

#[test]
fn a_warning_signal_to_the_batch_script_reaches_the_program() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    install(&site, "TAG", "");
    let job = "trap \"exit 5\" USR1; echo $$ >job.pid; while :; do sleep 0.02; done";
    let id = site.ok(&format!("submit --rte TAG sh -c '{job}'"));
    signal(parent_of(site.pid_of("job")), Signal::SIGUSR1);
    assert_eq!(site.await_end(&id)["exit_code"], 5);
}

#[test]
fn the_highest_version_that_fits_is_chosen_and_a_missing_one_refused() {
    let site = Site::new();
    for version in ["1.9", "1.10", "2.0"] {
        install(&site, &format!("APPS/X-{version}"), &format!("export V=${{V}}{version}"));
    }
    let chosen = |flags: &str| site.ok(&format!("submit --attach {flags} printenv V"));
    assert_eq!(chosen("--rte APPS/X-1.9"), "1.9");
    assert_eq!(chosen("--rte '>= APPS/X'"), "2.0");
    assert_eq!(chosen("--rte 'APPS/X>=1.9' --rte '<APPS/X-2' --rte '!=APPS/Y'"), "1.10");
    let offer = "this site has APPS/X-1.10, APPS/X-1.9, APPS/X-2.0";
    site.fails("submit --rte '>APPS/X-2' true", 1, offer);
    site.fails("submit --rte APPS/X true", 1, "\">=APPS/X\" takes the highest");
    site.fails("submit --rte env/proxy true", 1, "did you mean \"ENV/PROXY\"?");
    site.fails("submit --rte ../gridmill.toml true", 1, "no runtime environment fits");
    site.fails("submit --rte '!=APPS/X-2.0' true", 1, "this one has it");
    site.fails("submit --rte '' true", 2, "names no runtime environment");
    assert_eq!(site.json("queue --all --json").len(), 3);
}

#[test]
fn stage_0_changes_the_job_before_its_queue_judges_it() {
    let site = site("", "[queue.long]\nmax_cores = 2");
    let text = "[ $1 = 0 ] || return 0\r\njoboption_queue=long joboption_count=$2\r\n\
                joboption_memory=100 joboption_walltime=$((joboption_walltime * 2))\r\n\
                joboption_jobname=$joboption_jobname-$joboption_lrms joboption_disk=1\r\n\
                joboption_arg_0=printenv joboption_arg_1=FROM\r\n\
                joboption_runtime_1=MORE joboption_runtime_1_1=more\r\nexit 0\r\n";
    install(&site, "BIG", text);
    install(&site, "MORE", "export FROM=$2");
    site.fails("submit --wait -J j -t 1 --rte 'BIG 2' false", 0, "changed joboption_disk");
    let job = site.job("1");
    assert_eq!(
        json!(["queue", "cores", "memory_mb", "wall_time_s", "name"].map(|key| &job[key])),
        json!(["long", 2, 200, 120, "j-fork"])
    );
    assert_eq!(job["runtime_environments"][1], json!({"name": "MORE", "arguments": ["more"]}));
    assert_eq!(site.ok("show -o 1"), "more");
    site.fails("submit --rte 'BIG 3' true", 1, "can never run");
    site.fails("submit --rte 'BIG many' true", 1, "joboption_count cannot be \"many\"");
    site.fails("submit --rte 'BIG 0' true", 1, "cores must be at least 1");
}

#[test]
fn a_stage_0_that_fails_or_hangs_refuses_the_job() {
    let site = site("rte_timeout = \"1s\"", "");
    install(&site, "NO", "echo not for you; false");
    install(&site, "BROKEN", "if } then");
    install(&site, "HANGS", "echo $$ >hung.pid; sleep 100");
    site.fails("submit --rte NO true", 1, "runtime environment NO: stage 0 failed: not for you");
    site.fails("submit --rte BROKEN true", 1, "yntax error");
    site.fails("submit --rte HANGS true", 1, "did not end within 1s");
    let pid = site.pid_of("hung");
    wait_until("the script has gone", || !is_alive(pid));
    assert_eq!(site.ok("queue --all --no-header"), "");
}

#[test]
fn defaults_come_last_and_parameters_from_the_configuration() {
    let top = "default_rtes = [\"D-1 usual\"]\nrte_dirs = [\"rte/site\", \"rte/other\"]";
    let site = site(top, "[rte.P]\nparameters = { N = 7 }\n[rte.GONE]");
    let text =
        "# description: Has two\n# param:N:int:1:A number\n# param:M:a,b:b:\nexport V=$V$N$M";
    install(&site, "site/P-1", text);
    install(&site, "other/P-1", "false");
    install(&site, "other/D-1", "export V=$V,$2");
    install(&site, "other/.hidden", "");
    assert_eq!(site.ok("submit --attach printenv V"), ",usual");
    assert_eq!(site.ok("submit --attach --rte P-1 printenv V"), "7b,usual");
    assert_eq!(site.ok("submit --attach --rte 'D-1 own' printenv V"), ",own");

    let rows = site.json("gridmill rte --json");
    assert_eq!(rows.len(), 6);
    assert_eq!(json!([rows[0]["name"], rows[0]["default"]]), json!(["D-1", true]));
    assert_eq!(rows[5]["parameters"][0]["value"], "7");
    site.fails("gridmill rte", 0, "[rte.\"GONE\"] names no runtime environment");
    let shown = site.ok("gridmill rte '>=P'");
    assert!(shown.contains("N = \"7\" (int) A number") && shown.ends_with(text), "{shown}");
    assert!(site.ok("gridmill config").contains("N = \"7\""));

    for (setting, error) in [("N = \"x\"", "a whole number"), ("Z = 1", "it has N, M")] {
        site.configure(&format!("{top}\n{TWO_CORES}[rte.P-1.parameters]\n{setting}"));
        site.ok("gridmill reload");
        site.fails("submit --rte P-1 true", 1, error);
        site.fails("gridmill rte", 1, error);
    }
}

#[test]
fn a_queue_can_be_limited_to_the_programs_of_some() {
    let tables = "[queue.app]\nallowed_rtes = [\"APP\"]\n[rte.APP]\nprograms = [\"echo\"]";
    let site = site("", tables);
    install(&site, "APP-1", "# programs: printenv\nexport FROM=app");
    install(&site, "OTHER", "# programs: true");
    site.write_program("printenv", "#!/bin/sh\necho not the one\n");
    let submit = "submit --attach -p app --rte APP-1";
    let printed = site.ok(&format!("MINE=1 PATH=$PWD:$PATH {submit} printenv"));
    assert!(printed.contains("FROM=app") && !printed.contains("MINE"), "{printed}");
    assert_eq!(site.ok(&format!("{submit} echo hello")), "hello");
    let web = Web::start();
    web.require_token("sesame");
    site.write("token", "sesame");
    let url = web.offer("/in", "data");
    site.write("job", format!("&(executable=echo)(arguments=grid)(inputFiles=(in {url}))"));
    assert_eq!(site.ok(&format!("BEARER_TOKEN_FILE=token {submit} -f job")), "grid");
    for (rest, error) in [
        ("true", "have printenv, echo, not true"),
        ("./printenv", "not ./printenv"),
        ("--wrap printenv", "may not bring a script"),
        ("--export PATH=. printenv", "may not set variables"),
        ("--batch-option=-x printenv", "may not give batch options"),
        ("--rte OTHER true", "the job asks for OTHER"),
    ] {
        site.fails(&format!("{submit} {rest}"), 1, error);
    }
    site.fails("submit -p app printenv", 1, "ask for one with --rte");
    assert_eq!(site.job(&site.ok("submit -p app,local true"))["queue"], "local");
}

#[test]
fn nodes_and_batch_options_from_stage_0_reach_the_batch_system() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    install(&site, "FAST", "joboption_nodeproperty_0='-l place=scatter'");
    site.ok("submit --hold -c 6 --rte ENV/FOUR-CORES-PER-NODE --rte FAST sh -c 'cat \"$GRIDMILL_DIR\"/batch/q/*.sh'");
    assert_eq!(site.job("1")["cores"], 8);
    site.ok("gm-ctl release 1 && gm-wait 1");
    let asked = system.calls().join("\n") + &site.ok("show -o 1");
    assert!(asked.contains("select=2:ncpus=4") && asked.contains("place=scatter"), "{asked}");
}

#[test]
fn a_stand_in_for_apptainer_is_given_the_image_and_the_command() {
    let site = site("", "[rte.\"ENV/APPTAINER\".parameters]\nAPPTAINER_OPTIONS = \"--nv -e\"");
    site.write_program("apptainer", "#!/bin/sh\nprintf '%s|' \"$@\"\n");
    let submit = "PATH=$PWD:$PATH submit --attach --rte";
    let printed = site.ok(&format!("{submit} 'ENV/APPTAINER \"$(id) x.sif\"' /in/there 'a b'"));
    assert!(printed.starts_with("exec|--nv|-e|--bind|"), "{printed}");
    assert!(printed.ends_with("|$(id) x.sif|/in/there|a b|"), "{printed}");
    site.fails(&format!("{submit} ENV/APPTAINER true"), 1, "name an image");
}

#[test]
fn a_job_without_a_credential_cannot_have_the_proxy() {
    let line = "X509_USER_PROXY=none BEARER_TOKEN_FILE=none submit --rte ENV/PROXY true";
    Site::new().fails(line, 1, "found no credential");
}
