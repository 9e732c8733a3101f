//! Requests to Grid Engine, and the replies.

use super::*;

#[test]
fn requests_follow_the_sites_names() {
    let usual = &*system("gridengine", "");
    assert_eq!(
        asked(usual, plain()),
        "#T -w e\nqsub -terse -b n -S /bin/sh -cwd -j y -r n -m n -C '#T' -N T -o T.log T.sh"
    );
    let one_node = || Request { nodes: None, options: vec!["-P x"], ..full() };
    assert_asks(usual, one_node(), "#T -w e\n#T -P x\n#T -l exclusive=true\n");
    assert_asks(usual, one_node(), "-q long -A phys -l 'h_rt=5401,h_vmem=1000M,gpu=4' -pe smp 8");
    let measured = Request { options: vec!["-l mem_free=1G"], ..plain() };
    assert!(!asked(usual, measured).contains("-w e"));
    assert_refuses(usual, full(), "parallel_environment");
    assert_refuses(usual, Request { gpu_type: Some("a100"), ..one_node() }, "gpu_resource");

    let keys = "parallel_environment = 'mpi'\nmemory_resource = 'mem'\ngpu_resource = 'cards'\n\
                exclusive_option = '-l alone'\nmemory_per = ";
    for (per, size) in [("core", 1000), ("host", 4000), ("job", 8000)] {
        let site = &*system("gridengine", &format!("{keys}'{per}'"));
        assert_asks(site, full(), &format!(",mem={size}M,cards=2' -pe mpi 8 "));
        assert_asks(site, Request { memory_mb: Some(0), ..plain() }, "#T -l alone\n");
    }
}

#[test]
fn answers_and_listings_are_read() {
    let engine = &*system("gridengine", "");
    let failures = [
        "Unable to run job: unknown resource \"cards\"",
        "job rejected: only 5 jobs are allowed per cluster",
        "error: commlib error: got select error\nunable to send message to qmaster using port 1",
        "error: failed receiving gdi request response for mid=1",
    ];
    assert_answers(engine, "17\n", "17", failures);

    let jobs = ["r", "qw", "hqw", "Eqw", "dr", "hr"].map(|state| {
        format!(
            "<job_list><JB_job_number>9</JB_job_number><JB_name>a&amp;b</JB_name>\
             <state>{state}</state><queue_name>all.q@n1</queue_name></job_list>"
        )
    });
    let (running, waiting) = (&jobs[0], jobs[1..].concat());
    let xml = format!(
        "<?xml version='1.0'?>\n<job_info><queue_info>{running}</queue_info>\
         <job_info>{waiting}</job_info></job_info>"
    );
    let sighted = scanned(engine, &xml, &[Running, Waiting, Held, Stuck, Running, Running]);
    assert_eq!(told(&sighted[0]), ["9", "a&b", "n1", ""]);
    assert!(engine.read_scan(&printed(&xml[..xml.len() - 11])).is_err());

    let queues = [("a@n1", 1, ""), ("b@n1", 2, ""), ("a@n2", 0, "<state>au</state>")];
    let queues = queues.map(|(name, used, state)| {
        format!(
            "<Queue-List><name>{name}</name><slots_used>{used}</slots_used>\
             <slots_total>8</slots_total>{state}</Queue-List>"
        )
    });
    assert_eq!(capacity(engine, &format!("<job_info>{}</job_info>", queues.concat())), (2, 16, 5));
}

#[test]
fn inquiries_tell_why_a_job_is_stuck_or_has_ended() {
    let engine = &*system("gridengine", "");
    let stuck = inquired(
        engine,
        "========\njob_number:      4\njob_name:        a\n\
         error reason          1:      01/05/2026 10:00:00 [0:77]: error: can't chdir to /x\n",
    );
    assert_eq!(told(&stuck), ["4", "a", "", "error: can't chdir to /x"]);
    assert_eq!(stuck.standing, Stuck);

    let record = |failed: &str, status: &str, wall: &str| {
        format!(
            "========\nhostname     n1  \njobname      a\njobnumber    4   \nfailed       {failed}\n\
             exit_status  {status}\nru_wallclock {wall}\nru_utime     0.250s\nru_stime     1.000s\n\
             maxvmem      1.500MB\ncategory     -l h_rt=60,h_vmem=200M\n"
        )
    };
    let limit = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit";
    for (failed, status, wall, ending) in [
        ("0    ", "3   ", "8s", Exited(Some(3))),
        ("28  : changing into working directory", "0", "0s", Failed),
        ("100 : assumedly after job", "137   (Killed)", "9", Removed),
        (limit, "137   (Killed)", "61s", Time),
        (limit, "137   (Killed)", "5s", Memory),
    ] {
        let both = record("25  : rescheduling", "99", "1s") + &record(failed, status, wall);
        assert_eq!(inquired(engine, &both).standing, Ended(ending), "{failed}");
    }
    let ended = inquired(engine, &record("26  : opening output", "0", "8s"));
    assert_eq!(told(&ended), ["4", "a", "n1", "failed 26: opening output"]);
    assert_eq!(ended.usage, used(8000, 250, 1000, 1536));
}
