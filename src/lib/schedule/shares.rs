//! Who has used how much: the core time of each account and of each user within it, with decay.
//!
//! Nothing is decayed as time passes. What is used later is given more weight instead, so that a
//! reading is one division.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::f64::consts::LN_2;
use std::num::NonZeroU32;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Rank;
use crate::config::{Config, UserLimits};
use crate::job::{AttemptId, Class, Time};

/// A core that is taken counts at once as if it had been used for a tenth of the half-life. Much
/// less would give all of a burst to one user, and much more would drown what was used before.
const ADVANCE: f64 = LN_2 / 10.0;
const MAX_WEIGHT: f64 = 1000.0;

/// One user's jobs in one account. Where no shares are kept, all jobs are of party 0.
pub type Party = usize;

/// Measures usage in cores: one that has been busy for ever comes to 1.
#[derive(Clone, Copy)]
pub struct Decay {
    pub half_life_s: u64,
}

impl Decay {
    fn mean_life_s(self) -> f64 {
        self.half_life_s.max(1) as f64 / LN_2
    }

    fn left(self, then: Time, now: Time) -> f64 {
        (-now.since(then).as_secs_f64() / self.mean_life_s()).exp()
    }

    pub fn usage(self, cores: u32, started: Time, ended: Time, now: Time) -> f64 {
        f64::from(cores) * (self.left(ended, now) - self.left(started, now)).max(0.0)
    }
}

/// The usage of attempts that had ended by some time, by owner and account.
pub struct History {
    pub at: Time,
    pub usage: Vec<(String, Option<String>, f64)>,
}

/// Where a job stands among those of other parties. The least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    pub(super) tier: Reverse<i32>,
    pub(super) account: u64,
    pub(super) user: u64,
}

#[derive(Default)]
pub(super) struct Meter {
    /// Weighted.
    ended: f64,
    /// The cores of attempts that have begun, and the same weighted by when they began.
    busy: (u64, f64),
    pub jobs: u64,
    pub cores: u64,
    pub waiting: u64,
}

struct Account {
    name: Option<String>,
    shares: u32,
    meter: Meter,
}

pub(super) struct User {
    pub name: Arc<str>,
    shares: u32,
    pub limits: UserLimits,
    pub meter: Meter,
    parties: Vec<Party>,
}

struct Member {
    account: usize,
    user: usize,
    meter: Meter,
}

struct Holding {
    party: Party,
    cores: u32,
    /// The weight of the moment at which it began, if it has.
    since: Option<f64>,
}

pub struct Shares {
    config: Config,
    decay: Decay,
    now: Time,
    /// Of what is used now.
    weight: f64,
    /// The first is for jobs with no account, then the configured ones by name.
    accounts: Vec<Account>,
    pub(super) users: Vec<User>,
    user_numbers: HashMap<Arc<str>, usize>,
    members: Vec<Member>,
    holdings: HashMap<AttemptId, Holding>,
}

/// A line of `gridmill shares`: an account, or a user within it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareRow {
    pub account: Option<String>,
    pub user: Option<String>,
    pub shares: u32,
    /// The part of the site that is due to it if everybody listed has work.
    pub due: f64,
    /// With decay.
    pub core_seconds: f64,
    /// Its part of all usage.
    pub used: f64,
    pub running: u64,
    pub cores: u64,
    pub waiting: u64,
    /// Of a user, in all accounts together.
    pub limits: Option<UserLimits>,
}

impl Shares {
    pub fn new(config: &Config, now: Time) -> Shares {
        let named = config.account.iter().map(|(name, it)| (Some(name.clone()), it.shares));
        let accounts = [(None, None)].into_iter().chain(named).map(|(name, shares)| Account {
            name,
            shares: shares.map_or(1, NonZeroU32::get),
            meter: Meter::default(),
        });
        Shares {
            config: config.clone(),
            decay: Decay { half_life_s: config.fair_share.half_life.0 },
            now,
            weight: 1.0,
            accounts: accounts.collect(),
            users: Vec::new(),
            user_numbers: HashMap::new(),
            members: Vec::new(),
            holdings: HashMap::new(),
        }
    }

