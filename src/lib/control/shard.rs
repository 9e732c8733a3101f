//! One file of the index: the state of a thousand jobs, the unfinished ones first.
//!
//! It is binary for speed. Being derived, it needs no migration: a file that does not read back,
//! for whatever reason, is made again from the jobs' own files.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::job::{Class, Job};

/// Change it whenever the fields of [`Job`], or of anything in it, change.
const MAGIC: &[u8; 8] = b"gmindex7";

pub(super) fn encode(jobs: &[Job]) -> Result<Vec<u8>> {
    let mut file = MAGIC.to_vec();
    for ended in [false, true] {
        let (mut classes, mut places) = (Vec::<&Class>::new(), HashMap::new());
        let rows: Vec<(usize, &Job)> = jobs
            .iter()
            .filter(|job| !job.cleaned && job.has_ended() == ended)
            .map(|job| {
                let place = *places.entry(&job.class).or_insert_with(|| {
                    classes.push(&job.class);
                    classes.len() - 1
                });
                (place, job)
            })
            .collect();
        let part = postcard::to_stdvec(&(classes, rows))?;
        file.extend(u32::try_from(part.len())?.to_le_bytes());
        file.extend(crc32fast::hash(&part).to_le_bytes());
        file.extend(part);
    }
    Ok(file)
}

/// The jobs in order of number. None if the file is absent or not as it was written.
pub(super) fn read(path: &Path, with_ended: bool) -> Option<Vec<Job>> {
    let mut file = File::open(path).ok()?;
    let mut magic = [0; MAGIC.len()];
    file.read_exact(&mut magic).ok().filter(|()| magic == *MAGIC)?;
    let mut jobs = read_part(&mut file)?;
    if with_ended {
        jobs.extend(read_part(&mut file)?);
        jobs.sort_by_key(|job| job.number);
    }
    Some(jobs)
}

fn read_part(file: &mut File) -> Option<Vec<Job>> {
    let mut words = [[0; 4]; 2];
    file.read_exact(words.as_flattened_mut()).ok()?;
    let [length, checksum] = words.map(u32::from_le_bytes);
    let mut part = Vec::with_capacity(length.min(1 << 20) as usize);
    file.take(length.into()).read_to_end(&mut part).ok()?;
    if crc32fast::hash(&part) != checksum {
        return None;
    }
    let (classes, rows): (Vec<Arc<Class>>, Vec<(usize, Job)>) = postcard::from_bytes(&part).ok()?;
    let jobs = rows.into_iter().map(|(place, mut job)| {
        job.class = classes.get(place)?.clone();
        Some(job)
    });
    jobs.collect()
}
