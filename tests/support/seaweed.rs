//! SeaweedFS's S3 on loopback, with its telemetry off and one empty bucket. Needs root.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

use super::slurm::servers::{Port, Server};

pub const KEY: &str = "tester";
pub const SECRET: &str = "not/much+of-a-secret";
pub const BUCKET: &str = "bucket";

/// Where `tests/system.sh` installs it.
const WEED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/seaweedfs/bin/weed");

pub struct Seaweed {
    _server: Server,
    _ports: Vec<Port>,
    _directory: TempDir,
    pub endpoint: String,
}

/// Another client than ours.
fn curl(arguments: &[&str]) -> Output {
    let mut curl = Command::new("curl");
    curl.args([
        "-q",
        "-sSf",
        "--noproxy",
        "*",
        "--max-time",
        "20",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
    ]);
    curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &format!("{KEY}:{SECRET}")]);
    curl.args(arguments).output().unwrap()
}

impl Seaweed {
    pub fn start() -> Seaweed {
        let directory = tempfile::tempdir().unwrap();
        let identities = serde_json::json!({"identities": [{
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        fs::write(directory.path().join("s3.json"), identities.to_string()).unwrap();
        let mut line = format!(
            "'{WEED}' server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
             -master.peers=none -master.volumeSizeLimitMB=100 -volume.max=30 -filer.localSocket=filer.sock \
             -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock"
        );
        let mut ports = Vec::new();
        for service in ["s3", "master", "volume", "filer"] {
            let [web, grpc] = [Port::free(), Port::free()];
            line +=
                &format!(" -{service}.port={} -{service}.port.grpc={}", web.number, grpc.number);
            ports.extend([web, grpc]);
        }
        let endpoint = format!("http://127.0.0.1:{}", ports[0].number);
        let mut server = Server::start(directory.path(), "weed", &line);
        server
            .await_ready(|| curl(&["-X", "PUT", &format!("{endpoint}/{BUCKET}")]).status.success());
        Seaweed { _server: server, _ports: ports, _directory: directory, endpoint }
    }

    /// What follows the bucket in a URL, with a slash or a question mark first.
    pub fn get(&self, rest: &str) -> Option<Vec<u8>> {
        let output = curl(&[&format!("{}/{BUCKET}{rest}", self.endpoint)]);
        output.status.success().then_some(output.stdout)
    }

    /// A range such as `[1-9]` in `rest` makes one object for each number.
    pub fn put(&self, rest: &str, text: &str) {
        let url = format!("{}/{BUCKET}{rest}", self.endpoint);
        let kind = "content-type: text/plain";
        let output = curl(&["--fail-early", "-X", "PUT", "-H", kind, "--data-raw", text, &url]);
        assert!(output.status.success(), "{output:?}");
    }

    pub fn unfinished_uploads(&self) -> usize {
        String::from_utf8(self.get("?uploads=").unwrap()).unwrap().matches("<Upload>").count()
    }
}
