//! What the elements of EMI-ES ADL mean. Its times are seconds and its sizes bytes.

use anyhow::{Result, bail, ensure};

use super::grid_job::{self, ENDS, GridJob, input_stream, output_stream};
use super::places::Setting;
use super::reading::Reading;
use super::values::{self, count, period, truth};
use super::vocabulary::Use::{Ignored, Read, Refused, Remark};
use super::vocabulary::{self as words, Vocabulary, push, set};
use super::xml::Element;
use crate::describe::size::Each;
use crate::job::{Input, Output, State, When};

type Elements<S> = Vocabulary<S, Element>;

const SEVERAL: &Elements<()> = &[("ActivityDescription", Read(|_, e, to| activity(e, to)))];

const ACTIVITY: &Elements<GridJob> = &[
    ("ActivityIdentification", Read(|it, e, to| e.read(IDENTIFICATION, it, to))),
    ("Application", Read(|it, e, to| e.read(APPLICATION, it, to))),
    ("Resources", Read(|it, e, to| e.read(RESOURCES, it, to))),
    ("DataStaging", Read(|it, e, to| e.read(STAGING, it, to))),
];

const IDENTIFICATION: &Elements<GridJob> = &[
    ("Name", Read(|it, e, _| set(&mut it.job.name, e.string()))),
    ("Description Type Annotation ActivityOldID", Remark),
];

const APPLICATION: &Elements<GridJob> = &[
    ("Executable", Read(|it, e, to| e.read(EXECUTABLE, it, to))),
    ("Input", Read(|it, e, _| set(&mut it.job.stdin, input_stream(e.text())?))),
    ("Output", Read(|it, e, _| set(&mut it.job.stdout, output_stream(e.text())?))),
    ("Error", Read(|it, e, _| set(&mut it.job.stderr, output_stream(e.text())?))),
    ("Environment", Read(|it, e, to| pair(e, to).and_then(|(a, b)| it.set_variable(&a, &b)))),
    ("WipeTime", Read(|it, e, _| set(&mut it.job.lifetime_s, period(e.text(), 1)?))),
    ("Notification", Read(notification)),
    ("Priority", Read(|it, e, to| it.set_priority(e.text(), (e.at, to)))),
    ("StartTime", Read(|it, e, to| set(&mut it.job.begin, values::time(e.text(), &to.now)?))),
    ("DryRun", Read(|_, e, _| values::refuse_dry_run(e.text()))),
    ("LoggingDirectory", Ignored(words::NO_LOG)),
    ("RemoteLogging", Ignored(words::NO_REPORT)),
    ("ExpirationTime", Ignored("a job waits until it runs or is cancelled")),
    ("Rerun", Ignored(words::RERUN_FREELY)),
    ("AccessControl", Ignored(words::NOT_SHARED)),
    ("CredentialService", Ignored(words::OWN_CREDENTIALS)),
    ("PreExecutable PostExecutable", Refused(words::NO_STEPS)),
];

const EXECUTABLE: &Elements<GridJob> = &[
    ("Path", Read(|it, e, _| set(&mut it.job.executable, e.text()))),
    ("Argument", Read(|it, e, _| push(&mut it.job.arguments, e.written.as_str()))),
    (
        "FailIfExitCodeNotEqualTo",
        Read(|_, e, _| {
            ensure!(e.text() == "0", "a job succeeds only if its exit code is 0");
            Ok(())
        }),
    ),
];

