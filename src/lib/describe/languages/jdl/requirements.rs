//! The parts of JDL's `Requirements` that say what a job needs, and not where it should go.

use anyhow::Result;

use super::syntax::{Kind, Token};
use crate::describe::languages::grid_job::GridJob;
use crate::describe::languages::reading::Reading;
use crate::describe::languages::values::period;
use crate::describe::languages::vocabulary::{NO_BROKER, same, set};
use crate::describe::size::Each;
use crate::job::units::parse_megabytes;

const SOFTWARE: &str = "other.GlueHostApplicationSoftwareRunTimeEnvironment";

pub fn read(job: &mut GridJob, expression: &[Token], reading: &mut Reading) -> Result<()> {
    let has = |symbol| expression.iter().any(|it| it.is(symbol));
    if has("&&") && !has("||") && !has("?") {
        return expression.split(|it| it.is("&&")).try_for_each(|part| read(job, part, reading));
    }
    match Vec::from_iter(expression.iter().map(|it| &it.kind))[..] {
        [Kind::Group('(', inside)] => return read(job, inside, reading),
        [Kind::Word(word)] if same(word, "true") => return Ok(()),
        [Kind::Word(function), Kind::Group('(', inside)] if same(function, "Member") => {
            if let [Kind::Text(name), Kind::Symbol(","), Kind::Word(list)]
            | [Kind::Word(list), Kind::Symbol(","), Kind::Text(name)] =
                Vec::from_iter(inside.iter().map(|it| &it.kind))[..]
                && same(list, SOFTWARE)
            {
                return job.need(name.clone(), Vec::new());
            }
        }
        [Kind::Word(name), Kind::Symbol(">" | ">=" | "=="), Kind::Word(amount)]
        | [Kind::Word(amount), Kind::Symbol("<" | "<="), Kind::Word(name)] => {
            if same(name, "other.GlueCEPolicyMaxWallClockTime") {
                return set(&mut job.job.wall_time_s, period(amount, 60)?);
            } else if same(name, "other.GlueCEPolicyMaxCPUTime") {
                return set(&mut job.job.cpu_time_s, period(amount, 60)?);
            } else if same(name, "other.GlueHostMainMemoryRAMSize") {
                return set(&mut job.memory_mb, (parse_megabytes(amount)?, Each::Node));
            }
        }
        _ => {}
    }
    let at = expression.first().map_or(0, |it| it.at);
    reading.ignore(at, "a part of Requirements", NO_BROKER)
}
