//! A site with a queue for pilots, and workers that are started by hand.

use std::fs;

use super::background::Background;
use super::{Site, eventually, wait_until};

impl Site {
    /// It is running, and its default queue is `p`. `keys` go on from `backend = "pilot"`.
    pub fn with_pilot_queue(keys: &str) -> Site {
        Site::with_gateway("default_queue = 'p'", &format!("[queue.p]\nbackend = 'pilot'\n{keys}"))
    }

    /// Starts `gm-worker --connect`, with its scratch space in `NAME/` and its log in `NAME.log`.
    pub fn spawn_pilot(&self, name: &str, address: &str, flags: &str) -> Background {
        fs::create_dir_all(self.path(name)).unwrap();
        let cores = if flags.contains("--cores") { "" } else { "--cores 2" };
        self.write(&format!("{name}.address"), address);
        self.spawn(&format!(
            "env GRIDMILL_CONNECT=$(cat {name}.address) gm-worker --connect --name {name} --scratch {name} \
             {cores} {flags} 2>{name}.log"
        ))
    }

    /// The same with a new token called `name`, and waits until the site has welcomed it.
    #[track_caller]
    pub fn start_pilot(&self, name: &str, flags: &str) -> Background {
        let pilot = self.spawn_pilot(name, &self.token(&format!("--pilot {name}")), flags);
        self.await_pilot(name);
        pilot
    }

    #[track_caller]
    pub fn await_pilot(&self, name: &str) {
        wait_until(&format!("{name} is connected"), || {
            self.read(&format!("{name}.log")).contains("connected to")
        });
    }

    /// Starts `gm-gateway relay`, and gives the address that it prints. Its log is in `relay.log`.
    #[track_caller]
    pub fn start_relay(&self, listen: &str, upstream: &str) -> (Background, String) {
        ["relay.out", "relay.log"].iter().for_each(|it| self.write(it, ""));
        let relay = self.spawn(&format!(
            "gm-gateway relay --listen {listen} '{upstream}' >relay.out 2>relay.log"
        ));
        self.await_pilot("relay");
        (
            relay,
            eventually("the relay listens", || {
                self.read("relay.out").strip_suffix('\n').map(Into::into)
            }),
        )
    }
}
