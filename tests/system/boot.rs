//! `gridmill start --at-boot`, by the real cron and by a unit that the real systemd checks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use assert_cmd::assert::OutputAssertExt;

use crate::account::Account;
use crate::support::{Site, bin_directory, wait_until};

/// A blank splits words for both cron and systemd, and a percent sign is special to both.
const AWKWARD: &str = "100% my queue";

/// Runs its arguments as on a host that has just booted, with no systemd to talk to and no
/// crontab but the test's. Cron runs `@reboot` lines only if `/run` has no note that it did.
const FRESH_HOST: &str = r#"#!/bin/sh
exec unshare --mount sh -ec '
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs -o mode=755 tmpfs /etc/cron.d
    mount --bind empty /etc/crontab
    mount --bind crontabs /var/spool/cron/crontabs
    exec "$@"' - "$@"
"#;

#[test]
#[ignore = "needs root and Debian's cron"]
fn a_crontab_line_starts_the_manager_at_boot() {
    let account = Account::new();
    let user = &account.0;
    let mut site = Site::unconfigured();
    site.control = site.path("home").join(AWKWARD);
    fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    site.write_program("fresh-host", FRESH_HOST);
    site.ok(&format!("install -d -o {user} home && install -d -m 1730 -g crontab crontabs"));
    site.ok("install -m 644 /dev/null empty && install -d bin");
    // The account may not be able to reach the checkout.
    let programs = ["gridmill", "gm-worker", "submit"].map(|name| bin_directory().join(name));
    site.command("install").args(programs).arg("bin").assert().success();
    let as_user = |line: &str| {
        let become_user = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        site.ok(&format!("./fresh-host {become_user} env HOME=\"$PWD/home\" {line}"))
    };

    // The mark lets the site clear up what cron starts.
    let others = site.ok(
        r#"printf '# mine\nMAILTO=""\nGRIDMILL_TEST_SITE=%s\n@yearly true' "$GRIDMILL_TEST_SITE""#,
    );
    site.write("table", format!("{others}\n"));
    as_user("crontab - <table");
    as_user("bin/gridmill start --at-boot");
    let table = as_user("crontab -l");
    let added = table.strip_prefix(&format!("{others}\n")).expect("the other lines have changed");
    assert!(added.starts_with("@reboot ") && !added.contains('\n'), "{table}");
    as_user("bin/gridmill start --at-boot");
    assert_eq!(as_user("crontab -l"), table);

    as_user("bin/gridmill stop");
    as_user("bin/submit sh -c 'id -un >home/ran'");
    let mut cron = site.command("./fresh-host").args(["cron", "-f", "-L", "0"]).spawn().unwrap();
    wait_until("the job that waited has run", || {
        assert_eq!(cron.try_wait().unwrap(), None, "cron ended early");
        site.read("home/ran").trim_end() == user
    });
    cron.kill().unwrap();
    cron.wait().unwrap();

    as_user("bin/gridmill stop --not-at-boot");
    assert_eq!(as_user("crontab -l"), others);
}

/// It cannot start a unit, so gridmill starts the manager itself.
const SYSTEMCTL: &str = r#"#!/bin/sh
echo "$*" >>"$GRIDMILL_TEST_SITE/calls"
case $2 in
show) cat "$GRIDMILL_TEST_SITE/version" ;;
start) exit 1 ;;
esac
"#;

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let mut site = Site::unconfigured();
    site.control = site.path(AWKWARD);
    // The unit depends on the version, so it must be that of the systemd which checks it.
    site.write("version", site.ok("systemd-analyze --version").split(' ').nth(1).unwrap());
    site.ok("mkdir stand-ins && mkdir -m 700 runtime");
    site.write_program("stand-ins/systemctl", SYSTEMCTL);
    site.write_program("stand-ins/loginctl", "#!/bin/sh\n");
    // Should gridmill fall back on cron, the real table must not be touched.
    site.write_program("stand-ins/crontab", "#!/bin/sh\nexit 1\n");
    let session =
        "PATH=$PWD/stand-ins:$PATH XDG_CONFIG_HOME=$PWD/config XDG_RUNTIME_DIR=$PWD/runtime";

    site.ok(&format!("{session} gridmill start --at-boot"));
    let unit = site.ok("ls config/systemd/user");
    assert!(site.read("calls").contains(&format!("--user enable {unit}\n")));
    let verify = format!("{session} systemd-analyze --user --man=no verify config/systemd/user/*");
    // A setting that it ignores is only a warning.
    let said = site.ok(&format!("{verify} 2>&1"));
    assert!(!said.contains(&unit), "{said}");
    let understood = site.ok(&format!("SYSTEMD_LOG_LEVEL=debug {verify} 2>&1"));
    let command = format!("run --dir \"{}\"", site.control.display());
    assert!(understood.contains(&command), "{understood}");

    site.ok(&format!("{session} gridmill stop --not-at-boot"));
    assert!(site.read("calls").contains(&format!("--user disable {unit}\n")));
    assert_eq!(site.ok("ls config/systemd/user"), "");
}
