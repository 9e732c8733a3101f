//! An attempt as the outside is told of it. Every format takes its figures and names from here, so
//! they agree to the second, and users' text is harmless in all of them.

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;

use crate::config::{Benchmarks, Config, Export, RecordFormat};
use crate::control::UsageRecord;
use crate::job::{Cause, Fqan, JobId, printable};
use crate::sys::host;

/// APEL's columns hold no more.
const MAX_NAME_CHARS: usize = 255;
const MAX_USER_CHARS: usize = 50;

/// What APEL calls each benchmark that it knows, the preferred first, and other names for it.
const BENCHMARKS: [(&str, &[&str]); 3] = [
    ("HEPscore23", &["hepscore23", "hs23"]),
    ("HEPSPEC", &["hepspec", "hepspec06", "hep-spec06", "hs06"]),
    ("Si2k", &["si2k", "specint2000"]),
];

pub const MIDDLEWARE: &str = "gridmill";

/// The site, as one target knows it.
pub struct Origin<'a> {
    config: &'a Config,
    export: &'a Export,
    site_id: &'a str,
    /// Only OGF's records can do without.
    pub site: Option<String>,
    pub host: String,
}

pub struct Completed {
    /// The same whenever it is sent, and no other site's.
    pub record_id: String,
    pub local_id: String,
    pub name: String,
    pub owner: String,
    pub user: String,
    pub account: Option<String>,
    pub vo: Option<Membership>,
    /// Those of that VO, the primary one first.
    pub fqans: Vec<String>,
    pub queue: String,
    pub node: String,
    pub nodes: u32,
    pub cores: u32,
    pub wall_s: u64,
    pub cpu_s: u64,
    pub memory_kb: Option<u64>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub status: &'static str,
    pub exit_status: Option<u8>,
    /// A benchmark, and one core's score.
    pub level: Option<(&'static str, f64)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Membership {
    pub name: String,
    /// `/atlas/de`.
    pub group: String,
    /// `Role=pilot`.
    pub role: String,
}

impl<'a> Origin<'a> {
    pub fn new(config: &'a Config, export: &'a Export, site_id: &'a str) -> Result<Origin<'a>> {
        let site = export.site.as_ref().or(config.name.as_ref()).map(|site| text(site));
        ensure!(
            site.is_some() || export.format == RecordFormat::Ogf,
            "the receiver must be told the site's name; set site"
        );
        let host = text(&config.info.host.clone().unwrap_or_else(host::full_name));
        Ok(Origin { config, export, site_id, site, host })
    }

    /// None if it is not for this target.
    pub fn complete(&self, record: &UsageRecord) -> Option<Completed> {
        let account = record.account.as_deref().map(text).filter(|it| !it.is_empty());
        // APEL's database ignores case, so two spellings would replace each other's summaries.
        let vo = record.vo.as_deref().map(text).or(account.clone());
        let vo = vo.or(self.export.vo.as_deref().map(text)).map(|it| it.to_lowercase());
        if let Some(vos) = &self.export.vos {
            vos.iter().find(|it| Some(it.to_lowercase()) == vo)?;
        }
        let is_of_vo =
            |it: &String| Fqan::parse(it).is_some_and(|it| Some(it.vo.to_lowercase()) == vo);
        let fqans = record.fqans.iter().map(|it| text(it)).filter(is_of_vo).collect_vec();
        let primary = fqans.first().and_then(|it| Fqan::parse(it));
        let vo = vo.map(|name| Membership {
            group: primary.as_ref().map_or_else(|| format!("/{name}"), |it| it.group.into()),
            role: format!("Role={}", primary.map_or("NULL", |it| it.role)),
            name,
        });
        let id = JobId { job: record.job, task: record.task };
        let local_id = match record.attempt {
            1 => id.to_string(),
            attempt => format!("{id}-{attempt}"),
        };
        let queue = record.queue.as_deref().unwrap_or_default();
        let own = self.config.queue.get(queue).and_then(|queue| queue.benchmarks.as_ref());
        let seconds = |ms: u64| ms.saturating_add(500) / 1000;
        Some(Completed {
            record_id: format!("ur-{}-{local_id}", self.site_id),
            local_id,
            name: text(&record.name),
            owner: text(&record.owner),
            user: text(&record.user).chars().take(MAX_USER_CHARS).collect(),
            account,
            vo,
            fqans,
            queue: text(queue),
            node: text(&record.node),
            nodes: record.nodes.unwrap_or(1),
            cores: record.cores,
            wall_s: seconds(record.wall_ms()),
            cpu_s: seconds(record.cpu_ms().unwrap_or(0)),
            memory_kb: record.peak_memory_kb.filter(|peak| *peak > 0),
            // APEL refuses an end before the start, as a clock that is set back can make it.
            started: record.started.min(record.ended).whole_second().timestamp(),
            ended: record.ended.whole_second().timestamp(),
            status: match record.cause {
                None => "completed",
                Some(Cause::Cancelled) => "aborted",
                Some(_) => "failed",
            },
            exit_status: record.signal.map(|signal| 128 | signal).or(record.exit_code),
            level: level(own.unwrap_or(&self.config.info.benchmarks)),
        })
    }
}

fn level(benchmarks: &Benchmarks) -> Option<(&'static str, f64)> {
    let mut pairs = BENCHMARKS.iter().cartesian_product(benchmarks);
    pairs.find_map(|((kind, names), (name, score))| {
        names.iter().any(|it| it.eq_ignore_ascii_case(name)).then_some((*kind, *score))
    })
}

/// On one line, and of characters that XML 1.0 allows.
fn text(raw: &str) -> String {
    let allowed = |c| if matches!(c, '\u{fffe}' | '\u{ffff}') { '\u{fffd}' } else { c };
    let cut: String =
        printable(raw).trim_start().chars().take(MAX_NAME_CHARS).map(allowed).collect();
    cut.trim_end().into()
}
