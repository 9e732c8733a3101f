//! Who a pilot that calls is, and on what terms it is taken on.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::quarantine::Place;
use crate::config::{Config, PILOT_MARGIN_S, check_name};
use crate::job::{Digest, Time, piloted_queue, pilots_worker};
use crate::manager::engine::Engine;
use crate::schedule::{NodeSpec, PilotSpec};
use crate::sys::host;
use crate::wire::pilot::{Hello, Proof};

const MAX_CORES: u32 = 1 << 16;
const MAX_GPUS: usize = 1024;
const MAX_LEASE_S: u64 = 30 * 24 * 3600;

pub struct Terms {
    /// As it is recorded with its attempts.
    pub worker: String,
    pub host: String,
    pub queue: Arc<str>,
    pub user: Arc<str>,
    /// The factory's job that runs it.
    pub job: Option<u64>,
    pub lease_s: u64,
    pub ends: Option<Time>,
    pub is_apart: bool,
}

impl Terms {
    pub fn place(&self) -> Place {
        (self.user.clone(), self.host.clone())
    }
}

pub fn expired(job: u64) -> String {
    format!("its credential has expired, as its job {job} has ended")
}

/// The error is a refusal for good.
pub fn admit(
    proof: &Proof,
    hello: &Hello,
    engine: &Engine,
    config: &Config,
    is_shared: bool,
    now: Time,
) -> Result<(Terms, PilotSpec)> {
    let is_plain = hello.worker.bytes().all(|it| it.is_ascii_alphanumeric());
    ensure!(is_plain && (4..=32).contains(&hello.worker.len()), "its id is malformed");
    check_name(&hello.host).context("its host's name (--name)")?;
    let is_sane = (1..=MAX_CORES).contains(&hello.cores) && hello.memory_mb < 1 << 40;
    let are_plain = hello.gpus.iter().all(|it| it.len() <= 100 && !it.contains(['\0', ',']));
    ensure!(is_sane && are_plain && hello.gpus.len() <= MAX_GPUS, "its size is past all limits");

    let mut ends = hello.time_left_s.map(|it| now.plus_seconds(it));
    let mut life_s = hello.time_left_s;
    let (queue, user, job, credential, has_own_host) = match proof {
        Proof::Job(number) => {
            let job = engine.job(*number).filter(|it| !it.has_ended());
            let found = job.and_then(|job| Some((job, piloted_queue(&job.class.owner)?)));
            let (job, queue) = found.with_context(|| expired(*number))?;
            // The batch system counts from before the worker began.
            life_s = job.class.shape.wall_time_s;
            let limit = job.last_started.zip(life_s).map(|(started, it)| started.plus_seconds(it));
            ends = ends.into_iter().chain(limit).min();
            (
                queue,
                job.class.user.clone(),
                Some(*number),
                number.to_string(),
                job.class.shape.exclusive,
            )
        }
        Proof::Token(name) => {
            let all = config
                .queue
                .iter()
                .filter(|it| it.1.is_pilot())
                .map(|it| it.0.as_str())
                .collect_vec();
            let queue = match (hello.queue.as_deref(), &all[..]) {
                (Some(named), _) => named,
                (None, [only]) => only,
                (None, _) => bail!("the site's pilot queues are {all:?}; name one with --queue"),
            };
            let user = if is_shared { name.as_str() } else { host::user() };
            (queue, user.into(), None, Digest::of(name.as_bytes()).letters(12), true)
        }
    };
    let settings = config.queue.get(queue).filter(|it| it.is_pilot());
    let settings = settings.with_context(|| format!("the site has no pilot queue {queue:.80?}"))?;
    let lease_s = hello.lease_s.unwrap_or(settings.lease_s()).clamp(1, MAX_LEASE_S);
    let tag = job.map_or_else(|| hello.worker[..4].to_owned(), |it| it.to_string());
    // A job of unknown length gets at least a tenth of a pilot's life.
    let reserve_ms =
        life_s.map_or(0, |it| (it / 10).max(PILOT_MARGIN_S).saturating_mul(1000).min(1 << 50));
    let spec = PilotSpec {
        node: NodeSpec {
            name: format!("{}.{tag}", hello.host),
            cores: hello.cores,
            memory_mb: hello.memory_mb,
            gpus: hello.gpus.clone(),
        },
        queue: queue.into(),
        user: Arc::clone(&user),
        ends,
        retires: ends.map(|it| {
            Time::from_millis(it.timestamp().as_millisecond() - reserve_ms.cast_signed())
        }),
        has_own_host,
    };
    let worker = pilots_worker(&credential, &hello.worker, lease_s);
    ensure!(
        lease_s <= settings.lease_s() || engine.pilots.node_of(&worker).is_some(),
        "its lease is longer than the queue's is now; start it anew"
    );
    ensure!(
        job.is_none() || !engine.pilots.has_twin(&credential, &worker),
        "its credential is another pilot's"
    );
    let (host, is_apart) = (hello.host.clone(), hello.is_apart);
    Ok((Terms { worker, host, queue: queue.into(), user, job, lease_s, ends, is_apart }, spec))
}
