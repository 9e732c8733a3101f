//! Pilots that cannot reach the site themselves, and those of a shared site.

use std::fs;

use nix::sys::signal::Signal;

use crate::estate::Estate;
use crate::support::slurm::SlurmCluster;
use crate::support::sshd::Sshd;
use crate::support::{Site, TWO_CORES, gated, signal, wait_until};

/// Two network namespaces with one wire between them, and none to this host's own.
const ISOLATE: &str = r#"set -e
mount -t tmpfs none /run
ip link set lo up
ip netns add node
ip link add near type veth peer name far netns node
ip address add 10.99.0.1/30 dev near
ip link set near up
ip -n node address add 10.99.0.2/30 dev far
ip -n node link set far up
ip netns exec node nft -f - <<END
table inet wall {
    chain inward { type filter hook input priority 0; policy drop; ct state established accept; }
    chain outward { type filter hook output priority 0; policy drop; ip daddr 10.99.0.1 tcp dport 8444 accept; }
}
END
gridmill start
GRIDMILL_CONNECT=$(gm-gateway token relay --pilot) gm-gateway relay --listen 10.99.0.1:8444 >relay.address &
until [ -s relay.address ]; do sleep 0.02; done
export GRIDMILL_CONNECT="$(gm-gateway token node --pilot)"
exec ip netns exec node sh -ec '
    mount -t tmpfs none "$1"; cd /
    exec gm-worker --connect --relay "$2" --apart --scratch "$1"' - "$PWD" "$(cat relay.address)"
"#;

#[test]
#[ignore = "needs root and nftables, to make namespaces"]
fn a_walled_in_worker_with_an_empty_file_system_runs_a_job_through_a_relay() {
    let rest = "[gateway]\nlisten = '127.0.0.1:8443'\n[queue.p]\nbackend = 'pilot'\n";
    let site = Site::with_config(&format!("default_queue = 'p'\n{TWO_CORES}{rest}"));
    site.write("isolate", ISOLATE);
    let _all = site.spawn("unshare --net --mount sh isolate");
    wait_until("the relay listens", || !site.read("relay.address").is_empty());
    site.ok("head -c 5000000 /dev/urandom >in; echo fed >typed");
    let look = format!(
        "ls {} | cut -c-14; ip -o -4 address | cut -d\" \" -f2; ss -Hlxtu; cat",
        site.path("").display()
    );
    let printed = site.ok(&format!(
        "submit --attach -i \"$PWD/typed\" --stage-in in --stage-out out sh -c 'cp in out; {look}'"
    ));
    assert_eq!(printed, "gridmill-pilot\nfar\nfed");
    site.ok("cmp in out");
}

fn over_ssh(slurm: &SlurmCluster, sshd: &Sshd, more: &str) -> String {
    let via = slurm.stanza() + &sshd.stanza();
    format!(
        "default_queue = 'p'\n[queue.p]\nbackend = 'pilot'\nvia = 'far'\npilot_idle = '3s'\n[queue.far]\n{via}{more}"
    )
}

/// The command lines of those that run in a directory below `within`.
fn relays(site: &Site, within: &std::path::Path) -> Vec<String> {
    let all = site.ok("pgrep -af '^./gm-worker-.* --serve-relay' || :");
    let is_ours = |line: &&str| {
        fs::read_link(format!("/proc/{}/cwd", line.split(' ').next().unwrap()))
            .is_ok_and(|it| it.starts_with(within))
    };
    all.lines().filter(is_ours).map(Into::into).collect()
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn pilots_over_ssh_call_through_a_relay_that_outlasts_cuts_and_leaves_with_them() {
    let (slurm, sshd) = (SlurmCluster::start("relayed", 2), Sshd::start());
    fs::write(sshd.home().join(".bashrc"), "echo noise\n").unwrap();
    let site = Site::with_config(&over_ssh(&slurm, &sshd, ""));
    site.ok("head -c 5000000 /dev/urandom >in");
    let gate = gated(site.path("job").to_str().unwrap());
    let id = site
        .ok(&format!("submit --stage-in in --stage-out out sh -c 'cp in out; \"$@\"' - {gate}"));
    site.pid_of("job");
    let first = relays(&site, &sshd.home());
    assert!(first.len() == 1 && !first[0].contains("gmr."), "{first:?}");
    assert_eq!(sshd.logins(), 1);

    sshd.cut_connections();
    wait_until("there is another relay", || {
        relays(&site, &sshd.home()).iter().any(|it| *it != first[0])
    });
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    site.open_gate("job", 0);
    site.ok(&format!("gridmill start; gm-wait {id}; cmp in out"));
    assert_eq!(site.job(&id)["attempt"], 1);
    wait_until("the pilot and its relay have left", || {
        slurm.ok("squeue -h").is_empty() && relays(&site, &sshd.home()).is_empty()
    });
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn in_a_shared_site_the_relay_and_the_files_are_the_users_own() {
    let (slurm, sshd) = (SlurmCluster::start("deputed", 2), Sshd::start());
    let site = Estate::start("");
    let [user, other, _] = site.people();
    let keys = sshd.home().parent().unwrap().display().to_string();
    site.ok(&format!(
        "chmod -R a+rX {keys}; chmod 600 {keys}/host_key; mkdir -m 1777 far; usermod -p '*' {}",
        user.name
    ));
    site.configure(&over_ssh(&slurm, &sshd, &format!("directory = {:?}", site.path("far"))));
    site.ok("gridmill reload");
    other.ok("umask 077; echo secret >private");
    user.ok("head -c 1000000 /dev/urandom >in; touch later");
    let prying = user.ok("submit --hold -i later cat");
    let id =
        user.ok("submit -o \"$PWD/who\" --stage-in in --stage-out out sh -c 'cp in out; id -un'");
    user.ok(&format!("ln -sf ../{}/private later; gm-ctl release {prying}", other.name));
    assert_eq!(
        user.ok(&format!("gm-wait {id} && cmp in out && cat who && stat -c %U who")),
        [user.name; 2].join("\n")
    );
    let job = site.await_end(&prying);
    assert!(job["reason"].as_str().unwrap().contains("Permission denied"), "{job}");
    assert_eq!(site.ok("stat -c %U far/*/gm-worker-*"), user.name);
}
