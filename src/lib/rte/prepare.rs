//! At submission: choosing a job's runtime environments, and running their stage 0.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::joboptions::{Options, PREFIX};
use super::stage_zero::StageZero;
use super::{Catalogue, Claim, Rte, version};
use crate::config::{Backend, Config, Queue};
use crate::job::{Bytes, Description, RteRequest, RteScript, RteSetup, printable};
use crate::sys::shell::Code;

/// Of one job. It also ends scripts that go on adding each other.
const MAX_SCRIPTS: usize = 100;

/// Serves the jobs of one submission, and touches no file until one of them needs a script.
pub struct Preparer<'a> {
    config: &'a Config,
    root: &'a Path,
    catalogue: Option<Catalogue<'a>>,
    read: HashMap<String, Rc<Rte>>,
    pub warnings: Vec<String>,
    /// With their variables, if that is not who runs this process.
    pub submitter: Option<(&'a str, &'a [(Bytes, Bytes)])>,
    /// Variables that the site gives stage 0 in any case. A later one replaces an earlier.
    pub credentials: Vec<(Bytes, Bytes)>,
}

impl<'a> Preparer<'a> {
    pub fn new(config: &'a Config, root: &'a Path) -> Preparer<'a> {
        Preparer {
            config,
            root,
            catalogue: None,
            read: HashMap::new(),
            warnings: Vec::new(),
            submitter: None,
            credentials: Vec::new(),
        }
    }

    fn find(&mut self, request: &RteRequest, others: &[RteRequest]) -> Result<Option<Rc<Rte>>> {
        let catalogue = match &mut self.catalogue {
            Some(open) => open,
            closed => {
                let catalogue = closed.insert(Catalogue::open(self.config, self.root)?);
                self.warnings.extend(catalogue.warnings());
                catalogue
            }
        };
        let Some(name) = catalogue.choose(request, others)? else { return Ok(None) };
        if !self.read.contains_key(name) {
            self.read.insert(name.into(), catalogue.read(name)?.into());
        }
        Ok(self.read.get(name).cloned())
    }

    /// Adds one that the job did not ask for, unless it has some version of that already.
    fn add(&mut self, request: RteRequest, scripts: &mut Vec<RteScript>) -> Result<()> {
        let Some(rte) = self.find(&request, &[])? else { return Ok(()) };
        let software = version::split(&rte.name).0;
        if scripts.iter().all(|it| version::split(&it.name).0 != software) {
            scripts.push(rte.with(request.arguments));
        }
        Ok(())
    }

    /// Changes the job as its scripts wish, and gives what it must keep of them. The claim is
    /// about the job as it came.
    pub fn prepare(&mut self, job: &mut Description) -> Result<(Claim, Option<RteSetup>)> {
        let requests = std::mem::take(&mut job.runtime_environments);
        ensure!(requests.len() <= MAX_SCRIPTS, "a job may have {MAX_SCRIPTS} runtime environments");
        let (mut asked, mut scripts) = (Vec::new(), Vec::new());
        for request in &requests {
            let is_text = request.arguments.iter().all(|it| !it.contains('\0'));
            ensure!(is_text, "an argument of a runtime environment holds a NUL byte");
            let Some(rte) = self.find(request, &requests)? else { continue };
            let script = rte.with(request.arguments.clone());
            if !scripts.contains(&script) {
                scripts.push(script);
                asked.push(rte);
            }
        }
        let mut claim = Claim::new(job, asked);
        for default in &self.config.default_rtes {
            self.add(default.parse()?, &mut scripts).context("default_rtes")?;
        }
        if scripts.is_empty() {
            return Ok((claim, None));
        }
        job.runtime_environments = scripts.iter().map(RteScript::request).collect();
        if self.submitter.is_some() && !self.names_limited_queue(job) {
            // Stage 0 gets the submitter's variables, with which they can move and change the job.
            claim.loophole.get_or_insert("be moved there from another queue");
        }
        let command = self.run_all(job, &mut scripts)?;
        job.runtime_environments = scripts.iter().map(RteScript::request).collect();
        Ok((claim, Some(RteSetup { scripts, command })))
    }

    fn names_limited_queue(&self, job: &Description) -> bool {
        let names = job.queue.as_ref().unwrap_or(&self.config.default_queue).split(',');
        let mut queues = names.filter_map(|it| self.config.queue.get(it.trim())).peekable();
        let default = self.config.queue.get(&self.config.default_queue);
        let default = default.filter(|_| queues.peek().is_none());
        queues.chain(default).any(|it| it.allowed_rtes.is_some())
    }

    fn run_all(
        &mut self,
        job: &mut Description,
        scripts: &mut Vec<RteScript>,
    ) -> Result<Option<Bytes>> {
        let config = self.config;
        let name = job.queue.as_ref().unwrap_or(&config.default_queue);
        let queue = name.split(',').find_map(|it| config.queue.get(it.trim()));
        let queue = queue.map_or_else(|| config.queue(&config.default_queue), Ok)?;
        let is_limited = self.names_limited_queue(job);
        let mut before = Options::of(job, name);
        before.set("controldir", self.root.to_owned());
        before.set("lrms", arc_name(queue.backend));
        let (mut options, mut listed, mut done) = (before.clone(), scripts.len(), 0);
        while let Some(script) = scripts.get(done) {
            let name = format!("runtime environment {}", printable(&script.name));
            ensure!(done < MAX_SCRIPTS, "{name} is past a job's limit of {MAX_SCRIPTS}");
            options =
                self.run(script, &options, queue, is_limited).with_context(|| name.clone())?;
            while let Some(request) = options.runtime(listed) {
                self.add(request, scripts).with_context(|| format!("{name} needs another"))?;
                listed += 1;
            }
            done += 1;
        }
        let names = || format!("after stage 0 of {}", scripts.iter().map(|it| &it.name).join(", "));
        let unheeded = options.apply(&before, job).with_context(names)?;
        job.validate().with_context(names)?;
        let warn = |name| format!("a runtime environment changed {name}, which has no effect here");
        self.warnings.extend(unheeded.iter().map(warn));
        Ok(options.command(&before))
    }

    fn run(
        &self,
        script: &RteScript,
        options: &Options,
        queue: &Queue,
        is_limited: bool,
    ) -> Result<Options> {
        let settings = Code::new("CONFIG_controldir=").value(self.root);
        let settings = settings
            .then("\nCONFIG_shared_filesystem=")
            .then(if queue.is_apart() { "no" } else { "yes" })
            .then("\nCONFIG_scratchdir=")
            .value(queue.scratch.as_deref().unwrap_or_default());
        let code = options.0.iter().fold(settings, |code, (name, value)| {
            code.then("\n").then(PREFIX).value(name).then("=").value(value.as_os_str())
        });
        let code = code.then("\n").code(&super::function("gm_rte", script));
        let code = code.then(include_str!("stage0.sh"));

        let (code, limit_s) = (Bytes(code.as_bytes().into()), self.config.rte_timeout.0);
        // Its submitter's variables must not choose what such a queue runs.
        let own = self.submitter.filter(|_| !is_limited).map_or(&[][..], |it| it.1);
        let stage = StageZero { code, limit_s, variables: [own, &self.credentials].concat() };
        let told = match self.submitter {
            Some((user, _)) => stage.run_as(user),
            None => stage.run(),
        }?;
        let told = told.0.strip_suffix(b"end").context("stage 0 did not return")?;
        let pairs = told.split(|byte| *byte == 0).tuples();
        let pairs =
            pairs.map(|(name, value)| (String::from_utf8_lossy(name).into(), Bytes(value.into())));
        Ok(Options(pairs.collect()))
    }
}

/// What scripts that were written for ARC call it.
fn arc_name(backend: Backend) -> &'static str {
    match backend {
        Backend::Local | Backend::Pilot => "fork",
        Backend::Slurm => "SLURM",
        Backend::GridEngine => "sge",
        Backend::Pbs => "pbspro",
        Backend::Torque => "pbs",
        Backend::Lsf => "lsf",
        Backend::LoadLeveler => "ll",
        Backend::HtCondor => "condor",
        Backend::Script => "script",
        Backend::Arc => "arc",
    }
}
