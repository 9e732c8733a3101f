//! What the attributes of xRSL mean. Bare periods are minutes as users write it, and seconds
//! as clients post it.

mod syntax;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::grid_job::{self, ENDS, GridJob, input_stream, output_stream};
use super::reading::Reading;
use super::vocabulary::Use::{Ignored, Read, Refused};
use super::vocabulary::{self as words, Vocabulary, same, set};
use super::{mistake, places, values};
use crate::describe::size::Each;
use crate::job::units::parse_megabytes;
use crate::job::{Caching, Input, Output, State};
use syntax::{Relation, Value};

/// A second of these is an error, where of most others the last wins.
const SINGLE: &str = "executable arguments stdin stdout stderr jobName";
/// Each of these adds to the earlier ones.
const REPEATED: &str = "inputFiles outputFiles environment runTimeEnvironment notify executables middleware opsys architecture cluster";
/// These take any operator.
const COMPARED: &str = "runTimeEnvironment middleware opsys architecture";
/// A bound on these is read as the amount.
const AMOUNTS: &str = "memory disk count countPerNode wallTime cpuTime gridTime lifeTime";

#[derive(Default)]
struct Job {
    grid: GridJob,
    joins: bool,
    cache: Caching,
    grid_time_s: Option<u64>,
    executables: Vec<String>,
}

const ATTRIBUTES: &Vocabulary<Job, Relation> = &[
    ("executable", Read(|it, r, _| set(&mut it.grid.job.executable, r.text()?))),
    ("arguments", Read(arguments)),
    ("stdin", Read(|it, r, _| set(&mut it.grid.job.stdin, input_stream(r.text()?)?))),
    ("stdout", Read(|it, r, _| set(&mut it.grid.job.stdout, output_stream(r.text()?)?))),
    ("stderr", Read(|it, r, _| set(&mut it.grid.job.stderr, output_stream(r.text()?)?))),
    ("join", Read(|it, r, _| set(&mut it.joins, values::truth(r.text()?)?))),
    ("inputFiles", Read(inputs)),
    ("outputFiles", Read(outputs)),
    ("executables", Read(|it, r, _| r.strings().map(|names| it.executables.extend(names)))),
    ("cache", Read(|it, r, _| set(&mut it.cache, places::caching(r.text()?)?))),
    (
        "wallTime maxWallTime maxTime",
        Read(|it, r, to| set(&mut it.grid.job.wall_time_s, r.period(to)?)),
    ),
    ("cpuTime maxCpuTime", Read(|it, r, to| set(&mut it.grid.job.cpu_time_s, r.period(to)?))),
    ("gridTime", Read(|it, r, to| set(&mut it.grid_time_s, r.period(to)?))),
    ("lifeTime", Read(|it, r, to| set(&mut it.grid.job.lifetime_s, r.period(to)?))),
    ("benchmarks", Read(benchmarks)),
    ("memory maxMemory minMemory", Read(memory)),
    ("count", Read(|it, r, _| set(&mut it.grid.slots, values::count(r.text()?)?))),
    ("countPerNode", Read(|it, r, _| set(&mut it.grid.slots_per_node, values::count(r.text()?)?))),
    ("hostCount", Read(|it, r, _| set(&mut it.grid.job.nodes, values::count(r.text()?)?))),
    (
        "exclusiveExecution",
        Read(|it, r, _| set(&mut it.grid.job.exclusive, values::truth(r.text()?)?)),
    ),
    ("queue", Read(|it, r, _| set(&mut it.grid.job.queue, r.label()?))),
    ("jobName", Read(|it, r, _| set(&mut it.grid.job.name, r.label()?))),
    ("project", Read(|it, r, _| set(&mut it.grid.job.account, r.label()?))),
    ("runTimeEnvironment", Read(runtime_environment)),
    ("environment", Read(environment)),
    ("notify", Read(notify)),
    ("priority", Read(|it, r, to| it.grid.set_priority(r.text()?, (r.at, to)))),
    ("startTime", Read(|it, r, to| set(&mut it.grid.job.begin, values::time(r.text()?, &to.now)?))),
    ("dryRun", Read(|_, r, _| values::refuse_dry_run(r.text()?))),
    ("gmlog", Ignored(words::NO_LOG)),
    ("rerun", Ignored(words::RERUN_FREELY)),
    ("disk", Ignored(words::NO_DISK)),
    ("acl", Ignored(words::NOT_SHARED)),
    ("jobReport", Ignored(words::NO_REPORT)),
    ("credentialServer", Ignored(words::OWN_CREDENTIALS)),
    (
        "delegationId",
        Read(|it, r, to| {
            set(&mut it.grid.delegation, to.delegation((r.at, "delegationId"), r.text()?)?)
        }),
    ),
    ("ftpThreads", Ignored("the site decides how many transfers run at once")),
    (
        "architecture opsys middleware nodeAccess cluster resourceManagerContact",
        Ignored(words::NO_BROKER),
    ),
    (
        "replicaCollection hostName clientSoftware clientXrsl saveState jobId",
        Ignored("it has no effect in ARC either"),
    ),
    (
        "jobType label gramMyJob fileCleanUp gassCache remoteIoUrl scratchDir subjobCommsType \
         subjobStartType",
        Ignored("it is for Globus"),
    ),
    ("fileStageIn fileStageInShared fileStageOut", Refused("use inputFiles and outputFiles")),
    ("directory", Refused("the job runs in a directory of its own")),
    ("libraryPath", Refused("set LD_LIBRARY_PATH in environment")),
    ("action", Read(action)),
];

