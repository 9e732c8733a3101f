//! What a site keeps for its pilots. Their credentials are derived from one secret, so nothing is
//! stored for each, and each is good only while the job lasts whose number it has.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Control;
use crate::sys::files::{self, PathContext};

const PREFIX: &str = "gmp.";
const RELAY_PREFIX: &str = "gmr.";
const SECRET_BYTES: usize = 32;

#[derive(Clone)]
pub struct PilotCredentials(Hmac<Sha256>);

impl Control {
    /// Makes the secret if there is none.
    pub fn pilot_credentials(&self) -> Result<PilotCredentials> {
        let path = self.root.join("gateway/pilots.secret");
        if !path.exists() {
            let mut secret = [0; SECRET_BYTES];
            getrandom::fill(&mut secret)?;
            files::make_private_dirs(files::parent(&path))?;
            let draft = files::draft(&path, &secret)?;
            draft.as_file().sync_all().cannot("sync", &path)?;
            // If another was quicker, its secret stands.
            let _ = draft.persist_noclobber(&path);
            path.ancestors().skip(1).take(2).try_for_each(files::sync_directory)?;
        }
        let secret = fs::read(&path).cannot("read", &path)?;
        ensure!(secret.len() == SECRET_BYTES, "{} is garbled; delete it", path.display());
        Ok(PilotCredentials(Hmac::new_from_slice(&secret)?))
    }

    fn port_path(&self) -> PathBuf {
        self.root.join("gateway/port")
    }

    /// That of a gateway which only a factory has asked for. Running pilots expect it again.
    pub fn pilots_port(&self) -> Option<u16> {
        fs::read_to_string(self.port_path()).ok()?.trim().parse().ok()
    }

    pub fn keep_pilots_port(&self, port: u16) -> Result<()> {
        files::make_private_dirs(files::parent(&self.port_path()))?;
        files::replace_durably(&self.port_path(), format!("{port}\n").as_bytes())
    }
}

impl PilotCredentials {
    fn over(&self, job: u64) -> Hmac<Sha256> {
        self.0.clone().chain_update(format!("job {job}"))
    }

    fn over_relay(&self, name: &str) -> Hmac<Sha256> {
        self.0.clone().chain_update(format!("relay {name}"))
    }

    /// It lets a relay pass on the credentials of others, and is no pilot's.
    pub fn mint_for_relay(&self, name: &str) -> String {
        let proof = self.over_relay(name).finalize().into_bytes();
        format!("{RELAY_PREFIX}{name}.{}", hex::encode(proof))
    }

    pub fn is_relay(&self, credential: &str) -> bool {
        let parts = credential.strip_prefix(RELAY_PREFIX).and_then(|it| it.rsplit_once('.'));
        parts.is_some_and(|(name, proof)| {
            hex::decode(proof).is_ok_and(|it| self.over_relay(name).verify_slice(&it).is_ok())
        })
    }

    pub fn mint(&self, job: u64) -> String {
        format!("{PREFIX}{job}.{}", hex::encode(self.over(job).finalize().into_bytes()))
    }

    /// The job that it was minted for.
    pub fn check(&self, credential: &str) -> Option<u64> {
        let (job, proof) = credential.strip_prefix(PREFIX)?.split_once('.')?;
        let job = job.parse().ok()?;
        self.over(job).verify_slice(&hex::decode(proof).ok()?).ok().map(|()| job)
    }
}
