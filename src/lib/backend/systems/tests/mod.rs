//! What the tests of the systems share. Their replies are in the formats that the systems print.

mod gridengine;
mod htcondor;
mod loadleveler;
mod lsf;
mod pbs;
mod script;
mod slurm;

use super::Ending::*;
use super::Standing::*;
use super::*;

const TOKEN: &str = "gmabcdefghij123";

/// `keys` are further lines of its stanza.
fn system(backend: &str, keys: &str) -> Box<dyn System> {
    of(&toml::from_str(&format!("backend = {backend:?}\n{keys}")).unwrap()).unwrap()
}

fn plain() -> Request<'static> {
    Request {
        token: TOKEN,
        directory: Path::new("/jobs/my dir"),
        partition: None,
        account: None,
        cores: 1,
        nodes: None,
        processes: 1,
        memory_mb: None,
        wall_time_s: None,
        gpus: 0,
        gpu_type: None,
        exclusive: false,
        exclusive_among: None,
        label: None,
        oversubscribe: false,
        parallel_environment: None,
        options: Vec::new(),
        inputs: Vec::new(),
        outputs: Vec::new(),
    }
}

/// Four processes of two cores, which the system may place as it likes.
fn spread() -> Request<'static> {
    Request { cores: 8, processes: 4, memory_mb: Some(8000), ..plain() }
}

fn full() -> Request<'static> {
    Request {
        partition: Some("long"),
        account: Some("phys"),
        nodes: Some(2),
        wall_time_s: Some(5401),
        gpus: 4,
        exclusive: true,
        ..spread()
    }
}

/// The header, the submit file and the command, with `T` for the token.
#[track_caller]
fn asked(system: &dyn System, request: Request) -> String {
    let Submission { header, submit_file, command } = system.submit(&request).unwrap();
    let header: String = header.iter().map(|line| format!("{line}\n")).collect();
    (header + &submit_file.unwrap_or_default() + &text(&command)).replace(TOKEN, "T")
}

#[track_caller]
fn assert_asks(system: &dyn System, request: Request, part: &str) {
    let asked = asked(system, request);
    assert!(asked.contains(part), "{part:?} is not in {asked}");
}

#[track_caller]
fn assert_refuses(system: &dyn System, request: Request, part: &str) {
    let why = system.submit(&request).err().expect("it was not refused").to_string();
    assert!(why.contains(part), "{part:?} is not in {why:?}");
}

fn text(code: &Code) -> String {
    String::from_utf8(code.as_bytes().into()).unwrap()
}

fn printed(stdout: &str) -> Reply {
    Reply { stdout: stdout.into(), ..Reply::default() }
}

fn failed(status: i32, stderr: &str) -> Reply {
    Reply { status, stderr: stderr.into(), ..Reply::default() }
}

/// `failures` are the complaints that mean refused, busy, unreachable and unclear.
#[track_caller]
fn assert_answers(system: &dyn System, stdout: &str, id: &str, failures: [&str; 4]) {
    assert_eq!(system.read_answer(&printed(stdout)), Answer::Accepted(id.into()));
    assert_eq!(system.read_answer(&printed("Welcome to the cluster\n")), Answer::Unclear);
    assert_eq!(
        failures.map(|complaint| system.read_answer(&failed(1, complaint))),
        [Answer::Refused, Answer::Busy, Answer::Unreachable, Answer::Unclear]
    );
    assert!(system.read_scan(&failed(1, failures[2])).is_err());
    assert!(system.read_capacity(&failed(1, failures[2])).is_err());
    assert_eq!(system.read_inquiry(&failed(1, failures[2])), None);
}

#[track_caller]
fn scanned(system: &dyn System, stdout: &str, standings: &[Standing]) -> Vec<Sighting> {
    let sighted = system.read_scan(&printed(stdout)).unwrap();
    assert_eq!(sighted.iter().map(|it| it.standing.clone()).collect::<Vec<_>>(), standings);
    sighted
}

/// Its id, name, node and words.
fn told(sighting: &Sighting) -> [&str; 4] {
    let [name, node, words] =
        [&sighting.name, &sighting.node, &sighting.words].map(|it| it.as_deref().unwrap_or(""));
    [&sighting.id, name, node, words]
}

#[track_caller]
fn inquired(system: &dyn System, stdout: &str) -> Sighting {
    system.read_inquiry(&printed(stdout)).unwrap()
}

#[track_caller]
fn capacity(system: &dyn System, stdout: &str) -> (u32, u64, u64) {
    let Capacity { nodes, cores, free_cores } = system.read_capacity(&printed(stdout)).unwrap();
    (nodes, cores, free_cores)
}

fn used(wall_ms: u64, user_ms: u64, system_ms: u64, peak_memory_kb: u64) -> Option<Usage> {
    Some(Usage { wall_ms, user_ms, system_ms, peak_memory_kb })
}

#[test]
fn no_option_runs_on_into_another_line_and_no_amount_overflows() {
    for backend in ["slurm", "gridengine", "pbs", "torque", "loadleveler", "htcondor"] {
        for option in ["a = b\nqueue", "a = b \\"] {
            let request = Request { options: vec![option], ..plain() };
            assert_refuses(&*system(backend, ""), request, "not one line");
        }
    }
    for backend in ["slurm", "gridengine", "pbs", "torque", "lsf", "loadleveler", "script"] {
        let (cores, gpus, memory_mb) = (u32::MAX, u32::MAX, Some(u64::MAX));
        let request = Request { cores, gpus, memory_mb, processes: 1 << 31, ..plain() };
        assert_asks(&*system(backend, "memory_unit = 'KB'"), request, "T.log");
    }
}
