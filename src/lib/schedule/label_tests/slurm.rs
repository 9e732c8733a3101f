//! What Slurm 22.05.8 was seen to do, replayed row by row.
//!
//! Each row starts idle. Job 1 asks for node n1. So does job 2, and if it waits it may take n2.

use itertools::Itertools;

use super::*;
use crate::access::Rights;

const CASES: &str = include_str!("../../../../tests/data/mcs-cases.tsv");

/// The columns that say what was tried. The others are results.
const GIVEN: &str = "case section plugin parameters other_config job1_user job1_options \
                     job2_user job2_options";

const REFUSED: &[(&str, &str)] = &[("job1_result", "refused")];
const EVERYONE: &[(&str, &str)] = &[("n1_seen_by", "alice,bob,carol")];

/// Why, the rows, and what gridmill gives in place of Slurm's results. If it refuses the
/// configuration or the job, nothing else of the row is compared.
type Difference = (&'static str, &'static [u32], &'static [(&'static str, &'static str)]);

const DIFFERENCES: &[Difference] = &[
    ("an empty group list is an error", &[344, 345, 346], &[("config", "refused")]),
    ("privatedata needs private_data", &[417, 418, 419, 420, 421], &[("config", "refused")]),
    ("none refuses labels", &[349, 350], REFUSED),
    ("an account is held only by its members", &[426], &[("job1_seen_by", "alice,bob")]),
    ("the label lasts as long as its jobs", &[427], &[("n1_label_job1_gone", "red")]),
    ("private nodes go by label", &[402, 422, 424], &[("n1_seen_by", "alice")]),
    ("private nodes go by label", &[425], &[("n1_seen_by", "bob")]),
    ("private nodes go by label", &[403, 404, 426], &[("n1_seen_by", "alice,bob")]),
    ("private nodes go by label", &[405, 406, 407, 408, 409, 410, 411, 423], EVERYONE),
];

type Row<'a> = BTreeMap<&'a str, &'a str>;

fn config(row: &Row) -> String {
    let (private, queue) = match row["other_config"].split_once('=') {
        Some(("PrivateData", kinds)) => (kinds.split(',').collect(), String::new()),
        Some(("ExclusiveUser", "YES")) => (Vec::new(), "exclusive_user = true".into()),
        Some(("OverSubscribe", value)) => (Vec::new(), format!("oversubscribe = {value:?}")),
        _ => (Vec::<&str>::new(), String::new()),
    };
    format!(
        "private_data = {private:?}\n[mcs]\nplugin = {:?}\nparameters = {:?}\n\
         [account.phys]\nmembers = ['alice', 'bob']\n[account.chem]\nmembers = ['bob']\n\
         [queue.local]\n{queue}",
        row["plugin"],
        row["parameters"].trim_matches('-')
    )
}

fn replay(row: &Row) -> BTreeMap<&'static str, String> {
    let Ok(mut site) = Site::new(&config(row), 2) else {
        return [("config", "refused".into())].into();
    };
    site.scheduler.set_open(1, false);
    if site.submit(row["job1_user"], row["job1_options"]).is_err() {
        return [("job1_result", "refused".into())].into();
    }
    let mut seen = BTreeMap::new();
    let mut note = |column, value: Option<&str>| {
        seen.insert(column, value.unwrap_or("none").to_owned());
    };
    note("job1_result", Some(if site.pass() == [1] { "runs" } else { "waits" }));
    let (class, load) = (site.job(1).class, site.load(0));
    note("job1_label", class.label.as_deref());
    note("job1_cpus", Some(&(4 - load.free.cores).to_string()));
    note("n1_label_1", load.label.as_deref());
    note("n1_owner_1", load.owner.as_deref());
    if row["section"] == "privacy" {
        let those_who = |see: &dyn Fn(Rights) -> bool| {
            let users = ["alice", "bob", "carol"].into_iter();
            let names = users.filter(|it| see(Rights::of(person(it), &site.config))).join(",");
            if names.is_empty() { "nobody".into() } else { names }
        };
        let label = class.label.as_deref();
        note("job1_seen_by", Some(&those_who(&|it| it.sees_job(&class.owner, label))));
        note("n1_seen_by", Some(&those_who(&|it| it.sees_node(load.label.as_deref()))));
    }
    if row["job2_user"] != "-" {
        site.submit(row["job2_user"], row["job2_options"]).unwrap();
        note("job2_on_n1", Some(if site.pass() == [2] { "shares" } else { "waits" }));
        site.scheduler.set_open(1, true);
        site.pass();
        note("job2_label", site.job(2).class.label.as_deref());
        note("job2_node", site.placed.get(&2).map(|it| site.scheduler.node(*it).name.as_str()));
        note("n1_label_2", site.load(0).label.as_deref());
        site.end(1);
        note("n1_label_job1_gone", site.load(0).label.as_deref());
    }
    Vec::from_iter(site.placed.keys().copied()).into_iter().for_each(|job| site.end(job));
    note("n1_label_idle", site.load(0).label.as_deref());
    seen
}

#[test]
fn every_row_agrees_but_for_the_listed_differences() {
    let mut lines = CASES.lines();
    let headings = lines.next().unwrap();
    let rows = lines.map(|line| Row::from_iter(headings.split('\t').zip_eq(line.split('\t'))));
    let rows = rows.collect_vec();
    assert_eq!(rows.len(), 428);
    for row in rows {
        let (case, mut expected) = (row["case"].parse::<u32>().unwrap(), row.clone());
        expected.retain(|key, value| *value != "-" && !GIVEN.split(' ').contains(key));
        for (why, _, changes) in DIFFERENCES.iter().filter(|it| it.1.contains(&case)) {
            for &(column, value) in *changes {
                assert_ne!(row.get(column), Some(&value), "row {case} does not differ: {why}");
                if value == "refused" {
                    expected.clear();
                }
                expected.insert(column, value);
            }
        }
        let seen = replay(&row);
        assert_eq!(Row::from_iter(seen.iter().map(|it| (*it.0, &**it.1))), expected, "row {case}");
    }
}

/// Slurm was measured without accounting, where it believes any `-A`.
#[test]
fn an_account_labels_only_the_jobs_of_its_members() {
    let config =
        "[mcs]\nplugin = 'account'\nparameters = 'enforced'\n[account.a]\nmembers = ['bob']";
    let mut site = Site::new(config, 1).unwrap();
    assert!(site.submit("bob", "-A a").is_ok() && site.submit("carol", "-A a").is_err());
}
