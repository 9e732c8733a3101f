//! `gridmill init`, and what `submit` says of a host or a request that does not fit its queue.

use crate::support::conformance::site_with;
use crate::support::standin::StandIn;
use crate::support::{Site, TWO_CORES, wait_until};

/// Only gridmill's commands, the stand-in's, and the few tools that they need.
fn on_front_end(site: &Site, system: &StandIn, line: &str) -> String {
    let tools = "for tool in /usr/bin/* /bin/*; do case ${tool##*/} in sbatch|qhost) ;; *) set -- \"$@\" $tool;; esac; done";
    site.ok(&format!(
        "[ -e tools ] || {{ mkdir tools; {tools}; ln -s \"$@\" tools 2>/dev/null; true; }}"
    ));
    format!("PATH=${{PATH%%:*}}:$PWD/tools; {}; {line}", system.setup())
}

#[test]
fn an_unconfigured_front_end_is_warned_of_until_init_has_made_its_queue() {
    let (system, site) = (StandIn::new("lsf"), Site::unconfigured());
    let run = |line: &str| site.ok(&on_front_end(&site, &system, line));
    assert!(
        run("submit --wait true 2>&1")
            .contains("LSF is installed here, but the job will run on this host")
    );
    assert_eq!(run("submit -p local true 2>&1"), "2");
    let said = run("gridmill init 2>&1");
    assert!(
        said.starts_with("default_queue = \"lsf\"\n\n[queue.lsf]\nbackend = \"lsf\"\nsetup = "),
        "{said}"
    );
    assert!(said.ends_with("LSF has 2 cores on 1 node"), "{said}");
    assert_eq!(run("submit --attach printenv GRIDMILL_QUEUE 2>&1"), "lsf");
    site.fails(&on_front_end(&site, &system, "gridmill init"), 1, "has a queue lsf already");
}

#[test]
fn init_keeps_what_the_file_has() {
    let site =
        Site::with_config(&format!("\u{feff}# Mine.\r\ndefault_queue = \"local\"\r\n{TWO_CORES}"));
    site.ok("gridmill init --backend Torque --name old.one");
    let config = site.json("gridmill config --json").remove(0);
    assert_eq!(
        [&config["default_queue"], &config["queue"]["old.one"]["backend"], &config["node"]["name"]],
        ["local", "torque", "n1"]
    );
    assert!(site.read("control/gridmill.toml").starts_with("# Mine."));
    site.fails("gridmill login old.one", 1, "is not reached over ssh");
}

#[test]
fn an_unknown_name_is_a_partition_only_where_the_default_queue_is_slurm() {
    let site = site_with("backend = \"slurm\"");
    site.ok("submit --hold -p debug true");
    assert_eq!(site.job("1")["queue"], "q");
    wait_until("it is in the description", || {
        site.read("control/jobs/0/1/description").contains("\"partition\":\"debug\"")
    });
    site_with("backend = \"pbs\"").fails("submit -p debug true", 1, "unknown queue \"debug\"");
}

#[test]
fn a_licence_that_the_pool_lacks_is_slurms_own_in_a_script_for_slurm() {
    let site = site_with("backend = \"slurm\"\n[resource.ours]\ntotal = 1");
    site.write("job.sh", "#!/bin/sh\n#SBATCH -L ours,theirs:2\ntrue\n");
    site.ok("submit --hold job.sh");
    assert_eq!(site.job("1")["resources"], "ours=1");
    wait_until("it is in the description", || {
        site.read("control/jobs/0/1/description").contains("\"--licenses=theirs:2\"")
    });
    site.fails("submit -p local job.sh", 1, "unknown resource \"theirs\"");
}

#[test]
fn a_directive_is_passed_to_its_own_system_or_named_in_a_warning() {
    let system = StandIn::new("pbs");
    let site = site_with(&system.stanza());
    site.write(
        "slurm.sh",
        "#!/bin/sh\n#SBATCH -p gpu --qos=long\necho $SLURM_JOB_ID $SLURM_SUBMIT_DIR\n",
    );
    let said = site.ok("submit --attach slurm.sh 2>&1");
    assert!(
        said.contains("ignored in queue q: #SBATCH --qos=long")
            && said.contains("queue, gpu, is not one of"),
        "{said}"
    );
    assert!(said.ends_with(&format!("\n1 {}", site.ok("pwd"))), "{said}");

    site.write(
        "pbs.sh",
        "#!/bin/sh\n#PBS -q main\n#PBS -J 3-4\necho $PBS_ARRAY_INDEX $PBS_JOBID\n",
    );
    assert_eq!(site.ok("submit --wait pbs.sh 2>&1"), "2");
    assert_eq!(
        site.ok("show -o 2.4"),
        format!("4 {}", site.job("2.4")["batch_id"].as_str().unwrap())
    );
    assert!(system.calls().iter().any(|call| call.contains("-q main")));
}

#[test]
fn what_a_system_cannot_be_asked_for_is_refused_at_once() {
    site_with("backend = \"htcondor\"").fails("submit --exclusive true", 1, "exclusive_option");
}