const RESOURCES: &Elements<GridJob> = &[
    ("QueueName", Read(|it, e, _| set(&mut it.job.queue, e.string()))),
    ("WallTime", Read(|it, e, _| set(&mut it.job.wall_time_s, period(e.text(), 1)?))),
    ("TotalCPUTime", Read(|it, e, _| set(&mut it.job.cpu_time_s, period(e.text(), 1)?))),
    (
        "IndividualPhysicalMemory",
        Read(|it, e, to| it.set_memory_in_bytes(e.text(), Each::Core, (e.at, to))),
    ),
    ("SlotRequirement", Read(slots)),
    ("RuntimeEnvironment", Read(runtime_environment)),
    ("ParallelEnvironment", Read(|it, e, to| e.read(PARALLEL, it, to))),
    ("IndividualCPUTime", Ignored("as in ARC; give TotalCPUTime or WallTime")),
    ("IndividualVirtualMemory", Ignored(words::NO_LIMIT)),
    ("DiskSpaceRequirement", Ignored(words::NO_DISK)),
    (
        "OperatingSystem Platform NodeAccess NetworkInfo Benchmark RemoteSessionAccess",
        Ignored(words::NO_BROKER),
    ),
    ("Coprocessor", Refused("remove it, and ask for GPUs with --gpus")),
];

const SLOTS: &Elements<GridJob> = &[
    ("NumberOfSlots", Read(|it, e, _| set(&mut it.slots, count(e.text())?))),
    (
        "SlotsPerHost",
        Read(|it, e, _| match truth(e.attribute("useNumberOfSlots").unwrap_or("no"))? {
            true => set(&mut it.job.nodes, 1),
            false => set(&mut it.slots_per_node, count(e.text())?),
        }),
    ),
    ("ExclusiveExecution", Read(|it, e, _| set(&mut it.job.exclusive, truth(e.text())?))),
];

const PARALLEL: &Elements<GridJob> = &[(
    "Type Version ProcessesPerSlot ThreadsPerProcess Option",
    Ignored("the program runs once, and starts its own processes"),
)];

const STAGING: &Elements<GridJob> = &[
    ("InputFile", Read(|it, e, to| it.add_input(e.gather(INPUT, to)?))),
    ("OutputFile", Read(output)),
    ("ClientDataPush", Ignored("local inputs are copied from where they are")),
    (
        "DelegationID",
        Read(|it, e, to| set(&mut it.delegation, to.delegation((e.at, "DelegationID"), e.text())?)),
    ),
];

const INPUT: &Elements<Input> = &[
    ("Name", Read(|it, e, _| set(&mut it.name, e.text()))),
    ("IsExecutable", Read(|it, e, _| set(&mut it.executable, truth(e.text())?))),
    (
        "Source",
        Read(|it, e, to| {
            let place = e.gather(PLACE, to)?;
            grid_job::add_source(it, &place.uri, place.options, (e.at, to))
        }),
    ),
];

const OUTPUT: &Elements<Vec<(usize, Place)>> =
    &[("Name", Remark), ("Target", Read(|it, e, to| push(it, (e.at, e.gather(PLACE, to)?))))];

/// A Source or a Target.
#[derive(Default)]
struct Place {
    uri: String,
    options: Vec<Setting>,
    keeps_existing: bool,
    unless_success: bool,
    if_failure: bool,
    if_cancel: bool,
}

const PLACE: &Elements<Place> = &[
    ("URI", Read(|it, e, _| set(&mut it.uri, e.text()))),
    (
        "Option",
        Read(|it, e, to| {
            pair(e, to).and_then(|(a, b)| push(&mut it.options, (a.to_lowercase(), b)))
        }),
    ),
    ("Mandatory", Read(|it, e, _| push(&mut it.options, ("mandatory".to_owned(), e.string())))),
    (
        "CreationFlag",
        Read(|it, e, _| set(&mut it.keeps_existing, grid_job::keeps_existing(e.text())?)),
    ),
    ("UseIfSuccess", Read(|it, e, _| set(&mut it.unless_success, !truth(e.text())?))),
    ("UseIfFailure", Read(|it, e, _| set(&mut it.if_failure, truth(e.text())?))),
    ("UseIfCancel", Read(|it, e, _| set(&mut it.if_cancel, truth(e.text())?))),
    // All of a job's transfers use the job's own.
    ("DelegationID", Read(|_, e, to| to.delegation((e.at, "DelegationID"), e.text()).map(drop))),
];

