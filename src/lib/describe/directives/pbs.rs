//! `#PBS`, for PBS Professional, OpenPBS and Torque.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::Reading;
use super::files::{self, Stream};
use super::options::{Given, Syntax};
use super::values::{self, NOT_INTERACTIVE, OURS_TO_DO, USE_STAGING, USE_WAIT, count};
use super::words::{self, setting};
use crate::describe::mail;
use crate::describe::size::{Each, TypedGpus};
use crate::job::{Condition, Gpus, Relation};

pub const SYNTAX: Syntax = Syntax {
    switches: "-f -h -I -n -V -x -X -z",
    with_value: "-a -A -C -d -D -e -F -j -J -k -l -m -M -N -o -p -q -r -R -S -t -u -v -w -W",
    with_two_values: "",
    attaches_values: true,
    eager_comments: false,
};

pub fn interpret(reading: &mut Reading, option: &Given) -> Result<()> {
    let (job, value) = (&mut reading.job, option.value());
    match option.name {
        "-N" => job.name = values::name(value)?,
        "-q" => job.queue = values::name(value)?,
        "-A" => job.account = values::name(value)?,
        "-J" | "-t" => job.array = Some(value.parse()?),
        "-l" => words::items(value).iter().try_for_each(|item| resource(reading, item))?,
        "-n" => job.exclusive = true.into(),
        "-W" => {
            // The commas of a value, as in `depend=afterok:1,afterany:2`, begin no attribute.
            let attributes = words::items(value).into_iter().coalesce(|before, item| {
                if item.contains('=') {
                    Err((before, item))
                } else {
                    Ok(format!("{before},{item}"))
                }
            });
            attributes.into_iter().try_for_each(|item| attribute(reading, &item))?;
        }

        "-o" => job.stdout = Some(files::path(value)),
        "-e" => job.stderr = Some(files::path(value)),
        "-j" => {
            reading.joined = match value {
                "oe" => Some(Stream::Output),
                "eo" => Some(Stream::Error),
                "n" => None,
                _ => bail!("write oe, eo or n"),
            }
        }
        "-d" => job.directory = Some(files::path(value)),
        "-S" => reading.shell = value.split(',').find(|it| !it.contains('@')).map(str::to_owned),
        "-v" => reading.set_variables(value)?,

        "-a" => job.begin = Some(values::packed_instant(value, &reading.now)?),
        "-h" => job.hold = true,
        "-p" => job.priority = values::priority(value)?,
        "-r" => job.requeue = Some(values::yes_or_no(value)?),

        "-M" => reading.mail_to(option),
        "-m" => reading.mail_on(option, mail::letters),

        // These ask for what happens anyway.
        "-V" | "-f" | "-C" => {}
        "-k" if value == "n" || value.contains('d') => {}
        "-k" | "-R" => reading.ignore(&option.written, "output is written in place, and is kept"),
        "-I" | "-x" | "-X" => reading.ignore(&option.written, NOT_INTERACTIVE),
        "-F" => reading.ignore(&option.written, "give the arguments after the script's name"),
        "" => reading.pass(option),
        _ => reading.ignore(&option.written, OURS_TO_DO),
    }
    Ok(())
}

fn megabytes(text: &str) -> Result<u64> {
    let bytes = |unit: &str| match unit.strip_suffix(['w', 'W']) {
        Some(prefix) => Some(8.0 * values::multiplier(prefix, 1024.0)?),
        None => values::multiplier(unit.strip_suffix(['b', 'B']).unwrap_or(unit), 1024.0),
    };
    values::megabytes(text, bytes, "bytes, or 500mb or 8gb")
}

fn resource(reading: &mut Reading, item: &str) -> Result<()> {
    let (Reading { job, size, .. }, (name, value)) = (&mut *reading, setting(item));
    match name.to_lowercase().as_str() {
        "walltime" => {
            let units = [1, 60, 3600, 24 * 3600];
            job.wall_time_s = Some(values::seconds(value, &units, "[[H:]M:]S")?);
        }
        "select" | "nodes" => chunks(reading, value, name.eq_ignore_ascii_case("nodes"))?,
        "ncpus" => size.cores = Some((count(value)?, Each::Job)),
        "procs" => {
            size.processes = Some(count(value)?);
            size.cores = size.processes.map(|count| (count, Each::Job));
        }
        "mem" => size.memory_mb = Some((megabytes(value)?, Each::Job)),
        "pmem" => size.memory_mb = size.memory_mb.or(Some((megabytes(value)?, Each::Core))),
        "ngpus" | "gpus" => size.gpus = Some((value.parse()?, Each::Job)),
        "place" => {
            for part in value.split(':') {
                match part {
                    "excl" | "exclhost" => reading.job.exclusive = true.into(),
                    "pack" | "scatter" | "vscatter" => reading.is_packed = Some(part == "pack"),
                    "free" | "shared" => {}
                    _ => reading.ignore(format!("place={part}"), NO_PLACE),
                }
            }
        }
        _ => reading.pass_part("-l", item),
    }
    Ok(())
}

const NO_PLACE: &str = "gridmill writes its own request for nodes";

#[derive(Clone, Copy, Default, PartialEq)]
struct Chunk {
    cores: u64,
    processes: u64,
    memory_mb: u64,
    gpus: u64,
}

