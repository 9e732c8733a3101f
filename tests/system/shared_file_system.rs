//! One control directory on two hosts. FUSE stands in for NFS, and namespaces for the other host.

use std::fs;

use crate::mount::Mount;
use crate::support::{Site, TWO_CORES, is_alive};

/// Each host has a mount of its own, so that no lock, socket or inotify event passes between them.
fn share(site: &Site) -> [Mount; 2] {
    fs::create_dir(site.path("export")).unwrap();
    let bindfs = ["bindfs", "--no-allow-other", "-o", "attr_timeout=0,entry_timeout=0", "export"];
    let mounts = ["control", "second"].map(|point| Mount::new(site, &bindfs, &site.path(point)));
    site.configure(TWO_CORES);
    site.write_program(
        "north",
        r#"#!/bin/sh
exec unshare --uts sh -ec 'hostname north; exec "$@"' - "$@"
"#,
    );
    site.write_program(
        "south",
        r#"#!/bin/sh
exec unshare --uts --mount sh -ec 'hostname south; mount --bind second control; exec "$@"' - "$@"
"#,
    );
    mounts
}

#[test]
#[ignore = "needs root and bindfs"]
fn another_host_reads_and_asks_the_home_manager() {
    let site = Site::unconfigured();
    let _mounts = share(&site);
    site.ok("./north gridmill start");
    let running = site.ok("./north submit sh -c 'echo $$ >job.pid; exec sleep 600'");
    let pid = site.pid_of("job");

    assert_eq!(site.json("./south queue --json")[0]["id"], running);
    assert_eq!(site.json(&format!("./south show --json {running}"))[0]["state"], "running");

    let id = site.ok("./south submit --wait hostname");
    assert_eq!(site.ok(&format!("./south show --stdout {id}")), "north");
    site.run("./south submit --wait sh -c 'exit 3'").code(3);

    site.ok(&format!("./south cancel {running}"));
    site.run(&format!("./south gm-wait {running}")).failure();
    assert_eq!(site.json(&format!("./south show --json {running}"))[0]["state"], "cancelled");
    assert!(!is_alive(pid));
    assert_eq!(site.ok("./north gridmill check"), "");
}

#[test]
#[ignore = "needs root and bindfs"]
fn only_the_home_runs_a_manager_until_another_host_adopts_the_directory() {
    let site = Site::unconfigured();
    let _mounts = share(&site);
    site.ok("./north submit --wait true && ./north gridmill stop");
    let waiting = site.ok("./north submit hostname");
    site.fails("./south gridmill start", 1, "at home on north");

    site.ok("./south gridmill adopt && ./south gridmill start");
    site.ok(&format!("./south gm-wait {waiting}"));
    assert_eq!(site.ok(&format!("./south show --stdout {waiting}")), "south");
    site.fails("./north gridmill start", 1, "at home on south");
    assert_eq!(site.ok("./north submit --attach hostname"), "south");
    assert_eq!(site.ok("./south gridmill check"), "");
}
