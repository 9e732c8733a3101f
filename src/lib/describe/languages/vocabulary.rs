//! Tables of a language's names, which say what becomes of each.

use anyhow::Result;

use super::mistake;
use super::reading::Reading;
use crate::job::suggestion;

/// Reasons that several languages share.
pub const NO_BROKER: &str = "gridmill does not choose among sites; the queue decides where it runs";
pub const NO_DISK: &str = "disk space is not booked";
pub const NO_LOG: &str = "`show` tells what happened to the job";
pub const NO_LIMIT: &str = "gridmill sets no such limit";
pub const NO_REPORT: &str = "usage is recorded only at this site";
pub const NO_STEPS: &str = "a job runs one program; call them all from a script";
pub const NOT_SHARED: &str = "the site decides who may see and control a job";
pub const OWN_CREDENTIALS: &str = "transfers use the credentials of the job and the site";
pub const RERUN_FREELY: &str = "`gm-ctl rerun` may be used any number of times";

/// What a `V` in the text does to the `S` that is being built.
pub enum Use<S, V> {
    Read(fn(&mut S, &V, &mut Reading) -> Result<()>),
    /// It is for people, and asks for nothing.
    Remark,
    /// The job does the same without it.
    Ignored(&'static str),
    /// The job would do something else without it.
    Refused(&'static str),
}

/// Names that share a use are written together, with spaces between them.
pub type Vocabulary<S, V> = [(&'static str, Use<S, V>)];

/// Case and underscores make no difference.
pub fn same(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|it| *it != '_').map(|it| it.to_ascii_lowercase())
}

fn names<S, V>(known: &Vocabulary<S, V>) -> impl Iterator<Item = (&'static str, &Use<S, V>)> {
    known.iter().flat_map(|(names, usage)| names.split(' ').map(move |name| (name, usage)))
}

pub fn is_known<S, V>(known: &Vocabulary<S, V>, name: &str) -> bool {
    names(known).any(|it| same(it.0, name))
}

pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    suggestion(name, known).map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default()
}

pub fn hint<S, V>(known: &Vocabulary<S, V>, name: &str) -> String {
    did_you_mean(name, names(known).map(|it| it.0))
}

/// An unknown name is a warning, since sites and tools may add their own.
pub fn apply<S, V>(
    known: &Vocabulary<S, V>,
    (name, at): (&str, usize),
    value: &V,
    state: &mut S,
    reading: &mut Reading,
) -> Result<()> {
    match names(known).find(|it| same(it.0, name)) {
        Some((name, Use::Read(read))) => mistake::within(at, name, read(state, value, reading)),
        Some((_, Use::Remark)) => Ok(()),
        Some((name, Use::Ignored(why))) => reading.ignore(at, name, why),
        Some((name, Use::Refused(why))) => {
            Err(mistake::at(at, format!("{name} cannot be honoured: {why}")))
        }
        None => {
            reading.warn_with(at, name, || format!("is unknown, and ignored{}", hint(known, name)));
            Ok(())
        }
    }
}

/// For the tables, whose entries are expressions.
pub fn set<T>(field: &mut T, value: impl Into<T>) -> Result<()> {
    *field = value.into();
    Ok(())
}

pub fn push<T>(list: &mut Vec<T>, value: impl Into<T>) -> Result<()> {
    list.push(value.into());
    Ok(())
}
