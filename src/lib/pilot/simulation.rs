//! Thousands of pilots in one process, for the benchmark. They speak the real protocol over real
//! TLS, but run nothing: a job lasts from half to one and a half times the seconds that are its last
//! argument. Four times a second it prints how many are connected, run, have been acknowledged and
//! have been welcomed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{Dialer, Heard, is_final, pause_after};
use crate::job::{AttemptId, Outcome, Time};
use crate::net::Address;
use crate::sys;
use crate::wire::pilot::{FromPilot, Hello, ToPilot};
use crate::wire::worker::{Begun, Report};

const BEAT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Counts {
    connected: AtomicI64,
    running: AtomicI64,
    acknowledged: AtomicI64,
    welcomed: AtomicI64,
}

struct Pilot {
    hello: Hello,
    counts: Arc<Counts>,
    running: BTreeSet<(Instant, AttemptId, Time)>,
    results: BTreeMap<AttemptId, Report>,
    is_connected: bool,
}

pub fn run(address: &Address, count: u32, cores: u32) -> Result<()> {
    sys::process::raise_file_limit()?;
    let (dialer, counts) = (Dialer::new(address)?, Arc::<Counts>::default());
    let token = address.token.as_ref().context("the address has no token")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for number in 0..count {
        let (worker, host) =
            (uuid::Uuid::new_v4().simple().to_string(), format!("simulated{number}"));
        let hello =
            Hello { worker, host, cores, memory_mb: 1 << 16, is_apart: true, ..Hello::default() };
        let (running, results) = Default::default();
        let pilot = Pilot { hello, counts: counts.clone(), running, results, is_connected: false };
        runtime.spawn(pilot.live(dialer.clone(), token.clone()));
    }
    runtime.block_on(async {
        loop {
            sleep(Duration::from_millis(250)).await;
            let Counts { connected, running, acknowledged, welcomed } = &*counts;
            let all =
                [connected, running, acknowledged, welcomed].map(|it| it.load(Relaxed).to_string());
            writeln!(std::io::stdout(), "{}", all.join(" "))?;
        }
    })
}

impl Pilot {
    async fn live(mut self, dialer: Dialer, token: String) {
        let mut failures = 0;
        while let Err(error) = self.converse(&dialer, &token).await {
            if std::mem::take(&mut self.is_connected) {
                self.counts.connected.fetch_sub(1, Relaxed);
                failures = 0;
            }
            if is_final(&error) {
                return eprintln!("{error:#}");
            }
            sleep(pause_after(failures)).await;
            failures += 1;
        }
    }

    async fn converse(&mut self, dialer: &Dialer, token: &str) -> Result<()> {
        let mut link = dialer.call(token).await?;
        self.hello.call += 1;
        link.say(&FromPilot::Hello(Box::new(Hello {
            clock: sys::now(),
            running: self.running.iter().map(|it| Begun { attempt: it.1, started: it.2 }).collect(),
            results: self.results.values().cloned().collect(),
            ..self.hello.clone()
        })));
        let (mut next_beat, mut program) = (Instant::now() + BEAT, None);
        loop {
            let next_end = self.running.first().map_or(next_beat, |it| it.0);
            let heard = tokio::select! {
                heard = link.hear(BEAT * 3) => heard?,
                () = sleep_until(next_beat) => {
                    next_beat += BEAT;
                    link.say(&FromPilot::Beat(0));
                    continue;
                }
                () = sleep_until(next_end), if !self.running.is_empty() => {
                    let Some((_, attempt, started)) = self.running.pop_first() else { continue };
                    let outcome = Outcome { exit_code: Some(0), usage: Some(Default::default()), ..Outcome::default() };
                    let report = Report { attempt, started, ended: sys::now(), outcome };
                    self.results.insert(attempt, report.clone());
                    self.counts.running.fetch_sub(1, Relaxed);
                    link.say(&FromPilot::Ended(report));
                    continue;
                }
            };
            match heard {
                Heard::Said(ToPilot::Welcome { lease_s }) => {
                    (self.hello.lease_s, self.is_connected) = (Some(lease_s), true);
                    self.counts.connected.fetch_add(1, Relaxed);
                    self.counts.welcomed.fetch_add(1, Relaxed);
                }
                Heard::Said(ToPilot::Start(mut task)) => {
                    task.start.restore(&mut program);
                    let last = program
                        .as_ref()
                        .and_then(|it| it.arguments.last()?.to_string().parse::<u16>().ok());
                    let share = 0.5 + f64::from(getrandom::u32()?) / f64::from(u32::MAX);
                    let length = Duration::from_secs(last.unwrap_or(0).into()).mul_f64(share);
                    self.running.insert((Instant::now() + length, task.start.attempt, sys::now()));
                    self.counts.running.fetch_add(1, Relaxed);
                }
                Heard::Said(ToPilot::Acknowledge(attempts)) => {
                    let known = attempts.iter().filter_map(|it| self.results.remove(it));
                    self.counts.acknowledged.fetch_add(known.count() as i64, Relaxed);
                }
                _ => {}
            }
        }
    }
}
