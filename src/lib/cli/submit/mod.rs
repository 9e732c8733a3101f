//! `submit`: its flags, submitting on this host, and what happens once jobs are accepted.

mod abroad;
mod job_script;
mod named_parents;
mod options;
mod packing;
mod prepare;
mod sandbox;
mod sources;
mod staged;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueHint};
use nix::sys::signal::Signal;

use super::follow::{self, Tail};
use super::gm_wait::Waiter;
use super::output::Console;
use super::table::Table;
use super::venues::Venue;
use super::{Parse, Place, Usage};
use crate::describe::size::Size;
use crate::job::{Bytes, Description, JobId, counted};
use crate::site::{self, Action, Draft, Selection, Site, Submission};
use crate::sys::host;
use crate::sys::wait::Signals;
use options::Options;
use prepare::Preparer;
use sources::{descriptions, read_limited, read_lines};

const INTERRUPTIONS: [Signal; 2] = [Signal::SIGINT, Signal::SIGTERM];
/// A longer one would swamp the table.
const SHOWN_SCRIPT_BYTES: usize = 80;

/// Submit a job, and print its id
///
/// Once the id is printed, the job survives any crash and loss of power. It runs in the directory
/// and environment that it was submitted from; show(1) tells where its output is. A manager is
/// started if none runs.
///
/// COMMAND is a path, or a name on PATH or in this directory, and options end there. It runs in
/// place with its arguments untouched. A script is copied at submission instead if it comes from
/// standard input or --script, has batch directives, was saved with CRLF, or is text without
/// execute permission. One with no #! line runs under /bin/sh.
///
/// A script's #SBATCH, #BSUB, #PBS or #$ lines are read as their own system reads them, and it
/// gets that system's variables, such as SLURM_ARRAY_TASK_ID, in any queue. Lines that begin with
/// #GM hold flags of this command. Flags override #GM lines, which override the others.
///
/// File names may hold %j (the id), %A (the job number), %a (the task index; %4a pads it), %x (the
/// name), %u (the user), %N (the node) and %%. Missing directories in a relative name are made.
///
/// At a remote site the job runs in a directory of its own, with only the variables that --export
/// names. Its local program and inputs are sent along, gm-get fetches its outputs, and its id looks
/// like 7@north. Of several sites it goes to the one that can run it soonest.
///
/// gridmill(7) describes the variables that a job is given, and the descriptions that -f reads.
#[derive(Parser, Default)]
#[command(name = "submit", version, args_override_self = true, after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The program or script and its arguments; with none, a script is read from standard input
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Run this line with /bin/sh
    #[arg(long, value_name = "LINE", group = "source")]
    wrap: Option<OsString>,
    /// Copy this script now, so that later edits do not matter; operands are its arguments
    #[arg(long, value_name = "FILE", group = "source")]
    script: Option<PathBuf>,
    /// Read jobs in JSON, xRSL, ADL, JSDL or JDL, all accepted or none ("-" is standard input);
    /// flags override them
    #[arg(short, long, value_name = "FILE", group = "source", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Make an array with a task for each line that is not blank; a task gets its line as the last
    /// argument and in GRIDMILL_LINE
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// Print the id, wait, and exit with the job's status (128 + signal); Ctrl-C leaves the job
    #[arg(short = 'W', long, group = "then")]
    wait: bool,
    /// Like --wait, but print the job's output instead of its id; Ctrl-C cancels the job
    #[arg(long, group = "then", conflicts_with = "json")]
    attach: bool,
    /// Print each job as understood, without checking it against the site or submitting it; of
    /// several sites, say which would get it
    #[arg(long, group = "then")]
    dry_run: bool,
    /// Print an object for each job
    #[arg(long)]
    json: bool,
    /// Print the bare id, which is the default; for sbatch's sake
    #[arg(long, overrides_with = "json")]
    parsable: bool,
    /// Choose among the sites of this registry, which is a directory, an address or a saved site
    #[arg(long, value_name = "DIR|URL", conflicts_with = "dir", display_order = 901)]
    registry: Option<OsString>,
    /// What to leave with a remote site, for the job and its transfers; `gm-ctl renew` renews it
    /// [default: your proxy, if you have one and the job has secure URLs or ENV/PROXY]
    #[arg(long, value_name = "WHAT", ignore_case = true, display_order = 901)]
    delegate: Option<abroad::Delegate>,
    /// Make the call safe to repeat: while the job is kept, the same key gives the same id
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Say where the output will be, and why each site was chosen or passed over
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    options: Options,
}

