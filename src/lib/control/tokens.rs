//! `gateway/tokens/`: the site's own tokens, each a file that is named by the token's hash. So a
//! check opens one file however many there are, and the directory gives no token away.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Control;
use crate::job::Time;
use crate::sys::files::{self, PathContext};

/// No JWT begins so, and a scanner for leaked secrets can look for it.
pub const TOKEN_PREFIX: &str = "gm_";
const ID_LENGTH: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenKind {
    User,
    Cluster,
    Pilot,
}

impl std::fmt::Display for TokenKind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What a token is good for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub kind: TokenKind,
    pub created: Time,
    pub expires: Option<Time>,
}

pub struct TokenHash(String);

impl TokenHash {
    pub fn of(secret: &str) -> TokenHash {
        TokenHash(hex::encode(Sha256::digest(secret)))
    }

    /// For people. It is no secret.
    pub fn id(&self) -> &str {
        &self.0[..ID_LENGTH]
    }
}

impl Control {
    fn tokens_directory(&self) -> PathBuf {
        self.root.join("gateway/tokens")
    }

    /// Gives the secret, which is kept nowhere.
    pub fn issue_token(&self, token: &Token) -> Result<String> {
        let random = || uuid::Uuid::new_v4().simple();
        let secret = format!("{TOKEN_PREFIX}{}{}", random(), random());
        let directory = self.tokens_directory();
        files::make_private_dirs(&directory)?;
        directory.ancestors().skip(1).take(2).try_for_each(files::sync_directory)?;
        let text = serde_json::to_string(token)? + "\n";
        files::replace_durably(&directory.join(TokenHash::of(&secret).0), text.as_bytes())?;
        Ok(secret)
    }

    pub fn token(&self, hash: &TokenHash) -> Result<Option<Token>> {
        let text = files::read_optional(&self.tokens_directory().join(&hash.0))?;
        let damaged = || format!("token {} is damaged; revoke it and make another", hash.id());
        text.map(|it| serde_json::from_slice(&it).ok().with_context(damaged)).transpose()
    }

    pub fn token_hashes(&self) -> Result<Vec<TokenHash>> {
        let path = self.tokens_directory();
        let entries = files::optional(fs::read_dir(&path)).cannot("list", &path)?;
        let mut hashes = Vec::new();
        for entry in entries.into_iter().flatten() {
            let name = entry.cannot("list", &path)?.file_name().into_string().ok();
            let is_hash = |it: &String| it.len() == 64 && hex::decode(it).is_ok();
            hashes.extend(name.filter(is_hash).map(TokenHash));
        }
        Ok(hashes)
    }

    pub fn revoke_token(&self, hash: &TokenHash) -> Result<()> {
        let path = self.tokens_directory().join(&hash.0);
        files::optional(fs::remove_file(&path)).cannot("remove", &path)?;
        files::sync_directory(files::parent(&path))
    }
}
