//! What a cluster may ask of a pool that it reaches through a gateway.

use anyhow::{Context, Result, ensure};

use super::{Welcome, scoped};
use crate::access::Denied;
use crate::job::{Time, check_resource_name};
use crate::ledger::{
    Declaration, Identity, Ledger, News, Operation, Role, Statement, withhold_programs,
};

/// Its manager and its runs of `gres run`, each of which every member is told of.
const MAX_MEMBERS: usize = 4096;
/// With the limit on a request's size, these keep one cluster from outgrowing the ledger.
const MAX_MANAGERS: usize = 6;
const MAX_RUN_BYTES: usize = 8 << 10;
const MAX_WANTS: usize = 20_000;
const MAX_WORD_BYTES: usize = 4096;
/// Far past any real lease, count of jobs or memory, and too small for sums of them to overflow.
const MAX_NUMBER: u64 = 1 << 40;

impl Welcome {
    fn owns(&self, id: &str) -> bool {
        id.starts_with(&scoped(&self.cluster, ""))
    }

    fn is(&self, who: &Identity) -> bool {
        who.cluster == self.cluster && self.owns(&who.id)
    }

    fn must_be(&self, is_own: bool, other: &str) -> Result<()> {
        let why = || {
            format!("the token is of cluster {}, which cannot speak for {other:.80}", self.cluster)
        };
        if is_own { Ok(()) } else { Err(Denied(why()).into()) }
    }

    pub fn must_be_named(&self, cluster: &str) -> Result<()> {
        self.must_be(cluster == &*self.cluster, cluster)
    }

    pub fn must_operate(&self, deed: &str) -> Result<()> {
        let cluster = &self.cluster;
        ensure!(
            self.is_operator,
            Denied(format!(
                "{cluster} may not {deed}; do that at the pool's own site, or add {cluster} to pool_operators in [gateway] there"
            ))
        );
        Ok(())
    }

    pub fn may_declare(&self, all: &[Declaration]) -> Result<()> {
        // Anyone may withdraw what it once declared.
        match all.iter().all(|it| it.resources.is_empty() && it.limits.is_empty()) {
            true => Ok(()),
            false => self.must_operate("declare resources or limits, so its own are ignored"),
        }
    }

    /// Refuses an operation, or takes out of it what is not this cluster's to say. Gives what it
    /// is about, since a later operation about the same must not be undone.
    pub(super) fn vet(
        &self,
        operation: &mut Operation,
        ledger: &Ledger,
        now: Time,
    ) -> Result<Vec<String>> {
        Ok(match operation {
            Operation::Look => Vec::new(),
            Operation::Sync(statement) => {
                let who = &statement.who;
                self.must_be_named(&who.cluster)?;
                self.must_be(self.owns(&who.id), &who.id)?;
                check_bounds(statement)?;
                let members = ledger.roll(&self.cluster, now);
                ensure!(
                    members.len() < MAX_MEMBERS || members.iter().any(|it| it.0.id == who.id),
                    "the pool takes {MAX_MEMBERS} members of one cluster; submit jobs instead of `gres run`"
                );
                let is_large = |it: &Identity| it.role == Role::Manager;
                let others = members.iter().filter(|it| is_large(it.0) && it.0.id != who.id);
                match is_large(who) {
                    true => ensure!(
                        others.count() < MAX_MANAGERS,
                        "the pool takes {MAX_MANAGERS} managers of one cluster; `gres release` those that are gone"
                    ),
                    false => ensure!(
                        serde_json::to_vec(statement)?.len() <= MAX_RUN_BYTES,
                        "the request is past the pool's limit of {MAX_RUN_BYTES} bytes"
                    ),
                }
                vec![who.id.to_string()]
            }
            // Members on one host see each other die, whatever their clusters.
            Operation::Depart(gone) => {
                gone.retain(|who| self.is(who));
                gone.iter().map(|who| who.id.to_string()).collect()
            }
            Operation::Ended { member, .. } => {
                self.must_be(self.owns(member), member)?;
                vec![member.to_string()]
            }
            Operation::Call { cluster } | Operation::Release { cluster, .. } => {
                if *cluster != self.cluster {
                    self.must_operate("release another cluster")?;
                }
                vec![format!("release {cluster}")]
            }
            Operation::Set { name, .. } => {
                self.must_operate("set a resource")?;
                vec![format!("set {name}")]
            }
            Operation::Feed { source, news } => {
                self.must_operate("feed the pool")?;
                if let News::Licences { asked, .. } = news {
                    *asked = now.min(*asked);
                }
                vec![format!("feed {source}")]
            }
            Operation::Declare(all) => {
                self.may_declare(all)?;
                for Declaration { origin, resources, .. } in all.iter_mut() {
                    let is_named = origin.cluster.as_ref() == Some(&self.cluster);
                    self.must_be(is_named && self.owns(&origin.id), &origin.id)?;
                    for (name, settings) in resources {
                        let checked = check_resource_name(name).and_then(|()| settings.validate());
                        checked.with_context(|| format!("[resource.{name:.80}]"))?;
                        withhold_programs(settings);
                    }
                }
                all.iter().map(|it| it.origin.id.clone()).collect()
            }
        })
    }
}

fn check_bounds(Statement { who, holds, wants }: &Statement) -> Result<()> {
    let asks = holds.iter().map(|it| &it.ask).chain(wants.iter().map(|it| &it.ask));
    let claims = wants.iter().flat_map(|it| &it.claims).map(|it| (&it.ticket, &it.hosts));
    let jobs = holds.iter().map(|it| (&it.ticket, &it.hosts)).chain(claims);
    let mut words = [&*who.id, &who.process.host, &who.process.scope]
        .into_iter()
        .chain(asks.clone().flat_map(|it| [&*it.user, &it.project, &it.queue]))
        .chain(jobs.flat_map(|(ticket, hosts)| hosts.iter().map(|it| &**it).chain([&*ticket.job])))
        .chain(wants.iter().filter_map(|it| it.first.as_deref()));
    let lease = match who.role {
        Role::Command { lease_s } => lease_s,
        Role::Manager => 0,
    };
    let sizes = asks.filter_map(|it| Some(it.size?.memory_mb));
    let mut numbers = sizes.chain(wants.iter().map(|it| it.count)).chain([lease]);
    ensure!(
        wants.len() <= MAX_WANTS
            && words.all(|it| it.len() <= MAX_WORD_BYTES)
            && numbers.all(|it| it <= MAX_NUMBER),
        "the statement is past the pool's limits: {MAX_WANTS} kinds of request, names of {MAX_WORD_BYTES} bytes, and numbers of {MAX_NUMBER}"
    );
    Ok(())
}