impl Parse for Arguments {
    /// Setting up forty flags is a good part of a submission, and the commonest calls use none.
    fn from_command_line() -> Arguments {
        let mut words = std::env::args_os().skip(1).peekable();
        let wait = words.next_if(|word| word == "--wait" || word == "-W").is_some();
        if words.peek().is_none_or(|word| word.as_bytes().starts_with(b"-")) {
            return Arguments::parse();
        }
        Arguments { command: words.collect(), wait, ..Arguments::default() }
    }
}

const EXAMPLES: &str = "\
Examples:
  id=$(submit -J fit -c 4 --mem 8G -t 2h ./fit.sh data.csv)
  submit --array 1-1000%50 --after \"$id\" -o 'out/%A.%a.log' ./score.sh
  ls *.csv | submit --each-line - gzip
  submit --attach make test
  submit --site north,south --stage-in data --stage-out result ./fit.sh";

pub fn run(arguments: Arguments, console: &mut Console) -> Result<()> {
    let mut preparer = Preparer::new()?;
    let mut jobs = descriptions(&arguments, &mut preparer)?;
    let lines = arguments.each_line.as_deref().map(read_lines).transpose()?;
    for job in &mut jobs {
        options::apply(&[&arguments.options], Size::default(), job)?;
        job.lines = lines.clone().or(job.lines.take());
        // A description is complete as it stands.
        if arguments.file.is_none()
            && let Some(whole) = job_script::describe(job, &arguments.options, &mut preparer)?
        {
            *job = whole;
        }
    }
    match abroad::Candidates::of(&arguments, &mut jobs, console)? {
        Some(sites) => abroad::submit(sites, jobs, preparer, &arguments, console),
        None => submit_here(jobs, preparer, &arguments, console),
    }
}

fn submit_here(
    jobs: Vec<Description>,
    mut preparer: Preparer,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<()> {
    let away = || Usage("--delegate is for a remote site; here a job has your own files".into());
    ensure!(matches!(arguments.delegate, None | Some(abroad::Delegate::None)), away());
    let environment: Vec<(Bytes, Bytes)> =
        std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect();
    let open = || site::open(&arguments.place.own_path()?);
    let mut site = (!arguments.dry_run).then(open).transpose()?;
    let mut reaches = BTreeMap::new();
    let (several, mut drafts) = (jobs.len() > 1, Vec::with_capacity(jobs.len()));
    for mut job in jobs {
        let reach = match &mut site {
            Some(site) => Some(match reaches.entry((job.queue.clone(), job.dialect_of_queue())) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    *new.insert(site.reach(job.queue.clone(), job.dialect_of_queue())?)
                }
            }),
            None => None,
        };
        let remote_directory =
            reach.filter(|it| it.apart).map(|_| job.directory.clone().unwrap_or_default());
        let program = job
            .validate()
            .and_then(|()| preparer.anchor_staged_files(&mut job))
            .and_then(|()| reach.map_or(Ok(None), |reach| preparer.prepare(&mut job, reach)));
        let program = if several {
            program.with_context(|| format!("description {}", drafts.len() + 1))
        } else {
            program
        }?;
        if arguments.file.is_some() {
            preparer.warn_of_unread_directives(&job);
        }
        drafts.push(Draft { description: job, program, remote_directory });
    }
    let Some(mut venue) = site.map(Venue::local) else {
        warn(&preparer.warnings, console);
        return drafts
            .iter()
            .try_for_each(|draft| print_description(&draft.description, arguments.json, console));
    };

    // Before the job exists, so that no Ctrl-C can leave it running unattended.
    let signals = arguments.attach.then(|| Signals::catch(&INTERRUPTIONS)).transpose()?;
    if let (None, [Draft { description, .. }]) = (&arguments.file, &mut drafts[..])
        && description.directives.is_some()
    {
        preparer.warnings.extend(named_parents::resolve(description, &mut venue)?);
    }
    let submission = Submission {
        key: arguments.key.clone(),
        delegation: None,
        jobs: drafts,
        environment,
        umask: host::umask(),
        interactive: io::stderr().is_terminal(),
    };
    let receipt = venue.site.submit(submission)?;
    let ids: Vec<JobId> = receipt.jobs.map(JobId::whole).collect();
    let warnings = preparer.warnings.iter().chain(&receipt.warnings);
    announce(&mut venue, &ids, warnings, arguments, console)?;
    if let Some(signals) = signals {
        attach(&mut venue, &ids, &signals, console)?;
        venue.site = open()?;
    }
    conclude(&mut venue, ids, arguments, console)
}

