//! What the first bytes of a file say about how to run it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{BYTE_ORDER_MARK, lines};

pub fn is_text(head: &[u8]) -> bool {
    !head.iter().take(512).any(|byte| *byte == 0)
}

/// Whether an editor has saved it in a way that the kernel and the shell cannot run.
pub fn needs_cleaning(text: &[u8]) -> bool {
    let first_line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    text.starts_with(BYTE_ORDER_MARK) || first_line.ends_with(b"\r") || line_end(text) == b'\r'
}

fn line_end(text: &[u8]) -> u8 {
    if !text.contains(&b'\n') && text.contains(&b'\r') { b'\r' } else { b'\n' }
}

/// The script as a Unix editor would have saved it. One whose first line is clean is left
/// alone: its carriage returns may be data.
pub fn clean(text: Vec<u8>) -> Vec<u8> {
    if !needs_cleaning(&text) {
        return text;
    }
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
    let end = line_end(text);
    let lines = text.split(|byte| *byte == end);
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(&b'\n')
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
    fn only_a_script_saved_on_another_system_is_rewritten() {
        assert_eq!(clean("#!/bin/sh\recho".into()), b"#!/bin/sh\necho");
        assert_eq!(clean("\u{feff}#!/bin/sh\r\necho\r\n".into()), b"#!/bin/sh\necho\n");
        assert_eq!(clean("#!/bin/sh\ndata\r\n".into()), b"#!/bin/sh\ndata\r\n");
    }

    #[test]
    fn the_interpreter_gets_the_rest_of_its_line_as_one_argument() {
        let found = interpreter(b"#! /usr/bin/env  -S a b \nrest").unwrap();
        assert_eq!(found, (OsStr::new("/usr/bin/env"), Some(OsStr::new("-S a b"))));
        assert_eq!(interpreter(b"#!\necho"), None);
    }
}
