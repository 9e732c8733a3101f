//! Sites that share a pool, and ways to look into one.

use std::fs;
use std::time::Instant;

use serde_json::Value;

use super::background::Background;
use super::{DEADLINE, Site, TWO_CORES, wait_until};

/// A section of `lsb.globalpolicies`.
pub fn section(name: &str, lines: &[&str]) -> String {
    format!("Begin {name}\n{}\nEnd {name}\n", lines.join("\n"))
}

/// Cores to spare, so that only the pool holds jobs back.
pub fn roomy(stanzas: &str) -> String {
    format!("{}{stanzas}\n", TWO_CORES.replace("cores = 2", "cores = 16"))
}

/// Asks `gres` until a resource's line has every key of `wanted` with its value.
#[track_caller]
fn await_line(site: &Site, gres: &str, name: &str, wanted: &Value) -> Value {
    let began = Instant::now();
    loop {
        let lines = site.json(&format!("{gres} --json"));
        let line = lines.into_iter().find(|line| line["name"] == name).unwrap_or_default();
        if wanted.as_object().unwrap().iter().all(|(key, value)| line[key] == *value) {
            return line;
        }
        assert!(began.elapsed() < DEADLINE, "{name} never came to {wanted}, but is {line}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

impl Site {
    /// With cores to spare and a private pool, whose directory is there to take scripts.
    pub fn with_pool(stanzas: &str) -> Site {
        let site = Site::with_config(&roomy(stanzas));
        fs::create_dir(site.control.join("pool")).unwrap();
        site
    }

    #[track_caller]
    pub fn resource(&self, name: &str) -> Value {
        self.json(&format!("gres --json {name}")).remove(0)
    }

    #[track_caller]
    pub fn await_resource(&self, name: &str, wanted: Value) -> Value {
        await_line(self, "gres", name, &wanted)
    }
}

/// A shared pool, which is `pool` in the scratch directory of a host that belongs to no cluster.
/// Looking from there starts no manager.
pub struct Pool {
    pub host: Site,
}

impl Pool {
    pub fn new() -> Pool {
        let host = Site::unconfigured();
        fs::create_dir(host.path("pool")).unwrap();
        Pool { host }
    }

    /// With that many of the resource `seat`.
    pub fn of(seats: u32) -> Pool {
        let pool = Pool::new();
        pool.host.ok(&format!("gres --pool pool set seat {seats}"));
        pool
    }

    pub fn config(&self, name: &str, stanzas: &str) -> String {
        format!("name = {name:?}\npool = {:?}\n{}", self.host.path("pool"), roomy(stanzas))
    }

    pub fn clusters<const N: usize>(&self, names: [&str; N], stanzas: &str) -> [Site; N] {
        names.map(|name| Site::with_config(&self.config(name, stanzas)))
    }

    pub fn set_policies(&self, sections: &[String]) {
        self.host.replace("pool/lsb.globalpolicies", sections.concat());
    }

    pub fn serve(&self) -> Background {
        self.host.spawn("gres --pool pool serve 2>serve.log")
    }

    #[track_caller]
    pub fn list(&self, flags: &str) -> Vec<Value> {
        self.host.json(&format!("gres --pool pool --json {flags}"))
    }

    #[track_caller]
    pub fn await_resource(&self, name: &str, wanted: Value) -> Value {
        await_line(&self.host, "gres --pool pool", name, &wanted)
    }

    /// Waits until the pool knows that a job of the cluster waits.
    #[track_caller]
    pub fn await_waiter(&self, cluster: &str) {
        wait_until(&format!("{cluster} is in line"), || {
            self.list("--jobs")
                .iter()
                .any(|it| it["cluster"] == cluster && it["state"] == "waiting")
        });
    }
}
