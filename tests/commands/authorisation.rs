//! Who would be let in, by `gm-gateway explain`, and the making of grid-mapfiles.

use crate::support::Site;
use crate::support::web::{Fault, Web};

/// What it prints and says, whatever its status.
fn explain(site: &Site, arguments: &str) -> String {
    site.ok(&format!("gm-gateway explain {arguments} 2>&1 || true"))
}

#[track_caller]
fn assert_explained(site: &Site, arguments: &str, part: &str) {
    let said = explain(site, arguments);
    assert!(said.contains(part), "{arguments}: no {part:?} in:\n{said}");
}

#[test]
fn the_first_rule_that_matches_decides_each_group() {
    let site = Site::with_config(
        r#"
        [authgroup]
        any.rules = [{ authgroup = "vo" }, { authgroup = "jwt" }]
        vo.rules = [{ file = "../banned", reject = true }, { voms = { vo = "atlas" } }]
        prod.rules = [{ voms = { vo = "atlas", group = "de", role = "prod" } }]
        jwt.rules = [{ token = { issuer = "https://i.example/", group = "/cms" } }]
        rest.rules = [{ authgroup = "any", invert = true }]
        asked.rules = [{ all = false }, { command = ["test", "%D", "=", "/CN=a b;$x"] }]
        named.rules = [{ subject = "/CN=René" }]
        "#,
    );
    site.write("banned", "\"/CN=bad one\"\r\n");
    for (arguments, expected) in [
        ("/CN=a", "rest"),
        ("/CN=a --fqan /atlas/Role=NULL/Capability=NULL", "any vo"),
        ("/CN=a --fqan /atlas2", "rest"),
        ("/CN=a --fqan /atlas --fqan /atlas/de/Role=prod", "any prod vo"),
        ("/CN=a --fqan /atlas/de --fqan /atlas/Role=prod", "any vo"),
        ("'/CN=bad one' --fqan /atlas", "rest"),
        ("https://i.example/x --fqan /cms", "any jwt"),
        ("https://other.example/x --fqan /cms --fqan /atlas", "rest"),
        ("'/CN=a b;$x'", "asked rest"),
        (r"'/CN=Ren\xC3\xA9'", "named rest"),
    ] {
        let said = explain(&site, arguments);
        let groups = said.lines().filter_map(|it| Some(&it.split_once(": a member")?.0[1..]));
        let mut groups = Vec::from_iter(groups);
        groups.sort();
        assert_eq!(groups.join(" "), expected, "{arguments}:\n{said}");
    }
    site.ok("rm banned");
    site.fails("gm-gateway explain ann", 1, "[authgroup.vo] rule 1: cannot read");
}

#[test]
fn one_s_own_site_admits_only_whom_it_names_and_only_as_its_owner() {
    let site = Site::with_config("");
    let admitted = format!("admitted as {}, by ", site.ok("id -un"));
    site.fails("gm-gateway explain /CN=a", 1, "neither allow in [gateway] nor a mapping");
    assert_explained(&site, "ann", &admitted);

    site.configure(
        "[gateway]\nallow = ['@vo', '/CN=a']\ndeny = ['/CN=c']\n[authgroup.vo]\nrules = [{ voms = {} }]",
    );
    assert_explained(&site, "/CN=a", &admitted);
    assert_explained(&site, "/CN=b --fqan /x", &admitted);
    assert_explained(&site, "ann", &admitted);
    site.fails("gm-gateway explain /CN=b", 1, "not in allow");
    site.fails("gm-gateway explain /CN=c --fqan /x", 1, "in deny");

    site.configure("[gateway]\ngrid_mapfile = '../map'");
    site.ok("printf '/CN=a other,%s\\n/CN=b other\\n' $(id -un) >map");
    assert_explained(&site, "/CN=a", &format!("{admitted}grid_mapfile, line 1"));
    site.fails("gm-gateway explain /CN=b", 1, "other accounts need a shared site");
    site.fails("gm-gateway explain /CN=c", 1, "is refused");
}

#[test]
fn mappings_are_tried_in_order_and_a_program_that_fails_refuses() {
    let site = Site::with_config("");
    site.configure(&format!(
        "[[mapping]]\nfor = ['/CN=stop']\nfile = '../empty'\nlast = true\n[[mapping]]\nfile = '../empty'\n\
         [[mapping]]\ncommand = '../map'\ntimeout = '1s'\n\
         [[mapping]]\nfor = ['/CN=next', '/CN=stop', '/CN=no', '/CN=slow', '/CN=mute']\nuser = '{}'",
        site.ok("id -un")
    ));
    site.write("empty", "");
    site.write_program(
        "map",
        "#!/bin/sh\ncase $GRIDMILL_IDENTITY:$GRIDMILL_VO in\n*yes:vo) echo $(id -un):staff;;\n*no:) exit 2;;\n\
         *slow:) sleep 60;;\n*mute:) ;;\n*) exit 1;; esac",
    );
    assert_explained(&site, "/CN=yes --fqan /vo/Role=x", "by [[mapping]] 3");
    assert_explained(&site, "/CN=next", "by [[mapping]] 4");
    for (name, why) in [
        ("stop", "nor a mapping"),
        ("no", "status 2"),
        ("slow", "more than 1s"),
        ("mute", "no account"),
    ] {
        site.fails(&format!("gm-gateway explain /CN={name}"), 1, why);
    }
}

#[test]
fn a_mapfile_is_merged_and_outlives_its_sources() {
    let (site, web) = (Site::unconfigured(), Web::start());
    let url = web.offer("/vo", "\u{feff}/O=x/CN=Ann Lee\r\n\"/O=x/CN=Bob\"\r\n");
    site.write("local", "\"/O=x/CN=Bob\" bob # ours\n");
    let merge = format!("gm-gateway mapfile -o map local '.vo={url}'");
    let lines = || site.ok("sed 1d map");
    assert_eq!(site.ok(&format!("{merge} 2>&1; stat -c %a map; chmod 640 map")), "644");
    assert_eq!(lines(), "\"/O=x/CN=Bob\" bob\n\"/O=x/CN=Ann Lee\" .vo");

    site.write("local", "/CN=Cy cy\n");
    web.misbehave("/vo", [Fault::Status(503)]);
    site.fails(&merge, 1, "answered 503");
    let kept = "\"/CN=Cy\" cy\n\"/O=x/CN=Ann Lee\" .vo\n\"/O=x/CN=Bob\" .vo";
    assert_eq!((&*lines(), &*site.ok("stat -c %a map")), (kept, "640"));
    for rubbish in ["", "<html>Sign in</html>", "Service Unavailable", "/CN=Eve\n\"/CN=cut"] {
        web.offer("/vo", rubbish);
        site.fails(&merge, 1, "its copy of");
        assert_eq!(lines(), kept);
    }
    site.fails("gm-gateway mapfile -o map absent", 1, "left as it is");
    site.fails("gm-gateway mapfile -o map local ./map", 1, "among its own sources");
    assert_eq!(lines(), kept);
    web.offer("/vo", "# nobody\n");
    site.ok(&merge);
    assert_eq!(lines(), "\"/CN=Cy\" cy");

    let secret = url.replace("http://", "ftp://me:hunter2@") + "?key=hunter2";
    let said = site.ok(&format!("! gm-gateway mapfile -o map '{secret}' 2>&1"));
    assert!(said.contains("must be https") && !said.contains("hunter2"), "{said}");
}
