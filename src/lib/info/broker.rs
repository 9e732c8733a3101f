//! Whether a site can run a job, by what it publishes, and how soon. The site has the last word:
//! this only spares asking those that would refuse.

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::{Queue, Record};
use crate::job::units::{show_megabytes, show_seconds};
use crate::job::{Description, Need, Per, counted};
use crate::rte::{Operator, Requirement};

/// How long a job is taken to hold its cores, as sites do not publish that.
const ASSUMED_RUN_S: f64 = 3600.0;

/// The sooner is the less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Seconds(u64),
    Unknown,
    /// Jobs are accepted, and none starts for now.
    Halted,
}

impl std::fmt::Display for Wait {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Wait::Seconds(0) => out.write_str("has room now"),
            Wait::Seconds(it) => write!(out, "may keep it waiting for {}", show_seconds(*it)),
            Wait::Unknown => out.write_str("does not say how long it would wait"),
            Wait::Halted => out.write_str("starts no jobs at the moment"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Prospect {
    /// Of the job that would wait longest.
    pub wait: Wait,
    pub free_cores: u64,
    /// For each job, the queue that it must name because the default one cannot run it.
    pub queues: Vec<Option<String>>,
}

impl Prospect {
    /// The best is the least.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.wait, std::cmp::Reverse(self.free_cores))
    }
}

/// The jobs of one call go to one site. `groups` are the user's VO and groups there, or none for a
/// user of no VO, whom the site may admit by name.
pub fn assess(site: &Record, jobs: &[Description], groups: &[String]) -> Result<Prospect> {
    ensure!(site.serving.accepts_jobs(), "it is draining");
    let mut prospect =
        Prospect { wait: Wait::Seconds(0), free_cores: u64::MAX, queues: Vec::new() };
    for (job, number) in jobs.iter().zip(1..) {
        let chosen = check_rtes(site, job).and_then(|()| choose_queue(site, job, groups));
        let (queue, wait) = if jobs.len() > 1 {
            chosen.with_context(|| format!("description {number}"))
        } else {
            chosen
        }?;
        prospect.wait = prospect.wait.max(wait);
        prospect.free_cores = prospect.free_cores.min(queue.free_slots.unwrap_or(0));
        prospect.queues.push((job.queue.is_none() && !queue.default).then(|| queue.name.clone()));
    }
    Ok(prospect)
}

fn check_rtes(site: &Record, job: &Description) -> Result<()> {
    let offered = || site.runtime_environments.iter().map(|it| it.name.as_str());
    let wanted = job.runtime_environments.iter().map(|it| (&it.name, Requirement::parse(&it.name)));
    let wanted = wanted.collect_vec();
    for (text, asked) in &wanted {
        if asked.operator == Operator::Lacks {
            ensure!(
                offered().all(|it| asked.accepts(it)),
                "it has {}, which the job rules out",
                asked.name
            );
            continue;
        }
        // Bounds on the same software must be met by one version.
        let is_bound =
            |it: &Requirement| asked.operator != Operator::Is && it.software() == asked.software();
        let bounds = || wanted.iter().map(|it| &it.1).filter(|it| is_bound(it)).chain([asked]);
        if !offered().any(|name| bounds().all(|it| it.accepts(name))) {
            let versions =
                site.runtime_environments.iter().filter(|it| it.software == asked.software());
            let versions = versions.take(5).map(|it| &it.name).join(", ");
            let has = if versions.is_empty() { versions } else { format!(" (it has {versions})") };
            bail!("no runtime environment fits {text}{has}");
        }
    }
    Ok(())
}

fn choose_queue<'a>(
    site: &'a Record,
    job: &Description,
    groups: &[String],
) -> Result<(&'a Queue, Wait)> {
    let names = job.queue.iter().flat_map(|it| it.split(',')).map(str::trim).collect_vec();
    let mut usual = site.queues.iter().filter(|it| names.contains(&&*it.name)).collect_vec();
    // What a script names may be a queue of its own batch system.
    if job.queue.is_none() || (usual.is_empty() && job.dialect_of_queue().is_some()) {
        usual.extend(site.queues.iter().find(|it| it.default));
    } else {
        let lacking = names.iter().find(|name| usual.iter().all(|it| it.name != **name));
        lacking.map_or(Ok(()), |name| Err(anyhow!("it has no queue {name}")))?;
    }
    let others = site.queues.iter().filter(|it| job.queue.is_none() && !it.default).collect_vec();
    let mut refusals = Vec::new();
    for queues in [usual, others] {
        let judged =
            queues.into_iter().map(|it| wait_in(site, it, job, groups).map(|wait| (it, wait)));
        let (fitting, unfit): (Vec<_>, Vec<_>) = judged.partition_result();
        if let Some(best) = fitting.into_iter().min_by_key(|it| it.1) {
            return Ok(best);
        }
        refusals.extend(unfit.iter().map(ToString::to_string));
    }
    ensure!(!refusals.is_empty(), "it has no queue");
    bail!(refusals.iter().unique().join("; "))
}

