//! Reading what `scontrol` and `squeue` print.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Job, Shared, Survey, Units, units_of};
use crate::job::{Amount, ArraySpec, Need, Needs};
use crate::ledger::{Ask, DEFAULT_PROJECT};
use crate::pool::feed::program::excerpt;

/// Id, state, user, account, partitions, licences, first node and reason.
pub const JOB_FORMAT: &str = "%i\t%T\t%u\t%a\t%P\t%W\t%B\t%r";
/// The other states of a job that has no nodes. Any state that is not known counts as started.
const SET_ASIDE: [&str; 5] =
    ["REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"];
/// With any other reason, such as a hold, a dependency or a limit, a grant would lie idle.
const READY: [&str; 4] = ["Licenses", "Resources", "Priority", "None"];
/// Of one array, at one look.
const MAX_TASKS_READY: u32 = 256;

/// The value of `KEY=` in a line of `scontrol --oneliner`.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// "solver:2,mesh". Newer versions have alternatives, with `|`, of which all are counted.
pub fn licence_list(text: &str) -> Result<BTreeMap<String, Amount>> {
    let mut counts = BTreeMap::new();
    for item in text.split([',', ';', '|']).filter(|item| !["", "(null)"].contains(item)) {
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        // Slurm takes an empty count for zero.
        let count = if count.is_empty() { Ok(0) } else { count.parse() };
        let count =
            count.with_context(|| format!("cannot read the licences {:?}", excerpt(text)))?;
        *counts.entry(name.into()).or_default() += Amount::whole(count);
    }
    Ok(counts)
}

/// Each licence's name, total and use.
pub fn licences(text: &str) -> Result<Vec<(String, Amount, Amount)>> {
    let lines = text.lines().filter_map(|line| Some((field(line, "LicenseName")?, line)));
    let read = lines.map(|(name, line)| {
        let count = |key| {
            let count = field(line, key).and_then(|it| it.parse().ok()).map(Amount::whole);
            count.with_context(|| format!("scontrol gave no {key} in {:?}", excerpt(line)))
        };
        Ok((name.to_owned(), count("Total")?, count("Used")?))
    });
    read.collect()
}

impl Survey {
    /// A line that cannot be read fails it all, since it may be that of a running job.
    pub(super) fn read_jobs(&mut self, text: &str, shared: &Shared) -> Result<()> {
        for line in text.lines() {
            let [id, state, user, account, queue, licences, host, reason] =
                (line.splitn(8, '\t').collect_array())
                    .with_context(|| format!("squeue printed {:?}", excerpt(line)))?;
            let has_started = state != "PENDING" && !SET_ASIDE.contains(&state);
            if !has_started && (state != "PENDING" || !READY.contains(&reason)) {
                continue;
            }
            let asked = licence_list(licences)?.into_iter().filter(|(_, count)| !count.is_zero());
            let needs =
                asked.filter_map(|(name, count)| Some(Need::new(shared.get(&name)?, count)));
            let needs = Needs::new(vec![needs.collect()]).with_context(|| format!("job {id}"))?;
            if needs.is_empty() {
                continue;
            }
            let project = if account == "(null)" { DEFAULT_PROJECT } else { account }.into();
            let ask = Ask { user: user.into(), project, queue: queue.into(), needs, size: None };
            let hosts = Arc::from_iter(has_started.then(|| host.to_owned()));
            let job = Job { id: id.into(), ask: ask.into(), hosts, followers: 0 };
            if has_started { &mut self.started } else { &mut self.waiting }.push(job);
        }
        self.split_arrays()
    }

    /// Waiting tasks share a line, as in "12_[3-90%2]".
    fn split_arrays(&mut self) -> Result<()> {
        let arrays = self.started.iter().filter_map(|job| Some(job.id.split_once('_')?.0));
        let running: HashMap<&str, usize> = arrays.counts();
        for job in std::mem::take(&mut self.waiting) {
            let Some((array, range)) = job.id.split_once("_[") else {
                self.waiting.push(job);
                continue;
            };
            let tasks: ArraySpec = (range.trim_end_matches(']').parse())
                .with_context(|| format!("squeue printed the job {:?}", excerpt(&job.id)))?;
            let running = running.get(array).map_or(0, |count| *count as u32);
            let unthrottled = tasks.throttle.map_or(u32::MAX, |most| most.saturating_sub(running));
            let count = tasks.len().min(unthrottled);
            let ready = count.min(most_at_once(&job, &self.totals)).min(MAX_TASKS_READY);
            self.waiting.extend((0..ready).map(|place| Job {
                id: format!("{array}_{}", tasks.index_at(place)).into(),
                followers: if place + 1 == ready { (count - ready).into() } else { 0 },
                ..job.clone()
            }));
        }
        Ok(())
    }
}

/// One more than Slurm's totals allow, so that some task is always left to stand for the rest.
fn most_at_once(job: &Job, totals: &Units) -> u32 {
    let fitting = |need: &Need| (units_of(totals, &need.name).units() / need.amount.units()) as u32;
    job.ask.needs.all().map(fitting).min().unwrap_or(0).saturating_add(1)
}
