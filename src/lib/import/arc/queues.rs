//! The rules that make queues. An option outside `[queue:NAME]` goes to each without its own.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use toml::{Table, Value};

use super::syntax::Block;
use super::{MAX_LIST, Step, absolute, number, period, quoted, stanza_name};
use crate::config::{Backend, Megabytes, Queue};
use crate::import::check_value;
use crate::job::suggestion;

const MAX_QUEUES: usize = 256;

/// ARC's `pbs` writes Torque's syntax.
const SYSTEMS: [(&str, Backend); 9] = [
    ("fork", Backend::Local),
    ("slurm", Backend::Slurm),
    ("slurmpy", Backend::Slurm),
    ("sge", Backend::GridEngine),
    ("pbs", Backend::Torque),
    ("pbspro", Backend::Pbs),
    ("lsf", Backend::Lsf),
    ("ll", Backend::LoadLeveler),
    ("condor", Backend::HtCondor),
];

/// What `[lrms]` and the queues must know of each other.
pub struct Batch<'s> {
    /// ARC's name for the batch system, and ours.
    system: Option<(&'static str, Backend)>,
    queues: Vec<&'s Block<'s>>,
}

impl<'s> Batch<'s> {
    pub fn of(blocks: &'s [Block<'s>]) -> Batch<'s> {
        let lrms = blocks.iter().filter(|it| it.kind == "lrms").find_map(|it| it.value("lrms"));
        let word =
            lrms.filter(|it| check_value(it).is_ok()).and_then(|it| it.split_whitespace().next());
        let system =
            SYSTEMS.into_iter().find(|it| word.is_some_and(|w| w.eq_ignore_ascii_case(it.0)));
        Batch {
            system,
            queues: blocks.iter().filter(|it| it.kind == "queue").take(MAX_QUEUES).collect(),
        }
    }

    /// Without one, a queue would run its jobs on the front end.
    fn backend(&self) -> Result<Backend> {
        Ok(self.system.context("[lrms] names no batch system that gridmill has")?.1)
    }
}

/// The queues that the option is for.
fn targets(step: &Step) -> Result<Vec<String>> {
    step.batch.backend()?;
    let prefix = step.key.split('_').next().unwrap_or_default();
    let is_ours = step.batch.system.is_some_and(|it| it.0.starts_with(prefix));
    ensure!(
        is_ours || SYSTEMS.iter().all(|it| it.0 != prefix),
        "it is for another batch system than the one in [lrms]"
    );
    if step.block.kind == "queue" {
        return Ok(vec![step.stanza.clone()]);
    }
    let own = step.batch.queues.iter().filter(|it| it.value(step.key).is_some());
    let own = own.filter_map(|it| stanza_name(it.name).ok()).collect_vec();
    let mut names = step.draft.names("queue");
    names.retain(|name| !own.contains(name));
    ensure!(!names.is_empty(), "no queue goes by it; each has its own");
    Ok(names)
}

pub fn set(step: &mut Step, key: &str, value: impl Into<Value>) -> Result<()> {
    let value = value.into();
    targets(step)?.iter().try_for_each(|name| step.draft.set(&["queue", name, key], value.clone()))
}

pub fn option(step: &mut Step, line: &str) -> Result<()> {
    targets(step)?.iter().try_for_each(|name| step.push(&["queue", name, "options"], line))
}

fn setup(step: &mut Step, code: &str) -> Result<()> {
    targets(step)?.iter().try_for_each(|name| step.append(&["queue", name, "setup"], "; ", code))
}

fn add(step: &mut Step, name: &str, partition: Option<&str>) -> Result<()> {
    let backend = step.batch.backend()?;
    let mut stanza = Table::from_iter([("backend".into(), backend.to_string().into())]);
    if let Some(partition) =
        partition.filter(|_| !matches!(backend, Backend::Local | Backend::HtCondor))
    {
        stanza.insert("partition".into(), partition.into());
    }
    step.draft.set(&["queue", name], stanza)
}

