//! The credentials that a caller leaves for their jobs: taking, renewing and forgetting them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Direct;
use super::reader::Reading;
use crate::control::{Delegations, Note};
use crate::job::{Bytes, CredentialKind, Delegated, Time};
use crate::net;
use crate::site::{Absent, Credential, Delegation, ProxyRequest};
use crate::sys;
use crate::sys::account::Account;

/// ARC's client makes one for each job.
const MAX_DELEGATIONS: usize = 100_000;
const MAX_CREDENTIAL_BYTES: usize = 64 << 10;
/// After it has expired, for its failed jobs to be renewed and rerun.
const GRACE_S: u64 = 7 * 24 * 3600;
const KEY_PATIENCE_MS: i64 = 3600 * 1000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const KEY_REUSE: Duration = Duration::from_secs(600);

type Pair = (String, String);

/// By owner and account, so that no key is shared by those who could not read each other's anyway.
static RECENT_KEYS: Mutex<BTreeMap<Pair, (Time, Pair)>> = Mutex::new(BTreeMap::new());
/// By owner: when theirs were last gone through, and how many they have.
static COUNTS: Mutex<BTreeMap<String, (Time, usize)>> = Mutex::new(BTreeMap::new());

fn absent(id: &str) -> Absent {
    Absent(format!("you have no delegation {id}"))
}

/// Only to know when to forget it. Whoever takes the token checks it.
fn token_expiry(token: &str) -> Option<Time> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_u64()?;
    Some(Time::ZERO.plus_seconds(seconds))
}

impl Direct {
    fn own_delegations(&mut self, id: Option<&str>) -> Result<Delegations> {
        id.map(Delegations::check_id).transpose()?;
        self.control.create()?;
        Ok(self.control.delegations(&self.caller.identity))
    }

