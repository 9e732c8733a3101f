//! HTCondor, over a shared file system or with its own file transfer.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::asking::{plain, setting};
use super::reading::{Complaints, is_number};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::Queue;
use crate::job::Usage;

const COMPLAINTS: Complaints = Complaints {
    unreachable: &["Can't find address of", "Failed to connect to"],
    unclear: &["CEDAR", "timed out", "Connection reset"],
    busy: &["MAX_JOBS_", "Failed to create cluster", "Failed to create proc"],
};
const NOT_COMMITTED: &str = "Failed to commit job submission into the queue.";

const ATTRIBUTES: &str = "ClusterId,ProcId,GridmillId,JobStatus,NumJobStarts,HoldReason,\
    HoldReasonCode,LastHoldReason,LastHoldReasonCode,RemoveReason,ExitBySignal,ExitCode,ExitSignal,\
    RemoteHost,LastRemoteHost,RemoteWallClockTime,RemoteUserCpu,RemoteSysCpu,ResidentSetSize";

/// Codes of holds.
const SPOOLING: u64 = 16;
const OUT_OF_MEMORY: u64 = 34;
const OUT_OF_TIME: u64 = 47;

pub struct HtCondor(pub Queue);

/// The list has no quoting, and `$` begins a macro.
fn file_list<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<String> {
    let check = |name: &'a String| {
        let is_syntax = |it: char| it.is_control() || ",\"$\\".contains(it);
        ensure!(
            !name.contains(is_syntax) && name.trim() == name,
            "HTCondor's file_transfer cannot carry a file named {name:.80?}"
        );
        Ok(name)
    };
    names.into_iter().map(check).process_results(|mut names| names.join(", "))
}

impl HtCondor {
    /// gridmill's own, which come after the options and so override them.
    fn commands(&self, request: &Request) -> Result<Vec<String>> {
        let (token, log) = (request.token, request.log());
        let mut lines = vec![
            "executable = /bin/sh".into(),
            "transfer_executable = false".into(),
            format!("arguments = {}", request.script()),
            format!("batch_name = {token}"),
            format!("+GridmillId = \"{token}\""),
            format!("output = {log}"),
            format!("error = {log}"),
            "notification = never".into(),
            // An evicted job would run again, and one that is over a limit would stay held.
            "requirements = ($(requirements:true)) && NumJobStarts == 0".into(),
            format!(
                "periodic_remove = ($(periodic_remove:false)) || (JobStatus == 1 && NumJobStarts \
                 > 0) || (JobStatus == 5 && (HoldReasonCode == {OUT_OF_MEMORY} || HoldReasonCode \
                 == {OUT_OF_TIME}))"
            ),
            format!("request_cpus = {}", request.cores),
        ];
        lines.extend(request.memory_over(1).map(|size| format!("request_memory = {size}")));
        lines.extend(request.time_limit_s().map(|it| format!("allowed_execute_duration = {it}")));
        lines.extend((request.gpus > 0).then(|| format!("request_gpus = {}", request.gpus)));
        if let Some(kind) = request.kind_of_gpu() {
            let kind = plain("the type of GPU", kind)?;
            lines.push(format!("require_gpus = regexp(\"{kind}\", DeviceName, \"i\")"));
        }
        if let Some(account) = request.account {
            lines.push(format!("accounting_group = {}", plain("the account", account)?));
        }
        if self.0.file_transfer != Some(true) {
            lines.push("should_transfer_files = NO".into());
            return Ok(lines);
        }
        let script = request.script();
        let inputs = file_list([&script].into_iter().chain(&request.inputs).unique())?;
        // With no list, every new file would come back.
        let outputs = Some(file_list(&request.outputs)?).filter(|list| !list.is_empty());
        lines.extend([
            "should_transfer_files = YES".into(),
            "when_to_transfer_output = ON_EXIT".into(),
            format!("transfer_input_files = {inputs}"),
            format!("transfer_output_files = {}", outputs.as_deref().unwrap_or("\"\"")),
        ]);
        Ok(lines)
    }
}

/// With nothing to list, the commands print nothing.
fn ads(reply: &Reply) -> Result<Vec<Value>> {
    ensure!(reply.is_ok(), "condor_q failed");
    match reply.stdout.trim() {
        "" => Ok(Vec::new()),
        json => serde_json::from_str(json).context("condor_q's JSON is not whole"),
    }
}

fn sighting(ad: &Value) -> Option<Sighting> {
    let (number, text) = (|key: &str| ad[key].as_u64(), |key: &str| ad[key].as_str());
    let limit = |key| match number(key)? {
        OUT_OF_MEMORY => Some(Standing::Ended(Ending::Memory)),
        OUT_OF_TIME => Some(Standing::Ended(Ending::Time)),
        _ => None,
    };
    let lost = (Standing::Ended(Ending::NodeLost), Some("it was evicted"));
    let has_begun = number("NumJobStarts") > Some(0);
    let is_by_policy = text("RemoveReason").is_some_and(|it| it.contains("PeriodicRemove"));
    let signal = number("ExitSignal").map(|signal| format!("killed by signal {signal}"));
    // Its `periodic_remove` clears away a job that is taken for ended while in states 1 and 5.
    let (standing, words) = match number("JobStatus")? {
        1 if has_begun => lost,
        2 | 6 | 7 => (Standing::Running, None),
        3 => match limit("LastHoldReasonCode").or(limit("HoldReasonCode")) {
            Some(ended) => (ended, text("LastHoldReason").or(text("HoldReason"))),
            None if is_by_policy && has_begun => lost,
            None => (Standing::Ended(Ending::Removed), text("RemoveReason")),
        },
        4 if ad["ExitBySignal"] == true => (Standing::Ended(Ending::Failed), signal.as_deref()),
        4 => {
            let code = number("ExitCode").and_then(|code| code.try_into().ok());
            (Standing::Ended(Ending::Exited(code)), None)
        }
        5 if number("HoldReasonCode") == Some(SPOOLING) => (Standing::Waiting, text("HoldReason")),
        5 => (limit("HoldReasonCode").unwrap_or(Standing::Held), text("HoldReason")),
        _ => (Standing::Waiting, None),
    };
    let slot = text("RemoteHost").or(text("LastRemoteHost"));
    let node = slot.and_then(|slot| slot.rsplit('@').next());
    let [name, words, node] = [text("GridmillId"), words, node].map(|it| it.map(str::to_owned));
    let id = format!("{}.{}", number("ClusterId")?, number("ProcId")?);
    Some(Sighting { id, name, standing, words, node, usage: None })
}

