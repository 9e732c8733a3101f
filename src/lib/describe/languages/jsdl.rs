//! What the elements of JSDL 1.0 mean, with its POSIX, HPC Profile and SPMD applications.

use anyhow::{Context, Result, ensure};

use super::grid_job::{self, GridJob, input_stream, output_stream};
use super::mistake;
use super::reading::Reading;
use super::values::{count, period, truth};
use super::vocabulary::Use::{Ignored, Read, Refused, Remark};
use super::vocabulary::{self as words, Vocabulary, push, set};
use super::xml::Element;
use crate::describe::size::Each;
use crate::job::{Input, Output};

type Elements = Vocabulary<GridJob, Element>;

const DEFINITION: &Elements = &[
    ("JobDescription", Read(|it, e, to| e.read(DESCRIPTION, it, to))),
    ("Sweep", Refused("remove it, and use --array")),
];

const DESCRIPTION: &Elements = &[
    ("JobIdentification", Read(|it, e, to| e.read(IDENTIFICATION, it, to))),
    ("Application", Read(application)),
    ("Resources", Read(|it, e, to| e.read(RESOURCES, it, to))),
    ("DataStaging", Read(staging)),
];

const IDENTIFICATION: &Elements = &[
    ("JobProject", Read(|it, e, _| set(&mut it.job.account, e.string()))),
    ("JobName", Read(|it, e, _| set(&mut it.job.name, e.string()))),
    ("Description JobAnnotation", Remark),
];

const APPLICATION: &Elements = &[
    (
        "POSIXApplication HPCProfileApplication SPMDApplication",
        Read(|it, e, to| e.read(PROGRAM, it, to)),
    ),
    ("ApplicationName ApplicationVersion", Ignored("Executable says what runs")),
    ("Description", Remark),
];

const PROGRAM: &Elements = &[
    ("Executable", Read(|it, e, _| set(&mut it.job.executable, path(e)?))),
    ("Argument", Read(|it, e, _| push(&mut it.job.arguments, path(e)?))),
    ("Input", Read(|it, e, _| set(&mut it.job.stdin, input_stream(path(e)?)?))),
    ("Output", Read(|it, e, _| set(&mut it.job.stdout, output_stream(path(e)?)?))),
    ("Error", Read(|it, e, _| set(&mut it.job.stderr, output_stream(path(e)?)?))),
    (
        "Environment",
        Read(|it, e, _| it.set_variable(e.attribute("name").context("it has no name")?, path(e)?)),
    ),
    ("WallTimeLimit", Read(|it, e, _| set(&mut it.job.wall_time_s, period(e.text(), 1)?))),
    ("CPUTimeLimit", Read(|it, e, _| set(&mut it.job.cpu_time_s, period(e.text(), 1)?))),
    ("MemoryLimit", Read(|it, e, to| it.set_memory_in_bytes(e.text(), Each::Job, (e.at, to)))),
    ("NumberOfProcesses", Read(|it, e, _| set(&mut it.slots, count(e.text())?))),
    ("ProcessesPerHost", Read(|it, e, _| set(&mut it.slots_per_node, count(e.text())?))),
    ("ThreadsPerProcess", Read(|it, e, _| set(&mut it.cores_per_slot, count(e.text())?))),
    (
        "VirtualMemoryLimit FileSizeLimit CoreDumpLimit DataSegmentLimit LockedMemoryLimit \
         StackSizeLimit PipeSizeLimit OpenDescriptorsLimit ProcessCountLimit ThreadCountLimit",
        Ignored(words::NO_LIMIT),
    ),
    ("UserName GroupName", Ignored("a job runs under its submitter's account")),
    ("SPMDVariation", Refused("the program runs once; remove this and call mpirun from a script")),
    (
        "WorkingDirectory",
        Read(|_, e, _| {
            ensure!(matches!(path(e)?, "." | "./"), "the job runs in a directory of its own");
            Ok(())
        }),
    ),
];