pub fn read(root: &Element, reading: &mut Reading) -> Result<()> {
    if root.is("ActivityDescription") {
        activity(root, reading)
    } else {
        root.gather(SEVERAL, reading)
    }
}

fn activity(element: &Element, reading: &mut Reading) -> Result<()> {
    let job = element.gather(ACTIVITY, reading);
    reading.add_outcome(element.at, job)
}

fn pair(element: &Element, reading: &mut Reading) -> Result<(String, String)> {
    const PARTS: &Elements<String> =
        &[("Name", Remark), ("Value", Read(|it, e, _| set(it, e.written.as_str())))];
    Ok((element.required("Name")?.into(), element.gather(PARTS, reading)?))
}

fn slots(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    element.read(SLOTS, it, reading)?;
    ensure!(
        it.slots_per_node <= it.slots,
        "SlotsPerHost needs a NumberOfSlots of at least as many"
    );
    Ok(())
}

fn runtime_environment(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    const PARTS: &Elements<Vec<String>> =
        &[("Name Version", Remark), ("Option", Read(|it, e, _| push(it, e.text())))];
    if truth(element.attribute("optional").unwrap_or("no"))? {
        reading.ignore(element.at, "optional", "a runtime environment is always required")?;
    }
    let version = element.required("Version").map(|it| format!("-{it}")).unwrap_or_default();
    it.need(format!("{}{version}", element.required("Name")?), element.gather(PARTS, reading)?)
}

fn notification(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    const PARTS: &Elements<(Vec<String>, Vec<State>)> = &[
        ("Recipient", Read(|it, e, _| push(&mut it.0, e.text()))),
        ("OnState", Read(|it, e, _| add_states(&mut it.1, e.text()))),
        (
            "Protocol",
            Read(|_, e, _| {
                ensure!(e.text().eq_ignore_ascii_case("email"), "only email can be sent");
                Ok(())
            }),
        ),
    ];
    let (addresses, states) = element.gather(PARTS, reading)?;
    let states = if states.is_empty() { ENDS } else { &states };
    addresses.iter().try_for_each(|address| it.notify(address, states))
}

fn add_states(states: &mut Vec<State>, name: &str) -> Result<()> {
    states.extend(match name.to_lowercase().as_str() {
        "accepted" => &[State::Accepted],
        "preprocessing" => &[State::Preparing],
        "processing" | "processing-accepting" | "processing-queued" => &[State::Queued],
        "processing-running" => &[State::Running],
        "postprocessing" => &[State::Finishing],
        "terminal" => ENDS,
        _ => bail!("{name:.100?} is not a state, as PROCESSING and TERMINAL are"),
    });
    states.sort();
    states.dedup();
    Ok(())
}

fn output(it: &mut GridJob, element: &Element, reading: &mut Reading) -> Result<()> {
    let written = element.required("Name")?;
    let name = written.strip_prefix('@').unwrap_or(written);
    let kept = Output { name: name.into(), list: name != written, ..Output::default() };
    let before = it.job.outputs.len();
    for (at, place) in element.gather(OUTPUT, reading)? {
        if place.if_failure != place.if_cancel {
            let rest = || "are taken together: a cancelled job counts as failed".into();
            reading.warn_with(at, "UseIfFailure and UseIfCancel", rest);
        }
        let when = match (place.unless_success, place.if_failure || place.if_cancel) {
            _ if place.uri.is_empty() => continue,
            (true, false) => continue,
            (true, true) => When::Failure,
            (false, true) => When::Always,
            (false, false) => When::Success,
        };
        reading.spend(name.len())?;
        let mut file = Output { when, keep_existing: place.keeps_existing, ..kept.clone() };
        grid_job::set_target(&mut file, &place.uri, place.options, (at, reading))?;
        it.add_output(file)?;
    }
    if it.job.outputs.len() == before { it.add_output(kept) } else { Ok(()) }
}
