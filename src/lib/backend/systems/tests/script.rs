//! Requests to the script back-end, and the replies.

use super::*;

#[test]
fn the_request_is_in_variables() {
    let script = &*system("script", "scripts = '/opt/my queue'");
    let request = Request { options: vec!["-a", "-b c"], gpu_type: Some("a100"), ..full() };
    assert_eq!(
        asked(script, request).replace("GRIDMILL_", ""),
        "PARTITION=long ACCOUNT=phys CORES=8 NODES=2 NTASKS=4 MEMORY_MB=8000 TIME_S=5401 GPUS=4 \
         GPU_TYPE=a100 EXCLUSIVE=1 OPTIONS='-a\n-b c' LOG='/jobs/my dir/T.log' \
         '/opt/my queue/submit' '/jobs/my dir/T.sh' T"
    );
    assert_asks(script, plain(), "GRIDMILL_PARTITION='' ");
    assert_eq!(text(&script.cancel(&["1", "2"])), "'/opt/my queue/cancel' 1 2");
}

#[test]
fn replies_are_read_as_the_protocol_says() {
    let script = &*system("script", "scripts = '/q'");
    let replies =
        [printed("hello there\nx7\n"), printed(""), failed(75, ""), failed(69, ""), failed(1, "")];
    assert_eq!(
        replies.map(|reply| script.read_answer(&reply)),
        [
            Answer::Accepted("x7".into()),
            Answer::Unclear,
            Answer::Busy,
            Answer::Unreachable,
            Answer::Refused
        ]
    );
    let rows = "1 a queued for a licence\n\n2 - RUNNING\n3 c exited 4\n4 d timeout\n5 e stuck\n";
    let sighted =
        scanned(script, rows, &[Waiting, Running, Ended(Exited(Some(4))), Ended(Time), Stuck]);
    assert_eq!(told(&sighted[0]), ["1", "a", "", "for a licence"]);
    assert_eq!(sighted[1].name, None);
    assert!(script.read_scan(&printed("1 a\n")).is_err());
    assert!(script.read_scan(&failed(1, "")).is_err());
    assert_eq!(capacity(script, "2 16 5\n"), (2, 16, 5));
    assert!(script.read_capacity(&printed("")).is_err());
}
