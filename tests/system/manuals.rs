//! The manual pages and completions, judged by the programs that read them.

use std::path::Path;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use walkdir::WalkDir;

use crate::CHECKOUT;

#[track_caller]
fn assert_accepts_each(checker: &[&str], directory: &str) {
    let entries = WalkDir::new(Path::new(CHECKOUT).join(directory)).into_iter().map(Result::unwrap);
    let files: Vec<_> = entries.filter(|entry| !entry.file_type().is_dir()).collect();
    assert!(!files.is_empty(), "{directory} is empty");
    for file in files {
        Command::new(checker[0]).args(&checker[1..]).arg(file.path()).assert().success();
    }
}

#[test]
#[ignore = "needs mandoc"]
fn the_manual_pages_are_well_formed() {
    assert_accepts_each(&["mandoc", "-T", "lint", "-W", "warning"], "man");
}

#[test]
#[ignore = "needs bash"]
fn bash_parses_its_completions() {
    assert_accepts_each(&["bash", "-n"], "completions/bash");
}

#[test]
#[ignore = "needs zsh"]
fn zsh_parses_its_completions() {
    assert_accepts_each(&["zsh", "-n"], "completions/zsh");
}

#[test]
#[ignore = "needs fish"]
fn fish_parses_its_completions() {
    assert_accepts_each(&["fish", "--no-config", "-n"], "completions/fish");
}
