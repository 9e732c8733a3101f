//! The flags that describe a job. Those that `sbatch` has keep its spelling and meaning.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use crate::cli::Usage;
use crate::cli::request::Request;
use crate::describe::begin;
use crate::job::units::{parse_megabytes, parse_seconds};
use crate::job::{
    ArraySpec, Bytes, Condition, Dependency, Description, Gpus, OpenMode, Relation, Time,
};

const RESOURCES: &str = "Resources";
const FILES: &str = "Files and environment";
const WHEN: &str = "When it runs";

#[derive(Args, Default)]
pub struct Options {
    /// Name the job [default: the program's name]
    #[arg(short = 'J', long, alias = "name", value_name = "NAME")]
    job_name: Option<String>,
    /// Run a task for each index, as in 1-100, 0-90:10 or 1,5,9; %N at the end runs N at a time
    #[arg(short, long, value_name = "INDEXES")]
    array: Option<ArraySpec>,
    /// Put it in this queue
    #[arg(short = 'p', long, visible_alias = "queue", value_name = "QUEUE")]
    partition: Option<String>,
    /// Record its usage under this account, which is also its project in the pool
    #[arg(short = 'A', long)]
    account: Option<String>,

    /// Cores for each process
    #[arg(short, long, alias = "cores", value_name = "N", help_heading = RESOURCES)]
    cpus_per_task: Option<NonZeroU32>,
    /// Book cores for this many processes; the command still runs once
    #[arg(short, long, value_name = "N", help_heading = RESOURCES)]
    ntasks: Option<NonZeroU32>,
    /// Nodes; a local queue takes only 1
    #[arg(short = 'N', long, value_name = "N", value_parser = least_nodes, help_heading = RESOURCES)]
    nodes: Option<NonZeroU32>,
    /// Memory, booked and enforced: MiB, or 500M, 8G; 0 is all of the node's
    #[arg(long, value_name = "SIZE", value_parser = parse_megabytes, allow_hyphen_values = true, help_heading = RESOURCES)]
    mem: Option<u64>,
    /// Memory for each core
    #[arg(long, value_name = "SIZE", value_parser = parse_megabytes, conflicts_with = "mem", help_heading = RESOURCES)]
    mem_per_cpu: Option<u64>,
    /// Time limit: minutes, or 90s, 2h, 1:30:00, 1-12:00:00; 0 is none
    #[arg(short, long, value_parser = parse_seconds, allow_negative_numbers = true, help_heading = RESOURCES)]
    time: Option<u64>,
    /// GPUs: a whole number, or a share of one such as 0.5
    #[arg(short = 'G', long, value_name = "N", help_heading = RESOURCES)]
    gpus: Option<Gpus>,
    /// The same, written gpu:N
    #[arg(long, value_name = "gpu:N", value_parser = gres, conflicts_with = "gpus", help_heading = RESOURCES)]
    gres: Option<Gpus>,
    /// Take every core of the node
    #[arg(long, help_heading = RESOURCES)]
    exclusive: bool,
    #[command(flatten, next_help_heading = RESOURCES)]
    request: Request,

    /// Standard input [default: /dev/null]
    #[arg(short, long, value_name = "FILE", help_heading = FILES)]
    input: Option<PathBuf>,
    /// Standard output and, without -e, standard error [default: in the work directory]
    #[arg(short, long, value_name = "FILE", help_heading = FILES)]
    output: Option<PathBuf>,
    /// Standard error
    #[arg(short, long, value_name = "FILE", help_heading = FILES)]
    error: Option<PathBuf>,
    /// What to do with output files that exist [default: truncate, unless tasks share the file]
    #[arg(long, value_name = "MODE", value_parser = ["append", "truncate"], ignore_case = true, help_heading = FILES)]
    open_mode: Option<String>,
    /// Run it in this directory
    #[arg(short = 'D', long, value_name = "DIR", value_hint = clap::ValueHint::DirPath, help_heading = FILES)]
    chdir: Option<PathBuf>,
    /// A list of ALL (the default), NONE, NAME and NAME=VALUE; without ALL, only those named and
    /// HOME, USER, LOGNAME, SHELL and a plain PATH
    #[arg(long, value_name = "LIST", help_heading = FILES)]
    export: Vec<OsString>,

    /// After these jobs have finished; if one does not, this job fails
    #[arg(long, alias = "after-ok", value_name = "IDS", help_heading = WHEN)]
    after: Vec<String>,
    /// After these jobs have failed or been cancelled
    #[arg(long, value_name = "IDS", help_heading = WHEN)]
    after_fail: Vec<String>,
    /// After these jobs have ended in any way
    #[arg(long, value_name = "IDS", help_heading = WHEN)]
    after_any: Vec<String>,
    /// sbatch's form: afterok:ID, afternotok:ID, afterany:ID, aftercorr:ID, after:ID[+MINUTES] and
    /// singleton, joined by "," (all) or "?" (any)
    #[arg(short, long, value_name = "LIST", help_heading = WHEN)]
    dependency: Option<Dependency>,
    /// Not before this time: now+1h, 16:00, tomorrow, 2027-01-31T08:00
    #[arg(short, long, value_name = "TIME", value_parser = begin_time, help_heading = WHEN)]
    begin: Option<Time>,
    /// Not until `gm-ctl release`
    #[arg(short = 'H', long, help_heading = WHEN)]
    hold: bool,
    /// Higher starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = WHEN)]
    priority: Option<i32>,
    /// If it fails, try up to this many times more
    #[arg(long, value_name = "N", help_heading = WHEN)]
    retries: Option<u32>,
    /// Wait this long before each retry: minutes, or 30s
    #[arg(long, value_name = "TIME", value_parser = parse_seconds, help_heading = WHEN)]
    retry_delay: Option<u64>,
    /// Run it again if its node is lost; this also spares short tasks a sync each
    #[arg(long, overrides_with = "no_requeue", help_heading = WHEN)]
    requeue: bool,
    /// Never run it again after its node is lost, whatever the queue and --retries say
    #[arg(long, help_heading = WHEN)]
    no_requeue: bool,
}

