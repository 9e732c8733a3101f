//! Reading requests for shared resources as LSF, Slurm and our own flags and JSON write them.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Deserializer};

use super::needs::MEMORY;
use super::units::{parse_megabytes, parse_seconds};
use super::{Amount, Need, Needs, check_resource_name};

const MAX_TEXT_BYTES: usize = 64 << 10;

impl Needs {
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
            ensure!(!keyword.contains(['|', '{']), "put alternatives inside: rusage[a=1||b=1]");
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