fn wait_in(site: &Record, queue: &Queue, job: &Description, groups: &[String]) -> Result<Wait> {
    check_limits(queue, job, groups).map_err(|why| anyhow!("queue {} {why}", queue.name))?;
    let for_resources = wait_for_resources(site, queue, job)?;
    let wanted = queue.requested_slots.saturating_add(job.shape().cores.into());
    let is_full = queue.limits.max_running.is_some_and(|it| queue.jobs.running >= it);
    let for_cores = match (queue.slots, queue.free_slots) {
        _ if !queue.serving.starts_jobs() => Wait::Halted,
        (_, Some(free)) if free >= wanted && !is_full => Wait::Seconds(0),
        (Some(all @ 1..), Some(free)) => {
            let backlog = wanted.saturating_sub(free).max(1) as f64 / all as f64 * ASSUMED_RUN_S;
            Wait::Seconds((backlog.max(queue.mean_wait_s.unwrap_or(0.0)) as u64).max(1))
        }
        _ => queue.mean_wait_s.map_or(Wait::Unknown, |it| Wait::Seconds((it as u64).max(1))),
    };
    Ok(for_cores.max(for_resources))
}

/// The error reads on from the queue's name.
fn check_limits(queue: &Queue, job: &Description, groups: &[String]) -> Result<()> {
    let (limits, shape) = (&queue.limits, job.shape());
    ensure!(queue.serving.accepts_jobs(), "is draining");
    let is_served = |own: &String| queue.groups.iter().any(|it| it.eq_ignore_ascii_case(own));
    ensure!(
        groups.is_empty() || queue.groups.is_empty() || groups.iter().any(is_served),
        "is for {}",
        queue.groups.iter().take(10).join(", ")
    );
    ensure!(queue.backend != "local" || job.nodes <= Some(1), "runs each job on one node");
    if let Some(most) = limits.max_cores.filter(|it| u64::from(shape.cores) > *it) {
        bail!("allows {}, not {}", counted(most, "core"), shape.cores);
    }
    if let Some((asked, most)) = shape.memory_mb.zip(limits.max_memory_mb).filter(|it| it.0 > it.1)
    {
        bail!("allows {} of memory, not {}", show_megabytes(most), show_megabytes(asked));
    }
    if let Some(most) = limits.max_gpus.filter(|it| shape.gpus.count() > *it) {
        bail!("allows {most} GPUs, not {}", shape.gpus.count());
    }
    match job.wall_time_s.zip(limits.max_time_s) {
        Some((0, most)) => bail!("allows {}, not unlimited time", show_seconds(most)),
        Some((asked, most)) if asked > most => {
            bail!("allows {}, not {}", show_seconds(most), show_seconds(asked))
        }
        _ => Ok(()),
    }
}

