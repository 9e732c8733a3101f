//! Members, requests and declarations for the tests of every module.

use super::{Ask, Declaration, Identity, Operation, Origin, Process, Role};
use crate::config::{Config, Limit};

pub fn manager(cluster: &str) -> Identity {
    let (id, cluster) = (cluster.into(), cluster.into());
    Identity { id, cluster, role: Role::Manager, process: Process::default() }
}

/// "NEEDS [USER [PROJECT]]".
pub fn ask(text: &str) -> Ask {
    let mut words = text.split(' ');
    let mut word = |usual| words.next().unwrap_or(usual);
    let needs = word("").parse().unwrap();
    let (user, project) = (word("user").into(), word("default").into());
    Ask { user, project, queue: "local".into(), needs, size: None }
}

/// From the stanzas of a `gridmill.toml`.
pub fn declare(origin: &str, stanzas: &str, limits: Vec<Limit>) -> Operation {
    let (id, file) = (origin.into(), "gridmill.toml".into());
    let origin = Origin { id, file, cluster: Some(origin.into()), overrides: true };
    let resources = Config::parse(stanzas, "").unwrap().resource;
    Operation::Declare(vec![Declaration { origin, resources, limits }])
}
