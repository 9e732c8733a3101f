//! Slurm.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, repeat_n};

use super::asking::directives;
use super::reading::{Complaints, is_number};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::Queue;

/// Slurm accepts these jobs, and then leaves them waiting for ever.
const HOPELESS: [&str; 3] = ["PartitionConfig", "BadConstraints", "DependencyNeverSatisfied"];

const COMPLAINTS: Complaints = Complaints {
    unreachable: &[
        "(connect failure)",
        "DNS SRV lookup",
        "configuration source",
        "process configuration file",
    ],
    unclear: &[
        "Socket timed out",
        "Unable to contact slurm controller",
        "Zero Bytes were transmitted",
        "Transport endpoint",
        "Connection reset",
        "Communication",
        "Unexpected message received",
        "Unexpected missing socket",
    ],
    busy: &[
        "(inactive or drain)",
        "MaxSubmitJob",
        "GrpSubmitJob",
        "temporarily",
        "try again",
        "standby mode",
        "Munge",
        "authentication error",
        "I/O error writing script",
        "submissions disabled",
    ],
};

pub struct Slurm(pub Queue);

/// Slurm reads the whole path as a pattern, even the part that it adds to a relative name. In a
/// pattern that has a backslash, only backslashes are special.
fn output_flag(request: &Request) -> OsString {
    let path = request.directory.join(request.log());
    let path = path.as_os_str().as_bytes();
    let special = if path.contains(&b'\\') { b'\\' } else { b'%' };
    let pattern = path.iter().flat_map(|byte| repeat_n(*byte, 1 + usize::from(*byte == special)));
    OsString::from_vec("--output=".bytes().chain(pattern).collect())
}

/// gridmill's own options are flags, which the shell quotes and which override any directive.
fn flags(request: &Request) -> Vec<String> {
    let (token, nodes) = (request.token, request.hosts());
    let mut flags = vec![format!("--job-name={token}")];
    flags.extend(request.partition.map(|name| format!("--partition={name}")));
    flags.extend(request.account.map(|name| format!("--account={name}")));
    flags.push(format!("--ntasks={}", request.tasks()));
    flags.push(format!("--cpus-per-task={}", request.cores_per_task()));
    flags.extend(nodes.map(|nodes| format!("--nodes={nodes}")));
    // Or Slurm would be free to put all but one of them on the first node.
    let even = nodes.filter(|nodes| *nodes > 1 && request.tasks().is_multiple_of(*nodes));
    flags.extend(even.map(|nodes| format!("--ntasks-per-node={}", request.tasks() / nodes)));
    flags.extend(request.memory_mb.map(|size| match nodes {
        Some(nodes) => format!("--mem={}M", size.div_ceil(nodes.into())),
        None if size == 0 => "--mem=0".into(),
        None => format!("--mem-per-cpu={}M", size.div_ceil(request.slots().into())),
    }));
    flags.extend(request.wall_time_s.map(|seconds| format!("--time={}", seconds.div_ceil(60))));
    let kind = request.gpu_type.map(|kind| format!("{kind}:")).unwrap_or_default();
    // `--gres` is the one that every kind of node selection knows.
    flags.extend(Some(request.gpus).filter(|gpus| *gpus > 0).map(|gpus| match nodes {
        Some(nodes) if gpus.is_multiple_of(nodes) => format!("--gres=gpu:{kind}{}", gpus / nodes),
        _ => format!("--gpus={kind}{gpus}"),
    }));
    // Slurm takes only one of these.
    flags.extend(match request.exclusive_among {
        _ if request.exclusive => Some("--exclusive".into()),
        Some(kind) => Some(format!("--exclusive={kind}")),
        None => request.oversubscribe.then(|| "--oversubscribe".into()),
    });
    flags.extend(request.label.map(|label| format!("--mcs-label={label}")));
    flags
}

