//! Splitting a directive into words. No system asks a shell: nothing is expanded.

use anyhow::{Result, bail, ensure};

use super::lines::DASHES;

pub struct Word<'a> {
    pub text: String,
    /// With its quotes.
    pub written: &'a str,
}

/// A `#` that is not quoted begins a comment: anywhere if `eager_comments`, or else only where
/// a word could begin.
pub fn split(line: &str, eager_comments: bool) -> Result<Vec<Word<'_>>> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let (mut text, mut quote, mut end) = (String::new(), None, rest.len());
        let mut characters = rest.char_indices();
        while let Some((at, character)) = characters.next() {
            match (character, quote) {
                ('\\', _) => text.extend(characters.next().map(|(_, next)| next)),
                (_, Some(open)) if character == open => quote = None,
                ('"' | '\'', None) => quote = Some(character),
                (_, None) if character.is_whitespace() || (character == '#' && eager_comments) => {
                    end = at;
                    break;
                }
                _ => text.push(character),
            }
        }
        if let Some(open) = quote {
            bail!("the quote {open} is not closed");
        }
        ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "{text:.100?} is not UTF-8");
        ensure!(
            !rest.starts_with(&DASHES[1..]),
            "{text:.100?} begins with a typographic dash; type - or -- in its place"
        );
        words.push(Word { text, written: &rest[..end] });
        rest = rest[end..].trim_start();
    }
    Ok(words)
}

/// One word, as a directive would have it.
pub fn quoted(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "-_=.,:/@%+".contains(c)) {
        true => text.into(),
        false if text.contains('"') => format!("'{text}'"),
        false => format!("\"{text}\""),
    }
}

/// The items between the commas that no quote covers, without their quotes.
pub fn items(list: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for character in list.chars() {
        match (character, quote) {
            (',', None) => items.push(std::mem::take(&mut item)),
            ('"' | '\'', None) => quote = Some(character),
            _ if Some(character) == quote => quote = None,
            _ => item.push(character),
        }
    }
    items.push(item);
    items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}

/// `NAME=VALUE`, where a bare name has an empty value.
pub fn setting(item: &str) -> (&str, &str) {
    item.split_once('=').map_or((item.trim(), ""), |(name, value)| (name.trim(), value.trim()))
}
