//! How clusters shared a pool, judged by their jobs' diary. Each job is named after its cluster.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use itertools::Itertools;

use crate::support::diary::Diary;
use crate::support::wait_until;

pub struct Contest {
    pub peak: i32,
    /// The starts of each cluster while all had jobs left.
    pub split: BTreeMap<String, usize>,
    /// From an end in one cluster to the start that it made room for in another, shortest first.
    pub handovers_ms: Vec<i64>,
    pub length_ms: i64,
}

impl Contest {
    /// Waits until so many jobs of one unit have ended, and prints the figures.
    #[track_caller]
    pub fn after(diary: &Diary, jobs: usize) -> Contest {
        for ended in 1..=jobs {
            wait_until(&format!("{ended} of {jobs} jobs have ended"), || diary.ends() >= ended);
        }
        let entries = diary.entries();
        // Without the index that the diary adds for a task.
        let cluster = |name: &str| name.split('.').next().unwrap().to_owned();
        let starts = Vec::from_iter(diary.starts().iter().map(|name| cluster(name)));
        assert_eq!(starts.len(), jobs, "{starts:?}");
        let last_of = |name| starts.iter().rposition(|it| it == name).unwrap();
        let contested = starts.iter().unique().map(last_of).min().unwrap();
        let mut split = BTreeMap::from_iter(starts.iter().map(|name| (name.clone(), 0)));
        split.extend(starts[..=contested].iter().cloned().counts());

        let (mut freed, mut handovers_ms) = (VecDeque::new(), Vec::new());
        for (name, change, time) in &entries {
            if *change < 0 {
                freed.push_back((cluster(name), time));
            } else if let Some((_, end)) = freed.pop_front().filter(|(by, _)| *by != cluster(name))
            {
                handovers_ms.push(time - end);
            }
        }
        handovers_ms.sort();
        let length_ms = entries[entries.len() - 1].2 - entries[0].2;
        let contest = Contest { peak: diary.peak(), split, handovers_ms, length_ms };
        println!("{contest}");
        contest
    }

    /// The pool was filled and never overfilled, and with as many jobs each, no cluster had run
    /// out before every other had started a third as many.
    #[track_caller]
    pub fn assert_shared(&self, seats: i32) {
        assert_eq!(self.peak, seats, "{self}");
        let (least, most) = self.split.values().minmax().into_option().unwrap();
        assert!(self.split.len() > 1 && least * 3 >= *most, "a cluster starved: {self}");
    }
}

impl fmt::Display for Contest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Contest { peak, split, handovers_ms, length_ms } = self;
        write!(out, "peak {peak}, split {split:?}, {length_ms} ms in all")?;
        let Some(longest) = handovers_ms.last() else { return Ok(()) };
        let (count, median) = (handovers_ms.len(), handovers_ms[handovers_ms.len() / 2]);
        write!(out, ", {count} hand-overs: median {median} ms, longest {longest} ms")
    }
}
