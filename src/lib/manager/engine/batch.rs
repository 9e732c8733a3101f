//! Attempts that go to a batch system.
//!
//! Such an attempt is recorded as assigned, with the token that it will be known by, before the
//! system hears of it. From then on it holds its place in the queue and its shared resources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Engine, Live, Order};
use crate::backend;
use crate::job::{AttemptId, Change, Event, Handover, Placement, Time};
use crate::schedule::{Door, NodeIndex, Spot};
use crate::wire::courier::{News, Window, Windows};

#[derive(Default)]
pub(super) struct Outlet {
    /// What its tokens begin with.
    prefix: String,
    place: String,
    window: u32,
    /// In a shared site, each user's. The other is then what the queue's rate allows.
    users: Option<BTreeMap<Arc<str>, Window>>,
    pub unanswered: BTreeSet<AttemptId>,
    tokens_made: u64,
}

impl Engine {
    pub fn open_outlet(&mut self, queue: &str, prefix: String, place: String) -> NodeIndex {
        let node = self.scheduler.outlet(queue);
        self.scheduler.set_coming(node, true);
        self.outlets.insert(node, Outlet { prefix, place, ..Outlet::default() });
        node
    }

    /// The batch queues that have attempts.
    pub fn busy_outlets(&self) -> BTreeSet<&str> {
        let nodes = self.live.values().map(|live| live.node);
        let outlets = nodes.filter(|node| self.scheduler.is_outlet(*node));
        outlets.map(|node| self.scheduler.node(node).name.as_str()).collect()
    }

    pub(super) fn set_intakes(&mut self) {
        for (node, outlet) in &self.outlets {
            let claims = self.account.claims.iter().filter(|it| it.1.spot.node == *node);
            let claimed = claims.clone().count();
            let Some(users) = &outlet.users else {
                let in_hand = (outlet.unanswered.len() + claimed) as u32;
                self.scheduler.set_intake(*node, outlet.window.saturating_sub(in_hand));
                continue;
            };
            let in_hand = self.count_by_user(outlet.unanswered.iter().chain(claims.map(|it| it.0)));
            let shares = self.shares(*node);
            let whole = self.scheduler.free_places(*node).div_ceil(2);
            let doors = BTreeMap::from_iter(users.iter().map(|(user, window)| {
                let room = window.size.saturating_sub(in_hand.get(user).copied().unwrap_or(0));
                let share = shares.get(user).copied().unwrap_or(whole);
                let is_coming = !window.is_held_back && share > 0;
                (user.clone(), Door { intake: room.min(share), is_coming })
            }));
            // At least one, so that it is a job's door which says whether to try its next queue.
            let taken = doors.values().map(|it| it.intake).sum::<u32>().max(1);
            let allowed = outlet.window.saturating_sub(claimed as u32);
            self.scheduler.set_intake(*node, allowed.min(taken));
            self.scheduler.set_doors(*node, doors);
        }
    }

