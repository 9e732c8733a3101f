//! `#SBATCH`.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::Reading;
use super::options::{Given, Syntax};
use super::values::{self, OURS_TO_DO, USE_WAIT, count};
use super::words;
use crate::describe::size::{Each, TypedGpus};
use crate::describe::{begin, exports, mail};
use crate::job::units::{parse_megabytes, parse_seconds};
use crate::job::{Exclusive, Needs, OpenMode};

pub const SYNTAX: Syntax = Syntax {
    switches: "--exclusive --get-user-env --help|-h --hold|-H --ignore-pbs --no-requeue --parsable \
        --oversubscribe|-s --quiet|-Q --requeue --test-only --usage --verbose|-v --version|-V --wait|-W",
    with_value: "--account|-A --array|-a --begin|-b --chdir|-D|--workdir --clusters|-M \
        --cpus-per-gpu --cpus-per-task|-c --dependency|-d --error|-e --export --export-file --gid \
        --gpus|-G --gpus-per-node --gpus-per-task --gres --input|-i --job-name|-J \
        --kill-on-invalid-dep --licenses|-L --mem --mem-per-cpu --mem-per-gpu --nodes|-N \
        --ntasks|-n --ntasks-per-gpu --ntasks-per-node|--tasks-per-node --open-mode --output|-o \
        --partition|-p --priority --signal --time|-t --uid --wrap --mail-type --mail-user \
        --mcs-label",
    with_two_values: "",
    attaches_values: true,
    eager_comments: true,
};

pub fn interpret(reading: &mut Reading, option: &Given) -> Result<()> {
    let (Reading { job, size, now, .. }, value) = (&mut *reading, option.value());
    match option.name {
        "--job-name" => job.name = values::name(value)?,
        "--partition" => job.queue = values::name(value)?,
        "--account" => job.account = values::name(value)?,
        "--array" => job.array = Some(value.parse()?),
        "--time" if value == "-1" => job.wall_time_s = Some(0),
        "--time" => job.wall_time_s = Some(parse_seconds(value)?),

        "--nodes" => size.nodes = Some(count(value)?),
        "--ntasks" => size.processes = Some(count(value)?),
        "--ntasks-per-node" => size.processes_each = Some((count(value)?, Each::Node)),
        "--ntasks-per-gpu" => size.processes_each = Some((count(value)?, Each::Gpu)),
        "--cpus-per-task" => size.cores = Some((count(value)?, Each::Process)),
        "--cpus-per-gpu" => size.cores = Some((count(value)?, Each::Gpu)),
        "--mem" => size.memory_mb = Some((parse_megabytes(value)?, Each::Node)),
        "--mem-per-cpu" => size.memory_mb = Some((parse_megabytes(value)?, Each::Core)),
        "--mem-per-gpu" => size.memory_mb = Some((parse_megabytes(value)?, Each::Gpu)),
        "--gpus" => size.gpus = Some((value.parse()?, Each::Job)),
        "--gpus-per-node" => size.gpus = Some((value.parse()?, Each::Node)),
        "--gpus-per-task" => size.gpus = Some((value.parse()?, Each::Process)),
        "--gres" => generic_resources(reading, option)?,
        "--exclusive" if value.is_empty() => job.exclusive = Exclusive::Node,
        // It means something to Slurm alone.
        "--exclusive" if value == "topo" => reading.pass(option),
        "--exclusive" => job.exclusive = value.parse()?,
        "--oversubscribe" => job.oversubscribe = true,
        "--mcs-label" => job.mcs_label = values::name(value)?,
        "--licenses" => job.resources = Some(Needs::from_licences(value)?),

        "--input" => job.stdin = Some(value.into()),
        "--output" => job.stdout = Some(value.into()),
        "--error" => job.stderr = Some(value.into()),
        "--chdir" => job.directory = Some(value.into()),
        "--open-mode" => {
            job.open_mode = Some(match value.to_lowercase().as_str() {
                "a" | "append" => OpenMode::Append,
                "t" | "truncate" => OpenMode::Truncate,
                _ => bail!("write append or truncate"),
            })
        }
        "--export" => exports::apply(words::items(value).iter().map(String::as_bytes), job)?,

        "--dependency" => job.dependency = Some(value.parse()?),
        "--begin" => job.begin = Some(begin::parse(value, now)?),
        "--hold" => job.hold = true,
        "--priority" => job.priority = values::priority(value)?,
        "--requeue" | "--no-requeue" => job.requeue = Some(option.name == "--requeue"),

        "--mail-user" => reading.mail_to(option),
        "--mail-type" => reading.mail_on(option, mail::types_sent),

        // These ask for what happens anyway.
        "--parsable" | "--quiet" | "--verbose" | "--ignore-pbs" => {}
        "--kill-on-invalid-dep" if value == "yes" => {}
        "--wait" => reading.ignore(&option.written, USE_WAIT),
        // The batch shell that would get the signal is gridmill's wrapper.
        "--signal" if value.split_once(':').is_some_and(|(to, _)| to.contains(['B', 'b'])) => {
            reading.ignore(&option.written, "only job steps can be signalled")
        }
        "" | "--signal" => reading.pass(option),
        _ => reading.ignore(&option.written, OURS_TO_DO),
    }
    Ok(())
}

fn generic_resources(reading: &mut Reading, option: &Given) -> Result<()> {
    let (mut gpus, mut others) = (Vec::new(), Vec::new());
    for item in option.value().split(',') {
        match TypedGpus::from_gres(item)? {
            Some(found) => gpus.push(found),
            None => others.push(item),
        }
    }
    match gpus.into_iter().at_most_one() {
        Ok(None) => reading.pass(option),
        Ok(Some(gpus)) => {
            reading.size.gpus = Some((gpus, Each::Node));
            // Slurm heeds one --gres, and that for the GPUs will be ours.
            for item in others {
                reading.ignore(item, "it cannot be asked for together with GPUs");
            }
        }
        Err(_) => bail!("a job can have only one type of GPU"),
    }
    Ok(())
}
