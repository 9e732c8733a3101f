//! `gridmill import`, and `gridmill config` as its way back.

use serde_json::{Value, json};

use crate::support::Site;

const ARC: &str = "\
[common]
hostname = ce.example.org
[queue:long]
comment = Long \"jobs\" # ''' \\
maxwalltime = 5400
defaultmemory = 4096
slurm_requirements = --qos=long
advertisedvo = blue
benchmark = HEPscore23 12.5
[lrms]
lrms = slurm short
slurm_bin_path = /opt/my slurm/bin
slurm_requirements = --constraint=grid
defaultmemory = 500
benchmark = HEPSPEC:10
[queue:short]
[arex]
loglevel = 2
defaultttl = 86400 600
scratchdir = /scratch
runtimedir = /opt/rte
maxjobs = -1 2000 -1 -1 -1
mail = grid@example.org
[arex/cache]
cachedir = /old drain
cachedir = /cache
[arex/cache/cleaner]
cachelifetime = 1800
[arex/data-staging]
maxdelivery = 40
maxtransfertries = 3
speedcontrol = 0 300 0 90
[arex/jura]
vomsless_vo = red
[arex/jura/apel:egi]
targeturl = https://apel.example.org
gocdb_name = NORTH
[arex/jura/sgas:national]
targeturl = https://sgas.example.org/sgas
vofilter = blue
urbatchsize = 80
[infosys/cluster]
maxwalltime = 600
advertisedvo = blue
advertisedvo = red
";

const SLURM: &str = "\
ClusterName=north
mcsplugin = MCS/Group  # labels
MCSPARAMETERS=Enforced,select,\\
    privatedata:blue|Red
PrivateData=jobs,events
Include /etc/slurm/nodes.conf
PartitionName=main Nodes=ALL \\
    ExclusiveUser=YES oversubscribe=FORCE:2
";

/// The settings and the messages.
fn import(text: impl AsRef<[u8]>) -> (Value, String) {
    let site = Site::unconfigured();
    site.write("in", text);
    let printed = site.ok("gridmill import in 2>said");
    assert!(!site.control.exists());
    let said = site.read("said");
    for note in said.lines().filter_map(|line| line.strip_prefix("gridmill: in, ")) {
        assert!(printed.contains(&format!("\n# in, {note}")), "{note} is not in {printed}");
    }
    (toml::from_str(&printed).unwrap(), said)
}

#[track_caller]
fn assert_noted(said: &str, line: usize, part: &str) {
    let is_it = |note: &str| note.contains(&format!(", line {line}: ")) && note.contains(part);
    assert!(said.lines().any(is_it), "no {part:?} for line {line} in:\n{said}");
}

#[test]
fn an_arc_site_is_carried_over_in_gridmills_units() {
    let (settings, said) = import(ARC);
    let setup = "export PATH='/opt/my slurm/bin':\"$PATH\"";
    let expected = json!({
        "default_queue": "short", "log_level": "warn", "lifetime": "1d", "rte_dirs": ["/opt/rte"],
        "mail": {"command": "/usr/sbin/sendmail", "from": "grid@example.org"},
        "cache": {"directory": "/cache", "lifetime": "30m"},
        "staging": {"transfers": 40, "retries": 2, "stall_timeout": "1m30s"},
        "info": {"host": "ce.example.org", "groups": ["blue", "red"], "benchmarks": {"HEPSPEC": 10.0}},
        "export": {
            "egi": {"format": "apel-summary", "to": "/var/spool/apel/outgoing", "site": "NORTH", "vo": "red"},
            "national": {
                "format": "ogf", "to": "https://sgas.example.org/sgas", "vo": "red", "vos": ["blue"],
                "batch_size": 80,
            },
        },
        "queue": {
            "long": {
                "backend": "slurm", "partition": "long", "setup": setup, "scratch": "/scratch",
                "max_running": 2000, "max_handed": 2000, "max_time": "1h30m", "default_memory": "4G",
                "options": ["--qos=long"], "description": "Long \"jobs\" # ''' \\",
                "groups": ["blue"], "benchmarks": {"HEPscore23": 12.5},
            },
            "short": {
                "backend": "slurm", "partition": "short", "setup": setup, "scratch": "/scratch",
                "max_running": 2000, "max_handed": 2000, "max_time": "10m", "default_memory": "500M",
                "options": ["--constraint=grid"],
            },
        },
    });
    assert_eq!(settings, expected);
    assert_noted(&said, 4, "part of the value");
    assert_noted(&said, 6, "in part: ARC gives this much to each slot");
    assert_noted(&said, 19, "second time");
    assert_noted(&said, 22, "each queue apart");
    assert_noted(&said, 25, "[arex/cache] cachedir: not carried over");
    assert_noted(&said, 36, "ssmsend to send them from there to https://apel.example.org");
}

