//! Who may see and do what in a shared site, with real accounts.

use serde_json::{Value, json};

use crate::estate::{Estate, Person};
use crate::support::{TWO_CORES, eventually, wait_until};

const CLIENT: &str = r#"perl -MIO::Socket::UNIX -e '
    $site = IO::Socket::UNIX->new("$ENV{GRIDMILL_DIR}/run/site.sock") or die;
    while (<STDIN>) { print $site $_; print scalar <$site> }'"#;

fn start(top: &str, tables: &str) -> Estate {
    Estate::start(&format!("{top}\n{TWO_CORES}{tables}"))
}

/// Writes requests to the site's socket by hand, on one connection, and gives the answers.
fn ask(site: &Estate, user: Person, requests: &[Value]) -> Vec<Value> {
    site.write("requests", String::from_iter(requests.iter().map(|it| format!("{it}\n"))));
    site.ok("chmod 644 requests");
    user.json(&format!("{CLIENT} <../requests"))
}

#[track_caller]
fn refused(site: &Estate, user: Person, request: Value, why: &str) {
    let answer = ask(site, user, &[request]).remove(0);
    assert!(answer["Err"].as_str().is_some_and(|it| it.contains(why)), "{why}: {answer}");
}

fn submission(jobs: Value, environment: Value) -> Value {
    json!({"submit": {"submission":
        {"jobs": jobs, "environment": environment, "umask": 18, "interactive": false}}})
}

fn selection(more: Value) -> Value {
    let mut all =
        json!({"ids": [], "states": [], "names": [], "queues": [], "accounts": [], "owners": []});
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}

/// Both streams and the status, whatever that is.
fn said(user: Person, line: &str) -> String {
    user.ok(&format!("({line}) 2>&1; echo status $?"))
}

