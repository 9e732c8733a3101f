//! JDL that stands for several jobs: collections, and the parametric jobs of gLite and DIRAC.

use anyhow::{Context, Result, bail, ensure};

use super::syntax::{self, Attribute, Kind, Token};
use crate::describe::languages::mistake;
use crate::describe::languages::reading::Reading;
use crate::describe::languages::values::count;
use crate::describe::languages::vocabulary::same;

const GLITE_MARK: &str = "_PARAM_";

pub fn last<'a>(record: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    record.iter().rfind(|it| same(&it.name, name))
}

/// Reads each job of a record. Those of a collection inherit what they do not say themselves.
pub fn expand(start: usize, record: &[Attribute], reading: &mut Reading) -> Result<()> {
    let Some(nodes) = last(record, "Nodes") else { return sweep(start, record, reading) };
    if let Some(edges) = last(record, "Dependencies").or(last(record, "Type").filter(is_dag)) {
        bail!(mistake::at(edges.at, format!("a DAG cannot be honoured: {}", super::NO_DAG)));
    }
    let shared = Vec::from_iter(record.iter().filter(|it| !same(&it.name, "Nodes")));
    for node in syntax::items(&nodes.value) {
        let [Token { at, kind: Kind::Group('[', inside) }] = node else {
            bail!(mistake::at(nodes.at, "Nodes takes a list of jobs, as in {[...], [...]}"));
        };
        let inherited = shared.iter().map(|it| copy(it, &[], reading)).collect::<Result<Vec<_>>>();
        let mut job = mistake::within(*at, "Nodes", inherited)?;
        job.extend(syntax::record(inside)?);
        sweep(*at, &job, reading)?;
    }
    Ok(())
}

fn is_dag(kind: &&Attribute) -> bool {
    kind.text().is_ok_and(|it| same(&it, "DAG"))
}

fn sweep(start: usize, record: &[Attribute], reading: &mut Reading) -> Result<()> {
    let Some(parameters) = last(record, "Parameters") else {
        return super::job(start, record, reading);
    };
    // Nothing else tells the two dialects apart.
    let is_glite = record.iter().any(|it| mentions(&it.value, GLITE_MARK))
        || last(record, "JobType")
            .is_some_and(|it| it.text().is_ok_and(|it| same(&it, "Parametric")));
    let outcome = values(parameters, record, is_glite).and_then(|values| {
        for (index, value) in values.enumerate() {
            let index = index.to_string();
            let marks: &[(&str, &str)] =
                if is_glite { &[(GLITE_MARK, &value)] } else { &[("%n", &index), ("%s", &value)] };
            let own = record.iter().filter(|it| !same(&it.name, "Parameters"));
            let job = own.map(|it| copy(it, marks, reading)).collect::<Result<Vec<_>>>()?;
            super::job(start, &job, reading)?;
        }
        Ok(())
    });
    mistake::within(parameters.at, "Parameters", outcome)
}

fn values(
    parameters: &Attribute,
    record: &[Attribute],
    is_glite: bool,
) -> Result<Box<dyn Iterator<Item = String>>> {
    if let [Token { kind: Kind::Group('{', _), .. }] = parameters.value[..] {
        let listed = syntax::items(&parameters.value).into_iter().map(syntax::scalar);
        return Ok(Box::new(listed.collect::<Result<Vec<_>>>()?.into_iter()));
    }
    let number = |name: &str, usual: f64| match last(record, name) {
        None => Ok(usual),
        Some(given) => (given.text()?.parse().ok().filter(|it: &f64| it.is_finite()))
            .with_context(|| format!("{name} is not a number")),
    };
    let (first, step) = (number("ParameterStart", 0.0)?, number("ParameterStep", 1.0)?);
    let (factor, limit) = (number("ParameterFactor", 1.0)?, count(&parameters.text()?)?);
    ensure!(step > 0.0 || !is_glite, "ParameterStep must be above 0");
    let all = std::iter::successors(Some(first), move |last| Some(last * factor + step));
    let within = all.zip(0_u32..).take_while(move |(value, index)| match is_glite {
        true => *value < limit.into(),
        false => *index < limit,
    });
    // Rounded, so that three steps of 0.1 make 0.3.
    Ok(Box::new(within.map(|(value, _)| ((value * 1e9).round() / 1e9).to_string())))
}

fn mentions(tokens: &[Token], mark: &str) -> bool {
    tokens.iter().any(|token| match &token.kind {
        Kind::Text(text) => text.contains(mark),
        Kind::Group(_, inside) => mentions(inside, mark),
        _ => false,
    })
}

fn copy(original: &Attribute, marks: &[(&str, &str)], reading: &mut Reading) -> Result<Attribute> {
    reading.spend(original.name.len())?;
    let mut copy = original.clone();
    replace(&mut copy.value, marks, reading).map(|()| copy)
}

fn replace(tokens: &mut [Token], marks: &[(&str, &str)], reading: &mut Reading) -> Result<()> {
    for token in tokens {
        reading.spend(4)?;
        match &mut token.kind {
            Kind::Text(text) | Kind::Word(text) => {
                reading.spend(text.len())?;
                for (mark, value) in marks {
                    reading.spend(text.matches(mark).count().saturating_mul(value.len()))?;
                    *text = text.replace(mark, value);
                }
            }
            Kind::Group(_, inside) => replace(inside, marks, reading)?,
            Kind::Symbol(_) => {}
        }
    }
    Ok(())
}
