//! What a job needs of shared resources, and its text: the inside of LSF's `rusage[...]`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::units::{parse_megabytes, parse_seconds, show_seconds};
use super::{Amount, serde_as_text};

const MAX_CHOICES: usize = 16;
const MAX_NAMES: usize = 32;
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 64;
/// In a request, the node's memory in MiB, as it is in LSF.
const MEMORY: &str = "mem";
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

    /// Just one of the alternatives.
    pub fn only(&self, place: u8) -> Needs {
        Needs([self.choice(place).to_vec()].into())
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

    /// Slurm's `solver:2,viewer` and `new|old`.
    pub fn from_licences(text: &str) -> Result<Needs> {
        let choices = text.split('|').filter(|choice| !choice.is_empty()).map(|choice| {
            let licences = choice.split(',').map(|licence| {
                let (name, count) = licence.split_once([':', '*', '=']).unwrap_or((licence, "1"));
                // The part after "@" names the server, which here is the resource's own affair.
                parse_need(name.split('@').next().unwrap_or(name).trim(), count)
            });
            licences.collect::<Result<Vec<_>>>()
        });
        Needs::new(choices.collect::<Result<_>>()?)
    }

    /// LSF's resource requirement string, of which only `rusage` sections can be honoured.
    pub fn from_requirement(text: &str) -> Result<Needs> {
        let (mut needs, mut rest) = (Needs::default(), text.trim());
        ensure!(rest.contains('['), "write it as rusage[NAME=AMOUNT]");
        while !rest.is_empty() {
            let section =
                rest.split_once('[').and_then(|(key, it)| Some((key, it.split_once(']')?)));
            let (keyword, (inside, after)) = section
                .with_context(|| format!("{rest:?} is not a section such as rusage[...]"))?;
            match (keyword.trim().to_lowercase().as_str(), inside.replace(' ', "").as_str()) {
                ("rusage", _) => needs = needs.and(&inside.parse()?)?,
                ("span", "hosts=1") => {}
                (other, _) => bail!("{other}[{inside}] cannot be honoured; only rusage[...] can"),
            }
            rest = after.trim_start();
        }
        Ok(needs)
    }
}

fn parse_need(name: &str, value: &str) -> Result<Need> {
    let (amount, per) = value.split_once('/').map_or((value, None), |(it, per)| (it, Some(per)));
    let mut need = if name.eq_ignore_ascii_case(MEMORY) {
        Need::new(MEMORY, Amount::whole(parse_megabytes(amount)?))
    } else {
        check_resource_name(name)?;
        Need::new(name, amount.parse().context(name.to_owned())?)
    };
    ensure!(!need.amount.is_zero(), "{name}: the amount must be at least 0.001");
    need.per = per.map(str::parse).transpose()?;
    Ok(need)
}

/// Names with amounts, and the duration and decay that cover them all.
fn parse_group(text: &str) -> Result<Vec<Need>> {
    let (mut needs, mut duration_s, mut decay) = (Vec::new(), None, false);
    for item in text.split(':').map(str::trim) {
        ensure!(!item.is_empty(), "a name is missing in {text:?}; write NAME=AMOUNT");
        if item.starts_with(|c: char| c.is_ascii_digit()) && !needs.is_empty() {
            bail!("in {text:?}, write an amount as NAME={item}, and a duration as 90s or 1h30m");
        }
        let (key, value) = item.split_once('=').unwrap_or((item, "1"));
        match (key.trim().to_lowercase().as_str(), value.trim()) {
            ("duration", _) => duration_s = Some(parse_seconds(value)?).filter(|it| *it > 0),
            ("decay", flag @ ("0" | "1")) => decay = flag == "1",
            ("decay", other) => bail!("decay is 0 or 1, not {other:?}"),
            _ => needs.push(parse_need(key.trim(), value)?),
        }
    }
    ensure!(!needs.is_empty(), "{text:?} names no resource; join it to one with \":\"");
    // LSF ignores a decay that has no duration.
    let decay = decay && duration_s.is_some();
    Ok(needs.into_iter().map(|need| Need { duration_s, decay, ..need }).collect())
}

