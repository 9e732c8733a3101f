//! Visitors with real proxies and tokens at a shared site: which accounts they get, and what is theirs.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::estate::Estate;
use crate::support::pki::Pki;
use crate::support::{TWO_CORES, eventually};

struct Door {
    site: Estate,
    pki: Pki,
    url: String,
}

impl Door {
    /// `rest` goes on from `[gateway]`, and HERE in it is the scratch directory.
    fn open(rest: &str) -> Door {
        let (site, pki) = (Estate::start(TWO_CORES), Pki::new());
        pki.trust_vo("atlas");
        pki.sh("chmod 644 host.key");
        let rest = site.named(rest).replace("HERE/", site.path("").to_str().unwrap());
        site.configure(&format!(
            "{TWO_CORES}[gateway]\nlisten = '127.0.0.1:0'\n{}{rest}",
            pki.gateway_keys()
        ));
        site.ok("bin/gridmill reload");
        Door { url: site.gateway_url(), site, pki }
    }

    /// `shown` is curl's flags for the credentials.
    fn ask(&self, shown: &str, path: &str, body: Option<Value>) -> (u16, String) {
        let body = body.map(|it| format!("--data-binary '{it}'")).unwrap_or_default();
        let (url, authority) = (&self.url, self.pki.path("ca.pem"));
        let said = self.site.ok(&format!(
            "curl -qsS --noproxy '*' -m 60 --cacert {authority:?} -w %{{http_code}} {shown} {body} {url}/api/v1/{path}"
        ));
        let (text, status) = said.split_at(said.len() - 3);
        (status.parse().unwrap(), text.into())
    }

    /// Or the status and the refusal.
    fn account(&self, shown: &str) -> String {
        match self.ask(shown, "site", None) {
            (200, text) => {
                serde_json::from_str::<Value>(&text).unwrap()["account"].as_str().unwrap().into()
            }
            (status, text) => format!("{status} {text}"),
        }
    }

    #[track_caller]
    fn assert_refused(&self, shown: &str, status: &str, why: &str) {
        let said = self.account(shown);
        assert!(said.starts_with(status) && said.contains(why), "{said}");
    }

