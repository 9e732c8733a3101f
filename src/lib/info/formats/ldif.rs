//! Writing LDIF (RFC 2849) that slapd takes whatever the values are.
//!
//! Lines are not folded, which `share/ldap/gridmill-ldap-update` relies on.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::names;

#[derive(Default)]
pub struct Ldif {
    text: String,
    /// The present entry's attributes and values, as the server compares them.
    seen: HashSet<(String, String)>,
}

impl Ldif {
    /// Begins an entry and gives its DN. `name` comes from [`names`], so it needs no escapes.
    pub fn entry(&mut self, attribute: &str, name: &str, parent: &str, classes: &[&str]) -> String {
        let comma = if parent.is_empty() { "" } else { "," };
        let dn = format!("{attribute}={name}{comma}{parent}");
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.seen.clear();
        self.line("dn", &dn);
        classes.iter().for_each(|class| self.put("objectClass", class));
        self.put(attribute, name);
        dn
    }

    /// Leaves out a blank value and a repeated one, since either would cost the whole entry.
    pub fn put(&mut self, attribute: &str, value: &str) {
        self.put_once(attribute, value, names::exact_key);
    }

    /// For an attribute whose values the server compares without regard to case.
    pub fn put_caseless(&mut self, attribute: &str, value: &str) {
        self.put_once(attribute, value, names::caseless_key);
    }

    fn put_once(&mut self, attribute: &str, value: &str, key: fn(&str) -> String) {
        if let Some(value) = names::text(value)
            && self.seen.insert((attribute.into(), key(&value)))
        {
            self.line(attribute, &value);
        }
    }

    fn line(&mut self, attribute: &str, value: &str) {
        let is_safe =
            value.is_ascii() && !value.starts_with([' ', ':', '<']) && !value.ends_with(' ');
        self.text += &if is_safe {
            format!("{attribute}: {value}\n")
        } else {
            format!("{attribute}:: {}\n", STANDARD.encode(value))
        };
    }

    /// Ends in a blank line, so that two documents can be joined.
    pub fn finish(self) -> String {
        self.text + "\n"
    }
}
