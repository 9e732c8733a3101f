//! `gm-gateway mapfile`: one grid-mapfile from several sources, any of which may be down.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;

use crate::cli::output::{Console, local_time};
use crate::config::is_account;
use crate::job::Digest;
use crate::net;
use crate::net::mapfile::{MapLine, canonical};
use crate::sys::files::{self, PathContext};
use crate::sys::lock::Lock;

const MAX_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct Options {
    /// The file to replace. The last good copy of each source is kept in FILE.sources
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A file or an https URL; the first line for an identity counts. With ACCOUNT= or .POOL=
    /// before it, it is a list of identities who all get that
    #[arg(required = true, value_name = "[ACCOUNT=]SOURCE")]
    sources: Vec<String>,
    /// For each URL
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = super::period)]
    timeout: u64,
    /// A certificate to show to servers
    #[arg(long, value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
}

struct Source<'a> {
    account: Option<&'a str>,
    place: &'a str,
}

impl Source<'_> {
    fn parse(text: &str) -> Source<'_> {
        match text.split_once('=').filter(|it| is_account(it.0.strip_prefix('.').unwrap_or(it.0))) {
            Some((account, place)) => Source { account: Some(account), place },
            None => Source { account: None, place: text },
        }
    }

    /// Without what may be secret in a URL.
    fn name(&self) -> String {
        let Some((scheme, rest)) = self.place.split_once("://") else { return self.place.into() };
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
    }

    fn fetch(&self, options: &Options) -> Result<String> {
        let mut bytes = Vec::new();
        let input: Box<dyn Read> = match self.place.split_once("://") {
            Some(("file", path)) => Box::new(fs::File::open(path)?),
            None => Box::new(fs::File::open(self.place)?),
            Some(_) => Box::new(download(self.place, options)?),
        };
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 64 MiB");
        // That is what a server in trouble sends, or a file while it is being written.
        ensure!(
            !bytes.trim_ascii().is_empty(),
            "it is empty; a comment would show that to be meant"
        );
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// All of them or none, so that an error page is not taken for a shorter list.
    fn lines(&self, text: &str) -> Result<Vec<MapLine>> {
        // In a list, a DN has its line to itself and needs no quotes.
        let quote = |line: &str| match line.trim_start_matches('\u{feff}').trim() {
            bare if self.account.is_some() && bare.starts_with('/') => {
                MapLine { identity: bare.into(), accounts: Vec::new() }.to_string()
            }
            _ => line.into(),
        };
        let check = |line: MapLine| {
            let is_remote = self.place.contains("://");
            ensure!(!is_remote || line.identity.contains('/'), "it has no DN or ISSUER/SUBJECT");
            Ok(MapLine {
                accounts: self.account.map_or(line.accounts, |it| vec![it.into()]),
                ..line
            })
        };
        let text = text.lines().map(quote).join("\n");
        let lines = MapLine::all(&text);
        lines
            .map(|(number, it)| it.and_then(check).with_context(|| format!("line {number}")))
            .collect()
    }
}

fn download(url: &str, options: &Options) -> Result<impl Read + use<>> {
    let uri: ureq::http::Uri = url.parse().ok().context("it is not a URL")?;
    let is_secure = uri.scheme_str() == Some("https");
    ensure!(
        is_secure || uri.scheme_str() == Some("http") && uri.host().is_some_and(net::is_loopback),
        "whoever can change the list can run jobs here, so its URL must be https"
    );
    let own = options.certificate.as_deref().zip(options.key.as_deref());
    let client = net::client().tls_config(net::tls(net::grid_authorities()?, own)?);
    let client = client.https_only(is_secure).max_redirects(if is_secure { 5 } else { 0 });
    let client = client.timeout_global(Some(Duration::from_secs(options.timeout)));
    let answer = client.build().new_agent().get(uri).call()?;
    ensure!(answer.status() == 200, "the server answered {}", answer.status());
    Ok(answer.into_body().into_reader())
}

pub fn merge(options: Options, console: &mut Console) -> Result<()> {
    // It may be a link to a file that is kept elsewhere.
    let output =
        fs::canonicalize(&options.output).or_else(|_| std::path::absolute(&options.output))?;
    let copies = output.with_added_extension("sources");
    let sources = options.sources.iter().map(|it| Source::parse(it)).collect_vec();
    ensure!(
        sources.iter().all(|it| fs::canonicalize(it.place).ok().as_ref() != Some(&output)),
        "{} is among its own sources, so nobody would ever leave it; keep your own lines in \
         another file",
        output.display()
    );
    files::parent(&output).metadata().cannot("write", &output)?;
    files::make_private_dirs(&copies)?;
    let _held = Lock::wait(&copies.join("lock"))?;
    let (mut merged, mut has_source) = (Vec::new(), false);
    for source in &sources {
        let copy = copies.join(Digest::of(source.place.as_bytes()).to_string());
        let lines = match source.fetch(&options).and_then(|text| Ok((source.lines(&text)?, text))) {
            Ok((lines, text)) => files::replace_durably(&copy, text.as_bytes()).map(|()| lines)?,
            Err(error) => {
                let failure = format!("{}: {error:#}", source.name());
                let Some(text) = files::read_optional(&copy)? else {
                    console.complain(format_args!(
                        "{failure}; it has no earlier copy, and is left out"
                    ));
                    continue;
                };
                let made = local_time(copy.metadata()?.modified()?.into());
                console.complain(format_args!("{failure}; its copy of {made} is used"));
                source
                    .lines(&String::from_utf8_lossy(&text))
                    .with_context(|| copy.display().to_string())?
            }
        };
        merged.extend(lines);
        has_source = true;
    }
    ensure!(has_source, "no source could be read, so {} is left as it is", output.display());
    let mut met = HashSet::new();
    merged.retain(|it| met.insert(canonical(&it.identity).into_owned()));
    let lines = merged.iter().map(|it| format!("{it}\n")).join("");
    replace(&output, &format!("# Made by `gm-gateway mapfile`, which will replace it.\n{lines}"))
}

/// It keeps the owner and mode, from the moment that the new file appears.
fn replace(path: &Path, text: &str) -> Result<()> {
    if files::read_optional(path)?.is_some_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let (draft, old) = (files::draft(path, text.as_bytes())?, path.metadata().ok());
    if let Some(old) = &old {
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))
            .cannot("keep the owner of", path)?;
    }
    let mode = old.map_or(Permissions::from_mode(0o644), |it| it.permissions());
    draft
        .as_file()
        .set_permissions(mode)
        .and_then(|()| draft.as_file().sync_all())
        .cannot("write", path)?;
    draft.persist(path).cannot("write", path)?;
    files::sync_directory(files::parent(path))
}