pub fn read(text: &str, reading: &mut Reading) -> Result<()> {
    syntax::parse(text, reading, |start, relations, reading| {
        let job = job(start, relations, reading);
        reading.add_outcome(start, job)
    })
}

fn job(start: usize, relations: &[Relation], reading: &mut Reading) -> Result<GridJob> {
    let (mut job, mut seen) = (Job::default(), HashSet::new());
    for relation @ Relation { at, name, operator, .. } in relations {
        let among = |names: &'static str| names.split(' ').find(|it| same(it, name));
        let refuse = |message| Err(mistake::at(*at, message));
        if !words::is_known(ATTRIBUTES, name) {
            let hint = words::hint(ATTRIBUTES, name);
            return refuse(format!("unknown attribute {name:.100?}{hint}"));
        }
        if !seen.insert(String::from_iter(words::letters(name))) && among(REPEATED).is_none() {
            if among(SINGLE).is_some() {
                return refuse(format!("{name:.100} is given twice"));
            }
            reading.warn_of_repeat(*at, name);
        }
        let is_bound = *operator != "!=" && among(AMOUNTS).is_some();
        if *operator != "=" && !is_bound && among(COMPARED).is_none() {
            return refuse(format!("{name:.100} takes \"=\", not {operator:?}"));
        }
        words::apply(ATTRIBUTES, (name, *at), relation, &mut job, reading)?;
    }
    let blamed = |name| relations.iter().rfind(|it| same(&it.name, name)).map_or(start, |it| it.at);
    for (name, settle) in SETTLED_LAST {
        mistake::within(blamed(name), name, settle(&mut job))?;
    }
    Ok(job.grid)
}

type Settle = fn(&mut Job) -> Result<()>;

/// These depend on other attributes, which may come after them.
const SETTLED_LAST: [(&str, Settle); 5] = [
    ("join", join),
    ("cache", cache),
    ("executables", executables),
    ("gridTime", grid_time),
    ("countPerNode", |it| {
        ensure!(it.grid.slots_per_node <= it.grid.slots, "it needs a count of at least as many");
        Ok(())
    }),
];

fn join(it: &mut Job) -> Result<()> {
    let job = &mut it.grid.job;
    if it.joins {
        ensure!(job.stdout.is_some(), "it needs a stdout");
        ensure!(job.stderr.is_none() || job.stderr == job.stdout, "stderr names another file");
        job.stderr = job.stdout.clone();
    }
    Ok(())
}

fn cache(it: &mut Job) -> Result<()> {
    if it.cache != Caching::Yes {
        let undecided = it.grid.job.inputs.iter_mut().filter(|file| file.cache == Caching::Yes);
        undecided.for_each(|file| file.cache = it.cache);
    }
    Ok(())
}

fn executables(it: &mut Job) -> Result<()> {
    let plain = |name: &[u8]| name.strip_prefix(b"./").unwrap_or(name).to_vec();
    let mut wanted: HashSet<_> = it.executables.iter().map(|it| plain(it.as_bytes())).collect();
    for file in &mut it.grid.job.inputs {
        file.executable |= wanted.remove(&plain(&file.name.0));
    }
    // The program is an input whether it is listed or not.
    wanted.remove(&plain(&it.grid.job.executable.0));
    match wanted.into_iter().min() {
        Some(name) => bail!("{:.100?} is not in inputFiles", String::from_utf8_lossy(&name)),
        None => Ok(()),
    }
}

fn grid_time(it: &mut Job) -> Result<()> {
    let job = &mut it.grid.job;
    if let Some(seconds) = it.grid_time_s {
        let is_alone = job.cpu_time_s.or(job.wall_time_s).is_none();
        ensure!(is_alone, "it cannot be given with cpuTime or wallTime");
        job.cpu_time_s = Some(seconds);
        job.wall_time_s = Some(seconds.saturating_mul(it.grid.slots.unwrap_or(1).into()));
    }
    Ok(())
}

fn texts(values: &[Value]) -> Result<Vec<&str>> {
    let texts = values.iter().map(|value| match value {
        Value::Text(text) => Ok(text.as_str()),
        Value::List(at, _) => Err(mistake::at(*at, "expected a value or \")\", not a list")),
    });
    texts.collect()
}

impl Relation {
    fn text(&self) -> Result<&str> {
        match texts(&self.values)?[..] {
            [text] => Ok(text),
            [] => bail!("it has no value"),
            _ => bail!("it takes one value; put one that has spaces in quotes"),
        }
    }

