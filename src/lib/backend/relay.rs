//! Running a relay on a queue's front end, with its link carried by the ssh connection. That
//! needs no port forwarding: the link is the standard input and output of one command.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use wait_timeout::ChildExt;

use super::Home;
use super::frontend::FIRST_LINE;
use super::session::Session;
use super::shell::Code;
use crate::job::Digest;
use crate::sys::channel::{self, Channel};
use crate::sys::files::{self, PathContext};
use crate::sys::{errand, process, wait};
use crate::wire::pilot::RELAY_GREETING;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A port that stays taken this long is not held by an earlier relay, and another is chosen.
const PORT_PATIENCE: Duration = Duration::from_secs(120);

/// The first message to [`serve_relay`].
#[derive(Serialize, Deserialize)]
pub struct RelayOrder {
    pub home: Home,
    /// Tells it from the queue's other relays.
    pub name: String,
    /// The one that is installed there, if any.
    pub worker: Option<PathBuf>,
    /// The gateway's address with the relay's credential, and where this host reaches it.
    pub upstream: String,
    pub gateway: (String, u16),
}

/// The host and port where it listens, or why it does not.
pub type RelayNews = Result<String, String>;

/// Starts it again whenever it ends, until the manager has let go.
pub fn serve_relay(mut manager: Channel) {
    let Some(order) = manager.receive::<RelayOrder>(None) else { return };
    let (mut pause, mut taken_since) = (FIRST_PAUSE, None);
    while !manager.is_closed() {
        let began = Instant::now();
        if let Err(error) = run(&order, &mut manager) {
            let (host, words) =
                (order.home.queue.ssh.as_deref().unwrap_or_default(), format!("{error:#}"));
            taken_since = words.contains("cannot listen").then(|| taken_since.unwrap_or(began));
            manager.send(&RelayNews::Err(format!("the relay on {host} is down: {words:.500}")));
        }
        if taken_since.take_if(|it| it.elapsed() > PORT_PATIENCE).is_some() {
            let _ = fs::remove_file(order.port_path());
        }
        pause = if began.elapsed() > LONGEST_PAUSE {
            FIRST_PAUSE
        } else {
            (2 * pause).min(LONGEST_PAUSE)
        };
        manager.receive::<()>(Some(Instant::now() + pause));
    }
}

impl RelayOrder {
    fn port_path(&self) -> PathBuf {
        self.home.own.join(format!("relay-{}.port", self.name))
    }
}

/// Gives its name in the queue's directory there.
fn ship(session: &Session) -> Result<PathBuf> {
    let source = process::sibling("gm-worker");
    let mut file = File::open(&source).cannot("read", &source)?;
    let build =
        file.metadata().map(|it| format!("{} {} {}", it.len(), it.mtime(), it.mtime_nsec()))?;
    let name = format!("./gm-worker-{}", Digest::of(build.as_bytes()).letters(10));
    let steps = [Code::new("uname -sm"), Code::new("test -x").word(&name)];
    let steps = session.with_files(&steps)?.all(2)?;
    let system = nix::sys::utsname::uname()?;
    let (built, there) = (
        format!("{} {}", system.sysname().display(), system.machine().display()),
        steps[0].reply().stdout,
    );
    ensure!(
        built == there.trim(),
        "gm-worker is built for {built}, but that host is {:.80}; install one there, and name it in the queue's worker key",
        there.trim()
    );
    if steps[1].status != 0 {
        let line =
            session.enter().then(" && cat >.gm-worker.$$ && test $(wc -c <.gm-worker.$$) -eq");
        let line = line.word(file.metadata()?.len().to_string());
        let line = line
            .then(" && chmod 700 .gm-worker.$$ && rm -f gm-worker-* && mv .gm-worker.$$")
            .word(&name);
        let sent = session
            .frontend
            .stream(&line, |input| io::copy(&mut file, input).map(drop).cannot("read", &source));
        sent?.context("cannot copy gm-worker there")?;
    }
    Ok(name.into())
}

