//! Requests to PBS and Torque, and the replies.

use super::*;

#[test]
fn requests_become_chunks_or_nodes() {
    let (pbs, torque) = (&*system("pbs", ""), &*system("torque", ""));
    let with_options = || Request { options: vec![":fast=true", "-P x"], ..full() };
    assert_eq!(
        asked(pbs, with_options()),
        "#PBS -P x\nqsub -S /bin/sh -j oe -r n -m n -N T -o T.log -q long -A phys \
         -l 'select=2:ncpus=4:mpiprocs=2:ompthreads=2:mem=4000mb:ngpus=2:fast=true' \
         -l 'place=scatter:exclhost' -l 'walltime=01:30:01' T.sh"
    );
    assert_asks(pbs, Request { cores: 4, ..plain() }, "-l 'select=1:ncpus=4' T.sh");
    assert_asks(pbs, spread(), "'select=4:ncpus=2:mpiprocs=1:ompthreads=2:mem=2000mb' T.sh");
    assert_asks(pbs, Request { gpus: 1, ..spread() }, "'select=1:ncpus=8:mpiprocs=4:");
    assert_refuses(pbs, Request { gpu_type: Some("a100"), ..full() }, "options");
    assert_asks(
        torque,
        Request { gpu_type: Some("k80"), ..full() },
        "-l 'nodes=2:ppn=4:gpus=2:k80' -l 'mem=8000mb' -l 'walltime=01:30:01' -n T.sh",
    );
    assert_refuses(torque, Request { gpu_type: Some("a,b"), ..full() }, "type of GPU");
    let inquiries =
        [pbs, torque].map(|it| text(&it.inquire("u", "T", Some("7.h"), false).unwrap()));
    assert_eq!(inquiries, ["qstat -f -x 7.h", "qstat -f 7.h"]);
}

#[test]
fn answers_and_listings_are_read() {
    let (pbs, torque) = (&*system("pbs", ""), &*system("torque", ""));
    let failures = [
        "qsub: Unknown queue",
        "qsub: would exceed queue generic's per-user limit",
        "qsub: cannot connect to server head (errno=111)",
        "qsub: End of File",
    ];
    assert_answers(pbs, "12.head.example\n", "12.head.example", failures);

    let table = "
head:
                                                          Req'd  Req'd   Elap
Job ID     Username Queue Jobname SessID NDS TSK Memory Time  S Time
---------- -------- ----- ------- ------ --- --- ------ ----- - -----
7.head     ann      main  a         4242   1   1    1gb 01:00 R 00:01
   Job run at Mon Jan 05 at 10:00 on (n1:ncpus=1)
123456.he* ann      main  b          --    1   1    --    --  Q   --
   Not Running: Insufficient amount of resource: ncpus
9.head     ann      main  c          --    1   1    --    --  H   --
    --
10.head    ann      main  d          --    1   1    --    --  C   --
";
    let sighted = scanned(pbs, table, &[Running, Waiting, Held]);
    assert_eq!(told(&sighted[0]), ["7.head", "a", "", ""]);
    let reason = "Not Running: Insufficient amount of resource: ncpus";
    assert_eq!(told(&sighted[1]), ["123456", "b", "", reason]);
    assert_eq!(sighted[2].words, None);
    scanned(pbs, "", &[]);
    assert!(pbs.read_scan(&printed(&table[..table.len() - 30])).is_err());

    let node = |state| {
        format!(
            "n\n     state = {state}\n     np = 8\n     jobs = 0-2,5/7.head,3/8.head\n     \
             resources_available.ncpus = 4\n     resources_assigned.ncpus = 3\n\n"
        )
    };
    let nodes = node("free") + &node("down,offline");
    assert_eq!([capacity(pbs, &nodes), capacity(torque, &nodes)], [(2, 8, 1), (2, 16, 3)]);
}

#[test]
fn each_has_its_own_exit_statuses() {
    let record = |lines: &str| {
        format!(
            "Job Id: 7.head\n    Job_Name = a\n    resources_used.cput = 00:00:02\n    \
             resources_used.mem = 3mb\n    resources_used.walltime = 01:00:06\n    \
             exec_host = n1/0*2+n2/0\n    comment = Job run and fini\n\tshed\n    job_state = {lines}\n"
        )
    };
    for (backend, lines, standing) in [
        ("pbs", "F\n    Exit_status = 3", Ended(Exited(Some(3)))),
        ("pbs", "F\n    Exit_status = -29", Ended(Time)),
        ("pbs", "F\n    Exit_status = -27", Ended(Memory)),
        ("pbs", "F\n    Exit_status = -11", Ended(Failed)),
        ("pbs", "F\n    Exit_status = 271", Ended(Removed)),
        ("pbs", "F", Ended(Removed)),
        ("pbs", "E\n    Exit_status = 0", Running),
        ("torque", "C\n    exit_status = -11", Ended(Time)),
        ("torque", "C\n    exit_status = -10", Ended(Memory)),
    ] {
        let sighted = inquired(&*system(backend, ""), &record(lines));
        assert_eq!(sighted.standing, standing, "{lines}");
        assert_eq!(told(&sighted)[..3], ["7.head", "a", "n1"]);
        assert!(told(&sighted)[3].starts_with("Job run and finished"));
        assert_eq!(sighted.usage, used(3_606_000, 2000, 0, 3072));
    }
}
