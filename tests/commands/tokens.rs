//! The site's own tokens: making, listing and revoking them. What they and JWTs are good for.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::gateway_publishing::{http, token_of};
use crate::support::{Site, TWO_CORES, eventually};

/// Whom the site takes them for, or its refusal.
fn welcome(address: &str) -> (u16, Value) {
    let (status, _, text) = http(address, "GET", "/api/v1/site", "");
    (status, serde_json::from_str(&text).unwrap())
}

#[track_caller]
fn assert_refused(address: &str, status: u16, why: &str) {
    let answer = welcome(address);
    assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(why), "{answer:?}");
}

#[test]
fn one_command_opens_a_site_and_prints_the_line_that_connects() {
    let site =
        Site::with_config(&format!("[gateway] # door\r\nmax_upload = '1G'\r\n{TWO_CORES}# end"));
    site.fails("gm-gateway token ann", 1, "[gateway]\n    listen = \"0.0.0.0:8443\"");
    site.fails("gm-gateway token /CN=ann --listen 127.0.0.1:0", 1, "cannot be a name");
    assert!(!site.read("control/gridmill.toml").contains("listen"));

    let line = site.ok("gm-gateway token ann --listen 127.0.0.1:0");
    let address = line.strip_prefix("gridmill connect '").unwrap().strip_suffix('\'').unwrap();
    assert!(address.contains("#sha256:"));
    let (status, who) = welcome(address);
    assert_eq!((status, &who["identity"]), (200, &json!("ann")));
    assert_eq!(who["account"], site.ok("id -un"));
    assert!(site.read("control/gridmill.toml").starts_with("[gateway] # door\r\nlisten = "));
    site.fails("gm-gateway token bob --listen 127.0.0.1:1", 1, "already");
    site.fails("gm-gateway token bob --no-pin", 1, "no authority");

    site.ok("gridmill stop");
    site.fails("gm-gateway token bob", 1, "the site is stopped");
    assert_eq!(site.manager_pid(), None);
}

#[test]
fn a_token_holds_until_it_is_revoked_or_expires_and_is_kept_nowhere() {
    let site = Site::with_gateway("", "");
    let [first, second, third, bob] = ["ann", "ann", "ann", "bob"].map(|it| site.token(it));
    let brief = site.token("cy --lifetime 1s");
    for address in [&first, &first, &first, &second, &third, &bob] {
        assert_eq!(welcome(address).0, 200);
    }
    let listed = site.json("gm-gateway tokens --json");
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| &it["name"])),
        ["ann", "ann", "ann", "bob", "cy"]
    );
    let id = listed[0]["id"].as_str().unwrap();
    assert_eq!(site.gateway_log().matches(&format!("admitted with token {id}")).count(), 1);

    site.fails(&format!("gm-gateway revoke nobody {id}"), 1, "no token is \"nobody\"");
    assert_refused(&first, 401, "revoked");
    assert_eq!(welcome(&second).0, 200);
    site.ok(&format!("gm-gateway revoke '{second}' >said; ! gm-gateway revoke '{second}' 2>>said"));
    assert_refused(&second, 401, "revoked");
    assert_eq!(welcome(&third).0, 200);
    site.ok("gm-gateway revoke ann");
    assert_refused(&third, 401, "revoked");
    assert_eq!(welcome(&bob).0, 200);

    eventually("it has expired", || (welcome(&brief).0 != 200).then_some(()));
    assert_refused(&brief, 401, "of cy expired");
    assert!(site.ok("gm-gateway tokens").lines().last().unwrap().contains(" expired "));
    assert_refused(&bob.replace("@", "0@"), 401, "unknown");
    assert_refused(&site.gateway_url(), 401, "no credentials");
    let stored = site.ok("ls control/gateway/tokens | head -1");
    assert_refused(&bob.replace(token_of(&bob), &format!("gm_{stored}")), 401, "unknown");
    assert!(site.gateway_log().contains(&format!("401: token {id} is unknown or was revoked")));
    for secret in [&first, &second, &bob, &brief].map(|it| &token_of(it)[3..]) {
        site.ok(&format!("! grep -r {secret} . && ! find . | grep {secret}"));
    }
}

