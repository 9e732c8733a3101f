//! `gm-gateway token`, `tokens` and `revoke`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;

use crate::cli::output::{Console, local_time};
use crate::cli::table::Table;
use crate::config::{Config, check_name};
use crate::control::{Control, TOKEN_PREFIX, Token, TokenHash, TokenKind};
use crate::gateway::{Judge, Visitor};
use crate::job::Time;
use crate::net::{self, Address};
use crate::site::presence::{self, Presence};
use crate::sys::estate::Estate;
use crate::sys::{self, host};
use crate::wire::manager::Ask;

const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Options {
    /// Whom it is for. A user's jobs belong to this name, which in a shared site is also their
    /// Unix account unless a mapping gives another
    name: String,
    /// For a cluster that shares this site's pool or publishes to its registry
    #[arg(long, conflicts_with = "pilot")]
    cluster: bool,
    /// For a pilot
    #[arg(long)]
    pilot: bool,
    /// How long it is good for, such as 12h or 30d [default: until it is revoked]
    #[arg(long, value_name = "TIME", value_parser = super::period)]
    lifetime: Option<u64>,
    /// Listen on this address, such as 0.0.0.0:8443, if gridmill.toml names none yet
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// Print only the address, as --site, GRIDMILL_SITE and pool take it
    #[arg(long)]
    address: bool,
    /// Leave the site's key out of the address, for clients that trust its certificate's authority
    #[arg(long)]
    no_pin: bool,
}

pub fn issue(path: &Path, options: Options, console: &mut Console) -> Result<()> {
    let Options { name, cluster, pilot, lifetime, listen, address: is_bare, no_pin } = options;
    check_name(&name)?;
    let kind = match (cluster, pilot) {
        (true, _) => TokenKind::Cluster,
        (_, true) => TokenKind::Pilot,
        _ => TokenKind::User,
    };
    // Before root is given up.
    let roots_file = listen.and(Estate::at(path)).map(|it| it.open_config());
    let mut control = Control::open(path)?;
    let old = control.config_text()?;
    let file = control.config_path();
    let text = match (control.parse_config(&old)?.gateway.listen, listen) {
        (Some(set), Some(asked)) if set != asked => {
            bail!("{} has listen = \"{set}\" already; change it there", file.display())
        }
        (Some(_), _) => old.clone(),
        (None, Some(asked)) => with_listen(&old, asked)
            .with_context(|| format!("add listen = \"{asked}\" to {} by hand", file.display()))?,
        (None, None) => bail!(
            "the site does not listen yet; give --listen 0.0.0.0:8443 (every address of this \
             host), or add to {}:\n    [gateway]\n    listen = \"0.0.0.0:8443\"",
            file.display()
        ),
    };
    let config = control.parse_config(&text)?;
    ensure!(
        !no_pin || config.gateway.certificate.is_some(),
        "--no-pin needs certificate and key in [gateway]: no authority vouches for the one that \
         the site makes"
    );
    if kind == TokenKind::User {
        let visitor = Visitor::with_own_token(&name)?;
        let admitted = Judge::new(&control, &config)?.suppose(&visitor, &mut |_| {});
        admitted.context("the token would be of no use")?;
    }
    control.create()?;
    if text != old {
        match roots_file {
            Some(file) => file?.rewrite(&text)?,
            None => control.replace_config(&text)?,
        }
        console.say(format_args!("added listen to [gateway] in {}", file.display()));
    }

    let url = open_door(&control, &config, console)?;
    let mut address: Address = url.parse()?;
    let (certificate, key) = control.gateway_certificate(&config.gateway);
    if config.gateway.certificate.is_none() {
        net::site_certificate::ensure(&certificate, &key, &[net::site_certificate::host_of(&url)])?;
    }
    address.pin = (!no_pin).then(|| net::pin_of(&certificate)).transpose()?;
    let created = sys::now();
    let expires = lifetime.map(|it| created.plus_seconds(it).min(Time::NEVER));
    address.token = Some(control.issue_token(&Token { name, kind, created, expires })?);
    if kind == TokenKind::User && control.estate().is_none() {
        console.say(format_args!("whoever has this line can run anything as {}", host::user()));
    }
    if kind == TokenKind::User && !is_bare {
        writeln!(console, "gridmill connect '{}'", address.line())?;
    } else {
        writeln!(console, "{}", address.line())?;
    }
    Ok(())
}

