//! LoadLeveler.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::asking::{clock, plain, setting};
use super::reading::{Complaints, between};
use super::{Answer, Capacity, Ending, Request, Sighting, Standing, Submission, System};
use crate::backend::shell::{Code, Reply};
use crate::config::Queue;

const COMPLAINTS: Complaints = Complaints {
    unreachable: &["Cannot connect", "Unable to connect", "Connection refused"],
    unclear: &["Unable to submit a job to the Schedd", "transmi", "timed out"],
    busy: &["maximum number of jobs", "maxjobs", "draining", "drained"],
};

pub struct LoadLeveler(pub Queue);

impl LoadLeveler {
    /// gridmill's own, which come after the options and so override them.
    fn keywords(&self, request: &Request) -> Result<Vec<(&'static str, String)>> {
        let mut keywords = vec![
            ("job_name", request.token.to_owned()),
            ("output", request.log()),
            ("error", request.log()),
            ("shell", "/bin/sh".into()),
            ("restart", "no".into()),
            ("notification", "never".into()),
        ];
        for (keyword, what, value) in [
            ("class", "the partition", request.partition),
            ("account_no", "the account", request.account),
        ] {
            if let Some(value) = value {
                keywords.push((keyword, plain(what, value)?.into()));
            }
        }
        keywords.extend(request.time_limit_s().map(|it| ("wall_clock_limit", clock(it))));
        keywords.extend(request.takes_whole_nodes().then(|| ("node_usage", "not_shared".into())));
        let (parts, tasks) = (request.parts(), request.tasks());
        if tasks > 1 {
            keywords.extend([("job_type", "parallel".into()), ("total_tasks", tasks.to_string())]);
            keywords.push(match parts.are_nodes {
                true => ("node", parts.count.to_string()),
                false => ("blocking", "unlimited".into()),
            });
        }
        keywords.push(("resources", format!("ConsumableCpus({})", request.cores_per_task())));
        let memory = request.memory_over(tasks);
        keywords.extend(memory.map(|size| ("resources", format!("ConsumableMemory({size} mb)"))));
        request.refuse_gpu_type("LoadLeveler", "gpu_resource or options")?;
        if request.gpus > 0 {
            let name = plain("gpu_resource", self.0.gpu_resource.as_deref().unwrap_or("gpu"))?;
            keywords.push(match request.gpus.is_multiple_of(tasks) {
                true => ("resources", format!("{name}({})", request.gpus / tasks)),
                false => ("node_resources", format!("{name}({})", parts.gpus)),
            });
        }
        Ok(keywords)
    }
}

fn listed(line: &str) -> Option<Sighting> {
    let (id, state, node, name) = line.splitn(4, '!').map(str::trim).collect_tuple()?;
    let (standing, words) = match state {
        "H" => (Standing::Held, Some("user hold")),
        "S" | "HS" => (Standing::Held, Some("system hold")),
        "P" | "ST" | "R" | "CK" | "EP" | "E" | "MP" | "CP" | "RP" | "VP" => {
            (Standing::Running, None)
        }
        "C" => (Standing::Ended(Ending::Exited(None)), None),
        "CA" | "RM" => (Standing::Ended(Ending::Removed), Some("removed")),
        "TX" => (Standing::Ended(Ending::Failed), Some("terminated")),
        "NR" => (Standing::Stuck, Some("not run")),
        "SX" => (Standing::Stuck, Some("submission error")),
        "NQ" => (Standing::Waiting, Some("not queued")),
        "X" | "XP" => (Standing::Waiting, Some("rejected by a node")),
        _ => (Standing::Waiting, None),
    };
    let node = Some(node).filter(|node| !node.is_empty());
    let [name, words, node] = [Some(name), words, node].map(|it| it.map(str::to_owned));
    Some(Sighting { id: id.into(), name, standing, words, node, usage: None })
}

impl System for LoadLeveler {
    fn submit(&self, request: &Request) -> Result<Submission> {
        let mut keywords: Vec<(String, String)> = Vec::new();
        let options: Vec<_> = request.options.iter().map(|it| setting(it)).try_collect()?;
        let own = self.keywords(request)?;
        let own = own.iter().map(|(keyword, value)| (*keyword, value.as_str()));
        for (keyword, value) in options.into_iter().chain(own) {
            let keyword = keyword.to_lowercase();
            match keywords.iter_mut().find(|(earlier, _)| *earlier == keyword) {
                // All resources must be on one line.
                Some((_, all)) if keyword.ends_with("resources") => *all += &format!(" {value}"),
                Some((_, earlier)) => *earlier = value.into(),
                None => keywords.push((keyword, value.into())),
            }
        }
        let lines = keywords.iter().map(|(keyword, value)| format!("# @ {keyword} = {value}"));
        let file = request.launcher(&lines.chain(["# @ queue".into()]).collect_vec())?;
        let command = Code::new("llsubmit").word(request.submit_file());
        Ok(Submission { header: Vec::new(), submit_file: Some(file), command })
    }

    fn read_answer(&self, reply: &Reply) -> Answer {
        let lines = reply.stdout.lines().filter(|line| line.contains("has been submitted"));
        let job = lines.rev().find_map(|line| between(line, "The job \"", "\""));
        COMPLAINTS.judge(reply, job.map(|job| format!("{job}.0")))
    }

    fn scan(&self, user: &str, _: &[&str]) -> Code {
        Code::new("llq -u").word(user).then(" -r %id %st %h %jn")
    }

    fn read_scan(&self, reply: &Reply) -> Result<Vec<Sighting>> {
        let sighted = reply.stdout.lines().filter_map(listed).collect_vec();
        // It may claim to have nothing to report after it has failed to reach its server.
        let has_failed =
            Reply { stdout: String::new(), ..reply.clone() }.mentions(COMPLAINTS.unreachable);
        let is_whole = match sighted.is_empty() {
            true => reply.mentions(&["no job status to report"]),
            false => reply.is_ok(),
        };
        ensure!(is_whole && !has_failed, "llq failed");
        Ok(sighted)
    }

    fn cancel(&self, ids: &[&str]) -> Code {
        Code::new("llcancel").words(ids)
    }

    /// It keeps no history that a user can rely on.
    fn inquire(&self, _: &str, _: &str, _: Option<&str>, _: bool) -> Option<Code> {
        None
    }

    fn read_inquiry(&self, _: &Reply) -> Option<Sighting> {
        None
    }

    fn capacity(&self) -> Option<Code> {
        Some(Code::new("llstatus -r %cpu %r %sta"))
    }

    fn read_capacity(&self, reply: &Reply) -> Result<Capacity> {
        ensure!(reply.is_ok(), "llstatus failed");
        let mut capacity = Capacity::default();
        let rows = reply.stdout.lines().filter_map(|it| it.split('!').map(str::trim).next_tuple());
        for (all, tasks, state) in rows {
            if let (Ok(all), Ok(tasks)) = (all.parse::<u32>(), tasks.parse()) {
                let is_open = state == "Idle" || state.starts_with("Run");
                capacity.add_node(all, if is_open { all.saturating_sub(tasks) } else { 0 });
            }
        }
        ensure!(capacity.nodes > 0, "llstatus is not understood");
        Ok(capacity)
    }

    fn id_variable(&self) -> &'static str {
        "LOADL_STEP_ID"
    }

    fn job_variables(&self) -> &'static [&'static str] {
        &["LOADL_", "LOADLBATCH"]
    }
}
