//! The order in which a pass meets the groups that wait.
//!
//! Each party's own jobs go by priority and age. Between parties, the one whose next job has the
//! highest tier goes first, and then the account and the user that have used least for their
//! shares. A party's standing is read again after each of its jobs.
//!
//! Usage moves as jobs end, and would hand the room that is being gathered for a large job to
//! another party again and again. So a job that had the turn when room came free, and was too
//! large for it, is promised the turn until it starts.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use itertools::Itertools;

use super::caps::Leave;
use super::line::Group;
use super::queue::Queue;
use super::shares::{Party, Shares};
use super::{MAX_RESERVATIONS, Rank, Scheduler, Standing};
use crate::job::Class;

/// After this many blocked groups a party goes last, so that it cannot use up the whole pass.
const DEPTH_FOR_EACH: usize = 100;
const MAX_PROMISES: usize = MAX_RESERVATIONS / 2;

type Entry<'a> = (&'a Arc<str>, &'a Queue);
type Head<'a> = ((Rank, &'a Group), Entry<'a>);

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_deep: bool,
    tier: Reverse<i32>,
    promise: usize,
    account: u64,
    user: u64,
    rank: Rank,
    party: Party,
}

/// How far a pass has come among one party's groups.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub from: Bound<Rank>,
    pub blocked: usize,
}

impl Default for Cursor {
    fn default() -> Cursor {
        Cursor { from: Bound::Unbounded, blocked: 0 }
    }
}

#[derive(Default)]
pub(super) struct Walk {
    /// Of the party that has the turn.
    pub cursor: Cursor,
    /// Room has come free, and no job has taken any of it yet.
    pub may_promise: bool,
    /// The jobs that have earned a promise.
    earned: Vec<(Party, Rank)>,
    current: Option<Party>,
    has_begun: bool,
    cursors: HashMap<Party, Cursor>,
    /// The parties of each account. Their turns leave out the account's load, which they share.
    within: HashMap<usize, BinaryHeap<Reverse<Turn>>>,
    /// The first party of each account, but for those in `unlisted`.
    accounts: BinaryHeap<Reverse<Turn>>,
    unlisted: Vec<usize>,
}

impl Walk {
    pub fn new(may_promise: bool) -> Walk {
        Walk { may_promise, ..Walk::default() }
    }

    pub fn promise(&mut self, rank: Rank) {
        self.earned.extend(self.current.map(|party| (party, rank)));
    }

    fn enter(&mut self, shares: &Shares, turn: Turn) {
        let parties = self.within.entry(shares.account_of(turn.party)).or_default();
        parties.push(Reverse(Turn { account: 0, ..turn }));
    }

    fn take_first(&mut self, shares: &Shares) -> Option<Turn> {
        for account in self.unlisted.drain(..) {
            if let Some(&Reverse(turn)) = self.within.get(&account).and_then(BinaryHeap::peek) {
                let account = shares.standing(turn.party, turn.rank, 0).account;
                self.accounts.push(Reverse(Turn { account, ..turn }));
            }
        }
        let account = shares.account_of(self.accounts.pop()?.0.party);
        self.unlisted.push(account);
        self.within.get_mut(&account)?.pop().map(|it| it.0)
    }
}

