//! Writing for `/bin/sh`. Every value that gridmill puts in a script goes through [`quote`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// One word that the shell takes as it is, whatever bytes it holds.
pub fn quote(word: &[u8]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./,:+@".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    let pieces = word.split(|byte| *byte == b'\'').collect::<Vec<_>>();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

/// Whether a shell can hold a variable of that name.
pub fn is_variable_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// Shell code. Its syntax can come only from literals, and all else is quoted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Code(Vec<u8>);

impl Code {
    pub fn new(syntax: &'static str) -> Code {
        Code(syntax.into())
    }

    /// Adds syntax.
    pub fn then(mut self, syntax: &'static str) -> Code {
        self.0.extend(syntax.bytes());
        self
    }

    /// Adds a quoted value, with no space before it.
    pub fn value(mut self, value: impl AsRef<OsStr>) -> Code {
        self.0.extend(quote(value.as_ref().as_bytes()));
        self
    }

    /// Adds a space and a quoted value.
    pub fn word(self, word: impl AsRef<OsStr>) -> Code {
        self.then(" ").value(word)
    }

    pub fn words(self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Code {
        words.into_iter().fold(self, Code::word)
    }

    pub fn code(mut self, more: &Code) -> Code {
        self.0.extend(&more.0);
        self
    }

    /// Adds a line that sets a variable, and does no harm if the shell guards that one.
    pub fn export(self, name: &OsStr, value: &OsStr) -> Code {
        self.then("command export").word(name).then("=").value(value).then(" 2>/dev/null\n")
    }

    /// A command that prints any bytes, even NUL, which no word can hold.
    pub fn print(content: &[u8]) -> Code {
        let mut pieces = content.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let first = Code::new("{ printf %s").word(pieces.next().unwrap_or_default());
        match pieces.clone().next() {
            Some(_) => first.then(r" && printf '\0%s'").words(pieces).then("; }"),
            None => first.then("; }"),
        }
    }

    /// The same in a subshell, so that it changes nothing for what follows.
    pub fn apart(&self) -> Code {
        Code::new("(\n").code(self).then("\n)")
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// What a command printed, and how it ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    pub fn of(status: i32, stdout: &[u8], stderr: &[u8]) -> Reply {
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(text).into());
        Reply { status, stdout, stderr }
    }

    pub fn is_ok(&self) -> bool {
        self.status == 0
    }

    /// Whether either stream holds any of the phrases, in any case.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        let text = format!("{}\n{}", self.stdout, self.stderr).to_lowercase();
        phrases.iter().any(|phrase| text.contains(&phrase.to_lowercase()))
    }

    /// Its complaint, on one line of bounded length.
    pub fn words(&self) -> String {
        let text = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        match lines.take(8).collect::<Vec<_>>().join("; ") {
            none if none.is_empty() => format!("it exited with code {} in silence", self.status),
            said => format!("{said:.600}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn any_word_reaches_the_program_as_it_was(
            words in prop::collection::vec(prop::collection::vec(prop_oneof![1..=255u8, Just(b'\''), Just(b'\\'), Just(b'\n')], 0..12), 1..30)
        ) {
            let code = Code::new(r"printf '%s\0'").words(words.iter().map(|it| OsStr::from_bytes(it)));
            let output = Command::new("/bin/sh").arg("-c").arg(OsStr::from_bytes(code.as_bytes())).output().unwrap();
            prop_assert_eq!(output.stdout, [words.join(&0), vec![0]].concat());
        }
    }
}
