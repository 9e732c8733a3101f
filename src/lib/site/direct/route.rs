//! Which queues a job goes to, and what they make of it.

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::Direct;
use crate::access::Person;
use crate::backend;
use crate::config::{Backend, Config, Queue};
use crate::job::{Description, Dialect};
use crate::rte::Claim;
use crate::schedule::NodeSpec;
use crate::site::Reach;

/// Listed in a warning; the rest are counted.
const NAMED_OPTIONS: usize = 6;

struct Route<'a> {
    queues: Vec<(&'a str, &'a Queue)>,
    /// What was named is the default queue's own partition.
    partition: Option<&'a str>,
    /// The script named a queue that means nothing here.
    ignored: Option<&'a str>,
}

/// `dialect` is that of the script, if the name is from there.
fn route<'a>(
    config: &'a Config,
    asked: Option<&'a str>,
    dialect: Option<Dialect>,
) -> Result<Route<'a>> {
    let default = (config.default_queue.as_str(), config.queue(&config.default_queue)?);
    let mut route = Route { queues: vec![default], partition: None, ignored: None };
    let Some(asked) = asked else { return Ok(route) };
    let names =
        asked.split(',').map(str::trim).filter(|name| !name.is_empty()).unique().collect_vec();
    ensure!(!names.is_empty(), "{asked:?} names no queue");
    let is_unknown = names.iter().all(|name| !config.queue.contains_key(*name));
    let backend = default.1.backend;
    match dialect {
        _ if !is_unknown => {}
        None if backend != Backend::Slurm => {}
        Some(_) if dialect != backend.dialect() => {
            return Ok(Route { ignored: Some(asked), ..route });
        }
        _ => return Ok(Route { partition: Some(asked), ..route }),
    }
    route.queues =
        names.into_iter().map(|name| Ok((name, config.queue(name)?))).collect::<Result<_>>()?;
    Ok(route)
}

impl Direct {
    pub(in crate::site) fn reach(
        &mut self,
        queue: Option<String>,
        dialect: Option<Dialect>,
    ) -> Result<Reach> {
        let settings = self.settings()?;
        // A mistake is for the submission to report.
        let queues = route(&settings.config, queue.as_deref(), dialect)
            .map(|it| it.queues)
            .unwrap_or_default();
        let reach = Reach {
            here: queues.is_empty()
                || queues.iter().any(|(_, queue)| !settings.config.is_apart(queue)),
            apart: queues.iter().any(|(_, queue)| queue.is_apart() || queue.is_pilot()),
            adds_rtes: !settings.config.default_rtes.is_empty(),
        };
        self.recent_settings = Some(settings);
        Ok(reach)
    }
}

/// Settles its queues, fills in what the first of them decides, and refuses what could never run.
/// Gives those queues.
pub(super) fn fit<'a>(
    job: &mut Description,
    config: &'a Config,
    nodes: &[NodeSpec],
    claim: &Claim,
    person: &Person,
    warnings: &mut Vec<String>,
) -> Result<Vec<&'a Queue>> {
    let asked = job.queue.clone();
    let Route { queues, partition, ignored } =
        route(config, asked.as_deref(), job.dialect_of_queue())?;
    if let Some(name) = ignored {
        warnings.push(format!(
            "the script's queue, {name:.80}, is not one of gridmill's; using {}",
            config.default_queue
        ));
    }
    if let Some(partition) = partition {
        let is_near = |name: &&String| strsim::damerau_levenshtein(name, partition) == 1;
        warnings.extend(config.queue.keys().find(is_near).map(|name| {
            format!("taking {partition:.80?} for a partition; did you mean queue {name:?}?")
        }));
        job.partition.get_or_insert_with(|| partition.into());
    }
    // A script for this very system means the partition also when a flag has chosen the queue.
    let own = job
        .directives
        .as_ref()
        .filter(|it| it.queue != asked)
        .and_then(|it| Some((it.dialect, it.queue.as_ref()?)));
    if let Some((dialect, name)) = own.filter(|(_, name)| !config.queue.contains_key(*name))
        && queues
            .iter()
            .all(|(_, queue)| queue.backend.dialect() == Some(dialect) && queue.partition.is_none())
    {
        job.partition.get_or_insert_with(|| name.clone());
    }
    let (mut taken, mut refusals) = (Vec::new(), Vec::new());
    for (name, queue) in queues {
        // Each is tried with its own defaults until one takes the job.
        let before = (job.cores, job.memory_mb, job.wall_time_s, job.gpus, job.requeue);
        if taken.is_empty() {
            fill_in(job, queue, nodes);
        }
        let access = person.may_use(name, queue, job.account.as_deref());
        match access.and_then(|()| admit(job, name, queue, config, nodes, claim)) {
            Ok(()) => taken.push(name.to_owned()),
            Err(error) => {
                (job.cores, job.memory_mb, job.wall_time_s, job.gpus, job.requeue) = before;
                refusals.push(format!("{error:#}"));
            }
        }
    }
    ensure!(!taken.is_empty(), anyhow!(refusals.join("; ")));
    warnings.extend(refusals.iter().map(|why| format!("a queue is left out: {why}")));
    let queues = taken.iter().map(|name| config.queue(name)).collect::<Result<Vec<_>>>()?;
    job.queue = Some(taken.join(","));
    warnings.extend(unused_options(job, &queues));
    Ok(queues)
}

