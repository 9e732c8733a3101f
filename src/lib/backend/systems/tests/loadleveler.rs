//! Requests to LoadLeveler, and the replies.

use super::*;

#[test]
fn requests_become_keywords() {
    let leveler = &*system("loadleveler", "gpu_resource = 'cards'");
    let options = vec!["Resources = solver(1)", "restart = yes"];
    assert_eq!(
        asked(leveler, Request { options, ..full() }).replace("\n# @ ", "; "),
        "#!/bin/sh; resources = solver(1) ConsumableCpus(2) ConsumableMemory(2000 mb) cards(1); \
         restart = no; job_name = T; output = T.log; error = T.log; shell = /bin/sh; \
         notification = never; class = long; account_no = phys; wall_clock_limit = 01:30:01; \
         node_usage = not_shared; job_type = parallel; total_tasks = 4; node = 2; queue\n\
         exec /bin/sh '/jobs/my dir/T.sh'\nllsubmit T.sub"
    );
    assert_asks(leveler, spread(), "blocking = unlimited\n");
    assert_asks(leveler, Request { gpus: 2, ..full() }, "node_resources = cards(1)\n");
    assert_refuses(leveler, Request { account: Some("$(user)"), ..plain() }, "account");
    assert_refuses(leveler, Request { options: vec!["queue"], ..plain() }, "KEY = VALUE");
    assert_refuses(leveler, Request { gpu_type: Some("a100"), ..full() }, "gpu_resource");
}

#[test]
fn answers_and_listings_are_read() {
    let leveler = &*system("loadleveler", "");
    let failures = [
        "llsubmit: Class \"x\" is not valid for this job step.",
        "llsubmit: The maximum number of jobs has been reached.",
        "llsubmit: Cannot connect to head",
        "llsubmit: Unable to submit a job to the Schedd machine.",
    ];
    let answer = "Budget checked.\nllsubmit: The job \"head.example.31\" has been submitted.\n";
    assert_answers(leveler, answer, "head.example.31.0", failures);

    let rows = "head.1.0!R!n1!a!b\nhead.2.0!I!!c\nhead.3.0!HS!!d\nhead.4.0!RM!!e\nhead.5.0!NR!!f\n";
    let sighted = scanned(leveler, rows, &[Running, Waiting, Held, Ended(Removed), Stuck]);
    assert_eq!(told(&sighted[0]), ["head.1.0", "a!b", "n1", ""]);
    let nothing = "llq: There is currently no job status to report.\n";
    scanned(leveler, nothing, &[]);
    assert!(
        leveler.read_scan(&Reply { stdout: nothing.into(), ..failed(0, failures[2]) }).is_err()
    );
    assert_eq!(capacity(leveler, "8!3!Running\n8!0!Down\n4!0!Idle\n"), (3, 20, 9));
}
