//! The commands with a user's X.509 proxy, and the API with curl.

use crate::support::Site;
use crate::support::pki::Pki;

#[test]
#[ignore = "needs openssl and arcproxy"]
fn a_proxy_lets_the_commands_in_and_is_delegated_and_renewed() {
    let (pki, home) = (Pki::new(), Site::new());
    let rest = format!("{}allow = [{:?}]", pki.gateway_keys(), pki.user("ann"));
    let north = Site::with_gateway("name = \"north\"", &rest);
    let with = |hours: u32| {
        let proxy = pki.proxy("ann", &format!("-c validityPeriod={hours}h"));
        format!("export X509_CERT_DIR={:?} X509_USER_PROXY={proxy:?};", pki.ca_dir())
    };
    let (short, long) = (with(1), with(20));
    home.fails(
        &format!("{short} gridmill connect {}", north.gateway_url()),
        0,
        "as /DC=test/CN=ann",
    );
    let submit = format!("{short} submit --site north");
    home.ok(&format!("{submit} --wait --wrap 'test -z \"$X509_USER_PROXY\"'"));

    let job = "--wrap 'openssl x509 -noout -checkend 36000 -in $X509_USER_PROXY'";
    let said = home.ok(&format!("{submit} --attach --rte ENV/PROXY {job}; test $? = 1"));
    assert_eq!(said, "Certificate will expire");
    home.ok(&format!("{long} gm-ctl renew 2@north && gm-ctl rerun 2@north && gm-wait 2@north"));
}

#[test]
#[ignore = "needs curl"]
fn the_manuals_session_with_curl_works() {
    let north = Site::with_gateway("name = \"north\"", "");
    let manual = include_str!("../../docs/api.md");
    let session = manual.split("```sh\n").nth(2).unwrap().split("```").next().unwrap();
    let address = north.token("ann");
    let token = address["https://".len()..].split_once('@').unwrap().0;
    let curl = format!(
        "curl -sS --fail-with-body --noproxy '*' --cacert control/gateway/certificate.pem -H 'Authorization: Bearer {token}'"
    );
    north.write("words", "b\na\n");
    let url = north.gateway_url();
    let said = north.ok(&format!(
        "set -e; api() {{ p=$1; shift; {curl} \"$@\" \"{url}/api/v1/$p\"; }}\n{session}"
    ));
    assert!(said.contains("\"status\":0"), "{said}");
    assert_eq!(north.read("sorted"), "a\nb\n");
    assert_eq!(north.ok("queue -aq"), "");
}
