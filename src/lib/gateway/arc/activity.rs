//! A job in ARC's terms: its state, GLUE2's ComputingActivity, and the files for diagnosis.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::document;
use crate::gateway::exchange::{Answer, Call, refusal};
use crate::job::{Bytes, Cause, JobId, State, Time};
use crate::site::{Row, Site, Stream};

pub fn state(row: &Row) -> &'static str {
    match row.state {
        State::Finished => "FINISHED",
        State::Failed => "FAILED",
        State::Cancelled => "KILLED",
        _ if row.cancelling => "KILLING",
        State::Accepted => "ACCEPTED",
        State::Preparing => "PREPARING",
        State::Queued if row.eligible || row.handed => "QUEUING",
        State::Queued => "ACCEPTED",
        State::Held | State::Suspended => "HELD",
        State::Running => "RUNNING",
        State::Finishing => "FINISHING",
    }
}

/// Whole seconds, which is all that pyarcrest reads.
fn time(time: Option<Time>) -> Option<String> {
    time.map(|it| format!("{:.0}", it.timestamp()))
}

/// Remembers when delegations expire, since many jobs may share one.
#[derive(Default)]
pub struct Activities(HashMap<String, Option<Time>>);

impl Activities {
    pub fn of(&mut self, site: &mut dyn Site, id: JobId) -> Result<Value> {
        let (described, detail) = (site.describe(id.job)?, site.inspect(id)?);
        let (job, row, usage) = (&described.description, &detail.row, detail.usage);
        let expiry = described.delegation.and_then(|id| {
            let look_up = |id: &String| site.delegations(Some(id.clone())).ok()?.pop()?.expires;
            *self.0.entry(id).or_insert_with_key(look_up)
        });
        let has_failed = matches!(row.state, State::Failed | State::Cancelled);
        // `arcresume` goes on only if there is one.
        let restart = has_failed.then_some(match (row.cause, row.started) {
            (Some(Cause::Staging), Some(_)) => "arcrest:FINISHING",
            (_, Some(_)) => "arcrest:RUNNING",
            (_, None) => "arcrest:PREPARING",
        });
        let name = |it: &Option<Bytes>| it.as_ref().map(|it| format!("{:.1024}", it.to_string()));
        let rtes = Vec::from_iter(detail.runtime_environments.iter().map(|it| &it.name));
        Ok(json!({
            "IDFromEndpoint": format!("urn:idfe:{id}"),
            "LocalIDFromManager": row.batch_id,
            "Name": row.name,
            "Type": "single",
            "State": [format!("arcrest:{}", state(row))],
            "RestartState": restart.map(|it| [it]),
            "ExitCode": row.exit_code,
            "Error": row.reason.as_ref().filter(|_| has_failed),
            "OtherMessages": row.reason.as_ref().filter(|_| !has_failed),
            "Owner": row.owner,
            "LocalOwner": described.user,
            "Queue": row.queue,
            "ExecutionNode": row.node,
            "RequestedSlots": row.cores,
            "RequestedTotalWallTime": row.wall_time_s,
            "RequestedTotalCPUTime": job.cpu_time_s,
            "RequestedApplicationEnvironment": Some(rtes).filter(|it| !it.is_empty()),
            "StdIn": name(&job.stdin),
            "StdOut": name(&job.stdout),
            "StdErr": name(&job.stderr),
            "UsedTotalWallTime": usage.map(|it| it.wall_ms / 1000),
            "UsedTotalCPUTime": usage.map(|it| (it.user_ms + it.system_ms) / 1000),
            "UsedMainMemory": usage.map(|it| it.peak_memory_kb),
            "SubmissionTime": time(Some(row.submitted)),
            "StartTime": time(row.started),
            "EndTime": time(row.ended),
            "WorkingAreaEraseTime": time(detail.expires),
            "ProxyExpirationTime": time(expiry),
        }))
    }
}

/// Those of ARC's control files that have a counterpart here. Clients do without the others.
pub fn diagnose(call: &mut Call, id: JobId, name: &str) -> Result<Answer> {
    let site = &mut *call.site()?;
    let (described, detail) = (site.describe(id.job)?, site.inspect(id)?);
    let (job, row) = (&described.description, &detail.row);
    let settings = |pairs: &[(&str, Option<String>)]| {
        let lines = pairs
            .iter()
            .filter_map(|(key, it)| Some(format!("{key}={}\n", Bytes::from(it.as_deref()?))));
        Some(String::from_iter(lines).into_bytes())
    };
    let names = |all: Vec<&Bytes>| {
        Some(String::from_iter(all.iter().map(|it| format!("/{it}\n"))).into_bytes())
    };
    let seconds = |ms: u64| format!("{}.{:03}s", ms / 1000, ms % 1000);
    let content = match name {
        "errors" => {
            let steps = detail
                .history
                .iter()
                .map(|it| format!("{} {} {}\n", it.time, it.event, Bytes::from(&*it.note)));
            let mut log = String::from_iter(steps).into_bytes();
            let start = log.len();
            while let bytes @ [_, ..] =
                &site.read(id, Stream::Errors, None, (log.len() - start) as u64)?.bytes.0[..]
            {
                log.extend(bytes);
            }
            Some(log)
        }
        "failed" => row.cause.and(row.reason.as_ref()).map(|it| format!("{it}\n").into()),
        "status" => Some(format!("{}\n", state(row)).into()),
        "description" => Some(serde_json::to_vec_pretty(job)?),
        "xml" => Some(document::xml("ComputingActivity", Activities::default().of(site, id)?)?),
        "input" => names(job.inputs.iter().map(|it| &it.name).collect()),
        "output" => names(job.outputs.iter().map(|it| &it.name).collect()),
        "local" => settings(&[
            ("jobname", Some(row.name.to_string())),
            ("subject", Some(row.owner.to_string())),
            ("queue", Some(row.queue.to_string())),
            ("localid", row.batch_id.clone()),
            ("delegationid", described.delegation.clone()),
        ]),
        "diag" => detail.usage.and_then(|usage| {
            settings(&[
                ("nodename", row.node.clone()),
                ("Processors", Some(row.cores.to_string())),
                ("WallTime", Some(seconds(usage.wall_ms))),
                ("UserTime", Some(seconds(usage.user_ms))),
                ("KernelTime", Some(seconds(usage.system_ms))),
                ("MaxResidentMemory", Some(format!("{}kB", usage.peak_memory_kb))),
                ("exitcode", row.exit_code.map(|it| it.to_string())),
            ])
        }),
        _ => None,
    };
    let content = content.ok_or_else(|| refusal(404, format!("job {id} has no {name:.40}")))?;
    Ok(Answer::new(200, "text/plain", content))
}
