//! Which lines of a script are directives, and whose.
//!
//! Slurm and PBS stop reading at the first command. Grid Engine and LSF read to the end.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};

use crate::describe::{BYTE_ORDER_MARK, script};
use crate::job::Dialect;

/// What begins a line of `submit`'s own flags.
pub const OWN_MARK: &str = "#GM";
/// With what a word processor makes of a hyphen, so that such a line is refused and not missed.
pub(super) const DASHES: [char; 5] = ['-', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}'];

const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct Line {
    pub number: usize,
    /// What follows the mark.
    pub text: String,
    /// None for our own.
    dialect: Option<Dialect>,
    is_indented: bool,
    follows_command: bool,
    /// It could be text that the script writes, such as another job's script.
    may_be_data: bool,
}

impl Line {
    pub fn place(&self) -> String {
        format!("line {}", self.number)
    }

    fn mark(&self) -> &'static str {
        self.dialect.map_or(OWN_MARK, Dialect::mark)
    }

    fn has_option(&self) -> bool {
        let rest = self.text.trim_start().strip_prefix(DASHES);
        let name = rest.map(|rest| rest.strip_prefix(DASHES).unwrap_or(rest));
        name.is_some_and(|name| name.starts_with(|c: char| c.is_alphabetic() || c == '@'))
    }

    /// Why its own system would not read it.
    fn flaw(&self) -> Option<&'static str> {
        use Dialect::*;
        match self.dialect {
            Some(Slurm | GridEngine) if self.is_indented => Some("it is indented"),
            Some(Slurm | Pbs) | None if self.follows_command => Some("it follows a command"),
            _ => None,
        }
    }

    /// Whether it is enough to make a file a job script.
    fn is_evidence(&self) -> bool {
        self.has_option() && self.flaw().is_none() && !self.may_be_data
    }
}

/// Every line that begins with a mark.
fn marked(script: &[u8]) -> impl Iterator<Item = Line> {
    use Dialect::*;
    let script = script.strip_prefix(BYTE_ORDER_MARK).unwrap_or(script);
    let is_shell = script::interpreter(script).is_none_or(|(program, argument)| {
        [Some(program), argument].iter().flatten().any(|word| word.as_bytes().ends_with(b"sh"))
    });
    let (mut follows_command, mut may_be_data) = (false, false);
    let mut lines = (1..).zip(script.split(|byte| *byte == b'\n'));
    std::iter::from_fn(move || {
        loop {
            let (number, whole) = lines.next()?;
            let line = whole.trim_ascii();
            if !line.starts_with(b"#") {
                follows_command |= !line.is_empty() && (number, line) != (1, b":");
                may_be_data |=
                    follows_command && (!is_shell || memchr::memmem::find(line, b"<<").is_some());
                continue;
            }
            let mut dialects =
                [Some(Slurm), Some(Lsf), Some(Pbs), Some(GridEngine), None].into_iter();
            let Some((dialect, rest)) = dialects.find_map(|dialect| {
                let mark = dialect.map_or(OWN_MARK, Dialect::mark);
                Some((dialect, line.strip_prefix(mark.as_bytes())?))
            }) else {
                continue;
            };
            let mut rest = rest.to_vec();
            while matches!(dialect, Some(Pbs | Lsf)) && rest.pop_if(|it| *it == b'\\').is_some() {
                rest.extend(lines.next().map_or(&[][..], |(_, next)| next.trim_ascii_end()));
            }
            let (text, is_indented) = (String::from_utf8_lossy(&rest).into(), whole[0] != b'#');
            return Some(Line { number, text, dialect, is_indented, follows_command, may_be_data });
        }
    })
}

/// The mark of the first directive, or of the first line that was meant for one.
pub fn first_mark(script: &[u8]) -> Option<&'static str> {
    marked(script).find(|line| line.has_option() && !line.may_be_data).map(|line| line.mark())
}

#[derive(Default)]
pub(super) struct Found {
    /// That of the first directive. A script that is meant for several systems says the same to
    /// each, and a mixture would be what none of them reads.
    pub dialect: Option<Dialect>,
    pub native: Vec<Line>,
    pub own: Vec<Line>,
    pub warnings: Vec<String>,
}

pub(super) fn find(script: &[u8]) -> Result<Found> {
    let dialect = marked(script).find_map(|line| line.dialect.filter(|_| line.is_evidence()));
    let mut found = Found { dialect, ..Found::default() };
    let mut skipped = Vec::new();
    // `sbatch` refuses what is no option. To the others, it is a comment.
    let is_for_slurm = |line: &Line| {
        (dialect, line.dialect) == (Some(Dialect::Slurm), dialect)
            && line.flaw().is_none()
            && line.text.starts_with(char::is_whitespace)
    };
    let lines = marked(script).filter(|line| line.has_option() || is_for_slurm(line));
    for (count, line) in lines.enumerate() {
        ensure!(
            count < MAX_LINES,
            "{}: directives are past the limit of {MAX_LINES}",
            line.place()
        );
        ensure!(line.text.len() <= MAX_LINE_BYTES, "{} is past the limit of 64 KiB", line.place());
        let why = match (line.flaw(), line.dialect, dialect) {
            (None, None, _) => {
                found.own.push(line);
                continue;
            }
            (None, its, ours) if its == ours => {
                found.native.push(line);
                continue;
            }
            _ if line.may_be_data => continue,
            (_, Some(its), Some(ours)) if its != ours => {
                format!("the script is read as one for {ours}, whose directives come first")
            }
            (flaw, ..) => flaw.unwrap_or_default().into(),
        };
        skipped.push((line, why));
    }
    for run in skipped.chunk_by(|(a, why), (b, other)| (a.mark(), why) == (b.mark(), other)) {
        let ((first, why), more) = (&run[0], run.len() - 1);
        let others = if more > 0 { format!(" and {more} more") } else { String::new() };
        found.warnings.push(format!(
            "{}{others}: {} is ignored: {why}",
            first.place(),
            first.mark()
        ));
    }
    Ok(found)
}