fn fill_in(job: &mut Description, queue: &Queue, nodes: &[NodeSpec]) {
    queue.fill_in(job);
    let all = nodes.iter().filter(|_| queue.is_local()).map(|it| it.memory_mb).max();
    if job.memory_mb == Some(0) {
        job.memory_mb = all.into_iter().chain(queue.max_memory.map(|it| it.0)).min().or(Some(0));
    }
}

fn admit(
    job: &Description,
    name: &str,
    queue: &Queue,
    config: &Config,
    nodes: &[NodeSpec],
    claim: &Claim,
) -> Result<()> {
    claim.check(queue).or_else(|why| bail!("queue {name} refuses the job: {why}"))?;
    let mut shape = job.shape();
    if queue.is_batch() {
        backend::check(job, queue).or_else(|why| bail!("queue {name} refuses the job: {why:#}"))?;
    } else {
        if let Some(nodes) = job.nodes.filter(|nodes| *nodes > 1) {
            bail!("the job asks for {nodes} nodes, but queue {name} runs each job on 1");
        }
        ensure!(
            job.memory_mb != Some(0),
            "queue {name} must come first for a job that asks for all of a node's memory"
        );
        if queue.is_pilot() {
            let vias = queue.vias().iter().filter_map(|it| config.queue.get(it));
            let verdicts = vias.map(|via| {
                let pilot = queue.pilot_for(&shape, via)?;
                let lacks =
                    nodes.iter().filter(|_| via.is_local()).map(|it| it.too_small_for(&pilot));
                lacks
                    .reduce(Option::and)
                    .flatten()
                    .map_or(Ok(()), |why| bail!("would get a pilot that {why}"))
            });
            let verdict =
                verdicts.reduce(Result::or).unwrap_or(Ok(())).and_then(|()| queue.admit(&shape));
            return verdict.or_else(|why| bail!("queue {name} refuses the job: it {why}"));
        }
        let fitting = nodes.iter().filter(|node| node.too_small_for(&shape).is_none());
        let Some(cores) = fitting.map(|node| node.cores).max() else {
            let largest = nodes.iter().max_by_key(|it| (it.cores, it.memory_mb));
            bail!(
                "the job can never run: it {}",
                largest.and_then(|it| it.too_small_for(&shape)).unwrap_or_default()
            );
        };
        if shape.exclusive {
            shape.cores = cores;
        }
    }
    queue.admit(&shape).or_else(|why| bail!("queue {name} refuses the job: it {why}"))
}

/// A warning for each kind of request that none of its queues will act on.
fn unused_options(job: &Description, queues: &[&Queue]) -> Vec<String> {
    let place = format!("in queue {}", job.queue.as_deref().unwrap_or_default());
    let warn = |what: &str, options: &[String]| {
        let more = options.len().checked_sub(NAMED_OPTIONS).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        let named = options.iter().take(NAMED_OPTIONS).map(|it| format!("{it:.80}")).join(", ");
        (!options.is_empty()).then(|| format!("ignored {place}: {what} {named}{more}"))
    };
    let mut warnings = Vec::new();
    if let Some(it) = job
        .directives
        .as_ref()
        .filter(|it| queues.iter().any(|queue| queue.backend.dialect() != Some(it.dialect)))
    {
        warnings.extend(warn(it.dialect.mark(), &it.passed));
    }
    if queues.iter().all(|queue| !queue.is_batch()) {
        warnings.extend(warn("the batch option", &job.batch_options));
        warnings.extend(warn("the partition", job.partition.as_slice()));
        warnings.extend(warn("the type of GPU,", job.gpu_type.as_slice()));
    }
    warnings
}
