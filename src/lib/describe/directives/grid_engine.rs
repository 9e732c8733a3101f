//! `#$`.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Reading;
use super::files::{self, Stream};
use super::options::{Given, Syntax};
use super::values::{self, NOT_INTERACTIVE, OURS_TO_DO, USE_WAIT, yes_or_no};
use super::words;
use crate::describe::mail;
use crate::describe::size::Each;
use crate::job::{Condition, OpenMode, Relation};

pub const SYNTAX: Syntax = Syntax {
    switches: "-clear -cwd -h -hard -help -notify -soft -terse -V -verify",
    with_value: "-@ -a -A -b -C -e -hold_jid -hold_jid_ad -i -j -l -N -now -o -p -pty -q -r -S \
        -shell -sync -t -tc -v -w -wd -m -M",
    with_two_values: "-pe",
    attaches_values: false,
    eager_comments: true,
};

pub fn interpret(reading: &mut Reading, option: &Given) -> Result<()> {
    let (job, value) = (&mut reading.job, option.value());
    match option.name {
        "-soft" | "-hard" => reading.is_soft = option.name == "-soft",
        "-l" | "-q" if reading.is_soft => {
            reading.passed.push(format!("-soft {} -hard", option.written))
        }
        "-clear" => {
            let fresh = Reading::new(reading.dialect, reading.now.clone());
            let old = std::mem::replace(reading, fresh);
            (reading.own, reading.warnings, reading.line) = (old.own, old.warnings, old.line);
        }

        "-N" => job.name = values::name(value)?,
        "-q" => job.queue = Some(job.queue.iter().chain(&values::name(value)?).join(",")),
        "-A" => job.account = values::name(value)?,
        "-t" => job.array = Some(value.parse()?),
        "-tc" if value == "0" => reading.throttle = None,
        "-tc" => reading.throttle = Some(values::count(value)?),
        "-l" => words::items(value).iter().try_for_each(|item| resource(reading, item))?,
        "-pe" => slots(reading, &option.values[0], value)?,

        "-i" => job.stdin = Some(files::path(value)),
        "-o" | "-e" => {
            let stream = if option.name == "-o" { &mut job.stdout } else { &mut job.stderr };
            *stream = Some(files::path(value));
            job.open_mode = Some(OpenMode::Append);
        }
        "-j" => reading.joined = yes_or_no(value)?.then_some(Stream::Output),
        "-cwd" => job.directory = Some(".".into()),
        "-wd" => job.directory = Some(files::path(value)),
        "-S" => {
            let for_any_host = value.split(',').find(|shell| shell.find(':').unwrap_or(0) == 0);
            reading.shell = for_any_host.map(|shell| shell.trim_start_matches(':').into());
        }
        "-v" => reading.set_variables(value)?,

        "-hold_jid" | "-hold_jid_ad" => {
            let relation =
                if option.name == "-hold_jid" { Relation::Ended } else { Relation::Corresponding };
            let after = |text| Ok(Condition::After(relation, values::parent(text)?));
            reading.wait_for(value.split(',').map(after).collect::<Result<_>>()?, false)?;
        }
        "-a" => {
            // Without a year it is this one, and not the next in which that date is yet to come.
            let has_no_year = value.split('.').next().is_some_and(|digits| digits.len() == 8);
            let year = if has_no_year { reading.now.year().to_string() } else { String::new() };
            job.begin = Some(values::packed_instant(&(year + value), &reading.now)?);
        }
        "-h" => job.hold = true,
        "-p" => job.priority = values::priority(value)?,
        "-r" => job.requeue = Some(yes_or_no(value)?),

        "-M" => reading.mail_to(option),
        "-m" => reading.mail_on(option, mail::letters),

        // These ask for what happens anyway.
        "-V" | "-terse" | "-C" => {}
        "-w" if ["e", "w", "n"].contains(&value) => {}
        "-b" | "-now" | "-pty" | "-sync" if !yes_or_no(value)? => {}
        "-shell" if yes_or_no(value)? => {}
        "-sync" => reading.ignore(&option.written, USE_WAIT),
        "-pty" => reading.ignore(&option.written, NOT_INTERACTIVE),
        "-@" => reading.ignore(&option.written, "put the file's options in the script"),
        "" => reading.pass(option),
        _ => reading.ignore(&option.written, OURS_TO_DO),
    }
    Ok(())
}

/// Whether slots may be on several nodes is the site's affair, of which only the name tells.
fn slots(reading: &mut Reading, environment: &str, range: &str) -> Result<()> {
    let least = range.split([',', '-']).next().filter(|least| !least.is_empty());
    let slots = values::count(least.unwrap_or("1"))?;
    let spreads = ["mpi", "orte"].iter().any(|word| environment.to_lowercase().contains(word));
    reading.size.cores = Some((slots, Each::Job));
    reading.size.processes = spreads.then_some(slots);
    reading.parallel_environment = Some(environment.into());
    Ok(())
}

fn resource(reading: &mut Reading, item: &str) -> Result<()> {
    let (name, value) = words::setting(item);
    let is_unlimited = value.eq_ignore_ascii_case("infinity");
    match name {
        "h_rt" if is_unlimited => reading.job.wall_time_s = Some(0),
        "h_rt" => {
            const FORM: &str = "H:M:S or seconds";
            ensure!(value.matches(':').count() != 1, "{value:?} could be H:M or M:S; write {FORM}");
            reading.job.wall_time_s = Some(values::seconds(value, &[1, 60, 3600], FORM)?);
        }
        "h_vmem" if is_unlimited => reading.size.memory_mb = None,
        "h_vmem" => {
            let bytes = |unit: &str| {
                let prefix = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
                let is_decimal = prefix.starts_with(char::is_lowercase);
                values::multiplier(prefix, if is_decimal { 1000.0 } else { 1024.0 })
            };
            let size = values::megabytes(value, bytes, "bytes, or 500M or 8G")?;
            reading.size.memory_mb = Some((size, Each::Core));
        }
        // At some sites it only marks the nodes that have one.
        "gpu" | "gpus" if value.starts_with(|c: char| c.is_ascii_digit()) => {
            reading.size.gpus = Some((value.parse()?, Each::Job));
        }
        "exclusive" | "excl" => {
            reading.job.exclusive = (value.is_empty() || yes_or_no(value)?).into()
        }
        _ => reading.pass_part("-l", item),
    }
    Ok(())
}