/// That of the alternative which is free soonest.
fn wait_for_resources(site: &Record, queue: &Queue, job: &Description) -> Result<Wait> {
    let for_one = |need: &Need| {
        let Some(resource) = site.resources.iter().find(|it| *it.name == *need.name) else {
            // Slurm may have licences of its own.
            ensure!(queue.backend == "slurm", "it has no resource {}", need.name);
            return Ok(Wait::Unknown);
        };
        let amount = need.total(Per::Job, job.shape().cores, job.nodes.unwrap_or(1)).units();
        if let Some(total) = resource.total.filter(|it| *it < amount) {
            bail!("it has {total} of {}, not {amount}", need.name);
        }
        let lacking = resource.available.map_or(0.0, |free| resource.waiting + amount - free);
        Ok(match resource.total {
            _ if resource.state != "ok" => Wait::Unknown,
            Some(total) if lacking > 0.0 => {
                Wait::Seconds(((lacking / total * ASSUMED_RUN_S) as u64).max(1))
            }
            _ => Wait::Seconds(0),
        })
    };
    let for_all =
        |needs: &Vec<Need>| needs.iter().map(for_one).fold_ok(Wait::Seconds(0), Wait::max);
    let choices = job.resources.iter().flat_map(|it| it.choices()).map(for_all);
    let (waits, refusals): (Vec<_>, Vec<_>) = choices.partition_result();
    match (waits.into_iter().min(), refusals.into_iter().next()) {
        (None, Some(why)) => Err(why),
        (wait, _) => Ok(wait.unwrap_or(Wait::Seconds(0))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::info::{Limits, Resource, RuntimeEnvironment, Serving};

    fn site() -> Record {
        let limits = Limits {
            max_cores: Some(8),
            max_memory_mb: Some(4096),
            max_gpus: Some(0.0),
            max_time_s: Some(3600),
            ..Limits::default()
        };
        let (name, backend, slots) = ("main".into(), "local".into(), Some(8));
        let queue = Queue {
            name,
            backend,
            default: true,
            slots,
            free_slots: slots,
            limits,
            ..Queue::default()
        };
        let rte = |name: &str| RuntimeEnvironment {
            name: name.into(),
            software: "X".into(),
            ..Default::default()
        };
        let (name, state, total) = ("solver".into(), "ok".into(), Some(4.0));
        Record {
            queues: vec![queue],
            runtime_environments: vec![rte("X-1.2"), rte("X-3")],
            resources: vec![Resource {
                name,
                state,
                total,
                available: Some(2.0),
                ..Resource::default()
            }],
            ..Record::default()
        }
    }

    fn job(fields: &str) -> [Description; 1] {
        [serde_json::from_str(&format!(r#"{{{fields},"executable":"a"}}"#)).unwrap()]
    }

    #[test]
    fn each_unmet_need_is_named() {
        let cases = [
            (r#""cores":9"#, "queue main allows 8 cores, not 9"),
            (r#""memory_mb":8192"#, "allows 4G of memory, not 8G"),
            (r#""wall_time_s":7200"#, "allows 1h, not 2h"),
            (r#""wall_time_s":0"#, "not unlimited time"),
            (r#""gpus":1"#, "allows 0 GPUs, not 1"),
            (r#""nodes":2"#, "on one node"),
            (r#""queue":"main,long""#, "no queue long"),
            (r#""runtime_environments":["Y"]"#, "fits Y"),
            (r#""runtime_environments":[">X-3"]"#, "(it has X-1.2, X-3)"),
            (r#""runtime_environments":[">X-1.2","<X-3"]"#, "fits >X-1.2"),
            (r#""runtime_environments":["!=X-3"]"#, "rules out"),
            (r#""resources":"db=1""#, "no resource db"),
            (r#""resources":"solver=1/core","cores":5"#, "has 4 of solver, not 5"),
        ];
        for (fields, why) in cases {
            let said = assess(&site(), &job(fields), &[]).unwrap_err().to_string();
            assert!(said.contains(why), "{fields}: {said}");
        }
        let fitting = r#""cores":8,"memory_mb":4096,"wall_time_s":3600,"queue":"main",
            "runtime_environments":[">=X-2","!=X-2"],"resources":"db=1||solver=2""#;
        assert_eq!(assess(&site(), &job(fitting), &[]).unwrap().wait, Wait::Seconds(0));
    }

    #[test]
    fn a_site_that_drains_or_serves_others_is_passed_over() {
        let (mut site, job) = (site(), job(r#""cores":1"#));
        site.queues[0].groups = vec!["atlas".into()];
        assert!(assess(&site, &job, &[]).is_ok() && assess(&site, &job, &["atlas".into()]).is_ok());
        let said = assess(&site, &job, &["cms".into()]).unwrap_err().to_string();
        assert_eq!(said, "queue main is for atlas");
        site.serving = Serving::Draining;
        assert_eq!(assess(&site, &job, &[]).unwrap_err().to_string(), "it is draining");
    }

    #[test]
    fn another_queue_is_named_only_if_the_default_cannot_run_the_job() {
        let mut site = site();
        let (name, limits) = ("long".into(), Limits::default());
        site.queues.push(Queue { name, default: false, limits, ..site.queues[0].clone() });
        site.queues[0].free_slots = Some(0);
        let jobs = [job(r#""cores":1"#), job(r#""wall_time_s":7200"#)].concat();
        assert_eq!(assess(&site, &jobs, &[]).unwrap().queues, [None, Some("long".into())]);
    }

    #[test]
    fn sites_rank_by_the_wait_and_then_by_their_room() {
        let changes: [fn(&mut Record); 7] = [
            |_| {},
            |it| it.queues[0].free_slots = Some(2),
            |it| it.queues[0].free_slots = Some(1),
            |it| it.resources[0].waiting = 3.0,
            |it| it.queues[0].requested_slots = 80,
            |it| it.queues[0].free_slots = None,
            |it| it.queues[0].serving = Serving::Queueing,
        ];
        let ranks = changes.map(|change| {
            let mut site = site();
            change(&mut site);
            assess(&site, &job(r#""cores":2,"resources":"solver=1""#), &[]).unwrap().rank()
        });
        assert!(ranks.is_sorted_by(|a, b| a < b));
    }
}