impl FromStr for Needs {
    type Err = Error;

    fn from_str(text: &str) -> Result<Needs> {
        ensure!(text.len() <= MAX_TEXT_BYTES, "a request is past the limit of 64 KiB");
        let choices = text.split("||").filter(|_| !text.trim().is_empty()).map(|choice| {
            choice.split(',').map(parse_group).flatten_ok().collect::<Result<Vec<_>>>()
        });
        Needs::new(choices.collect::<Result<_>>()?)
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

impl<'de> Deserialize<'de> for Needs {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Needs, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = r#"resources such as "solver=2" or {"solver": 2}"#)]
        enum Written {
            Text(String),
            Amounts(BTreeMap<String, f64>),
        }

        let written = match input.is_human_readable() {
            true => Written::deserialize(input)?,
            false => Written::Text(String::deserialize(input)?),
        };
        let needs = match written {
            Written::Text(text) if text.contains('[') => Needs::from_requirement(&text),
            Written::Text(text) => text.parse(),
            Written::Amounts(amounts) => (amounts.iter())
                .map(|(name, amount)| parse_need(name, &amount.to_string()))
                .collect::<Result<_>>()
                .and_then(|choice| Needs::new(vec![choice])),
        };
        needs.map_err(|error| serde::de::Error::custom(format!("{error:#}")))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn requirement(text: &str) -> String {
        match Needs::from_requirement(text) {
            Ok(needs) => {
                assert_eq!(needs.to_string().parse::<Needs>().unwrap(), needs);
                needs.to_string()
            }
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn rusage_reads_as_lsf_reads_it() {
        let cases = [
            ("rusage[a=1:b=2.5]", "a=1,b=2.5"),
            ("rusage[mem=4GB, lic=1:duration=2]", "mem=4096,lic=1:duration=2m"),
            (
                " RUSAGE [ a = 1 : b=1:Duration=30s:DECAY=1 ]",
                "a=1:duration=30s:decay=1,b=1:duration=30s:decay=1",
            ),
            ("rusage[a=1:decay=1]", "a=1"),
            ("rusage[v2=1, x=1 || v1=2]", "v2=1,x=1||v1=2"),
            (
                "span[hosts=1] rusage[a=1/task] rusage[b=1||c=1/HOST]",
                "a=1/core,b=1||a=1/core,c=1/host",
            ),
            ("rusage[a=1] rusage[a=3]", "a=3"),
        ];
        for (text, expected) in cases {
            assert_eq!(requirement(text), expected);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        let cases = [
            ("select[type==X86] rusage[a=1]", "select[type==X86] cannot be honoured"),
            ("rusage[a=1", "is not a section"),
            ("a=1", "write it as rusage"),
            ("rusage[a=1:a=2]", "a is asked for twice"),
            ("rusage[a=-1]", "is not an amount"),
            ("rusage[a=0]", "at least 0.001"),
            ("rusage[a=1,duration=2]", "names no resource"),
            ("rusage[a=1:decay=2]", "decay is 0 or 1"),
            ("rusage[a:2]", "NAME=2"),
            ("rusage[a=1|b=1]", "is not an amount"),
            ("rusage[a=1||]", "a name is missing"),
            ("rusage[a=1/rack]", "not per \"rack\""),
        ];
        for (text, expected) in cases {
            assert!(requirement(text).contains(expected), "{text}: {}", requirement(text));
        }
        assert!(["a=1"; 17].join("||").parse::<Needs>().is_err());
    }

    #[test]
    fn slurm_and_json_spell_the_same_request() {
        let expected: Needs = "a=2,b".parse().unwrap();
        assert_eq!(Needs::from_licences("a@db:2,b").unwrap(), expected);
        assert_eq!(Needs::from_licences("a:2|b").unwrap().to_string(), "a=2||b=1");
        for json in [r#"{"a":2,"b":1}"#, r#""a=2,b=1""#, r#""rusage[a=2:b=1]""#] {
            assert_eq!(serde_json::from_str::<Needs>(json).unwrap(), expected);
        }
    }
}
