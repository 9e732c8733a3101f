//! One file in which jobs note their own start and end, as evidence that owes nothing to the ledger.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;

use super::Site;

/// Appends keep the order of events, and a job holds its units from before its first line until
/// after its last.
const JOB: &str = r#"#!/bin/sh
name=$1${GRIDMILL_TASK_ID:+.$GRIDMILL_TASK_ID}
echo "$name $2 $(date +%s%3N)" >>"$0.log"
sleep "$3"
echo "$name -$2 $(date +%s%3N)" >>"$0.log"
"#;

pub struct Diary {
    program: PathBuf,
}

impl Diary {
    pub fn new(site: &Site) -> Diary {
        site.write_program("diary", JOB);
        Diary { program: site.path("diary") }
    }

    /// The command of a job that claims to use `units`. A task's index is added to its name.
    pub fn job(&self, name: &str, units: u32, seconds: f64) -> String {
        format!("{} {name} {units} {seconds}", self.program.display())
    }

    /// A job's name, the units that it took or gave back, and when, in milliseconds.
    pub fn entries(&self) -> Vec<(String, i32, i64)> {
        let text = fs::read_to_string(self.program.with_extension("log")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let read = |(name, change, time): (&str, &str, &str)| {
            (name.to_owned(), change.parse().unwrap(), time.parse().unwrap())
        };
        lines.map(|line| read(line.split(' ').collect_tuple().unwrap())).collect()
    }

    /// The names of the jobs, in the order in which they started.
    pub fn starts(&self) -> Vec<String> {
        self.entries()
            .into_iter()
            .filter(|(_, change, _)| *change > 0)
            .map(|(name, ..)| name)
            .collect()
    }

    pub fn ends(&self) -> usize {
        self.entries().iter().filter(|(_, change, _)| *change < 0).count()
    }

    /// The most units that were ever in use at once.
    pub fn peak(&self) -> i32 {
        let levels = self.entries().into_iter().scan(0, |level, (_, change, _)| {
            *level += change;
            Some(*level)
        });
        levels.max().unwrap_or(0)
    }
}
