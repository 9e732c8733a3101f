//! A real sshd on loopback, with keys, configuration and a home directory of its own. Needs root.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use assert_cmd::assert::OutputAssertExt;
use tempfile::TempDir;

use super::slurm::servers::{Port, Server};

/// The name under which the client's configuration knows the server.
pub const HOST: &str = "cluster";

pub struct Sshd {
    /// The last is the one that listens. Earlier ones may have left commands running.
    servers: Mutex<Vec<Server>>,
    _port: Port,
    directory: TempDir,
}

impl Sshd {
    pub fn start() -> Sshd {
        let directory = tempfile::Builder::new().prefix("gridmill-sshd-").tempdir().unwrap();
        let (root, port) = (directory.path().display().to_string(), Port::free());
        let number = port.number;
        let sshd = Sshd { servers: Mutex::default(), _port: port, directory };
        for key in ["host_key", "user_key"] {
            let flags = ["-q", "-t", "ed25519", "-N", "", "-f"];
            Command::new("ssh-keygen").args(flags).arg(sshd.path(key)).assert().success();
        }
        // sshd begins in the account's real home whatever HOME says, hence the forced command.
        let server = format!(
            "ListenAddress 127.0.0.1:{number}\nHostKey {root}/host_key\nPidFile none\n\
             AuthorizedKeysFile {root}/authorized_keys\nStrictModes no\nUsePAM no\nUseDNS no\n\
             AuthenticationMethods publickey\nPermitUserRC no\nDisableForwarding yes\n\
             LogLevel VERBOSE\nSetEnv HOME={root}/home\n\
             ForceCommand cd && exec \"$SHELL\" -c \"${{SSH_ORIGINAL_COMMAND:-exec sh}}\"\n"
        );
        let client = format!(
            "Host {HOST}\nHostName 127.0.0.1\nPort {number}\nHostKeyAlias {HOST}\n\
             IdentityFile {root}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {root}/known_hosts\nGlobalKnownHostsFile /dev/null\n\
             StrictHostKeyChecking yes\nUpdateHostKeys no\n"
        );
        fs::write(sshd.path("sshd_config"), server).unwrap();
        fs::write(sshd.client_config(), client).unwrap();
        let known = format!("{HOST} {}", sshd.read("host_key.pub"));
        fs::write(sshd.path("known_hosts"), known).unwrap();
        fs::create_dir(sshd.home()).unwrap();
        // sshd needs this empty directory, which only its service would otherwise make.
        fs::create_dir_all("/run/sshd").unwrap();
        sshd.allow_key(true);
        sshd.restart();
        sshd
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Where its sessions begin, and their `HOME`.
    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn client_config(&self) -> PathBuf {
        self.path("ssh_config")
    }

    /// Lines for a `[queue.NAME]` stanza.
    pub fn stanza(&self) -> String {
        format!("ssh = {HOST:?}\nssh_options = [\"-F\", {:?}]\n", self.client_config())
    }

    /// Runs a line of shell there, on a connection of its own.
    pub fn command(&self, line: &str) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.client_config()).args([HOST, line]).stdin(Stdio::null());
        ssh
    }

    /// Whether new logins succeed. Open connections stay.
    pub fn allow_key(&self, is_allowed: bool) {
        let keys = if is_allowed { self.read("user_key.pub") } else { String::new() };
        fs::write(self.path("draft"), keys).unwrap();
        fs::rename(self.path("draft"), self.path("authorized_keys")).unwrap();
    }

    fn count(&self, phrase: &str) -> usize {
        self.read("sshd.log").matches(phrase).count()
    }

    /// Since it first started. Sessions that share a connection are one login.
    pub fn logins(&self) -> usize {
        self.count("Accepted publickey for")
    }

    pub fn refusals(&self) -> usize {
        self.count("Failed publickey for")
    }

    /// The commands of those sessions lose their streams, and are not killed.
    pub fn cut_connections(&self) {
        for server in self.servers.lock().unwrap().iter() {
            server.kill_where(|pid| pid != server.pid() && is_sshd(pid));
        }
    }

    /// Cuts the connections and refuses new ones.
    pub fn stop(&self) {
        for server in self.servers.lock().unwrap().iter() {
            server.kill_where(|pid| pid == server.pid());
        }
        self.cut_connections();
    }

    /// On the same port and with the same keys, whether or not it was stopped.
    pub fn restart(&self) {
        self.stop();
        let starts = || self.count("Server listening on");
        let before = starts();
        let line = format!("/usr/sbin/sshd -D -e -f {}", self.path("sshd_config").display());
        let mut server = Server::start(self.directory.path(), "sshd", &line);
        server.await_ready(|| starts() > before);
        self.servers.lock().unwrap().push(server);
    }
}

/// Newer versions call a connection's process `sshd-session`.
fn is_sshd(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("sshd"))
}
