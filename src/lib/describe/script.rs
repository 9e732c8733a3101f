//! What the first bytes of a file say about how to run it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{BYTE_ORDER_MARK, lines};

const DIRECTIVES: [&str; 5] = ["#SBATCH", "#BSUB", "#PBS", "#$", "#GM"];

pub fn is_text(head: &[u8]) -> bool {
    !head.iter().take(512).any(|byte| *byte == 0)
}

/// Whether an editor has saved it in a way that the kernel and the shell cannot run.
pub fn needs_cleaning(text: &[u8]) -> bool {
    let first_line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    text.starts_with(BYTE_ORDER_MARK) || first_line.ends_with(b"\r")
}

/// The script as a Unix editor would have saved it. One whose first line is clean is left
/// alone: its carriage returns may be data.
pub fn clean(text: Vec<u8>) -> Vec<u8> {
    if !needs_cleaning(&text) {
        return text;
    }
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
    let lines = text.split(|byte| *byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(&b'\n')
}

/// The kind of batch directive in the opening comments, if there is one.
pub fn directive(text: &[u8]) -> Option<&'static str> {
    lines(text).map(<[u8]>::trim_ascii_start).take_while(|line| line.starts_with(b"#")).find_map(
        |line| {
            DIRECTIVES.into_iter().find(|mark| {
                let options = line.strip_prefix(mark.as_bytes());
                options.is_some_and(|options| options.trim_ascii_start().starts_with(b"-"))
            })
        },
    )
}

/// Whether it is a job description, given where a program belongs.
pub fn is_description(path: &Path, text: &[u8]) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let named = ["xrsl", "rsl", "adl", "jsdl", "jdl", "json", "jsonl"].map(OsStr::new);
    let squeezed: Vec<u8> = lines(text)
        .flatten()
        .filter(|byte| !byte.is_ascii_whitespace())
        .take(16)
        .copied()
        .collect();
    let openings = ["&(", "+(", "(*", "<?xml", "{\"executable\":", "{\"name\":", "[{\""];
    !squeezed.starts_with(b"#!")
        && (named.contains(&extension.as_os_str())
            || openings.iter().any(|opening| squeezed.starts_with(opening.as_bytes())))
}

/// The program named by `#!` and its one optional argument, split as Linux splits them.
pub fn interpreter(text: &[u8]) -> Option<(&OsStr, Option<&OsStr>)> {
    let line = text.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.trim_ascii();
    let mut words = line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii);
    let program = words.next().filter(|word| !word.is_empty())?;
    Some((OsStr::from_bytes(program), words.next().map(OsStr::from_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_saved_on_windows_is_rewritten() {
        assert_eq!(clean("\u{feff}#!/bin/sh\r\necho\r\n".into()), b"#!/bin/sh\necho\n");
        assert_eq!(clean("#!/bin/sh\ndata\r\n".into()), b"#!/bin/sh\ndata\r\n");
    }

    #[test]
    fn directives_count_only_in_the_opening_comments() {
        assert_eq!(directive(b"#!/bin/sh\n\n#SBATCH -c 2\nrun"), Some("#SBATCH"));
        assert_eq!(directive(b"#!/bin/sh\n#$Id: x$\nrun\n#PBS -q a"), None);
    }

    #[test]
    fn the_interpreter_gets_the_rest_of_its_line_as_one_argument() {
        let found = interpreter(b"#! /usr/bin/env  -S a b \nrest").unwrap();
        assert_eq!(found, (OsStr::new("/usr/bin/env"), Some(OsStr::new("-S a b"))));
        assert_eq!(interpreter(b"#!\necho"), None);
    }
}
