//! What passes when a caller leaves a credential with the site, for their jobs.

use serde::{Deserialize, Serialize};

use crate::job::{CredentialKind, Time};

#[derive(Serialize, Deserialize)]
pub struct ProxyRequest {
    pub id: String,
    /// A certificate request in PEM, for a key that stays with the site.
    pub request: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Credential {
    /// In PEM: the proxy that answers a request, and those that lead to the user's certificate.
    Chain(String),
    Token(String),
}

#[derive(Serialize, Deserialize)]
pub struct Delegation {
    pub id: String,
    pub kind: CredentialKind,
    pub expires: Option<Time>,
    /// Of a proxy that is asked for by its id. The key is never given out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<String>,
}