#[test]
fn a_token_is_good_only_for_its_kind_and_its_own_jobs() {
    let site = Site::with_gateway("", "");
    for flags in ["--cluster ann", "--pilot ann"] {
        assert_refused(&site.token(flags), 403, "needs a user's credentials");
    }
    let [ann, bob] = ["ann", "bob"].map(|it| site.token(it));
    let job = r#"{"executable": "sleep", "arguments": ["600"]}"#;
    assert_eq!(http(&ann, "POST", "/api/v1/jobs", job).0, 201);
    assert_eq!(site.await_state("1", "running")["owner"], "ann");
    for (method, path) in [("POST", "jobs/1/cancel"), ("GET", "jobs/1/stdout"), ("POST", "pause")] {
        let (status, _, text) = http(&bob, method, &format!("/api/v1/{path}"), "");
        assert!(status > 400 && text.contains("an operator"), "{path}: {text}");
    }
    assert_eq!(http(&ann, "POST", "/api/v1/jobs/1/cancel", "").0, 200);
    site.await_state("1", "cancelled");

    site.ok("echo \"deny = ['bob']\" >>control/gridmill.toml; gridmill reload");
    assert_refused(&bob, 403, "deny");
    site.fails("gm-gateway token bob", 1, "deny");
}

#[test]
fn groups_decide_queues_accounts_labels_and_the_vo() {
    let site = Site::with_gateway(
        "",
        "[authgroup.bio]\nvo = 'biomed'\nrules = [{ subject = 'ann' }]\n[account.lab]\nmembers = ['@bio']\n\
         [queue.own]\nallow_users = ['@bio']\n[mcs]\nplugin = 'account'\nparameters = 'enforced'",
    );
    let [ann, bob] = ["ann", "bob"].map(|it| site.token(it));
    let job = r#"{"executable": "true", "queue": "own"}"#;
    assert!(http(&bob, "POST", "/api/v1/jobs", job).2.contains("closed to bob"));
    let (status, _, text) = http(&ann, "POST", "/api/v1/jobs", job);
    assert_eq!(status, 201, "{text}");
    assert_eq!(site.await_end("1")["label"], "lab");
    let used = site.json("gm-acct --by user,account,vo --vo biomed --json").remove(0);
    assert_eq!([&used["user"], &used["account"], &used["vo"]], ["ann", "lab", "biomed"]);
    assert_eq!(site.ok("gm-acct --vo other --json"), "");
    let published = site.json("infoprovider").remove(0);
    let queues = published["queues"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(queues.map(|it| it["groups"].clone())),
        [json!([]), json!(["biomed"])]
    );
}

#[test]
fn a_jwt_is_its_issuer_s_subject_within_its_scopes() {
    let (random, encode) =
        (SystemRandom::new(), |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes));
    let made = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ES256, made.as_ref(), &random).unwrap();
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let site = Site::with_config(&format!(
        "{TWO_CORES}[gateway]\nlisten = '127.0.0.1:0'\nallow = ['@cms']\n\
         [gateway.issuer.i]\nurl = 'https://i.example'\naudience = 'ce'\njwks_file = '../keys'\n\
         [authgroup.cms]\nrules = [{{ token = {{ issuer = 'https://i.example', group = '/cms' }} }}]"
    ));
    let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y)}]});
    site.write("keys", keys.to_string());
    site.ok("gridmill start");
    let address = |group: &str, scope: &str, seconds: i64| {
        let end = jiff::Timestamp::now().as_second() + seconds;
        let claims = json!({"iss": "https://i.example", "sub": "a/b", "aud": "ce", "exp": end,
            "scope": scope, "wlcg.groups": [group]});
        let signed =
            [json!({"alg": "ES256"}), claims].map(|it| encode(it.to_string().as_bytes())).join(".");
        let signature = encode(key.sign(&random, signed.as_bytes()).unwrap().as_ref());
        site.gateway_url().replace("://", &format!("://{signed}.{signature}@"))
    };
    let [member, reader] = ["openid", "compute.read"].map(|it| address("/cms", it, 600));
    let who = welcome(&member).1;
    assert_eq!(
        (&who["identity"], &who["groups"]),
        (&json!("https://i.example/a%2Fb"), &json!(["cms"]))
    );
    assert_refused(&address("/atlas", "openid", 600), 403, "not in allow");
    assert_refused(&address("/cms", "openid", -1), 401, "expired");

    let job = r#"{"executable": "true"}"#;
    let (status, _, text) = http(&reader, "POST", "/api/v1/jobs", job);
    assert!(status == 403 && text.contains("compute.create"), "{text}");
    assert_eq!(http(&member, "POST", "/api/v1/jobs", job).0, 201);
    assert_eq!(http(&reader, "GET", "/api/v1/jobs/1", "").0, 200);
    site.await_end("1");
    assert_eq!(site.json("gm-acct --by vo --json")[0]["vo"], "cms");
    site.write("jwt", format!("{}\r\n", token_of(&reader)));
    assert!(site.ok("gm-gateway explain --token-file jwt").contains("\nmay: read\n"));
    assert!(!site.gateway_log().contains(token_of(&member).rsplit('.').next().unwrap()));
}
