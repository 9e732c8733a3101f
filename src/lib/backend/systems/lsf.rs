//! LSF.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::asking::{Parts, plain};
use super::reading::{Complaints, between, is_number, usage};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::{MemoryPer, MemoryUnit, Queue};

const COMPLAINTS: Complaints = Complaints {
    unreachable: &["Cannot connect to LSF", "LSF is down", "LIM is down", "Cannot locate master"],
    unclear: &["processing your request", "not responding", "library call", "timed out", "XDR"],
    busy: &["threshold reached", "has been closed", "limit exceeded", "try later"],
};

pub struct Lsf(pub Queue);

impl Lsf {
    fn amount(&self, megabytes: u64) -> String {
        match self.0.memory_unit {
            None => format!("{megabytes}MB"),
            Some(MemoryUnit::Kilobytes) => megabytes.saturating_mul(1024).to_string(),
            Some(MemoryUnit::Megabytes) => megabytes.to_string(),
            Some(MemoryUnit::Gigabytes) => megabytes.div_ceil(1024).to_string(),
        }
    }

    /// What is reserved, and the limit, which is never less than the job may use on one host.
    fn memory(&self, request: &Request, hosts: Option<u32>) -> Option<(String, String)> {
        let over = |sharers| request.memory_over(sharers).map(|size| self.amount(size));
        let per = self.0.memory_per.unwrap_or(MemoryPer::Host);
        let reserved = match (per, hosts) {
            (MemoryPer::Core, _) => over(request.slots())?,
            (MemoryPer::Host, Some(hosts)) => over(hosts)?,
            (MemoryPer::Host, None) => over(request.slots())? + "/task",
            (MemoryPer::Job, _) => over(1)?,
        };
        let limit = over(hosts.filter(|_| per != MemoryPer::Job).unwrap_or(1))?;
        Some((format!("rusage[mem={reserved}]"), limit))
    }
}

fn span(parts: &Parts) -> Option<String> {
    match parts {
        Parts { are_nodes: true, count: 1, .. } => Some("span[hosts=1]".into()),
        Parts { are_nodes: true, cores, .. } => Some(format!("span[ptile={cores}]")),
        Parts { cores: 1, .. } => None,
        Parts { cores, .. } => Some(format!("span[block={cores}]")),
    }
}

/// `reason` begins with a word such as `TERM_RUNLIMIT`.
fn ending(code: Option<&str>, reason: Option<&str>) -> Standing {
    let code = code.and_then(|code| code.parse().ok());
    Standing::Ended(match reason.and_then(|it| it.strip_prefix("TERM_")?.split(':').next()) {
        Some("RUNLIMIT" | "CPULIMIT" | "DEADLINE") => Ending::Time,
        Some("MEMLIMIT" | "SWAP") => Ending::Memory,
        Some("OWNER" | "ADMIN" | "FORCE_OWNER" | "FORCE_ADMIN" | "BUCKET_KILL") => Ending::Removed,
        Some("PREEMPT" | "ZOMBIE" | "REMOVE_HUNG_JOB" | "RC_RECLAIM") => Ending::NodeLost,
        None | Some("UNKNOWN") if code.is_some() => Ending::Exited(code),
        _ => Ending::Failed,
    })
}

fn listed(line: &str) -> Option<Sighting> {
    let fields = line.splitn(6, '|').map(|it| Some(it.trim()).filter(|it| !["", "-"].contains(it)));
    let (id, state, code, reason, hosts, name) = fields.collect_tuple()?;
    let standing = match state? {
        "RUN" | "USUSP" | "SSUSP" | "UNKWN" => Standing::Running,
        "PSUSP" => Standing::Held,
        "DONE" | "PDONE" | "PERR" => Standing::Ended(Ending::Exited(Some(0))),
        "EXIT" => ending(code, reason),
        "ZOMBI" => Standing::Ended(Ending::NodeLost),
        _ => Standing::Waiting,
    };
    let words =
        reason.or((standing == Standing::Held).then_some("suspended while pending (PSUSP)"));
    // As in "4*first:2*second".
    let node = hosts.and_then(|hosts| hosts.split(':').next()?.rsplit('*').next());
    let [name, words, node] = [name, words, node].map(|it| it.map(str::to_owned));
    Some(Sighting { id: id?.into(), name, standing, words, node, usage: None })
}

