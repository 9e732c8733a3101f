//! The manager's end of its batch queues: carrying orders to their couriers, and news back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::sys::eventfd::EventFd;

use super::engine::{Engine, Order};
use super::launch::Launcher;
use crate::backend::{Courier, Deputies, Instruction};
use crate::config::{Config, Queue};
use crate::control::Control;
use crate::job::{AttemptId, Cause, Outcome, Time};
use crate::schedule::{NodeIndex, Situation};
use crate::wire::worker;

enum Service {
    Own(Courier),
    Shared(Box<Deputies>),
}

impl Service {
    fn post(&mut self, instruction: Instruction, engine: &Engine) {
        let deputies = match self {
            Service::Own(courier) => return courier.post(instruction),
            Service::Shared(deputies) => deputies,
        };
        let user = |attempt: AttemptId| engine.job(attempt.id.job).map(|job| &job.class.user);
        let attempt = match instruction {
            Instruction::Submit(ref parcel, _) => parcel.start.attempt,
            Instruction::Track { attempt, .. } | Instruction::Control(attempt, _) => attempt,
            Instruction::Acknowledge(attempts) => {
                let known = attempts.into_iter().filter_map(|it| Some((user(it)?, it)));
                for (user, attempts) in known.into_group_map() {
                    deputies.post(user, Instruction::Acknowledge(attempts));
                }
                return;
            }
            Instruction::Wanted(_) => return,
        };
        if let Some(user) = user(attempt) {
            deputies.post(user, instruction);
        }
    }
}

pub struct Couriers(BTreeMap<NodeIndex, (Service, Queue)>);

impl Couriers {
    pub fn start(
        control: &Control,
        config: &Config,
        engine: &mut Engine,
        waker: &Arc<EventFd>,
    ) -> Result<Couriers> {
        let mut couriers = BTreeMap::new();
        for (name, queue) in config.queue.iter().filter(|(_, queue)| queue.is_batch()) {
            let home = control.batch_home(name, queue);
            let node = engine.open_outlet(name, home.prefix(), queue.whereabouts());
            let service = match control.estate() {
                Some(estate) => {
                    engine.open_doors(node);
                    Service::Shared(Deputies::new(home, estate.clone(), waker.clone()).into())
                }
                None => Service::Own(Courier::start(home, waker.clone())?),
            };
            couriers.insert(node, (service, queue.clone()));
        }
        Ok(Couriers(couriers))
    }

    pub fn tell(&mut self, engine: &mut Engine, now: Time) {
        for (node, (service, _)) in &mut self.0 {
            match service {
                Service::Own(courier) => {
                    courier.news().for_each(|news| engine.hear_courier(*node, news, now))
                }
                Service::Shared(deputies) => {
                    let (windows, news) = deputies.news();
                    engine.hear_deputies(*node, windows, news, now);
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = self.0.values().filter_map(|(service, _)| match service {
            Service::Own(_) => None,
            Service::Shared(deputies) => deputies.deadline(),
        });
        deadlines.min()
    }

    /// Gives the attempt's outcome if the order has ended it here and now.
    pub fn post(
        &mut self,
        node: NodeIndex,
        order: Order,
        engine: &Engine,
        launcher: &mut Launcher,
    ) -> Option<(AttemptId, Outcome)> {
        let place = match &order {
            Order::Hand { attempt, .. } | Order::Control(attempt, _) => {
                engine.task(*attempt).and_then(|(_, task)| task.handover()).map(|it| &it.place)
            }
            _ => None,
        };
        let is_there =
            |(_, queue): &&mut (_, Queue)| place.is_none_or(|it| *it == queue.whereabouts());
        let Some((service, queue)) = self.0.get_mut(&node).filter(is_there) else {
            // Its queue has left the configuration or moved, so nothing can be done for it.
            let Order::Control(attempt, worker::Control::Cancel) = order else { return None };
            return Some((
                attempt,
                Outcome::failure(Cause::Cancelled, "cancelled, but not in its batch system"),
            ));
        };
        let instruction = match order {
            Order::Hand { attempt, is_new } => {
                let (_, task) = engine.task(attempt)?;
                let (on, handover, started) =
                    (task.placement()?, task.handover()?.clone(), task.started());
                let mut parcel = || launcher.parcel(attempt, on, queue).map(Arc::new);
                if is_new {
                    match parcel().context("cannot prepare it") {
                        Ok(parcel) => Instruction::Submit(parcel, handover),
                        Err(error) => {
                            return Some((
                                attempt,
                                Outcome::failure(Cause::Start, format!("{error:#}")),
                            ));
                        }
                    }
                } else {
                    let parcel = (queue.is_apart() || queue.directory.is_some())
                        .then(|| parcel().inspect_err(|it| log::warn!("{it:#}")).ok());
                    Instruction::Track { attempt, handover, started, parcel: parcel.flatten() }
                }
            }
            Order::Control(attempt, control) => Instruction::Control(attempt, control),
            Order::Acknowledge(attempts) => Instruction::Acknowledge(attempts),
            Order::Start { .. } | Order::Sweep(_) => return None,
        };
        service.post(instruction, engine);
        None
    }

    pub fn flush(&mut self, engine: &Engine) {
        for (node, (service, _)) in &mut self.0 {
            match service {
                Service::Own(courier) => courier.flush(engine.scheduler.is_wanted(*node)),
                Service::Shared(deputies) => deputies.flush(&engine.scheduler.waiting_users(*node)),
            }
        }
    }

    pub fn describe(&self, engine: &Engine, situation: &mut Situation) {
        for (node, (service, _)) in &self.0 {
            let load = || match service {
                Service::Own(courier) => courier.load(),
                Service::Shared(deputies) => {
                    let mut load = deputies.load();
                    for user in engine.users_at_their_share(*node) {
                        let why = format!(
                            "enough of its user's jobs wait in {}; the queue's other places are kept for other users",
                            load.title
                        );
                        load.snags.entry(user.to_string()).or_default().pause.get_or_insert(why);
                    }
                    load
                }
            };
            let queue = situation.queues.get_mut(&engine.scheduler.node(*node).name);
            queue.into_iter().for_each(|queue| queue.batch = Some(load()));
        }
        situation.resting =
            engine.resting.iter().map(|(job, (_, why))| (*job, why.clone())).collect();
    }
}
