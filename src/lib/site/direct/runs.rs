//! A shared site as the member of the pool for a user's `gres run`.
//!
//! The site makes every statement. It takes who asks from the kernel and what is held from the
//! ledger, so a run can claim nothing, and a new manager goes on where the last one stopped.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Direct;
use crate::access::Rights;
use crate::config::{Config, check_name};
use crate::job::{Description, Needs};
use crate::ledger::{
    Ask, Claim, Hold, Identity, Ledger, Operation, Phase, Role, Sight, Statement, Ticket, Want,
};
use crate::pool::{self, LEAST_LEASE_S, Lookout, Membership, Order};
use crate::site::{Noted, Run, Standing};
use crate::sys::account::Account;
use crate::sys::{self, host, tree, wait};

/// How long one request waits for a grant. Its sender cannot be heard meanwhile.
const GRANT_PATIENCE: Duration = Duration::from_millis(500);
/// For the process that is left of a run to end the command.
const END_PATIENCE: Duration = Duration::from_secs(2);
/// A booking whose end nobody sees lasts this long at most.
const LONGEST_LEASE_S: u64 = 24 * 60 * 60;
const MAX_TOKEN_BYTES: usize = 32;

/// The run of one connection. It leaves the pool when that closes, but not when the manager ends.
pub(super) struct Proxy {
    membership: Membership,
    lookout: Arc<Lookout>,
    token: String,
    who: Identity,
    ticket: Ticket,
    ask: Arc<Ask>,
    max_runs: u32,
    /// What the ids of its user's runs begin with.
    prefix: String,
    /// As the ledger last had it, to be stated again after damage.
    hold: Option<Hold>,
    /// With the version of the ledger that it is for.
    sight: Option<(u64, Sight)>,
}

/// Checks all of an order that does not depend on the pool, and gives it its account.
fn vet(mut order: Order, rights: &Rights, config: &Config, own_cluster: &str) -> Result<Order> {
    let mut job = Description {
        cores: Some(order.cores.get()),
        account: order.account.clone(),
        memory_mb: order.memory_mb,
        executable: "-".into(),
        ..Description::default()
    };
    job.ask_for(&order.needs)?;
    job.validate()?;
    ensure!(
        job.resources.as_ref() == Some(&order.needs),
        "name what to wait for, as in -r solver=1"
    );
    if let Some(cluster) = order.cluster.as_deref().filter(|it| *it != own_cluster) {
        check_name(cluster)?;
        ensure!(
            rights.is_operator,
            "only the site's operators may count a run towards another cluster than {own_cluster}; \
             leave out --cluster and GRIDMILL_CLUSTER"
        );
    }
    order.account = order.account.or_else(|| rights.person.default_account(config).map(Into::into));
    rights.person.may_charge(order.account.as_deref(), config)?;
    Ok(order)
}

fn check_lease(order: &Order) -> Result<()> {
    ensure!(
        (LEAST_LEASE_S..=LONGEST_LEASE_S).contains(&order.lease_s),
        "at a shared site --lease is from {LEAST_LEASE_S}s to 24h"
    );
    Ok(())
}

impl Direct {
    /// No account has a colon in its name, so none of these begins with another.
    pub(super) fn runs_prefix(&self, membership: &Membership) -> String {
        format!("{}/{}:", membership.member(), self.caller.account)
    }

    fn settle_run(&mut self, order: Order, notes: &mut Vec<String>) -> Result<Ask> {
        let (config, rights) = (self.settings()?.config, self.rights()?);
        if let Some(estate) = self.control.estate().filter(|_| !rights.is_operator) {
            estate.admit(&estate.charter()?, &Account::named(&self.caller.account)?)?;
        }
        let session = self.session_for(&rights, notes)?;
        let order = vet(order, &rights, &config, &session.membership.cluster)?;
        order.settle(&session.ledger, &self.caller.identity, notes)
    }

    pub(in crate::site) fn check_run(&mut self, order: Order) -> Result<Noted<()>> {
        check_lease(&order)?;
        Noted::by(|notes| self.settle_run(order, notes).map(drop))
    }

    /// One that the ledger knows goes on as it was admitted, whatever has changed since.
    fn admit_run(&mut self, run: &Run) -> Result<Proxy> {
        let Run { token, order, pids, scope, .. } = run;
        let is_plain =
            token.len() <= MAX_TOKEN_BYTES && token.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(is_plain, "the token of a run is up to {MAX_TOKEN_BYTES} hexadecimal digits");
        check_lease(order)?;
        let settings = self.settings()?;
        let membership = self.membership_under(&settings);
        let (lookout, prefix) = (Lookout::on(&membership), self.runs_prefix(&membership));
        let (ledger, id) = (lookout.look()?.0, format!("{prefix}{token}"));
        let (cluster, job, ask) = match ledger.named_jobs().find(|(who, ..)| *who.id == id) {
            Some((who, job, ask)) => (who.cluster.clone(), job.clone(), ask.clone()),
            None => (
                order.cluster.clone().unwrap_or_else(|| membership.cluster.clone()),
                format!("run-{}", pids[0].unsigned_abs()).into(),
                self.settle_run(order.clone(), &mut Vec::new())?,
            ),
        };
        // False ids can only end the run's own booking early, or leave it to its lease.
        let pids = if scope == host::process_scope() { &pids[..] } else { &[] };
        let who = membership.identity(&id, Role::Command { lease_s: order.lease_s }, pids);
        Ok(Proxy {
            membership,
            lookout,
            token: token.clone(),
            who: Identity { cluster, ..who },
            ticket: Ticket { job, attempt: 1 },
            ask: ask.into(),
            max_runs: settings.config.socket.max_runs,
            prefix,
            hold: None,
            sight: None,
        })
    }

