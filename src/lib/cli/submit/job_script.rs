//! Laying a script's directives under the flags: first its batch system's, then its `#GM` lines.

use anyhow::{Context, Result, anyhow};
use clap::Parser;

use super::options::{self, Options};
use super::prepare::Preparer;
use crate::describe::{directives, script};
use crate::job::{Bytes, Description};

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct OwnLines {
    #[command(flatten)]
    options: Options,
}

/// The job that the script and the flags describe together, or None if it has no directives.
/// `flagged` is the job as the flags alone describe it.
pub fn describe(
    flagged: &Description,
    flags: &Options,
    preparer: &mut Preparer,
) -> Result<Option<Description>> {
    let text = preparer.script_of(flagged).filter(|text| directives::first_mark(text).is_some());
    let Some(text) = text.map(script::clean) else { return Ok(None) };
    let origin = &flagged.executable;
    let read = || {
        let reading = directives::read(&text, jiff::ZonedDateTime::now())?;
        let own = own_options(&reading.own)?;
        anyhow::Ok((reading, own))
    };
    let (reading, own) = read().with_context(|| origin.to_string())?;
    preparer.warnings.extend(reading.warnings.iter().map(|warning| format!("{origin}: {warning}")));
    let login_shell = std::env::var("SHELL").ok().filter(|shell| shell.starts_with('/'));
    let mut job = Description {
        executable: origin.clone(),
        arguments: flagged.arguments.clone(),
        lines: flagged.lines.clone(),
        script: Some(Bytes(reading.runnable(text, login_shell.as_deref()))),
        ..reading.job.clone()
    };
    options::apply(&[&own, flags], reading.size.clone(), &mut job)?;
    reading.conclude(&mut job, |job, name| preparer.stream_path(job, name).is_dir());
    Ok(Some(job))
}

fn own_options(lines: &[(usize, Vec<String>)]) -> Result<Options> {
    let parse = |words: Vec<&String>| {
        OwnLines::try_parse_from(words).map(|parsed| parsed.options).map_err(|error| {
            // Without the usage, which would be that of a command.
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default();
            anyhow!("{:.300}", cause.trim_start_matches("error: "))
        })
    };
    if lines.is_empty() {
        return Ok(Options::default());
    }
    // Singly first, so that a mistake is found with its line.
    for (number, words) in lines {
        parse(words.iter().collect()).with_context(|| format!("line {number}"))?;
    }
    let all = lines.iter().flat_map(|(_, words)| words).collect();
    parse(all).with_context(|| format!("its {} lines", directives::OWN_MARK))
}
