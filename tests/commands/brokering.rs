//! Choosing among several sites.

use crate::support::Site;
use crate::support::cutter::Cutter;

#[test]
fn a_job_goes_where_it_fits_and_waits_least() {
    let home = Site::new();
    let north = home.connected_to("north", "[queue.local]\nmax_time = \"1h\"");
    let queues = "[queue.local]\nmax_time = \"2h\"\n[queue.long]\nmax_time = \"10h\"";
    let south = home.connected_to("south", queues);
    let submit = |flags: &str| format!("submit --site north --site south -H {flags} true");
    assert_eq!(home.ok(&submit("")), "1@north");
    north.submit_gated("busy", "-c 2");
    north.pid_of("busy");
    home.fails(
        &submit("-v"),
        0,
        "choice 1: south has room now\nsubmit: choice 2: north may keep it",
    );
    home.fails(&submit("--dry-run -t 2h"), 0, "passed over: north: queue local allows 1h, not 2h");
    assert_eq!(home.ok(&submit("-t 5h")), "2@south");
    assert_eq!(south.job("2")["queue"], "long");

    south.ok("gridmill close");
    assert_eq!(home.ok(&submit("")), "3@north");
    let why =
        "no site takes the job:\n  north: no runtime environment fits X\n  south: it is draining";
    home.fails(&submit("--rte X"), 1, why);
    home.fails(&submit("--rte X --dry-run"), 1, why);
    home.fails(&submit("--after 1"), 2, "1@SITE");
    home.fails(&submit("--key k"), 2, "one site");
}

#[test]
fn a_site_that_is_down_or_refuses_is_followed_by_the_next() {
    let (home, down) = (Site::new(), Site::with_gateway("name = \"down\"", ""));
    let cutter = Cutter::before(&down);
    home.ok(&format!("gridmill connect '{}'", cutter.token(&down, "ann")));
    cutter.lead_to(None);
    let north = home.connected_to("north", "[queue.local]\ndeny_users = [\"ann\"]");
    let _south = home.connected_to("south", "");
    let said = home.ok("echo in >a; submit -v --site down,north,south --attach -i a cat 2>&1");
    for part in ["cannot reach down", "passed over: north: queue local is closed", "\nin"] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(north.ok("queue -aq"), "");
    home.run("queue -aq --site down,south").code(1).stdout("1@south\n");
}

#[test]
fn a_registry_names_the_sites_and_each_gets_only_its_own_token() {
    let home = Site::new();
    let stranger = Site::with_gateway("name = \"east\"", "");
    let north = home.connected_to("north", "");
    let (registry, cluster) = (home.path("registry"), north.token("--cluster east"));
    home.ok("mkdir registry");
    for site in [&home, &stranger, &north] {
        site.ok(&format!("infoprovider --register {registry:?}"));
    }
    let said = home.ok("BEARER_TOKEN=unknown submit -v --registry registry true 2>&1");
    for part in ["it has no gateway", "your bearer token was sent", "\n1@north"] {
        assert!(said.contains(part), "{said}");
    }

    north.ok("gridmill close");
    stranger.ok(&format!("infoprovider --register '{cluster}'"));
    let address = stranger.token("ann");
    let token = address["https://".len()..].split_once('@').unwrap().0;
    let line =
        format!("export BEARER_TOKEN={token}; gm-wait --json $(submit --registry north true)");
    assert_eq!(home.json(&line)[0]["id"], "1@east");
}
