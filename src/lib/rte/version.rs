//! The versions in the names of runtime environments, and which of them a request accepts.

use std::cmp::Ordering;

use itertools::Itertools;

/// The version begins after the first dash that a digit follows.
pub fn split(name: &str) -> (&str, Option<&str>) {
    let mut dashes = name.match_indices('-').map(|(at, _)| at);
    match dashes.find(|at| name[at + 1..].starts_with(|c: char| c.is_ascii_digit())) {
        Some(at) => (&name[..at], Some(&name[at + 1..])),
        None => (name, None),
    }
}

/// None for different software, and for versions that first differ in a part that is no number.
fn compare(one: &str, other: &str) -> Option<Ordering> {
    let ((name, one), (other_name, other)) = (split(one), split(other));
    if name != other_name {
        return None;
    }
    let (Some(one), Some(other)) = (one, other) else {
        return Some(one.is_some().cmp(&other.is_some()));
    };
    for pair in one.split(['.', '-']).zip_longest(other.split(['.', '-'])) {
        let (one, other) = pair.or("0", "0");
        if one != other {
            let order = one.parse::<u128>().ok()?.cmp(&other.parse().ok()?);
            if order.is_ne() {
                return Some(order);
            }
        }
    }
    Some(Ordering::Equal)
}

/// Of two that cannot be compared, the later.
pub fn highest<'a>(names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    names.reduce(|best, next| if compare(next, best) == Some(Ordering::Less) { best } else { next })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Is,
    /// The site must not offer it.
    Lacks,
    Beyond(Ordering),
    From(Ordering),
}

const OPERATORS: [(&str, Operator); 6] = [
    (">=", Operator::From(Ordering::Greater)),
    ("<=", Operator::From(Ordering::Less)),
    ("!=", Operator::Lacks),
    (">", Operator::Beyond(Ordering::Greater)),
    ("<", Operator::Beyond(Ordering::Less)),
    ("=", Operator::Is),
];

pub struct Requirement {
    pub operator: Operator,
    pub name: String,
}

impl Requirement {
    /// From `>=APPS/X-1.2` or `APPS/X>=1.2`.
    pub fn parse(text: &str) -> Requirement {
        let (before, rest) = text.split_at(text.find(['<', '>', '!', '=']).unwrap_or(0));
        let found = OPERATORS.iter().find_map(|(sign, it)| Some((*it, rest.strip_prefix(sign)?)));
        match found {
            None => Requirement { operator: Operator::Is, name: text.trim().into() },
            Some((operator, after)) => {
                let mut parts =
                    [before, after].into_iter().map(str::trim).filter(|it| !it.is_empty());
                Requirement { operator, name: parts.join("-") }
            }
        }
    }

    pub fn software(&self) -> &str {
        split(&self.name).0
    }

    pub fn accepts(&self, offered: &str) -> bool {
        let order = compare(offered, &self.name);
        match self.operator {
            Operator::Is => offered == self.name,
            Operator::Lacks => offered != self.name,
            Operator::Beyond(side) => order == Some(side),
            Operator::From(side) => order.is_some_and(|it| it == side || it.is_eq()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_begins_at_a_dash_and_a_digit() {
        assert_eq!(split("APPS/HEP/ATLAS-21.0.1-x86"), ("APPS/HEP/ATLAS", Some("21.0.1-x86")));
        for name in ["ENV/LRMS-SCRATCH", "X-v1.2", "X-", "é-é"] {
            assert_eq!(split(name), (name, None));
        }
    }

    #[test]
    fn operators_compare_versions_part_by_part() {
        let cases = [
            ("A", "A-1", false),
            ("A-1", "A-1.0", false),
            ("=A-1", "A-1", true),
            (">=A", "A-0", true),
            (">=A", "AB-1", false),
            (">=A", "a-1", false),
            (">A-1.9", "A-1.10", true),
            (">A-1.1", "A-1.2b", false),
            ("<A-1.1", "A-1.2b", false),
            (">A-1.9", "A-2.0b", true),
            (">A-1", "A-1.0", false),
            (">=A-1", "A-1.0", true),
            (">A-1", "A-1.0.1", true),
            ("<= A-2", "A-2", true),
            ("<A-2", "A-2", false),
            ("A>=1.2", "A-1.3", true),
            ("A>=1.2", "A-1.1", false),
            ("!=A-1", "A-1", false),
        ];
        for (asked, offered, expected) in cases {
            assert_eq!(Requirement::parse(asked).accepts(offered), expected, "{asked} {offered}");
        }
        assert_eq!(highest(["A", "A-1.10", "A-1.9"].into_iter()), Some("A-1.10"));
    }
}