    fn label(&self) -> Result<Option<String>> {
        Ok(Some(self.text()?.to_owned()).filter(|text| !text.is_empty()))
    }

    fn strings(&self) -> Result<Vec<String>> {
        Ok(texts(&self.values)?.into_iter().map(String::from).collect())
    }

    /// `(wallTime=2 hours)` has only one meaning, even without its quotes.
    fn period(&self, reading: &Reading) -> Result<u64> {
        values::period(&texts(&self.values)?.join(" "), reading.bare_unit_s())
    }

    fn each_list(&self, mut read: impl FnMut(usize, &[&str]) -> Result<()>) -> Result<()> {
        self.values.iter().try_for_each(|value| match value {
            Value::List(at, items) => mistake::within(*at, &self.name, read(*at, &texts(items)?)),
            Value::Text(text) => bail!("it takes lists in brackets, not {text:.100?}"),
        })
    }
}

fn action(_: &mut Job, relation: &Relation, reading: &mut Reading) -> Result<()> {
    let why = "action cannot be honoured: a client has rewritten this for ARC's server; submit the original";
    if reading.posted.is_some() { Ok(()) } else { Err(mistake::at(relation.at, why)) }
}

fn arguments(it: &mut Job, relation: &Relation, _: &mut Reading) -> Result<()> {
    it.grid.job.arguments = texts(&relation.values)?.into_iter().map(Into::into).collect();
    Ok(())
}

fn memory(it: &mut Job, relation: &Relation, _: &mut Reading) -> Result<()> {
    let megabytes = parse_megabytes(&texts(&relation.values)?.join(" "))?;
    set(&mut it.grid.memory_mb, (megabytes, Each::Core))
}

fn file<'a>(items: &[&'a str]) -> Result<(&'a str, &'a str, Vec<places::Setting>)> {
    let [name, place, options @ ..] = items else {
        bail!("write (NAME URL), or (NAME \"\") for a file of your own");
    };
    Ok((name, place, options.iter().map(|it| places::setting(it)).collect::<Result<_>>()?))
}

fn inputs(it: &mut Job, relation: &Relation, reading: &mut Reading) -> Result<()> {
    relation.each_list(|at, items| {
        let (name, source, options) = file(items)?;
        let mut file = Input { name: name.into(), ..Input::default() };
        grid_job::add_source(&mut file, source, options, (at, reading))?;
        it.grid.add_input(file)
    })
}

fn outputs(it: &mut Job, relation: &Relation, reading: &mut Reading) -> Result<()> {
    relation.each_list(|at, items| {
        let (written, target, options) = file(items)?;
        let name = written.strip_prefix('@').unwrap_or(written);
        let mut file = Output { name: name.into(), list: name != written, ..Output::default() };
        grid_job::set_target(&mut file, target, options, (at, reading))?;
        // People repeat the name, as they do for inputs, and mean that it is kept.
        file.target.take_if(|_| target.trim().is_empty() || target == written);
        it.grid.add_output(file)
    })
}

fn environment(it: &mut Job, relation: &Relation, _: &mut Reading) -> Result<()> {
    relation.each_list(|_, items| match items {
        [name, value] => it.grid.set_variable(name, value),
        _ => bail!("write each variable as (NAME value)"),
    })
}

fn runtime_environment(it: &mut Job, relation: &Relation, _: &mut Reading) -> Result<()> {
    let mut words = relation.strings()?.into_iter();
    let name = words.next().context("it has no value")?;
    let operator = if relation.operator == "=" { "" } else { relation.operator };
    it.grid.need(format!("{operator}{}", name.trim()), words.collect())
}

fn benchmarks(it: &mut Job, relation: &Relation, reading: &mut Reading) -> Result<()> {
    let mut first = None;
    relation.each_list(|_, items| {
        let [_, _, period] = items else { bail!("write each as (NAME value period)") };
        first.get_or_insert(values::period(period, reading.bare_unit_s())?);
        Ok(())
    })?;
    reading.warn_with(relation.at, "benchmarks", || "gives a CPU time that is not scaled".into());
    set(&mut it.grid.job.cpu_time_s, first)
}

fn notify(it: &mut Job, relation: &Relation, reading: &mut Reading) -> Result<()> {
    for request in texts(&relation.values)? {
        let mut words = request.split_whitespace().peekable();
        let flags = words.next_if(|word| !word.contains('@')).unwrap_or("be");
        ensure!(words.peek().is_some(), "{request:.100?} has no mail address");
        let mut states = Vec::new();
        for flag in flags.to_lowercase().chars().collect::<HashSet<_>>() {
            match flag {
                'b' => states.push(State::Preparing),
                'q' => states.push(State::Queued),
                'f' => states.push(State::Finishing),
                'e' => states.extend(ENDS),
                'c' => states.push(State::Cancelled),
                'd' => reading.ignore(relation.at, "notify's d", "cleaning a job sends no mail")?,
                _ => bail!("{flags:.100?} is neither an address nor flags out of bqfecd"),
            }
        }
        words.try_for_each(|address| it.grid.notify(address, &states))?;
    }
    Ok(())
}
