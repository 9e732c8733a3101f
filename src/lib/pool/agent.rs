//! A thread that deals with the pool for a loop that must not wait for it.
//!
//! It passes statements on in order and reports each new ledger. A steward also publishes what its
//! cluster's files declare, and may run the sources.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::eventfd::EventFd;

use super::feed::Feeder;
use super::{Bell, Membership, Pool};
use crate::ledger::{Declaration, Grant, Identity, Ledger, News, Operation, Statement};

const UPKEEP: Duration = Duration::from_secs(1);
const FAREWELL_PATIENCE: Duration = Duration::from_secs(2);

/// How closely the ledger is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Attention {
    Steward {
        feeds: bool,
    },
    /// Every change is seen at once.
    Close,
    Every(Duration),
}

pub enum Update {
    Ledger(Arc<Ledger>),
    /// There is one for each statement.
    Answer(Result<(Arc<Ledger>, Vec<Grant>), String>),
    /// The ledger cannot be read.
    Fault(String),
}

enum Errand {
    /// Updates carry the number of the latest of these before them.
    Join(u64, Box<Membership>, Attention),
    Attend(Attention),
    Sync(Statement),
    News(String, News),
    Look,
    Leave(Option<Identity>, Sender<()>),
}

pub struct Agent {
    errands: Sender<Errand>,
    updates: Receiver<(u64, Update)>,
    epoch: u64,
    attention: Attention,
}

impl Agent {
    pub fn start(
        membership: Membership,
        attention: Attention,
        waker: Arc<EventFd>,
    ) -> Result<Agent> {
        let ((errands, inbox), (outbox, updates)) = (mpsc::channel(), mpsc::channel());
        let mut desk = Desk {
            pool: membership.open(),
            membership,
            attention,
            epoch: 0,
            errands: errands.clone(),
            outbox,
            waker,
            period: None,
            told: None,
            declared: None,
            complaints: Vec::new(),
            news: BTreeMap::new(),
            feeder: None,
            member: None,
            next_upkeep: Instant::now(),
        };
        std::thread::Builder::new().name("pool".into()).spawn(move || desk.serve(&inbox))?;
        Ok(Agent { errands, updates, epoch: 0, attention })
    }

    fn send(&self, errand: Errand) {
        // The thread ends only when it is told to.
        let _ = self.errands.send(errand);
    }

    /// Begins afresh: what was asked before is still done, but its answers are not passed on.
    pub fn rejoin(&mut self, membership: Membership, attention: Attention) {
        (self.epoch, self.attention) = (self.epoch + 1, attention);
        self.send(Errand::Join(self.epoch, membership.into(), attention));
    }

    pub fn attend(&mut self, attention: Attention) {
        if std::mem::replace(&mut self.attention, attention) != attention {
            self.send(Errand::Attend(attention));
        }
    }

    pub fn sync(&self, statement: Statement) {
        self.send(Errand::Sync(statement));
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        self.updates.try_iter().filter(|(epoch, _)| *epoch == self.epoch).map(|(_, update)| update)
    }

    /// Stops the sources and takes a member out of the pool. False if that is not done soon.
    pub fn leave(self, who: Option<Identity>) -> bool {
        let (done, left) = mpsc::channel();
        self.send(Errand::Leave(who, done));
        left.recv_timeout(FAREWELL_PATIENCE).is_ok()
    }
}

struct Desk {
    pool: Box<dyn Pool>,
    membership: Membership,
    attention: Attention,
    epoch: u64,
    errands: Sender<Errand>,
    outbox: Sender<(u64, Update)>,
    waker: Arc<EventFd>,
    /// Between looks; None until it is known whether the pool can be watched.
    period: Option<Duration>,
    /// The last that was passed on.
    told: Option<Result<Arc<Ledger>, String>>,
    declared: Option<Vec<Declaration>>,
    /// Those that have been logged.
    complaints: Vec<String>,
    /// The latest of each source that the ledger has yet to hear.
    news: BTreeMap<String, News>,
    feeder: Option<Feeder>,
    /// Who has made statements.
    member: Option<Identity>,
    next_upkeep: Instant,
}

impl Desk {
    fn serve(&mut self, inbox: &Receiver<Errand>) {
        let mut patience = Duration::ZERO;
        loop {
            let first = match inbox.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            for errand in Vec::from_iter(first.into_iter().chain(inbox.try_iter())) {
                match errand {
                    Errand::Join(epoch, membership, attention) => {
                        self.join(epoch, *membership, attention)
                    }
                    Errand::Attend(attention) => (self.attention, self.period) = (attention, None),
                    Errand::Sync(statement) => self.sync(statement),
                    Errand::News(source, news) => drop(self.news.insert(source, news)),
                    Errand::Look => {}
                    Errand::Leave(who, done) => {
                        self.feeder = None;
                        if self.pool.call(&Operation::Depart(Vec::from_iter(who))).is_ok() {
                            let _ = done.send(());
                        }
                        return;
                    }
                }
            }
            let seen = self.look().map_err(|error| format!("{error:#}"));
            // A watch can be set only on a ledger that is there, and does not outlast it.
            let is_there = seen.as_ref().is_ok_and(|ledger| ledger.version > 0);
            self.report(seen);
            patience = match self.period.filter(|_| is_there) {
                Some(period) => period,
                None if is_there => {
                    self.period = Some(self.watch());
                    Duration::ZERO
                }
                None => {
                    self.period = None;
                    UPKEEP
                }
            };
        }
    }

