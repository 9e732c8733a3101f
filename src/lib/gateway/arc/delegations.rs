//! Delegation: a proxy in two steps, or in 1.1 a token in one.

use anyhow::Result;
use hyper::header::LOCATION;
use serde_json::{Value, json};

use super::{document, unimplemented};
use crate::gateway::exchange::{Answer, Call, refusal};
use crate::job::CredentialKind;
use crate::site::Credential;

const PEM: &str = "application/x-pem-file";

fn type_name(kind: CredentialKind) -> &'static str {
    match kind {
        CredentialKind::Proxy => "x509",
        CredentialKind::Token => "jwt",
    }
}

pub fn serve(call: &mut Call, version: &str, id: Option<&str>, action: &str) -> Result<Answer> {
    let (mut site, id) = (call.site()?, id.map(String::from));
    let wanted = call.query("type").map(String::from);
    let token =
        call.header("x-token-delegation").map(|it| it.strip_prefix("Bearer ").unwrap_or(it));
    let place = |id: &str| format!("/arex/rest/{version}/delegations/{id}");
    match (call.method.as_str(), id, action) {
        ("GET" | "HEAD", None, _) => {
            let all = site.delegations(None)?.into_iter();
            let all =
                all.filter(|it| wanted.as_ref().is_none_or(|wanted| wanted == type_name(it.kind)));
            let entries = all.map(|it| json!({ "id": it.id, "type": type_name(it.kind) }));
            document::answer(
                call,
                200,
                "delegations",
                json!({ "delegation": Value::from_iter(entries) }),
            )
        }
        ("POST", id @ None, "new") | ("POST", id @ Some(_), "renew") => match token {
            Some(token) => {
                // On a renewal pyarcrest wants the one status, and ARC 7, which names the type, the other.
                let status = if id.is_some() && wanted.is_none() { 200 } else { 201 };
                let made = site.delegate(id, Credential::Token(token.into()))?;
                Ok(Answer::empty(status).with(LOCATION, place(&made.id)))
            }
            None if wanted.as_deref() == Some("jwt") => {
                Err(refusal(400, "X-Token-Delegation is missing"))
            }
            None => {
                let asked = site.request_proxy(id)?;
                Ok(Answer::new(201, PEM, asked.request).with(LOCATION, place(&asked.id)))
            }
        },
        ("PUT", id @ Some(_), _) => {
            site.delegate(id, Credential::Chain(String::from_utf8(call.bytes()?)?))?;
            Ok(Answer::empty(200))
        }
        ("POST", id @ Some(_), "get") => {
            let certificates = site.delegations(id)?.pop().and_then(|it| it.certificates);
            Ok(Answer::new(
                200,
                PEM,
                certificates.ok_or_else(|| refusal(403, "a token is not given back"))?,
            ))
        }
        ("POST", Some(id), "delete") => site.undelegate(id).map(|()| Answer::empty(202)),
        _ => Err(unimplemented()),
    }
}
