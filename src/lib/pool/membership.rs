//! One cluster's place in a pool: its name there, and what its files declare.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::directory::{Directory, Witness};
use super::feed::Sources;
use super::remote::{self, Remote};
use super::{Answer, Pool};
use crate::config::{Config, Policies, is_url};
use crate::job::Name;
use crate::ledger::{Declaration, Identity, Ledger, Operation, Origin, Process, Role};
use crate::net::Address;
use crate::sys::files::{self, PathContext};
use crate::sys::{host, tree};

const POLICY_FILE: &str = "lsb.globalpolicies";
/// The cluster of those who use a pool with no control directory and name none.
const FOREIGN: &str = "foreign";

/// What a pool needs to know of a control directory.
#[derive(Clone, PartialEq)]
pub struct Home {
    /// Its id in the pool; empty until the directory is made.
    pub member: String,
    pub config: Config,
    /// Relative paths in it start from its directory.
    pub config_path: PathBuf,
    pub private_pool: PathBuf,
    pub witness: PathBuf,
    pub outline: PathBuf,
}

#[derive(Clone, PartialEq)]
pub struct Membership {
    /// Of a remote pool: where this member's scripts are, if anywhere.
    pub directory: PathBuf,
    /// Where to look for scripts instead.
    pub elim_dir: Option<PathBuf>,
    /// Of a remote pool. It may have a token.
    address: Option<String>,
    pub cluster: Name,
    home: Option<Home>,
}

/// Where the pool is.
impl fmt::Display for Membership {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address.as_deref().map(str::parse::<Address>) {
            Some(address) => out.pad(&address.map(|it| it.url).unwrap_or_default()),
            None => self.directory.display().fmt(out),
        }
    }
}

/// What the files say. One that cannot be read declares nothing new, so the ledger keeps the old.
#[derive(Default)]
pub struct Declared {
    pub declarations: Vec<Declaration>,
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
}

impl Home {
    fn resolve(&self, path: &Path) -> PathBuf {
        files::parent(&self.config_path).join(path)
    }
}

impl Membership {
    pub fn of(mut home: Home) -> Membership {
        let elim_dir = home.config.elim_dir.as_ref().map(|it| home.resolve(it));
        if let Some(address) = home.config.pool.as_ref().filter(|it| is_url(it)) {
            let cluster = Name::from(home.config.name.as_deref().unwrap_or_default());
            let (directory, address) =
                (home.private_pool.clone(), address.to_string_lossy().into());
            home.member = remote::scoped(&cluster, &home.member);
            return Membership {
                directory,
                elim_dir,
                address: Some(address),
                cluster,
                home: Some(home),
            };
        }
        let shared = home.config.pool.as_ref().map(|path| home.resolve(path));
        // Sites on one host must not pass for one cluster.
        let unnamed = || match shared {
            Some(_) => format!("{}-{:.4}", host::name(), home.member),
            None => host::name(),
        };
        Membership {
            cluster: home.config.name.clone().unwrap_or_else(unnamed).into(),
            directory: shared.unwrap_or_else(|| home.private_pool.clone()),
            elim_dir,
            address: None,
            home: Some(home),
        }
    }

    pub fn foreign(directory: &Path, may_be_new: bool) -> Result<Membership> {
        let at = |directory, address| Membership {
            directory,
            elim_dir: None,
            address,
            cluster: FOREIGN.into(),
            home: None,
        };
        if is_url(directory) {
            let address: Address = directory.to_string_lossy().parse()?;
            return Ok(at(PathBuf::new(), Some(address.line())));
        }
        let directory = std::path::absolute(directory).cannot("find", directory)?;
        anyhow::ensure!(
            may_be_new || directory.is_dir(),
            "there is no pool at {}",
            directory.display()
        );
        Ok(at(directory, None))
    }

    pub fn is_remote(&self) -> bool {
        self.address.is_some()
    }

