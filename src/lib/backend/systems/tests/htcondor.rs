//! Requests to HTCondor, and the replies.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use nix::unistd::{Uid, User};
use serde_json::{Value, json};

use super::*;

const SITE: &str = "file_transfer = true\nexclusive_option = '+WholeNode = true'";

fn one_node() -> Request<'static> {
    Request {
        partition: None,
        nodes: None,
        gpu_type: Some("a100"),
        options: vec!["requirements = A || B", "Requirements = C", "environment = \"X=1\""],
        inputs: vec!["in put".into(), "data".into()],
        outputs: vec!["result".into()],
        ..full()
    }
}

#[test]
fn requests_become_a_submit_file() {
    let (shared, site) = (&*system("htcondor", ""), &*system("htcondor", SITE));
    assert_asks(shared, plain(), "should_transfer_files = NO\nqueue\ncondor_submit -terse T.sub");
    assert_asks(site, plain(), "transfer_input_files = T.sh\ntransfer_output_files = \"\"\n");
    assert_asks(site, one_node(), "= T.sh, in put, data\ntransfer_output_files = result\n");
    assert_asks(site, one_node(), "request_cpus = 8\nrequest_memory = 8000\n");
    assert_refuses(shared, one_node(), "exclusive_option");
    assert_refuses(shared, Request { nodes: Some(2), ..plain() }, "one node");
    assert_refuses(shared, Request { partition: Some("long"), ..plain() }, "no partitions");
    assert_refuses(shared, Request { options: vec!["queue a in (b=1)"], ..plain() }, "KEY = VALUE");
    assert_refuses(site, Request { inputs: vec!["a,b".into()], ..plain() }, "\"a,b\"");
}

#[test]
fn answers_and_listings_are_read() {
    let condor = &*system("htcondor", "");
    let failures = [
        "ERROR: Failed to commit job submission into the queue.\nERROR: No such group",
        "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER",
        "\nERROR: Can't find address of local schedd",
        "\nERROR: Failed to commit job submission into the queue.\n",
    ];
    assert_answers(condor, "12.0 - 12.0\n", "12.0", failures);

    let listing = |mut ad: Value| {
        (ad["ClusterId"], ad["ProcId"], ad["GridmillId"]) = (12.into(), 0.into(), "a".into());
        json!([ad]).to_string()
    };
    let policy = "The job attribute PeriodicRemove expression evaluated to TRUE";
    for (ad, standing) in [
        (json!({"JobStatus": 1, "NumJobStarts": 0}), Waiting),
        (json!({"JobStatus": 1, "NumJobStarts": 1}), Ended(NodeLost)),
        (json!({"JobStatus": 6}), Running),
        (json!({"JobStatus": 5, "HoldReasonCode": 13}), Held),
        (json!({"JobStatus": 5, "HoldReasonCode": 47}), Ended(Time)),
        (json!({"JobStatus": 3, "LastHoldReasonCode": 34}), Ended(Memory)),
        (json!({"JobStatus": 3, "NumJobStarts": 1, "RemoveReason": policy}), Ended(NodeLost)),
        (json!({"JobStatus": 3, "NumJobStarts": 1, "RemoveReason": "by hand"}), Ended(Removed)),
        (json!({"JobStatus": 4, "ExitBySignal": true, "ExitSignal": 9}), Ended(Failed)),
    ] {
        scanned(condor, &listing(ad), &[standing]);
    }
    let ad = json!({"JobStatus": 4, "ExitCode": 3, "LastRemoteHost": "slot1_2@n1",
        "RemoteWallClockTime": 8.0, "RemoteUserCpu": 0.5, "ResidentSetSize": 900});
    let ended = inquired(condor, &listing(ad));
    assert_eq!(told(&ended), ["12.0", "a", "n1", ""]);
    assert_eq!((ended.standing, ended.usage), (Ended(Exited(Some(3))), used(8000, 500, 0, 900)));
    scanned(condor, "", &[]);
    assert!(condor.read_scan(&printed("[\n{\n")).is_err());
    assert_eq!(capacity(condor, "n1 Unclaimed 5\nn1 Claimed 3\nn2 Owner 4\n"), (2, 12, 5));
}

/// Runs a line of shell as an ordinary user, with a configuration that names no daemon but on
/// loopback. The commands that it is used for read only files.
fn run_offline(directory: &Path, line: &[u8]) -> String {
    let config = directory.join("condor_config");
    let keys = "COLLECTOR_HOST = 127.0.0.1:1\nCONDOR_DEVELOPERS = NONE\n\
                CONDOR_DEVELOPERS_COLLECTOR = NONE\nFILESYSTEM_DOMAIN = here\n";
    fs::write(&config, keys).unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(OsStr::from_bytes(line)).current_dir(directory);
    if Uid::effective().is_root() {
        let nobody = User::from_name("nobody").unwrap().unwrap();
        chown(directory, Some(nobody.uid.as_raw()), None).unwrap();
        shell.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
    }
    let done = shell.env("CONDOR_CONFIG", config).env("HOME", directory).assert();
    String::from_utf8_lossy(&done.success().stderr("").get_output().stdout).into_owned()
}

#[test]
#[ignore = "needs HTCondor's condor_submit and condor_q"]
fn the_real_condor_submit_accepts_the_files() {
    let always = [
        "Cmd=\"/bin/sh\"\n",
        "TransferExecutable=false\n",
        "=\"T.sh\"\n",
        "Out=\"T.log\"\n",
        "GridmillId=\"T\"\n",
        "JobNotification=0\n",
        "GRIDMILL_BATCH_ID=1.0",
        "NumJobStarts == 0",
        "(JobStatus == 1 && NumJobStarts > 0)",
    ];
    let everything = [
        "RequestCpus=8\n",
        "RequestMemory=8000\n",
        "RequestGPUs=4\n",
        "RequireGPUs=regexp(\"a100\",DeviceName,\"i\")\n",
        "AllowedExecuteDuration=5401\n",
        "AcctGroup=\"phys\"\n",
        "WholeNode=true\n",
        "(A || B)) && (C)",
        "X=1",
        "TransferInput=\"T.sh,in put,data\"\n",
        "TransferOutput=\"result\"\n",
    ];
    for (keys, request, attributes) in [
        ("", plain(), &["ShouldTransferFiles=\"NO\"\n", "RequestCpus=1\n"][..]),
        (SITE, plain(), &["ShouldTransferFiles=\"YES\"\n", "TransferOutput=\"\"\n"]),
        (SITE, one_node(), &everything),
    ] {
        let (condor, scratch) = (system("htcondor", keys), tempfile::tempdir().unwrap());
        let directory = scratch.path();
        let file = condor.submit(&request).unwrap().submit_file.unwrap();
        fs::write(directory.join("job.sub"), file).unwrap();
        for name in request.inputs.iter().chain([&request.script()]) {
            fs::write(directory.join(name), "").unwrap();
        }
        let ad = run_offline(directory, b"condor_submit -dry-run job.ad job.sub && cat job.ad");
        for attribute in always.iter().chain(attributes) {
            assert!(ad.replace(TOKEN, "T").contains(attribute), "{attribute:?} is not in {ad}");
        }

        // The schedd would fill in the owner.
        let owned = Code::new("sed -i 's/^Owner=.*/Owner=\"ann\"/' job.ad && ");
        let scan = owned.code(&condor.scan("ann", &[])).then(" -jobads job.ad");
        let sighted = scanned(&*condor, &run_offline(directory, scan.as_bytes()), &[Waiting]);
        assert_eq!(told(&sighted[0]), ["1.0", TOKEN, "", ""]);
    }
}