    fn count_by_user<'a>(
        &self,
        attempts: impl Iterator<Item = &'a AttemptId>,
    ) -> BTreeMap<&Arc<str>, u32> {
        let mut counts = BTreeMap::new();
        for job in attempts.filter_map(|it| self.job(it.id.job)) {
            *counts.entry(&job.class.user).or_default() += 1;
        }
        counts
    }

    /// How many more places each user may take who has jobs waiting in a batch system. They get no
    /// more for such jobs than they leave free, since a limit of theirs may keep those there for good.
    fn shares(&self, node: NodeIndex) -> BTreeMap<&Arc<str>, u32> {
        let waiting = self.live.iter().filter(|(_, live)| live.node == node && !live.begun);
        let claimed = self.account.claims.iter().filter(|it| it.1.spot.node == node);
        let mut shares = self.count_by_user(waiting.map(|it| it.0).chain(claimed.map(|it| it.0)));
        let free = self.scheduler.free_places(node);
        shares.values_mut().for_each(|it| *it = free.saturating_sub(*it).div_ceil(2));
        shares
    }

    /// Those who must leave a queue's free places to other users.
    pub fn users_at_their_share(&self, node: NodeIndex) -> impl Iterator<Item = &Arc<str>> {
        let has_room = self.scheduler.free_places(node) > 0;
        self.shares(node).into_iter().filter(move |it| has_room && it.1 == 0).map(|it| it.0)
    }

    /// For a queue of a shared site, before any job is admitted.
    pub fn open_doors(&mut self, node: NodeIndex) {
        self.outlets.entry(node).or_default().users = Some(BTreeMap::new());
        self.scheduler.set_doors(node, BTreeMap::new());
    }

    pub fn hear_deputies(&mut self, node: NodeIndex, windows: Windows, news: Vec<News>, now: Time) {
        self.outlets.entry(node).or_default().users = Some(windows.users);
        self.scheduler.write_off(node, windows.written_off);
        self.hear_courier(node, News::Window(windows.all), now);
        for mut news in news {
            // The time is from a file that the job's user can write.
            let floor = |it: AttemptId| self.job(it.id.job).map_or(Time::ZERO, |job| job.submitted);
            match &mut news {
                News::Started { attempt, at, .. } => *at = floor(*attempt).max(*at),
                News::Ended(report) => {
                    report.started = floor(report.attempt).max(report.started);
                    report.ended = report.ended.max(report.started);
                }
                _ => {}
            }
            self.hear_courier(node, news, now);
        }
    }

    pub(super) fn hand_over(&mut self, attempt: AttemptId, spot: Spot, choice: u8, now: Time) {
        let outlet = self.outlets.entry(spot.node).or_default();
        outlet.tokens_made += 1;
        outlet.unanswered.insert(attempt);
        let seed = format!("{attempt} {now} {}", outlet.tokens_made);
        let job = outlet.users.as_ref().and_then(|_| self.jobs.get(&attempt.id.job));
        let own = job.map(|it| backend::user_prefix(&outlet.prefix, &it.job.class.user));
        let prefix = own.as_ref().unwrap_or(&outlet.prefix);
        let batch = Some(Box::new(Handover::new(prefix, &seed, &outlet.place)));
        let queue = Some(spot.queue.to_string());
        let on = Placement { queue, batch, choice, ..Placement::default() };
        self.record(Change::new(attempt.id, now, Event::Assigned { attempt: attempt.attempt, on }));
        self.live.insert(attempt, Live::new(spot.node, false));
        self.rebook(attempt);
        self.update_hold(attempt);
        self.orders.push((spot.node, Order::Hand { attempt, is_new: true }));
    }

    /// For an attempt that an earlier manager handed over, or meant to.
    pub(super) fn take_over(&mut self, attempt: AttemptId, node: NodeIndex) {
        let handover = self.task(attempt).and_then(|(_, task)| task.handover());
        if handover.is_some_and(|it| it.id.is_none()) {
            self.outlets.entry(node).or_default().unanswered.insert(attempt);
        }
        self.orders.push((node, Order::Hand { attempt, is_new: false }));
    }

    pub fn hear_courier(&mut self, node: NodeIndex, news: News, now: Time) {
        self.serve_requests();
        let outlet = self.outlets.entry(node).or_default();
        match news {
            News::Window(window) => {
                outlet.window = window.size;
                self.scheduler.set_coming(node, !window.is_held_back);
            }
            News::Handed { attempt, id } => {
                outlet.unanswered.remove(&attempt);
                if self.task(attempt).is_some() {
                    let event = Event::Handed { attempt: attempt.attempt, id };
                    self.record(Change::new(attempt.id, now, event));
                }
            }
            News::Started { attempt, node: host, at } => {
                outlet.unanswered.remove(&attempt);
                let waiting = self.task(attempt).filter(|(_, task)| task.is_assigned());
                if let Some(on) = waiting.and_then(|(_, task)| task.placement().cloned()) {
                    self.begin(attempt, node, Placement { node: host, ..on }, at);
                }
            }
            News::Ended(report) => {
                self.acknowledge(node, report.attempt);
                self.end(report, now);
            }
            News::Returned { attempt, why, rest } => {
                self.acknowledge(node, attempt);
                // One that names other queues too is better off trying those.
                let is_bound =
                    self.task(attempt).is_some_and(|it| it.0.class.queues().count() == 1);
                if let Some(why) = why.clone().filter(|_| is_bound && !rest.is_zero()) {
                    self.resting.insert(attempt.id.job, (now.plus(rest), why));
                }
                self.take_back(attempt, why, now);
            }
        }
    }
}
