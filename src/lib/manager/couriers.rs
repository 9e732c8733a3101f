//! The manager's end of its batch queues: carrying orders to their couriers, and news back.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::eventfd::EventFd;

use super::engine::{Engine, Order};
use super::launch::Launcher;
use crate::backend::{Courier, Instruction};
use crate::config::{Config, Queue};
use crate::control::Control;
use crate::job::{AttemptId, Cause, Outcome, Time};
use crate::schedule::{NodeIndex, Situation};
use crate::wire::worker;

pub struct Couriers(BTreeMap<NodeIndex, (Courier, Queue)>);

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
            couriers.insert(node, (Courier::start(home, waker.clone())?, queue.clone()));
        }
        Ok(Couriers(couriers))
    }

    pub fn tell(&self, engine: &mut Engine, now: Time) {
        for (node, (courier, _)) in &self.0 {
            courier.news().for_each(|news| engine.hear_courier(*node, news, now));
        }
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
        let Some((courier, queue)) = self.0.get_mut(&node).filter(is_there) else {
            // Its queue has left the configuration or moved, so nothing can be done for it.
            let Order::Control(attempt, worker::Control::Cancel) = order else { return None };
            return Some((
                attempt,
                Outcome::failure(Cause::Cancelled, "cancelled, but not in its batch system"),
            ));
        };
        courier.post(match order {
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
        });
        None
    }

    pub fn flush(&mut self, engine: &Engine) {
        self.0
            .iter_mut()
            .for_each(|(node, (courier, _))| courier.flush(engine.scheduler.is_wanted(*node)));
    }

    pub fn describe(&self, engine: &Engine, situation: &mut Situation) {
        for (node, (courier, _)) in &self.0 {
            let queue = situation.queues.get_mut(&engine.scheduler.node(*node).name);
            queue.into_iter().for_each(|queue| queue.batch = Some(courier.load()));
        }
        situation.resting =
            engine.resting.iter().map(|(job, (_, why))| (*job, why.clone())).collect();
    }
}