#[test]
fn each_batch_system_gets_its_own_options() {
    let queue = |lrms: &str, own: &str| {
        import(format!("[lrms]\n{lrms}\n[queue:q]\n{own}")).0["queue"]["q"].clone()
    };
    assert_eq!(
        queue("lrms=condor\ncondor_rank=Memory\nslurm_bin_path=/s", "condor_requirements=Big"),
        json!({"backend": "htcondor", "options": ["requirements = Big", "rank = Memory"]})
    );
    assert_eq!(
        queue(
            "lrms=sge\nsge_root=/ge\nsge_cell=a;b\nsge_jobopts=-P x\nsge_pe=mpi",
            "sge_queues=a.q b.q"
        ),
        json!({"backend": "gridengine", "partition": "a.q,b.q", "parallel_environment": "mpi", "options": ["-P x"],
               "setup": "export SGE_ROOT=/ge; export SGE_CELL='a;b'"})
    );
    assert_eq!(
        queue("lrms=pbspro", "pbs_queue_node=ib"),
        json!({"backend": "pbs", "partition": "q", "options": [":ib"]})
    );
    assert_eq!(queue("lrms=fork", ""), json!({"backend": "local"}));
    // As a local queue it would run the cluster's jobs on the front end.
    assert_eq!(queue("lrms=boinc", ""), Value::Null);
}

#[test]
fn mistakes_and_refused_values_are_listed_with_their_lines() {
    let (settings, said) = import(
        "early = 1\n[lrms]\nlrms = slurm\ndefaultmemroy = 1\nscratchdir = /s\n[arex/data-staging]\n\
         maxdelivery = 9999\nmaxtransfertries = 2\nmaxtransfertries = many\n[arex/cach]\ncachedir = /c\n\
         [mapping]\nmap_to_user = a b\n[infosys/cluster]\ncomment = \x1b[2J\n\
         [authgroup:g]\n-!subject = /CN=a\n",
    );
    assert_eq!(
        settings,
        json!({"default_queue": "slurm", "queue": {"slurm": {"backend": "slurm"}}, "gateway": {"allow": []},
               "authgroup": {"g": {"rules": [{"subject": "/CN=a", "invert": true, "reject": true}]}}})
    );
    for (line, part) in [
        (1, "in no block"),
        (4, "did you mean defaultmemory?"),
        (5, "ARC has it in [arex]"),
        (7, "would refuse it: transfers must be from 1 to 256"),
        (8, "a later line"),
        (9, "\"many\" is not a whole number"),
        (10, "did you mean [arex/cache]?"),
        (11, "its block, on line 10"),
        (13, "map_to_user: not carried over: no [authgroup:a]"),
        (13, "admits nobody"),
        (15, "control character"),
    ] {
        assert_noted(&said, line, part);
    }
}

