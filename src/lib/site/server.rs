//! A shared site's socket. The kernel says who calls, and each connection has a thread and a
//! [`Direct`] of its own, so one that stalls holds up nobody else.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use nix::sys::socket::{getsockopt, sockopt};

use super::{Caller, Direct, Reply, Request, Site};
use crate::config;
use crate::control::Control;
use crate::job::allowance;
use crate::job::units::show_megabytes;
use crate::sys::account::Account;
use crate::sys::channel;
use crate::sys::files::PathContext;

/// How long an account's name is believed.
const NAME_LIFETIME: Duration = Duration::from_secs(10);
/// Longer requests and reports take turns for each user, which bounds the memory that they hold.
const SHORT_REQUEST: u64 = 256 << 10;
/// How many times its own length a request may take once it is read.
const GROWTH: usize = 32;
/// For the rest of a long request, and for taking its reply.
const STALL: Duration = Duration::from_secs(30);

pub struct Server {
    control: Control,
    limits: Mutex<config::Socket>,
    users: Mutex<HashMap<u32, Arc<User>>>,
}

/// What one user's connections share. Each holds one reference, and the server another.
#[derive(Default)]
struct User {
    name: Mutex<Option<(String, Instant)>>,
    /// When the requests so far will have been paid for.
    paid_until: Mutex<Option<Instant>>,
    long_request: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn send(mut stream: &UnixStream, reply: Result<Reply>) -> Result<()> {
    let mut line = serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))?;
    line.push(b'\n');
    Ok(stream.write_all(&line)?)
}

impl Server {
    /// None unless the site is shared.
    pub fn start(control: &Control, limits: &config::Socket) -> Result<Option<Arc<Server>>> {
        let Some(path) = control.estate().map(|it| it.socket()) else { return Ok(None) };
        let listener = channel::listen(&path)?;
        listener.set_nonblocking(false)?;
        fs::set_permissions(&path, Permissions::from_mode(0o666)).cannot("open up", &path)?;
        let (control, limits) = (control.clone(), limits.clone().into());
        let server = Arc::new(Server { control, limits, users: Mutex::default() });
        let serving = server.clone();
        std::thread::Builder::new()
            .name("socket".into())
            .spawn(move || serving.listen(&listener))?;
        Ok(Some(server))
    }

    pub fn configure(&self, limits: &config::Socket) {
        lock(&self.limits).clone_from(limits);
    }

    fn listen(self: Arc<Server>, listener: &UnixListener) {
        for stream in listener.incoming() {
            match stream.map(Arc::new) {
                Ok(stream) => {
                    if let Err(error) = self.clone().welcome(stream.clone()) {
                        // The buffer of a new connection has room for it.
                        let _ = send(&stream, Err(error));
                    }
                }
                // Descriptors have run out, until some connection ends.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    fn welcome(self: Arc<Server>, stream: Arc<UnixStream>) -> Result<()> {
        let uid = getsockopt(&stream, sockopt::PeerCredentials)?.uid();
        let user = lock(&self.users).entry(uid).or_default().clone();
        let limit = lock(&self.limits).max_connections;
        ensure!(
            Arc::strong_count(&user) - 1 <= limit.get() as usize,
            "you have {limit} commands connected to the site already (max_connections)"
        );
        let serve = move || {
            if let Err(error) = self.converse(&stream, uid, &user) {
                let _ = send(&stream, Err(error));
            }
        };
        std::thread::Builder::new().name("client".into()).spawn(serve)?;
        Ok(())
    }

    fn converse(&self, stream: &UnixStream, uid: u32, user: &User) -> Result<()> {
        let name = user.name(uid)?;
        let caller = Caller::local(name);
        let (mut site, mut input) =
            (Direct::new(self.control.clone(), caller), BufReader::new(stream));
        loop {
            let limits = lock(&self.limits).clone();
            // Before it is read, so that connections which say nothing are paid for too.
            user.await_turn(limits.max_rate.get());
            let mut line = Vec::new();
            let length = input.by_ref().take(SHORT_REQUEST).read_until(b'\n', &mut line)?;
            let is_long = length as u64 == SHORT_REQUEST && !line.ends_with(b"\n");
            let turn = is_long.then(|| lock(&user.long_request));
            if is_long {
                let limit = limits.max_request.0.saturating_mul(1 << 20).max(SHORT_REQUEST);
                stream.set_read_timeout(Some(STALL))?;
                input.by_ref().take(limit - SHORT_REQUEST).read_until(b'\n', &mut line)?;
                stream.set_read_timeout(None)?;
                ensure!(
                    line.ends_with(b"\n"),
                    "the request is past the site's limit of {} (max_request); submit fewer jobs in one call",
                    show_megabytes(limits.max_request.0)
                );
            }
            if !line.ends_with(b"\n") {
                return Ok(());
            }
            let unreadable = |error| {
                anyhow!("the site cannot read the request ({error:.200}); are both of one version?")
            };
            let most = limits.max_request.0.saturating_mul(4 << 20) as usize;
            let room = line.len().saturating_mul(GROWTH).min(most);
            let request = allowance::within(room, || serde_json::from_slice(&line))
                .map_err(|it| unreadable(Error::from(it).to_string()))?;
            drop(line);
            let is_costly = matches!(request, Request::Publish { .. } | Request::Usage { .. });
            let turn = turn.or_else(|| is_costly.then(|| lock(&user.long_request)));
            // A client that does not read its reply must not keep the turn.
            stream.set_write_timeout(turn.as_ref().map(|_| STALL))?;
            send(stream, site.call(request))?;
        }
    }
}

impl User {
    fn name(&self, uid: u32) -> Result<String> {
        let mut known = lock(&self.name);
        let fresh = known.take().filter(|it| it.1.elapsed() < NAME_LIFETIME);
        let look_up = || Account::numbered(uid.into()).map(|it| (it.name, Instant::now()));
        Ok(known.insert(fresh.map_or_else(look_up, Ok)?).0.clone())
    }

    /// A second's worth may come at once.
    fn await_turn(&self, rate: u32) {
        let (now, mut paid_until) = (Instant::now(), lock(&self.paid_until));
        let due = paid_until.map_or(now, |it| it.max(now)) + Duration::from_secs(1) / rate;
        *paid_until = Some(due);
        drop(paid_until);
        std::thread::sleep((due - now).saturating_sub(Duration::from_secs(1)));
    }
}