/// `sbatch` takes a range, of which the least is what is needed.
fn least_nodes(text: &str) -> Result<NonZeroU32> {
    let span: crate::job::Span = text.parse()?;
    NonZeroU32::new(span.first).context("a job needs at least 1 node")
}

fn gres(text: &str) -> Result<Gpus> {
    match text.to_lowercase().split_once(':').unwrap_or((&text.to_lowercase(), "1")) {
        ("gpu", count) => count.parse(),
        ("none", _) => Ok(Gpus::default()),
        (other, _) => {
            bail!("{other:?} is no resource of a node, as gpu is; ask for a shared one with -r")
        }
    }
}

fn begin_time(text: &str) -> Result<Time> {
    begin::parse(text, &jiff::ZonedDateTime::now())
}

fn replace<T>(field: &mut Option<T>, given: Option<T>) {
    *field = given.or(field.take());
}

impl Options {
    /// Overrides what the description says with what was given.
    pub fn apply(&self, job: &mut Description) -> Result<()> {
        let path = |given: &Option<PathBuf>| given.clone().map(Bytes::from);
        replace(&mut job.name, self.job_name.clone());
        replace(&mut job.array, self.array.clone());
        replace(&mut job.queue, self.partition.clone());
        replace(&mut job.account, self.account.clone());
        replace(&mut job.wall_time_s, self.time);
        replace(&mut job.gpus, self.gpus.or(self.gres));
        replace(&mut job.stdin, path(&self.input));
        replace(&mut job.stdout, path(&self.output));
        replace(&mut job.stderr, path(&self.error));
        replace(&mut job.directory, path(&self.chdir));
        replace(&mut job.begin, self.begin);
        replace(&mut job.requeue, (self.requeue || self.no_requeue).then_some(self.requeue));
        let appends = self.open_mode.as_ref().map(|mode| mode.eq_ignore_ascii_case("append"));
        replace(
            &mut job.open_mode,
            appends.map(|it| if it { OpenMode::Append } else { OpenMode::Truncate }),
        );
        job.exclusive |= self.exclusive;
        job.hold |= self.hold;
        job.priority = self.priority.unwrap_or(job.priority);
        job.retries = self.retries.unwrap_or(job.retries);
        job.retry_delay_s = self.retry_delay.unwrap_or(job.retry_delay_s);
        self.apply_size(job)?;
        let memory = job.memory_mb.filter(|_| self.mem.or(self.mem_per_cpu).is_some());
        self.request.apply(job)?;
        replace(&mut job.memory_mb, memory);
        self.apply_export(job).map_err(|error| Usage(format!("--export: {error}")))?;
        self.apply_dependency(job).map_err(|error| Usage(error.to_string()).into())
    }

    fn apply_size(&self, job: &mut Description) -> Result<()> {
        let [each, processes, nodes] =
            [self.cpus_per_task, self.ntasks, self.nodes].map(|it| it.map(u32::from));
        replace(&mut job.nodes, nodes);
        if each.or(processes).is_some() || nodes > Some(1) {
            let before = job.cores.map(|cores| cores.div_ceil(job.processes.unwrap_or(1).max(1)));
            replace(&mut job.processes, processes);
            let cores =
                each.or(before).unwrap_or(1).checked_mul(job.processes.or(job.nodes).unwrap_or(1));
            job.cores = Some(cores.context("that many cores cannot be counted")?);
        }
        replace(
            &mut job.memory_mb,
            self.mem.map(|size| size.saturating_mul(job.nodes.unwrap_or(1).into())),
        );
        if let Some(size) = self.mem_per_cpu {
            job.memory_mb = Some(size.saturating_mul((*job.cores.get_or_insert(1)).into()));
        }
        Ok(())
    }

    fn apply_export(&self, job: &mut Description) -> Result<()> {
        job.clean_environment |= !self.export.is_empty();
        let items = self.export.iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        for item in items.filter(|item| !item.is_empty()) {
            let mut parts = item.splitn(2, |byte| *byte == b'=');
            let name = str::from_utf8(parts.next().unwrap_or_default())
                .context("a name is not UTF-8")?
                .trim();
            match parts.next() {
                None if name.eq_ignore_ascii_case("all") => job.clean_environment = false,
                None if name.eq_ignore_ascii_case("none") => {}
                value => {
                    drop(job.environment.insert(name.into(), value.map(|it| Bytes(it.into()))))
                }
            }
        }
        Ok(())
    }

    fn apply_dependency(&self, job: &mut Description) -> Result<()> {
        replace(&mut job.dependency, self.dependency.clone());
        let flags = [
            (Relation::Succeeded, &self.after),
            (Relation::Failed, &self.after_fail),
            (Relation::Ended, &self.after_any),
        ];
        for (relation, lists) in flags {
            // An empty list is allowed: workflow tools give one for a job without inputs.
            let words = lists.iter().flat_map(|list| list.split([',', ':', ' ', '\t', '\r', '\n']));
            for word in words.filter(|word| !word.is_empty()) {
                let dependency =
                    job.dependency.get_or_insert(Dependency { any: false, conditions: Vec::new() });
                ensure!(!dependency.any, "--after cannot be added to a dependency that uses \"?\"");
                dependency.conditions.push(Condition::After(relation, word.parse()?));
            }
        }
        Ok(())
    }
}