pub fn open(step: &mut Step, partition: &str) -> Result<()> {
    let name = stanza_name(partition)?;
    check_value(partition)?;
    let taken = step.draft.names("queue");
    ensure!(!taken.contains(&name), "another queue has become {name:?}; rename one");
    ensure!(taken.len() < MAX_QUEUES, "only the first {MAX_QUEUES} queues are read");
    add(step, &name, Some(partition))?;
    if name != partition {
        step.differs(format!("gridmill's names are plainer, so the queue is {name:?}"));
    }
    *step.stanza = name;
    Ok(())
}

pub fn lrms(step: &mut Step, value: &str) -> Result<()> {
    let mut words = value.split_whitespace();
    let (system, wanted) = (words.next().unwrap_or_default(), words.next());
    let Ok(backend) = step.batch.backend() else {
        match suggestion(system, SYSTEMS.map(|it| it.0)) {
            Some(nearest) => bail!("unknown batch system {system:.40?}; did you mean {nearest}?"),
            None => bail!("gridmill has no {system:.40?}; backend = \"script\" can drive it"),
        }
    };
    let names = step.draft.names("queue");
    let blocks = step.batch.queues.iter().filter_map(|it| stanza_name(it.name).ok());
    let first = blocks.into_iter().find(|name| names.contains(name));
    let named = wanted.map(|it| stanza_name(it).unwrap_or_default());
    let default = match (named.filter(|name| !name.is_empty()), first) {
        (Some(name), _) if names.contains(&name) => name,
        (name, None) => {
            let name = name.unwrap_or(backend.to_string());
            add(step, &name, wanted)?;
            name
        }
        (_, Some(first)) => {
            if wanted.is_some() || names.len() > 1 {
                step.differs(format!("it names none of the queues, so {first:?} is the default"));
            }
            first
        }
    };
    if words.next().is_some() {
        step.differs("only its first two words mean anything");
    }
    if backend == Backend::Torque {
        step.differs(
            "it is taken for Torque; for OpenPBS or PBS Professional, write backend = \"pbs\"",
        );
    }
    step.draft.set(&["default_queue"], default)
}

pub fn bin_path(step: &mut Step, path: &str) -> Result<()> {
    setup(step, &format!("export PATH={}:\"$PATH\"", quoted(absolute(path)?)?))
}

/// For an option that is named as its variable is.
pub fn variable(step: &mut Step, value: &str) -> Result<()> {
    setup(step, &format!("export {}={}", step.key.to_uppercase(), quoted(value)?))
}

pub fn profile(step: &mut Step, path: &str) -> Result<()> {
    setup(step, &format!(". {}", quoted(absolute(path)?)?))
}

pub fn slurm_requirements(step: &mut Step, value: &str) -> Result<()> {
    ensure!(value.starts_with('-'), "it is no option of sbatch, such as --constraint=big");
    option(step, value)
}

pub fn exclusive_resource(step: &mut Step, name: &str) -> Result<()> {
    set(step, "exclusive_option", format!("-l {name}=true"))
}

pub fn native_queues(step: &mut Step, names: &str) -> Result<()> {
    set(step, "partition", names.split_whitespace().join(","))
}

pub fn scan_interval(step: &mut Step, seconds: &str) -> Result<()> {
    set(step, "scan_interval", period(seconds)?)
}

fn size(megabytes: &str) -> Result<String> {
    ensure!(number(megabytes)? > 0, "0 sets no amount");
    Ok(Megabytes(number(megabytes)?.into()).into())
}

pub fn default_memory(step: &mut Step, megabytes: &str) -> Result<()> {
    step.differs(
        "ARC gives this much to each slot, and default_memory to the whole job; raise it if \
         jobs with several cores rely on it",
    );
    set(step, "default_memory", size(megabytes)?)
}

pub fn max_time(step: &mut Step, seconds: &str) -> Result<()> {
    step.differs(
        "ARC only publishes it; max_time also refuses longer jobs, and is the time of those \
         that name none",
    );
    set(step, "max_time", period(seconds)?)
}

