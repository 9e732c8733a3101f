//! What the systems' answers have in common.

use super::{Answer, Capacity, Ending, Standing};
use crate::backend::shell::Reply;
use crate::job::Usage;

/// The phrases of a failed submission that is not refused for good. The first list to match counts.
pub struct Complaints {
    pub unreachable: &'static [&'static str],
    pub unclear: &'static [&'static str],
    pub busy: &'static [&'static str],
}

impl Complaints {
    /// `id` is the one that the reply gives, if any.
    pub fn judge(&self, reply: &Reply, id: Option<impl Into<String>>) -> Answer {
        match (reply.is_ok(), id) {
            (true, Some(id)) => Answer::Accepted(id.into()),
            (true, None) | (false, Some(_)) => Answer::Unclear,
            _ if reply.mentions(self.unreachable) => Answer::Unreachable,
            _ if reply.mentions(self.unclear) => Answer::Unclear,
            _ if reply.mentions(self.busy) => Answer::Busy,
            _ => Answer::Refused,
        }
    }
}

impl Capacity {
    pub(super) fn add_node(&mut self, cores: u32, free_cores: u32) {
        self.nodes += 1;
        self.cores += u64::from(cores);
        self.free_cores += u64::from(free_cores.min(cores));
    }
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The text after the first `before`, up to the next `after`.
pub fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// The value of the first line that has this key and then the separator.
pub fn field<'a>(record: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = record.lines().filter_map(|line| line.trim_start().split_once(separator));
    pairs.find(|(name, _)| name.trim_end().eq_ignore_ascii_case(key)).map(|(_, it)| it.trim())
}

/// The number at the start, and what follows it.
fn measure(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// From "8s", "0.1 seconds" or "01:02:03".
pub fn milliseconds(text: &str) -> Option<u64> {
    let seconds = text.split(':').try_fold(0.0, |sum, it| Some(sum * 60.0 + measure(it)?.0))?;
    Some((seconds * 1000.0).round() as u64)
}

/// From "9692kb", "3.441MB" or "3.9 Gbytes". A bare number is bytes.
pub fn kilobytes(text: &str) -> Option<u64> {
    let (number, unit) = measure(text)?;
    let power = "bkmgt".find(unit.chars().next().unwrap_or('b').to_ascii_lowercase())?;
    Some((number * 1024f64.powi(power as i32 - 1)).round() as u64)
}

/// None without a wall time, as for a job that never began.
pub fn usage([wall, user, system, memory]: [Option<&str>; 4]) -> Option<Usage> {
    Some(Usage {
        wall_ms: milliseconds(wall?)?,
        user_ms: user.and_then(milliseconds).unwrap_or(0),
        system_ms: system.and_then(milliseconds).unwrap_or(0),
        peak_memory_kb: memory.and_then(kilobytes).unwrap_or(0),
    })
}

pub fn exited(code: impl TryInto<u8>) -> Standing {
    Standing::Ended(Ending::Exited(code.try_into().ok()))
}
