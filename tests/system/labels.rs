//! Labels between real accounts, and on a real Slurm.

use crate::estate::{Estate, Person};
use crate::support::conformance::{batch_id, site_with, submit_gated};
use crate::support::slurm::SlurmCluster;
use crate::support::wait_until;

const NODES: &str = "[nodes.n1]\ncores = 2\n[nodes.n2]\ncores = 2\n";

/// Gives its id and its node.
fn start(site: &Estate, user: Person, flags: &str) -> (String, String) {
    let id = user.ok(&site.named(&format!("submit {flags} sleep 600")));
    let node = site.await_state(&id, "running")["node"].as_str().unwrap().into();
    (id, node)
}

#[test]
#[ignore = "needs root, to make accounts"]
fn groups_and_users_that_must_not_meet_never_share_a_node() {
    let site =
        Estate::start(&format!("{NODES}[mcs]\nplugin = 'group'\nparameters = 'select:RED|BLUE'"));
    let [first, second, third] = site.people();
    second.fails(&site.named("submit --mcs-label RED true"), "invalid MCS label");
    third.fails("submit --exclusive=mcs true", "needs an MCS label");
    let (red, red_node) = start(&site, first, "--exclusive=mcs");
    let (_, blue_node) = start(&site, second, "--mcs-label BLUE");
    assert_eq!([red_node, blue_node], ["n1", "n2"]);
    let joins = site.named("submit --attach --mcs-label BLUE printenv GRIDMILL_NODE");
    assert_eq!(first.ok(&joins), "n2");
    let own = third.ok("submit --exclusive=user sleep 600");
    assert_eq!(site.await_reason(&own, "label"), "waits for a node that is not kept for a label");

    first.ok(&format!("cancel {red}"));
    assert_eq!(site.await_state(&own, "running")["node"], "n1");
    let kept = first.ok("gm-nodes | awk 'NR > 1 {print $7, $8}' | xargs");
    assert_eq!(kept, site.named("- USER2 BLUE -"));
    assert_eq!(third.ok("submit --attach printenv GRIDMILL_NODE"), "n1");
    site.await_reason(&second.ok("submit true"), "waits for a node that is not kept for");
}

#[test]
#[ignore = "needs root, to make accounts"]
fn the_site_runs_its_script_for_the_caller() {
    let script = "command = ['/bin/sh', '-c', 'echo $(id -un)-for-$0']";
    let site = Estate::start(&format!(
        "{NODES}[mcs]\nplugin = 'script'\nparameters = 'enforced'\n{script}"
    ));
    let [user, ..] = site.people();
    let label = &site.job(&user.ok("USER=root submit --wait true"))["label"];
    assert_eq!(*label, format!("{}-for-{}", site.service.0, user.name));

    user.ok("submit --wait false || gm-ctl rerun 2 && ! gm-wait 2");
    site.configure("[hook]\ncomand = 'sesame'");
    let warned = user.ok("submit --wait true 2>&1");
    assert!(warned.contains("is faulty") && !warned.contains("sesame"), "{warned}");
    site.configure(&format!("{NODES}[mcs]\nplugin = 'user'"));
    site.ok("gridmill reload");
    user.fails("gm-ctl rerun 2", "no longer has its MCS label");
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurm_is_given_the_label_and_the_way_of_sharing() {
    let settings = "MCSPlugin=mcs/user\nMCSParameters=ondemand,ondemandselect";
    let slurm = SlurmCluster::start_with("labels", 2, settings);
    let site =
        site_with(&format!("{}[mcs]\nplugin = 'user'\nparameters = 'select'", slurm.stanza()));
    for (name, flags, label, sharing) in [
        ("labelled", "--mcs-label root", true, "OverSubscribe=MCS"),
        ("own", "--exclusive=user", false, "OverSubscribe=USER"),
        ("willing", "--oversubscribe", false, "OverSubscribe=YES"),
    ] {
        let id = submit_gated(&site, name, flags);
        site.pid_of(name);
        let shown = slurm.ok(&format!("scontrol -o show job {}", batch_id(&site, &id)));
        assert!(shown.contains(sharing), "{shown}");
        assert_eq!(shown.contains("MCS_label=root"), label, "{shown}");
        assert_eq!(slurm.ok("scontrol -o show node n1").contains("MCS_label=root"), label);
        site.open_gate(name, 0);
        assert_eq!(site.await_end(&id)["state"], "finished");
        wait_until("Slurm has let go of it", || slurm.ok("squeue -h").is_empty());
    }
}
