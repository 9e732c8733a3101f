//! What lies between `Begin` and `End`, and which of those sections gridmill reads.

use anyhow::Result;

use super::lines::{Line, Warnings, hint, quoted};

/// In the order in which they are read, since the later ones refer to resources.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Resource,
    ResourceMap,
    ReservationUsage,
    Distribution,
    Limit,
}

pub struct Section<'a> {
    pub kind: Kind,
    pub body: &'a [Line<'a>],
}

const NAMES: [&str; 6] =
    ["Resource", "ResourceMap", "ReservationUsage", "DistributePolicy", "Limit", "GlobalFairshare"];

pub fn split<'a>(mut lines: &'a [Line<'a>], warnings: &mut Warnings) -> Result<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    while let Some((begin, rest)) = lines.split_first() {
        let Some(name) = marked(begin, "begin").filter(|name| !name.is_empty()) else {
            return Err(begin.error(
                "this is outside any section; open one with \"Begin NAME\", or start a comment \
                 with #",
            ));
        };
        let length = body_length(begin, &name, rest)?;
        let body = &rest[..length];
        sections.extend(kind(begin, &name, warnings).map(|kind| Section { kind, body }));
        lines = &rest[length + 1..];
    }
    Ok(sections)
}

/// The section's name, if the line is that keyword and a name.
fn marked(line: &Line, keyword: &str) -> Option<String> {
    let mut words = line.text.split_whitespace();
    words.next().filter(|first| first.eq_ignore_ascii_case(keyword))?;
    let name = words.collect::<Vec<_>>().join(" ");
    // Anything else is a row, whose first cell may well be "end".
    name.chars().all(|c| c.is_ascii_alphanumeric() || "_- ".contains(c)).then_some(name)
}

fn body_length(begin: &Line, name: &str, rest: &[Line]) -> Result<usize> {
    let end = format!("\"End {name:.80}\"");
    for (place, line) in rest.iter().enumerate() {
        if let Some(closed) = marked(line, "end") {
            if closed.eq_ignore_ascii_case(name) {
                return Ok(place);
            }
            let opened = begin.number;
            return Err(line.error(format!("the section of line {opened} must close with {end}")));
        }
        if marked(line, "begin").is_some() {
            let next = line.number;
            return Err(begin.error(format!("this is never closed; add {end} before line {next}")));
        }
    }
    Err(begin.error(format!("this is never closed; add {end}")))
}

fn kind(begin: &Line, name: &str, warnings: &mut Warnings) -> Option<Kind> {
    let warning = match name.to_lowercase().as_str() {
        "resource" => return Some(Kind::Resource),
        "resourcemap" => return Some(Kind::ResourceMap),
        "reservationusage" => return Some(Kind::ReservationUsage),
        "limit" => return Some(Kind::Limit),
        other if other.contains("distribut") => return Some(Kind::Distribution),
        "globalfairshare" => "GlobalFairshare is ignored, since it shares the slots of queues; to \
                              share a resource, set shares and project_shares in gridmill.toml"
            .to_owned(),
        _ => format!("unknown section {} is ignored; {}", quoted(name), hint(name, &NAMES)),
    };
    warnings.add(begin, warning);
    None
}
