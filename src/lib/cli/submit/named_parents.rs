//! Grid Engine and LSF let a script wait for jobs by name. Here those names become ids.

use anyhow::{Result, bail};

use crate::cli::venues::Venue;
use crate::job::{Condition, Description, Parent, Relation};
use crate::site::{Query, Selection};

/// Gives a warning for each name that there is nothing to wait for.
pub fn resolve(job: &mut Description, site: &mut Venue) -> Result<Vec<String>> {
    let Some(dependency) = &mut job.dependency else { return Ok(Vec::new()) };
    let mut warnings = Vec::new();
    for condition in std::mem::take(&mut dependency.conditions) {
        let Condition::After(relation, Parent::Named(name)) = condition else {
            dependency.conditions.push(condition);
            continue;
        };
        let mut parents = own_jobs(site, &name, false)?;
        if parents.is_empty() {
            parents.extend(own_jobs(site, &name, true)?.pop());
        }
        match (parents.is_empty(), relation) {
            (true, Relation::Ended) => {
                warnings.push(format!("no job named {name} is there to wait for"))
            }
            (true, _) => bail!("cannot depend on {name}: you have no job of that name"),
            _ => {}
        }
        dependency.conditions.extend(parents.into_iter().map(|it| Condition::After(relation, it)));
    }
    job.dependency.take_if(|dependency| dependency.conditions.is_empty());
    Ok(warnings)
}

/// Oldest first.
fn own_jobs(venue: &mut Venue, pattern: &str, with_ended: bool) -> Result<Vec<Parent>> {
    let selection = Selection { owners: vec![venue.identity()?], ..Selection::default() };
    let mut ids = Vec::new();
    venue.site.for_each_row(Query { selection, with_ended, ..Query::default() }, |row| {
        ids.extend(matches(pattern, &row.name).then_some(row.id));
        Ok(())
    })?;
    ids.sort();
    Ok(ids.into_iter().map(Parent::Id).collect())
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    let rest = name.strip_prefix(first).and_then(|rest| {
        parts.try_fold(rest, |rest, part| rest.split_once(part).map(|(_, after)| after))
    });
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for pattern in ["fit_1", "fit*", "*", "*_1", "f*t*1", "fit_1*"] {
            assert!(matches(pattern, "fit_1"), "{pattern}");
        }
        for pattern in ["fit", "it*", "fit_1*1", "f*x*1"] {
            assert!(!matches(pattern, "fit_1"), "{pattern}");
        }
    }
}
