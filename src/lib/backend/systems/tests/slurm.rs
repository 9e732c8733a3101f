//! Requests to Slurm, and the replies.

use super::*;

#[test]
fn requests_become_flags() {
    let slurm = &*system("slurm", "");
    assert_eq!(
        asked(slurm, Request { options: vec!["--qos=low"], gpu_type: Some("a100"), ..full() }),
        "#SBATCH --qos=low\nsbatch --parsable --no-requeue --export=ALL \
         '--output=/jobs/my dir/T.log' '--job-name=T' \
         '--partition=long' '--account=phys' '--ntasks=4' '--cpus-per-task=2' \
         '--nodes=2' '--ntasks-per-node=2' '--mem=4000M' '--time=91' \
         '--gres=gpu:a100:2' --exclusive T.sh"
    );
    assert_asks(slurm, Request { gpus: 3, ..spread() }, "'--mem-per-cpu=1000M' '--gpus=3'");
    let willing = || Request { oversubscribe: true, label: Some("red"), ..plain() };
    assert_asks(slurm, willing(), "--oversubscribe '--mcs-label=red'");
    let apart = asked(slurm, Request { exclusive_among: Some("mcs"), ..willing() });
    assert!(apart.contains("'--exclusive=mcs'") && !apart.contains("--overs"), "{apart}");
    for (directory, pattern) in [("/a%j", "=/a%%j/"), (r"/a\%j", r"=/a\\%j/")] {
        assert_asks(slurm, Request { directory: Path::new(directory), ..plain() }, pattern);
    }
    assert_asks(slurm, Request { nodes: Some(3), ..plain() }, "'--ntasks=3'");
    assert_asks(slurm, Request { memory_mb: Some(0), ..plain() }, "'--mem=0M'");
}

#[test]
fn replies_are_read() {
    let slurm = &*system("slurm", "");
    let failures = [
        "Invalid partition name specified",
        "Required partition not available (inactive or drain)",
        "Unable to contact slurm controller (connect failure)",
        "Socket timed out on send/recv operation",
    ];
    assert_answers(slurm, "a filter speaks\n41;west\n", "41", failures);
    let rows = "1|RUNNING|n1|None|a|b\n2|PENDING|n/a|Resources|c\n3|PENDING|n/a|JobHeldUser|d\n\
                4|TIMEOUT|n2|TimeLimit|e\n5|CANCELLED|n/a|JobHeldUser|f\n";
    let sighted = scanned(slurm, rows, &[Running, Waiting, Held, Ended(Time), Ended(Removed)]);
    assert_eq!(told(&sighted[0]), ["1", "a|b", "n1", ""]);
    assert_eq!(told(&sighted[1]), ["2", "c", "", "Resources"]);
    assert_eq!(inquired(slurm, "7|a|FAILED|3:0|n1\n").standing, Ended(Exited(Some(3))));
    assert_eq!(inquired(slurm, "7|a|CANCELLED by 5|0:0|n1\n").standing, Ended(Removed));
    assert_eq!(capacity(slurm, "n1 1/3/0/4\nn1 1/3/0/4\nn2 0/0/8/8\n"), (2, 12, 3));
}