impl System for HtCondor {
    fn submit(&self, request: &Request) -> Result<Submission> {
        // The parallel universe would start the script on every node.
        ensure!(request.hosts().unwrap_or(1) == 1, "HTCondor runs a job on one node only");
        ensure!(
            request.partition.is_none(),
            "HTCondor has no partitions; choose nodes with requirements in the queue's options"
        );
        let mut options = request.options.clone();
        if request.takes_whole_nodes() {
            options.push(self.0.exclusive_option.as_deref().context(
                "each HTCondor site has its own way to ask for a whole node; set the queue's \
                 exclusive_option",
            )?);
        }
        let mut file = String::new();
        // HTCondor gives a job its id in no variable.
        let mut environment = "GRIDMILL_BATCH_ID=$(ClusterId).$(ProcId)".to_owned();
        for option in options {
            let (key, value) = setting(option)?;
            match key.to_lowercase().as_str() {
                "requirements" => file += &format!("{key} = ($({key}:true)) && ({value})\n"),
                "environment" => {
                    let inner = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                    let inner = inner.context("options: environment needs its double quotes")?;
                    environment += &format!(" {inner}");
                }
                _ => file += &format!("{key} = {value}\n"),
            }
        }
        file += &format!("environment = \"{environment}\"\n");
        file += &(self.commands(request)?.join("\n") + "\nqueue\n");
        let command = Code::new("condor_submit -terse").word(request.submit_file());
        Ok(Submission { header: Vec::new(), submit_file: Some(file), command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        let firsts = reply.stdout.lines().filter_map(|line| Some(line.split_once(" - ")?.0.trim()));
        match COMPLAINTS.judge(reply, firsts.rev().find(|id| id.split('.').all(is_number))) {
            // A refusal at the last step gives its reason next. Without one, the answer was lost.
            Answer::Refused if reply.stderr.trim_end().ends_with(NOT_COMMITTED) => Answer::Unclear,
            answer => answer,
        }
    }

    fn scan(&self, user: &str, _: &[&str]) -> Code {
        Code::new("condor_q")
            .word(user)
            .then(" -constraint 'GridmillId =!= undefined' -json -attributes ")
            .then(ATTRIBUTES)
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        let read = |ad| sighting(ad).context("condor_q listed a job without an id or a state");
        ads(reply)?.iter().map(read).collect()
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("condor_rm").words(ids)
    }

    fn inquire(&self, _: &str, token: &str, _: Option<&str>, is_listed: bool) -> Option<Code> {
        let history = Code::new("condor_history -match 1 -json -attributes ").then(ATTRIBUTES);
        (!is_listed)
            .then(|| history.flag("-constraint", Some(format!("GridmillId == \"{token}\""))))
    }

    fn read_inquiry(&self, reply: &Reply) -> Option<Sighting> {
        let ad = ads(reply).ok()?.into_iter().next()?;
        let in_ms = |key: &str| (ad[key].as_f64().unwrap_or(0.0) * 1000.0) as u64;
        let usage = (in_ms("RemoteWallClockTime") > 0).then(|| Usage {
            wall_ms: in_ms("RemoteWallClockTime"),
            user_ms: in_ms("RemoteUserCpu"),
            system_ms: in_ms("RemoteSysCpu"),
            peak_memory_kb: ad["ResidentSetSize"].as_u64().unwrap_or(0),
        });
        Some(Sighting { usage, ..sighting(&ad)? })
    }

    fn capacity(&self) -> Option<Code> {
        Some(Code::new("condor_status -af Machine State Cpus"))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok(), "condor_status failed");
        // A slot that can be divided has only the cores that its parts have not taken.
        let mut machines = BTreeMap::<_, (u32, u32)>::new();
        for line in reply.stdout.lines() {
            let slot = line.split_whitespace().collect_tuple();
            let Some((machine, state, Ok(cores))) = slot.map(|(a, b, c)| (a, b, c.parse())) else {
                continue;
            };
            let (all, free) = machines.entry(machine).or_default();
            *all = all.saturating_add(cores);
            *free = free.saturating_add(if state == "Unclaimed" { cores } else { 0 });
        }
        let mut capacity = Capacity::default();
        machines.into_values().for_each(|(all, free)| capacity.add_node(all, free));
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "GRIDMILL_BATCH_ID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["_CONDOR_", "BATCH_SYSTEM", "GRIDMILL_BATCH_ID", "TMPDIR", "TMP", "TEMP"]
    }

    fn signals_only_the_script(&self) -> bool {
        true
    }
}
