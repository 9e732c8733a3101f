//! Several local workers that stand as separate nodes.

use nix::sys::signal::Signal;

use crate::support::{Site, is_alive, signal, wait_until};

const NODES: &str = "[nodes.n1]\ncores = 1\nmemory = '1G'\n[nodes.n2]\ncores = 2\ngpus = 1\n";

#[test]
fn each_node_has_its_own_room_and_worker() {
    let site = Site::with_config(NODES);
    site.fails("submit -c 3 true", 1, "but node n2 has 2");
    let on_gpu = "submit --attach --gpus 1 printenv GRIDMILL_NODE CUDA_VISIBLE_DEVICES";
    assert_eq!(site.ok(on_gpu), "n2\n0");
    let (large, small) = (site.submit_gated("large", "-c 2"), site.submit_gated("small", ""));
    let pids = ["large", "small"].map(|it| site.pid_of(it));
    assert_eq!([&site.job(&large)["node"], &site.job(&small)["node"]], ["n2", "n1"]);

    site.configure("");
    site.fails("gridmill reload", 1, "jobs run on the nodes");
    site.configure(NODES);
    signal(site.worker_pid(), Signal::SIGKILL);
    assert_eq!(site.await_end(&small)["cause"], "node-lost");
    assert_eq!(pids.map(is_alive), [true, false]);

    site.ok("gm-nodes drain n1");
    let waiting = site.ok("submit true");
    site.await_reason(&waiting, "0 of 2 free");
    site.ok("gridmill stop");
    assert_eq!(site.json("gm-nodes --json")[1]["cores_used"], 2);
    site.open_gate("large", 3);
    assert_eq!(site.await_state(&large, "failed")["exit_code"], 3);
    site.ok("gridmill start");
    assert_eq!(site.await_end(&waiting)["node"], "n2");
    site.ok("submit --wait --array 1-40 true; gridmill stop --kill");
    wait_until("both workers have left", || site.processes().is_empty());
}