/// None if the file has `gateway` in a form that a line cannot be added to.
fn with_listen(text: &str, listen: SocketAddr) -> Option<String> {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let line = format!("listen = \"{listen}\"{end}");
    let text = format!("{text}{}", if text.is_empty() || text.ends_with('\n') { "" } else { end });
    let mut offset = 0;
    let below_headers = text.split_inclusive('\n').filter_map(|it| {
        offset += it.len();
        it.contains("gateway").then(|| format!("{}{line}{}", &text[..offset], &text[offset..]))
    });
    let appended = format!("{text}{}[gateway]{end}{line}", if text.is_empty() { "" } else { end });
    let works = |it: &String| Config::parse(it, "").is_ok_and(|it| it.gateway.listen.is_some());
    below_headers.chain([appended]).find(works)
}

/// Has the gateway run if that is in our power, and gives its URL.
fn open_door(control: &Control, config: &Config, console: &mut Console) -> Result<String> {
    let running = || {
        let is_stopped = presence::wake(control)? == Presence::Stopped;
        ensure!(!is_stopped, "the site is stopped; `gridmill start` starts it");
        presence::ask(control, &Ask::Stay, PATIENCE)?;
        presence::ask(control, &Ask::Situation, PATIENCE)?;
        let in_force = control.notice().and_then(|it| control.parse_config(&it.config).ok());
        if in_force.is_some_and(|it| it.gateway.listen.is_none()) {
            presence::ask(control, &Ask::Reload, PATIENCE)?;
        }
        presence::await_door(control)?.and_then(|it| it.url).context("the gateway is not running")
    };
    running().or_else(|error| {
        if presence::is_running(control) {
            let file = control.config_path();
            bail!("no token is made: {error:#}; mend {}, and run this again", file.display());
        }
        let is_known = |it: &SocketAddr| it.port() != 0 || config.gateway.url.is_some();
        let Some(listen) = config.gateway.listen.filter(is_known) else {
            return Err(error.context("the port is not known until the gateway runs"));
        };
        console.say(format_args!("warning: {error:#}"));
        Ok(config.gateway.url_at(listen, &host::name()))
    })
}

pub fn list(control: &Control, json: bool, console: &mut Console) -> Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        id: &'a str,
        #[serde(flatten)]
        token: &'a Token,
        expired: bool,
    }

    let mut tokens = Vec::new();
    for hash in control.token_hashes()? {
        match control.token(&hash) {
            Ok(token) => tokens.extend(token.map(|it| (it, hash))),
            Err(error) => console.complain(format_args!("{error:#}")),
        }
    }
    tokens.sort_by(|(a, _), (b, _)| (&a.name, a.created).cmp(&(&b.name, b.created)));
    let mut table = Table::new(&["ID", "NAME", "KIND", "STATE", "CREATED", "EXPIRES"], true);
    for (token, hash) in &tokens {
        let expired = token.expires.is_some_and(|it| it <= sys::now());
        if json {
            console.json(&Row { id: hash.id(), token, expired })?;
        }
        table.cell(hash.id()).cell(&token.name).cell(token.kind);
        table.cell(if expired { "expired" } else { "valid" }).cell(local_time(token.created));
        table.optional(token.expires.map(local_time));
    }
    if !json {
        table.write(console)?;
    }
    Ok(())
}

pub fn revoke(control: &Control, words: &[String], console: &mut Console) -> Result<()> {
    // One that is damaged can still be revoked by its id.
    let with_token = |hash| (control.token(&hash).ok().flatten(), hash);
    let tokens = Vec::from_iter(control.token_hashes()?.into_iter().map(with_token));
    for word in words {
        // The token itself, or a line that has it, is never repeated.
        let mut parts = word.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let secret = parts.find(|it| it.starts_with(TOKEN_PREFIX) && it.len() > 64);
        let id = secret.map_or(word.to_lowercase(), |it| TokenHash::of(it).id().to_owned());
        let is_meant = |(token, hash): &&(Option<Token>, TokenHash)| {
            hash.id() == id || token.as_ref().is_some_and(|it| it.name == *word)
        };
        let mut meant = tokens.iter().filter(is_meant).peekable();
        if meant.peek().is_none() {
            let shown = if secret.is_some() { &id } else { word };
            console.complain(format_args!("no token is {shown:.80?}; see `gm-gateway tokens`"));
        }
        for (token, hash) in meant {
            control.revoke_token(hash)?;
            let whose = token.as_ref().map(|it| format!(" of {} {}", it.kind, it.name));
            writeln!(console, "revoked {}{}", hash.id(), whose.unwrap_or_default())?;
        }
    }
    Ok(())
}