    pub(in crate::site) fn book(&mut self, run: Box<Run>) -> Result<Standing> {
        // The first answer comes at once, for one who will not wait.
        let (mut proxy, patience) = match self.run.take() {
            Some(proxy) => (proxy, GRANT_PATIENCE),
            None => (self.admit_run(&run)?, Duration::ZERO),
        };
        let standing = self.stand_in_line(&mut proxy, &run, Instant::now() + patience);
        self.run = Some(proxy);
        standing
    }

    fn stand_in_line(&self, proxy: &mut Proxy, run: &Run, deadline: Instant) -> Result<Standing> {
        ensure!(proxy.token == run.token, "a connection serves one `gres run`");
        let ledger = proxy.lookout.look()?.0;
        // One that has lost its booking must hear so at once, and stop its command.
        let may_wait = run.is_stopped || proxy.hold.is_none();
        if !may_wait || pool::rest_in_line(&ledger, &proxy.who.id).is_zero() {
            proxy.lookout.with(|pool| pool.bury(ledger, true))?;
        }
        let (ledger, rest) = loop {
            let (ledger, glance) = proxy.lookout.look()?;
            let ledger = proxy.sync(ledger, run)?;
            if let Some(hold) = proxy.hold.as_ref().filter(|it| it.phase == Phase::Running) {
                let needs = Needs::new(vec![hold.ask.needs.choice(hold.choice).to_vec()])?;
                // Should the booking be lost, no other alternative will do for the command.
                Arc::make_mut(&mut proxy.ask).needs = needs.clone();
                return Ok(Standing::Granted(needs));
            }
            let rest = pool::rest_in_line(&ledger, &proxy.who.id);
            let patience = deadline.saturating_duration_since(Instant::now());
            if !may_wait || !rest.is_zero() || patience.is_zero() {
                break (ledger, rest);
            }
            proxy.lookout.await_change(&glance, patience);
        };
        let sight = match proxy.sight.take().filter(|it| it.0 == ledger.version) {
            Some((_, sight)) => sight,
            None => self.sight(&self.rights()?, &proxy.membership, &ledger)?,
        };
        let statement = proxy.statement(&ledger, run);
        let reason = ledger.reasons_in(&sight, &statement, sys::now()).pop().flatten();
        proxy.sight = Some((ledger.version, sight));
        Ok(Standing::Waiting { reason, rest_ms: rest.as_millis() as u64 })
    }

    pub(in crate::site) fn end_run(&mut self, token: String) -> Result<()> {
        let membership = match self.run.as_ref().filter(|it| it.token == token) {
            Some(proxy) => proxy.membership.clone(),
            None => self.membership_under(&self.settings()?),
        };
        let id = self.runs_prefix(&membership) + &token;
        Lookout::on(&membership).with(|pool| {
            let ledger = pool.call(&Operation::Look)?.ledger;
            let run = ledger.present().map(|it| it.0).filter(|who| *who.id == id);
            pool.call(&Operation::Depart(run.cloned().collect())).map(drop)
        })
    }
}

impl Proxy {
    fn statement(&self, ledger: &Ledger, run: &Run) -> Statement {
        let remembered = || self.hold.clone().filter(|_| ledger.is_settling(sys::now()));
        let mut hold = ledger.first_hold(&self.who.id).or_else(remembered);
        // Its lease may run out before this is written, and a running hold is booked regardless.
        hold.iter_mut().filter(|_| run.is_stopped).for_each(|it| it.phase = Phase::Suspended);
        let mut wants = Vec::new();
        if !run.is_paused && hold.as_ref().is_none_or(|it| it.phase != Phase::Running) {
            let claims = vec![Claim { ticket: self.ticket.clone(), hosts: [host::name()].into() }];
            let ask = hold.as_ref().map_or(&self.ask, |it| &it.ask).clone();
            let resumes = hold.as_ref().map(|it| it.ticket.clone());
            wants.push(Want { ask, resumes, claims, first: None, count: 0, ready: 0 });
        }
        Statement { who: self.who.clone(), holds: Vec::from_iter(hold), wants }
    }

    /// Makes its statement if that would change anything, as a due renewal does.
    fn sync(&mut self, mut ledger: Arc<Ledger>, run: &Run) -> Result<Arc<Ledger>> {
        if ledger.apply(&Operation::Sync(self.statement(&ledger, run)), sys::now())?.0.is_some() {
            ledger = self.lookout.with(|pool| {
                let ledger = pool.call(&Operation::Look)?.ledger;
                self.check_count(&ledger)?;
                Ok(pool.call(&Operation::Sync(self.statement(&ledger, run)))?.ledger)
            })?;
        }
        self.hold = ledger.first_hold(&self.who.id);
        Ok(ledger)
    }

    fn check_count(&self, ledger: &Ledger) -> Result<()> {
        let runs = || ledger.present().filter(|(who, _)| who.id.starts_with(&self.prefix));
        let is_known = self.hold.is_some() || runs().any(|(who, _)| who.id == self.who.id);
        let limit = self.max_runs;
        ensure!(
            is_known || runs().count() < limit as usize,
            "the site allows each user {limit} of `gres run` at once (max_runs); submit jobs instead"
        );
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let Ok((ledger, _)) = self.lookout.look() else { return };
        if ledger.first_hold(&self.who.id).is_some() {
            let pids = &self.who.process.pids;
            let have_ended = || pids.iter().all(|(pid, started)| tree::has_ended(*pid, *started));
            let _ = wait::until(END_PATIENCE, || Ok::<_, Infallible>(have_ended().then_some(())));
        }
        // If this fails, the booking ends with the processes or the lease.
        let _ = self.lookout.with(|pool| pool.call(&Operation::Depart(vec![self.who.clone()])));
    }
}
