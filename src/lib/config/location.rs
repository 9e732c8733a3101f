//! The keys that take a directory or a gateway's address, which may hold a token.

use std::path::Path;

use super::Config;

pub fn is_url(text: impl AsRef<Path>) -> bool {
    text.as_ref().to_string_lossy().contains("://")
}

/// Leaves out what stands before the host of each address in a text.
pub fn without_tokens(text: &str) -> String {
    let parts = text.split("://").enumerate().map(|(place, part)| match part.rsplit_once('@') {
        Some((_, rest)) if place > 0 => rest,
        _ => part,
    });
    Vec::from_iter(parts).join("://")
}

impl Config {
    /// The values that name a gateway, each with its key.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let pool = self.pool.iter().filter_map(|it| Some(("pool", it.to_str()?)));
        let registries = self.info.registries.iter().map(|it| ("[info]: registries", it.as_str()));
        pool.chain(registries).filter(|it| is_url(it.1))
    }

    pub fn has_tokens(&self) -> bool {
        self.addresses().any(|it| it.1.contains('@'))
    }

    pub fn hide_tokens(&mut self) {
        self.pool = self.pool.take().map(|it| without_tokens(&it.to_string_lossy()).into());
        self.info.registries.iter_mut().for_each(|it| *it = without_tokens(it));
    }
}
