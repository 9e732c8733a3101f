//! A real ARC CE: Debian's A-REX with the `fork` back-end, which runs every job as `nobody`. It
//! listens on every address, so it has a network of its own that has only loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::Site;
use super::pki::Pki;
use super::slurm::servers::Server;

/// Without `dhparam.pem` it would spend minutes on making one. Its scripts start daemons.
const START: &str = r#"
ip link set lo up
chmod 755 .
mkdir -p jobs/rte/default/ENV sessions tmp
chmod 1777 tmp
ln -s /usr/share/arc/rte/ENV/PROXY jobs/rte/default/ENV
openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out jobs/dhparam.pem
export ARC_CONFIG=$PWD/arc.conf TMPDIR=$PWD/tmp
/usr/share/arc/arc-arex-start
/usr/share/arc/arc-arex-ws-start
echo "both have started"
exec sleep 3600
"#;

pub struct Arex {
    server: Server,
    directory: TempDir,
}

impl Arex {
    pub const URL: &str = "https://localhost:18443/arex";

    /// It admits all of the authority's users to its one queue, `fork`. It looks for work every
    /// second, where its default is three minutes.
    pub fn start(pki: &Pki) -> Arex {
        // Where `nobody` can reach it, whatever TMPDIR is.
        let directory =
            tempfile::Builder::new().prefix("gridmill-arex-").tempdir_in("/tmp").unwrap();
        let (root, keys, url) = (directory.path(), pki.path(""), Arex::URL);
        let (here, keys) = (root.display(), keys.display());
        let config = format!(
            "[common]\nhostname = localhost\nx509_host_key = {keys}host.key\n\
             x509_host_cert = {keys}host.pem\nx509_cert_dir = {keys}certificates\n\
             [authgroup:all]\nall = yes\n[mapping]\nmap_to_user = all nobody:nogroup\n\
             [lrms]\nlrms = fork\n\
             [arex]\nwakeupperiod = 1\ncontroldir = {here}/jobs\nsessiondir = {here}/sessions\n\
             tmpdir = {here}/tmp\nlogfile = {here}/arex.log\njoblog = {here}/jobs.log\n\
             helperlog = {here}/helper.log\npidfile = {here}/arex.pid\n\
             [arex/ws]\nwsurl = {url}\nlogfile = {here}/ws.log\npidfile = {here}/ws.pid\n\
             [arex/ws/jobs]\n[infosys]\nlogfile = {here}/info.log\n[infosys/glue2]\n\
             [infosys/cluster]\n[queue:fork]\n"
        );
        fs::write(root.join("arc.conf"), config).unwrap();
        fs::write(root.join("start.sh"), START).unwrap();
        let mut server = Server::start(root, "start", "unshare --net sh -e start.sh");
        let (enter, proxy) = (enter(&server), pki.proxy("Probe", ""));
        let answers = || {
            let mut ask = Command::new("sh");
            ask.args(["-c", &format!("{enter} arcinfo -c {url}")]).env("HOME", root);
            let said = ask.env("X509_CERT_DIR", pki.ca_dir()).env("X509_USER_PROXY", &proxy);
            String::from_utf8_lossy(&said.output().unwrap().stdout).contains("Computing service:")
        };
        // Until then it may not have its network.
        let said = || fs::read_to_string(root.join("start.log")).unwrap_or_default();
        server.await_ready(|| said().contains("both have started") && answers());
        Arex { server, directory }
    }

    /// What goes before a command that is to run in its network.
    pub fn enter(&self) -> String {
        enter(&self.server)
    }

    /// Starts a site's manager there.
    pub fn admit(&self, site: &Site) {
        site.ok(&format!("{} gridmill start", self.enter()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

fn enter(server: &Server) -> String {
    format!("nsenter --net=/proc/{}/ns/net", server.pid())
}

impl Drop for Arex {
    fn drop(&mut self) {
        for name in ["arex.log", "ws.log"].into_iter().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.path(name)).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            eprintln!("{name}:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
