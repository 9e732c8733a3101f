//! The indexes of an array (`1-100:2,200%10`) and their positions in order.
//!
//! State is kept by position, so that a step or a gap does not break up a run of like tasks.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::{Span, serde_as_text};

pub const MAX_TASKS: u32 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stride {
    first: u32,
    step: u32,
    count: u32,
    /// The position of `first` in the whole array.
    position: u32,
}

impl Stride {
    fn at(self, offset: u32) -> u32 {
        self.first + offset * self.step
    }

    fn last(self) -> u32 {
        self.at(self.count - 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArraySpec {
    /// Ascending, disjoint and never empty.
    strides: Vec<Stride>,
    /// How many tasks may run at once.
    pub throttle: Option<u32>,
}

impl ArraySpec {
    pub fn len(&self) -> u32 {
        self.strides.last().map_or(0, |stride| stride.position + stride.count)
    }

    pub fn has_indexes_of(&self, other: &ArraySpec) -> bool {
        self.strides == other.strides
    }

    pub fn last_index(&self) -> u32 {
        self.index_at(self.len() - 1)
    }

    pub fn index_at(&self, position: u32) -> u32 {
        let stride = self.strides[self.strides.partition_point(|s| s.position <= position) - 1];
        stride.at(position - stride.position)
    }

    /// How many indexes are less than `index`.
    fn count_below(&self, index: u64) -> u32 {
        let begun = self.strides.partition_point(|s| u64::from(s.first) < index);
        self.strides[..begun].last().map_or(0, |stride| {
            let within = (index - u64::from(stride.first)).div_ceil(stride.step.into());
            stride.position + within.min(stride.count.into()) as u32
        })
    }

    pub fn positions(&self, span: Span) -> Range<u32> {
        self.count_below(span.first.into())..self.count_below(u64::from(span.last) + 1)
    }

    /// The narrowest span of a range of positions, which must not be empty.
    pub fn span(&self, positions: &Range<u32>) -> Span {
        Span { first: self.index_at(positions.start), last: self.index_at(positions.end - 1) }
    }

    /// The indexes within `span`, in order.
    pub fn indexes(&self, span: Span) -> impl Iterator<Item = u32> {
        self.positions(span).map(|position| self.index_at(position))
    }
}

fn parse_stride(text: &str) -> Result<Stride> {
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let span: Span = range.parse()?;
    let step = positive(step).context("the step")?;
    let count = ((span.last - span.first) / step).saturating_add(1);
    Ok(Stride { first: span.first, step, count, position: 0 })
}

fn positive(text: &str) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| anyhow!("{text:?} is not a number of 1 or more"))
}

/// Rewrites strides that overlap as strides that do not.
fn disentangle(strides: &[Stride]) -> Vec<Stride> {
    let mut indexes: Vec<u32> =
        strides.iter().flat_map(|s| (0..s.count).map(|offset| s.at(offset))).collect();
    indexes.sort();
    indexes.dedup();
    let mut merged: Vec<Stride> = Vec::new();
    for index in indexes {
        match merged.last_mut() {
            Some(open) if open.count == 1 || index - open.last() == open.step => {
                open.step = index - open.last();
                open.count += 1;
            }
            _ => merged.push(Stride { first: index, step: 1, count: 1, position: 0 }),
        }
    }
    merged
}

impl FromStr for ArraySpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<ArraySpec> {
        let parse = || {
            let (list, throttle) = match text.split_once('%') {
                Some((list, limit)) => (list, Some(positive(limit).context("after %")?)),
                None => (text, None),
            };
            let list = list.trim().trim_matches(['[', ']']);
            let mut strides = list.split(',').map(parse_stride).collect::<Result<Vec<_>>>()?;
            let total: u64 = strides.iter().map(|stride| u64::from(stride.count)).sum();
            ensure!(total <= MAX_TASKS.into(), "{total} tasks are past the limit of {MAX_TASKS}");
            strides.sort_by_key(|stride| stride.first);
            if strides.windows(2).any(|pair| pair[0].last() >= pair[1].first) {
                super::allowance::spend(total as usize * size_of::<Stride>())?;
                strides = disentangle(&strides);
            }
            let mut position = 0;
            for stride in &mut strides {
                stride.position = position;
                position += stride.count;
            }
            Ok(ArraySpec { strides, throttle })
        };
        parse().map_err(|why: Error| {
            anyhow!(
                "wrong array range: {why:#} (ranges look like 1-100, 0-90:10, 1,5,9 or 1-100%4)"
            )
        })
    }
}

impl fmt::Display for ArraySpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, stride) in self.strides.iter().enumerate() {
            let comma = if place == 0 { "" } else { "," };
            write!(out, "{comma}{}", Span { first: stride.first, last: stride.last() })?;
            if stride.count > 1 && stride.step > 1 {
                write!(out, ":{}", stride.step)?;
            }
        }
        self.throttle.map_or(Ok(()), |limit| write!(out, "%{limit}"))
    }
}
serde_as_text!(ArraySpec);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use itertools::Itertools;

    use super::*;

    #[test]
    fn any_list_of_ranges_gives_the_set_that_it_spells() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let parts: Vec<_> = (0..random.usize(1..5))
                .map(|_| (random.u32(0..60), random.u32(0..25), random.u32(1..5)))
                .collect();
            let text = parts.iter().map(|(a, n, step)| format!("{a}-{}:{step}", a + n)).join(",");
            let expected: BTreeSet<u32> =
                parts.iter().flat_map(|&(a, n, step)| (a..=a + n).step_by(step as usize)).collect();
            let spec: ArraySpec = text.parse().unwrap();
            let again: ArraySpec = spec.to_string().parse().unwrap();
            assert!(again.indexes(Span::ALL).eq(expected.iter().copied()), "{text}");
            let (first, last) = (random.u32(0..40), random.u32(40..90));
            let within = expected.range(first..=last).copied();
            assert!(spec.indexes(Span { first, last }).eq(within), "{text} in {first}-{last}");
        }
    }

    #[test]
    fn the_limit_is_exact_and_the_largest_index_works() {
        assert_eq!("1-10000000".parse::<ArraySpec>().unwrap().len(), MAX_TASKS);
        for text in ["0-10000000", "0-4294967295", "5-1", "1-5:0", "1-5%0", "", "1,,2"] {
            assert!(text.parse::<ArraySpec>().is_err(), "{text}");
        }
        let edge: ArraySpec = "4294967294-4294967295".parse().unwrap();
        assert_eq!(edge.positions(Span::one(u32::MAX)), 1..2);
    }
}