    fn watch(&mut self) -> Duration {
        let errands = self.errands.clone();
        let bell: Bell = Box::new(move || drop(errands.send(Errand::Look)));
        match self.attention {
            Attention::Every(period) => self.pool.watch(None).max(period),
            _ => self.pool.watch(Some(bell)),
        }
    }

    fn join(&mut self, epoch: u64, membership: Membership, attention: Attention) {
        if !membership.opens_like(&self.membership) {
            // What it holds there stays booked, since its jobs still run.
            let _ = self.pool.call(&Operation::Depart(Vec::from_iter(self.member.take())));
            (self.pool, self.feeder, self.period) = (membership.open(), None, None);
            self.news.clear();
        }
        (self.epoch, self.membership, self.attention) = (epoch, membership, attention);
        (self.told, self.declared, self.next_upkeep) = (None, None, Instant::now());
    }

    fn tell(&self, update: Update) {
        // Nobody listens once the loop has left.
        let _ = self.outbox.send((self.epoch, update));
        let _ = self.waker.write(1);
    }

    fn sync(&mut self, statement: Statement) {
        self.member = Some(statement.who.clone());
        let answer = self.pool.call(&Operation::Sync(statement));
        if let Ok(answer) = &answer {
            self.told = Some(Ok(answer.ledger.clone()));
        }
        let answer = answer.map(|answer| (answer.ledger, answer.effect.granted));
        self.tell(Update::Answer(answer.map_err(|error| format!("{error:#}"))));
    }

    fn report(&mut self, seen: Result<Arc<Ledger>, String>) {
        match (&seen, &self.told) {
            (Ok(new), Some(Ok(old))) if Arc::ptr_eq(new, old) || new.version + old.version == 0 => {
            }
            (Err(new), Some(Err(old))) if new == old => {}
            (Ok(ledger), _) => self.tell(Update::Ledger(ledger.clone())),
            (Err(why), _) => {
                log::error!("{why}");
                self.tell(Update::Fault(why.clone()));
            }
        }
        self.told = Some(seen);
    }

    fn look(&mut self) -> Result<Arc<Ledger>> {
        while let Some((source, news)) = self.news.pop_first() {
            self.pool.call(&Operation::Feed { source, news })?;
        }
        let mut ledger = self.pool.call(&Operation::Look)?.ledger;
        if Instant::now() < self.next_upkeep {
            return Ok(ledger);
        }
        if let Attention::Steward { feeds } = self.attention {
            ledger = self.declare(ledger)?;
            self.membership.remember(&ledger);
            self.feed(feeds, &ledger);
        }
        ledger = self.pool.bury(ledger, !matches!(self.attention, Attention::Steward { .. }))?;
        self.next_upkeep = Instant::now() + UPKEEP;
        Ok(ledger)
    }

    /// Only when the files change or the ledger has lost something, so that two members who see
    /// different versions of a file for a moment do not undo each other.
    fn declare(&mut self, ledger: Arc<Ledger>) -> Result<Arc<Ledger>> {
        let declared = self.membership.declared();
        let errors =
            declared.errors.iter().map(|error| format!("keeping the old policies: {error}"));
        let refusal =
            self.pool.welcome().and_then(|it| it.may_declare(&declared.declarations).err());
        let refused = refusal.iter().map(ToString::to_string);
        let complaints = Vec::from_iter(errors.chain(declared.warnings).chain(refused));
        for complaint in complaints.iter().filter(|it| !self.complaints.contains(it)) {
            log::warn!("{complaint}");
        }
        self.complaints = complaints;
        let declarations = declared.declarations;
        if refusal.is_some()
            || self.declared.as_ref() == Some(&declarations)
                && declarations.iter().all(|it| ledger.has_heard(it))
        {
            return Ok(ledger);
        }
        let ledger = self.pool.call(&Operation::Declare(declarations.clone()))?.ledger;
        self.declared = Some(declarations);
        Ok(ledger)
    }

    fn feed(&mut self, feeds: bool, ledger: &Ledger) {
        if !feeds {
            return self.feeder = None;
        }
        let errands = self.errands.clone();
        let sink = move |source: &str, news| drop(errands.send(Errand::News(source.into(), news)));
        let feeder = self.feeder.get_or_insert_with(|| Feeder::start(sink));
        feeder.update(&self.membership.sources(ledger));
    }
}
