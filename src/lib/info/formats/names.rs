//! Making text, names and identifiers that every format can carry and that do not collide.

use std::collections::HashMap;

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use unicode_normalization::{UnicodeNormalization, is_nfkc};

use crate::info::Record;
use crate::job::printable;

const MAX_TEXT_CHARS: usize = 1000;
/// Short enough that [`text`] leaves it whole.
const MAX_URI_BYTES: usize = 900;
// slapd stores no entry whose own part of the DN is longer than about 245 bytes. That part is one
// name, or an identifier of up to three segments.
const MAX_NAME_BYTES: usize = 128;
const MAX_SEGMENT_BYTES: usize = 48;

const NOT_IN_SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
const NOT_IN_IPV6_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
const NOT_IN_URI: &AsciiSet = &NOT_IN_IPV6_URI.add(b'[').add(b']');
/// For text with no scheme, which was not written as a URI.
const NOT_IN_REFERENCE: &AsciiSet = &NOT_IN_URI.add(b':').add(b'%').add(b'#');

/// One line that XML 1.0 allows. None if it is blank, which LDAP has no value for.
pub fn text(raw: &str) -> Option<String> {
    let mut chars = raw.chars();
    let mut kept = String::from_iter(chars.by_ref().take(MAX_TEXT_CHARS));
    kept.extend(chars.next().map(|_| "..."));
    let shown = printable(&kept).replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}");
    Some(shown).filter(|it| !it.trim().is_empty())
}

/// For a value that a schema requires.
pub fn or_unknown(raw: &str) -> &str {
    if raw.trim().is_empty() { "unknown" } else { raw }
}

/// All in ASCII, so it also suits LDAP's IA5 attributes.
pub fn uri(raw: &str) -> String {
    let is_scheme = |it: &str| {
        it.starts_with(|c: char| c.is_ascii_alphabetic())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let unfit = match raw.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
        Some((_, rest)) if rest.starts_with("//[") => NOT_IN_IPV6_URI,
        Some(_) => NOT_IN_URI,
        None => NOT_IN_REFERENCE,
    };
    let mut encoded = utf8_percent_encode(or_unknown(raw), unfit).to_string();
    cut_between_escapes(&mut encoded, MAX_URI_BYTES);
    encoded
}

/// A part of an identifier: short, and with nothing that a URI or a DN would have to escape.
pub fn segment(raw: &str) -> String {
    let mut encoded = utf8_percent_encode(or_unknown(raw), NOT_IN_SEGMENT).to_string();
    if encoded.len() > MAX_SEGMENT_BYTES {
        cut_between_escapes(&mut encoded, MAX_SEGMENT_BYTES - "~01234567".len());
        encoded += &format!("~{:08x}", crc32fast::hash(raw.as_bytes()));
    }
    encoded
}

fn cut_between_escapes(encoded: &mut String, most: usize) {
    if let Some(tail) = encoded.get(most - 2..most).filter(|_| encoded.len() > most) {
        encoded.truncate(most - 2 + tail.find('%').unwrap_or(2));
    }
}

/// A name as it is, in any script, if a DN can have it so. Otherwise as a [`segment`].
pub fn name(raw: &str) -> String {
    let is_plain = (1..=MAX_NAME_BYTES).contains(&raw.len())
        && raw.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        && is_nfkc(raw);
    if is_plain { raw.into() } else { segment(raw) }
}

/// The same for all texts that LDAP's `caseExactMatch` takes for equal.
pub fn exact_key(text: &str) -> String {
    String::from_iter(text.nfkc()).split_whitespace().join(" ")
}

/// Likewise for `caseIgnoreMatch`, which maps one letter to one.
pub fn caseless_key(text: &str) -> String {
    exact_key(&String::from_iter(text.nfkc().filter_map(|c| c.to_lowercase().next())))
}

/// Numbers the second and later uses of a [`name`] or [`segment`].
#[derive(Default)]
pub struct Distinct(HashMap<String, u64>);

impl Distinct {
    pub fn claim(&mut self, wanted: String) -> String {
        let uses = self.0.entry(wanted.clone()).or_default();
        *uses += 1;
        // No name ends in a tilde and a short number.
        if *uses == 1 { wanted } else { format!("{wanted}~{uses}") }
    }
}

/// Gives each site a name of its own. Those that want the same one have their ids added, so that
/// none takes over the name of another from one run to the next.
pub fn of_sites(sites: &[Record], wanted: impl Fn(&Record) -> String) -> Vec<(String, &Record)> {
    let wanting = sites.iter().map(&wanted).counts();
    let mut distinct = Distinct::default();
    let sorted = sites.iter().sorted_by_key(|it| (&it.name, &it.id, &it.host));
    let named = sorted.map(|site| {
        let mut name = wanted(site);
        if wanting[&name] > 1 {
            let id = site.id.chars().filter(char::is_ascii_alphanumeric).take(8);
            name = format!("{name}-{}", String::from_iter(id).to_ascii_lowercase());
        }
        (distinct.claim(name), site)
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_segments_are_cut_between_escapes_and_stay_apart() {
        for lead in ["", "a", "ab"] {
            let [one, other] =
                ["1", "2"].map(|it| segment(&(lead.to_owned() + &"é".repeat(30) + it)));
            assert!(one != other && one.len() <= MAX_SEGMENT_BYTES, "{one} {other}");
            let (kept, _) = one.split_once('~').unwrap();
            assert!(kept.split('%').skip(1).all(|it| it.len() == 2), "{one}");
        }
    }

    #[test]
    fn a_uri_is_kept_and_other_text_is_made_one() {
        assert_eq!(uri("https://[::1]:8443/a%20b"), "https://[::1]:8443/a%20b");
        assert_eq!(uri("Help desk: 100% ø"), "Help%20desk%3A%20100%25%20%C3%B8");
    }

    #[test]
    fn sites_that_share_a_name_keep_theirs_in_any_order() {
        let site =
            |name: &str, id: &str| Record { name: name.into(), id: id.into(), ..Record::default() };
        let mut sites = [site("a", "2"), site("a", "1"), site("b", "3"), site("a-1", "4")];
        for _ in 0..sites.len() {
            let named = of_sites(&sites, |it| name(&it.name));
            let found = named.iter().map(|(name, site)| format!("{name}={}", site.id)).join(" ");
            assert_eq!(found, "a-1=1 a-2=2 a-1~2=4 b=3");
            sites.rotate_left(1);
        }
    }
}
