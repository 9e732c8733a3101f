//! PBS Professional and OpenPBS, and Torque, which shares their commands.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::asking::{clock, directives, one_line, plain};
use super::reading::{Complaints, exited, field, is_number, usage};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};

const COMPLAINTS: Complaints = Complaints {
    unreachable: &["cannot connect to server", "cannot connect to specified server"],
    unclear: &["End of File", "Communication failure", "Protocol error", "timed out"],
    busy: &[
        "Maximum number of jobs",
        "would exceed",
        "Queue is not enabled",
        "not allowed in current server state",
        "too busy",
    ],
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pbs {
    Professional,
    Torque,
}

/// PBS Professional's resources. `traits` go on the end of each chunk.
fn chunks(request: &Request, traits: &str) -> Result<Vec<String>> {
    request.refuse_gpu_type("PBS", "options, as in \":gpu_model=a100\"")?;
    let parts = request.parts();
    let mut select = format!("select={}:ncpus={}", parts.count, parts.cores);
    if request.tasks() > 1 {
        select += &format!(":mpiprocs={}:ompthreads={}", parts.tasks, request.cores_per_task());
    }
    select.extend(parts.memory_mb.map(|size| format!(":mem={size}mb")));
    select.extend((parts.gpus > 0).then(|| format!(":ngpus={}", parts.gpus)));
    let scatter = (parts.are_nodes && parts.count > 1).then_some("scatter");
    let place = scatter.into_iter().chain(request.takes_whole_nodes().then_some("exclhost"));
    let place = place.map(str::to_owned).reduce(|first, second| format!("{first}:{second}"));
    Ok([select + traits].into_iter().chain(place.map(|it| format!("place={it}"))).collect())
}

/// Torque's resources. A type of GPU is taken for a property of the nodes.
fn nodes(request: &Request, traits: &str) -> Result<Vec<String>> {
    let parts = request.parts();
    let mut nodes = format!("nodes={}:ppn={}", parts.count, parts.cores);
    nodes.extend((parts.gpus > 0).then(|| format!(":gpus={}", parts.gpus)));
    if let Some(kind) = request.kind_of_gpu() {
        nodes += &format!(":{}", plain("the type of GPU", kind)?);
    }
    let memory = request.memory_over(1).map(|size| format!("mem={size}mb"));
    Ok([nodes + traits].into_iter().chain(memory).collect())
}

fn is_id(text: &str) -> bool {
    !text.contains(' ') && text.split('.').next().is_some_and(is_number)
}

/// None for a job that has finished.
fn standing(state: &str) -> Option<Standing> {
    match state {
        "F" | "C" | "X" => None,
        "R" | "E" | "S" | "U" | "B" => Some(Standing::Running),
        "H" => Some(Standing::Held),
        _ => Some(Standing::Waiting),
    }
}

/// The cores that Torque lists as taken, as in "0-2,5/7.server,3/8.server".
fn taken_cores(jobs: &str) -> u32 {
    let ranges = jobs.split(',').filter_map(|entry| {
        let range = entry.trim().split('/').next()?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    });
    ranges.fold(0, u32::saturating_add)
}

impl Pbs {
    fn ending(self, status: Option<i32>, comment: &str) -> Standing {
        Standing::Ended(match (self, status) {
            (_, Some(code @ 0..=255)) => return exited(code),
            (Pbs::Professional, Some(-29 | -28)) | (Pbs::Torque, Some(-12 | -11)) => Ending::Time,
            (Pbs::Professional, Some(-27 | -26)) | (Pbs::Torque, Some(-10)) => Ending::Memory,
            (Pbs::Professional, Some(-20 | -14)) | (_, Some(-4)) => Ending::NodeLost,
            _ if comment.contains("exceeded") && comment.contains("walltime") => Ending::Time,
            _ if comment.contains("exceeded") && comment.contains("mem") => Ending::Memory,
            // Deleted while it waited, or ended by TERM or KILL.
            (_, None | Some(271 | 265)) => Ending::Removed,
            _ => Ending::Failed,
        })
    }
}

impl System for Pbs {
    fn submit(&self, request: &Request) -> Result<Submission> {
        // What a node must be like can be said only within the request for it.
        let (traits, options): (Vec<&str>, Vec<&str>) =
            request.options.iter().partition(|option| option.starts_with(':'));
        let traits: String = traits.into_iter().map(one_line).try_collect()?;
        let mut resources = match self {
            Pbs::Professional => chunks(request, &traits)?,
            Pbs::Torque => nodes(request, &traits)?,
        };
        resources.extend(request.time_limit_s().map(|it| format!("walltime={}", clock(it))));
        let command = Code::new("qsub -S /bin/sh -j oe -r n -m n")
            .words(["-N", request.token, "-o", &request.log()])
            .flag("-q", request.partition)
            .flag("-A", request.account)
            .words(resources.iter().flat_map(|resource| ["-l", resource]))
            .words((*self == Pbs::Torque && request.takes_whole_nodes()).then_some("-n"))
            .word(request.script());
        Ok(Submission { header: directives("#PBS", &options)?, submit_file: None, command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        COMPLAINTS.judge(reply, reply.stdout.lines().map(str::trim).rfind(|line| is_id(line)))
    }

    /// The table, since `-f` cannot be kept to one user and is heavy for the server.
    fn scan(&self, user: &str, _: &[&str]) -> Code {
        match self {
            Pbs::Professional => Code::new("qstat -a -w -s -u").word(user),
            Pbs::Torque => Code::new("qstat -a -u").word(user),
        }
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        ensure!(reply.is_ok(), "qstat failed");
        let mut lines = reply.stdout.lines();
        let Some(rule) = lines.find(|line| line.starts_with("-----")) else {
            ensure!(!reply.stdout.lines().any(|it| it.starts_with(char::is_numeric)), "no table");
            return Ok(Vec::new());
        };
        let width = rule.find(' ').unwrap_or(rule.len());
        let (mut sighted, mut lines) = (Vec::new(), lines.peekable());
        while let Some(line) = lines.next() {
            if !line.starts_with(|first: char| first.is_ascii_digit()) {
                continue;
            }
            let [id, _, _, name, _, _, _, _, _, .., state, _] =
                line.split_whitespace().collect_vec()[..]
            else {
                bail!("qstat's table is not understood");
            };
            let comment = lines.next_if(|line| line.starts_with(' ')).map(str::trim);
            // The table does not say how a job ended, so that is left to an inquiry.
            let Some(standing) = standing(state) else { continue };
            // An id that fills its column may be cut. Its number serves on the default server.
            let id = if id.len() < width { id } else { id.split('.').next().unwrap_or(id) };
            let words =
                comment.filter(|it| standing != Standing::Running && !["", "--"].contains(it));
            let (name, words) = (Some(name.into()), words.map(str::to_owned));
            sighted.push(Sighting { id: id.into(), name, standing, words, ..Sighting::default() });
        }
        Ok(sighted)
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("qdel").words(ids)
    }

    fn inquire(&self, user: &str, token: &str, id: Option<&str>, is_listed: bool) -> Option<Code> {
        // To Torque `-x` means XML, and a server that keeps no history refuses it.
        let history = (*self == Pbs::Professional && !is_listed).then_some("-x");
        let qstat = Code::new("qstat -f").words(history);
        Some(match id {
            Some(id) => qstat.word(id),
            None => Code::new("found=$(qselect")
                .words(history)
                .words(["-u", user, "-N", token])
                .then(") && if test -n \"$found\"; then ")
                .code(&qstat)
                .then(" $found; fi"),
        })
    }

    fn read_inquiry(&self, reply: &Reply) -> Option<Sighting> {
        let record = reply.stdout.rsplit_once("Job Id:")?.1.replace("\n\t", "");
        let get = |key| field(&record, key, '=');
        let status = get("Exit_status").and_then(|status| status.parse().ok());
        let comment = get("comment");
        let live = standing(get("job_state")?);
        let told = status.filter(|_| live.is_none()).map(|it| format!("exit status {it}"));
        let words = comment.map(str::to_owned).into_iter().chain(told).join(", ");
        let [wall, cpu, memory] =
            ["resources_used.walltime", "resources_used.cput", "resources_used.mem"].map(get);
        Some(Sighting {
            id: record.lines().next()?.trim().into(),
            name: get("Job_Name").map(str::to_owned),
            standing: live.unwrap_or_else(|| self.ending(status, comment.unwrap_or_default())),
            words: Some(words).filter(|words| !words.is_empty()),
            node: get("exec_host").and_then(|it| it.split('/').next()).map(str::to_owned),
            usage: usage([wall, cpu, None, memory]),
        })
    }

    fn capacity(&self) -> Option<Code> {
        Some(Code::new("pbsnodes -a"))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok(), "pbsnodes failed");
        let mut capacity = Capacity::default();
        for node in reply.stdout.split("\n\n").filter(|node| !node.trim().is_empty()) {
            let state = field(node, "state", '=').context("pbsnodes is not understood")?;
            let count = |key| field(node, key, '=').and_then(|it| it.parse().ok()).unwrap_or(0u32);
            let (all, taken) = match self {
                Pbs::Professional => {
                    (count("resources_available.ncpus"), count("resources_assigned.ncpus"))
                }
                Pbs::Torque => (count("np"), field(node, "jobs", '=').map_or(0, taken_cores)),
            };
            capacity.add_node(all, if state == "free" { all.saturating_sub(taken) } else { 0 });
        }
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "PBS_JOBID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["PBS_", "NCPUS", "ENVIRONMENT", "TMPDIR"]
    }

    fn meddling_variables(&self) -> &'static [&'static str] {
        &["PBS_DPREFIX"]
    }
}
