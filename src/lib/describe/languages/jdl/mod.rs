//! What the attributes of gLite's JDL mean, with those that CREAM and DIRAC add.

mod requirements;
mod several;
mod syntax;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::grid_job::{self, Blame, GridJob, input_stream, output_stream};
use super::reading::Reading;
use super::values::{count, period, truth, whole};
use super::vocabulary::Use::{Ignored, Read, Refused, Remark};
use super::vocabulary::{self as words, Vocabulary, set};
use super::{mistake, places};
use crate::job::{Gpus, Input, Output, is_url};
use syntax::Attribute;

const NO_DAG: &str = "submit its jobs with --after, or as JSON with a dependency";
const NO_CATALOGUE: &str = "gridmill has no file catalogue; give URLs in the sandboxes";
const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Default)]
struct Job {
    grid: GridJob,
    inputs: Vec<String>,
    input_base: Option<String>,
    outputs: Vec<String>,
    targets: Option<Vec<String>>,
    target_base: Option<String>,
}

const ATTRIBUTES: &Vocabulary<Job, Attribute> = &[
    ("Type JobType", Read(kind)),
    ("JobName NodeName", Read(|it, a, _| set(&mut it.grid.job.name, a.text()?))),
    ("Executable", Read(|it, a, _| set(&mut it.grid.job.executable, a.text()?.trim()))),
    ("Arguments", Read(arguments)),
    ("StdInput", Read(|it, a, _| set(&mut it.grid.job.stdin, input_stream(&a.text()?)?))),
    ("StdOutput", Read(|it, a, _| set(&mut it.grid.job.stdout, output_stream(&a.text()?)?))),
    ("StdError", Read(|it, a, _| set(&mut it.grid.job.stderr, output_stream(&a.text()?)?))),
    ("Environment", Read(environment)),
    ("InputSandbox", Read(|it, a, _| set(&mut it.inputs, a.texts()?))),
    ("InputSandboxBaseURI", Read(|it, a, _| set(&mut it.input_base, a.text()?))),
    ("OutputSandbox", Read(|it, a, _| set(&mut it.outputs, a.texts()?))),
    ("OutputSandboxDestURI", Read(|it, a, _| set(&mut it.targets, a.texts()?))),
    ("OutputSandboxBaseDestURI", Read(|it, a, _| set(&mut it.target_base, a.text()?))),
    ("Requirements", Read(|it, a, to| requirements::read(&mut it.grid, &a.value, to))),
    ("QueueName", Read(|it, a, _| set(&mut it.grid.job.queue, a.text()?))),
    ("CpuNumber NodeNumber", Read(|it, a, _| set(&mut it.grid.slots, count(&a.text()?)?))),
    ("NumberOfProcessors", Read(|it, a, _| set(&mut it.grid.cores_per_slot, count(&a.text()?)?))),
    ("SMPGranularity", Read(|it, a, _| set(&mut it.grid.slots_per_node, count(&a.text()?)?))),
    ("GPUNumber", Read(|it, a, _| set(&mut it.grid.job.gpus, a.text()?.parse::<Gpus>()?))),
    ("HostNumber", Read(|it, a, _| set(&mut it.grid.job.nodes, count(&a.text()?)?))),
    ("WholeNodes", Read(|it, a, _| set(&mut it.grid.job.exclusive, truth(&a.text()?)?))),
    ("CPUTime", Read(|it, a, _| set(&mut it.grid.job.cpu_time_s, period(&a.text()?, 1)?))),
    ("RetryCount", Read(|it, a, _| set(&mut it.grid.job.retries, whole(&a.text()?)?))),
    (
        "ShallowRetryCount",
        Read(|_, a, to| match a.text()?.as_str() {
            "0" | "-1" => Ok(()),
            _ => to.ignore(a.at, "ShallowRetryCount", "RetryCount covers every failure"),
        }),
    ),
    // `several` has read them.
    ("Parameters ParameterStart ParameterStep ParameterFactor", Remark),
    ("JobGroup UserTags", Remark),
    (
        "Rank FuzzyRank Site BannedSites Tags Platform BatchSystem SubmitTo CERequirements \
         VirtualOrganisation",
        Ignored(words::NO_BROKER),
    ),
    ("MyProxyServer", Ignored(words::OWN_CREDENTIALS)),
    ("HLRLocation LBAddress", Ignored(words::NO_REPORT)),
    ("ExpiryTime", Ignored("a job waits until it runs or is cancelled")),
    ("PerusalFileEnable PerusalTimeInterval", Ignored("`show` prints a running job's output")),
    ("AllowZippedISB ZippedISB", Ignored("local inputs are copied from where they are")),
    ("Prologue PrologueArguments Epilogue EpilogueArguments", Refused(words::NO_STEPS)),
    (
        "InputData OutputData OutputSE OutputPath DataRequirements DataAccessProtocol",
        Refused(NO_CATALOGUE),
    ),
    ("File Nodes", Refused("write each job of a collection in its Nodes")),
    ("Dependencies", Refused(NO_DAG)),
];

pub fn read(text: &str, reading: &mut Reading) -> Result<()> {
    let record = syntax::parse(text)?;
    for again in record.iter().duplicates_by(|it| String::from_iter(words::letters(&it.name))) {
        reading.warn_of_repeat(again.at, &again.name);
    }
    match record.first() {
        Some(first) => several::expand(first.at, &record, reading),
        None => Ok(()),
    }
}

