//! Handing out what is free among all who wait, on paper.
//!
//! Waiters are heard in turn. One that fits is offered its units, and one that does not has what is
//! free kept for it. The result binds nobody: a member's claims are granted as far as its own
//! offers go, and the rest is worked out again the next time.

mod line;
mod order;
mod supply;

use std::collections::{BTreeMap, BTreeSet};

use super::Ledger;
use super::Role;
use super::limits::{Draw, Usage};
use super::shares::{Party, parties};
use super::sight::Mention;
use crate::job::{Amount, Name, Need, Time};
use line::{Entry, Line};
use supply::Supply;

/// How long a member may be silent before it is called: one for which units are set aside, one for
/// whose bookings units lie idle, and one that merely holds what another waits for.
const SILENT_WAITER_S: u64 = 2;
const SILENT_IDLER_S: u64 = 10;
const SILENT_HOLDER_S: u64 = 60;
/// Among what is kept for a waiter, the room under its limits. No resource can have this name.
const UNDER_LIMITS: &str = "(limits)";

#[derive(Clone, Debug)]
pub(super) enum Hindrance {
    Undeclared {
        name: Name,
    },
    Unknown {
        name: Name,
        amount: Amount,
    },
    Unattainable {
        name: Name,
        amount: Amount,
    },
    /// With the first waiter for which free units are set aside.
    Short {
        name: Name,
        amount: Amount,
        ahead: Option<Mention>,
    },
    BeyondPart {
        name: Name,
        amount: Amount,
        part: Amount,
    },
    Limit {
        name: String,
        unit: String,
        amount: Amount,
        cap: Amount,
        booked: Amount,
        /// The first few jobs that count towards it, and how many more there are.
        holders: (Vec<Mention>, usize),
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Verdict {
    /// The alternative for each job that could be granted.
    pub offers: Vec<u8>,
    /// What stands in the way of the next, for each alternative.
    pub hindrances: Vec<Hindrance>,
    pub has_turn: bool,
    pub keeps: Vec<Name>,
}

#[derive(Default)]
pub(super) struct Ruling {
    /// By member, for each of its waiters.
    pub verdicts: BTreeMap<Name, Vec<Verdict>>,
    /// Members that hold up the one who asks, and have been silent for long enough to be doubted.
    pub calls: BTreeSet<Name>,
}

/// How an alternative stands, from best to worst.
#[derive(Clone, Copy)]
enum Prospect<'a> {
    Fits,
    /// Waiting for running jobs to end will do.
    Short(&'a Need),
    Limited(Draw<'a>),
    BeyondPart(&'a Need, Amount),
    Hopeless(&'a Need),
}

struct Arbiter<'a> {
    ledger: &'a Ledger,
    asker: Option<&'a Name>,
    now: Time,
    line: Line<'a>,
    supplies: BTreeMap<&'a Name, Supply<'a>>,
    usage: Usage<'a>,
    holdings: BTreeMap<Party<'a>, Amount>,
    /// By entry of the line.
    verdicts: Vec<Verdict>,
    /// The entries that have room under some limit set aside for them.
    limited: Vec<usize>,
    ruling: Ruling,
}

/// `asker` is the member whose claims are at stake, if any is.
pub(super) fn rule(ledger: &Ledger, asker: Option<&Name>, now: Time) -> Ruling {
    let state = &ledger.state;
    if state.members.values().all(|member| member.waiters.is_empty()) {
        return Ruling::default();
    }
    let line = Line::new(state, now);
    let stocks = state.stocks(now).into_iter();
    let verdicts = line.entries.iter().map(|Entry { waiter, .. }| Verdict {
        has_turn: waiter.turn.is_some(),
        keeps: waiter.keeps.clone(),
        ..Verdict::default()
    });
    let mut arbiter = Arbiter {
        ledger,
        asker,
        now,
        supplies: stocks.map(|(name, it)| (name, Supply::new(name, it, state, now))).collect(),
        usage: Usage::of(state, now),
        holdings: state.holdings(),
        verdicts: verdicts.collect(),
        line,
        limited: Vec::new(),
        ruling: Ruling::default(),
    };
    while let next @ [_, ..] = &arbiter.next_to_be_heard()[..] {
        next.iter().for_each(|index| arbiter.hear(*index));
    }
    arbiter.conclude()
}

impl<'a> Arbiter<'a> {
    /// What an entry needs beyond what it has.
    fn lacking(&self, entry: &Entry<'a>, need: &Need) -> Amount {
        let Some((booking, supply)) = entry.booking.zip(self.supplies.get(&need.name)) else {
            return need.amount;
        };
        let resource = supply.stock.resource;
        need.amount - booking.charge(need, resource, self.now).max(booking.held(need, resource))
    }

    fn prospect(&self, entry: &Entry<'a>, choice: &'a [Need]) -> Prospect<'a> {
        let mut prospect = Prospect::Fits;
        for need in choice {
            let amount = self.lacking(entry, need);
            let supply = self.supplies.get(&need.name);
            match supply.filter(|it| amount <= it.stock.attainable().max(it.free)) {
                None => return Prospect::Hopeless(need),
                Some(_) if amount.is_zero() => {}
                Some(supply) => {
                    if let Some(part) = supply.part_exceeded(&entry.member.who.cluster, amount) {
                        prospect = Prospect::BeyondPart(need, part);
                    } else if amount > supply.free && matches!(prospect, Prospect::Fits) {
                        prospect = Prospect::Short(need);
                    }
                }
            }
        }
        let draws = self.usage.draws(&entry.waiter.ask, choice, entry.booking);
        draws.into_iter().find(|draw| !self.usage.allows(draw)).map_or(prospect, Prospect::Limited)
    }

    /// The first alternative that fits, or else the first that is worth waiting for.
    fn best_choice(&self, entry: &Entry<'a>) -> Option<(u8, &'a [Need], Prospect<'a>)> {
        let choices = entry.choices().map(|(place, it)| (place, it, self.prospect(entry, it)));
        choices.min_by_key(|(.., prospect)| match prospect {
            Prospect::Fits => 0,
            Prospect::Short(_) => 1,
            Prospect::Limited(_) => 2,
            Prospect::BeyondPart(..) | Prospect::Hopeless(_) => 3,
        })
    }

    fn parties(
        &self,
        entry: &Entry<'a>,
        need: &'a Need,
    ) -> impl Iterator<Item = (Party<'a>, f64)> + use<'a> {
        let (cluster, ask) = (&entry.member.who.cluster, &*entry.waiter.ask);
        let resource = self.ledger.state.resources.get(&need.name);
        resource.into_iter().flat_map(move |it| parties(&need.name, &it.settings, cluster, ask))
    }

    fn hear(&mut self, index: usize) {
        let entry = &self.line.entries[index];
        let ready = entry.waiter.ready as usize;
        match self.best_choice(entry) {
            Some((place, choice, Prospect::Fits)) if self.offer(index, choice) => {
                self.verdicts[index].offers.push(place);
                if self.verdicts[index].offers.len() < ready {
                    return;
                }
            }
            Some((.., Prospect::Fits)) | None => {}
            Some((_, choice, prospect)) => self.withhold(index, choice, prospect),
        }
        self.line.dismiss(index);
    }

    /// False if there is nothing to set aside: it is another member's, and must compete for it all.
    fn offer(&mut self, index: usize, choice: &'a [Need]) -> bool {
        let entry = &self.line.entries[index];
        let is_own = self.asker == Some(&entry.member.who.id);
        let has_a_line =
            |need: &Need| self.supplies.get(&need.name).is_some_and(Supply::has_a_line);
        let draws = self.usage.draws(&entry.waiter.ask, choice, entry.booking);
        let lines = Vec::from_iter(choice.iter().map(has_a_line));
        if !is_own && !lines.contains(&true) && (!choice.is_empty() || draws.is_empty()) {
            return false;
        }
        draws.iter().for_each(|draw| self.usage.set_aside(draw));
        self.limited.extend((!draws.is_empty()).then_some(index));
        for (need, has_a_line) in choice.iter().zip(lines) {
            let amount = self.lacking(entry, need);
            for (party, _) in self.parties(entry, need) {
                *self.holdings.entry(party).or_default() += amount;
            }
            if let Some(supply) = self.supplies.get_mut(&need.name).filter(|_| is_own || has_a_line)
            {
                supply.take(index, &entry.member.who.cluster, amount);
            }
        }
        true
    }

    fn withhold(&mut self, index: usize, choice: &'a [Need], prospect: Prospect<'a>) {
        let entry = &self.line.entries[index];
        self.verdicts[index].hindrances = self.hindrances(entry);
        if self.asker == Some(&entry.member.who.id) {
            self.note_who_is_in_the_way(choice, prospect);
        }
        let was_limited = self.verdicts[index].keeps.iter().any(|name| &**name == UNDER_LIMITS);
        match prospect {
            Prospect::Short(_) => {
                // Or the room under its limits and the units might never be free together.
                if was_limited {
                    let entry = &self.line.entries[index];
                    let draws = self.usage.draws(&entry.waiter.ask, choice, entry.booking);
                    draws.iter().for_each(|draw| self.usage.set_aside(draw));
                    self.limited.push(index);
                }
                return self.keep_for(index, choice);
            }
            // So that a user's small jobs do not use the room that a large one waits for.
            Prospect::Limited(draw) if self.usage.is_attainable(&draw) => {
                self.usage.set_aside(&draw);
                self.limited.push(index);
            }
            _ => {}
        }
        if self.verdicts[index].offers.is_empty() {
            let is_limited = matches!(prospect, Prospect::Limited(_)) && !choice.is_empty();
            let keeps = Vec::from_iter(is_limited.then(|| UNDER_LIMITS.into()));
            (self.verdicts[index].has_turn, self.verdicts[index].keeps) = (false, keeps);
        }
    }

    /// A request for several resources gathers them one after another, beginning with one that it
    /// found short. So it is served in the end, and a wait for one does not idle all the others.
    fn keep_for(&mut self, index: usize, choice: &'a [Need]) {
        let entry = &self.line.entries[index];
        let needs = choice.iter().map(|need| (&need.name, self.lacking(entry, need)));
        let needs = Vec::from_iter(needs.filter(|(name, _)| self.supplies.contains_key(name)));
        let short = Vec::from_iter(
            needs.iter().filter(|(name, amount)| *amount > self.supplies[name].free),
        );
        if short
            .iter()
            .all(|(name, amount)| *amount <= self.supplies[name].free + self.supplies[name].kept)
        {
            let keepers = short.iter().flat_map(|(name, _)| &self.supplies[name].keepers);
            keepers.for_each(|keeper| self.verdicts[*keeper].has_turn = true);
        }
        let keeps = &mut self.verdicts[index].keeps;
        if needs.len() > 1 && short.iter().all(|(name, _)| !keeps.contains(name)) {
            let next = short.iter().find(|(name, _)| self.supplies[name].has_a_line());
            keeps.extend(next.map(|(name, _)| (*name).clone()));
        }
        for (name, amount) in
            needs.iter().filter(|(name, _)| needs.len() == 1 || keeps.contains(name))
        {
            if let Some(supply) = self.supplies.get_mut(name).filter(|it| it.has_a_line()) {
                supply.keep(index, &entry.member.who.cluster, *amount);
            }
        }
    }

    fn note_who_is_in_the_way(&mut self, choice: &[Need], prospect: Prospect<'a>) {
        let supplies =
            choice.iter().filter_map(|need| Some((&need.name, self.supplies.get(&need.name)?)));
        let limited = self.limited.iter().filter(|_| matches!(prospect, Prospect::Limited(_)));
        let ahead = supplies.clone().flat_map(|(_, supply)| &supply.takers).chain(limited);
        let ahead = ahead.map(|index| &self.line.entries[*index].member.who.id);
        let mut calls = Vec::from_iter(ahead.map(|id| (id, SILENT_WAITER_S)));
        for (name, supply) in supplies {
            // Units are idle on the strength of these coming free, or of their holders wanting more.
            let is_idling = !supply.kept.is_zero() || matches!(prospect, Prospect::BeyondPart(..));
            let holders = self.ledger.state.members.values().filter(|member| {
                let mut needs = member.bookings.iter().flat_map(|booking| booking.needs());
                member.who.role == Role::Manager && needs.any(|need| need.name == *name)
            });
            let patience = if is_idling { SILENT_IDLER_S } else { SILENT_HOLDER_S };
            calls.extend(holders.map(|member| (&member.who.id, patience)));
        }
        if let Prospect::Limited(draw) = prospect {
            let is_idling = self.usage.booked(&draw) < draw.cap;
            let patience = if is_idling { SILENT_IDLER_S } else { SILENT_HOLDER_S };
            let holders =
                self.usage.holders(&draw).iter().filter(|(it, _)| it.who.role == Role::Manager);
            calls.extend(holders.map(|(member, _)| (&member.who.id, patience)));
        }
        let members = &self.ledger.state.members;
        let silent = calls.into_iter().filter(|(id, patience)| {
            Some(*id) != self.asker && members[*id].silence_s(self.now) >= *patience
        });
        self.ruling.calls.extend(silent.map(|(id, _)| id.clone()));
    }

    /// Empty if some alternative fits.
    fn hindrances(&self, entry: &Entry<'a>) -> Vec<Hindrance> {
        let hindrances = entry.choices().map(|(_, choice)| {
            let named = |need: &Need| (need.name.clone(), self.lacking(entry, need));
            Some(match self.prospect(entry, choice) {
                Prospect::Fits => return None,
                Prospect::Short(need) => {
                    let first = self.supplies.get(&need.name).and_then(|it| it.takers.first());
                    let ahead = first.map(|index| &self.line.entries[*index]);
                    let ahead = ahead.map(|it| Mention::of(&it.member.who, &it.waiter.first));
                    let (name, amount) = named(need);
                    Hindrance::Short { name, amount, ahead }
                }
                Prospect::Limited(draw) => Hindrance::Limit {
                    name: draw.limit.name.clone(),
                    unit: draw.unit.into(),
                    amount: draw.amount,
                    cap: draw.cap,
                    booked: self.usage.booked(&draw),
                    holders: {
                        let holders = self.usage.holders(&draw);
                        let named = holders.iter().take(super::explain::NAMED);
                        let named =
                            named.map(|(member, it)| Mention::of(&member.who, &it.ticket.job));
                        (named.collect(), holders.len().saturating_sub(super::explain::NAMED))
                    },
                },
                Prospect::BeyondPart(need, part) => {
                    let (name, amount) = named(need);
                    Hindrance::BeyondPart { name, amount, part }
                }
                Prospect::Hopeless(need) => {
                    let (name, amount) = named(need);
                    match self.supplies.get(&name).map(|supply| supply.stock.is_known) {
                        None => Hindrance::Undeclared { name },
                        Some(false) => Hindrance::Unknown { name, amount },
                        Some(true) => Hindrance::Unattainable { name, amount },
                    }
                }
            })
        });
        hindrances.collect::<Option<_>>().unwrap_or_default()
    }

    /// Those that were not in line are told how they would fare after all the rest.
    fn conclude(mut self) -> Ruling {
        let places = self.line.entries.iter().map(|entry| (&entry.member.who.id, entry.place));
        let mut heard: BTreeMap<_, _> = places.zip(std::mem::take(&mut self.verdicts)).collect();
        for (id, member) in &self.ledger.state.members {
            let verdicts = (0..member.waiters.len()).map(|place| {
                heard.remove(&(id, place)).unwrap_or_else(|| Verdict {
                    hindrances: self.hindrances(&Entry::new(member, place)),
                    ..Verdict::default()
                })
            });
            let verdicts = verdicts.collect();
            self.ruling.verdicts.insert(id.clone(), verdicts);
        }
        self.ruling
    }
}
