//! `statecallout` as `[hook]`, where the callout only hears of a job and does not judge it.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use toml::Table;

use super::{Step, absolute, number, period, quoted};

const STATES: [(&str, &[&str]); 6] = [
    ("ACCEPTED", &["accepted"]),
    ("PREPARING", &["preparing"]),
    ("SUBMIT", &["queued"]),
    ("INLRMS", &["queued"]),
    ("FINISHING", &["finishing"]),
    ("FINISHED", &["finished", "failed", "cancelled"]),
];

pub fn hook(step: &mut Step, value: &str) -> Result<()> {
    let words = shlex::split(value).context("a quote is not closed")?;
    let [state, options, program, arguments @ ..] = &words[..] else {
        bail!("it must be a state, options and a program");
    };
    let found = STATES.iter().find(|it| it.0.eq_ignore_ascii_case(state));
    let (state, states) = found.context("gridmill has no such state to run a hook for")?;
    let mut stanza = Table::from_iter([("states".into(), states.to_vec().into())]);
    let mut can_fail_job = true;
    for option in options.to_lowercase().split(',') {
        match option.split_once('=').unwrap_or(("timeout", option)) {
            ("timeout", seconds) if number(seconds)? == 0 => {}
            ("timeout", seconds) => drop(stanza.insert("timeout".into(), period(seconds)?.into())),
            ("onsuccess", "fail") => bail!("it fails jobs, which a hook cannot do"),
            ("onfailure", action) => can_fail_job = action == "fail",
            ("onsuccess" | "ontimeout", _) => {}
            _ => bail!("its options are timeout, onsuccess, onfailure and ontimeout"),
        }
    }
    ensure!(
        !can_fail_job || *state == "FINISHED",
        "it can fail a job, which a hook cannot; stage 0 of a script in default_rtes can refuse one"
    );
    let words = [absolute(program)?].into_iter().chain(arguments.iter().map(String::as_str));
    let words = words.map(|word| word.replace("%S", state)).collect_vec();
    ensure!(
        words.iter().all(|word| !word.replace("%I", "").contains('%')),
        "only %I and %S have counterparts; write a [hook] that reads the GRIDMILL_ variables"
    );
    ensure!(
        step.draft.get(&["hook"]).is_none(),
        "there is one hook; make it a script that chooses by $GRIDMILL_STATE"
    );
    let command = if words.iter().any(|word| word.contains("%I")) {
        // The id is in the environment, and it takes a shell to make an argument of it.
        let words: Vec<String> = words.iter().map(|word| with_id(word)).try_collect()?;
        vec!["/bin/sh".into(), "-c".into(), format!("exec {}", words.join(" "))]
    } else {
        words
    };
    stanza.insert("command".into(), command.into());
    step.differs("the hook runs after the fact, and ARC's control files are not there for it");
    step.draft.set(&["hook"], stanza)
}

fn with_id(word: &str) -> Result<String> {
    let quote =
        |part: &str| if part.is_empty() && part != word { Ok(String::new()) } else { quoted(part) };
    let parts: Vec<String> = word.split("%I").map(quote).try_collect()?;
    Ok(parts.join("\"$GRIDMILL_ID\""))
}
