//! Settling a request against the pool, before anything waits for it.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::config::Reports;
use crate::job::{Need, Needs, Terms};
use crate::ledger::{Ask, Ledger};

/// Works out the amounts for a whole job, and refuses what could never be granted.
/// `ask` is who asks; its needs are as they were written.
pub fn settle(
    ledger: &Ledger,
    ask: Ask,
    cores: u32,
    hosts: u32,
    warnings: &mut Vec<String>,
) -> Result<Terms> {
    let mut denials = Vec::new();
    for name in ask.needs.all().map(|need| &need.name).unique() {
        denials.extend(ledger.settings(name)?.denial(name));
    }
    let needs: Needs = ask.needs.rewrite(|need| {
        let usual = ledger.settings(&need.name).ok()?.per.unwrap_or_default();
        Some(Need { amount: need.total(usual, cores, hosts), per: None, ..need.clone() })
    });
    if let Some(why) = ledger.refusal(&Ask { needs: needs.clone(), ..ask }) {
        bail!("the job can never run: it {why}");
    }
    let totals = ledger.resource_rows(crate::sys::now());
    for Need { name, amount, duration_s, .. } in needs.all() {
        let total = totals.iter().find(|row| row.name == *name).and_then(|row| row.total);
        let warning = match (ledger.meaning(name), duration_s) {
            (_, Some(_)) if !ledger.is_fed(name) => {
                format!(
                    "{name} has a fixed capacity, so it is held to the end whatever the duration"
                )
            }
            (Some(Reports::Total), Some(_)) => format!(
                "the script of {name} reports a total, so after the duration its units are granted again"
            ),
            (meaning, _) => {
                match total.filter(|it| amount > it && meaning != Some(Reports::Free)) {
                    Some(total) if ledger.is_fed(name) => {
                        format!("{name} has only {total} in all just now")
                    }
                    _ => continue,
                }
            }
        };
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    Ok(Terms { needs, denials })
}