    /// A clock that is set back counts as no time passing.
    pub fn advance(&mut self, now: Time) {
        let left = self.decay.left(std::mem::replace(&mut self.now, now), now);
        if self.weight <= MAX_WEIGHT * left {
            return self.weight /= left;
        }
        let factor = left / std::mem::replace(&mut self.weight, 1.0);
        let meters = self.accounts.iter_mut().map(|it| &mut it.meter);
        let meters = meters.chain(self.users.iter_mut().map(|it| &mut it.meter));
        for meter in meters.chain(self.members.iter_mut().map(|it| &mut it.meter)) {
            meter.ended *= factor;
            meter.busy.1 *= factor;
        }
        self.holdings.values_mut().flat_map(|it| &mut it.since).for_each(|it| *it *= factor);
    }

    /// One that is not configured counts as none, or a new name would bring a new share.
    fn account_number(&self, name: Option<&str>) -> usize {
        self.accounts.binary_search_by(|it| it.name.as_deref().cmp(&name)).unwrap_or(0)
    }

    pub(super) fn find(&self, owner: &str, account: Option<&str>) -> Option<Party> {
        let account = self.account_number(account);
        let parties = &self.users[*self.user_numbers.get(owner)?].parties;
        parties.iter().copied().find(|party| self.members[*party].account == account)
    }

    pub(super) fn party(&mut self, owner: &str, account: Option<&str>) -> Party {
        if let Some(party) = self.find(owner, account) {
            return party;
        }
        let user = *self.user_numbers.entry(owner.into()).or_insert_with_key(|name| {
            let shares = self.config.user.get(owner).and_then(|it| it.shares);
            self.users.push(User {
                name: name.clone(),
                shares: shares.map_or(1, NonZeroU32::get),
                limits: self.config.limits_of(owner),
                meter: Meter::default(),
                parties: Vec::new(),
            });
            self.users.len() - 1
        });
        let (party, account) = (self.members.len(), self.account_number(account));
        self.users[user].parties.push(party);
        self.members.push(Member { account, user, meter: Meter::default() });
        party
    }

    pub(super) fn party_count(&self) -> usize {
        self.members.len()
    }

    pub(super) fn account_of(&self, party: Party) -> usize {
        self.members[party].account
    }

    pub(super) fn user_of(&self, party: Party) -> &User {
        &self.users[self.members[party].user]
    }

    fn meters(&mut self, party: Party) -> [&mut Meter; 3] {
        let Member { account, user, meter } = &mut self.members[party];
        [meter, &mut self.accounts[*account].meter, &mut self.users[*user].meter]
    }

    /// For an attempt that has just been booked.
    pub fn hold(&mut self, attempt: AttemptId, class: &Class, cores: u32, began: Option<Time>) {
        self.release(attempt);
        let party = self.party(&class.owner, class.account.as_deref());
        let since = began.map(|began| self.weight * self.decay.left(began, self.now));
        for meter in self.meters(party) {
            meter.jobs += 1;
            meter.cores += u64::from(cores);
            if let Some(since) = since {
                meter.busy.0 += u64::from(cores);
                meter.busy.1 += f64::from(cores) * since;
            }
        }
        self.holdings.insert(attempt, Holding { party, cores, since });
    }

    /// What it has used goes with it, and comes back by [`Shares::charge`] if it has ended.
    pub(super) fn release(&mut self, attempt: AttemptId) {
        let Some(Holding { party, cores, since }) = self.holdings.remove(&attempt) else { return };
        for meter in self.meters(party) {
            meter.jobs -= 1;
            meter.cores -= u64::from(cores);
            if let Some(since) = since {
                meter.busy = match meter.busy.0 - u64::from(cores) {
                    0 => (0, 0.0),
                    rest => (rest, meter.busy.1 - f64::from(cores) * since),
                };
            }
        }
    }