    /// Whether what was booked under one of them is found under the other.
    pub fn has_place_of(&self, other: &Membership) -> bool {
        self.to_string() == other.to_string()
            && (!self.is_remote() || self.cluster == other.cluster)
    }

    /// Whether `open` gives the same for both.
    pub(super) fn opens_like(&self, other: &Membership) -> bool {
        self.has_place_of(other)
            && self.address == other.address
            && self.token_file() == other.token_file()
    }

    fn token_file(&self) -> Option<PathBuf> {
        let home = self.home.as_ref().filter(|_| self.is_remote())?;
        Some(home.resolve(home.config.cluster_token_file.as_ref()?))
    }

    pub(super) fn outline_path(&self) -> Option<&Path> {
        self.home.as_ref().filter(|_| self.is_remote()).map(|home| &*home.outline)
    }

    /// With no control directory, a member of a remote pool is of its token's cluster.
    pub fn learn_name(&mut self, pool: &dyn Pool) {
        pool.welcome().into_iter().for_each(|it| self.cluster = it.cluster);
    }

    /// The id in the pool of a cluster's member that has no control directory behind it.
    pub fn id_of(&self, cluster: &str, own: &str) -> String {
        if self.is_remote() { remote::scoped(cluster, own) } else { own.into() }
    }

    /// Then its manager runs the scripts, and otherwise `gres serve`.
    pub fn is_private(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.config.pool.is_none())
    }

    /// False for the many sites that have never had a shared resource.
    pub fn is_in_use(&self) -> bool {
        let declares = |it: &Config| !it.resource.is_empty() || it.policy_file.is_some();
        !self.is_private()
            || self.home.as_ref().is_some_and(|home| declares(&home.config))
            || self.directory.exists()
    }

    pub fn open(&self) -> Box<dyn Pool> {
        if let Some(address) = &self.address {
            let cluster = self.home.as_ref().map(|_| self.cluster.clone());
            return Box::new(Remote::new(address, self.token_file(), cluster));
        }
        let witness = match &self.home {
            // Other clusters may hold its units.
            Some(home) if home.config.gateway.listen.is_some() && !home.member.is_empty() => {
                Witness::File(home.witness.clone())
            }
            _ if self.is_private() => Witness::Needless,
            Some(home) if !home.member.is_empty() => Witness::File(home.witness.clone()),
            _ => Witness::Memory,
        };
        Box::new(Directory::new(&self.directory, witness))
    }

    /// The same for members that reach the pool by one path, which it does not give away.
    pub fn pool_id(&self) -> String {
        let path =
            std::fs::canonicalize(&self.directory).unwrap_or_else(|_| self.directory.clone());
        match self.home.as_ref().filter(|_| self.is_private()) {
            Some(home) => home.member.clone(),
            None => crate::job::Digest::of(path.as_os_str().as_encoded_bytes()).letters(12),
        }
    }

    /// The id under which the cluster's manager is a member.
    pub fn member(&self) -> &str {
        self.home.as_ref().map_or("", |home| &home.member)
    }

    /// A member that lives while one of these processes does.
    pub fn identity(&self, id: &str, role: Role, pids: &[i32]) -> Identity {
        let pids = pids.iter().filter_map(|pid| Some((*pid, tree::start_time(*pid)?))).collect();
        let process = Process { host: host::name(), scope: host::process_scope().into(), pids };
        Identity { id: id.into(), cluster: self.cluster.clone(), role, process }
    }

    pub fn declared(&self) -> Declared {
        let mut declared = Declared::default();
        let origin = |id: String, path: &Path, cluster, overrides| Origin {
            id,
            file: path.display().to_string(),
            cluster,
            overrides,
        };
        if !self.is_remote() {
            // Clusters may have the pool at different paths.
            let origin = origin("pool".into(), POLICY_FILE.as_ref(), None, false);
            declared.add(origin, read_policies(&self.directory.join(POLICY_FILE), false));
        }
        if let Some(home) = &self.home {
            let own = |kind, path: &Path, overrides| {
                origin(
                    format!("{}/{kind}", home.member),
                    path,
                    Some(self.cluster.clone()),
                    overrides,
                )
            };
            let path = home.config.policy_file.as_ref().map(|path| home.resolve(path));
            let policies =
                path.as_ref().map_or_else(|| Ok(Policies::default()), |it| read_policies(it, true));
            declared.add(own("policies", &path.unwrap_or_default(), false), policies);
            let stanzas =
                Policies { resources: home.config.resource.clone(), ..Policies::default() };
            declared.add(own("config", &home.config_path, true), Ok(stanzas));
        }
        declared
    }

    /// The resources whose sources only another cluster's file names, each with what to do.
    pub fn unserved(&self, ledger: &Ledger) -> Vec<(Name, String)> {
        let own = self.sources(ledger).own;
        let others =
            ledger.all_settings().filter(|(name, _)| ledger.is_fed(name) && !own.contains(*name));
        let others = others.filter_map(|(name, _)| {
            let (origin, _) =
                ledger.provenance(name).0.iter().rfind(|(_, it)| it.names_a_source())?;
            let (cluster, directory) =
                (origin.cluster.as_ref()?, files::parent(origin.file.as_ref()).display());
            let advice = format!(
                "its source is named by {cluster}, so it needs `gres serve --dir {directory}` there"
            );
            Some((name.clone(), advice))
        });
        others.collect()
    }

    /// Only this cluster's own files can name a program to run, never the ledger.
    pub fn sources(&self, ledger: &Ledger) -> Sources {
        let mut resources: BTreeMap<_, _> =
            ledger.all_settings().map(|(name, it)| (name.clone(), it.clone())).collect();
        let mut sources = Sources {
            directory: self.elim_dir.as_ref().unwrap_or(&self.directory).clone(),
            resources: BTreeMap::new(),
            own: [].into(),
        };
        if let Some(home) = &self.home {
            for (name, stanza) in &home.config.resource {
                let runs = stanza.names_a_source();
                if let Some(settings) =
                    resources.get_mut(name).filter(|it| runs && it.source() == stanza.source())
                {
                    settings.script = stanza.script.as_ref().map(|path| home.resolve(path));
                    (settings.server, settings.command) =
                        (stanza.server.clone(), stanza.command.clone());
                    sources.own.insert(name.clone());
                }
            }
        }
        Sources { resources, ..sources }
    }
}

