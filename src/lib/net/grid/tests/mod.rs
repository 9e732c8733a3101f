//! Each rule has a test that changes one thing in credentials which otherwise pass.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::net::mint::{self, Attributes, Certificate, HOUR};
use crate::sys::now;

/// Each line is a test: what it changes, and the words with which `$check` must then fail.
macro_rules! rules {
    ($check:expr; $($name:ident: |$it:ident| $change:expr => $words:expr;)*) => {$(
        #[test]
        fn $name() {
            let mut $it = World::new();
            $check(&$it).expect("it passes before the change");
            $change;
            let why = format!("{:#}", $check(&$it).unwrap_err());
            assert!(why.contains($words), "{why}");
        }
    )*};
}

mod attributes;
mod authorities;
mod proxies;

const CURRENT: [i64; 2] = [-HOUR, HOUR];
const PAST: [i64; 2] = [-HOUR, -5];
const FUTURE: [i64; 2] = [HOUR / 6, HOUR];
const LSC: &str = "voms/atlas/voms.test.lsc";

/// A root, an authority under it, its user Ann, her proxy with attributes, and a proxy of that.
struct World {
    root: Certificate,
    ca: Certificate,
    user: Certificate,
    proxy: Certificate,
    leaf: Certificate,
    server: Certificate,
    attributes: Vec<Attributes>,
    /// What follows the two proxies, if not only the user's certificate.
    rest: Option<Vec<Certificate>>,
    /// Written last.
    files: Vec<(String, Vec<u8>)>,
    directory: TempDir,
}

impl World {
    fn new() -> World {
        let root = Certificate::root("/DC=test/CN=Root");
        let ca = root.authority("/DC=test/CN=CA");
        let (user, server) = (ca.issue("/DC=test/CN=Ann"), ca.issue("/DC=test/CN=host|voms.test"));
        let attributes = vec![Attributes::new(&server, &user, &["/atlas/Role=prod", "/atlas"])];
        let (proxy, directory) = (user.proxy(), tempfile::tempdir().unwrap());
        let (leaf, rest, files) = (proxy.proxy(), None, Vec::new());
        World { root, ca, user, proxy, leaf, server, attributes, rest, files, directory }
    }

    fn put(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.files.push((name.into(), content.into()));
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        crate::sys::files::replace(&path, content.as_ref()).unwrap();
    }

    fn trust(&self) -> Trust {
        self.write("ca/root.pem", self.root.pem());
        self.write("ca/0a0a0a0a.0", self.ca.pem());
        self.write(LSC, "/DC=test/CN=host/voms.test\n/DC=test/CN=CA\n");
        self.files.iter().for_each(|(name, content)| self.write(name, content));
        let root = self.directory.path();
        Trust::load(&root.join("ca"), Some(&root.join("voms"))).unwrap()
    }

    fn chain(&self) -> Vec<CertificateDer<'static>> {
        let mut proxy = self.proxy.clone();
        proxy.set_attributes(&self.attributes);
        let rest = self.rest.clone().unwrap_or(vec![self.user.clone()]);
        [self.leaf.clone(), proxy].iter().chain(&rest).map(|it| it.der().into()).collect()
    }

    fn verify(&self) -> Result<Holder> {
        self.trust().verify(&self.chain(), now())
    }
}

#[test]
fn no_value_can_pass_for_several_parts_of_a_name() {
    let spelt = |text: &str| {
        let der = Certificate::root(text).der();
        spell(crate::net::x509::parse(&der).unwrap().subject())
    };
    for (name, expected) in [
        ("/O=a/CN=b", "/O=a/CN=b"),
        ("/O=a|CN=b", r"/O=a\/CN=b"),
        (r"/O=a\/CN=b", r"/O=a\x5C/CN=b"),
        ("/O=a+CN=b", r"/O=a\+CN=b"),
        ("/CN=é\0\n", r"/CN=\xC3\xA9\x00\x0A"),
        (r"/CN=\xC3\xA9", r"/CN=\x5CxC3\x5CxA9"),
        ("/1.2.3=x/1.2.840.113549.1.9.1=a@b", "/1.2.3=x/emailAddress=a@b"),
    ] {
        assert_eq!(spelt(name), expected);
        assert_eq!(respell(expected), expected);
    }
    let old = " /dc=org/CN=host/é+x/Email=a@b/USERID=c\r";
    assert_eq!(respell(old), r"/DC=org/CN=host\/\xC3\xA9\+x/emailAddress=a@b/UID=c");
}

#[test]
fn no_damage_to_a_chain_panics_or_gains_anything() {
    let world = World::new();
    let (trust, chain) = (world.trust(), world.chain());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (mut damaged, which) = (chain.clone(), random.usize(..chain.len()));
        let mut bytes = chain[which].to_vec();
        let place = random.usize(..bytes.len());
        bytes[place] ^= random.u8(1..);
        damaged[which] = bytes.into();
        // A few bytes around a signature are not signed, and mean nothing.
        if let Ok(holder) = trust.verify(&damaged, now()) {
            assert!(place < 4 || place > chain[which].len() - 90, "{which} {place}");
            assert_eq!(holder.subject, "/DC=test/CN=Ann");
        }
    }
    assert!(trust.verify(&[], now()).is_err());
}
