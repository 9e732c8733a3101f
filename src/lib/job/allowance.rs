//! A bound on the memory that reading one untrusted text may take, since a few bytes can stand
//! for a large value. Outside [`within`] there is none.

use std::cell::Cell;

use anyhow::{Context, Result};

thread_local! {
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub fn within<T>(bytes: usize, read: impl FnOnce() -> T) -> T {
    LEFT.set(Some(bytes));
    let value = read();
    LEFT.set(None);
    value
}

pub fn spend(bytes: usize) -> Result<()> {
    if let Some(left) = LEFT.get() {
        let why = "it stands for more than the site takes at once (max_request)";
        LEFT.set(Some(left.checked_sub(bytes).context(why)?));
    }
    Ok(())
}
