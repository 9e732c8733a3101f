//! Grid credentials as the real programs make them: `openssl`, `arcproxy` and `voms-proxy-fake`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use tempfile::TempDir;

const CA_CONFIG: &str =
    "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 7\n";

/// An authority, `/DC=test/CN=CA`, with a certificate for `localhost` named `host`, and one for a
/// VOMS server named `voms`. Each certificate is in `NAME.pem`, and its key in `NAME.key`.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Pki {
        let pki = Pki(tempfile::Builder::new().prefix("gridmill-pki-").tempdir().unwrap());
        fs::write(pki.path("ca.conf"), CA_CONFIG).unwrap();
        pki.sh("chmod 755 . && mkdir certificates vomsdir && touch index
            openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -days 30 \
                -subj /DC=test/CN=CA
            cp ca.pem certificates/$(openssl x509 -in ca.pem -noout -hash).0");
        pki.issue(
            "host",
            "/DC=test/CN=localhost",
            "-addext subjectAltName=DNS:localhost,IP:127.0.0.1",
        );
        pki.issue("voms", "/DC=test/CN=voms.test", "");
        pki
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// For `ca_dir` and `X509_CERT_DIR`.
    pub fn ca_dir(&self) -> PathBuf {
        self.path("certificates")
    }

    /// Lines for `[gateway]` by which it trusts this authority and shows the certificate `host`.
    pub fn gateway_keys(&self) -> String {
        let files = [
            ("certificate", "host.pem"),
            ("key", "host.key"),
            ("ca_dir", "certificates"),
            ("voms_dir", "vomsdir"),
        ];
        files.map(|(key, name)| format!("{key} = {:?}\n", self.path(name))).concat()
    }

    /// Runs lines of shell in its directory, and gives their output less the last newline.
    #[track_caller]
    pub fn sh(&self, lines: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", lines]).current_dir(self.0.path()).env("HOME", self.0.path());
        shell.env("X509_CERT_DIR", self.ca_dir()).env("X509_VOMS_DIR", self.path("vomsdir"));
        let done = shell.env_remove("X509_USER_PROXY").assert().success();
        String::from_utf8_lossy(&done.get_output().stdout).trim_end().into()
    }

    /// `flags` are for `openssl req`.
    pub fn issue(&self, name: &str, subject: &str, flags: &str) {
        self.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -days 7 \
             -subj '{subject}' -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=critical,CA:FALSE {flags}"
        ));
    }

    /// Gives the subject, `/DC=test/CN=NAME`. A user is made once.
    pub fn user(&self, name: &str) -> String {
        let subject = format!("/DC=test/CN={name}");
        if !self.path(&format!("{name}.pem")).exists() {
            self.issue(name, &subject, "");
        }
        subject
    }

    /// A name that no proxy of this user has yet.
    fn proxy_path(&self, user: &str) -> PathBuf {
        self.user(user);
        (1..).map(|it| self.path(&format!("{user}.proxy{it}"))).find(|it| !it.exists()).unwrap()
    }

    /// Makes the user if need be. `flags` are for `arcproxy`, such as `-c validityPeriod=24h`.
    pub fn proxy(&self, user: &str, flags: &str) -> PathBuf {
        let path = self.proxy_path(user);
        self.sh(&format!("arcproxy -C {user}.pem -K {user}.key -P {path:?} {flags}"));
        path
    }

    /// Writes the `.lsc` file by which the certificate `voms` speaks for a VO.
    pub fn trust_vo(&self, vo: &str) {
        fs::create_dir_all(self.path(&format!("vomsdir/{vo}"))).unwrap();
        let lines = "/DC=test/CN=voms.test\n/DC=test/CN=CA\n";
        fs::write(self.path(&format!("vomsdir/{vo}/voms.test.lsc")), lines).unwrap();
    }

    /// With FQANs such as `/atlas/Role=production`, of the VO that the first names. `signer` is
    /// the name of a certificate: `voms`, which [`Pki::trust_vo`] trusts, or `host`.
    pub fn voms_proxy(&self, user: &str, signer: &str, fqans: &[&str]) -> PathBuf {
        let vo = fqans[0].split('/').nth(1).unwrap();
        let fqans = String::from_iter(fqans.iter().map(|it| format!(" -fqan '{it}'")));
        self.fake_proxy(user, signer, &format!("-voms {vo}{fqans}"))
    }

    /// `flags` are for `voms-proxy-fake`.
    pub fn fake_proxy(&self, user: &str, signer: &str, flags: &str) -> PathBuf {
        let path = self.proxy_path(user);
        self.sh(&format!(
            "voms-proxy-fake -q -rfc -cert {user}.pem -key {user}.key -certdir certificates \
             -out {path:?} -hostcert {signer}.pem -hostkey {signer}.key -uri voms.test:15000 {flags}"
        ));
        path
    }

    /// Adds a certificate to the authority's CRL, and puts that in `ca_dir`.
    pub fn revoke(&self, name: &str) {
        self.sh(&format!(
            "ca='openssl ca -config ca.conf -cert ca.pem -keyfile ca.key'
            $ca -revoke {name}.pem && $ca -gencrl -out crl.pem
            mv crl.pem certificates/$(openssl x509 -in ca.pem -noout -hash).r0"
        ));
    }
}
