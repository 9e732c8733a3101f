//! Grid Engine, in its Sun, Son of, Univa and Altair forms.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node};

use super::asking::{directives, plain};
use super::reading::{Complaints, exited, field, is_number, usage};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::{MemoryPer, Queue};

const COMPLAINTS: Complaints = Complaints {
    unreachable: &["unable to send message to qmaster", "unable to contact qmaster"],
    unclear: &["gdi request", "commlib error"],
    busy: &["jobs are allowed per", "try again"],
};
const TOO_MANY_JOBS: i32 = 25;
/// Parts of names such as `mem_free` and `np_load_avg`, and the short forms of the usual ones.
const LOAD_VALUES: [&str; 5] = ["_free", "_used", "load_", "mf=", "vf="];

pub struct GridEngine(pub Queue);

impl GridEngine {
    /// What follows `-l`.
    fn resources(&self, request: &Request) -> Result<Vec<String>> {
        let hosts = request.hosts().unwrap_or(1);
        let mut resources = Vec::from_iter(request.time_limit_s().map(|it| format!("h_rt={it}")));
        let sharers = match self.0.memory_per.unwrap_or(MemoryPer::Core) {
            MemoryPer::Core => request.slots(),
            MemoryPer::Host => hosts,
            MemoryPer::Job => 1,
        };
        if let Some(size) = request.memory_over(sharers) {
            let name = self.0.memory_resource.as_deref().unwrap_or("h_vmem");
            resources.push(format!("{}={size}M", plain("memory_resource", name)?));
        }
        request.refuse_gpu_type("Grid Engine", "gpu_resource or options")?;
        if request.gpus > 0 {
            let name = plain("gpu_resource", self.0.gpu_resource.as_deref().unwrap_or("gpu"))?;
            resources.push(format!("{name}={}", request.gpus.div_ceil(hosts)));
        }
        Ok(resources)
    }
}

fn listing(reply: &Reply) -> Result<Document<'_>> {
    ensure!(reply.is_ok(), "qstat failed");
    // A site's wrapper may print first.
    let xml = &reply.stdout[reply.stdout.find("<?xml").unwrap_or(0)..];
    let document = Document::parse(xml).context("qstat's XML is not whole")?;
    ensure!(document.root_element().has_tag_name("job_info"), "qstat listed no jobs");
    Ok(document)
}

fn child<'a>(parent: Node<'a, '_>, tag: &str) -> Option<&'a str> {
    parent.children().find(|child| child.has_tag_name(tag))?.text()
}

fn host_of(queue_instance: &str) -> Option<&str> {
    Some(queue_instance.split_once('@')?.1)
}

fn listed(job: Node) -> Option<Sighting> {
    let state = child(job, "state").unwrap_or_default();
    let standing = match state {
        _ if state.contains('E') => Standing::Stuck,
        _ if state.contains(['d', 'r', 't', 's', 'S', 'T']) => Standing::Running,
        _ if state.contains('h') => Standing::Held,
        _ => Standing::Waiting,
    };
    Some(Sighting {
        id: child(job, "JB_job_number")?.into(),
        name: child(job, "JB_name").map(str::to_owned),
        words: (standing == Standing::Held).then(|| format!("a hold is set ({state})")),
        standing,
        node: child(job, "queue_name").and_then(host_of).map(str::to_owned),
        ..Sighting::default()
    })
}

/// From `qstat -j`, which tells only whether a job is in error.
fn detailed(record: &str) -> Option<Sighting> {
    let error = record.lines().find(|line| line.starts_with("error reason"));
    // A task's number, a time and a process come before the reason.
    let error = error.and_then(|line| line.split_once("]: ").or(line.split_once(':')));
    Some(Sighting {
        id: field(record, "job_number", ':')?.into(),
        name: field(record, "job_name", ':').map(str::to_owned),
        standing: if error.is_some() { Standing::Stuck } else { Standing::Waiting },
        words: error.map(|(_, reason)| reason.trim().into()),
        ..Sighting::default()
    })
}

/// From `qacct -j`.
fn accounted(record: &str) -> Option<Sighting> {
    let get = |key| field(record, key, ' ');
    let number = |key| get(key)?.split([' ', ':']).next()?.parse::<u32>().ok();
    let limit = get("category").and_then(|it| it.split_once("h_rt="));
    let limit_s = limit.and_then(|(_, it)| it.split([',', ' ']).next()?.parse::<u64>().ok());
    // Some versions give `ru_maxrss` in the wrong unit.
    let usage = usage(["ru_wallclock", "ru_utime", "ru_stime", "maxvmem"].map(get));
    let ran_s = usage.as_ref().map_or(0, |usage| usage.wall_ms / 1000);
    let is_late = limit_s.is_some_and(|limit| ran_s.saturating_add(1) >= limit);
    let failed = number("failed")?;
    let standing = match (failed, number("exit_status")?) {
        (0, code) => exited(code),
        // One code stands for the limits on time and on memory.
        (37, _) if is_late || get("category").is_none() => Standing::Ended(Ending::Time),
        (37, _) => Standing::Ended(Ending::Memory),
        (44, _) => Standing::Ended(Ending::Time),
        (46, _) => Standing::Ended(Ending::Memory),
        (100, 137) => Standing::Ended(Ending::Removed),
        (19..=22 | 24 | 25, _) => Standing::Ended(Ending::NodeLost),
        _ => Standing::Ended(Ending::Failed),
    };
    let cause = get("failed")?.split_once(':').map_or("", |(_, cause)| cause.trim());
    Some(Sighting {
        id: get("jobnumber")?.into(),
        name: get("jobname").map(str::to_owned),
        standing,
        words: (failed != 0).then(|| format!("failed {failed}: {cause}")),
        node: get("hostname").map(str::to_owned),
        usage,
    })
}