/// Until it ends, which is an error, or the manager lets go.
fn run(order: &RelayOrder, manager: &mut Channel) -> Result<()> {
    files::make_private_dirs(&order.home.run)?;
    let session = Session::open(Arc::new(order.home.clone()))?;
    let program = match &order.worker {
        Some(own) => own.clone(),
        None => ship(&session)?,
    };
    let port =
        fs::read_to_string(order.port_path()).ok().and_then(|it| it.trim().parse::<u16>().ok());
    let (ours, theirs) = UnixStream::pair()?;
    let mut said = errand::scratch_file(&order.home.run, b"")?;
    let mut command = session.frontend.shell(&["-c", FIRST_LINE]);
    command
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(said.try_clone()?);
    errand::tie_to_this_thread(&mut command);
    let mut ssh = command.spawn().context("cannot run ssh")?;
    drop(command);
    // A queue's `worker` is found as its pilots find it.
    let path = session.login.iter().flat_map(|it| &it.1).find(|it| it.0 == "PATH");
    let line = path.map_or_else(Code::default, |it| Code::new("PATH=").value(&it.1).then("; "));
    let line = line
        .code(&session.enter())
        .then(" && exec")
        .word(program)
        .word(format!("--serve-relay={}", port.unwrap_or(0)));
    let carried = carry(order, &line, &ours, manager);
    let _ = ours.shutdown(Shutdown::Both);
    if manager.is_closed() || !matches!(ssh.wait_timeout(Duration::from_secs(1)), Ok(Some(_))) {
        let _ = (ssh.kill(), ssh.wait());
    }
    let words = String::from_utf8_lossy(&errand::read(&mut said)?).into_owned();
    match (carried, words.lines().rfind(|it| !it.trim().is_empty())) {
        (Err(error), Some(words)) => Err(error.context(words.to_owned())),
        (carried, _) => carried,
    }
}

fn carry(order: &RelayOrder, line: &Code, ssh: &UnixStream, manager: &mut Channel) -> Result<()> {
    ensure!(
        !line.as_bytes().contains(&b'\n'),
        "its directory or program has a line break in its name"
    );
    ssh.set_read_timeout(Some(Duration::from_secs(order.home.queue.command_timeout_s().max(1))))?;
    { ssh }.write_all(&[line.as_bytes(), b"\n", order.upstream.as_bytes(), b"\n"].concat())?;
    // A login script may have printed something first.
    let mut output = BufReader::new(ssh);
    let lines = (&mut output).split(b'\n').take(10_000).map_while(Result::ok);
    let mut places = lines.filter_map(|it| {
        String::from_utf8(it.strip_prefix(RELAY_GREETING.as_bytes())?.into()).ok()
    });
    let place = places.next().context("it did not start")?;
    let (port, _) = place.rsplitn(2, ':').collect_tuple().context("it names no port")?;
    files::replace_durably(&order.port_path(), format!("{port}\n").as_bytes())?;
    ssh.set_read_timeout(None)?;

    let gateway = TcpStream::connect((&*order.gateway.0, order.gateway.1))
        .context("cannot reach the gateway")?;
    gateway.set_nodelay(true)?;
    manager.send(&RelayNews::Ok(place));
    let ended = wait::waker()?;
    std::thread::scope(|threads| {
        let end = || _ = ended.write(1);
        let (gateway, thread) = (&gateway, std::thread::Builder::new);
        let outward = thread().spawn_scoped(threads, move || (channel::pump(gateway, ssh), end()));
        let inward =
            thread().spawn_scoped(threads, move || (channel::pump(output, gateway), end()));
        while outward.is_ok() && inward.is_ok() && !manager.is_closed() && ended.read().is_err() {
            let _ = wait::ready([manager.interest(), (ended.as_fd(), false)], None);
            manager.flush();
            manager.fill();
        }
        let _ = (gateway.shutdown(Shutdown::Both), ssh.shutdown(Shutdown::Both));
    });
    if manager.is_closed() { Ok(()) } else { bail!("its link was cut") }
}