fn sighting(id: &str, name: &str, state: &str, reason: Option<&str>, node: &str) -> Sighting {
    let reason = reason.filter(|reason| !["", "None"].contains(reason));
    let is_held =
        reason.is_some_and(|it| it.starts_with("JobHeld") || it.contains("requeued held"));
    let standing = match state.split(' ').next().unwrap_or_default() {
        "PENDING" if reason.is_some_and(|it| HOPELESS.contains(&it)) => Standing::Held,
        "PENDING" if is_held => Standing::Held,
        "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => Standing::Held,
        "RUNNING" | "COMPLETING" | "SIGNALING" | "RESIZING" | "STAGE_OUT" | "SUSPENDED"
        | "STOPPED" => Standing::Running,
        "COMPLETED" => Standing::Ended(Ending::Exited(Some(0))),
        "FAILED" if reason == Some("NonZeroExitCode") => Standing::Ended(Ending::Exited(None)),
        "FAILED" | "BOOT_FAIL" | "DEADLINE" | "REVOKED" => Standing::Ended(Ending::Failed),
        "CANCELLED" => Standing::Ended(Ending::Removed),
        "TIMEOUT" => Standing::Ended(Ending::Time),
        "OUT_OF_MEMORY" => Standing::Ended(Ending::Memory),
        "NODE_FAIL" | "PREEMPTED" => Standing::Ended(Ending::NodeLost),
        _ => Standing::Waiting,
    };
    let words = match (&standing, reason) {
        // The reason of a job that was cancelled is only why it had been waiting.
        (Standing::Ended(Ending::Removed), _) | (Standing::Ended(_), None) => Some(state.into()),
        (Standing::Ended(_), Some(reason)) => Some(format!("{state}, {reason}")),
        (_, reason) => reason.map(str::to_owned),
    };
    let node = Some(node).filter(|node| !["", "n/a", "None assigned"].contains(node));
    let (name, node) = (Some(name.into()), node.map(str::to_owned));
    Sighting { id: id.into(), name, standing, words, node, usage: None }
}

impl System for Slurm {
    fn submit(&self, request: &Request) -> Result<Submission> {
        let header = directives("#SBATCH", &request.options)?;
        // With anything but ALL, Slurm starts a login shell for each job and `srun` loses its
        // environment. The wrapper takes out what is not the job's.
        let command = Code::new("sbatch --parsable --no-requeue --export=ALL")
            .word(output_flag(request))
            .words(flags(request))
            .word(request.script());
        Ok(Submission { header, submit_file: None, command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        let ids = reply.stdout.lines().filter_map(|line| line.trim().split(';').next());
        COMPLAINTS.judge(reply, ids.rev().find(|id| is_number(id)))
    }

    fn scan(&self, user: &str, _: &[&str]) -> Code {
        Code::new("squeue --noheader --all --states=all --format='%i|%T|%B|%r|%j' --user")
            .word(user)
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        ensure!(reply.is_ok(), "squeue failed");
        // The user's other jobs may have any name, newlines and all.
        let rows = reply.stdout.lines().filter_map(|line| line.splitn(5, '|').collect_tuple());
        let sighted = rows
            .map(|(id, state, node, reason, name)| sighting(id, name, state, Some(reason), node));
        Ok(sighted.collect())
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("scancel").words(ids)
    }

    fn inquire(&self, _: &str, token: &str, id: Option<&str>, is_listed: bool) -> Option<Code> {
        let sacct = Code::new("sacct -nPX -o JobIDRaw,JobName,State,ExitCode,NodeList --name");
        (!is_listed).then(|| match id {
            Some(id) => sacct.word(token).then(" -j").word(id),
            None => sacct.word(token).then(" -S now-30days"),
        })
    }

    fn read_inquiry(&self, reply: &Reply) -> Option<Sighting> {
        let (id, name, state, exit, node) =
            reply.stdout.lines().last()?.split('|').collect_tuple()?;
        let mut sighted = sighting(id, name, state, None, node);
        if let ("FAILED", Some((code, "0"))) = (state, exit.split_once(':')) {
            sighted.standing = Standing::Ended(Ending::Exited(code.parse().ok()));
        }
        Some(sighted)
    }

    fn capacity(&self) -> Option<Code> {
        let sinfo = Code::new("sinfo --noheader --Node --format='%N %C'");
        Some(sinfo.words(self.0.partition.iter().map(|name| format!("--partition={name}"))))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok(), "sinfo failed");
        let mut capacity = Capacity::default();
        // A node is listed once for each of its partitions.
        for line in reply.stdout.lines().unique() {
            let counts =
                line.rsplit(' ').next().unwrap_or_default().split('/').map(str::parse::<u32>);
            let (_, idle, _, all) =
                counts.flatten().collect_tuple().context("sinfo is not understood")?;
            capacity.add_node(all, idle);
        }
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "SLURM_JOB_ID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["SLURM_", "SLURMD_", "ENVIRONMENT"]
    }

    fn meddling_variables(&self) -> &'static [&'static str] {
        &["SBATCH_", "SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_"]
    }

    fn lists_ended_jobs(&self) -> bool {
        true
    }
}
