//! Each system's directives, and the descriptions that they give.

use serde_json::{Value, json};

use super::*;
use crate::job::{Bytes, Description};

fn reading(script: &str) -> Result<Reading> {
    read(script.as_bytes(), "2027-01-31T12:30:00+00:00[UTC]".parse().unwrap())
}

/// Each part of `lines` between ` ; ` is a directive.
fn script(mark: &str, lines: &str) -> String {
    lines.split(" ; ").map(|line| format!("{mark} {line}\n")).collect()
}

fn described(script: &str) -> (Description, Vec<String>) {
    let reading = reading(script).unwrap_or_else(|error| panic!("{script}{error:#}"));
    let mut job = reading.job.clone();
    reading.size.apply(&mut job).unwrap();
    reading.conclude(&mut job, |_, name| name.0 == b"logs");
    (job, reading.warnings)
}

/// `passed` and `warnings` are checked in every case, the other keys where they are given.
#[track_caller]
fn check(mark: &str, cases: &[(&str, Value)]) {
    for (lines, expected) in cases {
        let (job, warnings) = described(&script(mark, lines));
        let mut found = serde_json::to_value(&job).unwrap();
        found["passed"] = found["directives"]["passed"].clone();
        found["warnings"] = json!(Some(warnings.len()).filter(|count| *count > 0));
        let keys = expected.as_object().unwrap().keys().map(String::as_str);
        for key in keys.chain(["passed", "warnings"]) {
            assert_eq!(found[key], expected[key], "{key} of {mark} {lines}: {warnings:?}");
        }
    }
}

#[test]
fn slurm() {
    check(
        "#SBATCH",
        &[
            (
                "-Jfit -N2 --ntasks-per-node 4 -c3 --mem=1G --gres=gpu:A100:2",
                json!({"name": "fit", "nodes": 2, "processes": 8, "cores": 24, "memory_mb": 2048, "gpus": 4, "gpu_type": "A100"}),
            ),
            (
                "-n 10 --tasks-per-node=4 --gpus-per-task=1 --mem-per-gpu=1G",
                json!({"nodes": 3, "gpus": 10, "memory_mb": 10240}),
            ),
            ("-G 2 --cpus-per-gpu=6 --mem-per-cpu=100", json!({"cores": 12, "memory_mb": 1200})),
            ("-G 4 --ntasks-per-gpu=2", json!({"processes": 8, "cores": 8})),
            ("--mem=1G ; --mem-per-cpu=10 -N 2-4", json!({"memory_mb": 20, "nodes": 2})),
            (
                "--job='a #b' --part=p --time=1-2#day ; # --hold ; --out=a\\ b # it's",
                json!({"name": "a #b", "queue": "p", "wall_time_s": 93600, "stdout": "a b", "stderr": null, "hold": null}),
            ),
            (
                "-a 0-90:10%2 -d afterok:3_1 -H -b now+60 --no-requeue",
                json!({"array": "0-90:10%2", "dependency": "afterok:3.1", "hold": true, "begin": "2027-01-31T12:31:00.000Z", "requeue": false}),
            ),
            (
                "-L solver@db:2,viewer --export=NONE,A=1 --exclusive",
                json!({"resources": "solver=2,viewer=1", "clean_environment": true, "environment": {"A": "1"}, "exclusive": true}),
            ),
            (
                "-C 'a&b' --qos x --contiguous --exclusive=topo --gres=tmp:9G --signal=USR1@9",
                json!({"exclusive": null, "passed": ["-C 'a&b'", "--qos x", "--contiguous", "--exclusive=topo", "--gres=tmp:9G", "--signal=USR1@9"]}),
            ),
            (
                "--exclusive=mcs --mcs-label red -s",
                json!({"exclusive": "mcs", "mcs_label": "red", "oversubscribe": true}),
            ),
            (
                "--wait --wrap=x ; -M far ; --signal=B:USR1 ; --gres=gpu,tmp:1 --parsable",
                json!({"warnings": 5, "gpus": 1}),
            ),
        ],
    );
}

