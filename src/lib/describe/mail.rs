//! Asking for mail as batch systems have it: whom to tell and when are said apart, in any order.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::job::State::{self, Cancelled, Failed, Finished, Running, Suspended};
use crate::job::{Description, Dialect, Notify, check_address};

pub const ANY_END: &[State] = &[Finished, Failed, Cancelled];
pub const BAD_END: &[State] = &[Failed, Cancelled];

/// Slurm's occasions that are no change of a whole job's state.
const NOT_SENT: [&str; 6] =
    ["requeue", "stage_out", "array_tasks", "time_limit_90", "time_limit_80", "time_limit_50"];

#[derive(Clone)]
pub struct Addresses(Vec<String>);

pub fn addresses(list: &str) -> Result<Addresses> {
    let each = list.split(',').map(str::trim).map(|it| check_address(it).map(|()| it.to_owned()));
    each.collect::<Result<_>>().map(Addresses)
}

#[derive(Clone)]
pub struct Occasions(pub Vec<State>);

/// A list of `sbatch`'s types or of our states.
pub fn types(list: &str) -> Result<Occasions> {
    let mut states = Vec::new();
    for word in list.split(',').map(|word| word.trim().to_lowercase()) {
        match word.as_str() {
            "none" => {}
            "begin" => states.push(Running),
            "end" => states.extend(ANY_END),
            "fail" => states.extend(BAD_END),
            "time_limit" | "invalid_depend" => states.push(Failed),
            "all" => states.extend([Running].iter().chain(ANY_END)),
            word if NOT_SENT.contains(&word) => {
                bail!("gridmill sends no mail for {}", word.to_uppercase())
            }
            word => match State::ALL.into_iter().find(|state| state.name() == word) {
                Some(state) => states.push(state),
                None => bail!("{word:.50?} is not NONE, BEGIN, END, FAIL, ALL or a state"),
            },
        }
    }
    Ok(Occasions(states))
}

/// For a script, which Slurm may yet be given: less the types that only Slurm can send.
pub fn types_sent(list: &str) -> Result<Occasions> {
    let sent = list.split(',').filter(|word| !NOT_SENT.contains(&&*word.trim().to_lowercase()));
    types(&sent.chain(["none"]).join(","))
}

/// The `-m` of PBS and Grid Engine.
pub fn letters(text: &str) -> Result<Occasions> {
    let mut states = Vec::new();
    for letter in text.chars() {
        match letter {
            'b' => states.push(Running),
            'e' => states.extend(ANY_END),
            'a' | 'f' => states.extend(BAD_END),
            's' => states.push(Suspended),
            'n' | 'p' | 'j' | ',' => {}
            _ => bail!("write some of a, b and e, or n"),
        }
    }
    Ok(Occasions(states))
}

pub fn send_to(job: &mut Description, Addresses(addresses): Addresses) {
    let states = asked(job);
    let each = addresses.into_iter().map(|address| Notify { address, states: states.clone() });
    job.notify = each.collect();
}

/// Without an address it goes to the submitter.
pub fn send_on(job: &mut Description, Occasions(states): Occasions) {
    let states = Vec::from_iter(states.into_iter().sorted().dedup());
    if states.is_empty() {
        return job.notify.clear();
    }
    if job.notify.is_empty() {
        job.notify.push(Notify::default());
    }
    job.notify.iter_mut().for_each(|notify| notify.states.clone_from(&states));
}

pub fn send_also_on(job: &mut Description, states: &[State]) {
    send_on(job, Occasions([&asked(job), states].concat()));
}

fn asked(job: &Description) -> Vec<State> {
    job.notify.iter().flat_map(|notify| notify.states.iter().copied()).sorted().dedup().collect()
}

fn is_mail_option(dialect: Dialect, written: &str) -> bool {
    let name = written.split(' ').next().unwrap_or(written);
    match dialect {
        Dialect::Slurm => name.starts_with("--mail-"),
        Dialect::Pbs => name.starts_with("-m") || name.starts_with("-M"),
        Dialect::GridEngine => ["-m", "-M"].contains(&name),
        Dialect::Lsf => {
            ["-B", "-N", "-Ne"].contains(&name) || (name.starts_with("-u") && name != "-ul")
        }
    }
}

/// Whether its script's own system would be asked for the mail too.
pub fn is_passed_on(job: &Description) -> bool {
    let directives = job.directives.as_ref();
    directives.is_some_and(|it| it.passed.iter().any(|option| is_mail_option(it.dialect, option)))
}

/// Keeps that system from sending mail. Gives the types that nobody will then send.
pub fn take_over(job: &mut Description) -> Vec<String> {
    let Some(directives) = &mut job.directives else { return Vec::new() };
    let dialect = directives.dialect;
    let taken = directives.passed.extract_if(.., |option| is_mail_option(dialect, option));
    let types = taken.filter(|option| option.starts_with("--mail-t")).join(" ").to_lowercase();
    NOT_SENT.iter().filter(|word| types.contains(*word)).map(|word| word.to_uppercase()).collect()
}
