//! The values of `--stage-in` and `--stage-out`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};

use crate::describe::languages::places;
use crate::job::{Bytes, Input, Output, When, is_url, masked};

/// A parser whose errors quote the value without its secrets.
#[derive(Clone)]
pub struct Discreet<T>(pub fn(OsString) -> Result<T>);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Discreet<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let parsed = OsStringValueParser::new().try_map(self.0).parse_ref(command, flag, value);
        parsed.map_err(|mut error| {
            let shown = ContextValue::String(masked(&value.to_string_lossy()));
            error.insert(ContextKind::InvalidValue, shown);
            error
        })
    }
}

/// What is on either side of the first `=`, unless that is within a URL.
fn name_and_place(text: &Bytes) -> Option<(Bytes, Bytes)> {
    let at = memchr::memchr(b'=', &text.0).filter(|_| !is_url(text))?;
    Some((Bytes(text.0[..at].into()), Bytes(text.0[at + 1..].into())))
}

fn url(place: &Bytes) -> Result<Option<&str>> {
    is_url(place).then(|| str::from_utf8(&place.0).context("the URL is not UTF-8")).transpose()
}

fn refuse_idle(options: &[String]) -> Result<()> {
    ensure!(options.is_empty(), "these URL options have no effect here: {}", options.join(", "));
    Ok(())
}

pub fn input(text: OsString) -> Result<Input> {
    let text = Bytes::from(text);
    // A name is never absolute, so there the `=` is part of the path.
    let split = name_and_place(&text).filter(|_| text.as_path().is_relative());
    let (name, source) = split.map_or((None, text), |(name, source)| (Some(name), source));
    let mut file = Input::default();
    match url(&source)? {
        Some(url) => refuse_idle(&places::add_source(&mut file, url, Vec::new())?)?,
        None => file.source = source,
    }
    let name = name.or_else(|| places::base_name(&file.source));
    Ok(Input { name: name.context("it ends in no name; write NAME=PATH or NAME=URL")?, ..file })
}

pub fn output(text: OsString) -> Result<Output> {
    let text = Bytes::from(text);
    ensure!(!is_url(&text), "it names no file of the job's; write NAME=URL");
    let same_name = || (text.clone(), text.as_path().components().collect::<PathBuf>().into());
    let (name, target) = name_and_place(&text).unwrap_or_else(same_name);
    let mut file = Output { name, ..Output::default() };
    match url(&target)? {
        Some(url) => refuse_idle(&places::set_target(&mut file, url, Vec::new())?)?,
        None if target.0.is_empty() => file.when = When::Always,
        None => file.target = Some(target),
    }
    if let Some(directory) = file.target.as_mut().filter(|it| it.0.ends_with(b"/")) {
        let is_escaped = is_url(directory);
        for &byte in file.name.as_path().file_name().unwrap_or_default().as_encoded_bytes() {
            match is_escaped && (!byte.is_ascii_graphic() || b"#?".contains(&byte)) {
                true => directory.0.extend(format!("%{byte:02X}").bytes()),
                false => directory.0.push(byte),
            }
        }
    }
    Ok(file)
}
