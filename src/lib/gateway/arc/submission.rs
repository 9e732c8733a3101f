//! `jobs?action=new`. Each job is answered for itself, but those that can share one sync do.

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{document, phrase};
use crate::access::Scope;
use crate::describe::languages::{self, Posted};
use crate::describe::sandbox;
use crate::gateway::exchange::{Answer, Call, refusal};
use crate::job::{Description, Input, JobId, is_url};
use crate::site::{Draft, Receipt, Site, Submission};

const MAX_INSTANCES: usize = 10_000;

pub fn submit(call: &mut Call) -> Result<Answer> {
    // The site would say so too, but for each job and under a 201.
    call.user()?.visit.iter().try_for_each(|it| it.must_have(Scope::Create))?;
    let site = &mut *call.site()?;
    let text = call.bytes()?;
    let count = |key| {
        let count =
            call.query(key).map(|it| it.parse().ok().filter(|it| (1..=MAX_INSTANCES).contains(it)));
        let wrong = || refusal(400, format!("{key} must be from 1 to {MAX_INSTANCES}"));
        count.map(|it| it.ok_or_else(wrong)).transpose()
    };
    let (least, most) = (count("instances_min")?, count("instances")?);
    let (least, most) = (least.unwrap_or(1), most.or(least).unwrap_or(1));
    let (postings, warnings) = languages::read_posted(&text, jiff::ZonedDateTime::now())
        .unwrap_or_else(|error| (vec![Err(error)], Vec::new()));
    let room = call.settings.config.socket.max_request.0.saturating_mul(1 << 20);
    ensure!(least <= most, "instances_min is above instances");
    ensure!(most == 1 || postings.len() == 1, "instances are for one description alone");
    if (text.len() * most) as u64 > room {
        return Err(refusal(413, "so many instances are past the site's limit (max_request)"));
    }

    let postings = postings.into_iter().map_ok(|mut it| {
        it.job.queue = it.job.queue.take().or_else(|| call.query("queue").map(String::from));
        it.delegation = it.delegation.or_else(|| call.query("delegation_id").map(String::from));
        await_uploads(&mut it.job);
        it
    });
    let mut entries = Vec::new();
    let mut answer = |outcome: Result<Receipt>| match outcome {
        Ok(receipt) => entries.extend(receipt.jobs.map(|job| {
            // No client shows them, but `arccat -l` does.
            for warning in warnings.iter().chain(&receipt.warnings) {
                call.gateway.control.log_for_job(JobId::whole(job), &format!("warning: {warning}"));
            }
            json!({ "status-code": 201, "reason": "Created", "id": job, "state": "ACCEPTING" })
        })),
        Err(error) => {
            // ARC's clients hide the reason.
            log::info!(
                "a job of {} is refused: {}",
                call.who.as_deref().unwrap_or("-"),
                phrase(&error)
            );
            entries.push(json!({ "status-code": 500, "reason": phrase(&error) }))
        }
    };
    for (_, run) in &postings.chunk_by(|it| it.as_ref().ok().map(|it| it.delegation.clone())) {
        let (jobs, mistakes): (Vec<_>, Vec<_>) = run.partition_result();
        mistakes.into_iter().for_each(|it| answer(Err(it)));
        match &jobs[..] {
            [] => {}
            [one] => answer(offer(site, &vec![one; most]).or_else(|error| {
                if least < most { offer(site, &vec![one; least]) } else { Err(error) }
            })),
            _ => match offer(site, &jobs.iter().collect_vec()) {
                Ok(receipt) => answer(Ok(receipt)),
                Err(_) => jobs.iter().for_each(|one| answer(offer(site, &[one]))),
            },
        }
    }
    document::answer(call, 201, "jobs", json!({ "job": Value::Array(entries) }))
}

fn offer(site: &mut dyn Site, jobs: &[&Posted]) -> Result<Receipt> {
    let draft =
        |it: &&Posted| Draft { description: it.job.clone(), program: None, remote_directory: None };
    site.submit(Submission {
        delegation: jobs.first().ok_or_else(|| anyhow!("there is no job"))?.delegation.clone(),
        jobs: jobs.iter().map(draft).collect(),
        environment: Vec::new(),
        umask: 0o022,
        interactive: false,
        key: None,
    })
}

/// What has no URL is the client's to send, and so are a program and an input stream that are
/// named but not listed.
fn await_uploads(job: &mut Description) {
    let may_come_with_rte =
        !job.runtime_environments.is_empty() && !job.executable.0.contains(&b'/');
    let program =
        Some(&job.executable).filter(|it| !sandbox::is_on_the_node(it) && !may_come_with_rte);
    let stdin = job.stdin.as_ref().filter(|it| it.as_path().is_relative());
    for name in Vec::from_iter(program.into_iter().chain(stdin).cloned()) {
        if sandbox::input_for(job, &name).is_none() {
            job.inputs.push(Input { name, ..Input::default() });
        }
    }
    for file in &mut job.inputs {
        file.upload = !is_url(&file.source) && file.source.as_path().is_relative();
    }
}
