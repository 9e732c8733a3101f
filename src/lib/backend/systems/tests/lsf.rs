//! Requests to LSF, and the replies.

use super::*;

#[test]
fn requests_follow_the_sites_units() {
    let lsf = &*system("lsf", "");
    let options = vec!["-R \"select[fast && big]\""];
    assert_eq!(
        asked(lsf, Request { options, gpu_type: Some("V100"), ..full() }),
        "#!/bin/sh\nexec /bin/sh '/jobs/my dir/T.sh'\nLSB_NTRIES=1 bsub -R 'select[fast && big]' \
         -rn -J T -oo T.log -n 8 -q long -P phys -R 'span[ptile=4]' -R 'rusage[mem=4000MB]' \
         -M 4000MB -W 91 -gpu 'num=2:gmodel=V100' -x <T.sub"
    );
    assert_asks(lsf, Request { cores: 4, ..plain() }, "-n 4 -R 'span[hosts=1]' <");
    assert_asks(lsf, spread(), "-R 'span[block=2]' -R 'rusage[mem=1000MB/task]' -M 8000MB");
    assert_asks(lsf, Request { gpus: 4, ..spread() }, "'span[ptile=2]' -R 'rusage[mem=2000MB]'");
    assert_asks(lsf, Request { gpus: 4, cores: 4, ..spread() }, "-gpu 'num=1/task'");
    assert_asks(lsf, Request { cores: 4, options: vec!["-R span[ptile=1]"], ..plain() }, "-n 4 <");
    assert_refuses(lsf, Request { options: vec!["-R \"open"], ..plain() }, "open quote");
    for (keys, part) in [
        ("memory_per = 'core'\nmemory_unit = 'KB'", "mem=1024000]' -M 4096000 "),
        ("memory_per = 'job'\nmemory_unit = 'GB'", "mem=8]' -M 8 "),
        ("memory_unit = 'MB'", "mem=4000]' -M 4000 "),
    ] {
        assert_asks(&*system("lsf", keys), full(), part);
    }
}

#[test]
fn answers_and_listings_are_read() {
    let lsf = &*system("lsf", "");
    let failures = [
        "nosuch: No such queue. Job not submitted.",
        "User <ann>: Pending job threshold reached. Job not submitted.",
        "Cannot connect to LSF. Please wait ...",
        "LSF is processing your request. Please wait ...",
    ];
    assert_answers(
        lsf,
        "Memory set.\nJob <81> is submitted to default queue <q>.\n",
        "81",
        failures,
    );

    let rows = "1|RUN|-|-|4*n1:2*n2|a|b\n2|PEND|-|-|-|c\n3|PSUSP|-|-|-|d\n4|EXIT|9|-|n1|e\n\
                5|EXIT|140|TERM_RUNLIMIT: too long|n1|f\n6|EXIT|-|TERM_OWNER: killed|-|g\n";
    let standings = [Running, Waiting, Held, Ended(Exited(Some(9))), Ended(Time), Ended(Removed)];
    let sighted = scanned(lsf, rows, &standings);
    assert_eq!(told(&sighted[0]), ["1", "a|b", "n1", ""]);
    assert_eq!(told(&sighted[4]), ["5", "f", "n1", "TERM_RUNLIMIT: too long"]);
    assert_eq!(lsf.read_scan(&failed(255, "No job found\n")).unwrap(), []);
    assert!(lsf.read_scan(&printed("")).is_err());

    let hosts = "HOST_NAME STATUS JL/U MAX NJOBS RUN SSUSP USUSP RSV\nn1 ok - 8 3 3 0 0 0\n\
                 n2 closed_Adm - 8 0 0 0 0 0\nhead closed_Full - 0 0 0 0 0 0\n";
    assert_eq!(capacity(lsf, hosts), (2, 16, 5));
}

#[test]
fn history_is_read_across_its_wrapped_lines() {
    let history = "
Job <81>, Job Name <a>, User <ann>, Project <default>, Command <x>
Mon Jan  5 10:00:01: Dispatched to <n1>;
Mon Jan  5 10:00:09: Exited with exit code 130. The CPU time used is 0.5 second
                     s;
Mon Jan  5 10:00:09: Completed <exit>; TERM_MEML
                     IMIT: too large;

MEMORY USAGE:
MAX MEM: 1.5 Gbytes;  AVG MEM: 1 Gbytes

Summary of time in seconds spent in various states by  Mon Jan  5 10:00:09
  PEND     PSUSP    RUN      USUSP    SSUSP    UNKWN    TOTAL
  1        0        8        0        0        0        9
";
    let sighted = inquired(&*system("lsf", ""), history);
    assert_eq!(told(&sighted), ["81", "a", "n1", "TERM_MEMLIMIT: too large"]);
    assert_eq!((sighted.standing, sighted.usage), (Ended(Memory), used(8000, 500, 0, 1_572_864)));
}