    /// Under the lock. An id that is named but gone is taken up again, for the jobs that have it.
    fn make_room_for_delegation(
        &mut self,
        store: &Delegations,
        id: Option<String>,
    ) -> Result<String> {
        if let Some(id) = id.as_ref().filter(|id| store.note(id).is_ok_and(|it| it.is_some())) {
            return Ok(id.clone());
        }
        let has_room = sys::files::has_room(self.control.root(), super::uploads::SPARE_BYTES, 16)?;
        ensure!(has_room, "the site's disk is too full for another delegation");
        let (now, owner) = (sys::now(), self.caller.identity.clone());
        let counts = || COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = counts().get(&owner).copied().filter(|it| now.since(it.0) < SWEEP_INTERVAL);
        let (swept, count) =
            known.map_or_else(|| self.sweep_delegations(store).map(|it| (now, it)), Ok)?;
        counts().insert(owner, (swept, count + 1));
        ensure!(
            count < MAX_DELEGATIONS,
            "you have {MAX_DELEGATIONS} delegations; let jobs share one"
        );
        Ok(id.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string()))
    }

    /// Gives how many are left.
    fn sweep_delegations(&mut self, store: &Delegations) -> Result<usize> {
        let now = sys::now();
        let mut left = store
            .drop_keys(Time::from_millis(now.timestamp().as_millisecond() - KEY_PATIENCE_MS))?;
        for id in store.ids()? {
            match store.note(&id).ok().flatten().map(|it| it.end()) {
                Some(end) if end.plus_seconds(GRACE_S) > now => left += 1,
                _ => drop(self.forget_delegation(store, &id)?),
            }
        }
        Ok(left)
    }

    fn forget_delegation(&mut self, store: &Delegations, id: &str) -> Result<bool> {
        for user in store.note(id).ok().flatten().into_iter().flat_map(|it| it.users) {
            if let Err(error) = self.copy_for(store, id, &user, None) {
                log::warn!("{user}'s copy of a delegation stays: {error:#}");
            }
        }
        store.remove(id)
    }

    fn copy_for(
        &mut self,
        store: &Delegations,
        id: &str,
        user: &str,
        content: Option<Bytes>,
    ) -> Result<()> {
        let path = store.copy_path(id, user).into();
        self.read_as(user, Reading::Credential { path, content }).map(drop)
    }

    /// Making a key takes longer than all the rest of a submission.
    fn key_and_request(&self) -> Result<(String, String)> {
        let (who, now) = ((self.caller.identity.clone(), self.caller.account.clone()), sys::now());
        let recent = || RECENT_KEYS.lock().unwrap_or_else(PoisonError::into_inner);
        recent().retain(|_, it| now.since(it.0) < KEY_REUSE);
        if let Some((_, pair)) = recent().get(&who) {
            return Ok(pair.clone());
        }
        let pair = net::delegation::request()?;
        recent().insert(who, (now, pair.clone()));
        Ok(pair)
    }

    pub(in crate::site) fn request_proxy(&mut self, id: Option<String>) -> Result<ProxyRequest> {
        let store = self.own_delegations(id.as_deref())?;
        let (key, request) = self.key_and_request()?;
        let _lock = store.lock()?;
        let id = self.make_room_for_delegation(&store, id)?;
        store.write_key(&id, key.as_bytes())?;
        Ok(ProxyRequest { id, request })
    }

    pub(in crate::site) fn delegate(
        &mut self,
        id: Option<String>,
        credential: Credential,
    ) -> Result<Delegation> {
        let store = self.own_delegations(id.as_deref())?;
        let (Credential::Chain(text) | Credential::Token(text)) = &credential;
        ensure!(text.len() <= MAX_CREDENTIAL_BYTES, "the credential is past the limit of 64 KiB");
        let (_lock, renewed) = (store.lock()?, sys::now());
        let (id, kind, content, expires) = match credential {
            Credential::Chain(chain) => {
                let id = id.context("a proxy answers a request, whose id it needs")?;
                let key = store.key(&id)?;
                let key =
                    key.ok_or_else(|| Absent(format!("no request waits for a proxy under {id}")))?;
                let proxy = net::delegation::complete(str::from_utf8(&key)?, &chain, renewed)?;
                (id, CredentialKind::Proxy, proxy.pem, Some(proxy.expires))
            }
            Credential::Token(token) => {
                let token = token.trim();
                net::bearer(token)?;
                (
                    self.make_room_for_delegation(&store, id)?,
                    CredentialKind::Token,
                    token.into(),
                    token_expiry(token),
                )
            }
        };
        let earlier = store.note(&id)?;
        ensure!(
            earlier.as_ref().is_none_or(|it| it.kind == kind),
            "delegation {id} is of another kind; a proxy renews a proxy, and a token a token"
        );
        let mut users = earlier.map(|it| it.users).unwrap_or_default();
        users.retain(|it| *it != self.caller.account && Account::named(it).is_ok());
        users.push(self.caller.account.clone());
        let note = Note { kind, expires, renewed, users };
        store.write_credential(&id, content.as_bytes())?;
        store.write_note(&id, &note)?;
        for user in &note.users {
            self.copy_for(&store, &id, user, Some(content.as_str().into()))?;
        }
        log::info!("{} has delegated {id}", self.caller.identity);
        Ok(Delegation { id, kind, expires, certificates: None })
    }

    /// For a submission: the delegation, and the file in which its jobs will find it.
    pub(super) fn lend(&mut self, id: String) -> Result<(Delegated, Bytes)> {
        let (store, user) = (self.own_delegations(Some(&id))?, self.caller.account.clone());
        let _lock = store.lock()?;
        let mut note = store.note(&id)?.ok_or_else(|| absent(&id))?;
        if !note.users.contains(&user) {
            self.copy_for(&store, &id, &user, Some(Bytes(store.credential(&id)?)))?;
            note.users.push(user.clone());
            store.write_note(&id, &note)?;
        }
        let path = store.copy_path(&id, &user).into();
        Ok((Delegated { id, kind: note.kind }, path))
    }

    pub(in crate::site) fn delegations(&mut self, id: Option<String>) -> Result<Vec<Delegation>> {
        let store = self.own_delegations(id.as_deref())?;
        let row = |id, it: Note| Delegation {
            id,
            kind: it.kind,
            expires: it.expires,
            certificates: None,
        };
        let Some(id) = id else {
            let noted = |id: String| Some(store.note(&id).ok()??).map(|note| row(id, note));
            return Ok(store.ids()?.into_iter().filter_map(noted).collect());
        };
        let mut one = row(id.clone(), store.note(&id)?.ok_or_else(|| absent(&id))?);
        if one.kind == CredentialKind::Proxy {
            let text = String::from_utf8(store.credential(&id)?)?;
            let blocks = text.split_inclusive("-----END CERTIFICATE-----\n");
            let blocks =
                blocks.filter_map(|it| Some(&it[it.find("-----BEGIN CERTIFICATE-----")?..]));
            one.certificates = Some(blocks.filter(|it| !it.contains("PRIVATE KEY")).collect());
        }
        Ok(vec![one])
    }

    pub(in crate::site) fn undelegate(&mut self, id: String) -> Result<()> {
        let store = self.own_delegations(Some(&id))?;
        let _lock = store.lock()?;
        ensure!(self.forget_delegation(&store, &id)?, absent(&id));
        Ok(())
    }
}