    #[track_caller]
    fn submit(&self, shown: &str, job: Value) -> String {
        let (status, text) = self.ask(shown, "jobs", Some(job));
        assert_eq!(status, 201, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["ids"][0].as_str().unwrap().into()
    }

    /// As a job of theirs sees it.
    #[track_caller]
    fn runs_as(&self, shown: &str) -> String {
        let id = self.submit(shown, json!({"executable": "id", "arguments": ["-un"]}));
        assert_eq!(self.site.await_end(&id)["state"], "finished");
        self.ask(shown, &format!("jobs/{id}/stdout"), None).1.trim().into()
    }

    fn user(&self, place: usize) -> &str {
        &self.site.users[place].0
    }
}

fn showing(proxy: PathBuf) -> String {
    format!("--cert {proxy:?}")
}

fn bearing(address: &str) -> String {
    let token = address.trim_start_matches("https://").split('@').next().unwrap();
    format!("-H 'Authorization: Bearer {token}'")
}

#[test]
#[ignore = "needs root, openssl, curl and voms-proxy-fake"]
fn voms_roles_choose_the_account_and_an_untrusted_signer_gains_nothing() {
    let door = Door::open(
        "[authgroup]\natlas.rules = [{ voms = { vo = 'atlas' } }]\n\
         prod.rules = [{ voms = { vo = 'atlas', role = 'production' } }]\n\
         [[mapping]]\nfor = ['@prod']\nuser = 'USER0'\n[[mapping]]\nfor = ['@atlas']\nuser = 'USER1'\n\
         [queue.big]\nallow_users = ['@prod']\n[export.out]\nformat = 'apel-individual'\nto = '.'\nsite = 'S'",
    );
    let (site, pki) = (&door.site, &door.pki);
    let proxy = |signer, fqan| pki.voms_proxy("ann", signer, &[fqan]);
    let (production, forged) =
        (proxy("voms", "/atlas/Role=production"), proxy("host", "/atlas/Role=production"));
    let explain = |proxy: &Path| format!("bin/gm-gateway explain --proxy {proxy:?}");
    assert!(
        site.ok(&explain(&production))
            .ends_with(&format!("admitted as {}, by [[mapping]] 1", door.user(0)))
    );
    assert!(site.ok(&format!("! {}", explain(&forged))).contains("attributes ignored: "));

    let [production, pilot, forged] =
        [production, proxy("voms", "/atlas/Role=pilot"), forged].map(showing);
    assert_eq!([door.runs_as(&production), door.runs_as(&pilot)], [door.user(0), door.user(1)]);
    door.assert_refused(&forged, "403", "/DC=test/CN=ann, in no group, is refused");
    let big = json!({"executable": "true", "queue": "big"});
    assert!(door.ask(&pilot, "jobs", Some(big.clone())).1.contains("allow_users"));
    door.submit(&production, big);

    let log = site.read("control/control/log/gateway_rCURRENT.log");
    assert_eq!(
        log.matches("in @atlas, @prod, is admitted with a certificate for /atlas/Role=production")
            .count(),
        1,
        "{log}"
    );
    assert!(
        log.contains("attributes that are ignored") && log.contains("403: /DC=test/CN=ann"),
        "{log}"
    );
    eventually("the records are written", || {
        let records = site.ok("bin/gm-acct export -n");
        let parts =
            ["GlobalUserName: /DC=test/CN=ann", "VORole: Role=production", "VORole: Role=pilot"];
        parts.iter().all(|it| records.contains(it)).then_some(())
    });
    assert_eq!(site.json("infoprovider")[0]["groups"], json!(["atlas"]));
    let shown = site.people()[2].ok("gridmill config");
    assert!(
        ["authgroup", "mapping", "gateway", "@prod"].iter().all(|it| !shown.contains(it)),
        "{shown}"
    );

    pki.revoke("ann");
    eventually("the revocation holds", || {
        door.account(&production).starts_with("401").then_some(())
    });
}

#[test]
#[ignore = "needs root, openssl, curl and arcproxy"]
fn a_job_is_its_identity_s_and_a_changed_mapfile_holds_at_once() {
    let door = Door::open(
        "grid_mapfile = 'HERE/map'\n[user.'/DC=test/CN=Ann Lee, PhD']\nmax_waiting = 1\n\
         [mcs]\nplugin = 'user'\nparameters = 'enforced'\n[mail]\ncommand = '/bin/true'\n\
         [hook]\ncommand = ['sh', '-c', 'echo \"$GRIDMILL_OWNER\" >heard']\nstates = ['cancelled']",
    );
    let (site, dn) = (&door.site, "/DC=test/CN=Ann Lee, PhD");
    door.pki.issue("ann", dn, "");
    let [ann, bob] = ["ann", "bob"].map(|it| showing(door.pki.proxy(it, "")));
    let map = |lines: &str| site.write("map", site.named(lines));
    door.assert_refused(&ann, "403", "cannot read");
    map(&format!("\"{dn}\" USER0\n"));
    door.assert_refused(&bob, "403", "no mapping gives them an account");
    for (account, why) in
        [("root", "may be root"), (&site.service.0, "own account"), ("daemon", "system account")]
    {
        map(&format!("/DC=test/CN=bob {account}\n"));
        door.assert_refused(&bob, "403", why);
    }
    map(&format!("\"{dn}\" USER0\r\n/DC=test/CN=bob absent,USER0\r\n"));
    assert_eq!([door.account(&ann), door.account(&bob)], [door.user(0); 2]);

    let held = json!({"executable": "true", "hold": true, "notify": [{"address": "", "states": ["finished"]}]});
    let (status, text) = door.ask(&ann, "jobs", Some(held.clone()));
    assert!(status == 201 && text.contains("give --mail-user"), "{text}");
    assert!(door.ask(&ann, "jobs", Some(held.clone())).1.contains("max_waiting"));
    door.submit(&bob, held);
    for (path, body) in
        [("cancel", Some(json!({}))), ("release", Some(json!({}))), ("stdout", None)]
    {
        let (status, text) = door.ask(&bob, &format!("jobs/1/{path}"), body);
        assert!(status > 400 && text.contains("belongs to /DC=test/CN=Ann"), "{path}: {text}");
    }
    site.people()[0].fails("cancel 1", "belongs to /DC=test/CN=Ann");
    let listed = site.json(&format!("queue --json --user '{dn}'"));
    assert_eq!(
        (listed.len(), &listed[0]["state"], &listed[0]["label"]),
        (1, &json!("held"), &json!(dn))
    );
    assert_eq!(door.ask(&ann, "jobs/1/cancel", Some(json!({}))).0, 200);
    eventually("the hook has run", || {
        (site.read("control/control/heard").trim() == dn).then_some(())
    });

    map(&format!("\"{dn}\" USER1\n"));
    assert_eq!(door.runs_as(&ann), door.user(1));
    door.assert_refused(&bob, "403", "no mapping");
    assert!(site.ok("gridmill shares").contains(dn));
    assert_eq!(site.json(&format!("gm-acct --json --user '{dn}'"))[0]["user"], dn);
}

#[test]
#[ignore = "needs root, openssl, curl and arcproxy"]
fn a_pool_account_has_one_holder_until_they_are_idle_and_have_no_job() {
    let door = Door::open(
        "[authgroup.all]\nrules = [{ all = true }]\n[user_pool.p]\nusers = ['absent', 'USER0', 'USER1']\n\
         [[mapping]]\nfor = ['@all']\npool = 'p'\n[[mapping]]\nfor = ['@all']\nuser = 'USER2'",
    );
    let site = &door.site;
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|it| showing(door.pki.proxy(it, "")));
    site.ok("bin/gm-gateway explain /CN=supposed");
    let accounts = std::thread::scope(|threads| {
        [&ann, &bob, &ann, &bob]
            .map(|it| threads.spawn(|| door.account(it)))
            .map(|it| it.join().unwrap())
    });
    assert!(accounts[..2] == accounts[2..] && accounts[0] != accounts[1], "{accounts:?}");
    door.assert_refused(&cy, "403", "pool p has no account left");
    assert_eq!([door.runs_as(&ann), door.runs_as(&bob)], accounts[..2]);

