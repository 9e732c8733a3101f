//! Who is on a node. Its label and its owner follow from that, and are stored nowhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::job::{Clash, Class, Tenant};

struct Party {
    bookings: usize,
    owner: Arc<str>,
    label: Option<Arc<str>>,
}

/// Like jobs are counted, so that a check costs as little on a full node as on an empty one.
#[derive(Default)]
pub(super) struct Company(BTreeMap<Tenant, Party>);

impl Company {
    pub fn join(&mut self, class: &Class) {
        let party =
            || Party { bookings: 0, owner: class.owner.clone(), label: class.label.clone() };
        self.0.entry(class.shape.tenant).or_insert_with(party).bookings += 1;
    }

    pub fn leave(&mut self, tenant: &Tenant) {
        match self.0.get_mut(tenant) {
            Some(party) if party.bookings > 1 => party.bookings -= 1,
            _ => drop(self.0.remove(tenant)),
        }
    }

    /// How many bookings must end before such a job may come.
    pub fn in_the_way_of(&self, tenant: &Tenant) -> usize {
        self.0.iter().filter(|it| !it.0.tolerates(tenant)).map(|it| it.1.bookings).sum()
    }

    pub fn admits(&self, tenant: &Tenant) -> bool {
        self.0.keys().all(|it| it.tolerates(tenant))
    }

    pub fn tenants(&self) -> Vec<Tenant> {
        self.0.keys().copied().collect()
    }

    pub fn label(&self) -> Option<String> {
        self.0.iter().find(|it| it.0.tenancy.filters)?.1.label.as_deref().map(str::to_owned)
    }

    pub fn owner(&self) -> Option<String> {
        self.0.iter().find(|it| it.0.tenancy.owns_node).map(|it| it.1.owner.to_string())
    }
}

/// Why a job may not join those on a node. Anyone may read it, so it names nobody.
pub(super) fn explain(tenant: &Tenant, present: &[Tenant]) -> Option<&'static str> {
    Some(match present.iter().find_map(|it| it.clash(tenant))? {
        Clash::Labels if tenant.tenancy.filters => "waits for a node that is idle or has its label",
        Clash::Labels => "waits for a node that is not kept for a label",
        Clash::Users if tenant.tenancy.bars_others => "waits for a node free of other users' jobs",
        Clash::Users => "waits for a node that is not kept for another user",
    })
}