#[test]
fn grid_engine() {
    check(
        "#$",
        &[
            (
                "-l h_vmem=1G,h_rt=1::30 ; -pe smp 4-8 -cwd",
                json!({"cores": 4, "processes": null, "memory_mb": 4096, "wall_time_s": 3630, "directory": null}),
            ),
            (
                "-pe openmpi 6 -l h_vmem=1000m, h_rt=90,gpu=2",
                json!({"processes": 6, "memory_mb": 5724, "wall_time_s": 90, "gpus": 2, "directory": "~"}),
            ),
            (
                "-tc 2 -t 1-9:2 -o logs -e $HOME/e/",
                json!({"array": "1-9:2%2", "stdout": "logs/%x.o%A.%a", "stderr": "~/e/%x.e%A.%a", "open_mode": "append"}),
            ),
            (
                "-o host:out#file -N x ; -q a -q b",
                json!({"name": null, "queue": "a,b", "stdout": "out", "stderr": "%x.e%A"}),
            ),
            ("-j y -e err -o logs", json!({"stdout": "logs/%x.o%A", "stderr": "logs/%x.o%A"})),
            (
                "-hold_jid 3,prep ; -hold_jid_ad 4 -a 01010800 -p -5",
                json!({"dependency": "afterany:3,afterany:@prep,aftercorr:4", "begin": "2027-01-01T08:00:00.000Z", "priority": -5}),
            ),
            (
                "-N a -m e -clear -v A=1,B -V -w e",
                json!({"name": null, "environment": {"A": "1", "B": null}}),
            ),
            (
                "-P x -l arch=lx*,excl -soft -l h_rt=1 -hard -q q -binding set linear:2",
                json!({"queue": "q", "exclusive": true, "wall_time_s": null,
                "passed": ["-P x", "-l \"arch=lx*\"", "-soft -l h_rt=1 -hard", "-binding set linear:2"]}),
            ),
            ("-sync y -b y -now n -verify", json!({"warnings": 3})),
        ],
    );
}

#[test]
fn pbs() {
    check(
        "#PBS",
        &[
            (
                "-l select=2:ncpus=8:mpiprocs=2:ompthreads=4:mem=1gb:ngpus=1,walltime=10:00",
                json!({"nodes": 2, "cores": 16, "processes": 4, "memory_mb": 2048, "gpus": 2, "wall_time_s": 600,
                "environment": {"OMP_NUM_THREADS": "4"}, "directory": "~"}),
            ),
            (
                "-l place=pack:excl ; -l select=2:ncpus=2:mem=1mw:ngpus=1",
                json!({"nodes": 1, "cores": 4, "memory_mb": 16, "gpus": 2, "exclusive": true}),
            ),
            ("-l select=4", json!({"nodes": null, "cores": 4, "processes": 4})),
            ("-l select=4 -l place=scatter", json!({"nodes": 4, "cores": 4})),
            (
                "-l select=1:ncpus=2+3:ncpus=4:model=x",
                json!({"nodes": 4, "cores": 14, "warnings": 2}),
            ),
            (
                "-lnodes=2:ppn=4,pmem=1gb,walltime=1:00:00:00",
                json!({"nodes": 2, "processes": 8, "memory_mb": 8192, "wall_time_s": 86400}),
            ),
            ("-l mem=1048577,ncpus=3", json!({"memory_mb": 2, "cores": 3})),
            (
                "-Vh -joe -o $PBS_O_WORKDIR/o -t 1-4%2",
                json!({"hold": true, "stdout": "./o", "stderr": "./o", "array": "1-4%2"}),
            ),
            (
                "-j eo -o o -e e -a 0800",
                json!({"stdout": "e", "stderr": "e", "begin": "2027-02-01T08:00:00.000Z"}),
            ),
            (
                "-W depend=afterok:1.srv.org:2[].srv,afterany:3[4],group_list=g -J 1-4 -W max_run_subjobs=2",
                json!({"dependency": "afterok:1,afterok:2,afterany:3.4", "array": "1-4%2", "passed": ["-W group_list=g"]}),
            ),
            (
                "-v \"A='1,2'\", B=3 \\\n -N far",
                json!({"environment": {"A": "1,2", "B": "3"}, "name": "far"}),
            ),
            (
                "-m abe -l cput=1:00:00 -I -W block=true -k oe",
                json!({"passed": ["-m abe", "-l cput=1:00:00"], "warnings": 3}),
            ),
        ],
    );
}