    let age = "sed -i 's/\"used\":\"[0-9]*/\"used\":\"2020/' control/control/gateway/leases";
    // A reload makes the gateway forget what it has just decided.
    site.ok(&format!("{age}; bin/gridmill reload"));
    door.assert_refused(&cy, "403", "pool p has no account left");
    site.ok("gm-ctl clean 1 2; bin/gridmill reload");
    assert_eq!(door.account(&ann), accounts[0]);
    assert_eq!(door.runs_as(&cy), accounts[1]);
    site.ok("bin/gridmill reload");
    door.assert_refused(&bob, "403", "pool p has no account left");
    assert_eq!(site.json("bin/gm-gateway leases --json").len(), 2);

    site.ok("echo rubbish >>control/control/gateway/leases; bin/gridmill reload");
    door.assert_refused(&bob, "403", "line 3, is damaged");
}

#[test]
#[ignore = "needs root, openssl and curl"]
fn at_a_shared_site_a_token_is_its_account_and_only_the_administrator_makes_one() {
    let door = Door::open("[[mapping]]\nfor = ['guest', 'root']\nuser = 'USER1'");
    let (site, user) = (&door.site, door.site.people()[0]);
    for verb in
        [&format!("token {}", user.name), "tokens", "revoke guest", "leases", "explain guest"]
    {
        user.fails(&format!("gm-gateway {verb}"), "this needs root or");
    }
    for (name, why) in
        [("root", "may be root"), (&site.service.0, "own account"), ("absent", "no account")]
    {
        site.fails(&format!("gm-gateway token {name}"), 1, why);
    }
    assert!(!site.token("--no-pin guest").contains('#'));
    let [own, guest] = [user.name, "guest"].map(|it| bearing(&site.token(it)));
    assert_eq!([door.runs_as(&own), door.runs_as(&guest)], [door.user(0), door.user(1)]);
    assert_eq!(user.ok("show --stdout 1"), user.name);

    site.configure(TWO_CORES);
    site.ok("bin/gridmill reload");
    assert!(site.token("--listen 127.0.0.1:0 --cluster south").contains("@127.0.0.1:"));
    assert_eq!(site.ok("stat -c %U control/gridmill.toml"), "root");
}
