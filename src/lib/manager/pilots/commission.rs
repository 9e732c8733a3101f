//! The job that runs one pilot.

use anyhow::{Context, Result};

use crate::backend;
use crate::config::{Config, Queue};
use crate::control::{Blob, Control};
use crate::job::{Accepted, Bytes, Description, Input, Shape, Tenancy, pilots_owner};
use crate::net::{self, Address};
use crate::sys::account::Account;
use crate::sys::process;
use crate::sys::shell::Code;
use crate::wire::pilot::ADDRESS_VARIABLE;

const WORKER: &str = "gm-worker";
/// For looking into why it failed.
const KEPT_S: u64 = 3600;

pub struct Commission<'a> {
    pub queue: (&'a str, &'a Queue),
    pub via: (&'a str, &'a Queue),
    pub user: &'a str,
    pub shape: Shape,
    /// Without a credential.
    pub address: &'a Address,
}

/// Where pilots call that no relay carries.
pub fn gateway_address(control: &Control, config: &Config) -> Result<Option<Address>> {
    let Some(door) = control.door() else { return Ok(None) };
    let url = door
        .url
        .with_context(|| format!("the gateway is down: {}", door.error.unwrap_or_default()))?;
    // A node need not trust the site's authority, nor know it by the name in its certificate.
    let pin = Some(net::pin_of(&control.gateway_certificate(&config.gateway).0)?);
    Ok(Some(Address { url, token: None, pin }))
}

impl Commission<'_> {
    fn script(&self) -> Result<Bytes> {
        let (queue, shape) = (self.queue.1, &self.shape);
        let mut code = Code::new("#!/bin/sh\n");
        code = match &queue.worker {
            Some(own) => code.then("exec ").value(own),
            None => {
                let system = nix::sys::utsname::uname()?;
                let platform =
                    format!("{} {}", system.sysname().display(), system.machine().display());
                code.then("built=").value(platform).then(
                    r#"
if [ "$(uname -sm)" != "$built" ]; then
    echo "gm-worker is built for $built, but this node is $(uname -sm); install one there, and name it in the queue's worker key" >&2
    exit 1
fi
exec ./gm-worker"#,
                )
            }
        };
        let flags = [
            (
                "--cores",
                Some(shape.cores.to_string())
                    .filter(|_| !shape.exclusive || queue.pilot_cores.is_some()),
            ),
            ("--memory", shape.memory_mb.map(|it| it.to_string())),
            ("--gpus", Some(shape.gpus.devices().to_string())),
            ("--time", shape.wall_time_s.map(|it| format!("{it}s"))),
            ("--idle", Some(format!("{}s", queue.pilot_idle_s()))),
            ("--validate", queue.validate.clone()),
        ];
        for (flag, value) in flags {
            code = value
                .into_iter()
                .fold(code, |code, it| code.then(" ").value(format!("{flag}={it}")));
        }
        let code =
            code.then(if self.via.1.is_apart() { " --apart" } else { "" }).then(" --connect\n");
        Ok(Bytes(code.as_bytes().into()))
    }

    /// Its credential names its number, and so is good for no other.
    pub fn job(&self, number: u64, control: &Control) -> Result<(Accepted, Blob)> {
        let (shape, (via, settings)) = (&self.shape, self.via);
        let shipped = self.queue.1.worker.is_none().then(|| Input {
            name: WORKER.into(),
            source: process::sibling(WORKER).into(),
            executable: true,
            ..Input::default()
        });
        let mut description = Description {
            name: Some(format!("pilot-{}", self.queue.0)),
            executable: "pilot".into(),
            script: Some(self.script()?),
            queue: Some(via.into()),
            cores: Some(shape.cores),
            memory_mb: shape.memory_mb,
            gpus: Some(shape.gpus).filter(|it| !it.is_none()),
            wall_time_s: shape.wall_time_s,
            exclusive: shape.exclusive.into(),
            requeue: Some(false),
            inputs: Vec::from_iter(shipped),
            sandboxed: true,
            lifetime_s: Some(KEPT_S),
            ..Description::default()
        };
        settings.fill_in(&mut description);
        if settings.is_batch() {
            backend::check(&description, settings)?;
        }
        let token = Some(control.pilot_credentials()?.mint(number));
        let address = Address { token, ..self.address.clone() }.line();
        let basics = Account::named(self.user)?
            .variables()
            .map(|(name, it)| format!("{name}={}", it.display()));
        // An entry with no value marks a variable that goes along over ssh.
        let own = [format!("{ADDRESS_VARIABLE}={address}"), ADDRESS_VARIABLE.into()];
        let environment =
            Blob::new(&Vec::from_iter(basics.iter().chain(&own).map(|it| it.as_str().into())));
        let accepted = Accepted {
            owner: pilots_owner(self.queue.0),
            user: self.user.into(),
            program: None,
            remote_directory: settings.is_apart().then(Bytes::default),
            umask: 0o077,
            environment: environment.digest,
            lines: None,
            terms: None,
            rte: None,
            tenancy: Tenancy::default(),
            origin: None,
            patterned: false,
            delegation: None,
            key: None,
            description,
        };
        Ok((accepted, environment))
    }
}
