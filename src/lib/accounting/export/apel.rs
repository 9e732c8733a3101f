//! APEL's text messages: individual jobs, a month's summaries, and the count that checks both.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;

use super::completed::{Completed, MIDDLEWARE, Membership, Origin};
use crate::control::Month;

struct Message(String);

impl Message {
    fn new(header: &str) -> Message {
        Message(format!("{header}\n"))
    }

    /// The receiver splits records at "%%" wherever it stands.
    fn field(&mut self, key: &str, value: impl Display) -> &mut Message {
        let value = value.to_string();
        let value = if value.contains("%%") { value.replace('%', "%25") } else { value };
        if !value.is_empty() {
            self.0.extend([key, ": ", &value, "\n"]);
        }
        self
    }

    fn origin(&mut self, origin: &Origin) -> &mut Message {
        self.field("Site", origin.site.as_deref().unwrap_or_default());
        self.field("SubmitHost", &origin.host)
    }

    fn month(&mut self, month: Month) -> &mut Message {
        self.field("Month", month.first_day().month()).field("Year", month.first_day().year())
    }

    fn kind(&mut self, kind: &Kind) -> &mut Message {
        self.field("GlobalUserName", &kind.owner);
        if let Some(vo) = &kind.vo {
            self.field("VO", &vo.name).field("VOGroup", &vo.group).field("VORole", &vo.role);
        }
        if let Some((benchmark, score)) = kind.level {
            self.field("ServiceLevelType", benchmark).field("ServiceLevel", f64::from_bits(score));
        }
        self.field("InfrastructureType", "grid");
        self.field("NodeCount", kind.nodes).field("Processors", kind.cores)
    }

    fn end_record(&mut self) {
        self.0 += "%%\n";
    }
}

/// What the jobs of one summary have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    owner: String,
    vo: Option<Membership>,
    /// With the bits of the score, which can be ordered.
    level: Option<(&'static str, u64)>,
    nodes: u32,
    cores: u32,
}

impl Kind {
    fn of(job: &Completed) -> Kind {
        let level = job.level.map(|(benchmark, score)| (benchmark, score.to_bits()));
        Kind {
            owner: job.owner.clone(),
            vo: job.vo.clone(),
            level,
            nodes: job.nodes,
            cores: job.cores,
        }
    }
}

pub fn individual(origin: &Origin, jobs: &[Completed]) -> String {
    let mut message = Message::new("APEL-individual-job-message: v0.3");
    for job in jobs {
        message.origin(origin).field("MachineName", &origin.host).field("Queue", &job.queue);
        message.field("LocalJobId", &job.local_id).field("LocalUserId", &job.user);
        message.field("FQAN", job.fqans.first().map_or("", String::as_str));
        message.kind(&Kind::of(job)).field("InfrastructureDescription", MIDDLEWARE);
        message.field("WallDuration", job.wall_s).field("CpuDuration", job.cpu_s);
        message.field("StartTime", job.started.as_second()).field("EndTime", job.ended.as_second());
        if let Some(memory_kb) = job.memory_kb {
            message.field("MemoryReal", memory_kb);
        }
        message.end_record();
    }
    message.0
}

#[derive(Default)]
struct Summary {
    jobs: u64,
    wall_s: u64,
    cpu_s: u64,
    earliest: i64,
    latest: i64,
}

/// Of one month.
#[derive(Default)]
pub struct Summaries(BTreeMap<Kind, Summary>);

impl Summaries {
    pub fn add(&mut self, job: &Completed) {
        let ended = job.ended.as_second();
        let sum = self
            .0
            .entry(Kind::of(job))
            .or_insert(Summary { earliest: ended, ..Summary::default() });
        sum.jobs += 1;
        sum.wall_s = sum.wall_s.saturating_add(job.wall_s);
        sum.cpu_s = sum.cpu_s.saturating_add(job.cpu_s);
        (sum.earliest, sum.latest) = (sum.earliest.min(ended), sum.latest.max(ended));
    }

    /// Each with the number of its records.
    pub fn messages(&self, origin: &Origin, month: Month, size: usize) -> Vec<(String, usize)> {
        let message = |batch: &[(&Kind, &Summary)]| {
            let mut message = Message::new("APEL-summary-job-message: v0.2");
            for (kind, sum) in batch {
                message.origin(origin).month(month).kind(kind);
                message.field("EarliestEndTime", sum.earliest).field("LatestEndTime", sum.latest);
                message.field("WallDuration", sum.wall_s).field("CpuDuration", sum.cpu_s);
                message.field("NumberOfJobs", sum.jobs).end_record();
            }
            (message.0, batch.len())
        };
        self.0.iter().collect_vec().chunks(size).map(message).collect()
    }

    /// None for a month with no jobs.
    pub fn sync(&self, origin: &Origin, month: Month) -> Option<String> {
        let jobs: u64 = self.0.values().map(|sum| sum.jobs).sum();
        let mut message = Message::new("APEL-sync-message: v0.1");
        message.origin(origin).field("NumberOfJobs", jobs).month(month).end_record();
        (jobs > 0).then_some(message.0)
    }
}