impl Scheduler {
    /// The next group in these lines that its owner's limits allow.
    pub(super) fn next_head<'a>(
        &'a self,
        walk: &mut Walk,
        lines: impl Iterator<Item = Entry<'a>> + Clone,
    ) -> Option<Head<'a>> {
        let head_of = |party, from| {
            let heads = lines.clone().filter_map(|it| Some((it.1.line.next(party, from)?, it)));
            heads.min_by_key(|((rank, ..), _)| *rank)
        };
        let Some(shares) = &self.shares else { return head_of(0, walk.cursor.from) };
        lines.clone().next()?;
        if !std::mem::replace(&mut walk.has_begun, true) {
            let firsts = lines.clone().flat_map(|it| it.1.line.firsts()).map(|it| (it.0, it.1));
            for (party, rank) in firsts.sorted().dedup_by(|a, b| a.0 == b.0) {
                walk.enter(shares, self.turn(shares, party, rank, 0));
            }
            walk.unlisted.extend(walk.within.keys());
        }
        loop {
            if let Some(party) = walk.current.take()
                && let Some(((rank, ..), _)) = head_of(party, walk.cursor.from)
            {
                walk.cursors.insert(party, walk.cursor);
                let is_deep = walk.cursor.blocked >= DEPTH_FOR_EACH;
                walk.enter(shares, Turn { is_deep, ..self.turn(shares, party, rank, 0) });
            }
            let Turn { party, rank: expected, .. } = walk.take_first(shares)?;
            walk.current = Some(party);
            walk.cursor = walk.cursors.get(&party).copied().unwrap_or_default();
            // Its queue may have filled up since the party was entered.
            let head = head_of(party, walk.cursor.from).filter(|it| it.0.0 == expected);
            let Some(((rank, group), (_, queue))) = head else { continue };
            match self.leave(shares.user_of(party), &group.shape, queue) {
                Leave::Now => return head,
                Leave::Later => walk.current = None,
                Leave::Never => walk.cursor.from = Bound::Excluded(rank),
            }
        }
    }

    fn turn(&self, shares: &Shares, party: Party, rank: Rank, freed: u32) -> Turn {
        let Standing { tier, account, user } = shares.standing(party, rank, freed);
        let promise = self.promises.iter().position(|it| it.0 == party && rank <= it.1);
        let promise = promise.unwrap_or(MAX_PROMISES);
        Turn { is_deep: false, tier, promise, account, user, rank, party }
    }

    /// A promise is good for one start, also of a job that its party has put before the large one.
    pub(super) fn settle_promises(&mut self, walk: &mut Walk, has_offer: bool) {
        for (party, rank) in walk.earned.drain(..) {
            if self.promises.len() < MAX_PROMISES && self.promises.iter().all(|it| it.0 != party) {
                self.promises.push((party, rank));
            }
        }
        if let (true, Bound::Included(offered)) = (has_offer, walk.cursor.from) {
            self.promises.retain(|it| !(Some(it.0) == walk.current && offered <= it.1));
        }
    }

    pub(super) fn party_of(&mut self, class: &Class) -> Party {
        self.shares.as_mut().map_or(0, |it| it.party(&class.owner, class.account.as_deref()))
    }

    /// For ordering what is not in a line. It is the same for all while there is one party.
    pub fn standing(&self, owner: &str, account: Option<&str>, rank: Rank) -> Standing {
        let shares = self.shares.as_ref().filter(|it| it.party_count() > 1);
        shares
            .and_then(|it| Some(it.standing(it.find(owner, account)?, rank, 0)))
            .unwrap_or_default()
    }

    /// Whether the room of a task that ends should go to another job than the next of its array.
    pub(super) fn is_anothers_turn(&self, shares: &Shares, rank: Rank, class: &Class) -> bool {
        let Some(party) = shares.find(&class.owner, class.account.as_deref()) else { return true };
        let (user, own) =
            (shares.user_of(party), self.turn(shares, party, rank, class.shape.cores));
        let outranks = |queue: &Queue| {
            queue.line.firsts().any(|(other, first, shape)| {
                if other == party {
                    return first < rank;
                }
                let rival = shares.user_of(other);
                let mut turn = self.turn(shares, other, first, 0);
                if shares.account_of(other) == shares.account_of(party) {
                    turn.account = own.account;
                }
                let may_start =
                    rival.name == user.name || self.leave(rival, shape, queue) != Leave::Later;
                turn < own && may_start
            })
        };
        user.is_past_a_limit()
            || self.local_contenders().chain(self.queues.get(&class.queue)).any(outranks)
    }

    /// Of those that could start on this site's own nodes.
    pub(super) fn first_in_line(&self) -> Option<(u64, crate::job::Tenant)> {
        let firsts =
            self.local_contenders().flat_map(|it| it.line.firsts().map(move |first| (first, it)));
        let Some(shares) = &self.shares else {
            return firsts
                .min_by_key(|it| it.0.1)
                .map(|((_, rank, shape), _)| (rank.job, shape.tenant));
        };
        let allowed = firsts.filter(|((party, _, shape), queue)| {
            self.leave(shares.user_of(*party), shape, queue) == Leave::Now
        });
        let first = allowed.min_by_key(|((party, rank, _), _)| self.turn(shares, *party, *rank, 0));
        first.map(|((_, rank, shape), _)| (rank.job, shape.tenant))
    }
}