fn install_rte(site: &Estate, name: &str, text: &str) {
    std::fs::create_dir_all(site.control.join("control/rte")).unwrap();
    site.write(&format!("control/control/rte/{name}"), text);
    site.ok("chmod -R a+rX control/control/rte");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn only_owners_and_operators_act_on_a_job_or_read_it() {
    let site = start("operators = ['@RED']", "");
    let [operator, owner, other] = site.people();
    let ended = owner.ok("submit --wait --name a echo sesame");
    let held = owner.ok("submit --hold --name b echo sesame");
    let broken = owner.ok("touch sesame; submit --name d --hold -i sesame cat; rm sesame");
    owner.fails(&format!("gm-ctl release {broken} && gm-wait {broken}"), "sesame");
    other.ok("submit --hold true");

    for verb in ["cancel", "gm-ctl release", "gm-ctl priority 0", "gm-jobs -k", "show --errors"] {
        other.fails(&format!("{verb} {held}"), "needs its owner or an operator");
    }
    for verb in ["gm-ctl rerun", "gm-ctl clean", "show --stdout", "show -f", "gm-get -o got"] {
        other.fails(&format!("{verb} {ended}"), "needs its owner or an operator");
    }
    let by_owner = ["cancel --user", "gm-jobs -K"].map(|it| format!("{it} {}", owner.name));
    for line in by_owner.iter().map(String::as_str).chain(["gm-nodes drain n1"]) {
        other.fails(line, "needs an operator");
    }
    let everyone = selection(json!({"everyone": true}));
    let act = json!({"act": {"action": "cancel", "selection": everyone}});
    for request in [act, json!({"pause": {"paused": true}})] {
        refused(&site, other, request, "needs an operator");
    }
    let read = json!({"read-file": {"id": ended, "name": "stdout", "offset": 0}});
    refused(&site, other, read, "needs its owner");

    let lines = format!("show 1-9; show --json 1-9; queue -a --json; gm-wait {broken}");
    let shown = said(other, &lines);
    assert!(shown.contains("could not be started") && !shown.contains("sesame"), "{shown}");
    assert!(said(operator, &lines).contains("sesame"));
    assert_eq!(operator.ok(&format!("show --stdout {ended}")), "sesame");

    // What names no job singly passes over those of others, for an operator too.
    operator.ok("cancel --all; gm-wait --all");
    other.ok("cancel 1-9 && cancel --name b && gm-ctl clean --all && gm-wait --all");
    assert_eq!(site.ok("queue --all -q"), [&*ended, &held, &broken].join("\n"));
    assert_eq!(site.job(&held)["state"], "held");
    operator.ok(&format!("gm-nodes drain n1 && cancel --user {}", owner.name));
    assert_eq!(site.job(&held)["state"], "cancelled");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn an_owner_cannot_outrank_others_or_undo_an_operator_s_hold() {
    let site = start("operators = ['USER0']\nmax_user_priority = 5", "");
    let [operator, owner, other] = site.people();
    let warned = said(owner, "submit --hold --priority 9 --name same true");
    assert!(warned.contains("the priority is lowered"), "{warned}");
    assert_eq!(site.job("1")["priority"], 5);
    owner.fails("gm-ctl priority 6 1", "max_user_priority");
    owner.ok("gm-ctl priority 4 1");
    operator.ok("gm-ctl priority 99 1");
    let favoured = owner.ok("submit --hold true");
    operator.ok(&format!("gm-ctl priority 99 {favoured}"));
    owner.ok(&format!("cancel {favoured}; gm-ctl rerun {favoured}"));
    assert_eq!(site.job(&favoured)["priority"], 5);
    // Another's job of that name does not hold it back.
    other.ok("submit --wait --name same --dependency singleton true");

    operator.ok("gm-ctl hold 1");
    site.ok("gridmill stop && rm -r control/control/index");
    site.start_manager();
    owner.fails("gm-ctl release 1", "only an operator");
    owner.ok("gm-ctl release --all");
    assert_eq!(site.job("1")["reason"], "held by an operator");
    operator.ok("gm-ctl release 1 && gm-wait 1");

    let id = owner.ok("submit sleep 600");
    site.await_state(&id, "running");
    operator.ok(&format!("gm-ctl suspend {id}"));
    owner.fails(&format!("gm-ctl continue {id}"), "only an operator");
    operator.ok(&format!("gm-ctl continue {id}"));
    site.await_state(&id, "running");
    owner.ok(&format!("gm-ctl suspend {id} && gm-ctl continue {id} && cancel {id}"));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn queues_and_accounts_are_for_their_people() {
    let tables = "[account.art]\nmembers = ['USER0', 'USER1']\n[account.bio]\nmembers = ['USER0']\n\
                  [user.USER0]\ndefault_account = 'bio'\n[queue.paid]\nallow_accounts = ['bio']\n\
                  [queue.blue]\nallow_users = ['@BLUE']\ndeny_users = ['@RED']\n";
    let site = start("", tables);
    let [first, second, third] = site.people();
    let job =
        |user: Person, flags: &str| site.job(&user.ok(&format!("submit --wait {flags} true")));
    assert_eq!(job(first, "-p paid")["account"], "bio");
    assert_eq!(job(first, "-A art")["account"], "art");
    assert_eq!(job(third, "")["account"], Value::Null);
    assert_eq!(job(third, "-p blue,local")["queue"], "local");
    let blue = job(second, "-p blue");
    assert_eq!(blue["account"], "art");
    second.fails("submit -A bio true", "one of art");
    third.fails("submit -A none true", "nor in any other");
    second.fails("submit -p paid true", "allow_accounts");
    first.fails("submit -p blue true", "deny_users");
    third.fails("submit -p blue true", "allow_users");

    let script = "[ $1 != 0 ] || { joboption_rsl_project=$ACCOUNT; joboption_queue=$QUEUE; }";
    install_rte(&site, "MOVE", script);
    second.fails("ACCOUNT=bio QUEUE=local submit --rte MOVE true", "not in account");
    third.fails("QUEUE=blue submit --rte MOVE true", "allow_users");

    // Neither an old job nor an old connection keeps a right that has been withdrawn.
    let closed = site.named(&format!("{TWO_CORES}{}", tables.replace("@RED", "USER1")));
    let draft = json!([{"description": {"executable": "true", "queue": "blue"}}]);
    let requests = [json!({"reach": {}}), submission(draft, json!([]))];
    site.write("reach", format!("{}\n", requests[0]));
    site.write("submit", format!("{}\n", requests[1]));
    let feed = "cat ../reach; until [ -e ../go ]; do sleep 0.05; done; cat ../submit";
    let client = CLIENT.replace("while", "$| = 1; while");
    let mut client = second.command(&format!("({feed}) | {client} >answers")).spawn().unwrap();
    let answers = || std::fs::read_to_string(site.path(second.name).join("answers"));
    wait_until("it has its first answer", || answers().is_ok_and(|it| it.contains("reach")));
    site.configure(&closed);
    site.ok("gridmill reload && touch go");
    eventually("the client ends", || client.try_wait().unwrap());
    assert!(answers().unwrap().contains("deny_users"));
    second.fails(&format!("gm-ctl rerun {}", blue["job"]), "deny_users");

    site.configure("[mcs]\nplugin = 'account'");
    site.fails("gridmill reload", 1, "needs [account.NAME]");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_hidden_job_leaves_no_trace() {
    let tables = "[resource.seat]\ntotal = 1\n[info]\njobs = 50\n";
    let site = start("private_data = ['jobs']\noperators = ['USER0']", tables);
    let [operator, owner, other] = site.people();
    // So that the hidden ids are like no other number.
    let fill = json!({"description": {"executable": "true", "hold": true}});
    ask(&site, other, &[submission(json!(vec![fill; 7340]), json!([]))]);
    other.ok("cancel --all && gm-ctl clean --all");
    let ended = owner.ok("submit --wait --name sesame true");
    let running = owner.ok("submit --name sesame -r seat=1 sleep 600");
    site.await_state(&running, "running");
    let waiting = owner.ok("submit --name sesame --cores 2 --array 1-2 true");
    operator.ok(&format!("gm-ctl priority 1 {waiting}"));
    let behind = other.ok("submit true");
    site.await_reason(&behind, "kept for");
    let seatless = other.ok("submit -r seat=1 true");
    site.await_reason(&seatless, &format!("job {running}"));

    let formats = ["json", "glue2", "ldif", "nordugrid", "prometheus", "html"];
    let published = formats.map(|it| format!("infoprovider -f {it}")).join("; ");
    let everything = format!(
        "queue -arv; queue -a --json; queue -as; show 7000-8000; show --json 7000-8000; gm-jobs -l; \
         gm-jobs --json; gm-nodes -v; gm-nodes --json; gm-acct; gm-acct --by resource,user; \
         gm-acct export; gres; gres --jobs; gridmill status; gridmill status --probe; \
         gm-wait --timeout 1s 7000-8000; gm-ctl rerun 7000-8000; gm-get -o got 7000-8000; {published}"
    );
    let traces = |text: &str| {
        let words = Vec::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric()));
        let ids = [&*ended, &running, &waiting].into_iter().filter(|id| words.contains(id));
        ids.chain(["sesame", owner.name].into_iter().filter(|it| text.contains(it))).count()
    };
    let shown = said(other, &everything);
    assert!(traces(&shown) == 0 && shown.contains("kept for a job"), "{shown}");
    assert_eq!(traces(&said(operator, &everything)), 5);
    assert!(owner.ok("gm-acct").contains(owner.name));

    for verb in [
        "show",
        "show --status",
        "show -o",
        "show --errors",
        "queue",
        "cancel",
        "gm-ctl clean",
        "gm-wait",
        "gm-get",
        "gm-jobs -j",
        "gm-jobs -k",
        "submit --wrap true --dependency",
    ] {
        let about = |id: &str| said(other, &format!("{verb} {id}")).replace(id, "ID");
        let absent = about("9999");
        assert!(absent.contains("no job ID"), "{verb}: {absent}");
        for id in [&*ended, &running, &waiting, "7340"] {
            assert_eq!(about(id), absent, "{verb} {id}");
        }
        let task = |id: &str| said(other, &format!("{verb} {id}.5")).replace(id, "ID");
        assert_eq!(task(&waiting), task("9999"), "{verb}");
    }
    let watched = |id: &str| {
        let requests = [json!({"watch": {"ids": [id]}}), json!({"progress": {"patience_ms": 0}})];
        json!(ask(&site, other, &requests)).to_string().replace(id, "ID")
    };
    assert_eq!([watched(&running), watched(&ended)], [watched("9999"), watched("9999")]);

    site.ok("mkdir registry");
    let kept = "infoprovider --register registry -f html -o page";
    site.ok("chmod 777 . registry");
    assert_eq!(traces(&site.ok(&format!("{kept} && cat page registry/*"))), 0);
    assert!(site.ok(&format!("{kept} --with-private && cat registry/*")).contains("sesame"));
    other.fails("infoprovider --with-private", "needs an operator");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn a_label_shows_private_jobs_and_usage_to_those_who_hold_it() {
    let mcs = "[mcs]\nplugin = 'group'\nparameters = 'noselect,privatedata:BLUE|RED'";
    let site = start("private_data = ['jobs', 'usage']", mcs);
    let [first, second, third] = site.people();
    for label in ["BLUE", "RED"] {
        let job = json!({"executable": "true", "mcs_label": site.named(label)});
        first.ok(&format!("echo '{job}' >job.json; submit --wait -f job.json"));
    }
    first.ok("submit --wait true");
    for (user, ids) in [(first, "1\n2\n3"), (second, "1\n3"), (third, "3")] {
        assert_eq!(user.ok("queue -aq"), ids);
        assert_eq!(user.json("gm-acct --json")[0]["jobs"], ids.lines().count());
    }
    second.fails("show -o 1", "needs its owner");
    second.ok("submit --wait --dependency afterok:1 true");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn private_nodes_and_usage_leave_jobs_in_sight() {
    let site = start("private_data = ['nodes', 'usage']", "");
    let [first, second, _] = site.people();
    first.ok("submit --wait true");
    site.ok("gm-nodes drain n1");
    second.ok("submit true");
    let shown = said(second, "queue; gm-nodes; gm-acct; infoprovider");
    assert!(shown.contains("waits for a node") && !shown.contains(first.name), "{shown}");
    assert!(!shown.split(|c: char| !c.is_alphanumeric()).any(|it| it == "n1"), "{shown}");
    assert_eq!(second.ok("queue -aq"), "1\n2");
    assert!(site.ok("gm-acct").contains(first.name));
}

#[test]
#[ignore = "needs root, to make accounts"]
fn requests_written_by_hand_gain_nothing() {
    let site = start("", "[queue.app]\nallowed_rtes = ['APP']\n[socket]\nmax_request = '4M'");
    let [user, other, _] = site.people();
    install_rte(&site, "APP", "# programs: echo\n");
    let manager = site.manager_pid();
    let plain = json!({"executable": "true"});
    let one = |job: Value| submission(json!([{"description": job}]), json!([]));
    let with = |variables: Value| submission(json!([{"description": plain}]), variables);
    let own_variable =
        |it| json!({"description": {"executable": "true", "environment": {"N": format!("{it}")}}});
    let copies = json!(Vec::from_iter((0..100).map(own_variable)));
    let patterns =
        json!({"executable": "a", "name": "n".repeat(1000), "stdout": "%x".repeat(60_000)});
    let ranges = selection(json!({"ids": vec!["1-2"; 1001]}));
    for (request, why) in [
        (submission(json!([]), json!([])), "no job"),
        (one(json!({"executable": "true", "owner": other.name})), "unknown key"),
        (one(json!({"executable": "true", "directory": "jobs"})), "absolute"),
        (one(json!({"executable": "true", "array": "1-6000000:2,1-6000000:3"})), "max_request"),
        (one(json!({"executable": "true", "dependency": "afterok:@0"})), "no earlier job"),
        (one(json!({"executable": "true", "lines": []})), "no lines"),
        (one(patterns), "too many patterns"),
        (with(json!([["HOME", "/\0LD_PRELOAD=mine"]])), "NUL"),
        (submission(copies, json!([["A", "a".repeat(100_000)]])), "max_request"),
        (submission(json!(vec![json!({"description": plain}); 50_000]), json!([])), "max_request"),
        (json!({"act": {"action": "hold", "selection": ranges}}), "past the limit"),
        (json!({"watch": {"ids": vec!["1000"; 200_001]}}), "past the limit"),
        (json!({"next-page": {}}), "no listing"),
        (json!({"next-files": {}}), ""),
        (json!({"inspect": {"id": u64::MAX.to_string()}}), "unknown id"),
        (json!({"rtes": {"wanted": "../format"}}), "no runtime environment"),
    ] {
        refused(&site, user, request, why);
    }

    // The client names neither the owner, nor the program of a limited queue.
    let job = json!({"executable": "echo", "arguments": ["fine"], "queue": "app",
        "runtime_environments": ["APP"], "directory": "/", "priority": i32::MIN});
    let draft = json!({"description": job, "program": "/usr/bin/id", "owner": other.name});
    ask(&site, user, &[submission(json!([draft]), json!([["USER", other.name]]))]);
    assert_eq!(site.await_end("1")["owner"], user.name);
    assert_eq!(user.ok("show -o 1"), "fine");
    // Nor do its variables, by way of a queue that is not limited.
    user.ok("echo 'trap \"joboption_queue=app joboption_arg_0=id\" DEBUG' >mine");
    user.fails("BASH_ENV=$PWD/mine submit --rte APP echo", "moved there");
    let both = "BASH_ENV=$PWD/mine submit --attach -p local,app --rte APP echo fine";
    assert_eq!(user.ok(both), "fine");

    let secret = site.control.join("control/format");
    let job = json!({"executable": "cat", "directory": "/", "stdout": secret});
    ask(
        &site,
        user,
        &[submission(json!([{"description": job, "program": "/bin/cat"}]), json!([]))],
    );
    user.fails("gm-wait 3", "Permission denied");
    assert_eq!(user.ok("show -o 3"), "");
    let last = u64::MAX;
    let all = selection(json!({"ids": [format!("0-{last}"), format!("{last}"), "1.4294967295"]}));
    let query = json!({"selection": all, "with_ended": true, "tasks": true, "reasons": true});
    let requests = [
        json!({"list": {"query": query}}),
        json!({"read": {"id": "1", "stream": "stdout", "attempt": u32::MAX, "offset": last}}),
        json!({"read-file": {"id": "1", "name": "../../../../control/format", "offset": 0}}),
        json!({"watch": {"ids": ["0", "1.7", last.to_string()]}}),
        json!({"progress": {"patience_ms": last}}),
    ];
    let answers = ask(&site, user, &requests);
    assert!(answers.len() == requests.len() && answers[2]["Err"].is_string(), "{answers:?}");
    assert_eq!(site.manager_pid(), manager);
}
