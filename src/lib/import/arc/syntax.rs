//! The blocks and options of `arc.conf`, whatever they mean.

use std::collections::BTreeMap;

use crate::import::{Draft, Source, Spot, is_key, unquoted};

pub struct Block<'a> {
    pub spot: Spot<'a>,
    /// What stands before the colon, in lower case.
    pub kind: String,
    /// What follows it, if anything.
    pub name: &'a str,
    pub options: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub spot: Spot<'a>,
    /// In lower case, with any sign.
    pub key: String,
    pub value: &'a str,
}

impl<'a> Block<'a> {
    pub fn title(&self) -> String {
        let colon = if self.name.is_empty() { "" } else { ":" };
        format!("[{:.64}{colon}{:.64}]", self.kind, self.name)
    }

    /// The last value that it gives an option.
    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.options.iter().rfind(|entry| entry.key == key).map(|entry| entry.value)
    }
}

/// Without the signs by which a rule of `[authgroup]` rejects or is inverted.
pub fn unsigned(key: &str) -> &str {
    key.trim_start_matches(['+', '-', '!'])
}

/// A header's kind and name.
pub fn header(line: &str) -> Option<(String, &str)> {
    let (inner, rest) = line.strip_prefix('[')?.split_once(']')?;
    let (kind, name) = inner.split_once(':').unwrap_or((inner, ""));
    let is_whole = rest.is_empty() || rest.trim_start().starts_with('#');
    is_whole.then(|| (kind.trim().to_lowercase(), name.trim()))
}

/// A header that comes again continues its block. Also gives the first line that could not be read
/// in a block of rules for access.
pub fn blocks<'a>(
    sources: &[&'a Source],
    draft: &mut Draft<'a>,
) -> (Vec<Block<'a>>, Option<Spot<'a>>) {
    let mut lost_guard = None;
    let mut blocks: Vec<Block> = Vec::new();
    let mut places = BTreeMap::new();
    for source in sources {
        let mut current = None;
        for (spot, line) in source.statements() {
            if let Some((kind, name)) = header(line) {
                current = Some(*places.entry((kind.clone(), name)).or_insert_with(|| {
                    blocks.push(Block { spot, kind, name, options: Vec::new() });
                    blocks.len() - 1
                }));
            } else if line.starts_with('[') {
                // Its options must not be taken for the previous block's.
                current = None;
                draft.left_out(
                    spot,
                    "text",
                    "a header is [block] or [block:name], alone on its line",
                );
            } else if let Some((key, value)) =
                line.split_once('=').filter(|it| is_key(unsigned(it.0.trim())))
            {
                let (key, value) = (key.trim().to_lowercase(), unquoted(value.trim()));
                match current {
                    Some(index) => blocks[index].options.push(Entry { spot, key, value }),
                    None => draft.left_out(spot, &key, "it is in no block; put a header above it"),
                }
            } else {
                let key = line.split_whitespace().next().unwrap_or_default();
                if current.is_some_and(|it| super::access::guards(&blocks[it], key)) {
                    lost_guard = lost_guard.or(Some(spot));
                }
                draft.left_out(
                    spot,
                    "text",
                    "it is not option = value, and no line can be continued",
                );
            }
        }
    }
    (blocks, lost_guard)
}