fn job(start: usize, record: &[Attribute], reading: &mut Reading) -> Result<()> {
    let mut job = Job::default();
    // Of those with one name, only the last counts. A node's may replace its collection's.
    let key = |it: &&Attribute| String::from_iter(words::letters(&it.name));
    let latest = record.iter().rev().unique_by(key);
    for attribute in latest.collect_vec().into_iter().rev() {
        words::apply(ATTRIBUTES, (&attribute.name, attribute.at), attribute, &mut job, reading)?;
    }
    if job.grid.job.executable.0.is_empty() {
        let unknown = record.iter().find(|it| !words::is_known(ATTRIBUTES, &it.name));
        let hint = unknown.map_or_else(String::new, |Attribute { name, .. }| {
            format!("; {name:.100} is unknown{}", words::hint(ATTRIBUTES, name))
        });
        bail!(mistake::at(
            unknown.map_or(start, |it| it.at),
            format!("the job has no Executable{hint}")
        ));
    }
    for (name, settle) in
        [("InputSandbox", inputs as fn(&mut Job, Blame) -> _), ("OutputSandbox", outputs)]
    {
        let at = several::last(record, name).map_or(start, |it| it.at);
        mistake::within(at, name, settle(&mut job, (at, reading)))?;
    }
    reading.add(start, job.grid)
}

fn kind(_: &mut Job, attribute: &Attribute, reading: &mut Reading) -> Result<()> {
    let kind = attribute.text()?;
    match kind.to_lowercase().as_str() {
        "job" | "normal" | "collection" | "parametric" | "user" => Ok(()),
        "mpich" | "mpi" => {
            reading.ignore(attribute.at, &kind, "the program must call mpirun itself")
        }
        "dag" => bail!("a DAG cannot be honoured: {NO_DAG}"),
        _ => bail!("a job of the kind {kind:.100?} cannot be run"),
    }
}

fn arguments(it: &mut Job, attribute: &Attribute, reading: &mut Reading) -> Result<()> {
    let words = shlex::split(&attribute.text()?).context("a quote in it is not closed")?;
    if let Some(sign) = words.iter().find(|it| [">", ">>", "<", "|", "2>&1"].contains(&it.as_str()))
    {
        reading.warn_with(attribute.at, "Arguments", || {
            format!("go through no shell, so {sign} is one of them")
        });
    }
    it.grid.job.arguments = words.iter().map(|word| word.as_str().into()).collect();
    Ok(())
}

fn environment(it: &mut Job, attribute: &Attribute, _: &mut Reading) -> Result<()> {
    attribute.texts()?.iter().try_for_each(|item| {
        let wrong = || format!("{item:.100?} is not NAME=VALUE");
        let (name, value) = item.split_once('=').with_context(wrong)?;
        it.grid.set_variable(name.trim(), value)
    })
}

/// A name that is no URL or absolute path is under the base, if there is one.
fn under(base: Option<&str>, name: &str, reading: &mut Reading) -> Result<String> {
    match base.filter(|_| !is_url(&name.into()) && !name.starts_with('/')) {
        Some(base) => {
            reading.spend(base.len()).map(|()| format!("{}/{name}", base.trim_end_matches('/')))
        }
        None => Ok(name.into()),
    }
}

/// Wildcards stay in the name and the source, for `submit` to expand.
fn inputs(it: &mut Job, (at, reading): Blame) -> Result<()> {
    for written in it.inputs.iter().filter(|it| !it.is_empty()) {
        ensure!(!written.to_lowercase().starts_with("lfn:"), NO_CATALOGUE);
        let (source, mut file) =
            (under(it.input_base.as_deref(), written, reading)?, Input::default());
        grid_job::add_source(&mut file, &source, Vec::new(), (at, reading))?;
        file.name = places::base_name(&file.source).context("one of its files has no name")?;
        let is_remote_pattern = is_url(&file.source) && file.name.0.contains(&b'*');
        ensure!(!is_remote_pattern, "wildcards match only local files");
        it.grid.add_input(file)?;
    }
    Ok(())
}

fn outputs(it: &mut Job, (at, reading): Blame) -> Result<()> {
    if let Some(targets) = &it.targets {
        ensure!(
            targets.len() == it.outputs.len(),
            "OutputSandboxDestURI needs a URI for each file"
        );
    }
    for (index, name) in it.outputs.iter().enumerate().filter(|it| !it.1.is_empty()) {
        let written = it
            .targets
            .as_ref()
            .map_or_else(|| name.rsplit('/').next().unwrap_or(name), |all| &all[index]);
        let target = under(it.target_base.as_deref(), written, reading)?;
        let mut file = Output { name: name.as_str().into(), ..Output::default() };
        let host = target.strip_prefix("gsiftp://").and_then(|it| it.split(['/', ':']).next());
        if (it.targets.is_some() || it.target_base.is_some()) && host != Some("localhost") {
            grid_job::set_target(&mut file, &target, Vec::new(), (at, reading))?;
        }
        if name.contains(WILDCARDS) {
            ensure!(file.target.is_none(), "files that a wildcard matches cannot be sent");
            reading.warn_with(at, "a wildcard in OutputSandbox", || {
                "keeps all the job's files".into()
            });
            file.name = ".".into();
        }
        it.grid.add_output(file)?;
    }
    Ok(())
}