const RESOURCES: &Elements = &[
    ("TotalCPUCount", Read(|it, e, _| set(&mut it.slots, count(least(e)?)?))),
    ("IndividualCPUCount", Read(|it, e, _| set(&mut it.slots_per_node, count(least(e)?)?))),
    ("TotalResourceCount", Read(|it, e, _| set(&mut it.job.nodes, count(least(e)?)?))),
    ("TotalCPUTime", Read(|it, e, _| set(&mut it.job.cpu_time_s, period(most(e)?, 1)?))),
    ("IndividualCPUTime", Read(|it, e, _| set(&mut it.cpu_time_per_node_s, period(most(e)?, 1)?))),
    (
        "TotalPhysicalMemory",
        Read(|it, e, to| it.set_memory_in_bytes(most(e)?, Each::Job, (e.at, to))),
    ),
    (
        "IndividualPhysicalMemory",
        Read(|it, e, to| it.set_memory_in_bytes(most(e)?, Each::Node, (e.at, to))),
    ),
    ("ExclusiveExecution", Read(|it, e, _| set(&mut it.job.exclusive, truth(e.text())?))),
    ("QueueName", Read(|it, e, _| set(&mut it.job.queue, e.string()))),
    ("RunTimeEnvironment", Read(runtime_environment)),
    ("IndividualVirtualMemory TotalVirtualMemory", Ignored(words::NO_LIMIT)),
    ("IndividualDiskSpace TotalDiskSpace FileSystem", Ignored(words::NO_DISK)),
    (
        "CandidateHosts OperatingSystem CPUArchitecture IndividualCPUSpeed \
         IndividualNetworkBandwidth",
        Ignored(words::NO_BROKER),
    ),
];

#[derive(Default)]
struct Staged {
    is_executable: bool,
    flag: Option<String>,
}

const STAGING: &Vocabulary<Staged, Element> = &[
    // The job's directory goes with the job, whatever DeleteOnTermination says.
    ("FileName Source Target DeleteOnTermination", Remark),
    ("CreationFlag", Read(|it, e, _| set(&mut it.flag, e.string()))),
    ("IsExecutable", Read(|it, e, _| set(&mut it.is_executable, truth(e.text())?))),
    ("Credential", Ignored(words::OWN_CREDENTIALS)),
    ("FilesystemName", Refused(ONE_DIRECTORY)),
];

const ONE_DIRECTORY: &str = "names are relative to the job's own directory, and to no FileSystem";

pub fn read(root: &Element, reading: &mut Reading) -> Result<()> {
    mistake::within(
        root.at,
        &root.name,
        root.child("JobDescription").context("it has no JobDescription"),
    )?;
    let job = root.gather(DEFINITION, reading)?;
    reading.add(root.at, job)
}

fn application(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    element.read(APPLICATION, it, reading)?;
    if let Ok(name) = element.required("ApplicationName") {
        let has_program = !it.job.executable.0.is_empty();
        ensure!(
            has_program,
            "gridmill knows no program by the name {name:.100?}; give an Executable"
        );
    }
    Ok(())
}

fn path(element: &Element) -> Result<&str> {
    ensure!(element.attribute("filesystemName").is_none(), ONE_DIRECTORY);
    Ok(element.text())
}

fn bound<'a>(range: &'a Element, names: [&str; 5]) -> Result<&'a str> {
    let inner = range.child("Range").unwrap_or(range);
    let found = names.into_iter().find_map(|name| range.child(name).or_else(|| inner.child(name)));
    let text = found.unwrap_or(range).text();
    ensure!(!text.is_empty(), "it holds no Exact, LowerBoundedRange, UpperBoundedRange or Range");
    Ok(text)
}

/// Of cores and nodes, the fewest that will do are booked.
fn least(range: &Element) -> Result<&str> {
    bound(range, ["Exact", "LowerBoundedRange", "LowerBound", "UpperBoundedRange", "UpperBound"])
}

/// Time and memory become limits, so the job gets the most that it allows for.
fn most(range: &Element) -> Result<&str> {
    bound(range, ["Exact", "UpperBoundedRange", "UpperBound", "LowerBoundedRange", "LowerBound"])
}

/// ARC's extension.
fn runtime_environment(it: &mut GridJob, element: &Element, _: &mut Reading) -> Result<()> {
    let name = element.required("Name")?;
    let version = element.child("Version").map(least).transpose()?;
    it.need(version.map_or_else(|| name.into(), |it| format!("{name}-{it}")), Vec::new())
}

fn staging(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    let Staged { is_executable, flag } = element.gather(STAGING, reading)?;
    let name = element.required("FileName")?;
    let [source, target] = ["Source", "Target"]
        .map(|end| element.child(end).map(|it| (it.at, it.child("URI").unwrap_or(it).text())));
    if let Some((at, uri)) = source {
        let mut file = Input { name: name.into(), executable: is_executable, ..Input::default() };
        grid_job::add_source(&mut file, uri, Vec::new(), (at, reading))?;
        it.add_input(file)?;
    }
    let mut file = Output { name: name.into(), ..Output::default() };
    if let Some((at, uri)) = target.filter(|it| !it.1.is_empty()) {
        file.keep_existing = grid_job::keeps_existing(flag.as_deref().unwrap_or("overwrite"))?;
        grid_job::set_target(&mut file, uri, Vec::new(), (at, reading))?;
    }
    if target.is_some() || source.is_none() { it.add_output(file) } else { Ok(()) }
}
