//! A site with a gateway on loopback.

use super::{Site, TWO_CORES, eventually};

impl Site {
    /// It is running. `rest` goes on from `[gateway]`, and `top` comes before all tables.
    pub fn with_gateway(top: &str, rest: &str) -> Site {
        let gateway = format!("[gateway]\nlisten = \"127.0.0.1:0\"\n{rest}\n");
        let site = Site::with_config(&format!("{top}\n{TWO_CORES}{gateway}"));
        site.ok("gridmill start");
        site
    }

    /// Waits until the gateway is up.
    #[track_caller]
    fn door(&self) -> serde_json::Value {
        eventually("the gateway is up", || {
            let door = self.json("gridmill status --json").remove(0)["gateway"].take();
            door["pid"].as_i64().is_some_and(|it| super::is_alive(it as i32)).then_some(door)
        })
    }

    #[track_caller]
    pub fn gateway_url(&self) -> String {
        self.door()["url"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn gateway_pid(&self) -> i32 {
        self.door()["pid"].as_i64().unwrap() as i32
    }

    /// A new token's address. `arguments` is a name, after any flags.
    #[track_caller]
    pub fn token(&self, arguments: &str) -> String {
        self.ok(&format!("gm-gateway token --address {arguments}"))
    }

    /// A running site of that name, which this one's user has saved. `rest` goes on from `[gateway]`.
    #[track_caller]
    pub fn connected_to(&self, name: &str, rest: &str) -> Site {
        let site = Site::with_gateway(&format!("name = \"{name}\""), rest);
        self.ok(&format!("gridmill connect '{}'", site.token("ann")));
        site
    }

    pub fn gateway_log(&self) -> String {
        std::fs::read_to_string(self.control.join("log/gateway_rCURRENT.log")).unwrap_or_default()
    }
}