    pub fn charge(&mut self, class: &Class, cores: u32, started: Time, ended: Time) {
        let usage = self.decay.usage(cores, started, ended, self.now);
        self.add(&class.owner, class.account.as_deref(), usage);
    }

    pub fn recall(&mut self, history: History) {
        let left = self.decay.left(history.at, self.now);
        for (owner, account, usage) in history.usage {
            self.add(&owner, account.as_deref(), usage * left);
        }
    }

    fn add(&mut self, owner: &str, account: Option<&str>, usage: f64) {
        let (party, weighted) = (self.party(owner, account), usage * self.weight);
        self.meters(party).into_iter().for_each(|meter| meter.ended += weighted);
    }

    /// Takes in a change in how many tasks of a job wait.
    pub fn recount(&mut self, class: &Class, before: u32, after: u32) {
        let party = self.party(&class.owner, class.account.as_deref());
        for meter in self.meters(party) {
            meter.waiting = meter.waiting + u64::from(after) - u64::from(before);
        }
    }

    pub fn waiting(&self, owner: &str) -> u64 {
        self.user_numbers.get(owner).map_or(0, |user| self.users[*user].meter.waiting)
    }

    fn usage(&self, meter: &Meter) -> f64 {
        meter.ended / self.weight + (meter.busy.0 as f64 - meter.busy.1 / self.weight).max(0.0)
    }

    /// As it would be once the party has given back `freed` cores.
    pub(super) fn standing(&self, party: Party, rank: Rank, freed: u32) -> Standing {
        // The bits of numbers that are not negative sort as the numbers do.
        let load = |meter: &Meter, shares: u32| {
            let ahead = meter.cores.saturating_sub(freed.into()) as f64 * ADVANCE;
            ((self.usage(meter) + ahead) / f64::from(shares)).to_bits()
        };
        let member = &self.members[party];
        let account = &self.accounts[member.account];
        Standing {
            tier: Reverse(rank.tier),
            account: load(&account.meter, account.shares),
            user: load(&member.meter, self.users[member.user].shares),
        }
    }

    /// Each account, followed by those of its users who have jobs or usage.
    pub fn rows(&self) -> Vec<ShareRow> {
        let mut members = Vec::from_iter(self.accounts.iter().map(|_| Vec::new()));
        for member in &self.members {
            members[member.account].push((&self.users[member.user], &member.meter));
        }
        let mut accounts = Vec::from_iter(self.accounts.iter().zip(members));
        accounts.retain(|(account, users)| account.name.is_some() || !users.is_empty());
        let all_shares: f64 = accounts.iter().map(|it| f64::from(it.0.shares)).sum();
        let all_usage: f64 = accounts.iter().map(|it| self.usage(&it.0.meter)).sum();
        let mut rows = Vec::new();
        for (account, mut users) in accounts {
            let row = |user: Option<&User>, meter: &Meter, due| ShareRow {
                account: account.name.clone(),
                user: user.map(|it| it.name.to_string()),
                shares: user.map_or(account.shares, |it| it.shares),
                due,
                core_seconds: self.usage(meter) * self.decay.mean_life_s(),
                used: self.usage(meter) / all_usage.max(f64::MIN_POSITIVE),
                running: meter.jobs,
                cores: meter.cores,
                waiting: meter.waiting,
                limits: user.map(|it| it.limits),
            };
            let due = f64::from(account.shares) / all_shares;
            rows.push(row(None, &account.meter, due));
            users.sort_by(|a, b| a.0.name.cmp(&b.0.name));
            let within: f64 = users.iter().map(|it| f64::from(it.0.shares)).sum();
            for (user, meter) in users {
                rows.push(row(Some(user), meter, due * f64::from(user.shares) / within));
            }
        }
        rows
    }
}