const ACCESS: &str = "\
[common]
hostname = ce.example.org
x509_host_key = /keys/host.key
[userlist:bio]
outfile = /lists/bio
source = https://bio.example.org/members
mapped_unixid = bio01
[authgroup: banned]
subject = /O=x/CN=Bad One
userlist = bio
[authgroup:atlas prod]
-authgroup = banned
voms = atlas * production *
authtokens = * https://iam.example.org/ * compute.create *
[authgroup:rest]
-!plugin = 5 /bin/check %D \"a b\"
all = yes
[mapping]
map_with_file = rest /etc/map
policy_on_nomap = continue
map_with_plugin = rest 30 /bin/map %P
map_to_user = banned guest:guests
[lrms]
lrms = fork
[arex/ws]
wsurl = https://ce.example.org:8443/arex
[arex/ws/jobs]
denyaccess = banned
allowaccess = rest
[queue:q]
allowaccess = rest
denyaccess = banned
";

#[test]
fn who_may_run_and_as_whom_is_carried_over_in_order() {
    let (settings, said) = import(ACCESS);
    let expected = json!({
        "listen": "0.0.0.0:8443", "url": "https://ce.example.org:8443", "key": "/keys/host.key",
        "certificate": "/etc/grid-security/hostcert.pem", "ca_dir": "/etc/grid-security/certificates",
        "voms_dir": "/etc/grid-security/vomsdir", "allow": ["@rest"], "deny": ["@banned"],
        "issuer": {"iam-example-org": {
            "url": "https://iam.example.org/",
            "audience": ["https://ce.example.org:8443", "https://wlcg.cern.ch/jwt/v1/any"],
        }},
    });
    assert_eq!(settings["gateway"], expected);
    let expected = json!({
        "banned": {"rules": [{"subject": "/O=x/CN=Bad One"}, {"file": "/lists/bio"}]},
        "atlas-prod": {"rules": [
            {"authgroup": "banned", "reject": true},
            {"voms": {"vo": "atlas", "role": "production"}},
            {"token": {"issuer": "https://iam.example.org/", "scope": "compute.create"}},
        ]},
        "rest": {"rules": [
            {"command": ["/bin/check", "%D", "a b"], "timeout": "5s", "invert": true, "reject": true},
            {"all": true},
        ]},
    });
    assert_eq!(settings["authgroup"], expected);
    let expected = json!([
        {"for": ["@rest"], "file": "/etc/map", "last": true},
        {"for": ["@rest"], "command": ["/bin/map", "%P"], "timeout": "30s"},
        {"for": ["@banned"], "user": "guest"},
    ]);
    assert_eq!(settings["mapping"], expected);
    let queue = json!({"backend": "local", "allow_users": ["@rest"], "deny_users": ["@banned"]});
    assert_eq!(settings["queue"]["q"], queue);
    assert_noted(
        &said,
        4,
        "gm-gateway mapfile -o /lists/bio 'bio01=https://bio.example.org/members'",
    );
    assert_noted(&said, 22, "own groups");
}

#[test]
fn a_rule_of_access_that_is_lost_closes_the_site() {
    for (line, broken) in [
        ("subject = /O=x/CN=Bad One", "subjet = /O=x/CN=Bad One"),
        ("subject = /O=x/CN=Bad One", "subject /O=x/CN"),
        ("denyaccess = banned", "denyaccess = baned"),
        ("policy_on_nomap = continue", "policy_on_nogroup = stop"),
        ("map_to_user = banned guest:guests", "map_to_pool = banned /absent"),
        ("[arex/ws/jobs]", "[custom]"),
    ] {
        let (settings, said) = import(ACCESS.replace(line, broken));
        assert_eq!(settings["gateway"]["allow"], json!([]), "{broken}");
        assert!(said.contains("admits nobody; when you are ready"), "{said}");
    }
}