/// `select=2:ncpus=8:mem=4gb+1:ncpus=1`, or Torque's `nodes=2:ppn=8+big`.
fn chunks(reading: &mut Reading, text: &str, are_nodes: bool) -> Result<()> {
    let mut kinds = Vec::new();
    for kind in text.split('+') {
        let mut parts = kind.split(':').peekable();
        let copies = parts.next_if(|first| first.bytes().all(|byte| byte.is_ascii_digit()));
        let mut chunk = Chunk { cores: 1, processes: 1, ..Chunk::default() };
        for part in parts {
            let (name, value) = setting(part);
            let number =
                || value.parse::<u32>().map(u64::from).with_context(|| format!("in {part}"));
            match name.to_lowercase().as_str() {
                "ncpus" => chunk.cores = count(value)?.into(),
                "ppn" => (chunk.cores, chunk.processes) = (count(value)?.into(), number()?),
                "mpiprocs" => chunk.processes = number()?.max(1),
                "mem" => chunk.memory_mb = megabytes(value)?,
                "ngpus" | "gpus" => chunk.gpus = number()?,
                "ompthreads" => reading.set_variables(&format!("OMP_NUM_THREADS={}", number()?))?,
                _ => reading.ignore(part, NO_PLACE),
            }
        }
        kinds.push((u64::from(copies.map_or(Ok(1), count)?), chunk));
    }
    let total = |amount: fn(&Chunk) -> u64| {
        let amounts = kinds.iter().map(|(copies, chunk)| copies.saturating_mul(amount(chunk)));
        amounts.fold(0, u64::saturating_add)
    };
    let nodes = total(|_| 1);
    let is_even = kinds.iter().map(|(_, chunk)| chunk).all_equal();
    let (each, parts) = if is_even { (Each::Node, nodes) } else { (Each::Job, 1) };
    let narrow = |count: u64| u32::try_from(count).context("that many cannot be counted");
    let size = &mut reading.size;
    size.nodes = Some(narrow(nodes)?);
    size.cores = Some((narrow(total(|it| it.cores) / parts)?, each));
    let processes = narrow(total(|it| it.processes.min(it.cores)) / parts)?;
    (size.processes, size.processes_each) =
        if is_even { (None, Some((processes, each))) } else { (Some(processes), None) };
    if let memory @ 1.. = total(|it| it.memory_mb) {
        size.memory_mb = Some((memory / parts, each));
    }
    if let gpus @ 1.. = total(|it| it.gpus) {
        let count = Gpus::try_from((gpus / parts) as f64)?;
        size.gpus = Some((TypedGpus { count, kind: None }, each));
    }
    if are_nodes {
        reading.is_packed.get_or_insert(false);
    }
    if !is_even {
        reading.ignore("the difference between the chunks", "their sum is spread evenly");
    }
    Ok(())
}

/// Chunks count as nodes, unless they are to share one, or are single cores that may go anywhere.
pub fn settle(reading: &mut Reading) {
    let size = &mut reading.size;
    let are_loose = reading.is_packed.is_none() && size.cores == Some((1, Each::Node));
    let Some(chunks) = size.nodes.filter(|_| are_loose || reading.is_packed == Some(true)) else {
        return;
    };
    let in_all = |(count, each): (u32, Each)| match each {
        Each::Node => (count.saturating_mul(chunks), Each::Job),
        _ => (count, each),
    };
    size.nodes = (!are_loose || chunks == 1).then_some(1);
    size.cores = size.cores.map(in_all);
    size.processes = size.processes_each.take().map(|it| in_all(it).0).or(size.processes);
    if let Some((memory, each @ Each::Node)) = &mut size.memory_mb {
        (*memory, *each) = (memory.saturating_mul(chunks.into()), Each::Job);
    }
    if let Some((gpus, each @ Each::Node)) = &mut size.gpus
        && let Ok(all) = Gpus::try_from(gpus.count.count() * f64::from(chunks))
    {
        (gpus.count, *each) = (all, Each::Job);
    }
}

fn attribute(reading: &mut Reading, item: &str) -> Result<()> {
    match setting(item) {
        ("depend", list) => {
            for clause in list.split(',') {
                reading.wait_for(dependency(clause)?, false)?;
            }
        }
        ("max_run_subjobs", limit) => reading.throttle = Some(count(limit)?),
        ("block", _) => reading.ignore(item, USE_WAIT),
        ("stagein" | "stageout", _) => reading.ignore(item, USE_STAGING),
        ("sandbox", _) => reading.ignore(item, "for a directory of the job's own, give --scratch"),
        ("interactive", _) => reading.ignore(item, NOT_INTERACTIVE),
        ("umask", _) => reading.ignore(item, "a job has its submitter's umask"),
        _ => reading.pass_part("-W", item),
    }
    Ok(())
}

fn dependency(clause: &str) -> Result<Vec<Condition>> {
    let (kind, ids) = clause.split_once(':').unwrap_or((clause, ""));
    let relation = match kind.strip_suffix("array").unwrap_or(kind) {
        "after" | "afterstart" => Relation::Started { minutes: 0 },
        "afterok" => Relation::Succeeded,
        "afternotok" => Relation::Failed,
        "afterany" => Relation::Ended,
        _ => bail!("{kind:?} cannot be honoured; use after, afterok, afternotok or afterany"),
    };
    let after = |id: &str| {
        let is_server = |rest: &str| rest.starts_with(char::is_alphabetic);
        let id = id.split_once('.').filter(|(_, rest)| is_server(rest)).map_or(id, |(id, _)| id);
        Ok(Condition::After(relation, values::parent(id)?))
    };
    ids.split(':').map(after).collect()
}
