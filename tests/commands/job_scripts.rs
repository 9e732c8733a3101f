//! Scripts that were written for a batch system, and the flags that go with batch queues.

use std::fs;

use serde_json::{Value, json};

use crate::support::Site;

/// A site whose user's home is `home`, with `job.sh`.
fn site_with(script: &str) -> Site {
    let site = Site::new();
    fs::create_dir(site.path("home")).unwrap();
    site.write("job.sh", script);
    site
}

const SUBMIT: &str = "HOME=$PWD/home submit";

#[track_caller]
fn check_understood(site: &Site, arguments: &str, expected: Value) {
    let job = site.json(&format!("submit --dry-run --json {arguments}")).remove(0);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(job[key], *value, "{key} with {arguments}");
    }
}

fn here(site: &Site) -> String {
    site.ok("pwd")
}

#[test]
fn a_slurm_array_finds_its_own_variables_and_not_its_submitters() {
    let site = site_with(
        "#!/bin/sh\n#SBATCH -J fit -c 2 # both\n#SBATCH --array=3-7:4 -D home -o %x.%A_%a\n\
         echo $SLURM_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR $PWD $1\n",
    );
    site.ok("SLURM_JOB_ID=99 SLURM_ARRAY_TASK_ID=99 submit --wait job.sh x");
    let here = here(&site);
    assert_eq!(site.read("home/fit.1_7"), format!("1.7 7 2 {here} {here}/home x\n"));
    site.write("plain.sh", "#SBATCH -t 1\necho ${SLURM_ARRAY_TASK_ID-unset}");
    assert_eq!(site.ok("SLURM_ARRAY_TASK_ID=99 submit --attach plain.sh"), "unset");
}

#[test]
fn a_pbs_job_starts_at_home_and_writes_where_it_was_submitted() {
    let site = site_with(
        "#PBS -N fit -J 1-2 -l select=1:ncpus=2 -S /bin/sh\r\n#PBS -o out.^array_index^\r\n\
         echo $PWD $PBS_O_WORKDIR $PBS_JOBID $PBS_ARRAY_INDEX $NCPUS\r\necho oops >&2\r\n",
    );
    site.ok(&format!("SHELL=/missing {SUBMIT} --wait job.sh"));
    let here = here(&site);
    assert_eq!(site.read("out.2"), format!("{here}/home {here} 1[2] 2 2\n"));
    assert_eq!(site.read("fit.e1.2"), "oops\n");
}

#[test]
fn a_grid_engine_job_runs_under_its_shell_and_joins_its_streams_in_a_directory() {
    let site = site_with(
        "#!/no/such/shell\n#$ -S /bin/sh -N fit -j y\n\
         echo $JOB_ID $SGE_TASK_ID $NSLOTS $SGE_O_WORKDIR >&2\n#$ -o logs -pe smp 2\n",
    );
    site.ok(&format!("mkdir home/logs && {SUBMIT} --wait job.sh"));
    assert_eq!(site.read("home/logs/fit.o1"), format!("1 undefined 2 {}\n", here(&site)));
    site.ok("submit --wait --array 4 -D . -o 'out.$JOB_ID.$TASK_ID' job.sh");
    assert!(site.read("out.2.4").starts_with("2 4 2 "));
}

#[test]
fn an_lsf_script_from_standard_input_appends_to_its_output() {
    let site = site_with(
        "#BSUB -J fit[5-6] -n 2 -o out_%J_%I\necho $LSB_JOBID $LSB_JOBINDEX $LSB_DJOB_NUMPROC $LS_SUBCWD\n",
    );
    site.write("out_1_6", "before\n");
    site.ok("submit --wait <job.sh");
    assert_eq!(site.read("out_1_6"), format!("before\n1 6 2 {}\n", here(&site)));
}

#[test]
fn flags_override_our_lines_which_override_the_systems() {
    let site = site_with(
        "#GM -J ours -t 90s\n#SBATCH -J theirs -t 5 -p big -N 2 --ntasks-per-node=4 --mem-per-cpu=10\n\
         #SBATCH --gres=gpu:a100:1 --qos=high\n#GM --retries 2\n",
    );
    let directives = json!({"dialect": "slurm", "queue": "big", "passed": ["--qos=high"]});
    let alone = json!({"name": "ours", "wall_time_s": 90, "retries": 2, "queue": "big", "cores": 8,
        "memory_mb": 80, "gpus": 2, "gpu_type": "a100", "directives": directives});
    check_understood(&site, "job.sh", alone);
    let flagged = json!({"name": "mine", "queue": "local", "cores": 12, "memory_mb": 120, "gpus": 0,
        "gpu_type": null, "directives": directives});
    check_understood(&site, "-J mine -p local -N 1 -c 3 -G 0 job.sh", flagged);

    site.write("slots.sh", "#BSUB -n 32 -R 'span[ptile=16] rusage[mem=9/task]'\n");
    check_understood(&site, "-c 2 slots.sh", json!({"cores": 2, "nodes": null, "memory_mb": 18}));
    check_understood(&site, "-R 'rusage[mem=5]' slots.sh", json!({"cores": 32, "memory_mb": 5}));
}

