//! A job's label, and with whom it may share a node. Both are decided once, at submission.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::Person;
use crate::config::{Config, McsPlugin, McsSelect, Oversubscribe, Queue};
use crate::job::{Class, Description, Exclusive, Tenancy};

/// Listed in a refusal.
const NAMED_LABELS: usize = 12;

/// Settles `mcs_label` and `exclusive` of a job whose account and queues are settled. Of several
/// queues, the strictest setting holds.
pub fn decide(
    job: &mut Description,
    person: &Person,
    config: &Config,
    queues: &[&Queue],
) -> Result<Tenancy> {
    job.mcs_label = label(job, person, config)?;
    let filters = job.mcs_label.is_some()
        && match config.mcs.parameters.select {
            McsSelect::Never => false,
            McsSelect::Always => true,
            McsSelect::OnDemand => job.exclusive == Exclusive::Mcs,
        };
    let local = queues.iter().filter(|queue| !queue.is_batch());
    let policies = local.clone().map(|queue| queue.oversubscribe.unwrap_or_default());
    let is_made_whole = policies.clone().contains(&Oversubscribe::Exclusive);
    let is_made_own = local.clone().any(|queue| queue.exclusive_user == Some(true));
    let is_willing = job.oversubscribe && job.exclusive != Exclusive::Node;
    let asks_own = job.exclusive == Exclusive::User;
    let tenancy = Tenancy {
        filters,
        bars_others: is_made_own || asks_own,
        owns_node: is_made_own || asks_own && !is_made_whole,
        core_mates: policies.map(|it| it.core_mates(is_willing)).min().unwrap_or(0),
    };
    // What a batch system will be asked for.
    job.exclusive = match job.exclusive {
        asked if is_made_whole || asked == Exclusive::Node => Exclusive::Node,
        _ if tenancy.bars_others => Exclusive::User,
        _ if filters => Exclusive::Mcs,
        asked => asked,
    };
    Ok(tenancy)
}

/// For a job that is run again, and keeps the label that it has.
pub fn check_kept(job: &Class, person: &Person, config: &Config) -> Result<()> {
    let (plugin, name) = (config.mcs.plugin, &person.name);
    let is_exempt = plugin == McsPlugin::Account && job.account.is_none();
    match job.label.as_deref() {
        _ if plugin == McsPlugin::None => {}
        Some(label) => ensure!(
            person.labels(config).iter().any(|it| it == label),
            "{name} no longer has its MCS label {label:.80?}; submit it anew"
        ),
        None => ensure!(
            is_exempt || !config.mcs.parameters.enforced,
            "it has no MCS label, which the site now demands; submit it anew"
        ),
    }
    Ok(())
}

fn label(job: &Description, person: &Person, config: &Config) -> Result<Option<String>> {
    let (plugin, asked) = (config.mcs.plugin, job.mcs_label.as_deref());
    let needs_one = config.mcs.parameters.enforced || job.exclusive == Exclusive::Mcs;
    if plugin == McsPlugin::None {
        ensure!(
            asked.is_none(),
            "invalid MCS label: this site has no labels; leave it out, or choose a plugin under \
             [mcs] in gridmill.toml"
        );
        return Ok(None);
    }
    if asked.is_none() && !needs_one {
        return Ok(None);
    }
    let (held, name) = (person.labels(config), &person.name);
    let wanted = match (plugin, asked, job.account.as_deref()) {
        (McsPlugin::Account, None, None) => return Ok(None),
        (McsPlugin::Account, Some(asked), account) if account != Some(asked) => {
            bail!("invalid MCS label {asked:.80?}: it must be the job's account, which -A names")
        }
        (McsPlugin::Account, _, account) => account,
        _ => asked.or(held.first().map(String::as_str)),
    };
    let Some(wanted) = wanted else {
        bail!(
            "the job needs an MCS label, but {name} has none; ask the site's administrator for one"
        )
    };
    if !held.iter().any(|it| it == wanted) {
        let own = held.iter().take(NAMED_LABELS).join(", ");
        let own = if own.is_empty() { "none" } else { &own };
        bail!("invalid MCS label {wanted:.80?}: {name} has {own}");
    }
    Ok(Some(wanted.into()))
}
