//! The script that runs a job between stages 1 and 2, and what it tells of a failure.
//!
//! It is called as `sh SCRIPT REPORT SIGNALS COMMAND...`. It appends a failure to the file REPORT,
//! and passes on the SIGNALS, which are those that only it would be sent.

use crate::job::{Bytes, Cause, Outcome, RteSetup};
use crate::sys::shell::Code;

/// Sites' scripts are often written for bash, whatever they claim.
const PRELUDE: &str = r#"#!/bin/sh
if [ -n "${BASH_VERSION-}" ]; then
    set +o posix
elif gm_shell=$(command -pv bash); then
    exec "$gm_shell" "$0" "$@"
fi
"#;

/// `is_apart` if the node may not see the submitter's files.
pub fn script(setup: &RteSetup, is_apart: bool) -> Bytes {
    let mut code = Code::new(PRELUDE).then("RUNTIME_NODE_SEES_FRONTEND=");
    code = code.then(if is_apart { "\n" } else { "yes\n" });
    for (place, script) in setup.scripts.iter().enumerate() {
        code = code.code(&super::function(&format!("gm_rte_{place}"), script));
        code = code.value(format!("gm_name_{place}")).then("=").value(&script.name).then("\n");
    }
    let line = setup.command.as_ref().map(with_exec).unwrap_or_default();
    code = code.then("gm_count=").value(setup.scripts.len().to_string());
    code = code.then("\ngm_line=").value(line.as_os_str()).then("\n");
    Bytes(code.then(include_str!("node.sh")).as_bytes().into())
}

/// A simple command takes its shell's place, so that signals reach it.
fn with_exec(line: &Bytes) -> Bytes {
    let first = line.0.trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let is_simple = !line.0.iter().any(|byte| b";&|(\n".contains(byte))
        && !first.contains(&b'=')
        && !["exec", "time", "eval", "command", ".", "source"]
            .iter()
            .any(|it| it.as_bytes() == first);
    Bytes([if is_simple { &b"exec "[..] } else { b"" }, &line.0].concat())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    cause: Cause,
    words: String,
}

impl Failure {
    /// From a line of the report.
    pub fn parse(line: &str) -> Option<Failure> {
        let (cause, words) = line.strip_prefix("gridmill failed ")?.split_once(' ')?;
        let cause = if cause == "start" { Cause::Start } else { Cause::Rte };
        Some(Failure { cause, words: words.trim().into() })
    }

    /// The script's exit code is not the program's. A limit or a cancellation stays the cause.
    pub fn amend(self, outcome: &mut Outcome) {
        if outcome.cause == Some(Cause::Exit) {
            (outcome.cause, outcome.message) = (Some(self.cause), Some(self.words));
            outcome.exit_code = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::job::RteScript;

    /// As on a node that has no bash.
    #[test]
    fn a_plain_shell_runs_the_stages_and_passes_on_a_signal() {
        let text = r#"[ "$1" = 1 ] && export X="$2" || echo "$P $RESULT""#.into();
        let parameters = [("P".into(), "$(p) 'q'".into())].into();
        let scripts =
            vec![RteScript { name: "A".into(), arguments: vec!["`x` y".into()], parameters, text }];
        let whole = script(&RteSetup { scripts, command: None }, false);
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("rte"), &whole.0[PRELUDE.len()..]).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.current_dir(&directory).args(["rte", "report", "", "sh", "-c"]);
        let ran = shell.arg("echo \"$X\"; kill -s TERM $$").output().unwrap();
        assert_eq!([&ran.stdout[..], &ran.stderr], [&b"`x` y\n"[..], b"$(p) 'q' 143\n"]);
        assert_eq!(ran.status.signal(), Some(15));
    }
}
