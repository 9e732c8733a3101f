//! `#BSUB`.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::Reading;
use super::options::{Given, Syntax};
use super::values::{self, NOT_INTERACTIVE, OURS_TO_DO, USE_STAGING, USE_WAIT, count};
use super::words::{self, setting};
use crate::describe::size::{Each, TypedGpus};
use crate::describe::{exports, mail};
use crate::job::units::parse_megabytes;
use crate::job::{Condition, Needs, OpenMode, Per, Relation, State};

/// The options that are passed on are listed where they could be taken for one of ours with its
/// value attached: `-ext` is not `-e xt`.
pub const SYNTAX: Syntax = Syntax {
    switches: "-h -H -I|-Ip|-Is|-IS|-ISp|-ISs|-IX|-XF|-tty -K -r -rn -V -x -Zs -rnc|-ul -B -N -Ne",
    with_value: "-b -cwd -e -eo -env -f -gpu -i|-is -J -json|-jsdl|-jsdl_strict|-yaml|-pack -L -M -n \
        -nnodes -o -oo -outdir -P -q -Q -R -u -w -W \
        -We|-wa|-wt|-ext|-extsched|-eptl|-network|-notify|-freq|-Jd|-Lp|-rcacct",
    with_two_values: "",
    attaches_values: true,
    eager_comments: false,
};

/// In `rusage`, LSF's own measures of a host, which are no shared resources.
const HOST_RESOURCES: [&str; 12] =
    ["tmp", "swp", "swap", "scratch", "ut", "pg", "io", "ls", "it", "r15s", "r1m", "r15m"];
const GPU_RESOURCES: [&str; 3] = ["ngpus_physical", "ngpus_excl_p", "ngpus_shared"];

pub fn interpret(reading: &mut Reading, option: &Given) -> Result<()> {
    let (Reading { job, size, now, .. }, value) = (&mut *reading, option.value());
    match option.name {
        "-J" => {
            let (name, indexes) = value.split_at(value.find('[').unwrap_or(value.len()));
            job.name = Some(name.to_owned()).filter(|name| !name.is_empty());
            job.array = (!indexes.is_empty()).then(|| indexes.parse()).transpose()?;
        }
        "-q" => job.queue = values::name(&value.split_whitespace().join(","))?,
        "-P" => job.account = values::name(value)?,
        "-W" => {
            // After a slash comes the host that the limit was measured on.
            let limit = value.split('/').next().unwrap_or(value);
            job.wall_time_s = Some(values::seconds(limit, &[60, 3600], "minutes or H:M")?);
        }

        "-n" => {
            let slots = count(value.split(',').next().unwrap_or(value))?;
            (size.processes, size.cores) = (Some(slots), Some((slots, Each::Job)));
        }
        "-nnodes" => size.nodes = Some(count(value)?),
        "-R" => requirement(reading, value)?,
        "-M" => {
            let size = parse_megabytes(value.trim_end_matches('!'))?;
            let size = value.contains(char::is_alphabetic).then_some(size);
            reading.memory_limit = Some((reading.line, option.written.clone(), size));
        }
        "-gpu" => gpus(reading, value)?,
        "-x" => job.exclusive = true.into(),

        "-i" => job.stdin = Some(value.into()),
        "-o" | "-oo" | "-e" | "-eo" => {
            let stream =
                if option.name.starts_with("-o") { &mut job.stdout } else { &mut job.stderr };
            *stream = Some(value.into());
            if option.name.len() == 2 {
                job.open_mode = Some(OpenMode::Append);
            }
        }
        "-cwd" => job.directory = Some(value.into()),
        "-env" => {
            let items = words::items(value);
            let (left_out, kept): (Vec<_>, Vec<_>) =
                items.iter().partition(|it| it.starts_with('~'));
            exports::apply(kept.into_iter().map(String::as_bytes), job)?;
            left_out.iter().for_each(|item| reading.ignore(item, "name the variables to keep"));
        }

        "-w" => dependency(reading, value)?,
        "-b" => {
            let fields =
                value.rsplit(':').map(|field| field.parse().ok()).collect::<Option<Vec<_>>>();
            let begin = fields.and_then(|fields| values::next_instant(&fields, 0, now));
            job.begin = Some(begin.context("write [[[YEAR:]MONTH:]DAY:]HOUR:MINUTE")?);
        }
        "-H" => job.hold = true,
        "-r" | "-rn" => job.requeue = Some(option.name == "-r"),

        "-u" => reading.mail_to(option),
        "-B" | "-N" | "-Ne" => {
            let states = match option.name {
                "-B" => &[State::Running],
                "-N" => mail::ANY_END,
                _ => mail::BAD_END,
            };
            mail::send_also_on(job, states);
            reading.pass(option);
        }

        "-K" => reading.ignore(&option.written, USE_WAIT),
        "-I" => reading.ignore(&option.written, NOT_INTERACTIVE),
        "-f" => reading.ignore(&option.written, USE_STAGING),
        "-Q" => reading.ignore(&option.written, "to run a failed job again, give --retries"),
        "-L" => reading.ignore(&option.written, "for a login shell, begin with #!/bin/bash -l"),
        "" | "-We" | "-rnc" => reading.pass(option),
        _ => reading.ignore(&option.written, OURS_TO_DO),
    }
    Ok(())
}