fn read_policies(path: &Path, is_required: bool) -> Result<Policies> {
    let text = files::read_optional(path)?.or((!is_required).then(Vec::new));
    let text = text.with_context(|| format!("policy_file: there is no {}", path.display()))?;
    Policies::parse(&String::from_utf8_lossy(&text), &path.to_string_lossy())
}

impl Declared {
    fn add(&mut self, origin: Origin, policies: Result<Policies>) {
        match policies {
            Ok(Policies { resources, limits, warnings }) => {
                self.declarations.push(Declaration { origin, resources, limits });
                self.warnings.extend(warnings);
            }
            Err(error) => self.errors.push(format!("{error:#}")),
        }
    }
}

impl dyn Pool + '_ {
    /// Tells the ledger of the members on this host that have died, among those worth a look.
    pub fn bury(&mut self, ledger: Arc<Ledger>, only_holders: bool) -> Result<Arc<Ledger>> {
        let has_died = |Process { scope, pids, .. }: &Process| {
            let mut pids = pids.iter().peekable();
            scope == host::process_scope()
                && pids.peek().is_some()
                && pids.all(|(pid, started)| tree::has_ended(*pid, *started))
        };
        let members = ledger.present().filter(|(_, holds)| *holds || !only_holders);
        let dead = Vec::from_iter(
            members.map(|(who, _)| who).filter(|who| has_died(&who.process)).cloned(),
        );
        if dead.is_empty() {
            return Ok(ledger);
        }
        self.call(&Operation::Depart(dead)).map(|Answer { ledger, .. }| ledger)
    }
}
