//! Which scripts and licence servers feed a pool.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Sources;
use super::licences::{Format, Query};
use super::script::{Script, Stamp};
use super::server::Server;
use crate::config::{Resource, Source};
use crate::job::{Name, printable};
use crate::sys::files::{self, optional};
use crate::sys::process::{is_executable, sibling};

const EDITOR_LEFTOVERS: [&str; 3] = ["~", ".swp", ".swo"];

/// All that a source's thread goes by. When it changes, the source is restarted.
#[derive(Clone, PartialEq)]
pub enum Feed {
    Script(Script),
    Server(Server),
}

impl Feed {
    pub fn is_runnable(&self) -> bool {
        !matches!(self, Feed::Script(script) if !is_executable(&script.path))
    }
}

#[derive(Default)]
pub struct Plan {
    pub feeds: BTreeMap<String, Feed>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn of(sources: &Sources) -> Plan {
        let mut plan = Plan::default();
        match matching_files(&sources.directory) {
            Ok(paths) => paths.iter().for_each(|path| plan.add_found(path, sources)),
            Err(error) => plan.warn(&sources.directory, &format!("cannot be searched: {error}")),
        }
        let mut servers = BTreeMap::<(Format, Query), Vec<(&Name, &Resource)>>::new();
        let own = sources.resources.iter().filter(|(name, _)| sources.own.contains(*name));
        for (name, resource) in own {
            let format = match (resource.source(), &resource.script) {
                (Source::Flexlm, _) => Format::Flexlm,
                (Source::Rlm, _) => Format::Rlm,
                (Source::Elim, Some(path)) => {
                    plan.add_configured(name, path, sources);
                    continue;
                }
                _ => continue,
            };
            let usual = || Query::Server(resource.server.clone());
            let query = resource.command.clone().map_or_else(usual, Query::Command);
            servers.entry((format, query)).or_default().push((name, resource));
        }
        for ((format, query), resources) in servers {
            let name = match &query {
                Query::Server(Some(server)) => format!("{format} {}", printable(server)),
                _ => format!("{format} {}", resources[0].0),
            };
            plan.feeds.insert(name, Feed::Server(Server::new(format, query, &resources)));
        }
        plan
    }

    fn warn(&mut self, path: &Path, what: &str) {
        self.warnings.push(format!("{} {what}", printable(&path.to_string_lossy())));
    }

    fn add_found(&mut self, path: &Path, sources: &Sources) {
        if path.is_dir() || is_gridmill(path) {
            return;
        }
        match obstacle(path) {
            Some(obstacle) => self.warn(path, obstacle),
            None => self.add_script(path, sources),
        }
    }

    /// One that cannot be run is still a source, so that its resource shows the reason.
    fn add_configured(&mut self, resource: &Name, path: &Path, sources: &Sources) {
        let whose = format!("(the script of {resource})");
        if is_gridmill(path) {
            return self.warn(path, &format!("{whose} is gridmill's own command, and is not run"));
        }
        if let Some(obstacle) = obstacle(path) {
            self.warn(path, &format!("{whose} {obstacle}"));
        }
        self.add_script(path, sources);
    }

    fn add_script(&mut self, path: &Path, sources: &Sources) {
        let script = Script::new(path, &sources.resources);
        let mut name = path.file_name().unwrap_or_default();
        if let Some(Feed::Script(namesake)) = self.feeds.get(&*printable(&name.to_string_lossy())) {
            if namesake.path == path || (script.stamp.is_some() && namesake.stamp == script.stamp) {
                return;
            }
            name = path.as_os_str();
        }
        self.feeds.insert(printable(&name.to_string_lossy()).into(), Feed::Script(script));
    }
}

fn matching_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in optional(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        if is_script_name(&entry.file_name().to_string_lossy()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn is_script_name(name: &str) -> bool {
    // LSF reserves elim.user.
    matches!(name.split('.').next(), Some("elim" | "gres"))
        && name != "elim.user"
        && !EDITOR_LEFTOVERS.iter().any(|ending| name.ends_with(ending))
}

fn obstacle(path: &Path) -> Option<&'static str> {
    match path.exists() {
        false => Some("is missing"),
        true => (!is_executable(path)).then_some("is not executable, and so is not run"),
    }
}

/// Whether it is our own `gres`: this one, a copy of it, or that of another installation.
fn is_gridmill(path: &Path) -> bool {
    // The head of a program has its build id.
    let head = |path: &Path| files::read_head(path, 4096).ok();
    let is_installed = |real: PathBuf| {
        real.ends_with("gres")
            && real.with_file_name("gm-worker").exists()
            && head(path).is_some_and(|head| head.starts_with(b"\x7fELF"))
    };
    let length = |path: &Path| Stamp::of(path).map(|stamp| stamp.length);
    let is_copy_of = |own: PathBuf| length(&own) == length(path) && head(&own) == head(path);
    path.is_file()
        && ([sibling("gres"), "/proc/self/exe".into()]
            .into_iter()
            .any(|own| own.is_absolute() && is_copy_of(own))
            || path.canonicalize().is_ok_and(is_installed))
}