/// What LSF makes of memory depends on the site, so the user is told what it is taken for.
pub fn settle(reading: &mut Reading) {
    if let Some(line) = reading.vague_memory.filter(|_| reading.size.processes > Some(1)) {
        reading.warnings.push(format!(
            "line {line}: mem is taken for the whole job; end it in /job or /task to say which is meant"
        ));
    }
    let Some((line, written, size)) = reading.memory_limit.take() else { return };
    reading.line = line;
    match (size, &mut reading.size.memory_mb) {
        (None, None) => reading.passed.push(written),
        (None, Some(_)) => reading.ignore(written, "it has no unit, so rusage sets the limit"),
        (Some(limit), None) => reading.size.memory_mb = Some((limit, Each::Job)),
        // Memory is one amount here, and the job was allowed the greater.
        (Some(limit), Some((reserved, _))) => *reserved = limit.max(*reserved),
    }
}

/// Takes what it can from `rusage` and `span`. The other sections choose among LSF's hosts.
fn requirement(reading: &mut Reading, text: &str) -> Result<()> {
    ensure!(!text.contains('{'), "a job can have only one requirement for all its slots");
    let (mut left, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').context("a ] is missing")?;
        let before = before.trim_end();
        let lead = before.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let keyword = &before[lead.len()..];
        let unread = match keyword.to_lowercase().as_str() {
            "rusage" => usage(reading, &inside.replace(' ', ""))?,
            "span" => span(reading, inside)?,
            _ => inside.into(),
        };
        left.push_str(lead);
        if !unread.is_empty() {
            left.push_str(&format!("{keyword}[{unread}]"));
        }
        rest = after;
    }
    left.push_str(rest);
    if !left.trim().is_empty() {
        reading.pass_part("-R", left.trim());
    }
    Ok(())
}

/// Gives what it does not understand.
fn span(reading: &mut Reading, inside: &str) -> Result<String> {
    match setting(inside) {
        ("hosts", "-1") => {}
        ("hosts", hosts) => reading.size.nodes = Some(count(hosts)?),
        ("ptile", slots) if !slots.contains(['!', ':']) => {
            reading.size.processes_each = Some((count(slots)?, Each::Node));
            // Without -n, a job has one slot however many would fit.
            reading.size.processes.get_or_insert(1);
        }
        _ => return Ok(inside.into()),
    }
    Ok(String::new())
}

/// Gives what concerns LSF's hosts.
fn usage(reading: &mut Reading, inside: &str) -> Result<String> {
    let (mut choices, mut for_lsf) = (Vec::new(), Vec::new());
    for choice in inside.split("||") {
        let mut groups = Vec::new();
        for group in choice.split(',') {
            let mut shared = Vec::new();
            for item in group.split(':') {
                match setting(item) {
                    (name, _) if HOST_RESOURCES.contains(&name) => for_lsf.push(item),
                    (name, count) if GPU_RESOURCES.contains(&name) => {
                        reading.size.gpus = Some(gpu_count(count)?)
                    }
                    _ => shared.push(item),
                }
            }
            if shared.iter().any(|item| !["duration", "decay"].contains(&setting(item).0)) {
                groups.push(shared.join(":"));
            }
        }
        choices.push(groups.join(","));
    }
    let (needs, memory) =
        choices.iter().unique().join("||").parse::<Needs>()?.split_off_memory()?;
    if let Some(memory) = memory {
        reading.size.memory_mb =
            Some((memory.amount.units() as u64, each(memory.per.unwrap_or_default())));
        reading.vague_memory = memory.per.is_none().then_some(reading.line);
    }
    let all = reading.job.resources.take().unwrap_or_default().and(&needs)?;
    reading.job.resources = Some(all).filter(|all| !all.is_empty());
    Ok(for_lsf.iter().unique().join(":"))
}

fn each(per: Per) -> Each {
    match per {
        Per::Job => Each::Job,
        Per::Host => Each::Node,
        Per::Core => Each::Core,
    }
}

/// `2`, which is for each host, or `2/task`.
fn gpu_count(text: &str) -> Result<(TypedGpus, Each)> {
    let (count, per) = text.split_once('/').unwrap_or((text, "host"));
    let per = each(per.parse()?);
    Ok((count.parse()?, if per == Each::Core { Each::Process } else { per }))
}

fn gpus(reading: &mut Reading, text: &str) -> Result<()> {
    let ((mut gpus, mut per), mut kind) = (gpu_count("1")?, None);
    for part in text.split(':') {
        match setting(part) {
            ("num", count) => (gpus, per) = gpu_count(count)?,
            ("gmodel", model) => kind = values::name(model)?,
            ("-", _) => {}
            _ => reading.ignore(part, "only the number and the model of GPUs can be asked for"),
        }
    }
    reading.size.gpus = Some((TypedGpus { kind, ..gpus }, per));
    Ok(())
}

/// `done(7) && ended("fit")`, or the same with `||`.
fn dependency(reading: &mut Reading, text: &str) -> Result<()> {
    let any = text.contains("||");
    ensure!(!(any && text.contains("&&")), "a dependency cannot use both && and ||");
    let condition = |term: &str| {
        let term = term.trim_matches(['(', ')', ' ']);
        let (kind, parent) = term.split_once('(').unwrap_or(("done", term));
        let relation = match kind.trim() {
            "done" | "post_done" => Relation::Succeeded,
            "ended" => Relation::Ended,
            "exit" => Relation::Failed,
            "started" => Relation::Started { minutes: 0 },
            _ => bail!("{kind:?} cannot be honoured; use done, ended, exit or started"),
        };
        ensure!(!parent.contains([',', '!']), "{term:?} cannot be honoured; name only a job");
        let parent = parent.trim_matches(['"', '\'', ' ']);
        Ok(match parent.strip_suffix("[*]") {
            Some(array) if relation == Relation::Succeeded => {
                Condition::After(Relation::Corresponding, values::parent(array)?)
            }
            array => Condition::After(relation, values::parent(array.unwrap_or(parent))?),
        })
    };
    let terms = text.split(if any { "||" } else { "&&" });
    reading.wait_for(terms.map(condition).collect::<Result<_>>()?, any)
}
