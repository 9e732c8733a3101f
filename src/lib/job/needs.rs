//! What a job needs of shared resources. Its text is the inside of LSF's `rusage[...]`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};

use super::units::show_seconds;
use super::{Amount, serde_as_text};

const MAX_CHOICES: usize = 16;
const MAX_NAMES: usize = 32;
const MAX_NAME_BYTES: usize = 64;
/// In a request, the node's memory in MiB, as it is in LSF.
pub(super) const MEMORY: &str = "mem";
pub const GRANT_VARIABLES: [&str; 2] = ["GRIDMILL_RESOURCES", "LSB_EXEC_RUSAGE"];

pub type Name = Arc<str>;

/// Refuses what could not be written in a request.
pub fn check_resource_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    ensure!(
        plain && starts_well && name.len() <= MAX_NAME_BYTES,
        "{:?} cannot be the name of a resource: use a letter and then up to 63 letters, digits, \
         dots, dashes and underscores",
        name.chars().take(80).collect::<String>()
    );
    let taken = [MEMORY, "duration", "decay"].iter().any(|word| name.eq_ignore_ascii_case(word));
    ensure!(!taken, "{name:?} cannot be the name of a resource: it has a meaning in requests");
    Ok(())
}

/// What an amount is counted for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Per {
    #[default]
    Job,
    Host,
    Core,
}

impl FromStr for Per {
    type Err = Error;

    fn from_str(text: &str) -> Result<Per> {
        let lower = text.trim().to_lowercase();
        Ok(match lower.strip_prefix("per_").unwrap_or(&lower) {
            "job" => Per::Job,
            "host" | "node" => Per::Host,
            "core" | "slot" | "task" | "cpu" => Per::Core,
            _ => bail!("an amount is counted per job, host or core, not per {text:?}"),
        })
    }
}

impl fmt::Display for Per {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["job", "host", "core"][*self as usize])
    }
}
serde_as_text!(Per);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    pub name: Name,
    pub amount: Amount,
    /// None leaves it to the resource.
    pub per: Option<Per>,
    /// After this long the booking lapses, since the resource's source then shows the use.
    pub duration_s: Option<u64>,
    /// It shrinks steadily over the duration.
    pub decay: bool,
}

impl Need {
    pub fn new(name: &str, amount: Amount) -> Need {
        Need { name: name.into(), amount, per: None, duration_s: None, decay: false }
    }

    /// For a whole job. `usual` counts unless the need says otherwise.
    pub fn total(&self, usual: Per, cores: u32, hosts: u32) -> Amount {
        self.amount.times(match self.per.unwrap_or(usual) {
            Per::Job => 1,
            Per::Host => hosts.into(),
            Per::Core => cores.into(),
        })
    }
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}", self.name, self.amount)?;
        self.per.iter().try_for_each(|per| write!(out, "/{per}"))?;
        self.duration_s.iter().try_for_each(|it| write!(out, ":duration={}", show_seconds(*it)))?;
        if self.decay { out.write_str(":decay=1") } else { Ok(()) }
    }
}

/// Alternatives, the preferred first. A job gets all that one of them names, or nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Needs(Arc<[Vec<Need>]>);

/// One alternative that names nothing.
impl Default for Needs {
    fn default() -> Needs {
        Needs([Vec::new()].into())
    }
}

impl Needs {
    pub fn new(choices: Vec<Vec<Need>>) -> Result<Needs> {
        ensure!(choices.len() <= MAX_CHOICES, "a request has at most {MAX_CHOICES} alternatives");
        for choice in &choices {
            ensure!(choice.len() <= MAX_NAMES, "a request names at most {MAX_NAMES} resources");
            if let Some(name) = choice.iter().map(|need| &need.name).duplicates().next() {
                bail!("{name} is asked for twice");
            }
        }
        Ok(if choices.is_empty() { Needs::default() } else { Needs(choices.into()) })
    }

    pub fn choices(&self) -> &[Vec<Need>] {
        &self.0
    }

    pub fn choice(&self, place: u8) -> &[Need] {
        self.0.get(usize::from(place)).map_or(&[], Vec::as_slice)
    }

    pub fn amounts(&self, place: u8) -> BTreeMap<Name, Amount> {
        self.choice(place).iter().map(|need| (need.name.clone(), need.amount)).collect()
    }

    /// The variables by which a job learns which alternative it was granted.
    pub fn variables(&self, place: u8) -> [(&'static str, String); 2] {
        let joined = |within: char, between: &str| {
            self.choice(place)
                .iter()
                .map(|it| format!("{}{within}{}", it.name, it.amount))
                .join(between)
        };
        [(GRANT_VARIABLES[0], joined('=', ",")), (GRANT_VARIABLES[1], joined(' ', " "))]
    }

    pub fn all(&self) -> impl Iterator<Item = &Need> {
        self.0.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Each need changed, or left out.
    pub fn rewrite(&self, mut change: impl FnMut(&Need) -> Option<Need>) -> Needs {
        Needs(self.0.iter().map(|choice| choice.iter().filter_map(&mut change).collect()).collect())
    }

    /// Both requests at once. Where they name the same resource, `later` counts.
    pub fn and(&self, later: &Needs) -> Result<Needs> {
        let pairs = self.0.iter().cartesian_product(later.0.iter());
        let choices = pairs.map(|(first, second)| {
            let kept = first.iter().filter(|need| second.iter().all(|it| it.name != need.name));
            kept.chain(second).cloned().collect_vec()
        });
        Needs::new(choices.unique().collect())
    }

    /// Takes out the memory that it names, which is the node's and no shared resource.
    pub fn split_off_memory(&self) -> Result<(Needs, Option<Need>)> {
        let memory = |choice: &Vec<Need>| choice.iter().find(|it| &*it.name == MEMORY).cloned();
        let memory = self.0.iter().map(memory).all_equal_value().ok();
        let memory = memory.context("every alternative must ask for the same mem")?;
        let rest = self.rewrite(|need| (&*need.name != MEMORY).then(|| need.clone()));
        if rest.is_empty() {
            return Ok((Needs::default(), memory));
        }
        ensure!(rest.0.iter().all(|it| !it.is_empty()), "every alternative must name a resource");
        Ok((rest, memory))
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(|choice| choice.iter().format(",")).format("||").fmt(out)
    }
}

impl Serialize for Needs {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

/// Exit codes by which a job says that a resource's server refused it, and what follows from them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    pub resource: Name,
    pub exit_codes: Vec<u8>,
    pub requeues: u32,
    pub delay_s: u64,
}

/// A job's request as its site settled it at submission.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// For the whole job.
    pub needs: Needs,
    pub denials: Vec<Denial>,
}

impl Terms {
    /// The rule under which an exit code means a denial of something in that alternative.
    pub fn denial(&self, choice: u8, exit_code: u8) -> Option<&Denial> {
        let was_booked = |name| self.needs.choice(choice).iter().any(|need| need.name == name);
        let mut denials = self.denials.iter();
        denials.find(|it| it.exit_codes.contains(&exit_code) && was_booked(it.resource.clone()))
    }
}