fn announce<'a>(
    Venue { site, tag, link }: &mut Venue,
    ids: &[JobId],
    warnings: impl IntoIterator<Item = &'a String>,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<()> {
    for id in ids.iter().filter(|_| !arguments.attach) {
        if arguments.json {
            tag.json(console, &serde_json::json!({ "id": id, "job": id.job }))?;
        } else {
            writeln!(console, "{}", tag.on(id))?;
        }
    }
    let first = tag.on(ids[0]);
    match console.flush() {
        // Whoever closed the pipe still wants the job's own status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        flushed => flushed
            .with_context(|| format!("job {first} is accepted, but its id cannot be printed"))?,
    }
    warn(warnings, console);
    if arguments.verbose && link.is_none() {
        console.say(format_args!("job {first} writes to {}", site.inspect(ids[0])?.stdout));
    }
    Ok(())
}

fn conclude(
    venue: &mut Venue,
    ids: Vec<JobId>,
    arguments: &Arguments,
    console: &mut Console,
) -> Result<()> {
    if arguments.wait || arguments.attach {
        let mut waiter = Waiter::new(None, None);
        waiter.wait(venue, ids, console)?;
        console.status = waiter.conclude(console);
    }
    Ok(())
}

fn warn<'a>(warnings: impl IntoIterator<Item = &'a String>, console: &mut Console) {
    warnings.into_iter().for_each(|warning| console.say(format_args!("warning: {warning}")));
}

fn attach(
    Venue { site, tag, .. }: &mut Venue,
    ids: &[JobId],
    signals: &Signals,
    console: &mut Console,
) -> Result<()> {
    let cancel = |site: &mut dyn Site| {
        site.act(Action::Cancel, Selection::of(ids.iter().copied())).map(drop)
    };
    let (site, mut interrupts) = (&mut **site, 0);
    let mut tails = Tail::both();
    for id in ids {
        for task in follow::tasks_of(site, (*id).into(), console)? {
            tails.iter_mut().for_each(|tail| tail.begin_at(Some(1)));
            let followed = follow::follow(site, task, &mut tails, console, |site| {
                for _ in signals.received() {
                    interrupts += 1;
                    ensure!(
                        interrupts == 1,
                        "job {} is being cancelled; not waiting for that",
                        tag.on(id)
                    );
                    cancel(site)?;
                }
                Ok(())
            });
            // As a program in a pipeline dies when its reader has gone.
            followed.inspect_err(|_| drop(cancel(site)))?;
        }
    }
    Ok(())
}

fn print_description(job: &Description, as_json: bool, console: &mut Console) -> Result<()> {
    let job = Description { name: Some(job.name()), ..job.clone() };
    if as_json {
        return Ok(console.json(&job)?);
    }
    let mut table = Table::new(&["", ""], false);
    let fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(job)?)?;
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        match value.as_str() {
            Some(text) if key == "script" && text.len() > SHOWN_SCRIPT_BYTES => {
                table.cell(key).cell(counted(text.lines().count(), "line"))
            }
            Some(text) => table.cell(key).cell(text),
            None => table.cell(key).cell(value),
        };
    }
    Ok(table.write(console)?)
}
