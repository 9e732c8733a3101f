//! A real XRootD server. It listens on every address, so it gets a network of its own. Needs root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::Site;
use super::slurm::servers::{Port, Server};

pub struct Xrootd {
    server: Server,
    port: Port,
    directory: TempDir,
}

impl Xrootd {
    pub fn start() -> Xrootd {
        let (directory, port) = (tempfile::tempdir().unwrap(), Port::free());
        let (root, number) = (directory.path(), port.number);
        fs::set_permissions(root, fs::Permissions::from_mode(0o755)).unwrap();
        let config = format!(
            "all.export /\noss.localroot {0}/files\nall.adminpath {0}/run\nall.pidpath {0}/run\n\
             xrootd.chksum adler32\n",
            root.display()
        );
        fs::write(root.join("xrootd.cfg"), config).unwrap();
        // It refuses to run as root.
        let line = format!(
            "unshare --net sh -c 'ip link set lo up && install -d -o nobody files run && \
             exec xrootd -R nobody -I v4 -p {number} -c xrootd.cfg'"
        );
        let mut server = Server::start(root, "xrootd", &line);
        let ready = format!(":{number} initialization completed");
        server.await_ready(|| {
            fs::read_to_string(root.join("xrootd.log")).is_ok_and(|it| it.contains(&ready))
        });
        Xrootd { server, port, directory }
    }

    /// Starts a site's manager, and with it the copy commands, in the server's network.
    pub fn admit(&self, site: &Site) {
        site.ok(&format!("nsenter --net=/proc/{}/ns/net gridmill start", self.server.pid()));
    }

    pub fn url(&self, name: &str) -> String {
        format!("root://127.0.0.1:{}//{name}", self.port.number)
    }

    /// Where it keeps what it serves under that name.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join("files").join(name)
    }
}
