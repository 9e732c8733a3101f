//! A shared site with real accounts: fair share behind a long line, and the cost of the socket.
//! Needs root.
//!
//! `cargo bench --bench shared [WAITING [SAMPLES]]`

#[path = "../tests/system/account.rs"]
mod account;
#[allow(dead_code, reason = "each benchmark uses its own part")]
mod common;
#[allow(dead_code, reason = "each benchmark uses its own part")]
#[path = "../tests/system/estate.rs"]
mod estate;
#[path = "../tests/support/mod.rs"]
mod support;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use common::median;
use estate::{Estate, Person};
use nix::unistd::User;
use support::{TWO_CORES, eventually, wait_until};

const TARGET: f64 = 1.5;

/// One user's commands at one site, started with their ids and through no other program.
struct Caller {
    user: User,
    programs: PathBuf,
    home: PathBuf,
    site: PathBuf,
}

impl Caller {
    fn new(estate: &Estate, person: Person, site: &Path) -> Caller {
        let user = User::from_name(person.name).unwrap().unwrap();
        let (programs, home) = (estate.path("bin"), estate.path(person.name));
        Caller { user, programs, home, site: site.into() }
    }

    /// In seconds.
    fn time(&self, line: &str) -> f64 {
        let mut words = line.split(' ');
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.args(words).uid(self.user.uid.as_raw()).gid(self.user.gid.as_raw());
        command.current_dir(&self.home).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOME", &self.home).env("GRIDMILL_DIR", &self.site);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let began = Instant::now();
        assert!(command.status().unwrap().success(), "{line} failed");
        began.elapsed().as_secs_f64()
    }
}

/// How many of a user's jobs and tasks are running, or waiting.
fn count(site: &Estate, person: Person, what: &str) -> u64 {
    let rows = site.json("gridmill shares --json");
    rows.iter().find(|row| row["user"] == person.name).map_or(0, |row| row[what].as_u64().unwrap())
}

/// Frees one core, and gives whether the second user's job took it.
fn takes_the_next_slot(waiting: u64, as_array: bool) -> bool {
    let site = Estate::start(TWO_CORES);
    let [first, second, _] = site.people();
    let running = if as_array {
        first.ok(&format!("submit --array 1-{} sleep 3600", waiting + 2));
        "1.1"
    } else {
        let job = "{\"executable\":\"/bin/sleep\",\"arguments\":[\"3600\"]}\n";
        site.write("jobs.jsonl", job.repeat(waiting as usize + 2));
        site.ok("chmod a+r jobs.jsonl");
        first.ok("submit -f ../jobs.jsonl >/dev/null");
        "1"
    };
    wait_until("the cores are taken", || count(&site, first, "running") == 2);
    let job = second.ok("submit sleep 3600");
    site.await_reason(&job, "waits for 1 core");
    let began = Instant::now();
    first.ok(&format!("cancel {running}"));
    let is_met = eventually("a job takes the core", || {
        let has_started = count(&site, second, "running") == 1;
        let was_passed = count(&site, first, "waiting") < waiting;
        (has_started || was_passed).then_some(!was_passed)
    });
    println!(
        "behind {waiting} {}, another user's job {} the next free slot (seen {:.0?} after `cancel`)",
        if as_array { "tasks of an array" } else { "separate jobs" },
        if is_met { "takes" } else { "DOES NOT TAKE" },
        began.elapsed()
    );
    is_met
}

/// Short tasks are sent to the worker ahead, and have to be called back.
fn passes_short_tasks(waiting: u64) -> bool {
    let site = Estate::start(TWO_CORES);
    let [first, second, _] = site.people();
    first.ok(&format!("submit --array 1-{waiting} /bin/true"));
    site.await_state("1.20", "finished");
    let took = Caller::new(&site, second, &site.control).time("submit --wait /bin/true");
    let left = count(&site, first, "waiting");
    println!(
        "behind {waiting} short tasks, `submit --wait` takes {:.1} ms; {left} still wait",
        took * 1e3
    );
    left > waiting / 2
}

/// With the cores of both sites taken, so that no job's start disturbs the next sample.
fn socket_is_fast_enough(samples: usize) -> bool {
    let site = Estate::start(&format!("{TWO_CORES}[user.USER1]\nmax_waiting = 1000000"));
    let [first, second, _] = site.people();
    first.ok(&format!("mkdir own && printf %s '{TWO_CORES}' >own/gridmill.toml"));
    let own = site.path(first.name).join("own");
    let callers = [(first, &own), (first, &site.control), (second, &site.control)]
        .map(|(person, place)| Caller::new(&site, person, place));
    callers[0].time("gridmill start");
    callers[..2].iter().for_each(|it| _ = it.time("submit -c 2 sleep 3600"));
    wait_until("the cores are taken", || count(&site, first, "running") == 1);
    let mut times = [(); 3].map(|()| Vec::new());
    for round in 0..samples {
        // Each leaves its manager some work, so none may always come after the same one.
        for which in if round % 2 == 0 { [0, 1, 2] } else { [0, 2, 1] } {
            times[which].push(callers[which].time("submit /bin/true") * 1e3);
        }
    }
    callers[0].time("gridmill stop --kill");
    let [direct, socket, limited] = times.map(median);
    let ratio = socket / direct;
    println!("`submit` on a personal site: {direct:.2} ms (median of {samples})");
    println!("`submit` through the socket: {socket:.2} ms, {ratio:.2} x (target {TARGET})");
    println!("the same with max_waiting: {limited:.2} ms, {:.2} x (no target)", limited / direct);
    ratio <= TARGET
}

fn main() {
    // /tmp may be memory, where a sync costs nothing, and other accounts may not reach the build.
    tempfile::env::override_temp_dir(Path::new("/var/tmp")).unwrap();
    let words = common::words();
    let number = |place: usize, usual| words.get(place).map_or(usual, |it| it.parse().unwrap());
    let (waiting, samples): (u64, u64) = (number(0, 50_000), number(1, 500));
    let met = [
        takes_the_next_slot(waiting, false),
        takes_the_next_slot(waiting, true),
        passes_short_tasks(waiting),
        socket_is_fast_enough(samples as usize),
    ];
    assert!(met.iter().all(|it| *it), "a target is missed");
}
