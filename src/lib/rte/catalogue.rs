//! The runtime environments that a site offers, and the one that meets a request.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use walkdir::WalkDir;

use super::header::Header;
use super::version::{self, Operator, Requirement};
use crate::config::Config;
use crate::describe::script;
use crate::job::{Bytes, RteRequest, RteScript, printable, suggestion};
use crate::sys::files::{self, PathContext};

/// In the control directory.
pub const USUAL_DIRECTORY: &str = "rte";
/// Each job keeps a copy.
const MAX_SCRIPT_BYTES: usize = 256 << 10;
/// Listed in a refusal; the rest are counted.
const NAMED: usize = 20;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../share/rte/", $name)))),*] };
}
const BUILT_IN: [(&str, &str); 4] =
    built_in!("ENV/APPTAINER", "ENV/FOUR-CORES-PER-NODE", "ENV/MODULES", "ENV/PROXY");

enum Source {
    File(PathBuf),
    BuiltIn(&'static str),
}

pub struct Catalogue<'a> {
    config: &'a Config,
    sources: BTreeMap<String, Source>,
}

/// A script, with what the configuration adds to its header.
pub struct Rte {
    pub name: String,
    pub header: Header,
    pub text: Bytes,
}

impl Rte {
    pub(super) fn with(&self, arguments: Vec<String>) -> RteScript {
        let parameters = self.header.parameters.iter();
        RteScript {
            name: self.name.clone(),
            arguments,
            parameters: parameters.map(|it| (it.name.clone(), it.in_force().into())).collect(),
            text: self.text.clone(),
        }
    }
}

impl<'a> Catalogue<'a> {
    /// Finds the names, and reads no script. `root` is what relative paths start from.
    pub fn open(config: &'a Config, root: &Path) -> Result<Catalogue<'a>> {
        let usual = Vec::from_iter(Some(root.join(USUAL_DIRECTORY)).filter(|it| it.exists()));
        let mut sources = BTreeMap::new();
        for directory in config.rte_dirs.as_ref().unwrap_or(&usual).iter().map(|it| root.join(it)) {
            directory.read_dir().cannot("list the runtime environments in", &directory)?;
            let is_meant = |name: &str| !name.starts_with('.') && !name.ends_with('~');
            let entries = WalkDir::new(&directory).follow_links(true).into_iter();
            let entries = entries.filter_entry(|it| {
                it.depth() == 0 || it.file_name().to_str().is_some_and(is_meant)
            });
            // A link to software that has gone offers nothing, and must not hide the rest.
            for entry in entries.flatten().filter(|it| it.file_type().is_file()) {
                let name = entry.path().strip_prefix(&directory)?.to_string_lossy().into_owned();
                sources.entry(name).or_insert(Source::File(entry.into_path()));
            }
        }
        for (name, text) in BUILT_IN {
            sources.entry(name.into()).or_insert(Source::BuiltIn(text));
        }
        Ok(Catalogue { config, sources })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.sources.keys().map(String::as_str)
    }

    /// None for one that is built in.
    pub fn path(&self, name: &str) -> Option<&Path> {
        match self.sources.get(name)? {
            Source::File(path) => Some(path),
            Source::BuiltIn(_) => None,
        }
    }

    /// About the stanzas of the configuration that apply to nothing.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_used = |key: &str| self.names().any(|it| it == key || version::split(it).0 == key);
        let unused = self.config.rte.keys().filter(move |key| !is_used(key));
        unused.map(|key| format!("[rte.{key:.200?}] names no runtime environment of this site"))
    }

    pub fn read(&self, name: &str) -> Result<Rte> {
        self.read_unnamed(name).with_context(|| format!("runtime environment {}", printable(name)))
    }

    fn read_unnamed(&self, name: &str) -> Result<Rte> {
        let text = match self.sources.get(name).context("there is none of that name")? {
            Source::File(path) => files::read_head(path, MAX_SCRIPT_BYTES + 1)?,
            Source::BuiltIn(text) => text.as_bytes().into(),
        };
        ensure!(text.len() <= MAX_SCRIPT_BYTES, "it is past the limit of 256 KiB");
        ensure!(!text.contains(&0), "it is not a script in UTF-8: it holds NUL bytes");
        let text = script::clean(text);
        let mut header = Header::parse(&text)?;
        for key in [version::split(name).0, name].into_iter().dedup() {
            let Some(settings) = self.config.rte.get(key) else { continue };
            header.programs.extend_from_slice(&settings.programs);
            for (parameter, value) in &settings.parameters {
                let known = header.parameters.iter().map(|it| &it.name).join(", ");
                let set = match header.parameters.iter_mut().find(|it| it.name == *parameter) {
                    Some(declared) => declared.set(&value.0),
                    None if known.is_empty() => {
                        Err(anyhow!("the script declares no parameter, such as {parameter:.80?}"))
                    }
                    None => Err(anyhow!("no parameter {parameter:.80?}; it has {known}")),
                };
                set.with_context(|| format!("[rte.{key:?}]"))?;
            }
        }
        Ok(Rte { name: name.into(), header, text: Bytes(text) })
    }

    /// The highest version that meets the request, and the bounds that `others` put on the same
    /// software. A request with `!=` chooses none.
    pub fn choose(&self, request: &RteRequest, others: &[RteRequest]) -> Result<Option<&str>> {
        let asked = Requirement::parse(&request.name);
        if asked.operator == Operator::Lacks {
            let name = printable(&asked.name);
            let is_offered = self.sources.contains_key(&asked.name);
            ensure!(!is_offered, "the job asks for a site without {name}, and this one has it");
            return Ok(None);
        }
        let bounds = others.iter().map(|it| (&it.name, Requirement::parse(&it.name)));
        let bounds =
            Vec::from_iter(bounds.filter(|(_, it)| {
                asked.operator != Operator::Is && it.software() == asked.software()
            }));
        let fits = |name: &&str| asked.accepts(name) && bounds.iter().all(|it| it.1.accepts(name));
        if let Some(name) = version::highest(self.names().filter(fits)) {
            return Ok(Some(name));
        }
        let wanted = [&request.name].into_iter().chain(bounds.iter().map(|it| it.0));
        let wanted = wanted.unique().map(|it| format!("{it:.200?}")).join(" and ");
        bail!("no runtime environment fits {wanted}; {}", self.offer(&asked))
    }

    fn offer(&self, asked: &Requirement) -> String {
        let software = asked.software();
        let versions = Vec::from_iter(self.names().filter(|it| version::split(it).0 == software));
        let hint = if versions.is_empty() {
            suggestion(&asked.name, self.names()).map(|it| format!("; did you mean {it:?}?"))
        } else {
            (asked.name == software).then(|| format!("; \">={software}\" takes the highest"))
        };
        let names = if versions.is_empty() { self.names().collect() } else { versions };
        let more = names.len().checked_sub(NAMED).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more, which `gridmill rte` lists"));
        let named = names.iter().take(NAMED).map(|it| printable(it)).join(", ");
        format!("this site has {named}{}{}", more.unwrap_or_default(), hint.unwrap_or_default())
    }
}