impl System for GridEngine {
    fn submit(&self, request: &Request) -> Result<Submission> {
        let environment = request.parallel_environment.or(self.0.parallel_environment.as_deref());
        ensure!(
            request.hosts().unwrap_or(1) == 1 || environment.is_some(),
            "Grid Engine spreads a job as its parallel environment says; for several nodes, set \
             the queue's parallel_environment to one that spans them"
        );
        // qsub takes directives from the whole script, so their mark is one that no job can guess.
        let mark = format!("#{}", request.token);
        // Without `-w e` an impossible job waits for ever. It comes first, for a site to undo.
        // That check ignores what hosts measure, and would refuse any job that asks for it.
        let resources = self.resources(request)?.join(",");
        let mut asked = request.options.iter().copied().chain([resources.as_str()]);
        let is_checked = !asked.any(|it| LOAD_VALUES.iter().any(|name| it.contains(name)));
        let mut options = Vec::from_iter(is_checked.then_some("-w e"));
        options.extend(&request.options);
        if request.takes_whole_nodes() {
            options.push(self.0.exclusive_option.as_deref().unwrap_or("-l exclusive=true"));
        }
        let mut command = Code::new("qsub -terse -b n -S /bin/sh -cwd -j y -r n -m n")
            .words(["-C", &mark, "-N", request.token, "-o", &request.log()])
            .flag("-q", request.partition)
            .flag("-A", request.account)
            .flag("-l", Some(&resources).filter(|it| !it.is_empty()));
        if request.slots() > 1 {
            command =
                command.words(["-pe", environment.unwrap_or("smp"), &request.slots().to_string()]);
        }
        let (header, command) = (directives(&mark, &options)?, command.word(request.script()));
        Ok(Submission { header, submit_file: None, command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        if reply.status == TOO_MANY_JOBS {
            return Answer::Busy;
        }
        COMPLAINTS.judge(reply, reply.stdout.lines().map(str::trim).rfind(|it| is_number(it)))
    }

    fn scan(&self, user: &str, _: &[&str]) -> Code {
        // The states are named, since a user's `.sge_qstat` may choose fewer.
        Code::new("qstat -xml -s prs -u").word(user)
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        let listing = listing(reply)?;
        let jobs = listing.descendants().filter(|node| node.has_tag_name("job_list"));
        jobs.map(|job| listed(job).context("qstat listed a job without a number")).collect()
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("qdel").words(ids)
    }

    fn inquire(&self, _: &str, token: &str, id: Option<&str>, is_listed: bool) -> Option<Code> {
        // Numbers come round again, and the accounting file keeps them all.
        Some(match is_listed {
            true => Code::new("qstat -j").word(id.unwrap_or(token)),
            false => Code::new("qacct -j").word(token),
        })
    }

    fn read_inquiry(&self, reply: &Reply) -> Option<Sighting> {
        let record = reply.stdout.rsplit("====\n").next()?;
        detailed(record).or_else(|| accounted(record))
    }

    fn capacity(&self) -> Option<Code> {
        Some(Code::new("qstat -xml -f -s r").flag("-q", self.0.partition.as_ref()))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        let listing = listing(reply)?;
        // The queues of one host share its cores.
        let mut hosts = BTreeMap::<_, (u32, u32, bool)>::new();
        for queue in listing.descendants().filter(|node| node.has_tag_name("Queue-List")) {
            let slots = |tag| child(queue, tag).and_then(|it| it.parse().ok()).unwrap_or(0u32);
            let (all, used, is_open) =
                hosts.entry(child(queue, "name").and_then(host_of)).or_default();
            *all = slots("slots_total").max(*all);
            *used = slots("slots_used").saturating_add(*used);
            *is_open |= child(queue, "state").is_none();
        }
        let mut capacity = Capacity::default();
        for (all, used, is_open) in hosts.into_values() {
            capacity.add_node(all, if is_open { all.saturating_sub(used) } else { 0 });
        }
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "JOB_ID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &[
            "SGE_",
            "JOB_ID",
            "JOB_NAME",
            "JOB_SCRIPT",
            "NSLOTS",
            "NHOSTS",
            "NQUEUES",
            "PE",
            "PE_HOSTFILE",
            "QUEUE",
            "REQUEST",
            "RESTARTED",
            "ENVIRONMENT",
            "HOSTNAME",
            "TMPDIR",
            "TMP",
        ]
    }
}
