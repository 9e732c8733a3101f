//! The ways into a site.

use crate::config::Config;
use crate::control::Control;
use crate::info::{API_INTERFACE, ARC_INTERFACE, Endpoint};
use crate::net;
use crate::sys::host;
use crate::wire::manager::Door;

const COMMANDS_INTERFACE: &str = "org.gridmill.commands";

/// ARC's is the first, since NorduGrid's schema has room for one.
pub fn of(control: &Control, config: &Config, door: Option<&Door>, host: &str) -> Vec<Endpoint> {
    let gateway = &config.gateway;
    let configured = gateway.listen.filter(|it| it.port() > 0 || gateway.url.is_some());
    let url = door.and_then(|it| it.url.clone());
    let mut endpoints = Vec::new();
    if let Some(url) = url.or_else(|| Some(gateway.url_at(configured?, &host::name()))) {
        let made = gateway.certificate.is_none().then(|| control.gateway_certificate(gateway).0);
        let pin = made.and_then(|it| net::pin_of(&it).ok()).map(|it| it.to_string());
        for (url, interface) in [(format!("{url}/arex"), ARC_INTERFACE), (url, API_INTERFACE)] {
            endpoints.push(Endpoint { url, interface: interface.into(), pin: pin.clone() });
        }
    }
    let named = &config.info.endpoints;
    let own = (named.is_empty() && endpoints.is_empty()).then(|| format!("gridmill://{host}"));
    let by_commands = |url| Endpoint { url, interface: COMMANDS_INTERFACE.into(), pin: None };
    endpoints.extend(named.iter().cloned().chain(own).map(by_commands));
    endpoints
}
