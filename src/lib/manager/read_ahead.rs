//! Reading descriptions before their jobs start. Those of a long line have left the kernel's cache by
//! then, and the loop would wait for the disk several times for each.

use std::time::{Duration, Instant};

use crate::control::Control;

const BLOCK: u64 = 256;
const BLOCKS_AHEAD: u64 = 4;
/// Jobs that go through a block more slowly can afford their own reads.
const BRISK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ReadAhead {
    /// That of the last job, and when it was entered.
    block: Option<(u64, Instant)>,
    /// The last that has been read.
    reached: u64,
}

impl ReadAhead {
    /// For each job whose description had to be read.
    pub fn follow(&mut self, job: u64, control: &Control) {
        let block = job / BLOCK;
        if self.block.is_some_and(|it| it.0 == block) {
            return;
        }
        let before = self.block.replace((block, Instant::now()));
        if !before.is_some_and(|it| it.0 + 1 == block && it.1.elapsed() < BRISK) {
            return;
        }
        let last = block + BLOCKS_AHEAD;
        let done = Some(self.reached).filter(|it| (block..=last).contains(it)).unwrap_or(block);
        for ahead in done + 1..=last {
            let (control, jobs) = (control.clone(), ahead * BLOCK..(ahead + 1) * BLOCK);
            // Without a thread, the loop only waits as it would have.
            let _ =
                std::thread::Builder::new().name("reader".into()).spawn(move || control.warm(jobs));
        }
        self.reached = last;
    }
}