#[test]
fn lsf() {
    check(
        "#BSUB",
        &[
            (
                "-J \"a[1-9:2,20]%3\" -W 1:30/host -q 'a b' -P p",
                json!({"name": "a", "array": "1-9:2,20%3", "wall_time_s": 5400, "queue": "a,b", "account": "p", "directory": null}),
            ),
            (
                "-R 'span[ptile=4] rusage[mem=1G/host]' ; -n8,16 -gpu num=2:gmodel=V100",
                json!({"nodes": 2, "cores": 8, "memory_mb": 2048, "gpus": 4, "gpu_type": "V100"}),
            ),
            ("-n 2 -R rusage[mem=100/task]", json!({"memory_mb": 200})),
            ("-n 2 -R rusage[mem=100] -M 1GB", json!({"memory_mb": 1024, "warnings": 1})),
            ("-M 4000", json!({"memory_mb": null, "passed": ["-M 4000"]})),
            (
                "-R \"select[a>1] rusage[tmp=9:duration=1, lic=2:duration=5, ngpus_physical=1] order[ut]\" -R rusage[x=1||y=1]",
                json!({"resources": "lic=2:duration=5m,x=1||lic=2:duration=5m,y=1", "gpus": 1,
                "passed": ["-R \"select[a>1] rusage[tmp=9] order[ut]\""]}),
            ),
            ("-o o", json!({"stdout": "o", "stderr": null, "open_mode": "append"})),
            (
                "-oo logs -eo e -env 'none'",
                json!({"stdout": "logs/%A.out", "open_mode": null, "clean_environment": true}),
            ),
            (
                "-w '(done(1) && exit(2[3])) && \"a\" && done(4[*])' -b 2:29:8:00",
                json!({"dependency": "afterok:1,afternotok:2.3,afterok:@a,aftercorr:4", "begin": "2028-02-29T08:00:00.000Z"}),
            ),
            (
                "-w 'ended(1)||started(2)' -rn -H",
                json!({"dependency": "afterany:1?after:2", "requeue": false, "hold": true}),
            ),
            (
                "-ext x -We 5 -B -N -app y -K -Is",
                json!({"stderr": null, "passed": ["-ext x", "-We 5", "-B", "-N", "-app y"], "warnings": 2}),
            ),
        ],
    );
}

#[test]
fn each_system_stops_reading_where_it_does() {
    for (mark, name, reads_on) in
        [("#SBATCH", "-J", false), ("#PBS", "-N", false), ("#$", "-N", true), ("#BSUB", "-J", true)]
    {
        let text = format!(
            "#!/bin/sh\n{mark} {name} early\n#{mark} {name} off\nrun\n{mark} {name} late\n"
        );
        let (job, warnings) = described(&text);
        assert_eq!(job.name.unwrap(), if reads_on { "late" } else { "early" });
        let warning = format!("line 5: {mark} is ignored: it follows a command");
        assert_eq!(warnings, Vec::from_iter((!reads_on).then_some(warning)));
    }
    assert_eq!(described(" #SBATCH -J a").1, ["line 1: #SBATCH is ignored: it is indented"]);
    assert_eq!(described(":\n #PBS -N a").0.name.unwrap(), "a");
}