#[test]
fn leases_and_enabled_runtime_environments_are_taken_over() {
    let site = Site::unconfigured();
    site.ok(r#"mkdir -p vo rte/APPS arc/rte/enabled/APPS arc/rte/enabled/ENV arc/rte/default/APPS arc/rte/params/APPS
        printf 'vo01\r\nvo02\nvo03\nguest\n' >vo/pool; echo timeout=3 >vo/config; printf vo02 >'vo/_O=x_CN=A_B c'
        printf '# param:WORD:string:no:A word\nexport SAID=$WORD\n' | tee rte/APPS/ON >rte/APPS/OFF
        cd arc/rte; for kind in enabled default; do ln -s ../../../../rte/APPS/ON $kind/APPS; done
        ln -s /dev/null enabled/TAG; ln -s /usr/share/arc/rte/ENV/CANDYPOND enabled/ENV
        echo 'WORD="yes indeed"' >params/APPS/ON"#);
    let text = "[authgroup:g]\nall=yes\n[mapping]\nmap_to_pool=g HERE/vo\n[arex]\ncontroldir=HERE/arc\nruntimedir=HERE/rte";
    site.write("in", text.replace("HERE", site.path("").to_str().unwrap()));
    site.fails(
        "gridmill import in",
        0,
        "--write would take over 1 pool lease and 2 runtime environments",
    );
    assert!(!site.control.exists());
    site.fails(
        "gridmill import --write in && gridmill import --write in",
        0,
        "ENV/CANDYPOND: it is ARC's own",
    );

    let pool = json!({"users": ["vo[01-03]", "guest"], "lease": "3d"});
    assert_eq!(site.json("gridmill config --json")[0]["user_pool"]["vo"], pool);
    assert_eq!(site.json("gm-gateway leases --json")[0]["user"], "vo02");
    // This site cannot use the accounts, and says which it would have taken.
    site.fails("gm-gateway explain '/O=x/CN=A_B c'", 1, "\"vo02\"");
    site.fails("gm-gateway explain /O=x/CN=new", 1, "\"vo01\"");
    assert_eq!(site.ok("submit --attach --rte TAG printenv SAID"), "yes indeed");
    site.fails("submit --rte APPS/OFF true", 1, "APPS/OFF");
}

#[test]
fn passwords_are_never_repeated() {
    let site = Site::unconfigured();
    site.write(
        "arc",
        "[lrms]\nboinc_db_pass = hunter2\nboinc_db_pas = hunter2\nboinc_db_pass hunter2\n[arex]\n\
         statecallout = FINISHED 5 /bin/log --password hunter2\n\
         [arex/jura/sgas:s]\ntargeturl = https://me:hunter2@example.org/\n",
    );
    site.write("slurm", "ClusterName=c\nAccountingStoragePass=hunter2\n");
    let all = site.ok("gridmill import arc slurm 2>&1");
    assert!(!all.contains("hunter2"), "{all}");
    assert_noted(&all, 6, "password");
    assert_noted(&all, 2, "AccountingStoragePass");
}

#[test]
fn a_callout_that_only_listens_becomes_a_hook_that_runs() {
    let site = Site::new();
    site.write_program(
        "log",
        format!("#!/bin/sh\necho \"$@\" >{}\n", site.path("heard").display()),
    );
    let callout = format!("FINISHED timeout=20 {} id=%I %S $HOME", site.path("log").display());
    site.write(
        "in",
        format!("[arex]\nstatecallout = ACCEPTED 5 /bin/judge\nstatecallout = {callout}"),
    );
    assert_noted(&site.ok("gridmill import --write in 2>&1"), 2, "can fail a job");
    let id = site.ok("submit true");
    crate::support::wait_until("the hook has run", || site.read("heard").ends_with('\n'));
    assert_eq!(site.read("heard"), format!("id={id} FINISHED $HOME\n"));
}

#[test]
fn slurms_labels_are_carried_over() {
    let (settings, said) = import(SLURM);
    let mcs = json!({"plugin": "group", "parameters": "enforced,select,privatedata:blue|Red"});
    assert_eq!(settings, json!({"private_data": ["jobs"], "mcs": mcs}));
    for (line, part) in [
        (5, "\"events\""),
        (6, "Include"),
        (7, "exclusive_user = true"),
        (7, "oversubscribe = \"FORCE:2\""),
    ] {
        assert_noted(&said, line, part);
    }

    let site = Site::with_config("name = \"old\"");
    site.write("in", SLURM);
    site.ok("gridmill import --write in");
    site.fails("submit --mcs-label green true", 1, "invalid MCS label");
}

#[test]
fn what_slurm_ignores_is_listed() {
    let (settings, said) =
        import("MCSPlugin=mcs/user\nMCSParameters=enforcd,select,privatedata\nPrivatData=jobs");
    assert_eq!(settings, json!({"mcs": {"plugin": "user", "parameters": "ondemand,select"}}));
    assert_noted(&said, 2, "did you mean \"enforced\"?; privatedata hides nothing");
    assert_noted(&said, 3, "did you mean PrivateData?");
    let (settings, said) = import("MCSPlugin=mcs/group");
    assert_eq!(settings, json!({}));
    assert_noted(&said, 1, "needs its groups");
}

#[test]
fn files_as_people_save_them_read_as_clean_ones() {
    for clean in [ARC, SLURM] {
        assert_eq!(import(format!("\u{feff}{}", clean.replace('\n', " \r\n"))), import(clean));
    }
    let typed = ARC.replace("[lrms]\nlrms = slurm short", "\n [ LRMS ]\n\n\tLrms=\"SLURM short\"");
    assert_eq!(import([b"# Troms\xf8\n", typed.as_bytes()].concat()).0, import(ARC).0);
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    let site = Site::unconfigured();
    site.fails(
        "printf '[common]\\n[grid-manager]\\n' | gridmill import -",
        1,
        "line 2: [grid-manager] is a block of ARC 5",
    );
    site.fails("echo hello | gridmill import -", 1, "neither an arc.conf nor a slurm.conf");
    site.fails("yes | gridmill import -", 1, "larger than 16 MiB");
    site.fails("gridmill import absent", 1, "cannot read absent");
}

#[test]
fn writing_keeps_every_earlier_file() {
    let site = Site::with_config("broken [");
    for level in [1, 5, 5] {
        site.ok(&format!("printf '[arex]\\nloglevel={level}' | gridmill import --write -"));
    }
    assert_eq!(site.read("control/gridmill.toml.1"), "broken [");
    assert!(site.read("control/gridmill.toml.2").contains("\"error\""));
    assert!(!site.path("control/gridmill.toml.3").exists());
    assert_eq!(site.json("gridmill config --json")[0]["log_level"], "debug");
}

#[test]
fn the_printed_configuration_reads_back_as_the_same() {
    let site = Site::unconfigured();
    site.write("in", format!("{ARC}{ACCESS}"));
    site.ok("gridmill import --write in");
    let more = "[resource.solver]\ntotal = 2.5\n[hook]\ncommand = \"/bin/true\"\n\
                [rte.\"APPS/X-1\"]\nparameters = { A = 1 }\n[staging.scheme.x]\nget = [\"cp\", \"{url}\", \"{file}\"]\n\
                [queue.paced]\nbackend = \"lsf\"\nsubmit_rate = \"100/m\"\nmax_gpus = 0.5\nmemory_unit = \"KB\"\n";
    let examples = [
        include_str!("../../share/examples/gridmill.toml"),
        include_str!("../../share/examples/staging.toml"),
    ];
    for text in [&*(site.read("control/gridmill.toml") + more), ""].into_iter().chain(examples) {
        site.configure(text);
        let (printed, meant) = (site.ok("gridmill config"), site.json("gridmill config --json"));
        let table: Value = toml::from_str(&printed).unwrap();
        assert_eq!(
            (&table["info"]["jobs"], &table["mcs"]["plugin"]),
            (&json!(200), &json!("none"))
        );
        site.configure(&printed);
        assert_eq!(site.json("gridmill config --json"), meant);
    }
}