impl System for Lsf {
    fn submit(&self, request: &Request) -> Result<Submission> {
        // They are flags like gridmill's own, since a flag hides every directive of its kind.
        let split = |option: &&str| {
            shlex::split(option)
                .with_context(|| format!("options: {option:.80?} has an open quote"))
        };
        let options: Vec<String> = request.options.iter().map(split).flatten_ok().try_collect()?;
        let mut parts = request.parts();
        // GPUs are counted for a host or for a core, so a larger process gets a host to itself.
        parts.are_nodes |= parts.gpus > 0 && parts.cores > 1;
        let scope = if parts.are_nodes { "" } else { "/task" };
        let mut gpus = format!("num={}{scope}", parts.gpus);
        if let Some(kind) = request.kind_of_gpu() {
            gpus += &format!(":gmodel={}", plain("the type of GPU", kind)?);
        }
        let slots = parts.count.saturating_mul(parts.cores);
        // LSF refuses a second `span`.
        let span =
            span(&parts).filter(|_| slots > 1 && !options.iter().any(|it| it.contains("span[")));
        let (reserved, limit) =
            self.memory(request, parts.are_nodes.then_some(parts.count)).unzip();
        // Left to itself bsub tries for ever. With a file for the output, it sends no mail.
        let command = Code::new("LSB_NTRIES=1 bsub")
            .words(options)
            .words(["-rn", "-J", request.token, "-oo", &request.log(), "-n", &slots.to_string()])
            .flag("-q", request.partition)
            .flag("-P", request.account)
            .flag("-R", span)
            .flag("-R", reserved)
            .flag("-M", limit)
            .flag("-W", request.time_limit_s().map(|seconds| seconds.div_ceil(60)))
            .flag("-gpu", (request.gpus > 0).then_some(gpus))
            .words(request.takes_whole_nodes().then_some("-x"))
            .then(" <")
            .value(request.submit_file());
        Ok(Submission { header: Vec::new(), submit_file: Some(request.launcher(&[])?), command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        let ids = reply.stdout.lines().filter_map(|line| between(line, "Job <", "> is submitted"));
        COMPLAINTS.judge(reply, ids.rev().find(|id| is_number(id)))
    }

    fn scan(&self, user: &str, _: &[&str]) -> Code {
        Code::new("LSB_NTRIES=1 bjobs -a -noheader -u")
            .word(user)
            .then(" -o 'id stat exit_code exit_reason exec_host job_name delimiter=\"|\"'")
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        let sighted = reply.stdout.lines().filter_map(listed).collect_vec();
        // An empty listing always says that it is, and in some versions as a failure.
        let is_empty = reply.mentions(&["No job found", "No unfinished job found"]);
        ensure!(if sighted.is_empty() { is_empty } else { reply.is_ok() }, "bjobs failed");
        Ok(sighted)
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("LSB_NTRIES=1 bkill").words(ids)
    }

    fn inquire(&self, user: &str, token: &str, _: Option<&str>, is_listed: bool) -> Option<Code> {
        // Only the newest event logs, since a large cluster has gigabytes of them.
        (!is_listed).then(|| Code::new("bhist -a -l -n 3").words(["-u", user, "-J", token]))
    }

    fn read_inquiry(&self, reply: &Reply) -> Option<Sighting> {
        // It is prose, wrapped in the middle of words.
        let text = reply.stdout.replace(&format!("\n{:21}", ""), "");
        let (id, story) = text.rsplit_once("Job <")?.1.split_once(">, ")?;
        let reason = story.find("; TERM_").and_then(|at| story[at + 2..].lines().next());
        let reason = reason.map(|reason| reason.trim_end_matches([';', '.', ' ']));
        let node =
            ["Dispatched to <", "on Host(s) <"].iter().find_map(|it| between(story, it, ">"));
        let standing = match story {
            _ if story.contains(": Done successfully") => Standing::Ended(Ending::Exited(Some(0))),
            _ if story.contains(": Exited") || reason.is_some() => {
                ending(between(story, "Exited with exit code ", "."), reason)
            }
            _ if node.is_some() => Standing::Running,
            _ => Standing::Waiting,
        };
        // The last table gives the seconds spent in each state, and RUN is the third.
        let table = story.split_once("Summary of time").map(|(_, table)| table);
        let wall = table.and_then(|table| table.lines().nth(2)?.split_whitespace().nth(2));
        let cpu = between(story, "The CPU time used is ", " ");
        Some(Sighting {
            id: id.into(),
            name: between(story, "Job Name <", ">").map(str::to_owned),
            standing,
            words: reason.map(str::to_owned),
            node: node.and_then(|it| it.rsplit('*').next()).map(str::to_owned),
            usage: usage([wall, cpu, None, between(story, "MAX MEM: ", ";")]),
        })
    }

    fn capacity(&self) -> Option<Code> {
        Some(Code::new("LSB_NTRIES=1 bhosts -w"))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok() && reply.stdout.contains("HOST_NAME"), "bhosts failed");
        let mut capacity = Capacity::default();
        let rows = reply.stdout.lines().filter_map(|line| line.split_whitespace().next_tuple());
        for (_, state, _, all, taken) in rows {
            if let (Ok(all @ 1..), Ok(taken)) = (all.parse::<u32>(), taken.parse()) {
                capacity.add_node(all, if state == "ok" { all.saturating_sub(taken) } else { 0 });
            }
        }
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "LSB_JOBID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["LSB_", "LSF_", "LS_JOBPID", "LS_SUBCWD", "LSFUSER", "HOSTTYPE"]
    }

    fn meddling_variables(&self) -> &'static [&'static str] {
        &["BSUB_QUIET", "BSUB_STDERR", "BSUB_BLOCK", "BSUB_CHK_RESREQ", "LSB_BJOBS_FORMAT"]
    }

    fn lists_ended_jobs(&self) -> bool {
        true
    }
}
