//! `gres serve`: feeding a pool from its scripts and licence servers.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use super::Whereabouts;
use crate::cli::Usage;
use crate::cli::output::Console;
use crate::config::is_url;
use crate::ledger::Operation;
use crate::pool::{Agent, Attention, Update};
use crate::sys::files::PathContext;
use crate::sys::logging;
use crate::sys::wait::{self, Signals};

const REREAD: Duration = Duration::from_secs(2);
const ATTENTION: Attention = Attention::Steward { feeds: true };

pub fn run(
    whereabouts: &Whereabouts,
    elim_dir: Option<PathBuf>,
    verbose: bool,
    console: &mut Console,
) -> Result<()> {
    let signals = Signals::catch(&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])?;
    match (whereabouts.named_pool(), &elim_dir) {
        (None, Some(_)) => {
            bail!(Usage("--elim-dir needs --pool; or set elim_dir in gridmill.toml".into()))
        }
        (Some(pool), None) => {
            ensure!(!is_url(pool), Usage("say where the scripts are, with --elim-dir".into()))
        }
        _ => {}
    }
    let elim_dir = elim_dir.map(|it| it.canonicalize().cannot("find", &it)).transpose()?;
    let find = |will_write| {
        let (mut membership, _, warning) = whereabouts.find(will_write)?;
        membership.elim_dir = elim_dir.clone().or(membership.elim_dir);
        anyhow::Ok((membership, warning))
    };
    let (mut membership, mut complaint) = find(true)?;
    let declared = membership.declared();
    if let Some(error) = declared.errors.first() {
        bail!("{error}");
    }
    let mut pool = membership.open();
    let ledger = pool.call(&Operation::Declare(declared.declarations))?.ledger;
    pool.welcome().map_or(Ok(()), |it| it.must_operate("feed the pool"))?;
    drop(pool);
    complaint.iter().for_each(|warning| console.say(format_args!("warning: {warning}")));
    let _log = logging::to_stderr(super::log_level(verbose));
    let sources = membership.sources(&ledger);
    log::info!("serving {membership}, with the scripts in {}", sources.directory.display());

    for (name, advice) in membership.unserved(&ledger) {
        log::warn!("not serving {name}: {advice}");
    }

    let waker = wait::waker()?;
    let mut agent = Agent::start(membership.clone(), ATTENTION, waker.clone())?;
    let (mut next_reading, mut skipped) = (Instant::now() + REREAD, Vec::new());
    loop {
        wait::ready([signals.interest(), (waker.as_fd(), false)], Some(next_reading))?;
        let _ = waker.read();
        if let Some(Update::Ledger(ledger)) = agent.updates().last() {
            let sources = ledger.troubled_sources();
            let reported = sources.flat_map(|(source, _, names)| {
                names.into_iter().map(move |name| format!("{source} reports {name}"))
            });
            let reported = Vec::from_iter(reported);
            for line in reported.iter().filter(|line| !skipped.contains(*line)) {
                log::warn!("{line}, which no resource takes from it");
            }
            skipped = reported;
        }
        let received = Vec::from_iter(signals.received());
        if received.iter().any(|signal| *signal != Signal::SIGHUP) {
            agent.leave(None);
            log::info!("stopped");
            return Ok(());
        }
        if received.is_empty() && Instant::now() < next_reading {
            continue;
        }
        next_reading = Instant::now() + REREAD;
        let (found, trouble) = match find(false) {
            Ok(found) => found,
            Err(error) => {
                (membership.clone(), Some(format!("keeping the old configuration: {error:#}")))
            }
        };
        if trouble != complaint {
            trouble.iter().for_each(|trouble| log::warn!("{trouble}"));
            complaint = trouble;
        }
        if found != membership || !received.is_empty() {
            log::info!("the configuration was read again");
            membership = found;
            agent.rejoin(membership.clone(), ATTENTION);
        }
    }
}
