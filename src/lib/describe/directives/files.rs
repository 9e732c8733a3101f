//! Each system's file names: its placeholders, and what it calls output that has no name.

use itertools::Itertools;

use crate::job::{Bytes, Description, Dialect};

/// Stands for the home directory until it is known on which host that is.
pub(super) const HOME: &str = "~";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Output,
    Error,
}

pub(super) fn usual_name(dialect: Dialect, stream: Stream, is_array: bool) -> String {
    let task = if is_array { ".%a" } else { "" };
    match (dialect, stream) {
        (Dialect::Lsf, Stream::Output) => format!("%A{task}.out"),
        (Dialect::Lsf, Stream::Error) => format!("%A{task}.err"),
        (_, Stream::Output) => format!("%x.o%A{task}"),
        (_, Stream::Error) => format!("%x.e%A{task}"),
    }
}

/// A path of PBS or Grid Engine, without the `HOST:` that it may have.
pub(super) fn path(text: &str) -> Bytes {
    let text = text.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(text, |it| it.1);
    let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
    let first = match first {
        "$HOME" | "${HOME}" => HOME,
        "$PBS_O_WORKDIR" | "${PBS_O_WORKDIR}" => ".",
        other => other,
    };
    Bytes([first, rest].concat().into())
}

/// A file name of this job, with its own system's placeholders rewritten as ours. A description
/// keeps them as they were written.
pub fn in_our_notation(job: &Description, name: &Bytes) -> Bytes {
    let placeholders: &[(&str, &str)] = match job.directives.as_ref().map(|it| it.dialect) {
        None => return name.clone(),
        Some(Dialect::Slurm) => &[("%n", "0"), ("%t", "0"), ("%s", "batch")],
        Some(Dialect::Lsf) => &[("%J", "%A"), ("%I", "%a")],
        Some(Dialect::GridEngine) => &[
            ("$JOB_ID", "%A"),
            ("$TASK_ID", "%a"),
            ("$JOB_NAME", "%x"),
            ("$USER", "%u"),
            ("$HOSTNAME", "%N"),
        ],
        Some(Dialect::Pbs) => &[
            ("^array_index^", "%a"),
            ("$PBS_ARRAY_INDEX", "%a"),
            ("$PBS_ARRAYID", "%a"),
            ("$PBS_JOBID", "%j"),
            ("$PBS_JOBNAME", "%x"),
            ("$USER", "%u"),
        ],
    };
    let braced = placeholders
        .iter()
        .filter_map(|(theirs, ours)| Some((format!("${{{}}}", theirs.strip_prefix('$')?), *ours)))
        .collect_vec();
    let all = braced.iter().map(|(theirs, ours)| (theirs.as_str(), *ours));
    let all = all.chain(placeholders.iter().copied()).chain([("%%", "%%")]);
    let (mut rewritten, mut rest) = (Vec::new(), &name.0[..]);
    while !rest.is_empty() {
        let found = all.clone().find(|(theirs, _)| rest.starts_with(theirs.as_bytes()));
        let (length, text) = found.map_or((1, &rest[..1]), |(a, b)| (a.len(), b.as_bytes()));
        rewritten.extend(text);
        rest = &rest[length..];
    }
    Bytes(rewritten)
}