#[test]
fn what_a_dry_run_prints_describes_the_same_job() {
    let site =
        site_with("#PBS -l select=2:ncpus=3:mem=1gb -j oe -o out -m e\n#GM --batch-option=-x\n");
    let first = site.ok("submit --dry-run --json job.sh | tee job.json");
    assert_eq!(site.ok("submit --dry-run --json -f job.json 2>&1"), first);
    site.write("bare.json", r#"{"executable": "job.sh", "hold": true}"#);
    site.fails("submit -f bare.json", 0, "the #PBS lines of job.sh are not read");
}

#[test]
fn directives_are_found_far_into_an_executable_script() {
    let site = Site::new();
    site.write_program(
        "long",
        format!("#!/bin/sh\n{}#SBATCH -J found\n", "# Licence.\n".repeat(2000)),
    );
    check_understood(&site, "./long", json!({"name": "found"}));
}

#[test]
fn mistakes_and_what_is_ignored_are_named_with_their_line() {
    let site = site_with("#!/bin/sh\n#SBATCH --wait\n#PBS -q a\ntrue\n");
    site.fails("submit job.sh", 0, "warning: job.sh: line 2: --wait is ignored: to wait");
    site.fails("submit --dry-run job.sh", 0, "job.sh: line 3: #PBS is ignored");
    for (line, message) in [
        ("#SBATCH --mem=lots", "bad.sh: line 2: --mem=lots: \"lots\" is not a size"),
        ("#GM --mem lots", "bad.sh: line 2: invalid value 'lots'"),
        ("#GM --wait", "bad.sh: line 2: unexpected argument '--wait'"),
        ("#GM --mem 1\n#GM --mem-per-cpu 1", "bad.sh: its #GM lines: the argument"),
    ] {
        site.write("bad.sh", format!("#!/bin/sh\n{line}\n"));
        site.fails("submit bad.sh", 1, message);
    }
    site.write("wide.sh", "#\0$\0 \0-\0V\0");
    site.fails("submit --dry-run wide.sh", 0, "not a script in UTF-8");
    assert_eq!(site.json("queue --all --json").len(), 1);
}

#[test]
fn a_script_waits_for_jobs_by_name() {
    let site = site_with("#$ -cwd -hold_jid prep*\ncat prep_1.go\n");
    site.fails("submit job.sh", 0, "no job named prep* is there to wait for");
    site.await_end("1");
    let parent = site.submit_gated("prep_1", "");
    let child = site.ok("submit job.sh");
    site.await_reason(&child, &parent);
    site.open_gate("prep_1", 3);
    assert_eq!(site.await_end(&child)["state"], "finished");

    site.write("lsf.sh", "#BSUB -w done(prep_1)\ntrue\n");
    assert_eq!(site.await_end(&site.ok("submit lsf.sh"))["cause"], "dependency");
    site.write("lsf.sh", "#BSUB -w done(other)\ntrue\n");
    site.fails("submit lsf.sh", 1, "you have no job of that name");
}

#[test]
fn a_scripts_licences_are_booked_in_the_pool() {
    let site = site_with("#SBATCH -L solver:2\necho $GRIDMILL_RESOURCES\n");
    site.write("lsf.sh", "#BSUB -R 'rusage[mem=100,solver=1]'\necho $LSB_EXEC_RUSAGE\n");
    site.ok("gres set solver 2");
    assert_eq!(site.ok("submit --attach job.sh; submit --attach lsf.sh"), "solver=2\nsolver 1");
}

#[test]
fn flags_for_batch_queues_reach_the_description() {
    let site = Site::new();
    let flags =
        "-N 2 --ntasks-per-node 3 --gres gpu:a100:2 --batch-option '-C x' --batch-option --y";
    let expected = json!({"processes": 6, "cores": 6, "gpus": 4, "gpu_type": "a100",
        "batch_options": ["-C x", "--y"]});
    check_understood(&site, &format!("{flags} true"), expected);
    let expected = json!({"gpus": 3, "gpu_type": "h100", "scratch": true});
    check_understood(&site, "-N 2 --gpus h100:3 --scratch true", expected);
}

#[test]
fn staged_files_are_named_from_where_the_job_is_submitted() {
    let site = Site::new();
    let at = |name: &str| format!("{}/{name}", here(&site));
    let job = json!({"executable": "true", "directory": "/",
        "inputs": [{"name": "j", "source": "./k"}, {"name": "b", "source": "old"}]});
    site.write("job.json", job.to_string());
    let flags = "--stage-in d/a/ --stage-in b=/c --stage-out e --stage-out f/g=h/ -f job.json";
    let expected = json!({
        "inputs": [{"name": "j", "source": at("k")}, {"name": "a", "source": at("d/a")},
            {"name": "b", "source": "/c"}],
        "outputs": [{"name": "e", "target": at("e")},
            {"name": "f/g", "target": at("h/g")}],
    });
    check_understood(&site, flags, expected);
    site.fails("submit --stage-in missing true", 1, "cannot read the job's input from");
    site.fails("submit --stage-in .. true", 2, "write NAME=PATH");
    site.fails("submit --stage-out ../x true", 1, "cannot name a file in the job's own directory");
    site.fails("submit --stage-in a=none://h/a true", 1, "nothing handles none://");
}