#[test]
fn a_script_that_writes_job_scripts_is_not_one() {
    assert_eq!(first_mark(b"#!/usr/bin/env bash\nset -e\n#BSUB -J a"), Some("#BSUB"));
    for text in [
        "#!/bin/sh\nbsub <<END\n#BSUB -J a\nEND",
        "#!/usr/bin/python\ntext = '''\n#$ -N a\n'''",
        "#$Id: x$\n#$ ----\n#$ - a list\n#PBS is what we use\n# SBATCH -J a",
    ] {
        assert_eq!(first_mark(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn the_first_system_counts_and_the_others_are_named() {
    let (job, warnings) =
        described("#GM -H\n#PBS -N a\n#SBATCH -J b\n#SBATCH nonsense\n#SBATCH -c 2\n");
    assert_eq!((job.name(), job.cores), ("a".into(), None));
    let expected = "line 3 and 1 more: #SBATCH is ignored: the script is read as one for PBS, \
        whose directives come first";
    assert_eq!(warnings, [expected]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        ("#SBATCH --time=soon", "--time=soon: \"soon\" is not a time"),
        ("#SBATCH --mem 4 G", "\"G\" is not an option"),
        ("#SBATCH --ntasks-per=2", "--ntasks-per could be"),
        ("#SBATCH -c", "-c lacks a value"),
        ("#SBATCH -c 0", "at least 1"),
        ("#SBATCH -J 'a", "the quote ' is not closed"),
        ("#SBATCH \u{2013}time=1", "typographic dash"),
        ("#$ -l h_rt=1:30", "could be H:M or M:S"),
        ("#$ -pe smp", "lacks a value"),
        ("#PBS -l mem=4xb", "is not a size"),
        ("#PBS -l select=4000000000+4000000000", "cannot be counted"),
        ("#PBS -W depend=before:1", "cannot be honoured"),
        ("#PBS -a 02300800", "is not a time to begin"),
        ("#BSUB -W 1:00:00", "write minutes or H:M"),
        ("#BSUB -w 'exit(1,>2)'", "cannot be honoured"),
        ("#BSUB -R rusage[mem=1", "a ] is missing"),
    ];
    for (line, expected) in cases {
        let error = format!("{:#}", reading(&format!("#!/bin/sh\n\n{line}\n")).err().unwrap());
        assert!(error.starts_with("line 3: ") && error.contains(expected), "{line}: {error}");
    }
    for text in ["#$ -V\n".repeat(1001), format!("#$ -N {}", "a".repeat(70_000))] {
        assert!(reading(&text).err().unwrap().to_string().contains("past the limit"));
    }
}

#[test]
fn the_shell_is_the_one_that_its_system_would_use() {
    let cases = [
        ("#!/bin/sh\n#$ -S h:/a,/bin/bash", "#!/bin/bash\n#$ -S h:/a,/bin/bash"),
        ("#!/bin/bash -l\n#$ -S /bin/bash", "#!/bin/bash -l\n#$ -S /bin/bash"),
        ("#!/bin/perl\n#PBS -S /bin/bash", "#!/bin/perl\n#PBS -S /bin/bash"),
        ("#PBS -S /a@h,/bin/bash", "#!/bin/bash\n#PBS -S /a@h,/bin/bash"),
        ("#PBS -V", "#!/login\n#PBS -V"),
        ("#BSUB -x", "#BSUB -x"),
    ];
    for (text, expected) in cases {
        assert_eq!(
            reading(text).unwrap().runnable(text.into(), Some("/login")),
            expected.as_bytes()
        );
    }
}

#[test]
fn placeholders_mean_what_their_system_means() {
    let cases = [
        ("#BSUB -x", "%J_%I.%%J", "%A_%a.%%J"),
        ("#SBATCH -H", "%J_%I.%t", "%J_%I.0"),
        ("#$ -V", "$JOB_NAME.${JOB_ID}.$TASK_ID.$X", "%x.%A.%a.$X"),
        ("#PBS -V", "o.^array_index^.$PBS_JOBID", "o.%a.%j"),
    ];
    for (text, theirs, ours) in cases {
        assert_eq!(in_our_notation(&described(text).0, &theirs.into()), Bytes::from(ours));
    }
}

#[test]
fn no_mixture_of_words_causes_a_panic() {
    let words = "-l -R -W -w -n -pe -a -b -J -t -o -v -gpu --gres= -Vé é \\ ' \" [ ] : , = + 0 1 \
        4294967295 select= nodes= ppn= mem= rusage[ span[ptile= depend= afterok: done( gpu / \n";
    let words = Vec::from_iter(words.split(' ').chain([" "; 12]));
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for mark in ["#SBATCH", "#PBS", "#BSUB", "#$"].repeat(5000) {
        let rest =
            String::from_iter((0..random.usize(..8)).map(|_| words[random.usize(..words.len())]));
        if let Ok(reading) = reading(&format!("{mark} {} {rest}", words[random.usize(..14)])) {
            accepted += usize::from(reading.size.apply(&mut Description::default()).is_ok());
        }
    }
    assert!((1000..19_000).contains(&accepted), "{accepted}");
}