pub fn max_cores(step: &mut Step, slots: &str) -> Result<()> {
    step.differs("ARC only publishes it; max_cores also refuses larger jobs");
    set(step, "max_cores", number(slots)?)
}

/// `totalcpus` and `nodememory` describe this host if the jobs run on it.
pub fn node_size(step: &mut Step, amount: &str) -> Result<()> {
    ensure!(
        step.batch.backend()? == Backend::Local,
        "gridmill asks the batch system for its size; max_cores and max_memory limit one job"
    );
    let (key, value): (_, Value) = match step.key {
        "totalcpus" => ("cores", number(amount)?.into()),
        _ => ("memory", size(amount)?.into()),
    };
    ensure!(
        step.draft.get(&["node", key]).is_none_or(|earlier| *earlier == value),
        "all local queues share one [node], whose {key} another line has set"
    );
    step.draft.set(&["node", key], value)
}

pub fn max_jobs(step: &mut Step, value: &str) -> Result<()> {
    let limits = value.split_whitespace().map(|it| (it != "-1").then(|| number(it)).transpose());
    let limits: Vec<Option<u32>> = limits.try_collect()?;
    let running = limits.get(1).copied().flatten();
    let running = running.context("only its second number, the running jobs, has a counterpart")?;
    set(step, "max_running", running)?;
    if running > Queue::default().cap() && step.batch.backend()? != Backend::Local {
        set(step, "max_handed", running)?;
    }
    if targets(step)?.len() > 1 {
        step.differs("max_running counts each queue apart, so divide it among them");
    }
    if limits.iter().flatten().count() > 1 {
        step.differs("only its second number, the running jobs, has a counterpart");
    }
    Ok(())
}

pub fn scratch(step: &mut Step, path: &str) -> Result<()> {
    set(step, "scratch", path)
}

pub fn session_directory(step: &mut Step, value: &str) -> Result<()> {
    let path = value.split_whitespace().exactly_one().ok().context("it is being drained")?;
    ensure!(path != "*", "a queue has one directory, not one in each user's home");
    ensure!(step.batch.backend()? != Backend::Local, "local jobs work in the control directory");
    let is_set = |name: &String| step.draft.get(&["queue", name, "directory"]).is_some();
    ensure!(!targets(step)?.iter().any(is_set), "a queue has one directory; the first is used");
    step.differs(
        "it is where the nodes find the jobs; their results are kept in the control directory",
    );
    set(step, "directory", absolute(path)?)
}

pub fn shared_file_system(step: &mut Step, answer: &str) -> Result<()> {
    ensure!(!answer.eq_ignore_ascii_case("yes"), "gridmill assumes it, so there is nothing to set");
    ensure!(answer.eq_ignore_ascii_case("no"), "it must be yes or no");
    ensure!(
        step.batch.backend()? == Backend::HtCondor,
        "only HTCondor can do without one; set the queue's directory to one that the nodes see"
    );
    set(step, "file_transfer", true)
}

pub fn description(step: &mut Step, text: &str) -> Result<()> {
    set(step, "description", text)
}

pub fn group(step: &mut Step, name: &str) -> Result<()> {
    let queue = step.stanza.clone();
    step.push(&["queue", &queue, "groups"], name)
}

/// `[lrms]` writes `NAME:SCORE`, and a queue `NAME SCORE`.
pub fn benchmark(step: &mut Step, value: &str) -> Result<()> {
    let words = value.split([':', ' ', '\t']).filter(|word| !word.is_empty());
    let (name, score) = words.collect_tuple().context("it must be a name and a score")?;
    let score: f64 = score.parse().ok().context("its score is not a number such as 12.5")?;
    let mut path = match &*step.block.kind {
        "queue" => vec!["queue", step.stanza, "benchmarks"],
        _ => vec!["info", "benchmarks"],
    };
    let known = step.draft.get(&path).and_then(Value::as_table).map_or(0, Table::len);
    ensure!(known < MAX_LIST, "only the first {MAX_LIST} are read; add the rest by hand");
    path.push(name);
    step.draft.set(&path, score)
}
